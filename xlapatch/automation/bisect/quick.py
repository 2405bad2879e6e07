"""Makes and installs the quick build that a trial's command runs on."""

import os
from collections.abc import Mapping
from pathlib import Path

from xlapatch.automation.steps import Command, run_step, xlapatch_command
from xlapatch.builds import built, install, installed
from xlapatch.builds.python import find_python
from xlapatch.builds.toolchain.wheel import locate
from xlapatch.errors import NETWORK, Internal, Unavailable
from xlapatch.system import processes


class CannotBuild(Exception):
    """This commit cannot be tested. The argument says why."""


def suite_command(backend: str) -> Command:
    return [*processes.XLAPATCH, "test", "--target", "cpu" if backend == "cpu" else "cpu,gpu-compile"]


def build(backend: str, wheel: str, log: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Build the checkout that `environment` names, and return the variables that make a command run on that build.

    The build that the user's own `test` and `run` use is left alone.
    """
    command = xlapatch_command(
        "build", "--quick", "--no-jax", "--accept-review", "--backend", backend, "--wheel", wheel
    )
    code, report, tail = run_step(command, log, environment, None)
    if report is None:
        raise Unavailable(f"the quick build ended with status {code}: {tail}", "Run the same bisect again.", str(log))
    if not report.get("built"):
        cause = report.get("failure") or next(iter(report.get("errors", ())), {"message": "the series does not apply"})
        if cause.get("cause") in (NETWORK, Internal.cause):
            raise Unavailable(cause["message"], cause["hint"], str(log), network=cause["cause"] == NETWORK)
        raise CannotBuild(cause["message"])
    try:
        copy = built.read_copy(Path(report["folder"]))
        folder = install.install(copy, find_python(None), locate(wheel, Path(), None))
    except Unavailable as error:
        if error.problems[0].network:
            raise
        raise CannotBuild(error.problems[0].message) from None
    path = os.pathsep.join((str(folder / "bin"), environment.get("PATH", os.defpath)))
    return {installed.PYTHON: str(folder), "PATH": path}
