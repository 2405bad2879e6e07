"""Works out all that a build would do, and changes nothing but for cloning a checkout that is absent."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.builds import sources
from xlapatch.builds.built import INCOMING, LOCAL_PREFIX, BuildOptions, BuiltPatch, BuiltSource, Record, fingerprint_of
from xlapatch.builds.full import tools
from xlapatch.builds.jax_build import (
    FullOptions,
    JaxCheckout,
    build_command,
    check_paths,
    open_jax,
    option_problems,
    with_rocm_options,
)
from xlapatch.builds.python import Python, find_python
from xlapatch.carry.verdicts import CarriedPatch, Verdict
from xlapatch.checkout.apply import open_work_tree, series_writes
from xlapatch.checkout.open import is_absent
from xlapatch.errors import BadInput, Refused, Unavailable
from xlapatch.series.apply import ensure_xla, prepare
from xlapatch.series.jax_patches import ensure_jax, is_jaxs
from xlapatch.series.load import Request, Series
from xlapatch.system.cache import CacheFolder
from xlapatch.system.secrets import hide, public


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
    bazel = tools.locate_bazel(options.bazel)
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
        tools.bazel_version(bazel, options.bazel, jax)
    ensure_xla(series, request.xla, dry_run=dry_run)

    with open_work_tree(request.xla, may_fetch=not dry_run, read_only=dry_run) as checkout:
        check_paths(checkout.root, jax.root, bazel)
        # Inside TensorFlow, the commit is not one of XLA's.
        _require_pin(None if checkout.prefix else checkout.stock_commit, jax, options)
        revisions, outcomes, pending = prepare(series, checkout, request, jax.patches)
        writes = pending.writes
        xla = sources.of_xla(checkout, series_writes(outcomes), writes, checkout.stock_commit)

    options = with_rocm_options(options, jax)
    jax_source = sources.of_jax(jax.root)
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
    return FullPlan(replace(request, xla=checkout.root), options, jax, bazel, outcomes, record, command, not writes)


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
    if jax.uses_bzlmod:  # Release 1 could record stock wheels as patched there, so no build of its may match.
        settings.append("bzlmod")
    return [*settings, *tools.compiler_settings(options, jax, python, rc_files)]
