"""The source's regular expressions mean the same on every Python that xlapatch supports."""

import re
from pathlib import Path

import xlapatch


def test_a_group_that_repeats_possessively_is_atomic():
    """Before 3.11.5, as in Debian 12, `(?:a|b)*+` goes on from wherever its last try failed. `(?>a|b)*+` does not."""
    for path in Path(xlapatch.__file__).parent.rglob("*.py"):
        for line in path.read_text().splitlines():
            assert len(re.findall(r"(?<!\\)\)[*+?]\+", line)) <= line.count("(?>"), f"{path}: {line}"
