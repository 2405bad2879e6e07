"""What every form of the nightly report says: the night's state, and what changed since the last run."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from xlapatch.automation.nightly import folder as names
from xlapatch.automation.nightly.folder import NightlyFolder
from xlapatch.automation.nightly.night import QUICK_BUILD, QUICK_TEST, STAGES, Night, StageState
from xlapatch.carry.verdicts import Verdict
from xlapatch.cli.output.terminal import SCHEMA
from xlapatch.series.status.report import CommitInfo

_FOLLOWS = {"jax": "the XLA that JAX pins", "wheel": "the newest wheel", "xla": "XLA's tip", "base": "the series' base"}
_FILES = {
    names.STATUS_PAGE: "Each patch in full, with both sides of any conflict",
    names.REBASE_DIFF: "The rebased manifest and patches, for git apply",
    names.WHEELS: "The wheels, their record and Bazel's log",
    names.TESTS: "The HLO and the logs of the tests",
    names.PLUGIN: "The quick build, its record and its log",
    names.QUICK_TESTS: "The HLO and the logs of the tests on the quick build",
}
# The worst comes first.
_TROUBLES = {
    StageState.FAILED: "The {} stage failed",
    StageState.NETWORK: "The network failed in the {} stage",
    StageState.TIMED_OUT: "The {} stage ran out of time",
    StageState.INTERRUPTED: "The {} stage was interrupted",
    StageState.MISSING: "The {} stage never ran",
    StageState.ATTENTION: "The {} stage needs a person",
    StageState.UNAVAILABLE: "The {} stage cannot run here",
}


@dataclass(frozen=True)
class NightChange:
    """One thing that is different tonight."""

    kind: str
    """patch, stage or test."""
    name: str
    before: str | None
    after: str | None
    responsible: CommitInfo | None = None

    @property
    def line(self) -> str:
        if self.kind == "test":
            return f"The test {self.name} {'now fails' if self.after else 'no longer fails'}"
        if not self.after:
            return f"{self.name} has left the series"
        if not self.before:
            return f"{self.name} is new, with the verdict {self.after}"
        name = f"The {self.name} stage" if self.kind == "stage" else self.name
        return f"{name} went from {self.before} to {self.after}"


class NightReport:
    """The report on the last night in `folder`. Its links are relative to `at`, where it will lie."""

    def __init__(self, folder: NightlyFolder, at: Path) -> None:
        *earlier, night = folder.nights
        self.folder, self.night, self.stages, self._at = folder, night, night.stages, at
        self.follows = _FOLLOWS.get(night.follows, night.follows)
        self.changes = sorted(_changes(earlier, night), key=lambda change: change.after != Verdict.CONFLICT)
        self.no_change = "This is the first run."
        if earlier:
            self.no_change = f"No verdict has changed since {earlier[-1].started[:10]}."
        self.troubled = [patch for patch in night.patches if patch.verdict.needs_attention]
        self.troubled.sort(key=lambda patch: (patch.verdict != Verdict.CONFLICT, not patch.verdict.fails))
        self.state, self.headline = self._judge()
        self.files = {link: what for name, what in _FILES.items() if (link := self.link(name))}

    def _judge(self) -> tuple[StageState, str]:
        """Return the worst state of a stage, and a headline. A night passes only if every stage that proves it did."""
        for state, headline in _TROUBLES.items():
            name = next((name for name, stage in self.stages.items() if stage.state is state), None)
            if name == "status" and state.is_answer and self.troubled:
                patch, more = self.troubled[0], len(self.troubled) - 1
                advice = ", and may be retired" if patch.suggestion else ""
                since = f" since {patch.responsible.commit[:10]}" if patch.responsible else ""
                return state, f"{patch.name}: {patch.verdict}{since}{advice}" + (
                    f", and {more} more to look at" if more else ""
                )
            if name:
                return state, headline.format(name)
        if untried := [name for name in self._proving_stages() if self.stages[name].state is not StageState.PASSED]:
            return StageState.PARTIAL, f"Nothing failed, but these are not proven: {', '.join(untried)}"
        if self.night.follows in ("wheel", "base"):  # Either may be far behind upstream.
            return StageState.PASSED, f"The series passes on {self.follows}"
        return StageState.PASSED, "The series survives today's upstream"

    def _proving_stages(self) -> list[str]:
        """List the stages that must pass for the night to. A full build, once tried, outranks the quick one."""
        tried = {name for name, stage in self.stages.items() if stage.state is not StageState.NOT_RUN}
        tests = ["build", "test"] if "build" in tried else [QUICK_BUILD, QUICK_TEST, *(tried & {"test"})]
        return ["status", "apply", "check", *tests]

    def link(self, name: str, night: Night | None = None) -> str | None:
        path = self.folder.of(night or self.night) / name
        return os.path.relpath(path, self._at) if path.exists() else None

    def as_json(self) -> dict[str, object]:
        lead = {"schema": SCHEMA, "state": self.state, "headline": self.headline, "exit": self.night.exit_code()}
        stages = {
            name: {**asdict(stage), "log": self.link(f"{names.LOGS}/{name}.log")} for name, stage in self.stages.items()
        }
        changes = [asdict(change) for change in self.changes]
        return {**lead, "changes": changes, **asdict(self.night), "stages": stages, "files": self.files}


def _changes(earlier: Sequence[Night], night: Night) -> Iterator[NightChange]:
    """Compare `night` with earlier ones. A night on which a stage gave no answer is passed over, to hide no change."""

    def last_answer(stage: str) -> Night | None:
        answered = [it for it in earlier if it.stages[stage].state.is_answer]
        return answered[-1] if answered and night.stages[stage].state.is_answer else None

    if last := last_answer("status"):
        before = {patch.name: patch.verdict for patch in last.patches}
        for patch in night.patches:
            if (was := before.pop(patch.name, None)) != patch.verdict:
                yield NightChange("patch", patch.name, was, patch.verdict, patch.responsible)
        yield from (NightChange("patch", name, verdict, None) for name, verdict in before.items())
    for name in STAGES[:-1]:
        if earlier and (state := earlier[-1].stages[name].state) != night.stages[name].state:
            yield NightChange("stage", name, state, night.stages[name].state)
    for stage, suffix in (("test", ""), (QUICK_TEST, " of the quick build")):
        if last := last_answer(stage):
            failed, fails = last.failures(stage), night.failures(stage)
            yield from (NightChange("test", it + suffix, None, "failed") for it in fails if it not in failed)
            yield from (NightChange("test", it + suffix, "failed", None) for it in failed if it not in fails)
