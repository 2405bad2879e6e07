"""Makes a series equal to a branch. The series changes in one transaction; the branch and the work tree never do."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from xlapatch.carry.rebuild import rebuild_series
from xlapatch.carry.revisions import UpstreamHistory
from xlapatch.carry.verdicts import CarriedPatch, RebuiltChange, RebuiltPatch, Verdict
from xlapatch.checkout import branch
from xlapatch.checkout.apply import write_with_state
from xlapatch.checkout.open import open_checkout
from xlapatch.diffs import mail
from xlapatch.diffs.lines import diff
from xlapatch.diffs.mail import Origin
from xlapatch.diffs.model import Patch
from xlapatch.diffs.read import parse_patch
from xlapatch.diffs.write import FULL_CONTEXT, write_diff
from xlapatch.errors import Refused, Unavailable
from xlapatch.manifest.load import read_patches
from xlapatch.manifest.schema import NO_REASON, Entry, Manifest, Retired
from xlapatch.manifest.selection import Selection, select
from xlapatch.repo.objects import Commit
from xlapatch.series.commits import BranchCommit, BranchRange, earlier_commits, read_branch, reworded
from xlapatch.series.likeness import Pairing, edits_of_change, edits_of_patch
from xlapatch.series.load import Request, Series
from xlapatch.series.rewrite import carry_readable, refit
from xlapatch.series.rule import RuleUpdate, move_wheel, stale_jax_ref, strip_level
from xlapatch.series.write import (
    SeriesEdit,
    absorbing,
    name_from_file,
    name_from_subject,
    new_entry,
    plan_edit,
    relinked,
)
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


@dataclass
class SyncedPatch:
    name: str
    actions: tuple[Action, ...] = ()
    commit: str | None = None
    """Its commit on the branch, or the upstream commit that retired it."""
    other: str | None = None
    """The patch that it was squashed into, or split from."""


@dataclass(frozen=True)
class Synced:
    old_base: str
    base: str
    tip: str
    patches: Sequence[SyncedPatch]
    """The new series in order, and then the patches that have gone."""
    notes: Sequence[str]
    edit: SeriesEdit


def sync(manifest: Manifest, request: Request, revision: str, base: str | None) -> Synced:
    """Make the series equal to `revision`, or raise and change nothing. The caller holds the manifest folder's lock."""
    with open_checkout(request.xla, may_fetch=request.fetch, repair=not request.dry_run) as checkout:
        history = checkout.history(manifest.xla)
        if not history:
            hint = "Pass --xla with the clone that has the branch."
            raise Unavailable(f"{checkout.root} is not a clone of XLA", hint)
        patches = read_patches(manifest)  # The branch replaces a patch that cannot be read.
        enabled = (entry for entry in manifest.patches if entry.on)
        origins = {entry.name: branch.message_of(entry, patches.get(entry.name)) for entry in enabled}
        subjects = {origin.subject for origin in origins.values()}
        found = read_branch(history.repo, manifest.xla, revision, base=base, subjects=subjects)
        recorded, offered = checkout.state.branch, checkout.state.patches
        if not recorded or recorded.ref != found.ref:
            recorded, offered = None, ()
        unseen = _never_on_branch(origins, earlier_commits(history.repo, manifest.xla, found, recorded))
        plan = _Plan(manifest, patches, found, history, unseen)
        wanted = plan.make(offered)

        wheel = RuleUpdate()
        if found.base != history.base:
            wanted, wheel = move_wheel(wanted, history.repo, None)
            if manifest.jax.ref:
                plan.notes.append(stale_jax_ref(manifest))
        contents = {name: patch.raw for name, patch in plan.patches.items()}
        edit = plan_edit(manifest, wanted, contents, backs_up_replaced=True)

        old = Series(manifest, patches, Selection(), frozenset())
        if recorded and edit.backup and not old.matches(checkout.state.applied):
            plan.notes.append(
                "The series was edited after this branch was made. Where the two differ, the branch wins."
            )
        if recorded and not request.dry_run:
            new = Series(wanted, plan.patches, Selection(), select(wanted, Selection()))
            writes = writes_of(*plan.changes.values())
            state = branch.adopt(checkout, found.base, found.tip, writes, new.digest, tuple(plan.changes))
            write_with_state(checkout, manifest.folder, edit.writes, state)
        elif not request.dry_run:
            edit.commit()
    report = [plan.report.pop(entry.name) for entry in wanted.patches] + list(plan.report.values())
    return Synced(history.base, found.base, found.tip, report, plan.notes, replace(edit, rule=edit.rule.then(wheel)))


def _never_on_branch(origins: Mapping[str, Origin], commits: Sequence[Commit]) -> set[str]:
    """Find the patches that none of a branch's earlier `commits` was, by name, by hash or by subject."""
    names = {name for commit in commits for name in branch.names_in(commit.message)}
    unnamed = [commit for commit in commits if not branch.names_in(commit.message)]
    marks = {mark for commit in unnamed for mark in (commit.oid, commit.subject)}
    return {name for name in origins.keys() - names if marks.isdisjoint((origins[name].commit, origins[name].subject))}


class _Plan:
    """Works out the series that equals a branch. Nothing is written here."""

    def __init__(
        self,
        manifest: Manifest,
        patches: Mapping[str, Patch],
        found: BranchRange,
        history: UpstreamHistory,
        unseen: Collection[str],
    ) -> None:
        """`unseen` are the patches that the branch never had, and so cannot have dropped."""
        self.patches = dict(patches)
        self.changes: dict[str, Change] = {}
        """What each patch on the branch does, in order."""
        self.report = {entry.name: SyncedPatch(entry.name) for entry in manifest.patches}
        empty = (commit.origin for commit in found.commits if not commit.change)
        self.notes = [f"Left out, as it changes no file: {origin.commit[:10]} {origin.subject}" for origin in empty]
        self._old = manifest
        self._old_patches = patches
        self._history = history
        self._unseen = unseen
        self._base = found.base
        self._commits = [commit for commit in found.commits if commit.change]
        self._before = self._old_series_on(history.base)
        self._revisions = replace(history, base=found.base).onto(found.base)
        self._entries: dict[str, Entry] = {}
        self._strip = strip_level(manifest)
        self._has_no_context = {patch.context for patch in patches.values()} == {0} and not manifest.xla.rule

    def make(self, applied: Collection[str]) -> Manifest:
        """Return the manifest for the branch. `applied` are the patches that `apply --commit` accepted for it."""
        pairing = Pairing(self._old.patches, self._old_patches, self._commits)
        for index, commit in enumerate(self._commits):
            entry = pairing.entries.get(index)
            self._take(commit, entry, None if entry else pairing.split_from(index))
        names = list(self.changes)
        successors = {name: names[index] for name, index in pairing.squashed(self._unseen).items()}
        self._settle_absent(successors, applied)
        entries, lost_links = relinked(self._in_order(), successors)
        entries = self._settle_disabled(self._fit(entries))
        self._mark_moves()
        self.notes += lost_links
        if self._base == self._history.base:  # The manifest may spell it as an abbreviation or a tag.
            return replace(self._old, patches=entries)
        return replace(self._old, patches=entries, xla=replace(self._old.xla, base=self._base))

    def _old_series_on(self, commit: str) -> dict[str, CarriedPatch]:
        outcomes = carry_readable(self._old.patches, self._old_patches, self._history.onto(commit))
        return {outcome.entry.name: outcome for outcome in outcomes}

    def _mark(self, name: str, action: Action) -> SyncedPatch:
        report = self.report.setdefault(name, SyncedPatch(name))
        report.actions += (action,)
        return report

    def _take(self, commit: BranchCommit, entry: Entry | None, split_from: str | None) -> None:
        """Give a commit its entry, and a first form of its patch."""
        if entry and entry.name in self._old_patches:
            patch = reworded(self._history.repo, entry, self._old_patches[entry.name], commit)
            if patch.raw != self._old_patches[entry.name].raw:
                self._mark(entry.name, Action.REWORDED)
        elif entry:  # It is retired, or its file cannot be read.
            fresh, patch = self._new_patch(commit, None)
            entry = replace(entry, file=entry.file or fresh.file, strip=fresh.strip, base=None)
            self._mark(entry.name, Action.EDITED)
        else:
            entry, patch = self._new_patch(commit, split_from)
            self._mark(entry.name, Action.ADDED).other = split_from
        name = entry.name
        if not entry.on:
            self._mark(name, Action.ENABLED)
        self._entries[name] = replace(entry, enabled=True, retired=None)
        self.patches[name] = patch
        self.changes[name] = commit.change
        self.report[name].commit = commit.origin.commit

    def _new_patch(self, commit: BranchCommit, split_from: str | None) -> tuple[Entry, Patch]:
        """Write a commit as a patch. It has the context width of the one it was split from, or none if none has any."""
        context = FULL_CONTEXT
        if split_from and split_from in self._old_patches:
            context = self._old_patches[split_from].context
        elif self._has_no_context:
            context = 0
        origin = commit.origin
        diffs = write_diff(commit.change, context=context, strip=self._strip)
        patch = parse_patch(mail.reworded(b"", origin) + diffs, origin.commit[:10])
        chosen = (name_from_file(name) for name in commit.names if name not in self._before)
        wanted = Entry(next(chosen, name_from_subject(origin.subject)), origin.subject or NO_REASON, strip=self._strip)
        return new_entry(self._old, list(self._entries.values()), wanted, patch), patch

    def _settle_absent(self, successors: Mapping[str, str], applied: Collection[str]) -> None:
        """Decide what becomes of each entry that has no commit."""
        absent = [entry for entry in self._old.patches if entry.name not in self._entries]
        outcomes = {}
        if any(entry.on and entry.name not in successors for entry in absent):
            outcomes = self._old_series_on(self._base)
        for entry in absent:
            name = entry.name
            if into := successors.get(name):
                self._entries[into], notes = absorbing(self._entries[into], entry)
                self.notes += notes
                self._mark(name, Action.SQUASHED).other = into
            elif not entry.on:
                self._entries[name] = entry
            elif outcomes[name].verdict is Verdict.UPSTREAMED:
                self._retire(outcomes[name])
            elif outcomes[name].accepted.suggestion and (name in applied or name not in self._unseen):
                self._retire(outcomes[name])  # A branch that leaves the patch out has accepted the suggestion.
            elif name in self._unseen:
                self._entries[name] = replace(entry, enabled=False)
                self._mark(name, Action.DISABLED)
            else:
                self._mark(name, Action.DROPPED)

    def _retire(self, outcome: CarriedPatch) -> None:
        report = self._mark(outcome.entry.name, Action.RETIRED)
        retired = Retired(self._base, "The base has it.")
        if outcome.taken_by and (commit := outcome.taken_by.commit):
            report.commit = commit
            retired = Retired(commit, self._history.repo.commit(commit).subject or None)
        self._entries[report.name] = replace(outcome.entry, retired=retired)

    def _in_order(self) -> list[Entry]:
        """List the branch's patches in its order. Any other stays below all that were above it, as it may need them."""
        order = list(self.changes)
        last = -1
        for entry in self._old.patches:
            if entry.name in self.changes:
                last = max(last, order.index(entry.name))
            elif entry.name in self._entries:
                requirers = (index for index, name in enumerate(order) if entry.name in self._entries[name].requires)
                last += 1
                order.insert(min(last, next(requirers, last)), entry.name)
        return [self._entries[name] for name in order]

    def _fit(self, entries: tuple[Entry, ...]) -> tuple[Entry, ...]:
        """Fit each patch to its commit, and prove that by the computation that `apply` runs.

        A patch whose change is as it was keeps its file, however loosely that is written, unless the proof fails.
        """
        meant = {
            name: RebuiltPatch(self._entries[name], self.patches[name], 1, RebuiltChange(change))
            for name, change in self.changes.items()
        }
        stale = {name for name in self.changes if not self._is_as_it_was(name)}
        while True:
            fitted = refit(entries, self.patches, meant, self._revisions, stale, accept_review=False)
            outcomes = carry_readable(fitted.entries, fitted.patches, self._revisions)
            wrong = next((outcome.entry.name for outcome in outcomes if not self._is_its_commit(outcome)), None)
            if not wrong:
                break
            if wrong in stale:
                hint = "Nothing was changed. Write the patch again with `git format-patch`."
                raise Refused(f"{wrong} cannot be written so that the series gives the right files", hint)
            stale.add(wrong)  # The later ones may be wrong only because this one is.
        for name, change in self.changes.items():
            if name in self._old_patches and fitted.patches[name].raw != self.patches[name].raw:
                has_same_lines = edits_of_patch(self._old_patches[name]) == edits_of_change(change)
                self._mark(name, Action.REFRESHED if has_same_lines else Action.EDITED)
        self.patches = fitted.patches
        return fitted.entries

    def _is_as_it_was(self, name: str) -> bool:
        before = self._before.get(name)
        if before and before.written and before.written.base:  # The proof will tell whether it still carries.
            return edits_of_change(before.original) == edits_of_change(self.changes[name])
        return before is not None and _sides(before.change) == _sides(self.changes[name])

    def _is_its_commit(self, outcome: CarriedPatch) -> bool:
        change = self.changes.get(outcome.entry.name)
        return not change or (outcome.verdict.safe and writes_of(outcome.change) == writes_of(change))

    def _mark_moves(self) -> None:
        before = [name.encode() for name in self._before if name in self.changes]
        after = [name.encode() for name in self.changes if name in self._before]
        for edit in diff(before, after):
            for name in after[edit.new_start : edit.new_end]:
                self._mark(name.decode(), Action.MOVED)

    def _settle_disabled(self, entries: tuple[Entry, ...]) -> tuple[Entry, ...]:
        """Leave the disabled patches on the base that they fit, and warn of any that no longer fits."""
        disabled = (entry for entry in entries if not entry.enabled and not entry.retired)
        off = [entry for entry in disabled if _fits(self._before[entry.name].written)]
        if not off:
            return entries
        settled = {entry.name: entry for entry in entries}
        if self._base != self._history.base:
            pinned = {entry.name: replace(entry, base=self._history.base) for entry in off if not entry.base}
            rebuilt = rebuild_series((settled | pinned).values(), self.patches, (), self._revisions)
            for name, entry in pinned.items():
                if _fits(rebuilt.get(name)):
                    settled[name] = entry
                    self._mark(name, Action.LEFT_BEHIND)
        rebuilt = rebuild_series(settled.values(), self.patches, (), self._revisions)
        for entry in off:
            if not _fits(rebuilt.get(entry.name)):
                self.notes.append(f"{entry.name} is disabled, and no longer fits the patches above it.")
        return tuple(settled.values())


def _fits(patch: RebuiltPatch | None) -> bool:
    return patch is not None and not patch.rebuilt.misfits


def _sides(change: Change) -> tuple[Writes, Writes]:
    """Return the files before and after a change, which are the same whether or not it is written with renames."""
    return {file.old_path: file.old for file in change if file.old}, writes_of(change)
