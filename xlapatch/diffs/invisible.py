"""Finds characters in a patch's added lines that a reader cannot see, but a compiler can.

Web pages and chat programs put them into pasted code, and the ones that turn text round can disguise what it does.
"""

import re
import unicodedata

from xlapatch.diffs.model import ADDED, Patch
from xlapatch.errors import Problem
from xlapatch.system.text import decode

_INVISIBLE = re.compile(
    "[\u0085\u00a0\u00ad\u034f\u061c\u115f\u1160\u180e\u2000-\u200f\u2028-\u202f\u205f-\u206f\u3000\u3164\ufeff\uffa0"
    "\U000e0000-\U000e007f]"
)


def invisible_characters(patch: Patch) -> list[Problem]:
    """Return one warning for each file to which the patch adds invisible characters, at the first such line."""
    warnings = []
    for file in patch.files:
        found = [
            (hunk.line + 1 + index, character[0])
            for hunk in file.hunks
            if not all(map(bytes.isascii, hunk.body))
            for index, line in enumerate(hunk.body)
            if line[0] == ADDED and (character := _INVISIBLE.search(decode(line)))
        ]
        if found:
            number, first = found[0]
            name = f"U+{ord(first):04X} {unicodedata.name(first, '')}".strip()
            message = f"a line added to {file.path} holds an invisible character, {name}"
            if len(found) > 1:
                message += f"; {len(found):,} of its added lines hold one"
            warnings.append(Problem(message, "Take it out, unless it is meant.", f"{patch.source}:{number}"))
    return warnings
