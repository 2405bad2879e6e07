"""What changed between the baseline's run and the tested one."""

from collections.abc import Iterator
from dataclasses import dataclass

from xlapatch.suite.results import Case, Run

NOISE = 1.5
"""Steps this small are timed roughly. A time has changed only if it grew or shrank by more than this factor."""


@dataclass(frozen=True)
class Pair:
    before: Case
    after: Case

    @property
    def changed(self) -> list[str]:
        """The names of the fields that differ."""
        return list(self._changes())

    def _changes(self) -> Iterator[str]:
        before, after = self.before, self.after
        if before.outcome != after.outcome:
            yield "outcome"
        if before.probe and after.probe and before.probe.shows != after.probe.shows:
            yield "probe"
        if before.measures and after.measures:
            for name in ("collectives", "peak_bytes"):
                if getattr(before.measures, name) != getattr(after.measures, name):
                    yield name
            for name in ("compile_seconds", "step_seconds"):
                times = getattr(before.measures, name), getattr(after.measures, name)
                if all(times) and max(times) > NOISE * min(times):
                    yield name


def pairs(baseline: Run, tested: Run) -> list[Pair]:
    earlier = {case.name: case for case in baseline.cases}
    return [Pair(earlier[case.name], case) for case in tested.cases if case.name in earlier]
