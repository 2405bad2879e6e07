"""What `status` finds. `status --json` prints these types as they are, so their fields may be added to only."""

from dataclasses import dataclass, field

from xlapatch.carry.revisions import CommitInfo
from xlapatch.carry.verdicts import CarriedPatch, Conflict, Method, Note, StaleName, Suggestion, TakenBy, Verdict
from xlapatch.diffs.write import write_diff
from xlapatch.system.text import spelt_out


@dataclass(frozen=True)
class Event:
    commit: CommitInfo
    what: tuple[str, ...]


@dataclass(frozen=True)
class PatchStatus:
    """What is printed and cached of a `CarriedPatch`: plain data, with the commits responsible and no files."""

    name: str
    verdict: Verdict
    commit: str | None
    summary: str
    reason: str
    caveat: str | None = None
    alternative: str | None = None
    files: tuple[str, ...] = ()
    responsible: CommitInfo | None = None
    evidence: tuple[str, ...] = ()
    taken_by: CommitInfo | None = None
    reverted_by: CommitInfo | None = None
    blocked_by: str | None = None
    notes: tuple[Note, ...] = ()
    conflicts: tuple[Conflict, ...] = ()
    timeline: tuple[Event, ...] = ()
    leniencies: tuple[str, ...] = ()
    diff: str = ""
    """What the patch would become, where it does not apply as written."""
    suggestion: Suggestion | None = None
    difference: str = ""
    """With the suggestion to retire it, a short diff from the patch's edits to upstream's."""
    leftover: tuple[str, ...] = ()
    """With that suggestion, the files with edits that upstream has in no form, and that accepting it still carries."""
    stale_names: tuple[StaleName, ...] = ()
    file_verdicts: dict[str, Verdict] = field(default_factory=dict)


@dataclass(frozen=True)
class Survey:
    base: str
    upstream: str | None
    """None where there is no history, and the patches were tried on the folder itself."""
    patches: tuple[PatchStatus, ...]
    base_date: str | None = None
    upstream_date: str | None = None
    ahead: int = 0
    """First-parent commits that `upstream` has and the base lacks."""
    behind: int = 0
    newest_carrying: CommitInfo | None = None
    """Given conflicts, the last commit on the way to `upstream` that the whole series carries onto."""
    missing: tuple[str, ...] = ()

    @property
    def needs_attention(self) -> bool:
        return any(patch.verdict.needs_attention for patch in self.patches)


def describe(carried: CarriedPatch) -> PatchStatus:
    """Report all that can be said of a patch without reading history."""
    entry, result = carried.entry, carried.attempt
    taken_by = carried.taken_by or TakenBy()
    commit, diff, leniencies = None, "", []
    if entry.retired and len(entry.retired.commit or "") == 40:
        commit = entry.retired.commit
    if carried.verdict is not Verdict.CLEAN:
        diff = spelt_out(write_diff(carried.change))
    if carried.written and carried.verdict is not Verdict.OFF:
        leniencies = sorted(map(str, carried.written.rebuilt.leniencies))
    return PatchStatus(
        name=entry.name,
        verdict=carried.verdict,
        commit=commit,
        summary=summary_of(carried),
        reason=entry.reason,
        caveat=entry.caveat,
        alternative=entry.alternative,
        files=tuple(file.new_path for file in (not carried.suggestion and carried.change) or carried.original),
        evidence=taken_by.evidence,
        blocked_by=carried.blocked_by,
        notes=result.notes if result.paths else (),
        conflicts=result.conflicts,
        leniencies=tuple(leniencies),
        diff=diff,
        suggestion=carried.suggestion,
        difference=taken_by.difference,
        leftover=tuple(carried.leftover.paths) if carried.suggestion else (),
        stale_names=result.stale_names,
        file_verdicts=result.file_verdicts,
    )


def summary_of(carried: CarriedPatch) -> str:
    """Explain a patch's verdict in one line."""
    verdict = carried.verdict
    if verdict is Verdict.OFF:
        if retired := carried.entry.retired:
            return ": ".join(filter(None, ("retired", retired.reason)))
        return "skipped" if carried.entry.enabled else "disabled"
    if verdict is Verdict.BLOCKED:
        return f"builds on {carried.blocked_by}"
    if verdict is Verdict.UPSTREAMED:
        return "upstream has it"
    if carried.suggestion:
        but = ", but for some edits" if carried.leftover.paths else ""
        return f"upstream probably took it, in another form{but}"

    result, summary = carried.attempt, ""
    if verdict is Verdict.CONFLICT:
        first, *more = result.conflicts
        summary = f"{first.function or first.path.rpartition('/')[2]}: {first.why}"
        if more:
            summary += f" (and {len(more)} more)"
    elif note := result.leading_note:
        summary = note.text
    if not (carried.taken_by and carried.taken_by.reverted_by) or result.used(Method.RESEMBLANCE):
        return summary
    reverted = "upstream took it, then reverted it"
    return reverted if verdict.safe else f"{reverted}; {summary}"
