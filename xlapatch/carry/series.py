"""Carries a series, one patch after another, and gives each a verdict. Every command is a view of this."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from xlapatch.carry.change import carry_change
from xlapatch.carry.ground import Ground
from xlapatch.carry.landing import Landing
from xlapatch.carry.merge import merge
from xlapatch.carry.similarity import substance
from xlapatch.carry.verdicts import Attempt, Clash, Method, Note, Outcome, Taking, Verdict, Written
from xlapatch.diffs.model import Leniency
from xlapatch.manifest.schema import Entry
from xlapatch.trees import Change, FileChange

_NOT_AS_WRITTEN = frozenset({Leniency.STALE_CONTEXT, Leniency.OTHER_BLOB})


def carry_series(
    entries: Iterable[Entry],
    written: Mapping[str, Written],
    on: Collection[str],
    ground: Ground,
    progress: Callable[[str], None] = lambda name: None,
) -> list[Outcome]:
    carrier = Carrier(ground)
    if trails := ground.trails():
        trails.route.download({file.old_path for name in on for file in written[name].rebuilt.change})
    outcomes = []
    for entry in entries:
        progress(entry.name)
        if entry.name in on:
            outcomes.append(carrier.attempt(written[entry.name]))
        else:
            outcomes.append(Outcome(entry, Verdict.OFF, written.get(entry.name)))
        carrier.accept(outcomes[-1])
    return outcomes


class Carrier:
    """For each patch in order, call `attempt`, and then `accept` with that outcome or an amended one."""

    def __init__(self, ground: Ground) -> None:
        self._ground = ground
        self.landing = Landing(ground.target, ground.trails())
        self._absent: list[Outcome] = []

    def attempt(self, written: Written) -> Outcome:
        rebuilt = written.rebuilt
        if rebuilt.misfits:
            clashes = tuple(
                Clash(path, f"{written.patch.source}:{misfit.line}: does not fit its base: {misfit}")
                for path, misfit in rebuilt.misfits
            )
            return self._judge(written, Attempt(clashes=clashes), None)

        landing = self._landing_for(written)
        trails = landing.trails
        if trails and trails.route.start != trails.route.end:
            # Imported late: with its mail parser and token counts, this is not needed to apply at the base.
            from xlapatch.carry.links import Links
            from xlapatch.carry.taken import carry_unless_taken

            attempt, taking = carry_unless_taken(rebuilt.change, Links(written.entry, written.patch), landing, trails)
        else:
            attempt, taking = carry_change(rebuilt.change, landing), None
        if attempt.change and not rebuilt.leniencies.isdisjoint(_NOT_AS_WRITTEN):
            note = Note(Method.THREE_WAY, "", "it does not apply to its base as written")
            attempt = replace(attempt, notes=(*attempt.notes, note))
        return self._judge(written, attempt, taking)

    def accept(self, outcome: Outcome) -> None:
        if outcome.verdict.carries and outcome.written:
            self._landing_for(outcome.written).accept(outcome.written.rebuilt.change, outcome.change)
        elif outcome.verdict is not Verdict.UPSTREAMED and outcome.written:
            self._absent.append(outcome)

    def _landing_for(self, written: Written) -> Landing:
        return self.landing.following(self._ground.trails(written.base)) if written.base else self.landing

    def _judge(self, written: Written, attempt: Attempt, taking: Taking | None) -> Outcome:
        verdict = attempt.verdict
        outcome = Outcome(written.entry, verdict, written, attempt, taking)
        if verdict is Verdict.UPSTREAMED and taking and taking.commit:
            return outcome
        for earlier in reversed(self._absent):
            required = earlier.entry.name in written.entry.requires
            if required or (not verdict.safe and earlier.written and _builds_on(written, attempt, earlier.written)):
                return replace(outcome, verdict=Verdict.BLOCKED, blocked_by=earlier.entry.name)
        return outcome


def _builds_on(written: Written, attempt: Attempt, earlier: Written) -> bool:
    """Whether the trouble with `written` is that it edits lines or files which `earlier` made."""
    change: Change = written.rebuilt.change
    if attempt.clashes:
        change = tuple(file for file in change if file.old_path in attempt.stuck)
    made = {file.new_path: file for file in earlier.rebuilt.change}
    return any(_needs(file, made[file.old_path]) for file in change if file.old_path in made)


def _needs(file: FileChange, earlier: FileChange) -> bool:
    if not file.old or not earlier.new:
        return not file.old and not earlier.new  # It fills a path that the earlier patch cleared.
    if earlier.takes_new_path or not earlier.old:
        return True
    if not (file.new and file.old.mergeable and file.new.mergeable and earlier.old.mergeable):
        return file.old == earlier.new
    without = merge("", earlier.new.data, earlier.old.data, file.old.data)
    if without.data == file.old.data:
        return False  # It was not written on top of the earlier patch.
    if without.clashes:  # A patch between the two reworked some of those lines, so ask of the others.
        return not _only_in(file.old.data, file.new.data).isdisjoint(_only_in(earlier.new.data, earlier.old.data))
    alone = merge("", file.old.data, file.new.data, without.data)
    return bool(alone.clashes) or any(note.method in (Method.ALREADY_THERE, Method.TOKENS) for note in alone.notes)


def _only_in(one: bytes, other: bytes) -> frozenset[bytes]:
    return substance(one) - substance(other)
