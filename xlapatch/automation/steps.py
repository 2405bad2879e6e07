"""What `nightly` and `bisect` share: checkouts of their own, and running a step into a log and within a time limit."""

import json
import os
import signal
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from xlapatch.builds.built import Kind, read_copy
from xlapatch.builds.install import install
from xlapatch.builds.python import find_python
from xlapatch.builds.toolchain.wheel import locate
from xlapatch.carry.verdicts import Verdict
from xlapatch.errors import NETWORK, BadInput, Internal, Problem, Refused, Unavailable
from xlapatch.repo.objects import Repo
from xlapatch.repo.remote import TOKEN, offer_token, own_clone
from xlapatch.series.load import Series
from xlapatch.system import processes
from xlapatch.system.processes import Captured
from xlapatch.system.secrets import hide
from xlapatch.system.text import decode

Json = dict[str, Any]
_ERRORS = {kind.exit_code: kind for kind in (Refused, BadInput, Unavailable)}
_LONGEST_TIMER = 10**8  # Three years. The system refuses much more.


@dataclass(frozen=True)
class WorkFolder:
    """Holds the clones of XLA and JAX in which a series is tried, so that the user's own are never changed."""

    series: Series
    folder: Path
    xla_lender: Path
    """A clone of the user's to borrow objects from, if it exists."""
    jax_lender: Path

    @property
    def xla(self) -> Path:
        return self.folder / "xla"

    @property
    def jax(self) -> Path:
        return self.folder / "jax"

    def open_xla(self) -> Repo:
        return self._open(self.xla, self.series.manifest.xla.url, self.xla_lender)

    def open_jax(self) -> Repo:
        return self._open(self.jax, self.series.manifest.jax.url, self.jax_lender)

    def _open(self, folder: Path, url: str, lender: Path) -> Repo:
        repo = own_clone(folder, url, lender)
        if os.environ.get(TOKEN):
            offer_token(repo, self.series.manifest.xla.url)  # A JAX on another host is not given it.
        return repo

    def environment(self, patches: frozenset[str]) -> dict[str, str]:
        """Return an environment in which any xlapatch command means this checkout, and just these patches."""
        manifest = self.series.manifest
        usual = {entry.name for entry in manifest.patches if entry.on}
        return {
            **os.environ,
            "XLAPATCH_MANIFEST": str(manifest.path.absolute()),
            "XLAPATCH_XLA": str(self.xla),
            "XLAPATCH_SKIP": ",".join(sorted(usual - patches)),
            "XLAPATCH_ENABLE": ",".join(sorted(patches - usual)),
        }


class OutOfTime(BaseException):
    """A time limit has passed. Like Ctrl-C, this is no `Exception`, so that everything on its way only cleans up."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise OutOfTime in the block after `seconds`, whatever it is waiting for. With 0 there is no limit."""

    def expire(*_: object) -> None:
        raise OutOfTime

    handler = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, min(seconds, _LONGEST_TIMER))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)


def write_log(log: Path, text: str) -> None:
    """Add lines to a log, without their secrets."""
    with log.open("a", encoding="utf-8", errors="backslashreplace") as stream:
        print(hide(text), file=stream)


def run_step(command: Sequence[str | Path], log: Path, environment: Mapping[str, str], **options: Any) -> Captured:
    """Run `command`, with the options of `processes.capture`, and add what it prints to `log`."""
    return processes.capture(command, partial(write_log, log), env=environment, tied=True, **options)


class NoReport(Unavailable):
    """A command of xlapatch's died, or did not take its options. The hint is the last that it printed."""


class NotCarried(Refused):
    """A command of xlapatch's found that the series does not apply. `findings` say why."""

    def __init__(self, report: Json) -> None:
        super().__init__("the series does not apply")
        failing = (patch for patch in report["patches"] if Verdict(patch["verdict"]).fails)
        self.findings = [f"{patch['name']}: {patch['summary']}." for patch in failing]
        self.findings += [error["message"] for error in report["errors"]]


def run_xlapatch(command: str, options: Sequence[str | Path], log: Path, environment: Mapping[str, str]) -> Json:
    """Run a command of xlapatch's as a process, and return its JSON. If it ends in an error, raise that error."""
    with tempfile.TemporaryFile() as output:
        step = run_step([*processes.XLAPATCH, command, "--json", *options], log, environment, stdout=output.fileno())
        output.seek(0)
        text = decode(output.read(), "replace")
    write_log(log, text)
    try:
        report = dict(json.loads(text))
    except ValueError:
        raise NoReport(f"`xlapatch {command}` ended with status {step.code}, and no result", step.tail) from None
    if report.get("applied") is False:
        raise NotCarried(report)
    if "exit" in report:
        errors = report.get("errors", ())
        problems = [Problem(item["message"], item["hint"], item["where"], item["cause"] == NETWORK) for item in errors]
        _ERRORS.get(report["exit"], Internal).raise_for(problems)
    failure = report.get("failure")
    if failure and failure["cause"] == NETWORK:
        raise Unavailable(failure["text"].partition("\n")[0], network=True)
    return report


def install_build(folder: Path, wheel: str | None) -> Path:
    """Install a build, and return its environment. The build that the user's own `test` and `run` use stays."""
    build = read_copy(folder)
    python = find_python(None)
    if python.version != build.record.options.python:
        python = find_python(build.record.options.python)
    if wheel and build.record.kind is Kind.QUICK:
        return install(build, python, locate(wheel, Path(), None))
    return install(build, python)


def suite_targets(backend: str) -> str:
    """Return the value of `test --target` that tries all of a quick build without needing a GPU."""
    if backend == "cpu":
        return "cpu"
    return "cpu,gpu-compile"
