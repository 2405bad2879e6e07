"""Plans the series that equals a branch. Nothing is written here."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from xlapatch.carry.rebuild import rebuild_series
from xlapatch.carry.revisions import UpstreamHistory
from xlapatch.carry.verdicts import CarriedPatch, RebuiltPatch, Verdict
from xlapatch.diffs.lines import diff
from xlapatch.diffs.model import Patch
from xlapatch.diffs.write import FULL_CONTEXT
from xlapatch.manifest.schema import NO_REASON, Entry, Manifest, Retired
from xlapatch.project.importing.entries import new_entry
from xlapatch.project.importing.found import Incoming, name_from_file, name_from_subject
from xlapatch.series.editing.fit import carry_readable, fit_series
from xlapatch.series.editing.likeness import edits_of_change, edits_of_patch
from xlapatch.series.editing.links import absorbing, relinked
from xlapatch.series.editing.sync.commits import BranchCommit, BranchRange
from xlapatch.series.editing.sync.pairing import pair
from xlapatch.series.editing.sync.prose import new_patch, reworded
from xlapatch.system.trees import Change, Writes, writes_of


class Action(StrEnum):
    """What `sync` does to a patch. docs/editing.md gives the meanings."""

    ADDED = "added"
    EDITED = "edited"
    REFRESHED = "refreshed"
    REWORDED = "reworded"
    MOVED = "moved"
    ENABLED = "enabled"
    DISABLED = "disabled"
    LEFT_BEHIND = "left-behind"
    SQUASHED = "squashed"
    RETIRED = "retired"
    DROPPED = "dropped"


@dataclass(frozen=True)
class SyncedPatch:
    name: str
    actions: tuple[Action, ...]
    commit: str | None
    """Its commit on the branch, or the upstream commit that retired it."""
    other: str | None
    """The patch that it was squashed into, or split from."""


@dataclass(frozen=True)
class SyncPlan:
    manifest: Manifest
    patches: dict[str, Patch]
    changes: dict[str, Change]
    """What each patch on the branch does, in order."""
    report: Sequence[SyncedPatch]
    notes: Sequence[str]


def plan_sync(
    manifest: Manifest,
    patches: Mapping[str, Patch],
    found: BranchRange,
    history: UpstreamHistory,
    unseen: Collection[str],
) -> SyncPlan:
    """Plan the new series. `unseen` are the patches that were never put on the branch, so it did not drop them."""
    return _Planner(manifest, patches, found, history).plan(unseen)


class _Planner:
    def __init__(
        self, manifest: Manifest, patches: Mapping[str, Patch], found: BranchRange, history: UpstreamHistory
    ) -> None:
        self._old = manifest
        self._old_patches = patches
        self._history = history
        self._base = found.base
        self._commits = [commit for commit in found.commits if commit.change]
        self._before = {
            it.entry.name: it for it in carry_readable(manifest.patches, patches, history.onto(history.base))
        }
        self._revisions = replace(history, base=found.base).onto(found.base)
        self._pairing = pair(manifest.patches, patches, self._commits)
        self._entries: dict[str, Entry] = {}
        self._patches = dict(patches)
        self._report = {entry.name: SyncedPatch(entry.name, (), None, None) for entry in manifest.patches}
        empty = (commit.origin for commit in found.commits if not commit.change)
        self._notes = [f"Left out, as it changes no file: {it.commit[:10]} {it.subject}" for it in empty]

    def plan(self, unseen: Collection[str]) -> SyncPlan:
        names = [self._take(index, commit) for index, commit in enumerate(self._commits)]
        changes = {name: commit.change for name, commit in zip(names, self._commits, strict=True)}
        successors = {name: names[index] for name, index in self._pairing.squashed.items()}
        self._settle_absent(successors, unseen)
        entries, notes = relinked(self._in_order(names), successors)

        stale = [name for name, change in changes.items() if not self._is_as_it_was(name, change)]
        entries, patches = fit_series(entries, self._patches, changes, self._revisions, stale=stale)
        self._describe(changes, patches)
        entries = self._settle_disabled(entries, patches)

        xla = self._old.xla if self._base == self._history.base else replace(self._old.xla, base=self._base)
        listed = [entry.name for entry in entries]
        report = [self._report[name] for name in dict.fromkeys((*listed, *self._report))]
        return SyncPlan(replace(self._old, xla=xla, patches=entries), patches, changes, report, self._notes + notes)

    def _mark(self, name: str, action: Action, commit: str | None = None, other: str | None = None) -> None:
        known = self._report.get(name, SyncedPatch(name, (), None, None))
        self._report[name] = SyncedPatch(name, (*known.actions, action), commit or known.commit, other or known.other)

    def _take(self, index: int, commit: BranchCommit) -> str:
        """Give a commit its entry and a first form of its patch. Return the name."""
        old, source = self._pairing.entries.get(index), self._pairing.split_from.get(index)
        if old and old.name in self._old_patches:
            entry, patch = old, reworded(old, self._old_patches[old.name], commit.origin, commit.change)
            if patch.raw != self._old_patches[old.name].raw:
                self._mark(old.name, Action.REWORDED)
        else:
            patch = new_patch(commit.origin, commit.change, self._context_for(source), commit.origin.commit[:10])
            entry = self._new_entry(commit, patch)
            if old:  # It is retired, or its file cannot be read.
                entry = replace(old, file=old.file or entry.file, strip=None, base=None)
            self._mark(entry.name, Action.EDITED if old else Action.ADDED, other=source)
        if not entry.on:
            self._mark(entry.name, Action.ENABLED)
        self._entries[entry.name], self._patches[entry.name] = replace(entry, enabled=True, retired=None), patch
        self._report[entry.name] = replace(self._report[entry.name], commit=commit.origin.commit)
        return entry.name

    def _context_for(self, source: str | None) -> int:
        """Choose a new patch's context width: that of the patch it was split from, or none if no patch has any."""
        if source and source in self._old_patches:
            return self._old_patches[source].context
        widths = {patch.context for patch in self._old_patches.values()}
        return 0 if widths == {0} and not self._old.xla.rule else FULL_CONTEXT

    def _new_entry(self, commit: BranchCommit, patch: Patch) -> Entry:
        known, subject = {entry.name for entry in self._old.patches}, commit.origin.subject
        given = [name for name in commit.names if name not in known]
        name = name_from_file(given[0]) if given else name_from_subject(subject)
        incoming = Incoming(patch=patch, name=name, reason=subject or NO_REASON)
        return new_entry(self._old, list(self._entries.values()), incoming, name)

    def _settle_absent(self, successors: Mapping[str, str], unseen: Collection[str]) -> None:
        """Decide what becomes of each entry that has no commit."""
        absent = [entry for entry in self._old.patches if entry.name not in self._entries]
        outcomes: dict[str, CarriedPatch] = {}
        if any(entry.on and entry.name not in successors for entry in absent):
            carried = carry_readable(self._old.patches, self._old_patches, self._history.onto(self._base))
            outcomes = {outcome.entry.name: outcome for outcome in carried}
        for entry in absent:
            name = entry.name
            if name in successors:
                into = successors[name]
                self._entries[into], notes = absorbing(self._entries[into], entry)
                self._notes += notes
                self._mark(name, Action.SQUASHED, other=into)
            elif not entry.on:
                self._entries[name] = entry
            elif outcomes[name].verdict is Verdict.UPSTREAMED or (outcomes[name].suggestion and name not in unseen):
                # A branch that leaves the patch out has accepted the suggestion to retire it.
                taken_by = outcomes[name].taken_by
                commit = taken_by.commit if taken_by else None
                reason = self._history.repo.commit(commit).subject if commit else "The base has it."
                self._entries[name] = replace(entry, retired=Retired(commit or self._base, reason or None))
                self._mark(name, Action.RETIRED, commit)
            elif name in unseen:
                self._entries[name] = replace(entry, enabled=False)
                self._mark(name, Action.DISABLED)
            else:
                self._mark(name, Action.DROPPED)

    def _in_order(self, on_branch: Sequence[str]) -> list[Entry]:
        """List the branch's patches in its order. Any other stays below all that were above it, as it may need them."""
        order, last = list(on_branch), -1
        for entry in self._old.patches:
            if entry.name in on_branch:
                last = max(last, order.index(entry.name))
            elif entry.name in self._entries:
                requirers = (at for at, name in enumerate(order) if entry.name in self._entries[name].requires)
                last += 1
                order.insert(min(last, next(requirers, last)), entry.name)
        return [self._entries[name] for name in order]

    def _is_as_it_was(self, name: str, change: Change) -> bool:
        """Tell whether a patch may keep its file, however loosely that is written."""
        before = self._before.get(name)
        if before and before.written and before.written.base:  # The proof will tell whether it still carries.
            return edits_of_change(before.original) == edits_of_change(change)
        return before is not None and _sides(before.change) == _sides(change)

    def _describe(self, changes: Mapping[str, Change], patches: Mapping[str, Patch]) -> None:
        for name, change in changes.items():
            if name in self._old_patches and patches[name].raw != self._patches[name].raw:
                is_same = edits_of_patch(self._old_patches[name]) == edits_of_change(change)
                self._mark(name, Action.REFRESHED if is_same else Action.EDITED)
        before = [entry.name.encode() for entry in self._old.patches if entry.name in changes]
        after = [name.encode() for name in changes if name.encode() in before]
        for edit in diff(before, after):
            for moved in after[edit.new_start : edit.new_end]:
                self._mark(moved.decode(), Action.MOVED)

    def _settle_disabled(self, entries: tuple[Entry, ...], patches: Mapping[str, Patch]) -> tuple[Entry, ...]:
        """Leave the disabled patches on the base that they fit, and warn of any that no longer fits."""
        off = {it.name for it in entries if not it.on and not it.retired and _fits(self._before[it.name].written)}
        if not off:
            return entries
        if self._base != self._history.base:
            pinned = [replace(it, base=it.base or self._history.base) if it.name in off else it for it in entries]
            written = rebuild_series(pinned, patches, (), self._revisions)
            pairs = list(zip(entries, pinned, strict=True))
            entries = tuple(new if _fits(written.get(new.name)) else old for old, new in pairs)
            for old, new in pairs:
                if new != old and new in entries:
                    self._mark(new.name, Action.LEFT_BEHIND)
        written = rebuild_series(entries, patches, (), self._revisions)
        for entry in entries:
            if entry.name in off and not _fits(written.get(entry.name)):
                self._notes.append(f"{entry.name} is disabled, and no longer fits the patches above it.")
        return entries


def _fits(written: RebuiltPatch | None) -> bool:
    return written is not None and not written.rebuilt.misfits


def _sides(change: Change) -> tuple[Writes, Writes]:
    """Return the files before and after a change, which are the same whether or not it is written with renames."""
    return {file.old_path: file.old for file in change if file.old}, writes_of(change)
