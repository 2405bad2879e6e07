"""What a full build needs of the machine: Bazel, disk space, and the compiler that its fingerprint covers."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from xlapatch.bazel.pins import reader_of
from xlapatch.builds.jax_build import FullOptions, JaxCheckout
from xlapatch.builds.python import Python
from xlapatch.errors import Problem, Unavailable
from xlapatch.system import processes
from xlapatch.system.cache import CacheFolder, cache_root

_BAZEL_SECONDS = 300  # Bazelisk may download Bazel first.
_GIGABYTE = 10**9
_COMPILER_VARIABLES = ("CC", "CXX", "BAZEL_COMPILER")
_FLAG_VARIABLES = ("BAZEL_CXXOPTS", "BAZEL_CONLYOPTS", "BAZEL_LINKOPTS", "BAZEL_LINKLIBS")
_NAMED_COMPILER = re.compile(r"""(?:--(?:clang|gcc)_path|\b(?:CC|CXX|\w*COMPILER\w*))=["']?([^\s"']+)""")
_INHERITED = re.compile(r"--\w+_env[= ](\w+)$", re.MULTILINE)
_ASKS_FOR_LOCAL_COMPILER = re.compile(r"clang_local|enable_hermetic_cc|USE_HERMETIC_CC_TOOLCHAIN")


def locate_bazel(given: str | None) -> str | None:
    found = shutil.which(given or "bazelisk") or shutil.which(given or "bazel")
    return found and os.path.abspath(found)


def bazel_version(path: str | None, given: str | None, jax: JaxCheckout) -> str:
    """Raise unless Bazel will do for this JAX. Left to itself, build.py would quietly download another."""
    hint = f"Install Bazelisk or Bazel {jax.bazel or 7}, and put it on the PATH or pass --bazel FILE."
    if given and not path:
        raise Unavailable(f"{given} is not a program that can be run", hint)
    if not path:
        raise Unavailable("Bazel is not installed", hint)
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
    """Check the free space on the disks of Bazel's output and of the cache."""
    given = dict(option.partition("=")[::2] for option in startup_options)
    output = given.get("--output_base") or given.get("--output_user_root") or cache_root().with_name("bazel")
    folders = (jax / output, CacheFolder.BAZEL.path)
    existing = [next(filter(Path.exists, (folder, *folder.parents))) for folder in folders]
    for folder in {path.stat().st_dev: path for path in existing}.values():
        if (free := shutil.disk_usage(folder).free / _GIGABYTE) < gigabytes:
            hint = "Free some space, set XDG_CACHE_HOME to a larger disk, or lower --min-free."
            yield Problem(f"has {free:.0f} GB free, and a build is allowed {gigabytes:g} GB", hint, str(folder))


def compiler_settings(options: FullOptions, jax: JaxCheckout, python: Python, rc_files: Sequence[bytes]) -> list[str]:
    """Identify each compiler of this machine's that the build may use, and each variable that reaches it.

    On Linux, a recent JAX downloads the compiler that its checkout names, and then there may be nothing to list.
    `rc_files` are the texts of those that the user named.
    """
    read = reader_of(jax.root)
    texts = [text.decode(errors="replace") for text in (*rc_files, read(".bazelrc.user") or b"")]
    given = "\n".join([*options.bazel_options, *options.build_options, *texts])
    variables = [*_COMPILER_VARIABLES, *_FLAG_VARIABLES, *_INHERITED.findall(given)]
    settings = [f"{name}={os.environ[name]}" for name in variables if name in os.environ]
    compilers = _NAMED_COMPILER.findall("\n".join([given, *settings]))
    can_download = python.platform.startswith("linux") and b"enable_hermetic_cc" in (read(".bazelrc") or b"")
    if not can_download or _ASKS_FOR_LOCAL_COMPILER.search(given):
        compilers.append("clang")
    for path in filter(None, map(shutil.which, compilers)):
        with open(path, "rb") as stream:
            settings.append(hashlib.file_digest(stream, "sha256").hexdigest())
        settings += processes.capture([path, "--version"], timeout=60).lines[:1]  # It may only call another.
    return settings
