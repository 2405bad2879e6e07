"""A finished build: the record of what it was made from, and its folder. docs/build.md gives the format.

The record is written last, so a folder without one holds no build.
"""

import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path

from xlapatch.builds.failure import Failure
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.errors import Problem, Refused, Unavailable
from xlapatch.system.folder import replace_file
from xlapatch.system.store import Format

FILE_NAME = "build.json"
LOCAL_PREFIX = "+xp."
QUICK_PACKAGE = "xlapatch_quick"
_WHEEL_NAME = re.compile(r"\w[\w.+!-]*\.whl")
_FINGERPRINT_DIGITS = 12
LOG_NAME = "build.log"
INCOMING = "incoming"
_HEADING = "# xlapatch build "


class Kind(StrEnum):
    FULL = "full"
    QUICK = "quick"


@dataclass(frozen=True)
class BuiltSource:
    url: str
    commit: str | None
    """None for a folder with no history."""
    edits: tuple[str, ...]
    """The files that differ from the commit by more than the patches."""


@dataclass(frozen=True)
class BuiltPatch:
    name: str
    verdict: str
    sha256: str

    @classmethod
    def of(cls, outcome: CarriedPatch) -> "BuiltPatch":
        raw = b""
        if outcome.written:
            raw = outcome.written.patch.raw
        return cls(outcome.entry.name, outcome.verdict.value, hashlib.sha256(raw).hexdigest())


@dataclass(frozen=True)
class LeftOut:
    """A file, or a whole patch of JAX's, that a quick build does not hold."""

    path: str | None
    patches: tuple[str, ...]
    why: str


@dataclass(frozen=True)
class BuildOptions:
    backend: str
    python: str
    """As build.py spells it: 3.12, or 3.14-ft."""
    platform: str
    build: tuple[str, ...]
    bazel: tuple[str, ...]
    """Without credentials."""


@dataclass(frozen=True)
class BuiltWheel:
    file: str
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "BuiltWheel":
        with path.open("rb") as stream:
            return cls(path.name, hashlib.file_digest(stream, "sha256").hexdigest())

    @property
    def package(self) -> str:
        return self.file.partition("-")[0]


@dataclass(frozen=True)
class Record:
    fingerprint: str
    version: str
    base: str
    pin: str
    """The XLA commit that this JAX pins."""
    xla: BuiltSource
    jax: BuiltSource
    jax_patches: tuple[BuiltPatch, ...]
    patches: tuple[BuiltPatch, ...]
    options: BuildOptions
    wheels: tuple[BuiltWheel, ...] = ()
    bazel_version: str | None = None
    finished: str | None = None
    seconds: float | None = None
    kind: Kind = Kind.FULL
    """The fields below are a quick build's."""
    tensorflow: str | None = None
    """The name of the wheel that the plugin runs on."""
    libraries: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each of that wheel's libraries."""
    changed: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each compiled file, the functions and variables whose code differs from stock."""
    left_out: tuple[LeftOut, ...] = ()
    idle: tuple[str, ...] = ()
    """The changed C++ files that change no compiled code."""
    distance: int = 0
    """How many commits `xla.commit` is after `base`. It is negative for an earlier one."""
    cuda: int = 12
    """The release of CUDA that the wheel was compiled with."""


_REMEDY = "Run `xlapatch build` with --rebuild, or with --install for an environment. If it is a copy, copy it again."
_FORMAT = Format(Record, damage="is damaged, or is not the record of a build", remedy=_REMEDY)


def fingerprint_of(*inputs: object) -> str:
    digits = hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:_FINGERPRINT_DIGITS]
    # A local version that is all digits is read as a number, and loses its leading zeros.
    if digits.isdecimal():
        return f"f{digits[1:]}"
    return digits


def distance_text(distance: int) -> str:
    if not distance:
        return "the base"
    commits = f"{abs(distance):,} commits"
    if abs(distance) == 1:
        commits = "1 commit"
    if distance > 0:
        return f"{commits} after the base"
    return f"{commits} before the base"


def unpatched_twin(record: Record) -> Record:
    """The record of the plugin that a quick build links without any patch, as a baseline."""
    fingerprint, version = f"{record.fingerprint}unpatched", f"{record.version}.unpatched"
    return replace(record, fingerprint=fingerprint, version=version, jax_patches=(), patches=(), changed={}, idle=())


def write_record(record: Record, path: Path) -> None:
    """The record appears whole or not at all, so it marks the files beside it as complete."""
    _FORMAT.write(path, record)


def read_record(path: Path) -> Record | None:
    record = _FORMAT.read(path)
    if not record:
        return None
    names = [wheel.file for wheel in record.wheels]
    if not (names and all(map(_WHEEL_NAME.fullmatch, names)) and record.fingerprint.isalnum()):
        raise _FORMAT.damaged(path)
    return record


def recall_record(path: Path) -> Record | None:
    """Read a record that is about to be replaced anyway. One that is damaged counts as absent."""
    try:
        return read_record(path)
    except Unavailable:
        return None


def damage_in(folder: Path, record: Record) -> list[Problem]:
    """The wheels that are not as the record says."""
    hint = "Copy the folder again, or build again."
    problems = []
    for wheel in record.wheels:
        path = folder / wheel.file
        if not path.is_file():
            problems.append(Problem("is missing", hint, str(path)))
        elif BuiltWheel.of(path) != wheel:
            problems.append(Problem("does not have the SHA-256 in the record", hint, str(path)))
    return problems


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
