"""Works out what a quick build would compile, and refuses what the source alone rules out.

It downloads no wheel, compiles nothing, and changes nothing but for cloning a checkout that is absent.
"""

import hashlib
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlapatch.builds import sources
from xlapatch.builds.jax_checkout import JaxCheckout, open_jax
from xlapatch.builds.python import Python, find_python
from xlapatch.builds.quick import link
from xlapatch.builds.quick.includes import CODE_FOLDERS
from xlapatch.builds.quick.triage import Triage, triage
from xlapatch.builds.record import (
    LOCAL_PREFIX,
    BuildOptions,
    BuiltPatch,
    BuiltSource,
    Kind,
    LeftOut,
    Record,
    fingerprint_of,
)
from xlapatch.builds.toolchain import units, wheel
from xlapatch.builds.toolchain.setup import ToolchainOptions
from xlapatch.carry.blame.owners import touching
from xlapatch.carry.verdicts import CarriedPatch, Verdict
from xlapatch.checkout.apply import open_work_tree, series_writes
from xlapatch.checkout.open import Checkout, is_absent
from xlapatch.errors import Problem, Unavailable
from xlapatch.manifest.schema import Manifest
from xlapatch.repo import history, remote, worktree
from xlapatch.repo.objects import Repo
from xlapatch.series.apply import ensure_xla
from xlapatch.series.jax_patches import PREFIX, ensure_jax, is_jaxs
from xlapatch.series.load import Series
from xlapatch.series.prepare import prepare
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import FolderTree
from xlapatch.system.remarks import tell
from xlapatch.system.trees import Change, Overlay, change_between

PLATFORM = "linux-x86_64"
FULL_BUILD = "make a full build, without --quick"
_MOST_REFUSALS = 10


@dataclass(frozen=True)
class QuickRequest:
    xla: Path
    jax: Path | None
    """The checkout to take JAX's own patches from, if they are wanted."""
    backend: str
    most_includers: int
    """How many files may be compiled only because they include a changed header."""
    toolchain: ToolchainOptions = field(default_factory=ToolchainOptions)
    python: str | None = None
    objects: Repo | None = None
    accept_review: bool = False
    dry_run: bool = False


@dataclass(frozen=True)
class QuickPlan:
    request: QuickRequest
    xla: Path
    jax: JaxCheckout | None
    python: Python
    wheel: wheel.WheelSource
    outcomes: Sequence[CarriedPatch]
    change: Change
    """The change from the XLA that the wheel stands for, to the checkout with the series and the user's edits."""
    untouched: Change
    """Files that are stock in the build, and not on the disk, as those of a patch that is applied but skipped."""
    files: Triage
    record: Record
    """The record that the build will have, as yet without wheels."""
    dropped: Mapping[str, str]
    """JAX's patches that are left out, and why."""

    @property
    def folder(self) -> Path:
        return CacheFolder.BUILDS.path / self.record.fingerprint


def plan_quick(series: Series, request: QuickRequest) -> QuickPlan:
    """Carry the series, sort the changed files into those to compile and those to leave out, and make the record."""
    python = find_python(request.python)
    if request.backend not in ("cpu", "cuda"):
        raise Unavailable(f"TensorFlow's wheels have no code for {request.backend}", f"{FULL_BUILD.capitalize()}.")
    if python.platform != PLATFORM:
        raise Unavailable(f"a quick build is only for {PLATFORM}, not {python.platform}", f"{FULL_BUILD.capitalize()}.")
    if not (request.toolchain.wheel or series.manifest.check.wheel):
        hint = "Pass --wheel tf-nightly, for that of your commit's day, or set `check.wheel` in the manifest."
        raise Unavailable("nothing says which TensorFlow wheel to build on", hint)
    ensure_xla(series, request.xla, dry_run=request.dry_run)
    return _plan(series, request, python, _open_jax(series.manifest, request), {})


def without_refused(series: Series, plan: QuickPlan, refused: Mapping[str, str]) -> QuickPlan:
    """Plan again without those of JAX's patches that changed a `refused` file. If none did, raise the refusal."""
    dropped, problems = dict(plan.dropped), []
    for path, why in refused.items():
        causes = plan.files.sources.get(path, [path])
        patches = [name for cause in causes for name in touching(plan.outcomes, cause)]
        dropped |= {name: f"{path} {why}" for name in patches if name.startswith(PREFIX) and name not in dropped}
        problems.append(_problem(path, why, list(dict.fromkeys(patches))))
    if len(dropped) == len(plan.dropped):
        more = Problem(f"{len(problems) - _MOST_REFUSALS:,} more files cannot be built either", _moved_on(plan))
        Unavailable.raise_for(problems if len(problems) <= _MOST_REFUSALS else [*problems[:_MOST_REFUSALS], more])
    again = _plan(series, plan.request, plan.python, plan.jax, dropped)
    # Which of JAX's patches fit follows from the source that the first plan saw, so its fingerprint stands.
    record = replace(again.record, fingerprint=plan.record.fingerprint, version=plan.record.version)
    return replace(again, record=record)


def _problem(path: str, why: str, patches: Sequence[str]) -> Problem:
    if patches:
        return Problem(f"{path} {why}", f"Pass --skip {','.join(patches)}, or {FULL_BUILD}.", ", ".join(patches))
    return Problem(f"{path} {why}", f"Undo that edit, or {FULL_BUILD}.", "an edit of the checkout")


def _moved_on(plan: QuickPlan) -> str:
    return f"The wheel stands for {str(plan.record.xla.commit)[:12]}. For a later upstream, pass --wheel tf-nightly."


def _plan(
    series: Series,
    request: QuickRequest,
    python: Python,
    jax: JaxCheckout | None,
    dropped: Mapping[str, str],
) -> QuickPlan:
    manifest, given = series.manifest, request.toolchain.wheel
    spec = given or manifest.check.wheel or ""
    with open_work_tree(request.xla, may_fetch=not request.dry_run, read_only=request.dry_run) as checkout:
        checkout.history(manifest.xla, request.objects)  # This fetches the base, if the clone lacks it.
        repo, commit = _stock_commit(checkout, manifest, is_the_bases=not (given or wheel.follows_commit(spec)))
        if jax and jax.patches.pin != commit:
            why = f"it is for XLA {jax.patches.pin[:12]}, which this JAX pins"
            dropped = {entry.name: why for entry in jax.patches.entries}
        kept = jax.patches.without(dropped) if jax else None
        revisions, outcomes, pending = prepare(
            series, checkout, request.objects, kept, accept_review=request.accept_review, dry_run=request.dry_run
        )
        writes = {path: write.file for path, write in pending.writes.items()}
        xla = sources.of_xla(checkout, series_writes(outcomes), writes, commit)
        disk, stock = FolderTree(checkout.root), repo.tree(commit, checkout.prefix)
        patched = Overlay(disk, writes)
        change = change_between(stock, {path: patched.get(path) for path in xla.changed})
        untouched = change_between(disk, {path: file for path, file in writes.items() if path not in xla.changed})
        files = triage(change, patched, request.backend, request.most_includers)
        if any(cause != path for path, causes in files.sources.items() for cause in causes):
            _require_all_includers(repo, checkout.root)
        source = wheel.locate(spec, Path() if given else manifest.folder, repo.commit(commit).date)

    version = _jax_version(jax, manifest, python)
    own = [hashlib.sha256(path.read_bytes()).hexdigest() for path in link.own_sources()]
    names = [outcome.entry.name for outcome in outcomes if outcome.verdict is not Verdict.OFF]
    fingerprint = fingerprint_of(
        Kind.QUICK, xla.digest, names, request.backend, python.version, version, source.identity, own
    )
    built = [it for it in outcomes if it.verdict is not Verdict.OFF and not _is_left_out(it, files.left_out)]
    left_out = [LeftOut(None, (name,), why) for name, why in dropped.items()]
    if not jax:
        left_out.append(LeftOut(None, (f"{PREFIX}*",), "there is no checkout of JAX to take them from"))
    left_out += [LeftOut(path, touching(outcomes, path), why) for path, why in files.left_out.items()]
    record = Record(
        fingerprint,
        version=f"{version}{LOCAL_PREFIX}{fingerprint}",
        base=revisions.base_commit or manifest.xla.base,
        pin=jax.patches.pin if jax else "",
        xla=BuiltSource(remote.public(manifest.xla.url), commit, xla.edits),
        jax=BuiltSource(remote.public(manifest.jax.url), sources.commit_of(jax.root) if jax else None, ()),
        jax_patches=tuple(BuiltPatch.of(outcome) for outcome in built if is_jaxs(outcome)),
        patches=tuple(BuiltPatch.of(outcome) for outcome in built if not is_jaxs(outcome)),
        options=BuildOptions(request.backend, python.version, python.platform, (), ()),
        kind=Kind.QUICK,
        tensorflow=source.name,
        left_out=tuple(left_out),
    )
    plan = QuickPlan(request, checkout.root, jax, python, source, outcomes, change, untouched, files, record, dropped)
    of_jax = {path for outcome in outcomes if is_jaxs(outcome) for path in series_writes([outcome])}
    refused = {path: why for path, why in files.unlikely.items() if path in of_jax} | files.refused
    return without_refused(series, plan, refused) if refused else plan


def _is_left_out(outcome: CarriedPatch, paths: Collection[str]) -> bool:
    return bool(outcome.change) and all(file.new_path in paths for file in outcome.change)


def _open_jax(manifest: Manifest, request: QuickRequest) -> JaxCheckout | None:
    """Open the checkout of JAX, if one can be had. It only gives JAX's patches, so a build can do without it."""
    if not request.jax:
        return None
    try:
        ensure_jax(manifest, request.jax, dry_run=request.dry_run)
    except Unavailable as error:
        tell(f"JAX's own patches to XLA are left out: {error}")
    return None if is_absent(request.jax) else open_jax(request.jax)


def _jax_version(jax: JaxCheckout | None, manifest: Manifest, python: Python) -> str:
    """The release of stock JAX that is to load the plugin."""
    tag = re.fullmatch(r"jax-v(\d+(\.\d+)+)", manifest.jax.ref or "")
    if version := str(jax.version) if jax else tag[1] if tag else python.packages.get("jaxlib"):
        return version.partition("+")[0]
    raise Unavailable("nothing says which JAX to build for", "Set `jax.ref` in the manifest to a tag, or install JAX.")


def _stock_commit(checkout: Checkout, manifest: Manifest, *, is_the_bases: bool) -> tuple[Repo, str]:
    """The commit that the wheel stands for. All that differs from it is built or refused, the user's commits too."""
    repo, head = checkout.repo, checkout.stock_commit
    if not repo or not head:
        hint = f"Pass --xla with a clone of XLA, or {FULL_BUILD}."
        raise Unavailable(f"{checkout.root} has no history, so edits in it cannot be told from stock code", hint)
    base = None if checkout.prefix else repo.resolve(manifest.xla.base)
    if not base or base == head or is_the_bases:
        return repo, base or head
    if remote.is_own(repo):  # It may have fetched just this commit, and know of no branch that holds it.
        return repo, head
    tip = remote.tracked(repo, manifest.xla.url, manifest.xla.track)
    upstream = history.merge_base(repo, head, tip) if tip else None
    above_base = history.merge_base(repo, head, base) == base
    if above_base and (not upstream or history.merge_base(repo, upstream, base) != base):
        return repo, base
    return repo, upstream or head


def _require_all_includers(repo: Repo, root: Path) -> None:
    absent = worktree.outside_sparse_checkout(repo, CODE_FOLDERS)
    code = (path for path in sorted(absent) if path.endswith((*units.SOURCES, *units.HEADERS)))
    if path := next((path for path in code if not os.path.lexists(root / path)), None):
        message = f"{path} is outside the sparse checkout, and may include a changed header"
        raise Unavailable(message, f"Run: git -C {root} sparse-checkout add {' '.join(CODE_FOLDERS)}")
