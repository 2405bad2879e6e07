"""Rebuilds a whole series at its base, each patch on those before it."""

from collections.abc import Collection, Mapping

from xlapatch.carry.change import carry_change
from xlapatch.carry.ground import Ground
from xlapatch.carry.landing import Landing
from xlapatch.carry.rebuild import rebuild
from xlapatch.carry.verdicts import Written
from xlapatch.diffs.model import Patch
from xlapatch.diffs.paths import detect_strip, strip_paths
from xlapatch.errors import BadInput, Problem, Unavailable
from xlapatch.manifest.schema import Entry
from xlapatch.repo.objects import CommitTree
from xlapatch.trees import Overlay, Tree, writes_of


def rebuild_series(
    entries: Collection[Entry], patches: Mapping[str, Patch], needed: Collection[str], ground: Ground
) -> dict[str, Written]:
    """Each patch by name. One that cannot be rebuilt is an error if it is `needed`, and is otherwise left out.

    What a patch was written on does not depend on which patches this run turns on.
    """
    _announce_reads(patches.values(), ground)
    stack = _Stack(ground)
    result, problems = {}, list[Problem]()
    for entry in entries:
        try:
            if entry.name in patches:
                result[entry.name] = stack.push(entry, patches[entry.name])
        except BadInput as error:
            problems += error.problems if entry.name in needed else ()
        except Unavailable:
            if entry.name in needed:
                raise
    BadInput.raise_for(problems)
    return result


def _announce_reads(patches: Collection[Patch], ground: Ground) -> None:
    if ground.history and isinstance(ground.base, CommitTree) and ground.history.repo.promisor:
        paths = {file.old_path for patch in patches for file in patch.files if file.old_path}
        blobs = (ground.base.blob(spelling) for path in paths for spelling in (path, path.partition("/")[2]))
        ground.history.repo.want([blob.oid for blob in blobs if blob])


class _Stack:
    def __init__(self, ground: Ground) -> None:
        self._ground = ground
        self._enabled = Overlay(ground.base)
        self._everything: Overlay | None = None  # With the disabled patches too, once there is one.
        self._own_bases: dict[str, Overlay] = {}

    def push(self, entry: Entry, patch: Patch) -> Written:
        stacks = [self._enabled, *([self._everything] if self._everything else [])]
        trees: list[Tree] = [*stacks, self._ground.base]
        base, tree = self._ground.resolve_base(entry.base) if entry.base else (None, None)
        if self._ground.history and base == self._ground.history.base:
            base = None
        if base and tree:
            trees = [self._own_bases.setdefault(base, Overlay(tree)), tree]

        strip = detect_strip(patch, trees[0]) if entry.strip is None else entry.strip
        rebuilt = rebuild(strip_paths(patch, strip), trees, self._ground.find_blob)
        written = Written(entry, patch, strip, rebuilt, base)
        if not rebuilt.misfits:
            if base:
                self._own_bases[base].write(writes_of(rebuilt.change))
            if not entry.on and not self._everything:
                self._everything = Overlay(self._ground.base, self._enabled.writes)
            for stack in (self._enabled if entry.on else None, self._everything):
                if stack:
                    self._add(stack, written)
        return written

    def _add(self, stack: Overlay, written: Written) -> None:
        history = self._ground.history
        trails = history.trails(written.base, history.base) if history and written.base else None
        attempt = carry_change(written.rebuilt.change, Landing(stack, trails))
        if not attempt.clashes:
            stack.write(writes_of(attempt.change))
