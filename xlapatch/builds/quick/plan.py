"""Works out what a quick build would compile, and refuses what the source alone rules out.

It compiles nothing, and changes nothing but for cloning a checkout that is absent. A dry run downloads no wheel.
"""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlapatch.builds import sources
from xlapatch.builds.built import (
    LOCAL_PREFIX,
    BuildOptions,
    BuiltPatch,
    BuiltSource,
    Kind,
    LeftOut,
    Record,
    fingerprint_of,
)
from xlapatch.builds.jax_build import JaxCheckout, open_jax
from xlapatch.builds.python import Python, find_python
from xlapatch.builds.quick import jax_release, link
from xlapatch.builds.quick.link import FULL_BUILD
from xlapatch.builds.quick.replacer import ChangedCode
from xlapatch.builds.quick.triage import Triage
from xlapatch.builds.quick.wheel_choice import WheelChoice, WheelChooser, distance, own_checkout
from xlapatch.builds.toolchain.recipes import ToolchainOptions
from xlapatch.carry.blame import touching
from xlapatch.carry.merge import merge
from xlapatch.carry.verdicts import CarriedPatch, Verdict
from xlapatch.checkout.apply import open_work_tree, series_writes
from xlapatch.checkout.open import Checkout, is_absent
from xlapatch.errors import Problem, Refused, Unavailable
from xlapatch.manifest.schema import Manifest
from xlapatch.repo.objects import Repo
from xlapatch.series.apply import ensure_xla, prepare
from xlapatch.series.jax_patches import PREFIX, JaxPatches, ensure_jax, is_jaxs
from xlapatch.series.load import Request, Series
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import FolderTree
from xlapatch.system.remarks import tell
from xlapatch.system.secrets import public
from xlapatch.system.trees import Change, File, FileChange, Overlay, Tree, change_between

PLATFORM = "linux-x86_64"
_MOST_REFUSALS = 10


@dataclass(frozen=True)
class QuickOptions:
    jax: Path | None
    """The checkout to take JAX's own patches from, if they are wanted."""
    backend: str
    most_includers: int
    """How many files may be compiled only because they include a changed header."""
    toolchain: ToolchainOptions = field(default_factory=ToolchainOptions)
    python: str | None = None
    nearest_wheel: bool = False


@dataclass(frozen=True)
class Inputs:
    """What is settled before the series is sorted into files to compile."""

    series: Series
    request: Request
    """Its checkout is the one that is built. At another commit than the user's, that is one in the cache."""
    options: QuickOptions
    python: Python
    jax: JaxCheckout | None
    chooser: WheelChooser
    choice: WheelChoice
    release: str
    """The release of stock JAX that is to load the plugin."""
    why_release: str
    edits: Change
    """The user's edits and commits, if they have to be carried to the checkout that is built."""


@dataclass(frozen=True)
class QuickPlan:
    inputs: Inputs
    code: ChangedCode
    files: Triage
    record: Record
    """The record that the build will have, as yet without wheels."""
    dropped: Mapping[str, str]
    """JAX's patches that are left out, and why."""

    @property
    def folder(self) -> Path:
        return CacheFolder.BUILDS.path / self.record.fingerprint


def plan_quick(series: Series, request: Request, options: QuickOptions) -> QuickPlan:
    """Choose the wheel, the commit and the JAX, carry the series there, and sort the files that it changes."""
    manifest = series.manifest
    python = find_python(options.python)
    if options.backend not in ("cpu", "cuda"):
        raise Unavailable(f"TensorFlow's wheels have no code for {options.backend}", f"{FULL_BUILD.capitalize()}.")
    if python.platform != PLATFORM:
        raise Unavailable(f"a quick build is only for {PLATFORM}, not {python.platform}", f"{FULL_BUILD.capitalize()}.")
    ensure_xla(series, request.xla, dry_run=request.dry_run)
    jax = _open_jax(manifest, request, options.jax)
    may_download = not request.dry_run
    with open_work_tree(request.xla, may_fetch=may_download, read_only=request.dry_run) as checkout:
        checkout.history(manifest.xla, request.objects)  # This fetches the base, if the clone lacks it.
        chooser = WheelChooser(checkout, manifest, options.toolchain.wheel, options.backend)
        choice = chooser.choose(nearest=options.nearest_wheel, may_download=may_download)
        assert checkout.repo
        stock = checkout.repo.tree(choice.commit, checkout.prefix)
        named = _named_release(manifest, jax, checkout.repo, chooser.commit)
        release, why_release = jax_release.choose(stock, python, named, may_download=may_download)
        dropped = {}
        if jax and jax.patches.pin != chooser.commit:
            why = f"it is for XLA {jax.patches.pin[:12]}, which this JAX pins"
            dropped = {entry.name: why for entry in jax.patches.entries}
        edits: Change = ()
        if choice.commit != chooser.commit:
            tell(f"The series is carried to {choice.commit[:12]}, which has the wheel {choice.wheel.name}.")
            edits = _own_edits(series, request, checkout, chooser.commit, _kept(jax, dropped))
            request = replace(request, xla=own_checkout(checkout.root, manifest.xla.url, choice.commit))
    return _plan(Inputs(series, request, options, python, jax, chooser, choice, release, why_release, edits), dropped)


def without_refused(plan: QuickPlan, refused: Mapping[str, str]) -> QuickPlan:
    """Plan again without those of JAX's patches that changed a `refused` file. If none did, raise the refusal."""
    dropped = dict(plan.dropped)
    problems = []
    for path, why in refused.items():
        causes = plan.files.sources.get(path, [path])
        patches = list(dict.fromkeys(name for cause in causes for name in touching(plan.code.outcomes, cause)))
        for name in patches:
            if name.startswith(PREFIX):
                dropped.setdefault(name, f"{path} {why}")
        problems.append(_problem(path, why, patches))
    if len(dropped) == len(plan.dropped):
        if len(problems) > _MOST_REFUSALS:
            more = f"{len(problems) - _MOST_REFUSALS:,} more files cannot be built either"
            hint = f"All that differs from XLA {plan.inputs.choice.commit[:12]} counts, your own commits too."
            problems[_MOST_REFUSALS:] = [Problem(more, hint)]
        Unavailable.raise_for(problems)
    again = _plan(plan.inputs, dropped)
    # Which of JAX's patches fit follows from the source that the first plan saw, so its fingerprint stands.
    record = replace(again.record, fingerprint=plan.record.fingerprint, version=plan.record.version)
    return replace(again, record=record)


def _problem(path: str, why: str, patches: Sequence[str]) -> Problem:
    if patches:
        return Problem(f"{path} {why}", f"Pass --skip {','.join(patches)}, or {FULL_BUILD}.", ", ".join(patches))
    return Problem(f"{path} {why}", f"Undo that edit, or {FULL_BUILD}.", "an edit of the checkout")


def _plan(inputs: Inputs, dropped: Mapping[str, str]) -> QuickPlan:
    request, commit = inputs.request, inputs.choice.commit
    with open_work_tree(request.xla, may_fetch=not request.dry_run, read_only=request.dry_run) as checkout:
        assert checkout.repo
        outcomes, writes = _carry(inputs.series, request, checkout, _kept(inputs.jax, dropped))
        disk = FolderTree(checkout.root)
        writes |= {edit.new_path: _carried(edit, Overlay(disk, writes), commit) for edit in inputs.edits}
        code = ChangedCode.of(checkout, commit, outcomes, writes)
        files = code.triage(inputs.options.backend, inputs.options.most_includers)
        record = _record(inputs, checkout.repo, code.source, outcomes, files.left_out, dropped)
    plan = QuickPlan(inputs, code, files, record, dropped)
    of_jax = series_writes([outcome for outcome in outcomes if is_jaxs(outcome)])
    if refused := {path: why for path, why in files.unlikely.items() if path in of_jax} | files.refused:
        return without_refused(plan, refused)
    return plan


def _carry(
    series: Series, request: Request, checkout: Checkout, under: JaxPatches | None
) -> tuple[list[CarriedPatch], dict[str, File | None]]:
    """Return each patch's outcome, and the files that `apply` would write."""
    _, outcomes, pending = prepare(series, checkout, request, under)
    return outcomes, pending.writes


def _own_edits(series: Series, request: Request, checkout: Checkout, commit: str, under: JaxPatches | None) -> Change:
    """Find all that the checkout would hold after `apply`, beyond `commit` and the series."""
    _, writes = _carry(series, request, checkout, under)
    patched = Overlay(FolderTree(checkout.root), writes)
    history = checkout.history(series.manifest.xla, request.objects)
    assert history
    revisions = history.onto(commit)
    of_series = series_writes(series.carry(revisions, under))
    paths = {*of_series, *sources.snapshot(checkout, of_series, writes, commit).changed}
    return change_between(Overlay(revisions.target, of_series), {path: patched.get(path) for path in paths})


def _carried(edit: FileChange, target: Tree, commit: str) -> File | None:
    theirs = target.get(edit.new_path)
    if theirs in (edit.old, edit.new):
        return edit.new
    if edit.old and edit.new and theirs:
        merged = merge(edit.new_path, edit.old.data, edit.new.data, theirs.data)
        if merged.safe:
            return File(merged.data, edit.new.mode)
    hint = f"Move the series and the checkout there: xlapatch rebase --onto {commit[:12]}"
    raise Refused(f"your edit does not merge with this file as XLA {commit[:12]} has it", hint, edit.new_path)


def _record(
    inputs: Inputs,
    repo: Repo,
    source: sources.Snapshot,
    outcomes: Sequence[CarriedPatch],
    left_out_files: Mapping[str, str],
    dropped: Mapping[str, str],
) -> Record:
    manifest, options, python = inputs.series.manifest, inputs.options, inputs.python
    on = [outcome for outcome in outcomes if outcome.verdict is not Verdict.OFF]
    built = [outcome for outcome in on if not _is_left_out(outcome, left_out_files)]
    own_code = [hashlib.sha256(path.read_bytes()).hexdigest() for path in link.own_sources()]
    base = repo.resolve(manifest.xla.base) or manifest.xla.base
    fingerprint = fingerprint_of(
        (Kind.QUICK, source.digest, base, [outcome.entry.name for outcome in on], own_code),
        (options.backend, python.version, inputs.release, inputs.choice.wheel.identity, options.toolchain.identity()),
    )
    left_out = [LeftOut(None, (name,), why) for name, why in dropped.items()]
    pin, jax_commit = "", None
    if inputs.jax:
        pin, jax_commit = inputs.jax.patches.pin, sources.commit_of(inputs.jax.root)
    else:
        left_out.append(LeftOut(None, (f"{PREFIX}*",), "there is no checkout of JAX to take them from"))
    left_out += [LeftOut(path, touching(outcomes, path), why) for path, why in left_out_files.items()]
    return Record(
        fingerprint,
        version=f"{inputs.release}{LOCAL_PREFIX}{fingerprint}",
        base=base,
        pin=pin,
        xla=BuiltSource(public(manifest.xla.url), inputs.choice.commit, source.edits),
        jax=BuiltSource(public(manifest.jax.url), jax_commit, ()),
        jax_patches=tuple(BuiltPatch.of(outcome) for outcome in built if is_jaxs(outcome)),
        patches=tuple(BuiltPatch.of(outcome) for outcome in built if not is_jaxs(outcome)),
        options=BuildOptions(options.backend, python.version, python.platform, (), ()),
        kind=Kind.QUICK,
        tensorflow=inputs.choice.wheel.name,
        left_out=tuple(left_out),
        distance=distance(repo, base, inputs.choice.commit),
    )


def _is_left_out(outcome: CarriedPatch, paths: Collection[str]) -> bool:
    return bool(outcome.change) and all(file.new_path in paths for file in outcome.change)


def _kept(jax: JaxCheckout | None, dropped: Collection[str]) -> JaxPatches | None:
    if jax:
        return jax.patches.without(dropped)
    return None


def _open_jax(manifest: Manifest, request: Request, folder: Path | None) -> JaxCheckout | None:
    """Open the checkout of JAX, if one can be had. It only gives JAX's patches, so a build can do without it."""
    if not folder:
        return None
    try:
        ensure_jax(manifest, folder, dry_run=request.dry_run)
    except Unavailable as error:
        tell(f"JAX's own patches to XLA are left out: {error}")
    if is_absent(folder):
        return None
    return open_jax(folder)


def _named_release(manifest: Manifest, jax: JaxCheckout | None, repo: Repo, commit: str) -> str | None:
    """Name the release of JAX that goes with `commit`: the JAX checkout's if it pins that, or the base's `jax.ref`."""
    if jax and jax.patches.pin == commit:
        return jax.version.base_version
    tag = re.fullmatch(r"jax-v(\d+(\.\d+)+)", manifest.jax.ref or "")
    if tag and repo.resolve(manifest.xla.base) in (commit, None):
        return tag[1]
    return None
