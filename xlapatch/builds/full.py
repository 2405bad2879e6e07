"""The full build: jaxlib's wheels, made by JAX's own build.py and Bazel.

`plan_build` works out all that a build would do, and changes nothing but for cloning a checkout that is absent.
`build` carries that out, and records the wheels once they are known to be of the patched source.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.bazel.jax import CONFIGURATION, MODULE
from xlapatch.bazel.pins import reader_of
from xlapatch.builds import built, sources
from xlapatch.builds.built import (
    INCOMING,
    LOCAL_PREFIX,
    LOG_NAME,
    BuildOptions,
    Built,
    BuiltPatch,
    BuiltSource,
    BuiltWheel,
    Record,
    fingerprint_of,
)
from xlapatch.builds.failure import Failure, explain, plain
from xlapatch.builds.jax_build import (
    WHEELS,
    FullOptions,
    JaxCheckout,
    bazel_version,
    build_command,
    check_paths,
    locate_bazel,
    open_jax,
    option_problems,
    with_rocm_options,
)
from xlapatch.builds.python import Python, find_python
from xlapatch.builds.toolchain.compiler import Progress
from xlapatch.carry.verdicts import CarriedPatch, Verdict
from xlapatch.checkout.apply import open_work_tree, series_writes
from xlapatch.checkout.open import identify, is_absent
from xlapatch.errors import BadInput, Problem, Refused, Unavailable
from xlapatch.repo.remote import TOKEN
from xlapatch.series.apply import DoesNotCarry, apply, ensure_xla, prepare
from xlapatch.series.jax_patches import ensure_jax, is_jaxs
from xlapatch.series.load import Request, Series
from xlapatch.source.languages import BUILD_FILES
from xlapatch.system import processes
from xlapatch.system.cache import CacheFolder, cache_root
from xlapatch.system.folder import FolderTree, locked
from xlapatch.system.processes import Captured
from xlapatch.system.remarks import tell
from xlapatch.system.secrets import hide, public

_LOCATION = re.compile(r'"location": *("(?:[^"\\]|\\.)*")')
_STEP = re.compile(r"\[([\d,]+) / ([\d,]+)\] (.*)")
_GIGABYTE = 10**9
_COMPILER_VARIABLES = ("CC", "CXX", "BAZEL_COMPILER")
_FLAG_VARIABLES = ("BAZEL_CXXOPTS", "BAZEL_CONLYOPTS", "BAZEL_LINKOPTS", "BAZEL_LINKLIBS")
_NAMED_COMPILER = re.compile(r"""(?:--(?:clang|gcc)_path|\b(?:CC|CXX|\w*COMPILER\w*))=["']?([^\s"']+)""")
_INHERITED = re.compile(r"--\w+_env[= ](\w+)$", re.MULTILINE)
_ASKS_FOR_LOCAL_COMPILER = re.compile(r"clang_local|enable_hermetic_cc|USE_HERMETIC_CC_TOOLCHAIN")


@dataclass(frozen=True)
class FullPlan:
    request: Request
    options: FullOptions
    jax: JaxCheckout
    bazel: str | None
    outcomes: Sequence[CarriedPatch]
    record: Record
    """The record that the build will have, as yet without wheels."""
    command: tuple[str, ...]
    """The command line of build.py, with any credentials still in it."""
    applied: bool
    """Whether the checkout holds the patches already."""

    @property
    def folder(self) -> Path:
        return CacheFolder.BUILDS.path / self.record.fingerprint


def plan_build(series: Series, request: Request, options: FullOptions) -> FullPlan:
    """Check the checkouts and the tools, carry the series over JAX's patches, and work out the record and command."""
    manifest, dry_run = series.manifest, request.dry_run
    bazel = locate_bazel(options.bazel)
    BadInput.raise_for(list(option_problems(options)))
    check_paths(request.xla.resolve(), options.jax.resolve(), bazel)
    python = find_python(options.python)
    ensure_jax(manifest, options.jax, dry_run=dry_run)
    jax = open_jax(options.jax, options.bazel_options, options.startup_options)
    if jax.pythons and python.version not in jax.pythons:
        hint = f"Pass --python with one of: {', '.join(jax.pythons)}."
        raise Unavailable(f"JAX {jax.version} cannot be built for Python {python.version}", hint)
    if is_absent(request.xla) and not dry_run:  # Cloning takes minutes, so what can be known comes first.
        _require_pin(manifest.xla.base, jax, options)
        bazel_version(bazel, options.bazel, jax)
    ensure_xla(series, request.xla, dry_run=dry_run)

    with open_work_tree(request.xla, may_fetch=not dry_run, read_only=dry_run) as checkout:
        check_paths(checkout.root, jax.root, bazel)
        # Inside TensorFlow, the commit is not one of XLA's.
        _require_pin(None if checkout.prefix else checkout.stock_commit, jax, options)
        revisions, outcomes, pending = prepare(series, checkout, request, jax.patches)
        xla = sources.snapshot(checkout, series_writes(outcomes), pending.writes, checkout.stock_commit)

    options = with_rocm_options(options, jax)
    jax_source = sources.snapshot(identify(jax.root), {}, {}, sources.commit_of(jax.root))
    on = [outcome for outcome in outcomes if outcome.verdict is not Verdict.OFF]
    # The names count too: the record says which probes must pass, so it cannot stand for another series.
    names = [outcome.entry.name for outcome in on]
    fingerprint = fingerprint_of(xla.digest, jax_source.digest, names, *_settings(options, jax, python))
    # JAX's `__version_info__` keeps only the parts that are all digits, so the local part needs one of its own.
    suffix = f".0{LOCAL_PREFIX}{fingerprint}"
    shown = (tuple(map(hide, words)) for words in (options.build_options, options.bazel_options))
    record = Record(
        fingerprint,
        version=f"{jax.version}{suffix}",
        base=revisions.base_commit or manifest.xla.base,
        pin=jax.patches.pin,
        xla=BuiltSource(public(manifest.xla.url), xla.commit, xla.edits),
        jax=BuiltSource(public(manifest.jax.url), jax_source.commit, jax_source.edits),
        jax_patches=tuple(BuiltPatch.of(outcome) for outcome in on if is_jaxs(outcome)),
        patches=tuple(BuiltPatch.of(outcome) for outcome in on if not is_jaxs(outcome)),
        options=BuildOptions(options.backend, python.version, python.platform, *shown),
    )
    output = CacheFolder.BUILDS.path / fingerprint / INCOMING
    command = build_command(
        jax, checkout.root, options, python=python.version, bazel=bazel or "bazel", suffix=suffix, output=output
    )
    request = replace(request, xla=checkout.root)
    return FullPlan(request, options, jax, bazel, outcomes, record, command, applied=not pending.writes)


def _require_pin(commit: str | None, jax: JaxCheckout, options: FullOptions) -> None:
    pin = jax.patches.pin
    if options.allow_mismatch or (commit and pin.startswith(commit)):
        return
    found = "the checkout has no history to tell its revision"
    if commit:
        found = f"the checkout is at {commit[:12]}"
    hint = f"Check out {pin} in XLA, or use the JAX that pins yours. --allow-mismatch tries this pair anyway."
    raise Refused(f"JAX {jax.version} pins XLA {pin[:12]}, and {found}", hint)


def _settings(options: FullOptions, jax: JaxCheckout, python: Python) -> list[object]:
    """List all but the source that may change a wheel."""
    named = (option.removeprefix("--bazelrc=") for option in options.significant if option.startswith("--bazelrc="))
    rc_files = [(jax.root / name).read_bytes() for name in named if (jax.root / name).is_file()]
    settings: list[object] = [options.backend, python.version, python.platform, options.build_options]
    settings += [options.significant, [hashlib.sha256(text).hexdigest() for text in rc_files]]
    if jax.patches.rule_file == MODULE:  # With Bzlmod, release 1 could record stock wheels, so none of its may match.
        settings.append("bzlmod")
    return [*settings, *_compiler_settings(options, jax, python, rc_files)]


def _compiler_settings(options: FullOptions, jax: JaxCheckout, python: Python, rc_files: Sequence[bytes]) -> list[str]:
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


def build(series: Series, plan: FullPlan, progress: Progress, *, again: bool) -> Built:
    """Run build.py, unless another command has built the same plan while this one waited for the lock."""
    options = plan.options
    problems = list(_disk_problems(options, plan.jax.root))
    try:
        bazel = bazel_version(plan.bazel, options.bazel, plan.jax)
    except Unavailable as error:
        problems = [*error.problems, *problems]
    Unavailable.raise_for(problems)

    plan.folder.mkdir(parents=True, exist_ok=True)
    with locked(plan.folder), locked(plan.jax.root):  # Builds in one JAX share its bazel-bin.
        if not again and (found := built.find(plan.folder)):
            return found
        apply(series, plan.request, under=plan.jax.patches)
        tell(f"Building {plan.record.version}. The log is {plan.folder / LOG_NAME}")
        started = time.monotonic()
        with built.incoming(plan.folder) as incoming:
            failure = _run(plan, progress)
            wheels = [BuiltWheel.of(path) for path in sorted(incoming.glob(f"*-{plan.record.version}-*.whl"))]
            if failure := failure or _missing_wheels(plan.record, wheels) or _source_changed(series, plan):
                return Built(plan.folder, plan.record, failure=failure)
            record = replace(plan.record, wheels=tuple(wheels), bazel_version=bazel)
            return built.publish(record, incoming, plan.folder, started)


def _disk_problems(options: FullOptions, jax: Path) -> Iterator[Problem]:
    """Check the free space on the disks of Bazel's output and of the cache."""
    given = dict(option.partition("=")[::2] for option in options.startup_options)
    output = given.get("--output_base") or given.get("--output_user_root") or cache_root().with_name("bazel")
    folders = (jax / output, CacheFolder.BAZEL.path)
    existing = [next(filter(Path.exists, (folder, *folder.parents))) for folder in folders]
    for folder in {path.stat().st_dev: path for path in existing}.values():
        if (free := shutil.disk_usage(folder).free / _GIGABYTE) < options.min_free:
            hint = "Free some space, set XDG_CACHE_HOME to a larger disk, or lower --min-free."
            yield Problem(f"has {free:.0f} GB free, and a build is allowed {options.min_free:g} GB", hint, str(folder))


def _run(plan: FullPlan, progress: Progress) -> Failure | None:
    path, xla = plan.folder / LOG_NAME, plan.request.xla
    environment = {name: value for name, value in os.environ.items() if name != TOKEN}  # Bazel may upload them all.
    with path.open("w", encoding="utf-8", buffering=1) as log, _kept_aside(plan.jax.root / CONFIGURATION):

        def on_line(line: str) -> None:
            line = hide(line)
            print(line, file=log)
            if step := _STEP.match(plain(line)):
                progress(int(step[1].replace(",", "")), int(step[2].replace(",", "")), step[3])

        def run(command: Sequence[str]) -> Captured:
            print(shlex.join(map(hide, command)), file=log)
            code, lines = processes.capture(command, on_line, cwd=plan.jax.root, env=environment, tied=True)
            return Captured(code, list(map(hide, lines)))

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
        return Failure("Bazel does not tell which XLA it built, so the wheels are not recorded", answer.tail)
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


def _missing_wheels(record: Record, wheels: Sequence[BuiltWheel]) -> Failure | None:
    made = {re.sub(r"\d", "", wheel.package).replace("_", "-") for wheel in wheels}  # As in jax-cuda-pjrt.
    if missing := [name for name in WHEELS[record.options.backend] if name not in made]:
        return Failure(f"build.py succeeded, but made no wheel of version {record.version}: {', '.join(missing)}")
    return None


def _source_changed(series: Series, plan: FullPlan) -> Failure | None:
    """Look at the checkout again, since it is not locked for the hours that a build takes."""
    with suppress(DoesNotCarry):
        now = plan_build(series, replace(plan.request, dry_run=True), replace(plan.options, allow_mismatch=True))
        if now.record.fingerprint == plan.record.fingerprint and now.applied:
            return None
    return Failure("the source changed during the build, so the wheels may not be what their version says")
