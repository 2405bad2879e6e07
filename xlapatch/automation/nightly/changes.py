"""What is different tonight. A night on which a stage gave no answer is passed over, so that it hides no change."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xlapatch.automation.nightly.night import STAGES, Night
from xlapatch.carry.verdicts import Verdict
from xlapatch.series.status.report import CommitInfo


@dataclass(frozen=True)
class Change:
    kind: str
    """patch, stage or test."""
    name: str
    before: str | None
    after: str | None
    responsible: CommitInfo | None = None


def changes_in(nights: Sequence[Night]) -> list[Change]:
    """For the last of `nights`, with new conflicts first."""
    *earlier, night = nights
    patches = sorted(_patches(earlier, night), key=lambda change: change.after != Verdict.CONFLICT)
    return [*patches, *_stages(earlier, night), *_tests(earlier, night)]


def _last_answer(earlier: Sequence[Night], stage: str) -> Night | None:
    return next((night for night in reversed(earlier) if night.stages[stage].state.is_answer), None)


def _patches(earlier: Sequence[Night], night: Night) -> Iterator[Change]:
    if (last := _last_answer(earlier, "status")) and night.stages["status"].state.is_answer:
        before = {patch.name: patch.verdict for patch in last.patches}
        for patch in night.patches:
            if (was := before.pop(patch.name, None)) != patch.verdict:
                yield Change("patch", patch.name, was, patch.verdict, patch.responsible)
        yield from (Change("patch", name, verdict, None) for name, verdict in before.items())


def _stages(earlier: Sequence[Night], night: Night) -> Iterator[Change]:
    for name in STAGES[:-1] if earlier else ():
        was, now = earlier[-1].stages[name].state, night.stages[name].state
        if was != now:
            yield Change("stage", name, was, now)


def _tests(earlier: Sequence[Night], night: Night) -> Iterator[Change]:
    if (last := _last_answer(earlier, "test")) and night.stages["test"].state.is_answer:
        yield from (Change("test", it, None, "failed") for it in night.failed_tests if it not in last.failed_tests)
        yield from (Change("test", it, "failed", None) for it in last.failed_tests if it not in night.failed_tests)
