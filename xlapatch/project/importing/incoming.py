"""The patches of a source before they have a place in the manifest: how each is described, and how it is split."""

import posixpath
import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from xlapatch.diffs.mail import origin_of, write_mail
from xlapatch.diffs.model import FileDiff, Patch
from xlapatch.diffs.paths import strip_paths
from xlapatch.diffs.read import parse_patch
from xlapatch.diffs.write import write_file_diff
from xlapatch.manifest.schema import NO_REASON, Entry
from xlapatch.series.entries import name_from_file, name_from_subject
from xlapatch.series.rewrite import plain_prose
from xlapatch.system.text import decode
from xlapatch.system.trees import parents

LONGEST_NAME = 190
_LONGEST_REASON = 300
_COMMENT_MARKS = "#*/-= \t"
_DIFF_START = re.compile(r"^(?:---\s*$|diff -|Index: )", re.MULTILINE)
_HEADER = re.compile(
    r"commit [0-9a-f]{7,}|(Author|From|Date|Merge|Signed-off-by|Origin|Forwarded|Last-Update): |Only in "
)


@dataclass(frozen=True, kw_only=True)
class Incoming(Entry):
    """A patch, with the keys that its source gives it. It has a `base` only where that is not the whole source's."""

    patch: Patch
    listed_at: Path | None = None
    """The file that holds just this patch, if there is one. Inside the project, it is used where it lies."""

    @property
    def entry(self) -> Entry:
        return Entry(*(getattr(self, key.name) for key in fields(Entry)))

    @property
    def stripped(self) -> Patch:
        return strip_paths(self.patch, self.strip_for(self.patch))


@dataclass(frozen=True)
class Source:
    what: str
    """In words."""
    patches: list[Incoming]
    base: str | None = None
    """What the patches were written against, if the source says."""
    url: str | None = None
    notes: list[str] = field(default_factory=list)
    rule: Path | None = None
    """The Bazel file or quilt series that lists the patches."""
    commands: Sequence[str] = ()
    """The rule's `patch_cmds`, which have not been run."""


def described(patch: Patch, file_name: str | None) -> Incoming:
    """Name a patch after its file or else its subject, and take its subject for the reason."""
    origin = origin_of(patch)
    reason = origin.subject.strip(_COMMENT_MARKS)
    name = name_from_subject(reason)
    if given := origin.name or file_name:
        name = name_from_file(given)
    prose = decode(patch.parts[0].prose, "replace").replace("\0", "").strip()
    if prose.startswith(origin.subject):  # It is no mail.
        reason = _opening_sentence(prose)
    return Incoming(name, reason or NO_REASON, patch=patch)


def _opening_sentence(prose: str) -> str:
    """Find the first sentence of prose that is no mail. It may be wrapped, in a comment, or below git's headers."""
    lines = [line.strip(_COMMENT_MARKS) for line in _DIFF_START.split(prose)[0].splitlines() if not _HEADER.match(line)]
    paragraph = "\n".join(lines).strip().removeprefix("Description:").split("\n\n")[0]
    sentence = re.split(r"(?<=[.!?])\s+(?=[A-Z])", " ".join(paragraph.split()))[0]
    return textwrap.shorten(sentence, _LONGEST_REASON, placeholder=" ...")


def split(incoming: Incoming, by: str, depth: int | None) -> list[Incoming]:
    """Split by `file` or by `folder`. With `depth`, a folder takes in everything more than that many levels down."""
    patch = incoming.stripped
    pieces = defaultdict[str, list[FileDiff]](list)
    for group in _inseparable(patch.files):
        place = group[0].path
        if by == "folder":
            place = "/".join(place.split("/")[:-1][:depth])
        pieces[place] += group
    if len(pieces) == 1:
        return [incoming]
    common = posixpath.commonpath(list(map(posixpath.dirname, pieces)))
    result = []
    for place, files in pieces.items():
        label = place or "the top folder"
        suffix = re.sub(r"[^A-Za-z0-9._+]+", "-", place.removeprefix(common)).strip("-.") or "top"
        reason = incoming.reason if incoming.reason == NO_REASON else f"{incoming.reason} ({label})"
        name, piece = f"{incoming.name}-{suffix}"[:LONGEST_NAME], _piece(patch, files, label)
        result.append(replace(incoming, patch=piece, name=name, reason=reason, strip=1, listed_at=None))
    return result


def _inseparable(files: Sequence[FileDiff]) -> list[list[FileDiff]]:
    """Group the sections that name one path, as a rename and an edit may, or a file and the folder that replaces it."""
    leaders: dict[str, str] = {path: path for file in files for path in (file.old_path, file.new_path) if path}

    def leader(path: str) -> str:
        while leaders[path] != path:
            path = leaders[path]
        return path

    for file in files:
        paths = [path for path in (file.old_path, file.new_path) if path]
        for other in (*paths, *(folder for path in paths for folder in parents(path) if folder in leaders)):
            leaders[leader(other)] = leader(file.path)
    groups: dict[str, list[FileDiff]] = {}
    for file in files:
        groups.setdefault(leader(file.path), []).append(file)
    return list(groups.values())


def _piece(patch: Patch, files: Sequence[FileDiff], label: str) -> Patch:
    """Write some of a patch's sections under its prose. Those of each mail of an mbox stay a mail of their own."""
    data = b""
    for part in patch.parts:
        if sections := b"".join(_section(file) for file in part.files if file in files):
            origin = origin_of(replace(patch, parts=(part,)))
            subject = origin.subject and f"{origin.subject} ({label})"
            if origin.address or data:
                data += write_mail(replace(origin, subject=subject, name=""))
            else:
                data += plain_prose(subject, origin.body)
            data += sections
    return parse_patch(data, patch.source)


def _section(file: FileDiff) -> bytes:
    text = write_file_diff(file)
    # A diff that is not git's may create a file without saying so, which git's header would rule out.
    return text if file.from_git else text[text.index(b"\n--- ") + 1 :]
