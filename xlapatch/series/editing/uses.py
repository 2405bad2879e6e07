"""Finds the later patches that mention a file or a name which only a dropped patch brings.

Such a patch still applies, and may no longer compile. This reads words and not C++, so it only warns.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from xlapatch.diffs.model import ADDED, Patch
from xlapatch.manifest.schema import Entry

# Functions, types and constants as XLA spells them, with at least two humps, and flags.
_NAME = re.compile(rb"\b(?:k?[A-Z][a-z0-9]+[A-Z]\w+|(?:set_)?xla_\w+)")
_COMMENT = re.compile(rb"(//|#\s).*")
_MOST_SEARCHES = 6


def uses_of(
    entries: Sequence[Entry], patches: Mapping[str, Patch], dropped: Collection[str], is_in_base: Callable[[str], bool]
) -> Iterator[tuple[str, str, str]]:
    """Yield a patch that stays, something that it uses, and the dropped patch that brought that."""
    readable = [(entry, patches[entry.name]) for entry in entries if entry.name in patches]
    known: set[bytes] = set()  # The names that are there without the dropped patches.
    brought: dict[bytes, str] = {}
    for entry, patch in readable:
        added, others = _text(patch, added=True), _text(patch, added=False)
        known |= set(_NAME.findall(others)) - brought.keys()
        names = set(_NAME.findall(added))
        if entry.name in dropped:
            headers = {os.fsencode(file.path.rpartition("/")[2]) for file in patch.files if not file.old_path}
            new = (names - known) | {b"/" + name + b'"' for name in headers if name.endswith(b".h")}
            brought = dict.fromkeys(new, entry.name) | brought
            continue
        includes = sorted(it for it in brought if it.startswith(b"/") and it in added)
        candidates = sorted(names & brought.keys(), key=lambda name: (-len(name), name))[:_MOST_SEARCHES]
        if used := next(iter(includes), None) or next((it for it in candidates if not is_in_base(it.decode())), None):
            yield entry.name, os.fsdecode(used.strip(b'/"')), brought[used]
        known |= names - brought.keys()


def _text(patch: Patch, *, added: bool) -> bytes:
    lines = (line for file in patch.files for hunk in file.hunks for line in hunk.body if (line[0] == ADDED) == added)
    return _COMMENT.sub(b"", b"".join(lines))
