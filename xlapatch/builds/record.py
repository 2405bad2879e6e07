"""What a build was made from, and what it made. docs/build.md gives the format."""

import hashlib
import json
import re
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.errors import Problem, Unavailable
from xlapatch.system.store import Format

FILE_NAME = "build.json"
LOCAL_PREFIX = "+xp."
QUICK_PACKAGE = "xlapatch_quick"
_WHEEL_NAME = re.compile(r"\w[\w.+!-]*\.whl")
_FINGERPRINT_DIGITS = 12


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
