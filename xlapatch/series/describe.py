"""Puts one patch's outcome into words."""

from xlapatch.carry.verdicts import Outcome, Verdict
from xlapatch.diffs.write import write_diff
from xlapatch.series.findings import Conflict, PatchStatus, Remark


def describe(outcome: Outcome) -> PatchStatus:
    """All that can be said without history."""
    entry, attempt, written = outcome.entry, outcome.attempt, outcome.written
    on = outcome.verdict is not Verdict.OFF
    paths = [file.new_path for file in outcome.change or (written.rebuilt.change if written else ())]
    changed = outcome.verdict.carries and outcome.verdict is not Verdict.CLEAN
    return PatchStatus(
        name=entry.name,
        verdict=outcome.verdict,
        commit=entry.retired.commit if entry.retired and len(entry.retired.commit or "") == 40 else None,
        summary=summary_of(outcome),
        reason=entry.reason,
        caveat=entry.caveat,
        alternative=entry.alternative,
        files=tuple(paths),
        evidence=outcome.taking.evidence if outcome.taking else (),
        blocked_by=outcome.blocked_by,
        notes=tuple(Remark(note.method.value, note.path, note.text) for note in attempt.notes if outcome.change),
        conflicts=tuple(
            Conflict(it.path, it.why, it.line, it.function, *map(_text, (it.base, it.ours, it.theirs)))
            for it in attempt.clashes
        ),
        leniencies=tuple(sorted(map(str, written.rebuilt.leniencies))) if written and on else (),
        diff=_text(write_diff(outcome.change)) if changed else "",
    )


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def summary_of(outcome: Outcome) -> str:
    verdict, attempt, retired = outcome.verdict, outcome.attempt, outcome.entry.retired
    if verdict is Verdict.OFF:
        if retired:
            return f"retired: {retired.reason}" if retired.reason else "retired"
        return "skipped" if outcome.entry.enabled else "disabled"
    if verdict is Verdict.BLOCKED:
        return f"builds on {outcome.blocked_by}"
    if verdict is Verdict.UPSTREAMED:
        return "upstream has it"
    if verdict is Verdict.CONFLICT:
        first, more = attempt.clashes[0], len(attempt.clashes) - 1
        place = first.function or first.path.rpartition("/")[2]
        return f"{place}: {first.why}" + (f" (and {more} more)" if more else "")
    if outcome.taking and outcome.taking.reverted_by and verdict.safe:
        return "upstream took it, then reverted it"
    return note.text if (note := attempt.leading_note) else ""
