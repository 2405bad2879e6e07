"""Carries out `export`: carries the series, makes the files of the chosen format, and writes or checks them.

An earlier export in the folder is replaced, but never a file that holds anything of the user's. Each file that is
written ends with a stamp, which is a hash of the rest. A file whose stamp fits is ours, also in another clone, and
every other file is the user's. `series` cannot hold a stamp, so it is ours if it lists such patches and nothing else.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlapatch.bazel.checksums import checksums_of, parse_checksum
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.checkout.open import open_checkout
from xlapatch.diffs.read import read_patch
from xlapatch.errors import BadInput, Problem, Refused, Unavailable
from xlapatch.manifest.schema import Manifest
from xlapatch.project import formats
from xlapatch.project.formats import JAX_FILE, MBOX_FILE, SERIES_FILE, SNIPPET_FILE
from xlapatch.project.jax_patch import wrap
from xlapatch.repo import remote
from xlapatch.repo.objects import Repo
from xlapatch.series.apply import stops
from xlapatch.series.jax_patches import is_jaxs, jax_patches_in
from xlapatch.series.load import Request, Series
from xlapatch.series.rule.compare import files_of
from xlapatch.series.upstream import Upstream, jax_tree
from xlapatch.source.languages import BUILD_FILES
from xlapatch.system.folder import locked, read_file
from xlapatch.system.text import decode
from xlapatch.system.transaction import Transaction
from xlapatch.system.trees import SYMLINK, File, Tree

FORMATS = ("quilt", "mbox", "bazel", "jax")
_STAMP = re.compile(rb"(?:^-- \r?\n|^# )xlapatch export ([0-9a-f]{16})\r?\n\Z", re.MULTILINE)


@dataclass(frozen=True)
class ExportOptions:
    out: Path
    format: str
    rule: str
    package: str | None
    checksum: str | None
    jax: Upstream
    outer: Path | None
    """The patch to JAX that the export replaces."""


@dataclass
class Export:
    outcomes: list[CarriedPatch] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    """There are none when the series does not carry."""
    stale: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def export_series(series: Series, request: Request, options: ExportOptions) -> Export:
    """Write the export; or, in a dry run, find the files of an earlier one that are out of date."""
    out, manifest, export = options.out, series.manifest, Export()
    if out.exists() and not out.is_dir():
        raise BadInput("is not a folder", "Give --out the folder to write into.", str(out))
    jax = _jax_tree(manifest, options.jax, request, export.notes) if options.format == "jax" else None
    base, export.outcomes = _carry(series, request, jax, export.notes)
    if stops(export.outcomes, accept_review=request.accept_review):
        return export
    export.outcomes = [outcome for outcome in export.outcomes if not is_jaxs(outcome)]
    changing = [outcome for outcome in export.outcomes if outcome.change]
    if jax:
        formats.check_for_bazel(changing)
        earlier = read_patch(options.outer, str(options.outer)) if options.outer else None
        data, notes = wrap(formats.numbered_patches(changing), jax, earlier)
        export.files[Path(options.outer or JAX_FILE).name] = data
        export.notes += notes
    elif options.format == "mbox":
        export.files = formats.mbox_files(changing)
    else:
        export.files = formats.quilt_files(changing)
    if options.format == "bazel":
        formats.check_for_bazel(changing)
        export.files[SNIPPET_FILE] = _rule(export, formats.archive_of(manifest.xla.url, base), request, options)

    folder = _Folder(out)
    if request.dry_run:
        export.stale = folder.stale(export.files)
        return export
    folder.write(export.files, manifest)
    if options.format == "bazel" and not any((out / name).exists() for name in BUILD_FILES):
        (out / "BUILD").touch()  # A label needs a BUILD file, though an empty one will do.
    return export


def _jax_tree(manifest: Manifest, jax: Upstream, request: Request, notes: list[str]) -> Tree:
    """Read the JAX that is asked for: a revision, else the HEAD of a clone, else the manifest's."""
    wanted = manifest.jax.ref
    if jax.jax_folder and not jax.jax_ref:
        tree, repo = jax_tree(replace(jax, jax_ref="HEAD"), manifest, False), Repo(jax.jax_folder)
        if wanted and (head := repo.resolve("HEAD")) != repo.resolve(wanted):
            notes.append(
                f"The patch is for the HEAD of {jax.jax_folder}, {str(head)[:12]}, which is not the manifest's "
                f"jax.ref, {wanted}. To patch that one, add --jax-ref {wanted}."
            )
        return tree
    if not (jax.jax_ref or wanted):
        raise BadInput("--format jax needs to know which JAX", "Pass --jax-ref TAG or --jax DIR, or set `jax.ref`.")
    return jax_tree(replace(jax, jax_ref=jax.jax_ref or wanted), manifest, request.fetch)


def _carry(series: Series, request: Request, jax: Tree | None, notes: list[str]) -> tuple[str, list[CarriedPatch]]:
    """Carry the series onto its base; or, for a JAX, onto the XLA that it pins with its own patches on."""
    under = jax_patches_in(jax) if jax else None
    with open_checkout(request.xla, may_fetch=request.fetch) as checkout:
        revisions = checkout.at_base(series.manifest.xla, request.objects)
        base, history = revisions.commit or series.manifest.xla.base, revisions.history
        if under and not under.pin.startswith(base):
            message = f"this JAX pins {under.pin[:12]}, and the manifest's base is {base[:12]}"
            if not history:
                raise Refused(message, "Pass --objects with a clone of XLA, or rebase the series first.")
            revisions = history.onto(remote.require(history.repo, history.url, under.pin))
            notes.append(f"Note that {message}. The series is carried there; `xlapatch rebase` moves it for good.")
        return base, series.carry(revisions, under)


def _rule(export: Export, archive: str, request: Request, options: ExportOptions) -> bytes:
    package = formats.package_for(options.out, options.package)
    if not archive.startswith(("http://", "https://")):
        export.notes.append(
            "xla.url is not on the web, so the rule's `urls` will not work. Give it an archive's address."
        )
    digest = b""
    if options.checksum:
        digest = parse_checksum(options.checksum)
    elif earlier := read_file(options.out / SNIPPET_FILE):
        digest = formats.checksum_in(earlier.data, archive)
    if not digest and not request.dry_run:
        try:
            if request.fetch:
                digest = checksums_of([archive])[hashlib.sha256().digest_size]
        except Unavailable as error:
            export.notes.append(f"The checksum was not computed: {error}.")
        if not digest:
            export.notes.append("The rule has no checksum. --fetch computes it, and --checksum gives it.")
    labels = [f"{package}:{name}" for name in export.files if name != SERIES_FILE]
    return formats.snippet(options.rule, archive, labels, digest)


class _Folder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def stale(self, files: Mapping[str, bytes]) -> list[str]:
        """Name the files that must be written or deleted. A stamp that is missing does not count."""
        return sorted(name for name in {*files, *self._earlier(files)} if self._unstamped(name) != files.get(name))

    def write(self, files: Mapping[str, bytes], manifest: Manifest) -> None:
        """Write the export and delete what is left of an earlier one, all or nothing."""
        self._path.mkdir(parents=True, exist_ok=True)
        with locked(self._path):
            transaction = Transaction(self._path.resolve())
            transaction.recover()
            earlier, in_use = self._earlier(files), files_of(manifest)
            problems, writes = [], {}
            for name in sorted({*files, *earlier}):
                path, new = self._path / name, _stamped(name, files.get(name))
                present = read_file(path)
                if path.resolve() in in_use:
                    message = "is not from an earlier export: the manifest uses it"
                    problems.append(Problem(message, "Export to another folder.", str(path)))
                elif earlier.get(name) or not (present or path.is_dir()):
                    if (present and present.data) != (new and new.data):
                        writes[name] = new
                elif path.is_dir() or self._unstamped(name) != files.get(name):
                    hint = (
                        "Export to another folder. Or, if an older xlapatch wrote it without a stamp, delete the files "
                        "of that export and export again."
                    )
                    problems.append(Problem("is not from an earlier export, or was edited since", hint, str(path)))
            Refused.raise_for(problems)
            transaction.commit(writes)

    def _unstamped(self, name: str) -> bytes | None:
        file = read_file(self._path / name)
        return _STAMP.sub(b"", file.data) if file else None

    def _earlier(self, names: Iterable[str]) -> dict[str, bool]:
        """Find the files of an earlier export, and tell of each whether it is still just as it was written."""
        found = {name: True for name in (MBOX_FILE, SNIPPET_FILE, JAX_FILE, SERIES_FILE, *names) if self._is_ours(name)}
        lines = decode(self._unstamped(SERIES_FILE) or b"", "replace").splitlines()
        if all(re.fullmatch(rf"{number:04}-[\w.+-]+\.patch", line) for number, line in enumerate(lines, 1)):
            listed = {name: self._is_ours(name) for name in lines if read_file(self._path / name)}
            if any(listed.values()):
                found |= listed | {SERIES_FILE: True}
        return found

    def _is_ours(self, name: str) -> bool:
        file = read_file(self._path / name)
        if not file or file.mode == SYMLINK:
            return False
        if stamp := _STAMP.search(file.data):
            return stamp[1] == _hash(name, file.data[: stamp.start()])
        return not file.data and name in (SERIES_FILE, MBOX_FILE)  # That is the export of an empty series.


def _stamped(name: str, data: bytes | None) -> File | None:
    if data is None:
        return None
    if name == SERIES_FILE or not data:
        return File(data)
    lead = b"# " if name == SNIPPET_FILE else b"-- \n"  # In a patch, it stands where git puts its signature.
    return File(data + lead + b"xlapatch export " + _hash(name, data) + b"\n")


def _hash(name: str, data: bytes) -> bytes:
    """Hash a file, but for what git does to its line ends and for the checksum that a snippet asks for."""
    content = formats.without_checksum(data).encode() if name == SNIPPET_FILE else data.replace(b"\r\n", b"\n")
    return hashlib.sha256(content).hexdigest()[:16].encode()
