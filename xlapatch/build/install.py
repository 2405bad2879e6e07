"""Puts a build into a virtual environment of its own, and imports it there."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from xlapatch import processes
from xlapatch.build import installed, places, tools
from xlapatch.build.record import FILE_NAME, Record, damage_in, read_record, write_record
from xlapatch.build.secrets import Redactor
from xlapatch.disk.lock import locked
from xlapatch.errors import Refused, Unavailable, XlapatchError

_IMPORT = "import importlib.metadata, jax, jaxlib; print(importlib.metadata.version('jaxlib'))"
_TAIL = 8


def read_build(folder: Path) -> Record:
    """A build that `--out` wrote, perhaps on another machine."""
    record = read_record(folder / FILE_NAME)
    if not record:
        raise Unavailable(f"there is no {FILE_NAME} in {folder}", "Give a folder that `xlapatch build --out` wrote.")
    Unavailable.raise_for(damage_in(folder, record))
    return record


def install(folder: Path, record: Record, python: tools.Python, tell: Callable[[str], None]) -> Path:
    """Returns the environment. Its copy of the record is written last, and marks it as complete."""
    if python.version != record.options.python:
        hint = f"Pass --python with a Python {record.options.python}."
        raise Unavailable(f"the wheels are for Python {record.options.python}, not {python.version}", hint)
    environment = places.environment_folder(record.fingerprint)
    environment.parent.mkdir(parents=True, exist_ok=True)
    with locked(environment.parent, tell):
        marker = environment / installed.RECORD_NAME
        if read_record(marker) == record and (environment / "bin/python").exists() and installed.of_python(environment):
            return environment
        tools.require_environments(python)
        tell(f"Installing {record.version} into {environment}.")
        shutil.rmtree(environment, ignore_errors=True)
        try:
            _fill(environment, folder.absolute(), record, python)
            write_record(record, marker)
        except BaseException:
            shutil.rmtree(environment, ignore_errors=True)
            raise
    return environment


def _fill(environment: Path, folder: Path, record: Record, python: tools.Python) -> None:
    inside = environment / "bin" / "python"
    wheels = [str(folder / wheel.file) + _extra(wheel.package) for wheel in record.wheels]
    _step([python.path, "-I", "-m", "venv", environment], Unavailable, "cannot make a virtual environment")
    pip = ("-I", "-m", "pip", "install", "--no-input", "--disable-pip-version-check")
    _step([inside, *pip, *wheels], Unavailable, "pip cannot install the wheels and what they need")
    found = _step([inside, "-I", "-c", _IMPORT], Refused, "the wheels install, but cannot be imported")
    if record.version not in found:
        raise Refused(f"pip installed jaxlib {' '.join(found[-1:])}, not {record.version}", "Check pip's settings.")


def _extra(package: str) -> str:
    """CUDA's libraries come as wheels too."""
    return "[with-cuda]" if package.startswith("jax_cuda") and package.endswith("_plugin") else ""


def _step(command: Sequence[str | Path], error: type[XlapatchError], message: str) -> list[str]:
    lines: list[str] = []
    if processes.run(command, lines.append, env={**os.environ, "JAX_PLATFORMS": "cpu"}) != 0:
        tail = Redactor(())("\n".join(lines[-_TAIL:]))
        raise error(f"{message}:\n{tail}", "The wheels are kept. Fix that, then run the command again.")
    return lines
