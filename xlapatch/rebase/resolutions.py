"""Remembers what the user did to the files of one stop, and replays it on those of another, as `git rerere` does.

A resolution is each file as it was handed out, the preimage, and as the user left it, the postimage. Replaying it is a
three-way merge in which a whole conflict counts as one line. So a conflict is resolved again only if its three sides
and the lines next to it are the same, and each conflict of a file stands alone.
"""

import contextlib
import os
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from posixpath import basename

from xlapatch.carry.merge import markers
from xlapatch.carry.regions import Region, Side
from xlapatch.diffs.lines import diff, join_lines, lines_of, splice, split_lines
from xlapatch.rebase.conflicts import Sides, conflicts_in, keys_in
from xlapatch.rebase.session import Doubts, Names, StoredFile, stored
from xlapatch.repo.objects import Repo
from xlapatch.system.cache import key
from xlapatch.system.folder import FolderTree, replace_file
from xlapatch.system.store import Format
from xlapatch.system.trees import File, Tree, Writes

_FOLDER = "xlapatch-resolutions"


@dataclass(frozen=True)
class ResolvedFile:
    preimage: File | None
    postimage: File | None
    extra: bool = False
    """Whether the user brought this file in. Its preimage is then the file without the patch."""


@dataclass(frozen=True)
class Resolution:
    """What the user made of one stop."""

    patch: str
    edits: str
    """A digest of the lines that the patch added and removed, which knows it under another name."""
    onto: str
    keys: Names
    """The keys of its conflicts. A stop without markers has one key, for that patch on that target."""
    files: dict[str, ResolvedFile]
    seen: Doubts
    """The doubts about the merge that this resolution settles."""
    confirmed: bool
    """Whether `--continue` took it. Otherwise it may be half done, and is never used without a stop."""

    @cached_property
    def edited(self) -> dict[str, ResolvedFile]:
        return {path: file for path, file in self.files.items() if file.preimage != file.postimage}


@dataclass(frozen=True)
class Replay:
    """A patch's files once some resolutions have been replayed on them."""

    files: Writes
    used: tuple[Resolution, ...] = ()
    seen: Doubts = field(default_factory=dict)
    unused: frozenset[str] = frozenset()
    """The paths, as the last resolution has them, in which some edit found no place."""
    unsure: bool = False
    """Whether the user has to look at the result, even if it has no markers."""

    @cached_property
    def keys(self) -> set[str]:
        """The keys of the conflicts that are left."""
        return keys_in(*self.files.values())

    def then(self, resolution: Resolution, below: Tree, onto: str, *, same_patch: bool) -> "Replay":
        """Replay one more resolution. Of another patch's, only the files that share a conflict with this one count."""
        files = dict(self.files)
        seen = dict(self.seen)
        unused = set()
        unsure = self.unsure
        if same_patch and resolution.onto == onto:
            seen |= resolution.seen
        for old_path, file in resolution.edited.items():
            unsure |= not resolution.confirmed
            path = self._path_with_conflict(old_path, file)
            if not path and same_patch:
                path = old_path if file.extra else _namesake(old_path, self.files, resolution.files)
            if not path:
                unused.add(old_path)
                unsure |= not conflicts_in(file.preimage)  # An edit whose conflict has gone is not missed.
                continue
            present = files[path] if path in files else below.get(path)
            files[path], whole = _replay_file(file, present)
            if not whole:
                unused.add(old_path)
            if present == file.preimage and old_path in resolution.seen:
                seen[path] = resolution.seen[old_path]
        return Replay(files, (*self.used, resolution), seen, frozenset(unused), unsure)

    def _path_with_conflict(self, path: str, file: ResolvedFile) -> str | None:
        """Find the file that has one of the conflicts of `file` now. It may have moved."""
        keys = keys_in(file.preimage)
        sharing = [other for other, present in self.files.items() if keys & keys_in(present)]
        return sharing[0] if len(sharing) == 1 else _namesake(path, sharing, ())


def _namesake(path: str, paths: Iterable[str], taken: Iterable[str]) -> str | None:
    """Find `path` among `paths`, or else the only one with its name that is not `taken`."""
    alike = {other for other in paths if basename(other) == basename(path)}
    if path in alike:
        return path
    alike.difference_update(taken)
    return alike.pop() if len(alike) == 1 else None


def _replay_file(file: ResolvedFile, present: File | None) -> tuple[File | None, bool]:
    """Make the user's edits in `present`. Return the result, and whether all of them are in it."""
    before, after = file.preimage, file.postimage
    if present in (before, after):
        return after, True
    sides = Sides(before, after, present)
    if not (before and after and present and sides.have_only_text):
        if keys_in(before, present):
            return present, False
        return sides.as_one_conflict(), False

    conflicts: dict[bytes, bytes] = {}
    base, ours, theirs = (_lines_with_whole_conflicts(side, conflicts) for side in (before, after, present))
    everything = Region(base, 0, len(base), Side(ours, diff(base, ours)), Side(theirs, diff(base, theirs)))
    parts = []
    whole = True
    for region in everything.split(touching=True):
        mine, lines = region.text(region.ours), region.text(region.theirs)
        if not region.theirs.edits:
            lines = mine
        elif region.ours.edits and mine != lines:
            whole = False
            if conflicts.keys().isdisjoint((*region.old, *mine, *lines)):
                lines = [markers(*map(b"".join, (region.old, mine, lines)))]
        parts.append((region.start, region.end, lines))
    merged = [line for item in splice(base, parts) for line in split_lines(conflicts.get(item, item))]
    mode = present.mode if after.mode == before.mode else after.mode
    return File(join_lines(merged), mode), whole


def _lines_with_whole_conflicts(file: File, conflicts: dict[bytes, bytes]) -> list[bytes]:
    """Split a file into lines, with one line standing for each conflict. `conflicts` gets the text of those."""
    lines = lines_of(file.data)
    parts = []
    for conflict in conflicts_in(file):
        stand_in = b"\0%s\n" % conflict.key.encode()
        conflicts[stand_in] = b"".join(lines[conflict.start : conflict.end])
        parts.append((conflict.start, conflict.end, [stand_in]))
    return splice(lines, parts)


@dataclass(frozen=True)
class Objects:
    """A folder of `tree` that holds file contents, each compressed and named by its id."""

    tree: Tree
    folder: str

    def get(self, wanted: StoredFile | None) -> File | None:
        """Read a file back. Raises ValueError if it is missing or damaged."""
        if not wanted:
            return None
        with contextlib.suppress(OSError, zlib.error):
            if packed := self.tree.get(f"{self.folder}/{wanted.oid}"):
                file = File(zlib.decompress(packed.data), wanted.mode)
                if file.oid == wanted.oid:
                    return file
        raise ValueError(wanted.oid)

    def writes_for(self, *files: File | None) -> dict[str, File]:
        """Return what has to be written to `tree` for the folder to hold these files."""
        places = {f"{self.folder}/{file.oid}": file.data for file in files if file}
        return {path: File(zlib.compress(data, 1)) for path, data in places.items() if not self.tree.get(path)}


@dataclass(frozen=True)
class _RecordedFile:
    preimage: StoredFile | None
    postimage: StoredFile | None
    extra: bool


@dataclass(frozen=True)
class _Record:
    """A `Resolution` as it is stored, with only the files that were edited."""

    patch: str
    edits: str
    onto: str
    keys: Names
    files: dict[str, _RecordedFile]
    seen: Doubts
    confirmed: bool
    time: float = field(default=0, compare=False)


_RECORD = Format(_Record, key="version")


def default_folder(repo: Repo, manifest_folder: Path) -> Path:
    """Choose where resolutions are remembered.

    That is the clone's git folder, as for `git rerere`, so that every manifest which uses the clone finds them. If the
    clone is read-only, it is beside the manifest.
    """
    git_folder = repo.git.ask("rev-parse", "--path-format=absolute", "--git-common-dir")
    if git_folder and os.access(git_folder, os.W_OK):
        return Path(git_folder, _FOLDER)
    return manifest_folder / f".{_FOLDER}"


class RememberedResolutions:
    """A folder with a JSON file for each resolution. Only a later one at the very same stop replaces it."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._objects = Objects(FolderTree(self._folder), "objects")

    @cached_property
    def _records(self) -> list[_Record]:
        records = filter(None, map(_RECORD.recall, sorted(self._folder.glob("*.json"))))
        return sorted(records, key=lambda record: -record.time)

    def recall(self, keys: Names) -> Iterator[Resolution]:
        """List the resolutions that have one of `keys`, newest first. One that is damaged is passed over."""
        read = self._objects.get
        for record in self._records:
            if set(record.keys).isdisjoint(keys):
                continue
            try:
                files = {
                    path: ResolvedFile(read(file.preimage), read(file.postimage), file.extra)
                    for path, file in record.files.items()
                }
            except ValueError:
                continue
            yield Resolution(record.patch, record.edits, record.onto, record.keys, files, record.seen, record.confirmed)

    def remember(self, resolution: Resolution) -> None:
        """Store a resolution. One that is not confirmed is a draft, and leaves the last confirmed one in place."""
        if not resolution.edited and not resolution.confirmed:
            return
        files = {}
        for path, file in resolution.edited.items():
            files[path] = _RecordedFile(stored(file.preimage), stored(file.postimage), file.extra)
            for place, packed in self._objects.writes_for(file.preimage, file.postimage).items():
                replace_file(self._folder / place, packed.data)
        patch, onto, keys = resolution.patch, resolution.onto, resolution.keys
        record = _Record(patch, resolution.edits, onto, keys, files, resolution.seen, resolution.confirmed, time.time())
        final = self._folder / f"{key(patch, onto, keys)}.json"
        draft = final.with_stem(f"{final.stem}-draft")
        destination = final if record.confirmed else draft
        if _RECORD.recall(final) != replace(record, confirmed=True) and _RECORD.recall(destination) != record:
            _RECORD.write(destination, record)
        if record.confirmed:
            draft.unlink(missing_ok=True)
