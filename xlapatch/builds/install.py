"""Puts a build into a virtual environment of its own."""

import shutil
from pathlib import Path

from xlapatch.builds import disk, installed
from xlapatch.builds.built import Built
from xlapatch.builds.full.environment import FullEnvironment
from xlapatch.builds.python import Python
from xlapatch.builds.quick.environment import QuickEnvironment
from xlapatch.builds.record import Kind, recall_record, write_record
from xlapatch.builds.toolchain.wheel import WheelSource
from xlapatch.errors import Unavailable
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import locked
from xlapatch.system.remarks import tell


def install(built: Built, python: Python, wheel: WheelSource | None = None) -> Path:
    """Return the environment. Its copy of the record is written last, and marks it as complete.

    `wheel` is where a quick build's TensorFlow wheel is, if the name in its record does not tell.
    """
    record = built.record
    if python.version != record.options.python:
        hint = f"Pass --python with a Python {record.options.python}."
        raise Unavailable(f"the wheels are for Python {record.options.python}, not {python.version}", hint)
    if _machine(python.platform) != _machine(record.options.platform):
        hint = "Install them on such a machine, or build them here."
        raise Unavailable(f"the wheels are for {record.options.platform}, and this is {python.platform}", hint)
    folder = CacheFolder.ENVIRONMENTS.path / record.fingerprint
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.parent):
        is_quick = record.kind is Kind.QUICK
        environment = (
            QuickEnvironment(folder, built, python, wheel) if is_quick else FullEnvironment(folder, built, python)
        )
        marker = folder / installed.RECORD_NAME
        if recall_record(marker) == record and (folder / "bin/python").exists() and environment.is_whole():
            folder.touch()
            return folder
        tell(f"Installing {record.version} into {folder}.")
        shutil.rmtree(folder, ignore_errors=True)
        try:
            environment.fill()
            write_record(record, marker)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        disk.prune_environments()
    return folder


def _machine(platform: str) -> tuple[str, str]:
    """Return the system and the processor. On macOS a version stands between them, and pip judges that."""
    return platform.partition("-")[0], platform.rpartition("-")[2]
