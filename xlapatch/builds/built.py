"""A finished build in its folder. The record is written last, so a folder without one holds no build."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from xlapatch.builds.failure import Failure
from xlapatch.builds.record import FILE_NAME, Record, damage_in, read_record, recall_record, write_record
from xlapatch.errors import Refused, Unavailable
from xlapatch.system.folder import replace_file

LOG_NAME = "build.log"
INCOMING = "incoming"
_HEADING = "# xlapatch build "


@dataclass(frozen=True)
class Built:
    folder: Path
    record: Record
    cached: bool = False
    failure: Failure | None = None


def find(folder: Path) -> Built | None:
    """Return the build that was made in `folder` before, if it is whole."""
    record = read_record(folder / FILE_NAME)
    return Built(folder, record, cached=True) if record and not damage_in(folder, record) else None


def log_heading(record: Record) -> str:
    """Return the first line of a build's log, by which a copy of it is known as xlapatch's."""
    return f"{_HEADING}{record.version}"


def read_copy(folder: Path) -> Built:
    """A build that `--out` wrote, perhaps on another machine."""
    record = read_record(folder / FILE_NAME)
    if not record:
        raise Unavailable(f"there is no {FILE_NAME} in {folder}", "Give a folder that `xlapatch build --out` wrote.")
    Unavailable.raise_for(damage_in(folder, record))
    return Built(folder, record, cached=True)


@contextmanager
def incoming(folder: Path) -> Iterator[Path]:
    """An empty folder inside `folder`, where wheels lie until they are published."""
    path = folder / INCOMING
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir()
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def publish(record: Record, source: Path, folder: Path, started: float) -> Built:
    """Move the record's wheels from `source` into `folder`. `started` is when the build began, by `time.monotonic`."""
    now = datetime.now(UTC).isoformat(timespec="seconds")
    record = replace(record, finished=now, seconds=round(time.monotonic() - started, 1))
    (folder / FILE_NAME).unlink(missing_ok=True)
    for wheel in record.wheels:
        (source / wheel.file).replace(folder / wheel.file)
    write_record(record, folder / FILE_NAME)
    return Built(folder, record)


def prepare_out(out: Path) -> None:
    """Make the folder for a copy of a build, and refuse it if the copy would replace a file of the user's."""
    out.mkdir(parents=True, exist_ok=True)
    record, log, hint = out / FILE_NAME, out / LOG_NAME, "Give --out another folder, or move that file away."
    if recall_record(record):
        return
    if os.path.lexists(record):
        raise Refused("is not the record of a build, and would be replaced", hint, str(record))
    if os.path.lexists(log) and not (log.is_file() and log.read_bytes().startswith(_HEADING.encode())):
        raise Refused("is not the log of a build, and would be replaced", hint, str(log))


def copy_out(built: Built, out: Path) -> None:
    """Copy the log, and after a success the wheels and then the record, to a folder that `prepare_out` accepted."""
    if out.samefile(built.folder):
        return
    (out / FILE_NAME).unlink(missing_ok=True)  # No earlier build's record may pass for this one.
    if (log := built.folder / LOG_NAME).is_file():
        replace_file(out / LOG_NAME, log.read_bytes())
    if not built.failure:
        for wheel in built.record.wheels:
            (out / wheel.file).unlink(missing_ok=True)  # Bazel's outputs are read-only.
            shutil.copyfile(built.folder / wheel.file, out / wheel.file)
        write_record(built.record, out / FILE_NAME)
