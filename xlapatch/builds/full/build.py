"""Carries out the plan of a full build."""

import os
import re
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from xlapatch.bazel.jax import CONFIGURATION
from xlapatch.builds import built
from xlapatch.builds.built import LOG_NAME, Built
from xlapatch.builds.diagnostics import plain
from xlapatch.builds.failure import Failure, explain
from xlapatch.builds.full import tools, verify
from xlapatch.builds.full.command import WHEELS
from xlapatch.builds.full.plan import FullPlan, plan_build
from xlapatch.builds.record import LOCAL_PREFIX, BuiltWheel
from xlapatch.errors import Refused, Unavailable
from xlapatch.repo.remote import TOKEN
from xlapatch.series import apply
from xlapatch.series.apply import DoesNotCarry
from xlapatch.series.load import Series
from xlapatch.series.request import Request
from xlapatch.system import processes
from xlapatch.system.folder import FolderTree, locked
from xlapatch.system.remarks import tell

Progress = Callable[[int, int, str], None]
_STEP = re.compile(r"\[([\d,]+) / ([\d,]+)\] (.*)")


def build(series: Series, plan: FullPlan, progress: Progress, *, again: bool) -> Built:
    """For a plan that was not built when the caller looked. Another command may build it while this one waits."""
    request = plan.request
    problems = list(tools.disk_problems(request.choices.startup_options, plan.jax.root, request.min_free))
    try:
        bazel = tools.bazel_version(plan.bazel, request.bazel, plan.jax)
    except Unavailable as error:
        problems = [*error.problems, *problems]
    Unavailable.raise_for(problems)

    plan.folder.mkdir(parents=True, exist_ok=True)
    with locked(plan.folder), locked(plan.jax.root):  # Builds in one JAX share its bazel-bin.
        if not again and (found := built.find(plan.folder)):
            return found
        wanted = Request(plan.xla, request.objects, accept_review=request.accept_review)
        apply.apply(series, wanted, under=plan.jax.patches)
        tell(f"Building {plan.record.version}. The log is {plan.folder / LOG_NAME}")
        started = time.monotonic()
        with built.incoming(plan.folder) as incoming:
            failure = _run(plan, progress) or _missing_wheels(plan, incoming) or _source_changed(series, plan)
            if failure:
                return Built(plan.folder, plan.record, failure=failure)
            wheels = tuple(BuiltWheel.of(path) for path in _wheels_in(incoming, plan.record.version))
            record = replace(plan.record, wheels=wheels, bazel_version=bazel)
            return built.publish(record, incoming, plan.folder, started)


def _run(plan: FullPlan, progress: Progress) -> Failure | None:
    redact, path = plan.request.choices.redact, plan.folder / LOG_NAME
    environment = {name: value for name, value in os.environ.items() if name != TOKEN}  # Bazel may upload them all.
    with path.open("w", encoding="utf-8", buffering=1) as log, _kept_aside(plan.jax.root / CONFIGURATION):

        def run(command: Sequence[str]) -> tuple[int | None, list[str]]:
            def on_line(line: str) -> None:
                lines.append(line := redact(line))
                print(line, file=log)
                if step := _STEP.match(plain(line)):
                    progress(int(step[1].replace(",", "")), int(step[2].replace(",", "")), step[3])

            lines: list[str] = []
            print(shlex.join(map(redact, command)), file=log)
            return processes.run(command, on_line, cwd=plan.jax.root, env=environment, tied=True), lines

        print(built.log_heading(plan.record), file=log)
        code, output = run(plan.command)
        if code == 0:
            return verify.other_xla(plan, run)
    return explain(f"the build failed with exit status {code}", output, plan.xla, FolderTree(plan.xla), plan.outcomes)


@contextmanager
def _kept_aside(path: Path) -> Iterator[None]:
    """Move the user's file away while build.py writes its own options there, credentials included.

    After a build that was killed, the next one finds the file where it was put, and puts it back in the end.
    """
    aside = path.with_name(f"{path.name}.before-xlapatch")
    if path.is_file() and LOCAL_PREFIX.encode() in path.read_bytes():
        path.unlink()
    if os.path.lexists(path):
        if os.path.lexists(aside):
            raise Refused(
                f"a build that was killed left your earlier {path.name} here", "Delete one of the two.", str(aside)
            )
        path.rename(aside)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        if os.path.lexists(aside):
            aside.rename(path)


def _wheels_in(folder: Path, version: str) -> list[Path]:
    return sorted(path for path in folder.glob("*.whl") if path.name.split("-")[1:2] == [version])


def _missing_wheels(plan: FullPlan, incoming: Path) -> Failure | None:
    names = (path.name.partition("-")[0] for path in _wheels_in(incoming, plan.record.version))
    made = {re.sub(r"\d", "", name).replace("_", "-") for name in names}  # jax_cuda12_pjrt is jax-cuda-pjrt.
    if missing := [wheel for wheel in WHEELS[plan.record.options.backend] if wheel not in made]:
        return Failure(f"build.py succeeded, but made no wheel of version {plan.record.version}: {', '.join(missing)}")
    return None


def _source_changed(series: Series, plan: FullPlan) -> Failure | None:
    """The checkout is not locked for the hours that a build takes, so it is looked at again."""
    with suppress(DoesNotCarry):
        now = plan_build(series, replace(plan.request, dry_run=True, allow_mismatch=True))
        if now.record.fingerprint == plan.record.fingerprint and now.applied:
            return None
    return Failure("the source changed during the build, so the wheels may not be what their version says")
