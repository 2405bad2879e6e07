"""Asks Bazel which XLA it built, since it ignores in silence an override that does not fit the workspace."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from xlapatch.builds.failure import Failure
from xlapatch.builds.full.plan import FullPlan
from xlapatch.source.languages import BUILD_FILES

Run = Callable[[Sequence[str]], tuple[int | None, list[str]]]
"""Runs a command in the JAX checkout, and returns its exit status and its output."""
_LOCATION = re.compile(r'"location": *("(?:[^"\\]|\\.)*")')
_TAIL = 12


def other_xla(plan: FullPlan, run: Run) -> Failure | None:
    """Return a failure unless Bazel's `@xla` is the checkout. Call it while build.py's options are still in place.

    `cquery` takes the options of `build` from the rc files, as `query` does not, and so sees the same repositories.
    """
    if not (file := _a_build_file(plan.xla)):
        return Failure(f"{plan.xla} has no BUILD file under xla/, so Bazel cannot have built it")
    label = f"@xla//{file.parent.relative_to(plan.xla)}:{file.name}"
    code, lines = run(
        [plan.bazel or "bazel", *plan.request.choices.startup_options, "cquery", "--output=jsonproto", label]
    )
    found = _LOCATION.search("\n".join(lines))
    if code != 0 or not found:
        return Failure(
            "Bazel does not tell which XLA it built, so the wheels are not recorded", "\n".join(lines[-_TAIL:])
        )
    used = Path(re.sub(r"(:\d+){2}$", "", json.loads(found[1]))).resolve()
    if used != file.resolve():
        text = f"Its {label} is {used}.\nLook for another override of `xla` in the rc files that Bazel reads."
        return Failure("Bazel built another XLA than the patched checkout, so the wheels are not recorded", text)
    return None


def _a_build_file(xla: Path) -> Path | None:
    """Find the topmost BUILD file under xla/. Every build of jaxlib has loaded that package."""
    patterns = (f"xla/{folders}{name}" for folders in ("", "*/", "**/") for name in BUILD_FILES)
    return next((path for pattern in patterns for path in sorted(xla.glob(pattern))), None)
