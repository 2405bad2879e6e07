"""Carries out the plan of a full build, and records its wheels once they are known to be of the patched source."""

import json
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
from xlapatch.builds.built import LOCAL_PREFIX, LOG_NAME, Built, BuiltWheel
from xlapatch.builds.failure import Failure, explain, plain
from xlapatch.builds.full import tools
from xlapatch.builds.full.plan import FullPlan, plan_build
from xlapatch.builds.jax_build import WHEELS
from xlapatch.builds.toolchain.compiler import Progress
from xlapatch.errors import Refused, Unavailable
from xlapatch.repo.remote import TOKEN
from xlapatch.series import apply
from xlapatch.series.apply import DoesNotCarry
from xlapatch.series.load import Series
from xlapatch.source.languages import BUILD_FILES
from xlapatch.system import processes
from xlapatch.system.folder import FolderTree, locked
from xlapatch.system.processes import Captured
from xlapatch.system.remarks import tell
from xlapatch.system.secrets import hide

_LOCATION = re.compile(r'"location": *("(?:[^"\\]|\\.)*")')
_TAIL = 12
_STEP = re.compile(r"\[([\d,]+) / ([\d,]+)\] (.*)")


def build(series: Series, plan: FullPlan, progress: Progress, *, again: bool) -> Built:
    """Run build.py, unless another command has built the same plan while this one waited for the lock."""
    options = plan.options
    problems = list(tools.disk_problems(options.startup_options, plan.jax.root, options.min_free))
    try:
        bazel = tools.bazel_version(plan.bazel, options.bazel, plan.jax)
    except Unavailable as error:
        problems = [*error.problems, *problems]
    Unavailable.raise_for(problems)

    plan.folder.mkdir(parents=True, exist_ok=True)
    with locked(plan.folder), locked(plan.jax.root):  # Builds in one JAX share its bazel-bin.
        if not again and (found := built.find(plan.folder)):
            return found
        apply.apply(series, plan.request, under=plan.jax.patches)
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
    path, xla = plan.folder / LOG_NAME, plan.request.xla
    environment = {name: value for name, value in os.environ.items() if name != TOKEN}  # Bazel may upload them all.
    with path.open("w", encoding="utf-8", buffering=1) as log, _kept_aside(plan.jax.root / CONFIGURATION):

        def run(command: Sequence[str]) -> Captured:
            lines = []

            def on_line(line: str) -> None:
                line = hide(line)
                lines.append(line)
                print(line, file=log)
                if step := _STEP.match(plain(line)):
                    progress(int(step[1].replace(",", "")), int(step[2].replace(",", "")), step[3])

            print(shlex.join(map(hide, command)), file=log)
            return Captured(processes.run(command, on_line, cwd=plan.jax.root, env=environment, tied=True), lines)

        print(built.log_heading(plan.record), file=log)
        code, output = run(plan.command)
        if code == 0:
            return _other_xla(plan, run)
    return explain(f"the build failed with exit status {code}", output, xla, FolderTree(xla), plan.outcomes)


def _other_xla(plan: FullPlan, run: Callable[[Sequence[str]], Captured]) -> Failure | None:
    """Ask Bazel which XLA it built, since it ignores in silence an override that does not fit the workspace.

    build.py's options must still be in place. `cquery` takes them from the rc files, as `query` does not.
    """
    xla = plan.request.xla
    # Every build of jaxlib has loaded the topmost package.
    patterns = (f"xla/{folders}{name}" for folders in ("", "*/", "**/") for name in BUILD_FILES)
    file = next((path for pattern in patterns for path in sorted(xla.glob(pattern))), None)
    if not file:
        return Failure(f"{xla} has no BUILD file under xla/, so Bazel cannot have built it")
    label = f"@xla//{file.parent.relative_to(xla)}:{file.name}"
    answer = run([plan.bazel or "bazel", *plan.options.startup_options, "cquery", "--output=jsonproto", label])
    location = _LOCATION.search(answer.text)
    if answer.code != 0 or not location:
        text = "\n".join(answer.lines[-_TAIL:])
        return Failure("Bazel does not tell which XLA it built, so the wheels are not recorded", text)
    used = Path(re.sub(r"(:\d+){2}$", "", json.loads(location[1]))).resolve()
    if used != file.resolve():
        text = f"Its {label} is {used}.\nLook for another override of `xla` in the rc files that Bazel reads."
        return Failure("Bazel built another XLA than the patched checkout, so the wheels are not recorded", text)
    return None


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
            message = f"a build that was killed left your earlier {path.name} here"
            raise Refused(message, "Delete one of the two.", str(aside))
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
    """Look at the checkout again, since it is not locked for the hours that a build takes."""
    with suppress(DoesNotCarry):
        now = plan_build(series, replace(plan.request, dry_run=True), replace(plan.options, allow_mismatch=True))
        if now.record.fingerprint == plan.record.fingerprint and now.applied:
            return None
    return Failure("the source changed during the build, so the wheels may not be what their version says")
