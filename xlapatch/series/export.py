"""Writes a series, as it is at its base, in forms that other tools apply: quilt, an mbox, or Bazel's own patcher.

Every form has full context: a hunk without it is misplaced by git and Bazel alike.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.bazel.files import BUILD_FILES, workspace_root
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.checkout.open import open_checkout
from xlapatch.diffs.mail import Origin, origin_of, quoted, write_mail
from xlapatch.diffs.paths import quote
from xlapatch.diffs.write import write_diff
from xlapatch.errors import BadInput, Problem, Refused
from xlapatch.repo import remote
from xlapatch.repo.commits import OWN_ADDRESS, OWN_NAME
from xlapatch.repo.objects import Repo
from xlapatch.series.load import Series
from xlapatch.series.prepare import DoesNotCarry, prepare
from xlapatch.series.rewrite import prose_of
from xlapatch.system.folder import read_file
from xlapatch.system.lock import locked
from xlapatch.system.text import decode
from xlapatch.system.transaction import Transaction, Write
from xlapatch.system.trees import SYMLINK, File, FileChange

SNIPPET_FILE = "xla.bzl"
# For each rule: what names XLA, what lists the patches, and what gives the strip level. tf_http_archive strips 1.
RULES = {
    "http_archive": ("name", "patches", '    patch_args = ["-p1"],\n'),
    "tf_http_archive": ("name", "patch_file", ""),
    "archive_override": ("module_name", "patches", "    patch_strip = 1,\n"),
}
_SERIES_FILE = "series"
_MBOX_FILE = "series.mbox"
_SNIPPET_MARK = b"# Written by `xlapatch export`."
_MARKS = {_MBOX_FILE: b"\nX-Xlapatch-Name: ", SNIPPET_FILE: _SNIPPET_MARK}
_PATCH_NAME = re.compile(r"\d{4,}-[\w.+-]+\.patch")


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


@dataclass(frozen=True)
class Export:
    out: Path
    outcomes: Sequence[CarriedPatch]
    files: Sequence[str]
    """There are none when the series does not carry."""
    stale: Sequence[str]
    only_checked: bool


def export_series(series: Series, request: ExportRequest, tell: Callable[[str], None]) -> Export:
    """Write the export; or, with `only_check`, find the files of an earlier one that are out of date."""
    out, xla = request.out, series.manifest.xla
    try:
        with open_checkout(request.xla, tell, may_fetch=request.fetch) as checkout:
            revisions, outcomes, _ = prepare(
                series, checkout, request.objects, accept_review=request.accept_review, purpose="export"
            )
    except DoesNotCarry as error:
        return Export(out, error.application.outcomes, [], [], request.only_check)
    if request.format == "bazel":
        package = _package_for(out, request.package)
        files = _bazel_files(outcomes, xla.url, revisions.commit or xla.base, request.rule, package)
    else:
        files = _mbox_files(outcomes) if request.format == "mbox" else _quilt_files(outcomes)
    if request.only_check:
        return Export(out, outcomes, list(files), sorted(_differences(out, files)), only_checked=True)
    _write_export(series, out, files)
    if request.format == "bazel" and not any((out / name).exists() for name in BUILD_FILES):
        (out / "BUILD").touch()  # A label needs a BUILD file, though an empty one will do.
    return Export(out, outcomes, list(files), [], only_checked=False)


def _quilt_files(outcomes: Sequence[CarriedPatch]) -> dict[str, bytes]:
    """Make the numbered patch files, and then the `series` file that lists them."""
    files = {}
    for number, outcome in enumerate((outcome for outcome in outcomes if outcome.change), 1):
        files[f"{number:04}-{outcome.entry.name}.patch"] = _prose(outcome) + write_diff(outcome.change)
    return files | {_SERIES_FILE: "".join(f"{name}\n" for name in files).encode()}


def _prose(outcome: CarriedPatch) -> bytes:
    prose = prose_of(outcome.written.patch) if outcome.written else b""
    return quoted(prose if prose.strip() else outcome.entry.reason.encode(errors="replace") + b"\n\n", is_mail=True)


def _mbox_files(outcomes: Sequence[CarriedPatch]) -> dict[str, bytes]:
    mails = (write_mail(_origin(it)) + write_diff(it.change) + b"\n" for it in outcomes if it.change)
    return {_MBOX_FILE: b"".join(mails)}


def _origin(outcome: CarriedPatch) -> Origin:
    """Make a mail's headers. `git am` wants an author and a subject, which default to xlapatch and the reason."""
    origin = origin_of(outcome.written.patch) if outcome.written else Origin()
    origin = origin if origin.address else replace(origin, author=origin.author or OWN_NAME, address=OWN_ADDRESS)
    return replace(origin, subject=origin.subject or outcome.entry.reason, name=outcome.entry.name)


def _bazel_files(outcomes: Sequence[CarriedPatch], url: str, base: str, rule: str, package: str) -> dict[str, bytes]:
    """Make the quilt files and the rule that lists them. Refuses whatever Bazel's patcher would get wrong."""
    hint = "Export with --format quilt, and have the rule apply it with GNU patch or git; or change the patch."
    Refused.raise_for(
        [
            Problem(f"Bazel's patcher {trouble}, as {outcome.entry.name} does", hint, file.new_path)
            for outcome in outcomes
            for file in outcome.change
            for trouble in _troubles(file)
        ]
    )
    files = _quilt_files(outcomes)
    labels = [f"{package}:{name}" for name in files if name != _SERIES_FILE]
    return files | {SNIPPET_FILE: _SNIPPET_MARK + _snippet(url, base, rule, labels).encode()}


def _troubles(file: FileChange) -> Iterator[str]:
    sides = [side for side in (file.old, file.new) if side]
    if any(side.mode == SYMLINK for side in sides):
        yield "cannot change a symbolic link"
    elif any(side.binary for side in sides):
        yield "cannot change a binary file"
    elif any(not side.data for side in sides):
        yield "cannot make or change an empty file"
    elif any(b"\r" in side.data for side in sides):
        yield "drops the carriage returns when it changes a file that has them"
    elif any(not side.data.endswith(b"\n") for side in sides):
        yield "adds a final newline when it changes a file without one"
    elif any(side.data.decode(errors="ignore").encode() != side.data for side in sides):
        yield "garbles a file that is not UTF-8 when it changes it"
    if any(" " in path or quote(path).startswith(b'"') for path in (file.old_path, file.new_path)):
        yield "cannot read a path with a space or an unusual character"


def _snippet(url: str, base: str, rule: str, labels: Sequence[str]) -> str:
    name_key, list_key, strip = RULES[rule]
    project = remote.web_page(url) or remote.public(url).removesuffix(".git")
    archive = json.dumps(f"{project}/archive/{base}.tar.gz")
    listing = "".join(f"        {json.dumps(label)},\n" for label in labels)
    return (
        " Copy this rule, or just its patches, to where you fetch XLA.\n"
        "# Add the archive's checksum, which Bazel prints when it first downloads it.\n"
        f'{rule}(\n    {name_key} = "xla",\n'
        f"    urls = {f'tf_mirror_urls({archive})' if rule == 'tf_http_archive' else f'[{archive}]'},\n"
        f"    strip_prefix = {json.dumps(project.rpartition('/')[2] + '-' + base)},\n"
        f"    {list_key} = [\n{listing}    ],\n{strip})\n"
    )


def _package_for(folder: Path, given: str | None) -> str:
    """The label of the package that the patches will be in: by default, their folder's."""
    folder = folder.resolve()
    inside = str(folder.relative_to(workspace_root(folder / SNIPPET_FILE) or folder))
    package = given or f"//{'' if inside == '.' else inside}"
    if not re.fullmatch(r"(@@?[\w.+~-]*)?//[\w./+-]*", package):
        raise BadInput(f"'{package}' is not the label of a package", "Pass --package, as in //third_party/xla.")
    return package


def _differences(folder: Path, files: dict[str, bytes]) -> dict[str, File | None]:
    """What must be written or deleted for `folder` to hold this export, and nothing of an earlier one."""
    wanted = dict.fromkeys(_earlier(folder)) | {name: File(data) for name, data in files.items()}
    present = {name: read_file(folder / name) for name in wanted}
    return {name: file for name, file in wanted.items() if _content(present[name]) != _content(file)}


def _content(file: File | None) -> bytes | None:
    return file.data if file else None


def _earlier(folder: Path) -> Iterator[str]:
    """The files that an earlier export wrote."""
    if listing := read_file(folder / _SERIES_FILE):
        names = decode(listing.data, "replace").split()
        if all(map(_PATCH_NAME.fullmatch, names)):
            yield from (*names, _SERIES_FILE)
    for name, mark in _MARKS.items():
        if (file := read_file(folder / name)) and (mark in file.data or not file.data):
            yield name


def _write_export(series: Series, folder: Path, files: dict[str, bytes]) -> None:
    """Replace an earlier export in `folder`, all or nothing. Files that no export wrote are never touched."""
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, lambda message: None):
        transaction = Transaction(folder.resolve())
        transaction.recover()
        earlier, changes = set(_earlier(folder)), _differences(folder, files)
        foreign = {name for name in changes if name not in earlier and read_file(folder / name)}
        sources = {(series.manifest.folder / it.file).resolve() for it in series.manifest.patches if it.file}
        foreign.update(name for name in {*files, *earlier} if (folder / name).resolve() in sources)
        hint = "Export to another folder, or move that file away."
        Refused.raise_for([Problem("is not from an earlier export", hint, str(folder / it)) for it in sorted(foreign)])
        transaction.commit({name: Write(file) for name, file in changes.items()})
