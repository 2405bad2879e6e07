"""Finds Bazel, and checks that it, the Python and the disk will do."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from xlapatch.builds.jax_checkout import JaxCheckout
from xlapatch.builds.python import Python
from xlapatch.errors import Problem, Unavailable
from xlapatch.system import processes
from xlapatch.system.cache import CacheFolder

_BAZEL_SECONDS = 300  # Bazelisk may download Bazel first.
_GIGABYTE = 10**9


def python_problems(python: Python, jax: JaxCheckout) -> Iterator[Problem]:
    if jax.pythons and python.version not in jax.pythons:
        hint = f"Pass --python with one of: {', '.join(jax.pythons)}."
        yield Problem(f"JAX {jax.version} cannot be built for Python {python.version}", hint)


def locate_bazel(given: str | None) -> str | None:
    found = shutil.which(given) if given else shutil.which("bazelisk") or shutil.which("bazel")
    return os.path.abspath(found) if found else None


def bazel_version(path: str | None, given: str | None, jax: JaxCheckout) -> str:
    """Left to itself, build.py would quietly download another Bazel in place of one that is no good."""
    hint = f"Install Bazelisk or Bazel {jax.bazel or 7}, and put it on the PATH or pass --bazel FILE."
    if not path:
        raise Unavailable(f"{given} is not a program that can be run" if given else "Bazel is not installed", hint)
    code, lines = processes.capture([path, "--version"], cwd=jax.root, timeout=_BAZEL_SECONDS)
    found = re.search(r"^bazel (\d+\.\d+\.\d+)", "\n".join(lines), re.MULTILINE)
    if code != 0 or not found:
        raise Unavailable(f"{path} does not tell a Bazel version: {' '.join(lines[-2:]) or 'it prints nothing'}", hint)
    have, need = _numbers(found[1]), _numbers(jax.bazel or "")
    if need and (have[0] != need[0] or have < need):
        wanted = f"{jax.bazel} or a later {need[0]}.x"
        raise Unavailable(f"{path} is Bazel {found[1]}, and JAX {jax.version} needs {wanted}", hint)
    return found[1]


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def disk_problems(startup_options: Sequence[str], jax: Path, gigabytes: float) -> Iterator[Problem]:
    """For the disks of Bazel's output and of the cache."""
    given = dict(option.partition("=")[::2] for option in startup_options)
    output = given.get("--output_base") or given.get("--output_user_root")
    folders = (jax / output if output else CacheFolder.BAZEL.path.parent.parent / "bazel", CacheFolder.BAZEL.path)
    existing = [next(path for path in (folder, *folder.parents) if path.exists()) for folder in folders]
    for folder in {path.stat().st_dev: path for path in existing}.values():
        if (free := shutil.disk_usage(folder).free / _GIGABYTE) < gigabytes:
            hint = "Free some space, set XDG_CACHE_HOME to a larger disk, or lower --min-free."
            yield Problem(f"has {free:.0f} GB free, and a build is allowed {gigabytes:g} GB", hint, str(folder))
