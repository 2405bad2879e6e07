"""Moves a series to a new base: rewrites its patch files and its manifest together, or writes out a stop.

The caller holds the lock of the manifest's folder.
"""

from collections.abc import Callable
from dataclasses import replace

from xlapatch.carry.revisions import Revisions
from xlapatch.errors import BadInput, Problem, Refused
from xlapatch.manifest.schema import Entry, Manifest, Retired
from xlapatch.rebase.decide import NOT_CARRIED, UNSETTLED, Decider, RebasedPatch, Result
from xlapatch.rebase.fixups import Fixup, Fixups
from xlapatch.rebase.scratch import ScratchFolder
from xlapatch.rebase.session import Session
from xlapatch.rebase.stop import Stop, digest_of_edits
from xlapatch.series.load import Series
from xlapatch.series.rule import NewPin, NightlyOf, RuleUpdate, move_wheel
from xlapatch.series.write import SeriesEdit, absorbing, plan_edit, relinked


class Rebase:
    """One command's work on a rebase. It changes `session`, and `run` sets the fields that are declared here."""

    patches: list[RebasedPatch]
    stop: Stop | None
    fixups: list[Fixup]
    """The pairs that could be squashed at this stop; or, once finished, the pairs that cancel out."""
    left_out: list[str]
    """The files in the scratch folder that went into no patch."""
    edit: SeriesEdit | None = None
    """The new series, once every patch is settled."""

    def __init__(self, series: Series, revisions: Revisions, session: Session, *, dry_run: bool) -> None:
        assert revisions.history
        self.series = series
        self.manifest = series.manifest
        self.revisions = revisions
        self.history = revisions.history
        self.repo = self.history.repo
        self.base = self.history.base
        session.belong_to(self.manifest, self.base)
        self.onto = session.onto
        self.session = session
        self.dry_run = dry_run
        self.scratch = ScratchFolder(self.manifest.folder, session)
        self.notes: list[str] = []
        """The tests and requirements that were lost with the entries that were taken out."""

    @property
    def is_under_way(self) -> bool:
        """Whether there is a session to go on with. A rebase that only waits for review starts none."""
        return not self.edit and bool(self.session.handouts or self.session.opened or self.session.tree)

    def having(self, *results: Result) -> list[RebasedPatch]:
        return [patch for patch in self.patches if patch.result in results]

    def squash(self, names: set[str]) -> None:
        """Choose to fold these reverts or fix-ups into the patches that they are for."""
        session = self.session
        fixups = Fixups(self.series.rebuild(self.revisions), self.revisions.base)
        session.squashed = fixups.squash_all(session.squashed)
        for name in (entry.name for entry in self.manifest.patches if entry.name in names):
            fixup = fixups.as_fixup(name, session.stopped_at)
            if not fixup or not fixups.squash(name, fixup.target):
                hint = "Name the later patch of the two. To squash any others, use `apply --commit`, git and `sync`."
                raise BadInput(f"{name} is not a revert or fix-up that can be moved into an earlier patch", hint)
            session.squashed[name] = fixup.target

    def reopen(self) -> Stop:
        """Bring the files of the current stop up to date, without going on."""
        session = self.session
        name, to_edit = session.current_stop(), session.to_edit
        session.to_edit = to_edit | {name}
        decider = Decider(self.series, self.revisions, self.scratch)
        for entry in self.manifest.patches:
            if not decider.stop:
                decider.decide(entry)
        session.to_edit = to_edit
        if not decider.stop or decider.stop.name != name:
            raise Refused(f"the rebase no longer stops at {name}", "`xlapatch rebase --show` tells where it stands.")
        self.scratch.stop_at(decider.stop, decider.resolutions.get(name))
        if not self.dry_run:
            self.scratch.remember(decider.resolutions)
            self.scratch.commit()
        return decider.stop

    def run(self, progress: Callable[[str], None] = lambda name: None, nightly_of: NightlyOf | None = None) -> None:
        """Give each patch a result, and plan the new series or else the stop. Nothing is written before `commit`."""
        session, scratch = self.session, self.scratch
        decider = Decider(self.series, self.revisions, scratch)
        for entry in self.manifest.patches:
            progress(entry.name)
            decider.decide(entry)
        decider.leave_chains_whole()
        self.patches = list(decider.patches.values())
        self.stop = decider.stop
        self.fixups = self._fixups_to_offer(decider.fixups)
        self.left_out = []
        for name, resolution in decider.resolutions.items():
            self.left_out += [path for path in scratch.paths(name) if path not in resolution.files]

        session.stopped_at = None
        if self.stop:
            scratch.stop_at(self.stop, decider.resolutions.get(self.stop.name))
        elif unread := self.having(Result.NEEDS_REVIEW):
            session.shown = {patch.name: digest_of_edits(patch.carried.change) for patch in unread}
        else:
            self.edit = self._new_series(nightly_of)
        self._resolutions = decider.resolutions

    def commit(self) -> None:
        scratch = self.scratch
        scratch.remember(self._resolutions)
        if self.is_under_way:
            scratch.commit()
        elif self.edit and scratch.has_session:
            scratch.close(self._resolutions, self.edit.writes)
        elif self.edit:
            self.edit.commit()

    def _fixups_to_offer(self, fixups: Fixups) -> list[Fixup]:
        if not self.having(*UNSETTLED):
            return fixups.reverts(patch.name for patch in self.patches if patch.data)
        asking = self.having(Result.NEEDS_EDITING) or self.having(Result.NEEDS_REVIEW)
        pairs = dict.fromkeys(pair for patch in asking for pair in fixups.around(patch.name))
        leaving = {patch.name for patch in self.patches if patch.result in NOT_CARRIED or patch.carried.suggestion}
        return [pair for pair in pairs if leaving.isdisjoint((pair.name, pair.target))]

    def _new_series(self, nightly_of: NightlyOf | None) -> SeriesEdit:
        """Plan the writes of a finished rebase: the patches, the manifest and the project's rule."""
        bump = self.session.bump
        manifest = self._new_manifest()
        rest = RuleUpdate()
        if self.base != self.onto:
            manifest, rest = move_wheel(manifest, self.repo, nightly_of if bump.fetch else None)
        if bump.checksum and not manifest.xla.rule:
            hint = "`xlapatch import` of the project's Bazel file records it as the rule."
            problem = Problem("has no `xla.rule`, so the checksum was not used", hint, str(manifest.path))
            rest = rest.then(RuleUpdate(left=(problem,)))
        files = {patch.name: patch.data for patch in self.having(Result.REWRITTEN) if patch.data}
        pin = NewPin(bump.checksum, bump.fetch)
        edit = plan_edit(self.manifest, manifest, files, pin=pin, delete_retired=bump.delete_retired)
        return replace(edit, rule=edit.rule.then(rest))

    def _new_manifest(self) -> Manifest:
        entries: dict[str, Entry] = {}
        successors = {}
        for patch in self.patches:
            if patch.result is Result.SQUASHED and patch.follows:
                successors[patch.name] = patch.follows
                entries[patch.follows], lost = absorbing(entries[patch.follows], patch.entry)
                self.notes += lost
            elif patch.result is not Result.DROPPED:
                entries[patch.name] = self._new_entry(patch)
        patches = tuple(entries.values())
        if len(patches) < len(self.patches):
            patches, lost = relinked(patches, successors)
            self.notes += lost
        old = self.manifest
        jax = replace(old.jax, ref=self.session.jax_ref or old.jax.ref)
        return replace(old, xla=replace(old.xla, base=self.onto), jax=jax, patches=patches)

    def _new_entry(self, patch: RebasedPatch) -> Entry:
        entry = patch.entry
        if patch.result is Result.RETIRED:
            return replace(entry, retired=self._retirement(patch))
        if patch.result is Result.LEFT_BEHIND:
            return replace(entry, enabled=False, base=entry.base or self.base)
        return entry if entry.retired else replace(entry, base=None)

    def _retirement(self, patch: RebasedPatch) -> Retired:
        if patch.commit:
            return Retired(patch.commit.commit, patch.commit.subject or None)
        if patch.name in self.session.retired or patch.carried.suggestion:
            return Retired(self.onto, "It was retired in a rebase.")
        if patch.by_hand:
            return Retired(self.onto, "Nothing was left of it once its conflicts were resolved.")
        return Retired(self.onto, "The base has it.")
