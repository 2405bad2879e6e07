"""Answers `status`, with the report that an earlier run cached or else with a new `survey`.

`status --json` prints the report's types as they are, so their fields may be added to only.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import xlapatch
from xlapatch.carry.revisions import CommitInfo, Revisions, UpstreamHistory
from xlapatch.carry.verdicts import CarriedPatch, Conflict, Method, Note, StaleName, Suggestion, TakenBy, Verdict
from xlapatch.checkout.open import Condition, condition_of, open_checkout
from xlapatch.diffs.write import write_diff
from xlapatch.repo.history import is_shallow
from xlapatch.series.load import Request, Series
from xlapatch.series.upstream import Upstream, revisions_for
from xlapatch.system.cache import CacheFolder, key
from xlapatch.system.memo import hash_of, remembering
from xlapatch.system.store import Format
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


_CACHED = Format(Survey, indent=None)


@dataclass(frozen=True)
class StatusResult:
    survey: Survey
    condition: Condition | None
    revisions: Revisions


def find_status(
    series: Series, request: Request, target: Upstream, progress: Callable[[str], None], *, use_cache: bool = True
) -> StatusResult:
    def anew() -> Survey:
        from xlapatch.series.survey import survey  # Here, since a report from the cache needs none of it.

        return survey(series, revisions, progress)

    with open_checkout(request.xla, may_fetch=request.fetch) as checkout:
        condition = condition_of(checkout, series.digest_with)
        revisions = revisions_for(target, series.manifest, checkout, request.objects)
        if not (history := revisions.history):  # The folder itself is read, so it must stay locked.
            return StatusResult(anew(), condition, revisions)
    if not use_cache:
        with remembering(history.repo.memo):
            return StatusResult(anew(), condition, revisions)

    own_bases = [history.repo.resolve(entry.base) for entry in series.manifest.patches if entry.base]
    path = CacheFolder.STATUS.path / f"{key(_reader(history), series.key(revisions), own_bases, revisions.commit)}.json"
    if not (found := _CACHED.recall(path)):
        with stored_memo(history):
            found = anew()
        if not found.missing and not revisions.asked_of_clone:  # A fetch, or another clone, might give another survey.
            with contextlib.suppress(OSError):
                _CACHED.write(path, found)
                CacheFolder.STATUS.evict()
    return StatusResult(found, condition, revisions)


@contextlib.contextmanager
def stored_memo(history: UpstreamHistory) -> Iterator[None]:
    """Run a block with all that earlier runs learnt of the commits since the base, and then add to that."""
    repo = history.repo
    folder = CacheFolder.MEMOS.path / key(_reader(history), history.base)
    repo.memo.load(folder)
    with remembering(repo.memo):
        yield
    if not repo.lacked and not is_shallow(repo):  # A fetch would change the answers.
        with contextlib.suppress(OSError):
            repo.memo.save(folder)
            CacheFolder.MEMOS.evict()


def _reader(history: UpstreamHistory) -> str:
    """Name the code, and also the clone if that is incomplete, since it cannot say all that a whole one can."""
    repo = history.repo
    if not repo.may_fetch and (repo.promisor or is_shallow(repo)):
        return key(_code(), repo.folder.resolve())
    return _code()


@cache
def _code() -> str:
    """Return a hash of xlapatch's own code, and of the Python that runs it. Installing it again gives the same."""
    files = sorted(Path(xlapatch.__file__).parent.rglob("*.py"))
    return key(sys.version, hash_of(b"\0".join(path.read_bytes() for path in files)).hex())
