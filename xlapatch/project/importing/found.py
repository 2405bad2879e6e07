"""The patches that a source holds, before they have a place in the manifest, and the names that they get."""

import re
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

from xlapatch.diffs import compression
from xlapatch.diffs.mail import origin_of
from xlapatch.diffs.model import Patch
from xlapatch.manifest.schema import NO_REASON
from xlapatch.system.text import decode

_LONGEST_NAME = 52
_LONGEST_REASON = 300
_COMMENT_MARKS = "#*/-= \t"
_DIFF_START = re.compile(r"^(?:---\s*$|diff -|Index: )", re.MULTILINE)
_HEADER = re.compile(
    r"commit [0-9a-f]{7,}|(Author|From|Date|Merge|Signed-off-by|Origin|Forwarded|Last-Update): |Only in "
)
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
    subject = origin.subject.strip(_COMMENT_MARKS)
    name = name_from_file(given) if (given := origin.name or file_name) else name_from_subject(subject)
    prose = decode(patch.parts[0].prose, "replace").replace("\0", "").strip()
    is_mail = not prose.startswith(origin.subject)
    return Incoming(patch, name, (subject if is_mail else _opening_sentence(prose)) or NO_REASON)


def _opening_sentence(prose: str) -> str:
    """Find the first sentence of prose that is no mail. It may be wrapped, in a comment, or below git's headers."""
    lines = [line.strip(_COMMENT_MARKS) for line in _DIFF_START.split(prose)[0].splitlines() if not _HEADER.match(line)]
    paragraph = "\n".join(lines).strip().removeprefix("Description:").split("\n\n")[0]
    sentence = re.split(r"(?<=[.!?])\s+(?=[A-Z])", " ".join(paragraph.split()))[0]
    return textwrap.shorten(sentence, _LONGEST_REASON, placeholder=" ...")


def name_from_subject(subject: str) -> str:
    words = re.findall(r"[a-z0-9]+", re.sub(r"^PR #\d+:|\(#\d+\)$", "", subject).lower())
    name = "-".join(words)
    return (name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME + 1].rsplit("-", 1)[0]) or "patch"


def name_from_file(name: str) -> str:
    stem = re.sub(r"^\d{4,}-(?=.)", "", _ENDING.sub("", name))
    return re.sub(r"[^A-Za-z0-9._+-]+", "-", stem).lstrip(".+-")[:190] or "patch"
