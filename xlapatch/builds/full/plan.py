"""Works out all that a build would do, and changes nothing but for cloning a checkout that is absent."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlapatch.builds import sources
from xlapatch.builds.built import INCOMING
from xlapatch.builds.full import tools
from xlapatch.builds.full.command import BuildChoices, build_command, check_choices, check_paths, with_rocm_options
from xlapatch.builds.jax_checkout import JaxCheckout, open_jax
from xlapatch.builds.python import Python, find_python
from xlapatch.builds.record import LOCAL_PREFIX, BuildOptions, BuiltPatch, BuiltSource, Record, fingerprint_of
from xlapatch.carry.verdicts import CarriedPatch, Verdict
from xlapatch.checkout.apply import open_work_tree, series_writes
from xlapatch.checkout.open import is_absent
from xlapatch.errors import Refused, Unavailable
from xlapatch.repo import remote
from xlapatch.repo.objects import Repo
from xlapatch.series.apply import ensure_xla, prepare
from xlapatch.series.jax_patches import ensure_jax, is_jaxs
from xlapatch.series.load import Series
from xlapatch.system.cache import CacheFolder


@dataclass(frozen=True)
class FullRequest:
    xla: Path
    jax: Path
    choices: BuildChoices = field(default_factory=BuildChoices)
    python: str | None = None
    bazel: str | None = None
    objects: Repo | None = None
    allow_mismatch: bool = False
    accept_review: bool = False
    dry_run: bool = False
    min_free: float = 0
    """The free disk space to insist on, in gigabytes."""


@dataclass(frozen=True)
class FullPlan:
    request: FullRequest
    xla: Path
    jax: JaxCheckout
    python: Python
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


def plan_build(series: Series, request: FullRequest) -> FullPlan:
    """Check the checkouts and the tools, carry the series over JAX's patches, and work out the record and command."""
    manifest, bazel = series.manifest, tools.locate_bazel(request.bazel)
    check_choices(request.choices)
    check_paths(request.xla.resolve(), request.jax.resolve(), bazel)
    python = find_python(request.python)
    ensure_jax(manifest, request.jax, dry_run=request.dry_run)
    jax = open_jax(request.jax, request.choices.bazel_options, request.choices.startup_options)
    Unavailable.raise_for(list(tools.python_problems(python, jax)))
    if is_absent(request.xla) and not request.dry_run:  # Cloning takes minutes, so what can be known comes first.
        _require_pin(manifest.xla.base, jax, request)
        tools.bazel_version(bazel, request.bazel, jax)
    ensure_xla(series, request.xla, dry_run=request.dry_run)

    with open_work_tree(request.xla, may_fetch=not request.dry_run, read_only=request.dry_run) as checkout:
        check_paths(checkout.root, jax.root, bazel)
        _require_pin(None if checkout.prefix else checkout.stock_commit, jax, request)
        revisions, outcomes, pending = prepare(
            series, checkout, request.objects, jax.patches, accept_review=request.accept_review, dry_run=request.dry_run
        )
        writes = {path: write.file for path, write in pending.writes.items()}
        xla = sources.of_xla(checkout, series_writes(outcomes), writes, checkout.stock_commit)

    choices, jax_source = with_rocm_options(request.choices, jax), sources.of_jax(jax.root)
    built = [BuiltPatch.of(outcome) for outcome in outcomes if outcome.verdict is not Verdict.OFF]
    # The names count too: the record says which probes must pass, so it cannot stand for another series.
    inputs = (xla.digest, jax_source.digest, [patch.name for patch in built], choices.backend, python.version)
    settings = (python.platform, choices.build_options, choices.significant, _rc_files(choices, jax))
    # Release 1 could record stock wheels as patched under Bzlmod, so no build of its is taken for such a one.
    fingerprint = fingerprint_of(*inputs, *settings, *(["bzlmod"] if jax.uses_bzlmod else []))
    # JAX's `__version_info__` keeps only the parts that are all digits, so the local part needs one of its own.
    suffix = f".0{LOCAL_PREFIX}{fingerprint}"

    redact, count = choices.redact, sum(map(is_jaxs, outcomes))
    build_options, bazel_options = (tuple(map(redact, it)) for it in (choices.build_options, choices.bazel_options))
    record = Record(
        fingerprint,
        version=f"{jax.version}{suffix}",
        base=revisions.base_commit or manifest.xla.base,
        pin=jax.patches.pin,
        xla=BuiltSource(remote.public(manifest.xla.url), xla.commit, xla.edits),
        jax=BuiltSource(remote.public(manifest.jax.url), jax_source.commit, jax_source.edits),
        jax_patches=tuple(built[:count]),
        patches=tuple(built[count:]),
        options=BuildOptions(choices.backend, python.version, python.platform, build_options, bazel_options),
    )
    command = build_command(
        jax,
        checkout.root,
        choices,
        python=python.version,
        bazel=bazel or "bazel",
        suffix=suffix,
        output=CacheFolder.BUILDS.path / fingerprint / INCOMING,
    )
    request = replace(request, choices=choices)
    return FullPlan(request, checkout.root, jax, python, bazel, outcomes, record, command, not pending.writes)


def _require_pin(commit: str | None, jax: JaxCheckout, request: FullRequest) -> None:
    pin = jax.patches.pin
    if request.allow_mismatch or (commit and pin.startswith(commit)):
        return
    found = f"the checkout is at {commit[:12]}" if commit else "the checkout has no history to tell its revision"
    hint = f"Check out {pin} in XLA, or use the JAX that pins yours. --allow-mismatch tries this pair anyway."
    raise Refused(f"JAX {jax.version} pins XLA {pin[:12]}, and {found}", hint)


def _rc_files(choices: BuildChoices, jax: JaxCheckout) -> list[str]:
    paths = (jax.root / option.partition("=")[2] for option in choices.significant if option.startswith("--bazelrc="))
    return [hashlib.sha256(path.read_bytes()).hexdigest() for path in paths if path.is_file()]
