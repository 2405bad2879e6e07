"""The patches that a source holds, before they have a place in the manifest, and the names that they get."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from xlapatch.diffs import compression
from xlapatch.diffs.mail import origin_of
from xlapatch.diffs.model import Patch
from xlapatch.manifest.schema import NO_REASON

_LONGEST_NAME = 52
_ENDING = re.compile(rf"(\.(patch|diff|mbox|txt|eml))?({'|'.join(map(re.escape, compression.SUFFIXES))})?$")


@dataclass(frozen=True)
class Incoming:
    patch: Patch
    name: str
    reason: str
    kind: str | None = None
    upstream: str | None = None
    base: str | None = None
    """What it was written against, where that is not the same for the whole source."""
    strip: int | None = None
    listed_at: Path | None = None
    """The file that holds just this patch, if there is one. Inside the project, it is used where it lies."""


@dataclass(frozen=True)
class Found:
    what: str
    """The source, in words."""
    patches: list[Incoming]
    base: str | None = None
    """What the patches were written against, if the source says."""
    url: str | None = None
    notes: list[str] = field(default_factory=list)
    rule: Path | None = None
    """The Bazel file or quilt series that lists the patches."""
    commands: tuple[str, ...] = ()
    """The rule's `patch_cmds`, which have not been run."""


def described(patch: Patch, file_name: str | None) -> Incoming:
    """Name a patch after its file or else its subject, and take its subject for the reason."""
    origin = origin_of(patch)
    subject = origin.subject.strip("#*/-= \t")
    name = name_from_file(given) if (given := origin.name or file_name) else name_from_subject(subject)
    return Incoming(patch, name, subject or NO_REASON)


def name_from_subject(subject: str) -> str:
    words = re.findall(r"[a-z0-9]+", re.sub(r"^PR #\d+:|\(#\d+\)$", "", subject).lower())
    name = "-".join(words)
    return (name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME + 1].rsplit("-", 1)[0]) or "patch"


def name_from_file(name: str) -> str:
    stem = re.sub(r"^\d{4,}-(?=.)", "", _ENDING.sub("", name))
    return re.sub(r"[^A-Za-z0-9._+-]+", "-", stem).lstrip(".+-")[:190] or "patch"
