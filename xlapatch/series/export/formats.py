"""Writes a series, as it is at its base, in forms that other tools apply.

Every form has full context: a hunk without it is misplaced by git and Bazel alike.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.diffs.mail import Origin, origin_of, quoted, write_mail
from xlapatch.diffs.write import write_diff
from xlapatch.errors import Problem, Refused
from xlapatch.repo.commits import OWN_ADDRESS, OWN_NAME
from xlapatch.series.load import Series
from xlapatch.series.rewrite import prose_of
from xlapatch.system.folder import read_file
from xlapatch.system.lock import locked
from xlapatch.system.transaction import Transaction, Write
from xlapatch.system.trees import File

SERIES_FILE = "series"
MBOX_FILE = "series.mbox"
SNIPPET_FILE = "xla.bzl"
SNIPPET_MARK = b"# Written by `xlapatch export`."
_OWN_NAME = re.compile(r"\d{4,}-[\w.+-]+\.patch")
_MARKS = {MBOX_FILE: b"\nX-Xlapatch-Name: ", SNIPPET_FILE: SNIPPET_MARK}


def quilt_files(outcomes: Sequence[CarriedPatch]) -> dict[str, bytes]:
    """The patches, and then the `series` file."""
    files = {}
    for number, outcome in enumerate((outcome for outcome in outcomes if outcome.change), 1):
        files[f"{number:04}-{outcome.entry.name}.patch"] = _prose(outcome) + write_diff(outcome.change)
    return files | {SERIES_FILE: "".join(f"{name}\n" for name in files).encode()}


def _prose(outcome: CarriedPatch) -> bytes:
    prose = prose_of(outcome.written.patch) if outcome.written else b""
    return quoted(prose if prose.strip() else outcome.entry.reason.encode(errors="replace") + b"\n\n", is_mail=True)


def mbox_files(outcomes: Sequence[CarriedPatch]) -> dict[str, bytes]:
    mails = (
        write_mail(_origin(outcome)) + write_diff(outcome.change) + b"\n" for outcome in outcomes if outcome.change
    )
    return {MBOX_FILE: b"".join(mails)}


def _origin(outcome: CarriedPatch) -> Origin:
    """`git am` wants an author and a subject, so a patch without them gets xlapatch and its reason."""
    origin = origin_of(outcome.written.patch) if outcome.written else Origin()
    origin = origin if origin.address else replace(origin, author=origin.author or OWN_NAME, address=OWN_ADDRESS)
    return replace(origin, subject=origin.subject or outcome.entry.reason, name=outcome.entry.name)


def differences(folder: Path, files: dict[str, bytes]) -> dict[str, File | None]:
    """What must be written or deleted for `folder` to hold this export, and nothing of an earlier one."""
    wanted = dict.fromkeys(_earlier(folder)) | {name: File(data) for name, data in files.items()}
    present = {name: read_file(folder / name) for name in wanted}
    return {name: file for name, file in wanted.items() if _content(present[name]) != _content(file)}


def _content(file: File | None) -> bytes | None:
    return file.data if file else None


def _earlier(folder: Path) -> Iterator[str]:
    """The files that an earlier export wrote."""
    if listing := read_file(folder / SERIES_FILE):
        names = listing.data.decode(errors="replace").split()
        yield from (*names, SERIES_FILE) if all(map(_OWN_NAME.fullmatch, names)) else ()
    for name, mark in _MARKS.items():
        if (file := read_file(folder / name)) and (mark in file.data or not file.data):
            yield name


def write_export(series: Series, folder: Path, files: dict[str, bytes]) -> None:
    """Replace an earlier export in `folder`, all or nothing. Files that no export wrote are never touched."""
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, lambda message: None):
        transaction = Transaction(folder.resolve())
        transaction.recover()
        earlier, changes = set(_earlier(folder)), differences(folder, files)
        foreign = {name for name in changes if name not in earlier and read_file(folder / name)}
        sources = {(series.manifest.folder / it.file).resolve() for it in series.manifest.patches if it.file}
        foreign.update(name for name in {*files, *earlier} if (folder / name).resolve() in sources)
        hint = "Export to another folder, or move that file away."
        Refused.raise_for([Problem("is not from an earlier export", hint, str(folder / it)) for it in sorted(foreign)])
        transaction.commit({name: Write(file) for name, file in changes.items()})
