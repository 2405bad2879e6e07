"""Replays what the user did to the files of one stop on the files of another, as `git rerere` does.

A resolution is each file as it was handed out, the preimage, and as the user left it, the postimage. Replaying it is a
three-way merge in which a whole conflict counts as one line. So a conflict is resolved again only if its three sides
and the lines next to it are the same, and each conflict of a file stands alone.
"""

import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from xlapatch.carry.text.merge import markers
from xlapatch.carry.text.regions import Region, Side
from xlapatch.diffs.lines import diff, join_lines, lines_of, splice, split_lines
from xlapatch.rebase.markers import conflicts_in, keys_in
from xlapatch.system.trees import File, Tree, Writes


@dataclass(frozen=True)
class ResolvedFile:
    preimage: File | None
    postimage: File | None
    extra: bool = False
    """Whether the user brought this file in. Its preimage is then the file without the patch."""

    @property
    def edited(self) -> bool:
        return self.preimage != self.postimage


@dataclass(frozen=True)
class Resolution:
    """The user's answer at one stop."""

    patch: str
    edits: str
    """A digest of the lines that the patch added and removed, which knows it under another name."""
    onto: str
    keys: tuple[str, ...]
    """The keys of its conflicts. A stop without markers has one key, for that patch on that target."""
    files: Mapping[str, ResolvedFile]
    seen: Mapping[str, tuple[str, ...]]
    """For each path, the doubts about its merge that this answer settles."""
    confirmed: bool
    """Whether `--continue` took it. Otherwise it may be half done, and is never used without a stop."""

    @property
    def edited(self) -> bool:
        return any(file.edited for file in self.files.values())


@dataclass(frozen=True)
class Replay:
    """A patch's files once some resolutions have been replayed on them."""

    files: Writes
    used: tuple[Resolution, ...] = ()
    seen: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    unused: frozenset[str] = frozenset()
    """The paths, as the last resolution has them, in which some edit found no place."""
    unsure: bool = False
    """Whether the user has to look at the result, even if it has no markers."""

    @property
    def keys(self) -> set[str]:
        return {key for file in self.files.values() for key in keys_in(file)}

    def then(self, resolution: Resolution, below: Tree, onto: str, *, same_patch: bool) -> "Replay":
        """Replay one more resolution. Of another patch's, only the files that share a conflict with this one count."""
        files, seen, unused = dict(self.files), dict(self.seen), set()
        unsure = self.unsure or (resolution.edited and not resolution.confirmed)
        if same_patch and resolution.onto == onto:
            seen |= resolution.seen
        for old_path, file in resolution.files.items():
            if not file.edited:
                continue
            path = self._path_with_conflict(old_path, file)
            if not path and same_patch:
                path = old_path if file.extra else _namesake(old_path, self.files.keys(), resolution.files.keys())
            if not path:
                unused.add(old_path)
                unsure = unsure or not conflicts_in(file.preimage)  # An edit whose conflict has gone is not missed.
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
        sharing = [other for other, present in self.files.items() if keys and not keys.isdisjoint(keys_in(present))]
        return _namesake(path, sharing, ()) or (sharing[0] if len(sharing) == 1 else None)


def _namesake(path: str, paths: Iterable[str], taken: Iterable[str]) -> str | None:
    """Find `path` among `paths`, or else the only one with its name that is not `taken`."""
    alike = {other for other in paths if posixpath.basename(other) == posixpath.basename(path)}
    if path in alike:
        return path
    alike.difference_update(taken)
    return alike.pop() if len(alike) == 1 else None


def whole_file_conflict(base: File | None, patch: File | None, upstream: File | None) -> File:
    """Mark a whole file as one conflict. A binary file or a link is described, since it cannot hold markers."""
    sides = (base, patch, upstream)
    if all(side.mergeable for side in sides if side):
        return replace(patch or upstream or File(b""), data=markers(*(side.data if side else b"" for side in sides)))
    text = "The file {}. Take a side, or replace this file with the one that should result.\n"
    return File(markers(*(text.format(side.oid).encode() if side else b"" for side in sides)))


def _replay_file(file: ResolvedFile, present: File | None) -> tuple[File | None, bool]:
    """Make the user's edits in `present`. Return the result, and whether all of them are in it."""
    before, after = file.preimage, file.postimage
    if present in (before, after):
        return after, True
    if not (before and after and present and before.mergeable and after.mergeable and present.mergeable):
        if conflicts_in(before) or conflicts_in(present):
            return present, False
        return whole_file_conflict(before, after, present), False

    conflicts: dict[bytes, bytes] = {}
    base, ours, theirs = (_lines_with_whole_conflicts(it, conflicts) for it in (before, after, present))
    everything = Region(base, 0, len(base), Side(ours, diff(base, ours)), Side(theirs, diff(base, theirs)))
    parts, whole = [], True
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
    return File(join_lines(merged), present.mode if after.mode == before.mode else after.mode), whole


def _lines_with_whole_conflicts(file: File, conflicts: dict[bytes, bytes]) -> list[bytes]:
    """Split a file into lines, with one line standing for each conflict. `conflicts` gets the text of those."""
    lines, parts = lines_of(file.data), []
    for conflict in conflicts_in(file):
        stand_in = b"\0%s\n" % conflict.key.encode()
        conflicts[stand_in] = b"".join(lines[conflict.start : conflict.end])
        parts.append((conflict.start, conflict.end, [stand_in]))
    return splice(lines, parts)
