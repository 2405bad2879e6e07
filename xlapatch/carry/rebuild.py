"""Rebuilds a patch against the files that it was written for, giving each file whole, before and after.

A patch means something only against its base, with the earlier patches on top. So its hunks are placed there, once,
and nothing that follows depends on context lines or line numbers.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from xlapatch.carry.change import carry_change
from xlapatch.carry.merge import merge
from xlapatch.carry.revisions import Revisions
from xlapatch.carry.target import TargetTree
from xlapatch.carry.verdicts import RebuiltChange, RebuiltPatch
from xlapatch.diffs.model import REMOVED, FileDiff, Leniency, Patch
from xlapatch.diffs.paths import strip_paths
from xlapatch.diffs.place import Misfit, Placed, apply_payload, place, place_checked
from xlapatch.errors import BadInput, Problem, Unavailable
from xlapatch.manifest.schema import Entry
from xlapatch.repo.objects import CommitTree
from xlapatch.system import limits
from xlapatch.system.trees import REGULAR, SYMLINK, File, Overlay, Tree, change_between, parents, writes_of

FindBlob = Callable[[str], bytes | None]
_DOUBTFUL = frozenset({Leniency.STALE_CONTEXT, Leniency.NO_TRAILING_CONTEXT, Leniency.UNCERTAIN_PLACE})
_NO_FILE = "there is no such file"


def rebuild_series(
    entries: Collection[Entry], patches: Mapping[str, Patch], needed: Collection[str], revisions: Revisions
) -> dict[str, RebuiltPatch]:
    """Rebuild each patch. One that cannot be rebuilt is an error if it is `needed`, and is otherwise left out.

    What a patch was written on does not depend on which patches this run turns on.
    """
    _prefetch(patches.values(), revisions)
    stack = _Stack(revisions)
    result, problems = {}, list[Problem]()
    for entry in entries:
        try:
            if entry.name in patches:
                result[entry.name] = stack.push(entry, patches[entry.name])
        except BadInput as error:
            if entry.name in needed:
                problems += error.problems
        except Unavailable:
            if entry.name in needed:
                raise
    BadInput.raise_for(problems)
    return result


def rebuild(patch: Patch, trees: Sequence[Tree], find_blob: FindBlob) -> RebuiltChange:
    """Rebuild `patch`, whose paths are stripped, on the first of `trees` that it fits.

    The later trees are other things that it may have been written on, such as the bare base.
    """
    attempts = []
    for tree in trees:
        attempt = _Rebuilder(patch, tree, trees, find_blob).run()
        is_doubtful = attempt.leniencies & _DOUBTFUL or (patch.strict and attempt.leniencies)
        if not attempt.misfits and not is_doubtful:
            return attempt
        attempts.append(attempt)
    return min(attempts, key=lambda attempt: len(attempt.misfits))


class _Rebuilder:
    def __init__(self, patch: Patch, tree: Tree, trees: Sequence[Tree], find_blob: FindBlob) -> None:
        self._patch = patch
        self._trees = trees
        self._find_blob = find_blob
        self._before = Overlay(tree)  # Differs from `tree` where the patch was written on something else.
        self._after = Overlay(self._before)
        self._renames: dict[str, str] = {}
        self._leniencies = set(patch.leniencies)
        self._vacated = {diff.old_path for diff in patch.files if diff.old_path != diff.new_path and not diff.copies}
        self._binary_bytes = 0

    def run(self) -> RebuiltChange:
        misfits = []
        for part in self._patch.parts:
            # Within one diff, git reads the source of a rename or a copy as it was before any section applied.
            sources = {diff.old_path or "" for diff in part.files if diff.renames or diff.copies}
            start = Overlay(
                self._before, {path: self._after.writes[path] for path in sources & self._after.writes.keys()}
            )
            written: set[str] = set()
            for diff in part.files:
                try:
                    self._apply(diff, start, written)
                except Misfit as misfit:
                    misfits.append((diff.path, misfit))
        self._refuse_links()
        change = change_between(self._before, self._after.writes, self._renames)
        if not change and not misfits:
            message = "holds no change: its hunks cancel out"
            raise BadInput(message, "Remove it from the series.", f"{self._patch.source}:1")
        return RebuiltChange(change, frozenset(self._leniencies), tuple(misfits))

    def _refuse_links(self) -> None:
        for diff in self._patch.files:
            for folder in {folder for path in (diff.old_path, diff.new_path) for folder in parents(path or "")}:
                link = self._after.get(folder)
                if link and link.mode == SYMLINK and self._after.writes.get(diff.path, link):
                    message = f"the path {diff.path} passes through the symbolic link {folder}"
                    raise BadInput(message, "Name the file by its real path.", f"{self._patch.source}:{diff.line}")

    def _apply(self, diff: FileDiff, start: Tree, written: set[str]) -> None:
        """Apply one file's section. `written` has the paths that earlier sections of this diff made or moved to."""
        source, target = self._paths(diff)
        if not source:
            self._create(diff, diff.path)
        elif source != target:
            self._move(diff, source, target, start, written)
        elif old := self._after.get(source):
            self._after.write({source: self._patched(diff, source, old)})
        else:
            raise Misfit(diff.line, _NO_FILE)
        if target and source != target:
            written.add(target)

    def _paths(self, diff: FileDiff) -> tuple[str | None, str | None]:
        source, target = diff.old_path, diff.new_path
        if not source or not target or diff.renames or diff.copies:
            return source, target
        # `diff -u file.orig file` names one file twice, and some tools never write /dev/null.
        if self._after.get(target):
            return target, target
        if self._after.get(source):
            return source, source
        if diff.unanchored and all(hunk.old_start == 0 for hunk in diff.hunks) and not diff.from_git:
            return None, target
        return target, target

    def _move(self, diff: FileDiff, source: str, target: str | None, start: Tree, written: set[str]) -> None:
        """Rename, copy or delete a file."""
        old = (target and start.get(source)) or self._after.get(source)
        if not old:
            self._already_renamed(diff, source, target)
            return
        new = self._patched(diff, source, old)
        if not target and new.data and diff.hunks:
            raise Misfit(diff.line, "the file has more lines than the patch deletes")
        if target and self._after.get(target) and target not in self._vacated:
            raise Misfit(diff.line, "the new path is taken")
        origin = source
        if not diff.copies and source not in written:
            self._after.write({source: None})
            origin = self._renames.pop(source, source)
        if target:
            self._after.write({target: new})
            if not diff.copies:
                self._renames[target] = origin

    def _create(self, diff: FileDiff, path: str) -> None:
        new = File(self._content(diff, b"").data, diff.new_mode or REGULAR)
        present = self._after.get(path)
        if present and path not in self._vacated:
            if present.data != new.data or path in self._after.writes:
                raise Misfit(diff.line, "the patch creates this file, but it exists")
            self._before.write({path: None})  # The base has this already.
        self._after.write({path: new})

    def _already_renamed(self, diff: FileDiff, source: str, target: str | None) -> None:
        """Handle a section whose file is missing, which is in order only if the base has this rename already."""
        if not (target and diff.renames and (present := self._after.get(target))):
            raise Misfit(diff.line, _NO_FILE)
        old = self._unapplied(diff, present.data) if diff.hunks else present.data
        if old is None:
            raise Misfit(diff.line, _NO_FILE)
        self._before.write({source: replace(present, data=old), target: None})
        self._after.write({source: None, target: present})
        self._renames[target] = source

    def _patched(self, diff: FileDiff, path: str, old: File) -> File:
        mode = old.mode
        if diff.new_mode and diff.new_mode != diff.old_mode:
            mode = diff.new_mode
            if diff.old_mode and old.mode == mode and path not in self._after.writes:  # The base has this already.
                self._before.write({path: replace(old, mode=diff.old_mode)})
        if not (diff.hunks or diff.binary):
            if diff.new_path is None and old.data and not (diff.old_oid and old.oid.startswith(diff.old_oid)):
                raise Misfit(diff.line, "this is not the file that the patch deletes")
            return File(old.data, mode)
        return File(self._edited(diff, path, old), mode)

    def _edited(self, diff: FileDiff, path: str, old: File) -> bytes:
        if diff.unanchored or diff.binary:
            origin = self._exact_origin(diff, path, old)
            return self._from_origin(diff, path, old, origin, self._content(diff, origin).data)
        try:
            placed = self._content(diff, old.data)
        except Misfit:
            origin_data = self._unapplied(diff, old.data)
            if origin_data is not None:
                return self._from_origin(diff, path, old, origin_data, old.data)
            origin_data = self._find_blob(diff.old_oid)
            if origin_data is None or origin_data == old.data:
                raise
            self._leniencies.add(Leniency.OTHER_BLOB)
            return self._from_origin(diff, path, old, origin_data, self._content(diff, origin_data).data)
        if placed.leniencies & _DOUBTFUL and (origin_data := self._unapplied(diff, old.data)) is not None:
            return self._from_origin(diff, path, old, origin_data, old.data)
        self._leniencies |= placed.leniencies
        return placed.data

    def _from_origin(self, diff: FileDiff, path: str, old: File, origin: bytes, new: bytes) -> bytes:
        """Record that the section was written on `origin`, which `old` may not be."""
        if origin == old.data:
            return new
        if path not in self._after.writes:
            self._before.write({path: replace(self._before.get(path) or old, data=origin)})
            return new
        merged = merge(path, origin, new, old.data)  # An earlier section of this same patch changed the file.
        if not merged.safe:
            raise Misfit(diff.line, "this section overlaps an earlier one for the same file")
        return merged.data

    def _exact_origin(self, diff: FileDiff, path: str, old: File) -> bytes:
        """Find the very text that line numbers or a binary delta refer to."""
        versions = [old, *filter(None, (tree.get(path) for tree in self._trees))]
        if not diff.old_oid.strip("0"):
            if diff.binary or all(version.data == old.data for version in versions) or not old.data:
                return old.data
            raise Misfit(diff.line, "it has neither context nor an `index` line, and an earlier patch changes the file")
        for data in self._candidates(diff, versions):
            if data is not None and File(data).oid.startswith(diff.old_oid):
                return data
        why = f"it has no context, and was written for another version of the file ({diff.old_oid[:10]})"
        raise Misfit(diff.line, why)

    def _candidates(self, diff: FileDiff, versions: list[File]) -> Iterator[bytes | None]:
        yield from (version.data for version in versions)
        yield from (version.data.replace(b"\r\n", b"\n") for version in versions)
        if diff.hunks and diff.new_oid and versions[0].oid.startswith(diff.new_oid):
            yield self._unapplied(diff, versions[0].data)
        self._leniencies.add(Leniency.OTHER_BLOB)
        yield self._find_blob(diff.old_oid)

    def _content(self, diff: FileDiff, old: bytes) -> Placed:
        if not diff.binary:
            placed, forgiven = place_checked(self._patch, diff, old)
            self._leniencies |= forgiven
            return placed
        data = apply_payload(diff.binary, old)
        if data is None:
            raise Misfit(diff.line, "the binary delta is for another file")
        self._binary_bytes += len(data)
        if self._binary_bytes > limits.BINARY_FILE_BYTES:
            message = f"this binary file takes the patch past the limit of {limits.BINARY_FILE_BYTES // limits.MIB} MiB"
            raise BadInput(message, "Keep it outside the series.", f"{self._patch.source}:{diff.line}")
        return Placed(data)

    @staticmethod
    def _unapplied(diff: FileDiff, data: bytes) -> bytes | None:
        """Return `data` as it was before the section, if it has plainly been applied already."""
        hunks = [hunk.reversed() for hunk in diff.hunks]
        # A bare deletion with context on one side at most would look applied to any text that has that context.
        if any(not all(hunk.margins) and len(hunk.side(REMOVED)) == sum(hunk.margins) for hunk in hunks):
            return None
        try:
            placed = place(data, hunks)
        except Misfit:
            return None
        loose = {Leniency.STALE_CONTEXT, Leniency.REPEATED_CONTEXT, Leniency.UNCERTAIN_PLACE}
        return placed.data if placed.leniencies.isdisjoint(loose) and placed.data != data else None


def _prefetch(patches: Collection[Patch], revisions: Revisions) -> None:
    if revisions.history and isinstance(revisions.base, CommitTree) and revisions.history.repo.promisor:
        paths = {file.old_path for patch in patches for file in patch.files if file.old_path}
        blobs = (revisions.base.blob(spelling) for path in paths for spelling in (path, path.partition("/")[2]))
        revisions.history.repo.want([blob.oid for blob in blobs if blob])


class _Stack:
    """The base with the patches so far on top: the trees that the next patch may have been written on."""

    def __init__(self, revisions: Revisions) -> None:
        self._revisions = revisions
        self._enabled = Overlay(revisions.base)
        self._everything: Overlay | None = None  # With the disabled patches too, once there is one.
        self._own_bases: dict[str, Overlay] = {}

    def push(self, entry: Entry, patch: Patch) -> RebuiltPatch:
        trees: list[Tree] = list(filter(None, (self._enabled, self._everything, self._revisions.base)))
        base = None
        if entry.base:
            commit, tree = self._revisions.resolve_base(entry.base)
            if commit != self._revisions.base_commit:
                base, trees = commit, [self._own_bases.setdefault(commit, Overlay(tree)), tree]

        strip = entry.strip_for(patch, trees[0])
        rebuilt = rebuild(strip_paths(patch, strip), trees, self._revisions.find_blob)
        patch.refuse_if_strict(rebuilt.leniencies)
        written = RebuiltPatch(entry, patch, strip, rebuilt, base)
        if rebuilt.misfits:
            return written
        if base:
            self._own_bases[base].write(writes_of(rebuilt.change))
        if entry.on:
            self._add(self._enabled, written)
        elif not self._everything:
            self._everything = Overlay(self._revisions.base, self._enabled.writes)
        if self._everything:
            self._add(self._everything, written)
        return written

    def _add(self, stack: Overlay, written: RebuiltPatch) -> None:
        change, history = written.rebuilt.change, self._revisions.history
        histories = None
        if history and written.base:
            histories = history.histories(written.base, history.base)
        elif all(not file.takes_new_path and stack.get(file.old_path) == file.old for file in change):
            stack.write(writes_of(change))  # It was rebuilt on this very stack, so there is nothing to merge.
            return
        result = carry_change(change, TargetTree(stack, histories))
        if not result.conflicts:
            stack.write(writes_of(result.change))
