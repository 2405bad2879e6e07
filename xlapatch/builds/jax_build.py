"""JAX's own build: what a checkout of JAX says of it, and how the user's choices become a call of build.py.

build.py pastes the path of Bazel and its options into a shell command and into a bazelrc file, with no quoting. So each
word is quoted here in the one way that both read alike, and a word for which there is none is refused.
"""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from xlapatch.bazel.jax import RcFiles
from xlapatch.bazel.pins import reader_of
from xlapatch.errors import BadInput, Problem, Unavailable
from xlapatch.series.jax_patches import JaxPatches, read_jax_patches
from xlapatch.system import processes
from xlapatch.system.cache import CacheFolder
from xlapatch.system.text import decode

OLDEST = Version("0.7.0")
SCRIPT = "build/build.py"
_VERSION = re.compile(r"""^_{1,2}version_{0,2}\s*=\s*["']([^"']+)["']""", re.MULTILINE)
_LOCK = re.compile(r"requirements_lock_(\d+_\d+(_ft)?)\.txt")
WHEELS = {
    "cpu": ("jaxlib", "jax"),
    "cuda": ("jaxlib", "jax-cuda-plugin", "jax-cuda-pjrt", "jax"),
    "rocm": ("jaxlib", "jax-rocm-plugin", "jax-rocm-pjrt", "jax"),
}
_BAZEL_SECONDS = 300  # Bazelisk may download Bazel first.
_NEW_WHEEL_RULE = Version("0.7.1")
_ROCM_OPTIONS = "build/rocm/rocm.bazelrc"
_ROCM_WHEEL = "rocm_release_wheel"
_UNQUOTABLE = re.compile(r"[\\\x00-\x1f\x7f]")
_LIVE_IN_DOUBLE_QUOTES = re.compile(r"""[$`"\\\x00-\x1f\x7f]""")
_OWN_BAZEL_OPTIONS = {
    "ML_WHEEL_": "The version comes from the fingerprint.",
    "HERMETIC_PYTHON_VERSION": "Use --python.",
    "override_repository=xla=": "Use --xla.",
    "override_module=xla=": "Use --xla.",
}
_OWN_BUILD_OPTIONS = {
    "--wheels": "Use --backend.",
    "--python_version": "Use --python.",
    "--local_xla_path": "Use --xla.",
    "--output_path": "Use --out.",
    "--bazel_path": "Use --bazel.",
    "--bazel_options": "Use --bazel-option.",
    "--bazel_startup_options": "Use --bazel-startup-option.",
    "--dry_run": "Use --dry-run.",
    "--configure_only": "It makes no wheel.",
    "--editable": "It makes no wheel.",
}
# These say where and how fast the work is done, or what is printed. They cannot change a wheel.
_NEUTRAL = re.compile(
    r"--(no)?(remote_(cache|executor|downloader|instance_name|timeout|retries|upload_local_results|download_\w+)"
    r"|\w*header|bes_\w+|tls_\w+|google_\w*credentials|credential_helper\w*|disk_cache|repository_cache|jobs"
    r"|local_\w*resources|color|curses|verbose_failures|subcommands|announce_rc|keep_going|profile|show_\w+)(=.*)?"
)


@dataclass(frozen=True)
class JaxCheckout:
    root: Path
    version: Version
    bazel: str
    """The version in its .bazelversion, if it has one."""
    pythons: tuple[str, ...]
    """Those that it has locked requirements for, as build.py spells them."""
    patches: JaxPatches


def open_jax(folder: Path, options: Sequence[str] = (), startup_options: Sequence[str] = ()) -> JaxCheckout:
    """Read a checkout of JAX. Bazel's options may decide which of its rules fetches XLA."""
    root = folder.resolve()
    version = _version(root)
    if version < OLDEST:
        hint = f"Check out jax-v{OLDEST} or newer there, or pass another --jax DIR."
        raise Unavailable(f"JAX {version} is too old: xlapatch builds {OLDEST} and newer", hint, str(folder))
    if not (root / SCRIPT).is_file():
        raise Unavailable(f"{folder} has no {SCRIPT}", "Pass --jax with a full checkout of JAX's repository.")
    bazel = next(iter(_text(root / ".bazelversion").split()), "")
    locks = filter(None, map(_LOCK.fullmatch, sorted(os.listdir(root / "build"))))
    pythons = tuple(lock[1].replace("_", ".", 1).replace("_", "-") for lock in locks)
    return JaxCheckout(root, version, bazel, pythons, read_jax_patches(root, options, startup_options))


def _text(path: Path) -> str:
    if path.is_file():
        return decode(path.read_bytes())
    return ""


def _version(root: Path) -> Version:
    try:
        return Version(_VERSION.findall(_text(root / "jax/version.py"))[0])
    except (IndexError, InvalidVersion):
        hint = "Pass --jax with the top folder of a JAX checkout."
        raise Unavailable(f"{root} is not a checkout of JAX: no version is in jax/version.py", hint) from None


@dataclass(frozen=True)
class FullOptions:
    jax: Path
    backend: str
    bazel_options: Sequence[str]
    startup_options: Sequence[str]
    build_options: Sequence[str]
    """Those for build.py."""
    disk_cache: bool
    python: str | None
    bazel: str | None
    allow_mismatch: bool
    min_free: float
    """The free disk space to insist on, in gigabytes."""

    @property
    def significant(self) -> tuple[str, ...]:
        """The Bazel options that may change a wheel. Of the startup options, only those that add options can."""
        rc_files = (option for option in self.startup_options if option.startswith("--bazelrc"))
        return (*rc_files, *(option for option in self.bazel_options if not _NEUTRAL.fullmatch(option)))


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
    have, need = _numbers(found[1]), _numbers(jax.bazel)
    if need and (have[0] != need[0] or have < need):
        wanted = f"{jax.bazel} or a later {need[0]}.x"
        raise Unavailable(f"{path} is Bazel {found[1]}, and JAX {jax.version} needs {wanted}", hint)
    return found[1]


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def joined(words: Sequence[str]) -> list[str]:
    """Write `--jobs 4` as `--jobs=4`, since build.py puts each word on a line of its own."""
    options: list[str] = []
    for word in words:
        if options and not word.startswith("-") and "=" not in options[-1]:
            options[-1] = {"-c": "--compilation_mode", "-j": "--jobs"}.get(options[-1], options[-1]) + f"={word}"
        else:
            options.append(word)
    return options


def option_problems(choices: FullOptions) -> Iterator[Problem]:
    for option in (*choices.bazel_options, *choices.startup_options, *choices.build_options):
        if not option.startswith("-"):
            yield Problem(f"'{option}' is not an option", "Write it as --name=value.")
        elif _UNQUOTABLE.search(option):
            message = f"the option {option} holds a backslash or a control character, which JAX's build would misread"
            yield Problem(message, "Put it in .bazelrc.user, in the JAX checkout.")
    for option in choices.bazel_options:
        for part, hint in _OWN_BAZEL_OPTIONS.items():
            if part in option:
                yield Problem(f"xlapatch sets {option} itself", hint)
    for option in choices.build_options:
        name = option.partition("=")[0]
        if own := next((own for own in _OWN_BUILD_OPTIONS if own.startswith(name)), None):  # build.py takes prefixes.
            yield Problem(f"{own} cannot be passed on to build.py", _OWN_BUILD_OPTIONS[own])
        elif shlex.quote(option) != option:
            message = f"the option {option} holds a space or a shell character, and JAX's build would not quote it"
            yield Problem(message, "Use a path without one; a symbolic link will do.")


def check_paths(xla: Path, jax: Path, bazel: str | None) -> None:
    hint = "Move it to a path without that character."
    problems = []
    for what, path, pattern, harm in (
        ("the XLA checkout", xla, _LIVE_IN_DOUBLE_QUOTES, "JAX's build would hand to a shell"),
        ("the JAX checkout", jax, re.compile(r"\s"), "the scripts that a build runs may split it at"),
        ("the cache", CacheFolder.BAZEL.path, _UNQUOTABLE, "JAX's build would misread"),
    ):
        if found := pattern.search(str(path)):
            problems.append(Problem(f"the path of {what} holds {found[0]!r}, which {harm}", hint, str(path)))
    if bazel and shlex.quote(bazel) != bazel:
        message = "the path of Bazel holds a space or a shell character, which JAX's build would hand to a shell"
        problems.append(Problem(message, "Pass --bazel with a symbolic link to it that has a plain path.", bazel))
    BadInput.raise_for(problems)


def with_rocm_options(choices: FullOptions, jax: JaxCheckout) -> FullOptions:
    """Add what JAX's own CI passes for ROCm, whose settings left .bazelrc for a file of their own in JAX 0.9.2."""
    read = reader_of(jax.root)
    startup, options = choices.startup_options, choices.bazel_options
    if choices.backend != "rocm" or read(_ROCM_OPTIONS) is None or RcFiles(read, startup).defines("rocm"):
        return choices
    startup = (f"--bazelrc={_ROCM_OPTIONS}", *startup)
    if RcFiles(read, startup).defines(_ROCM_WHEEL):
        options = (f"--config={_ROCM_WHEEL}", *options)
    return replace(choices, startup_options=startup, bazel_options=options)


def build_command(
    jax: JaxCheckout, xla: Path, choices: FullOptions, *, python: str, bazel: str, suffix: str, output: Path
) -> tuple[str, ...]:
    """Return the command line of build.py, which is to be run in the JAX checkout."""
    # Bzlmod ignores the override that build.py passes before JAX 0.10.1, and a WORKSPACE build ignores this one.
    override = f"--override_module=xla={xla}"
    # build.py reads the version back out of these two options to find the wheels. Set otherwise, it copies none.
    stamp = ("--repo_env=ML_WHEEL_TYPE=release", f"--repo_env=ML_WHEEL_VERSION_SUFFIX={suffix}")
    # These go before the user's, so that the user's can undo them.
    defaults = ["--incompatible_strict_action_env"]  # Otherwise the PATH is part of every action's key in the cache.
    if choices.disk_cache:
        defaults.append(f"--disk_cache={CacheFolder.BAZEL.path}")
    if any(re.fullmatch("--remote_executor=.+", option) for option in choices.bazel_options):
        defaults.append("--spawn_strategy=remote,worker,local")  # JAX's `local` would leave the cluster idle.
    options = (*defaults, *choices.bazel_options, override, *stamp)
    for_script = choices.build_options
    if jax.version < _NEW_WHEEL_RULE:
        for_script = ("--use_new_wheel_build_rule", *for_script)
    return (
        *(sys.executable, "-B", SCRIPT, "build"),
        f"--wheels={','.join(WHEELS[choices.backend])}",
        f"--python_version={python}",
        f"--local_xla_path={xla}",
        f"--output_path={output}",
        f"--bazel_path={bazel}",
        *for_script,
        *(f"--bazel_startup_options={shlex.quote(option)}" for option in choices.startup_options),
        *(f"--bazel_options={shlex.quote(option)}" for option in options),
    )
