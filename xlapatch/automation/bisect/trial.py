"""Tries one commit with some of the patches, or recalls how that went before the bisection was interrupted."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from xlapatch.automation.work_folder import WorkFolder
from xlapatch.carry.revisions import UpstreamHistory
from xlapatch.errors import Unavailable
from xlapatch.repo.own_clone import reset_to
from xlapatch.series.apply import ApplyRequest, apply
from xlapatch.series.load import Series
from xlapatch.series.prepare import stops
from xlapatch.system import processes
from xlapatch.system.store import Format

CANNOT_TEST = 125
CHECK = (*processes.XLAPATCH, "check", "--json", "--accept-review")


class Result(StrEnum):
    GOOD = "good"
    BAD = "bad"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Trial:
    commit: str
    patches: tuple[str, ...]
    result: Result
    why: str = ""
    log: str | None = None
    files: tuple[str, ...] = ()
    """If the series does not carry, the files that it depends on. If `check` fails, those that do."""


@dataclass(frozen=True)
class _Trials:
    question: str
    trials: tuple[Trial, ...] = ()


@dataclass
class Trials:
    series: Series
    history: UpstreamHistory
    workspace: WorkFolder
    command: Sequence[str]
    timeout: float | None
    tell: Callable[[str], None]
    _journal: _Trials = field(init=False)

    def open(self, good: str, bad: str, *, restart: bool) -> None:
        asked = (good, bad, self.series.digest, list(self.command), self.timeout, [_content(it) for it in self.command])
        question = hashlib.sha256(json.dumps(asked).encode()).hexdigest()
        earlier = None if restart else Format(_Trials).read(self._file)
        self._journal = earlier if earlier and earlier.question == question else _Trials(question)
        if self._journal.trials:
            self.tell(f"Going on from {len(self._journal.trials)} earlier results. --restart forgets them.")
        else:
            shutil.rmtree(self._logs, ignore_errors=True)
        self._logs.mkdir(exist_ok=True)

    @property
    def _file(self) -> Path:
        return self.workspace.folder / "bisect.json"

    @property
    def _logs(self) -> Path:
        return self.workspace.folder / "bisect-logs"

    @property
    def done(self) -> tuple[Trial, ...]:
        return self._journal.trials

    def of(self, commit: str, patches: Sequence[str], label: str) -> Trial:
        if known := next((it for it in self.done if (it.commit, it.patches) == (commit, tuple(patches))), None):
            return known
        trial = self._try(Trial(commit, tuple(patches), Result.SKIPPED))
        self._journal = replace(self._journal, trials=(*self.done, trial))
        Format(_Trials).write(self._file, self._journal)
        self.tell(f"{commit[:10]} {label}: {trial.result}" + (f", as {trial.why}" if trial.why else ""))
        return trial

    def _try(self, trial: Trial) -> Trial:
        series = replace(self.series, on=frozenset(trial.patches))
        outcomes = series.carry(self.history.onto(trial.commit))
        if stops(outcomes, accept_review=True):
            changes = [
                change for it in outcomes if it.written for change in (it.written.rebuilt.change, it.attempt.change)
            ]
            paths = {path for change in changes for file in change for path in (file.old_path, file.new_path)}
            paths.update(conflict.path for it in outcomes for conflict in it.attempt.conflicts)
            stuck = ", ".join(it.entry.name for it in outcomes if it.verdict.fails)
            return replace(trial, why=f"{stuck} cannot be carried", files=tuple(sorted(paths)))
        reset_to(self.history.repo, trial.commit)
        apply(series, ApplyRequest(self.workspace.xla, accept_review=True), self.tell)

        log = self._logs / f"{len(self.done):03}-{trial.commit[:10]}.log"
        environment = {**os.environ, **self.workspace.variables(series.manifest, series.on)}
        with log.open("w", encoding="utf-8", buffering=1) as stream, tempfile.TemporaryFile() as output:
            code = processes.run(
                self.command or CHECK,
                lambda line: print(line, file=stream),
                cwd=self.workspace.xla,
                env=environment,
                timeout=self.timeout,
                stdout=None if self.command else output.fileno(),
                tied=True,
            )
            output.seek(0)
            stream.write(report := output.read().decode(errors="replace"))
        trial = replace(trial, log=str(log))
        if code is None:
            return replace(trial, result=Result.BAD, why="it ran out of time")
        return _by_status(trial, code) if self.command else self._by_check(trial, code, report)

    def _by_check(self, trial: Trial, code: int, text: str) -> Trial:
        """A file that cannot be checked matters only if it is one that failed elsewhere."""
        report = json.loads(text) if text.startswith("{") else {}
        if "files" not in report:
            first = next(iter(report.get("errors", ())), {"message": f"it exited with status {code}", "hint": ""})
            raise Unavailable(f"`xlapatch check` cannot run: {first['message']}", first["hint"], trial.log or "")
        answers = [(os.path.basename(it["path"]), it["answer"]) for it in report["files"]]
        answers += [(f"the pass test of {it['patch']}", it["answer"]) for it in report["pass_tests"]]
        if failed := tuple(name for name, answer in answers if answer == "fails"):
            return replace(trial, result=Result.BAD, files=failed)
        suspects = {name for it in self.done if it.result is Result.BAD for name in it.files}
        if unsure := [name for name, answer in answers if answer in ("unchecked", "refused") and name in suspects]:
            return replace(trial, why=f"{unsure[0]} cannot be checked")
        return replace(trial, result=Result.GOOD)


def _by_status(trial: Trial, code: int) -> Trial:
    """As for `git bisect run`, except that a crash is a failure like any other."""
    if code in (126, 127, -2, -9, -15):
        how = f"exited with status {code}" if code > 0 else f"was stopped by signal {-code}"
        hint = "That says nothing of the commit. Fix the cause, and run the same bisect again to go on."
        raise Unavailable(f"the command {how}", hint, trial.log or "")
    if code == CANNOT_TEST:
        return replace(trial, why=f"the command exited with status {CANNOT_TEST}")
    return replace(trial, result=Result.BAD if code else Result.GOOD)


def _content(word: str) -> str:
    """So that editing the script that is named makes it another question."""
    is_script = os.path.isabs(word) and os.path.isfile(word) and os.path.getsize(word) < 1 << 20
    return hashlib.sha256(Path(word).read_bytes()).hexdigest() if is_script else ""
