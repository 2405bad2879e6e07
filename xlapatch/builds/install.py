"""Puts a build into a virtual environment of its own."""

import shutil
from fnmatch import fnmatch
from pathlib import Path

from xlapatch.builds import disk, installed
from xlapatch.builds.built import Built, Kind, recall_record, write_record
from xlapatch.builds.python import Python, install_step, make_environment
from xlapatch.builds.quick.environment import QuickEnvironment
from xlapatch.builds.toolchain.index import pip_command
from xlapatch.builds.toolchain.wheel import WheelSource
from xlapatch.errors import Refused, Unavailable
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import locked
from xlapatch.system.remarks import tell

_IMPORT = "import importlib.metadata, jax, jaxlib; print(importlib.metadata.version('jaxlib'))"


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
    with locked(CacheFolder.ENVIRONMENTS.made()):
        quick = None
        if record.kind is Kind.QUICK:
            quick = QuickEnvironment(folder, built, python, wheel)
        marker = folder / installed.RECORD_NAME
        was_installed = recall_record(marker) == record and (folder / "bin/python").exists()
        if was_installed and (quick.is_whole() if quick else installed.of_python(folder)):
            folder.touch()
            return folder
        tell(f"Installing {record.version} into {folder}.")
        shutil.rmtree(folder, ignore_errors=True)
        try:
            if quick:
                quick.fill()
            else:
                _install_wheels(built, python, folder)
            write_record(record, marker)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        disk.prune_environments()
    return folder


def _machine(platform: str) -> tuple[str, str]:
    """Return the system and the processor. On macOS a version stands between them, and pip judges that."""
    return platform.partition("-")[0], platform.rpartition("-")[2]


def _install_wheels(built: Built, python: Python, folder: Path) -> None:
    """Install a full build's wheels with pip, and import them."""
    record, inside = built.record, folder / "bin/python"
    wheels = []
    for wheel in record.wheels:
        requirement = str(built.folder.absolute() / wheel.file)
        if fnmatch(wheel.package, "jax_cuda*_plugin"):  # CUDA's libraries come as wheels too.
            requirement += "[with-cuda]"
        wheels.append(requirement)
    make_environment(python, folder)
    command = pip_command("install", *wheels, python=inside)
    install_step(command, Unavailable, "pip cannot install the wheels and what they need")
    found = install_step([inside, "-I", "-c", _IMPORT], Refused, "the wheels install, but cannot be imported")
    if record.version not in found:
        raise Refused(f"pip installed jaxlib {' '.join(found[-1:])}, not {record.version}", "Check pip's settings.")
