"""Writes a series, as it is at its base, in forms that other tools apply."""

import re
from collections.abc import Sequence
from pathlib import Path

from xlapatch.carry.verdicts import Outcome
from xlapatch.diffs.write import write_diff
from xlapatch.disk.folder import read_file
from xlapatch.disk.lock import locked
from xlapatch.disk.transaction import Transaction, Write
from xlapatch.errors import Problem, Refused
from xlapatch.series.load import Series
from xlapatch.series.rewrite import prose_of
from xlapatch.trees import File

SERIES_FILE = "series"
_OWN_NAME = re.compile(r"\d{4,}-[\w.+-]+\.patch")
# Lines of prose that git, quilt or patch would read as the start of a diff.
_DIFF_LIKE = re.compile(rb"^(?=diff |--- |\+\+\+ |\*\*\* |@@ |Index: |={20})", re.MULTILINE)


def quilt_files(outcomes: Sequence[Outcome]) -> dict[str, bytes]:
    """The `series` file and the patches, with full context: a hunk without it is misplaced by git and Bazel alike."""
    files = {}
    for number, outcome in enumerate((outcome for outcome in outcomes if outcome.change), 1):
        files[f"{number:04}-{outcome.entry.name}.patch"] = _prose(outcome) + write_diff(outcome.change)
    return files | {SERIES_FILE: "".join(f"{name}\n" for name in files).encode()}


def _prose(outcome: Outcome) -> bytes:
    prose = prose_of(outcome.written.patch) if outcome.written else b""
    return _DIFF_LIKE.sub(b"> ", prose if prose.strip() else outcome.entry.reason.encode(errors="replace") + b"\n\n")


def write_export(series: Series, folder: Path, files: dict[str, bytes]) -> None:
    """Replace an earlier export in `folder`, all or nothing. Files that no export wrote are never touched."""
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, lambda message: None):
        transaction = Transaction(folder.resolve())
        transaction.recover()
        listing = read_file(folder / SERIES_FILE)
        earlier = listing.data.decode(errors="replace").split() if listing else []
        foreign = [SERIES_FILE] if not all(map(_OWN_NAME.fullmatch, earlier)) else []
        foreign += [name for name in files if name not in (*earlier, SERIES_FILE) and (folder / name).exists()]
        sources = {(series.manifest.folder / it.file).resolve() for it in series.manifest.patches if it.file}
        foreign += [name for name in {*files, *earlier} if (folder / name).resolve() in sources]
        hint = "Export to another folder, or move that file away."
        Refused.raise_for(
            [Problem("is not from an earlier export", hint, str(folder / name)) for name in sorted(set(foreign))]
        )

        wanted = dict.fromkeys(earlier) | {name: File(data) for name, data in files.items()}
        transaction.commit({name: Write(file) for name, file in wanted.items() if read_file(folder / name) != file})
