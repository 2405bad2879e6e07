"""Runs the processes of one stage: into its log, within its time limit, and again if the network fails."""

import contextlib
import json
import re
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from xlapatch.automation.nightly.night import Stage, StageState
from xlapatch.automation.work_folder import WorkFolder
from xlapatch.system import processes

Json = dict[str, Any]
_NETWORK = re.compile(
    r"cannot (fetch|clone) |pip cannot (download|install)|lacks (a version|commit)|promisor remote|unable to access"
    r"|Error downloading|Unknown host|Could not resolve host|Connection (reset|refused|timed out)|Read timed out"
)
_NO_SUCH_THING = re.compile("couldn't find remote ref|not our ref|Checksum was")


class Ended(Exception):
    """The stage cannot go on."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage


def is_network(text: str) -> bool:
    return bool(_NETWORK.search(text)) and not _NO_SUCH_THING.search(text)


@dataclass
class Steps:
    workspace: WorkFolder
    environment: Mapping[str, str]
    log: Path
    limit: float
    retries: int
    retry_wait: float
    tell: Callable[[str], None]
    attempts: int = 1

    def __post_init__(self) -> None:
        self._deadline = time.monotonic() + self.limit
        self.log.write_bytes(b"")

    def command(self, *words: str | Path, lost: Callable[[Json], str | None] = lambda report: None) -> Json:
        """An xlapatch command's JSON. `lost` finds a failure of the network in a report that is otherwise whole."""
        return self._retried([*processes.XLAPATCH, words[0], "--json", *words[1:]], lost)

    def chore(self, name: str, **arguments: object) -> Json:
        given = json.dumps({"workspace": astuple(self.workspace), **arguments}, default=str)
        return self._retried(
            [sys.executable, "-P", "-m", "xlapatch.automation.nightly.chores", name, given], lambda report: None
        )

    def _retried(self, command: Sequence[str | Path], lost: Callable[[Json], str | None]) -> Json:
        while True:
            report = self._run(command)
            errors = report["errors"] if "exit" in report and report.get("errors") else []
            said = [" ".join(filter(None, (it["where"], it["message"] + ".", it["hint"]))) for it in errors]
            cause = next(filter(is_network, said), None) if said else lost(report)
            if not cause:
                if said:
                    raise Ended(
                        Stage(
                            StageState.UNAVAILABLE if report["exit"] == 3 else StageState.FAILED,
                            said[0],
                            tuple(said[1:]),
                        )
                    )
                return report
            wait = self.retry_wait * 2 ** (self.attempts - 1)
            if self.attempts > self.retries or time.monotonic() + wait > self._deadline:
                raise Ended(
                    Stage(StageState.NETWORK, "The network failed, so this says nothing of the series.", (cause,))
                )
            self.tell(f"The network failed. Trying again in {wait:g} s.")
            time.sleep(wait)
            self.attempts += 1

    def _run(self, command: Sequence[str | Path]) -> Json:
        tail = deque[str](maxlen=12)
        with self.log.open("a", encoding="utf-8", buffering=1) as log, tempfile.TemporaryFile() as output:

            def on_line(line: str) -> None:
                tail.append(line)
                print(line, file=log)

            left = max(self._deadline - time.monotonic(), 0.001)
            code = processes.run(
                command, on_line, env=self.environment, timeout=left, stdout=output.fileno(), tied=True
            )
            output.seek(0)
            log.write(text := output.read().decode(errors="replace"))
        if code is None:
            raise Ended(
                Stage(StageState.TIMED_OUT, f"It was stopped after {self.limit:g} s. --time-limit changes that.")
            )
        with contextlib.suppress(ValueError):
            return dict(json.loads(text))
        raise Ended(
            Stage(StageState.UNAVAILABLE, f"It ended with status {code}, and no result.", output="\n".join(tail))
        )
