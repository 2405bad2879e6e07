"""Remembers what the user did to the files of one stop, and replays it on those of another, as `git rerere` does.

A resolution is each file as it was handed out, the preimage, and as the user left it, the postimage. Replaying it is a
three-way merge in which a whole conflict counts as one line. So a conflict is resolved again only if its three sides
and the lines next to it are the same, and each conflict of a file stands alone.
"""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from posixpath import basename

from xlapatch.carry.merge import markers
from xlapatch.carry.regions import Region, Side
from xlapatch.diffs.lines import diff, join_lines, splice
from xlapatch.errors import Unavailable
from xlapatch.rebase.conflicts import Sides, conflicts_in, keys_in, lines_and_conflicts
from xlapatch.rebase.session import Doubts, Names, Objects
from xlapatch.repo.objects import Repo
from xlapatch.system.cache import key
from xlapatch.system.folder import replace_file
from xlapatch.system.store import Format
from xlapatch.system.text import split_lines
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
    """What the user made of one stop. It is remembered with these fields, so none can be renamed."""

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
    time: float = field(default=0, compare=False)
    """When it was remembered."""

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

    base, ours, theirs = map(lines_and_conflicts, (before, after, present))
    everything = Region(base, 0, len(base), Side(ours, diff(base, ours)), Side(theirs, diff(base, theirs)))
    parts = []
    whole = True
    for region in everything.split(touching=True):
        mine, lines = region.text(region.ours), region.text(region.theirs)
        if not region.theirs.edits:
            lines = mine
        elif region.ours.edits and mine != lines:
            whole = False
            texts = list(map(b"".join, (region.old, mine, lines)))
            if not keys_in(*map(File, texts)):
                lines = [markers(*texts)]
        parts.append((region.start, region.end, lines))
    merged = [line for item in splice(base, parts) for line in split_lines(item)]
    mode = present.mode if after.mode == before.mode else after.mode
    return File(join_lines(merged), mode), whole


@dataclass(frozen=True)
class _Heading:
    """The fields of a remembered resolution that tell whether its files are worth reading."""

    keys: Names
    time: float = 0


_RESOLUTION = Format(Resolution, key="version")
_HEADING = Format(_Heading, key="version")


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
        self._objects = Objects(self._folder / "objects")

    @cached_property
    def _headings(self) -> list[tuple[Path, _Heading]]:
        found = [(path, heading) for path in sorted(self._folder.glob("*.json")) if (heading := _HEADING.recall(path))]
        return sorted(found, key=lambda pair: -pair[1].time)

    def _read(self, path: Path) -> Resolution | None:
        with contextlib.suppress(OSError, Unavailable):
            return _RESOLUTION.parse(path.read_bytes(), path, self._objects.fetch)
        return None

    def recall(self, keys: Names) -> Iterator[Resolution]:
        """List the resolutions that have one of `keys`, newest first. One that is damaged is passed over."""
        for path, heading in self._headings:
            if set(keys).intersection(heading.keys) and (resolution := self._read(path)):
                yield resolution

    def remember(self, resolution: Resolution) -> None:
        """Store a resolution's edited files. One that is not confirmed is a draft, and replaces no confirmed one."""
        if not resolution.edited and not resolution.confirmed:
            return
        record = replace(resolution, files=resolution.edited, time=time.time())
        final = self._folder / f"{key(record.patch, record.onto, record.keys)}.json"
        draft = final.with_stem(f"{final.stem}-draft")
        destination = final if record.confirmed else draft
        if self._read(final) != replace(record, confirmed=True) and self._read(destination) != record:
            data = _RESOLUTION.dump(record, self._objects.store)
            for name, file in self._objects.to_write.items():
                replace_file(self._folder / "objects" / name, file.data)
            replace_file(destination, data)
        if record.confirmed:
            draft.unlink(missing_ok=True)
