"""What every form of the nightly report says."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path

from xlapatch.automation.nightly import night as names
from xlapatch.automation.nightly.changes import Change, changes_in
from xlapatch.automation.nightly.night import Folder, Night, NightPatch, Stage, StageState
from xlapatch.carry.verdicts import Verdict
from xlapatch.report.terminal import SCHEMA

_FOLLOWS = {"jax": "the XLA that JAX pins", "xla": "XLA's tip", "base": "the series' base"}
_FILES = {
    names.STATUS_PAGE: "Each patch in full, with both sides of any conflict",
    names.REBASE_DIFF: "The rebased manifest and patches, for git apply",
    names.WHEELS: "The wheels, their record and Bazel's log",
    "tests": "The HLO and the logs of the tests",
}


@dataclass(frozen=True)
class NightReport:
    folder: Folder
    at: Path
    """Where the report will lie, since its links are relative."""

    @property
    def night(self) -> Night:
        return self.folder.nights[-1]

    @property
    def stages(self) -> dict[str, Stage]:
        return self.night.stages

    @property
    def follows(self) -> str:
        return _FOLLOWS.get(self.night.follows, self.night.follows)

    @property
    def changes(self) -> list[Change]:
        return changes_in(self.folder.nights)

    @property
    def no_change(self) -> str:
        nights = self.folder.nights
        return (
            f"No verdict has changed since {nights[-2].started[:10]}." if len(nights) > 1 else "This is the first run."
        )

    @property
    def troubled(self) -> list[NightPatch]:
        """The worst first."""
        patches = (patch for patch in self.night.patches if Verdict(patch.verdict).needs_attention)
        return sorted(patches, key=lambda patch: (patch.verdict != Verdict.CONFLICT, not Verdict(patch.verdict).fails))

    @property
    def state(self) -> StageState:
        """The worst of the stages'. A night is `passed` only if every stage with work to do was."""
        states = [stage.state for stage in self.stages.values()]
        worst = (
            StageState.FAILED,
            StageState.NETWORK,
            StageState.TIMED_OUT,
            StageState.INTERRUPTED,
            StageState.ATTENTION,
            StageState.UNAVAILABLE,
        )
        return next(
            (state for state in worst if state in states), StageState.PARTIAL if self._untried else StageState.PASSED
        )

    @property
    def _untried(self) -> list[str]:
        return [
            name
            for name in ("status", "apply", "check", "build", "test")
            if self.stages[name].state is not StageState.PASSED
        ]

    @property
    def headline(self) -> str:
        state = self.state
        name = next((name for name, stage in self.stages.items() if stage.state is state), "")
        if name == "status" and state.is_answer and self.troubled:
            patch, more = self.troubled[0], len(self.troubled) - 1
            since = f" since {patch.responsible.commit[:10]}" if patch.responsible else ""
            return f"{patch.name}: {patch.verdict}{since}" + (f", and {more} more to look at" if more else "")
        return {
            StageState.PASSED: "The series survives today's upstream",
            StageState.PARTIAL: f"Nothing failed, but these are not proven: {', '.join(self._untried)}",
            StageState.FAILED: f"The {name} stage failed",
            StageState.NETWORK: f"The network failed in the {name} stage",
            StageState.TIMED_OUT: f"The {name} stage ran out of time",
            StageState.INTERRUPTED: f"The {name} stage was interrupted",
            StageState.ATTENTION: f"The {name} stage needs a person",
            StageState.UNAVAILABLE: f"The {name} stage cannot run here",
        }[state]

    def link(self, name: str, night: Night | None = None) -> str | None:
        path = self.folder.of(night or self.night) / name
        return os.path.relpath(path, self.at) if path.exists() else None

    @property
    def files(self) -> dict[str, str]:
        """Each link, and what it leads to."""
        return {link: what for name, what in _FILES.items() if (link := self.link(name))}

    def as_json(self) -> dict[str, object]:
        lead = {"state": self.state, "headline": self.headline, "exit": self.night.exit_code}
        stages = {name: {**asdict(stage), "log": self.link(f"logs/{name}.log")} for name, stage in self.stages.items()}
        changes = [asdict(change) for change in self.changes]
        return {
            "schema": SCHEMA,
            **lead,
            "changes": changes,
            **asdict(self.night),
            "stages": stages,
            "files": self.files,
        }


def change_line(change: Change) -> str:
    if change.kind == "test":
        return f"The test {change.name} {'now fails' if change.after else 'no longer fails'}"
    if not change.before or not change.after:
        return (
            f"{change.name} is new, with the verdict {change.after}"
            if change.after
            else f"{change.name} has left the series"
        )
    name = f"The {change.name} stage" if change.kind == "stage" else change.name
    return f"{name} went from {change.before} to {change.after}"
