"""A source's patches before they have entries: how each is named, moved to XLA's layout and split."""

import os
import posixpath
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from xlapatch.carry.verdicts import RebuiltPatch
from xlapatch.diffs.mail import origin_of, write_mail
from xlapatch.diffs.model import FileDiff, Patch
from xlapatch.diffs.paths import strip_paths
from xlapatch.diffs.read import parse_patch
from xlapatch.diffs.write import write_file_diff
from xlapatch.errors import BadInput
from xlapatch.manifest.schema import NO_REASON, Entry, Manifest
from xlapatch.project.jax_patch import relative_to_jax
from xlapatch.series.rewrite import plain_prose
from xlapatch.series.write import name_from_file, name_from_subject
from xlapatch.system.text import decode
from xlapatch.system.trees import Tree, parents

LONGEST_NAME = 190
_LONGEST_REASON = 300
_COMMENT_MARKS = "#*/-= \t"
_OF_JAX = ("jax/", "jaxlib/", "jax_plugins/", "build/build.py", "setup.py")
_VENDORED, _OLD = "third_party/xla/", "tensorflow/compiler/xla/"
_TSL_PARTS = {"tensorflow/tsl/": "", "tensorflow/core/platform/": "platform/"}
_TSL_HOMES = ("xla/tsl/", "third_party/tsl/tsl/")
_WORDS = {
    b"//tensorflow/compiler/xla": b"//xla",
    b"TENSORFLOW_COMPILER_XLA_": b"XLA_",
    b"//tensorflow/tsl": b"@tsl//tsl",
    b"@local_tsl//": b"@tsl//",
    b"@local_xla//": b"@xla//",
}
_MENTION = re.compile(rb"(?<![\w/])tensorflow/(?:compiler/xla|tsl|core/platform)/[\w./+-]*")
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
    rebuilt: RebuiltPatch | None = None
    """A patch of another series as whole files, if a clone has that series' base."""
    needs: Sequence[str] = ()
    """The patches of that series which were not asked for, if this one cannot stand without them."""

    @property
    def entry(self) -> Entry:
        return Entry(*(getattr(self, key.name) for key in fields(Entry)))

    @property
    def stripped(self) -> Patch:
        return strip_paths(self.patch, self.strip_for(self.patch))


@dataclass
class Source:
    what: str
    """In words."""
    patches: list[Incoming]
    base: str | None = None
    """What the patches were written against, if the source says."""
    url: str | None = None
    notes: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """Files that have no counterpart in XLA."""
    rule: Path | None = None
    """The Bazel file or quilt series that lists the patches."""
    commands: list[str] = field(default_factory=list)
    """The rule's `patch_cmds`, which have not been run."""
    series: Manifest | None = None
    """The other series that the patches are from."""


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


@dataclass(frozen=True)
class Layout:
    """Makes sure that a patch is one to XLA. One in TensorFlow's layout, old or new, is moved to XLA's."""

    base: Callable[[], Tree]
    left_out: list[str]
    """It gets the files that XLA does not have."""

    def to_xla(self, incoming: Incoming) -> Incoming | None:
        """Return what is left of a patch in XLA's layout, if anything is."""
        source = incoming.patch.source
        if relative_to_jax(incoming.patch):
            raise BadInput("is a patch to JAX", "Import it alone, as a file, to get the patches to XLA in it.", source)
        stripped = incoming.stripped
        paths = [file.path for file in stripped.files]
        of_jax = [file.path for file in (*stripped.files, *incoming.patch.files) if file.path.startswith(_OF_JAX)]
        if of_jax and not any(path.startswith("xla/") for path in paths):
            message = f"is a patch to JAX itself, and not to XLA: it changes {of_jax[0]}"
            raise BadInput(message, "Apply it to JAX with git. A series holds only patches to XLA.", source)
        if not any(path.startswith((_VENDORED, "tensorflow/")) for path in paths):
            return incoming
        data, has_change = b"", False
        for part in stripped.parts:
            data += part.prose
            for file in part.files:
                if moved := self._move(file, source):
                    data += write_file_diff(moved)
                    has_change = True
                elif file.path not in self.left_out:
                    self.left_out.append(file.path)
        if not has_change:
            return None
        return replace(incoming, patch=parse_patch(data, source), strip=1, listed_at=None)

    def _move(self, file: FileDiff, source: str) -> FileDiff | None:
        old, new = (path and self._path(path, is_new=path != file.old_path) for path in (file.old_path, file.new_path))
        if not old and not new:
            return None
        if bool(old) != bool(file.old_path) or bool(new) != bool(file.new_path):
            hint = "Write the patch again with `git diff --no-renames`."
            raise BadInput(f"{file.old_path} moves to {file.new_path}, and only one is in XLA", hint, source)
        hunks = tuple(replace(hunk, body=tuple(map(self._line, hunk.body))) for hunk in file.hunks)
        moved = replace(file, old_path=old, new_path=new, hunks=hunks)
        # The `index` line names TensorFlow's copy, which is XLA's only in the new layout, and not always then.
        if hunks == file.hunks and file.path.startswith(_VENDORED):
            return moved
        return replace(moved, old_oid="", new_oid="")

    def _path(self, path: str, *, is_new: bool = False) -> str | None:
        if path.startswith(_VENDORED):
            return path.removeprefix(_VENDORED)
        if path.startswith(_OLD):
            return "xla/" + path.removeprefix(_OLD)
        for prefix, folder in _TSL_PARTS.items():
            if path.startswith(prefix):
                homes = [home + folder + path.removeprefix(prefix) for home in _TSL_HOMES]
                found = [home for home in homes if self.base().get(home)]
                if is_new and not folder:  # A new file of TSL goes where its folder is.
                    found += [home for home in homes if any(self.base().files_under(posixpath.dirname(home)))]
                return next(iter(found), None)
        return None

    def _line(self, line: bytes) -> bytes:
        def mention(found: re.Match[bytes]) -> bytes:
            path = self._path(os.fsdecode(found[0]))
            return os.fsencode(path.removeprefix("third_party/tsl/")) if path else found[0]

        for old, new in _WORDS.items():
            line = line.replace(old, new)
        return line[:1] + _MENTION.sub(mention, line[1:])


def split(incoming: Incoming, by: str, depth: int | None) -> list[Incoming]:
    """Split by `file` or by `folder`. With `depth`, a folder takes in everything more than that many levels down."""
    patch = incoming.stripped
    leaders = _leaders(patch.files)
    pieces = defaultdict[str, dict[int, bytes]](dict)  # For each place, its sections in each mail of the patch.
    for index, part in enumerate(patch.parts):
        for file in part.files:
            place = leaders[file.path]
            if by == "folder":
                place = "/".join(place.split("/")[:-1][:depth])
            pieces[place][index] = pieces[place].get(index, b"") + _section(file)
    if len(pieces) == 1:
        return [incoming]
    common = posixpath.commonpath(list(map(posixpath.dirname, pieces)))
    result = []
    for place, sections in pieces.items():
        label = place or "the top folder"
        suffix = re.sub(r"[^A-Za-z0-9._+]+", "-", place.removeprefix(common)).strip("-.") or "top"
        reason = incoming.reason if incoming.reason == NO_REASON else f"{incoming.reason} ({label})"
        name, piece = f"{incoming.name}-{suffix}"[:LONGEST_NAME], _piece(patch, sections, label)
        result.append(replace(incoming, patch=piece, name=name, reason=reason, strip=1, listed_at=None, rebuilt=None))
    return result


def _leaders(files: Sequence[FileDiff]) -> dict[str, str]:
    """Map each section's path to that of the first section which it cannot be parted from.

    Sections go together if they name one path, as a rename and an edit may, or a file and the folder that replaces it.
    """
    groups = {path: {path} for file in files for path in (file.old_path or file.path, file.path)}
    for file in files:
        old = file.old_path or file.path
        tied = (old, file.path, *parents(old), *parents(file.path))
        group = set[str]().union(*(groups.get(path, ()) for path in tied))
        groups |= dict.fromkeys(group, group)
    first: dict[str, str] = {}
    return {file.path: first.setdefault(min(groups[file.path]), file.path) for file in files}


def _piece(patch: Patch, sections: Mapping[int, bytes], label: str) -> Patch:
    """Write some of a patch's sections under its prose. Those of each mail of an mbox stay a mail of their own."""
    data = b""
    for index, text in sections.items():
        origin = origin_of(replace(patch, parts=(patch.parts[index],)))
        subject = origin.subject and f"{origin.subject} ({label})"
        if origin.address or data:
            data += write_mail(replace(origin, subject=subject, name=""))
        else:
            data += plain_prose(subject, origin.body)
        data += text
    return parse_patch(data, patch.source)


def _section(file: FileDiff) -> bytes:
    text = write_file_diff(file)
    # A diff that is not git's may create a file without saying so, which git's header would rule out.
    return text if file.from_git else text[text.index(b"\n--- ") + 1 :]
