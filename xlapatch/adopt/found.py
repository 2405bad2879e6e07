"""What a source of patches holds, before it has a place in the manifest."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from xlapatch.diffs.model import Patch

_LONGEST_NAME = 52


@dataclass(frozen=True)
class Incoming:
    patch: Patch
    name: str
    reason: str
    kind: str | None = None
    upstream: str | None = None
    base: str | None = None
    """Where it is not the same for the whole source."""
    strip: int | None = None
    listed_at: Path | None = None
    """The file, if another tool's list names it. Beside the manifest, it is used where it lies."""


@dataclass(frozen=True)
class Found:
    what: str
    """The source, in words."""
    patches: list[Incoming]
    base: str | None = None
    """What the patches were written against, if the source says."""
    url: str | None = None
    notes: list[str] = field(default_factory=list)


def name_from_subject(subject: str) -> str:
    words = re.findall(r"[a-z0-9]+", re.sub(r"^PR #\d+:|\(#\d+\)$", "", subject).lower())
    name = "-".join(words)
    return (name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME + 1].rsplit("-", 1)[0]) or "patch"


def name_from_file(name: str) -> str:
    stem = re.sub(r"^\d{4,}-(?=.)", "", re.sub(r"\.(patch|diff|mbox|txt)$", "", name))
    return re.sub(r"[^A-Za-z0-9._+-]+", "-", stem).lstrip(".+-")[:190] or "patch"
