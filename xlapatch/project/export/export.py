"""Carries out `export`: carries the series, makes the files of the chosen format, and writes or checks them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlapatch.bazel.checksums import checksum_of, parse_checksum
from xlapatch.bazel.files import BUILD_FILES
from xlapatch.carry.revisions import Revisions
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.checkout.open import Checkout, open_checkout
from xlapatch.diffs.read import read_patch
from xlapatch.errors import BadInput, Refused, Unavailable
from xlapatch.project.export import bazel
from xlapatch.project.export.folder import ExportFolder
from xlapatch.project.export.jax import JAX_FILE, wrap
from xlapatch.project.export.patches import SERIES_FILE, mbox_files, numbered_patches, quilt_files
from xlapatch.repo import remote
from xlapatch.repo.objects import Repo
from xlapatch.series.jax_patches import is_jaxs, jax_patches_in
from xlapatch.series.load import Series
from xlapatch.series.prepare import DoesNotCarry, prepare, stops
from xlapatch.series.upstream import Upstream, jax_tree
from xlapatch.system.folder import read_file
from xlapatch.system.trees import Tree

FORMATS = ("quilt", "mbox", "bazel", "jax")


@dataclass(frozen=True)
class ExportRequest:
    xla: Path
    out: Path
    format: str
    rule: str
    package: str | None
    objects: Repo | None
    accept_review: bool
    only_check: bool
    fetch: bool
    checksum: str | None = None
    jax: Upstream = field(default_factory=Upstream)
    outer: Path | None = None
    """The patch to JAX that the export replaces."""


@dataclass(frozen=True)
class Export:
    out: Path
    outcomes: Sequence[CarriedPatch]
    files: Sequence[str]
    """There are none when the series does not carry."""
    stale: Sequence[str]
    only_checked: bool
    notes: Sequence[str] = ()


def export_series(series: Series, request: ExportRequest) -> Export:
    """Write the export; or, with `only_check`, find the files of an earlier one that are out of date."""
    out, notes = request.out, list[str]()
    if out.exists() and not out.is_dir():
        raise BadInput("is not a folder", "Give --out the folder to write into.", str(out))
    jax = _jax_tree(series, request) if request.format == "jax" else None
    with open_checkout(request.xla, may_fetch=request.fetch) as checkout:
        try:
            revisions, outcomes = _carry(series, checkout, request, jax, notes)
        except DoesNotCarry as error:
            return Export(out, error.application.outcomes, [], [], request.only_check)
    if stops(outcomes, accept_review=request.accept_review):
        return Export(out, outcomes, [], [], request.only_check, notes)
    outcomes = [outcome for outcome in outcomes if not is_jaxs(outcome)]
    if jax:
        bazel.check_for_bazel(outcomes)
        earlier = read_patch(request.outer, str(request.outer)) if request.outer else None
        data, more = wrap(numbered_patches(outcomes), jax, earlier)
        files, notes = {request.outer.name if request.outer else JAX_FILE: data}, notes + more
    elif request.format == "bazel":
        archive = bazel.archive_of(series.manifest.xla.url, revisions.commit or series.manifest.xla.base)
        files = _bazel_files(outcomes, archive, request, notes)
    else:
        files = mbox_files(outcomes) if request.format == "mbox" else quilt_files(outcomes)
    folder = ExportFolder(out, series.manifest, revisions)
    if request.only_check:
        return Export(out, outcomes, list(files), folder.stale(files), only_checked=True, notes=notes)
    folder.write(files)
    if request.format == "bazel" and not any((out / name).exists() for name in BUILD_FILES):
        (out / "BUILD").touch()  # A label needs a BUILD file, though an empty one will do.
    return Export(out, outcomes, list(files), [], only_checked=False, notes=notes)


def _jax_tree(series: Series, request: ExportRequest) -> Tree:
    """Read the JAX that is asked for: a revision, else the HEAD of a clone, else the manifest's."""
    ref = request.jax.jax_ref or ("HEAD" if request.jax.jax_folder else series.manifest.jax.ref)
    if not ref:
        raise BadInput("--format jax needs to know which JAX", "Pass --jax-ref TAG or --jax DIR, or set `jax.ref`.")
    return jax_tree(replace(request.jax, jax_ref=ref), series.manifest, request.fetch and ref != "HEAD")


def _carry(
    series: Series, checkout: Checkout, request: ExportRequest, jax: Tree | None, notes: list[str]
) -> tuple[Revisions, list[CarriedPatch]]:
    """Carry the series onto its base; or, for a JAX, onto the XLA that it pins with its own patches on."""
    if not jax:
        return prepare(series, checkout, request.objects, accept_review=request.accept_review, purpose="export")[:2]
    under, revisions = jax_patches_in(jax), checkout.at_base(series.manifest.xla, request.objects)
    base, history = revisions.commit or series.manifest.xla.base, revisions.history
    if not under.pin.startswith(base):
        message = f"this JAX pins {under.pin[:12]}, and the manifest's base is {base[:12]}"
        if not history:
            raise Refused(message, "Pass --objects with a clone of XLA, or rebase the series first.")
        revisions = history.onto(remote.require(history.repo, history.url, under.pin))
        notes.append(f"Note that {message}. The series is carried there; `xlapatch rebase` moves it for good.")
    return revisions, series.carry(revisions, under)


def _bazel_files(
    outcomes: Sequence[CarriedPatch], archive: str, request: ExportRequest, notes: list[str]
) -> dict[str, bytes]:
    package = bazel.package_for(request.out, request.package)
    bazel.check_for_bazel(outcomes)
    if not archive.startswith(("http://", "https://")):
        notes.append("xla.url is not on the web, so the rule's `urls` will not work. Give it an archive's address.")
    earlier = read_file(request.out / bazel.SNIPPET_FILE)
    digest = bazel.checksum_in(earlier.data, archive) if earlier else None
    if request.checksum:
        digest = parse_checksum(request.checksum)
    if not digest and not request.only_check:
        try:
            digest = checksum_of([archive]) if request.fetch else None
        except Unavailable as error:
            notes.append(f"The checksum was not computed: {error}.")
        if not digest:
            notes.append("The rule has no checksum. --fetch computes it, and --checksum gives it.")
    files = quilt_files(outcomes)
    labels = [f"{package}:{name}" for name in files if name != SERIES_FILE]
    return files | {bazel.SNIPPET_FILE: bazel.snippet(request.rule, archive, labels, digest)}
