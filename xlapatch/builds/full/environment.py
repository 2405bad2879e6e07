"""Installs a full build's wheels with pip, and imports them."""

from dataclasses import dataclass
from pathlib import Path

from xlapatch.builds import installed
from xlapatch.builds.built import Built
from xlapatch.builds.python import Python, install_step, make_environment
from xlapatch.builds.toolchain.index import pip_command
from xlapatch.errors import Refused, Unavailable

_IMPORT = "import importlib.metadata, jax, jaxlib; print(importlib.metadata.version('jaxlib'))"


@dataclass(frozen=True)
class FullEnvironment:
    folder: Path
    built: Built
    python: Python

    def is_whole(self) -> bool:
        return installed.of_python(self.folder) is not None

    def fill(self) -> None:
        record, inside = self.built.record, self.folder / "bin" / "python"
        wheels = [str(self.built.folder.absolute() / wheel.file) + _extra(wheel.package) for wheel in record.wheels]
        make_environment(self.python, self.folder)
        install_step(
            pip_command("install", *wheels, python=inside),
            Unavailable,
            "pip cannot install the wheels and what they need",
        )
        found = install_step([inside, "-I", "-c", _IMPORT], Refused, "the wheels install, but cannot be imported")
        if record.version not in found:
            raise Refused(f"pip installed jaxlib {' '.join(found[-1:])}, not {record.version}", "Check pip's settings.")


def _extra(package: str) -> str:
    """CUDA's libraries come as wheels too."""
    return "[with-cuda]" if package.startswith("jax_cuda") and package.endswith("_plugin") else ""
