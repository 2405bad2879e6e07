"""Carries out `export`: carries the series, makes the files of the chosen format, and writes or checks them.

Every patch has full context, because git and Bazel alike misplace a hunk without it.

An earlier export in the folder is replaced, but never a file that holds anything of the user's. Each file that is
written ends with a stamp, which is a hash of the rest. A file whose stamp fits is ours, also in another clone, and
every other file is the user's. `series` cannot hold a stamp, so it is ours if it lists such patches and nothing else.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlapatch.bazel.checksums import SHA256, checksum_of, digest_in, parse_checksum, spell
from xlapatch.bazel.starlark import workspace_root
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.checkout.branch import message_of
from xlapatch.checkout.open import open_checkout
from xlapatch.diffs.mail import origin_of, quoted, write_mail
from xlapatch.diffs.read import read_patch
from xlapatch.diffs.write import write_diff
from xlapatch.errors import BadInput, Problem, Refused, Unavailable
from xlapatch.manifest.schema import Manifest
from xlapatch.project.jax_patch import wrap
from xlapatch.repo import remote
from xlapatch.repo.commits import OWN_ADDRESS, OWN_NAME
from xlapatch.repo.objects import Repo
from xlapatch.series.apply import stops
from xlapatch.series.jax_patches import is_jaxs, jax_patches_in
from xlapatch.series.load import Request, Series
from xlapatch.series.rewrite import prose_of
from xlapatch.series.rule.compare import files_of, patcher_troubles
from xlapatch.series.upstream import Upstream, jax_tree
from xlapatch.source.languages import BUILD_FILES
from xlapatch.system.folder import locked, read_file
from xlapatch.system.secrets import public
from xlapatch.system.text import decode
from xlapatch.system.transaction import Transaction
from xlapatch.system.trees import SYMLINK, File, Tree

FORMATS = ("quilt", "mbox", "bazel", "jax")
SERIES_FILE = "series"
MBOX_FILE = "series.mbox"
JAX_FILE = "xla-patches.patch"
SNIPPET_FILE = "xla.bzl"
# For each rule: the arguments for XLA's name, the checksum and the patches, and the line that gives the strip level.
RULES = {
    "http_archive": ("name", "sha256", "patches", '    patch_args = ["-p1"],\n'),
    "tf_http_archive": ("name", "sha256", "patch_file", ""),
    "archive_override": ("module_name", "integrity", "patches", "    patch_strip = 1,\n"),
}
_HEAD = "# Written by `xlapatch export`. Copy this rule, or just its patches, to where you fetch XLA.\n"
_ADD_CHECKSUM = "# Add the archive's checksum, which Bazel prints when it first downloads it.\n"
_CHECKSUM = re.compile(r' *(?:sha256|integrity) = "(.*)",\n')
_WEB = ("http://", "https://")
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
    if options.format in ("bazel", "jax"):
        _check_for_bazel(changing)
    if options.format == "mbox":
        export.files[MBOX_FILE] = b"".join(map(_mail, changing))
    elif jax:
        earlier = read_patch(options.outer, str(options.outer)) if options.outer else None
        export.files[Path(options.outer or JAX_FILE).name] = wrap(_numbered(changing), jax, earlier, export.notes)
    else:
        patches = _numbered(changing)
        export.files = patches | {SERIES_FILE: "".join(f"{name}\n" for name in patches).encode()}
        if options.format == "bazel":
            project = _project_page(manifest.xla.url)
            archive = f"{project}/archive/{base}.tar.gz"  # GitHub and Gitea share this form.
            digest = _checksum(archive, request, options, export.notes)
            export.files[SNIPPET_FILE] = _snippet(options, archive, f"{Path(project).name}-{base}", patches, digest)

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


def _numbered(outcomes: Sequence[CarriedPatch]) -> dict[str, bytes]:
    files = {}
    for number, outcome in enumerate(outcomes, 1):
        assert outcome.written  # Only a patch that changes something is exported.
        prose = prose_of(outcome.written.patch, outcome.change)
        if not prose.strip():
            prose = outcome.entry.reason.encode(errors="replace") + b"\n\n"
        files[f"{number:04}-{outcome.entry.name}.patch"] = quoted(prose, is_mail=True) + write_diff(outcome.change)
    return files


def _mail(outcome: CarriedPatch) -> bytes:
    """Make a mail of a patch. `git am` wants an author and a subject, which default to xlapatch and the reason."""
    assert outcome.written
    entry, patch = outcome.entry, outcome.written.patch
    origin = message_of(entry, patch) if entry.lacks_reason else origin_of(patch)  # A placeholder is no subject.
    if not origin.address:
        origin = replace(origin, author=origin.author or OWN_NAME, address=OWN_ADDRESS)
    origin = replace(origin, subject=origin.subject or entry.reason, name=entry.name)
    return write_mail(origin) + write_diff(outcome.change) + b"\n"


def _check_for_bazel(outcomes: Sequence[CarriedPatch]) -> None:
    """Refuse the patches that Bazel's own patcher would get wrong."""
    hint = "Export with --format quilt, and have the rule apply it with GNU patch or git; or change the patch."
    problems = []
    for outcome in outcomes:
        for file in outcome.change:
            for trouble in patcher_troubles((file.old_path, file.new_path), list(filter(None, (file.old, file.new)))):
                message = f"Bazel's patcher {trouble}, as {outcome.entry.name} does"
                problems.append(Problem(message, hint, file.new_path))
    Refused.raise_for(problems)


def _project_page(url: str) -> str:
    page = public(url) if url.startswith(_WEB) else remote.web_page(url)
    return (page or url).rstrip("/").removesuffix(".git")


def _checksum(archive: str, request: Request, options: ExportOptions, notes: list[str]) -> bytes:
    """Find the archive's checksum: the given one, the earlier export's, or by a download. It may stay empty."""
    if not archive.startswith(_WEB):
        notes.append("xla.url is not on the web, so the rule's `urls` will not work. Give it an archive's address.")
    if options.checksum:
        return parse_checksum(options.checksum)
    earlier = _snippet_text((read_file(options.out / SNIPPET_FILE) or File(b"")).data)
    digest = digest_in("".join(_CHECKSUM.findall(earlier))) if json.dumps(archive) in earlier else b""
    if digest or request.dry_run:
        return digest
    if request.fetch:
        try:
            return checksum_of([archive])
        except Unavailable as error:
            notes.append(f"The checksum was not computed: {error}.")
    notes.append("The rule has no checksum. --fetch computes it, and --checksum gives it.")
    return b""


def _snippet(options: ExportOptions, archive: str, prefix: str, patches: Iterable[str], digest: bytes) -> bytes:
    """Write the rule that fetches and patches XLA. It has no checksum if `digest` is empty."""
    name_key, checksum_key, list_key, strip = RULES[options.rule]
    head, checksum, urls = _HEAD + _ADD_CHECKSUM, "", json.dumps([archive])
    if options.rule == "tf_http_archive":
        if len(digest) > SHA256:
            raise BadInput("tf_http_archive takes no checksum but a SHA-256", "Pass that as --checksum.")
        checksum = '    sha256 = "",\n'  # It must be given one, though an empty one will do.
        urls = f"tf_mirror_urls({json.dumps(archive)})"
        if not archive.startswith("https://"):  # That has no mirror, yet the rule wants a mirror's name first.
            urls = json.dumps([f"{archive}#mirror.tensorflow.org", archive])
    if len(digest) > SHA256:
        checksum_key = "integrity"
    if digest:
        head, checksum = _HEAD, f'    {checksum_key} = "{spell(digest, checksum_key)}",\n'
    package = _package(options)
    listing = "".join(f'        "{package}:{name}",\n' for name in patches)
    return (
        f'{head}{options.rule}(\n    {name_key} = "xla",\n{checksum}'
        f"    urls = {urls},\n"
        f"    strip_prefix = {json.dumps(prefix)},\n"
        f"    {list_key} = [\n{listing}    ],\n{strip})\n"
    ).encode()


def _package(options: ExportOptions) -> str:
    """Return the label of the package that the patches will be in: by default, their folder's."""
    folder = options.out.resolve()
    inside = folder.relative_to(workspace_root(folder / SNIPPET_FILE) or folder)
    package = options.package or "//" + "/".join(inside.parts)
    if not re.fullmatch(r"(@@?[\w.+~-]*)?//[\w./+-]*", package):
        raise BadInput(f"'{package}' is not the label of a package", "Pass --package, as in //third_party/xla.")
    return package


def _snippet_text(data: bytes) -> str:
    return decode(data, "replace").replace("\r\n", "\n")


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
    content = data.replace(b"\r\n", b"\n")
    if name == SNIPPET_FILE:
        content = _CHECKSUM.sub("", _snippet_text(data).replace(_ADD_CHECKSUM, "")).encode()
    return hashlib.sha256(content).hexdigest()[:16].encode()
