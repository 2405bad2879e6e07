"""Installs a quick build, in about the time that JAX takes to start.

The environment holds only the plugin. It borrows stock JAX, and all else, from the Python that it is made from. What
that Python lacks is installed once, in folders that all quick builds share.
"""

import contextlib
import json
import os
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

from xlapatch.builds import installed
from xlapatch.builds.built import QUICK_PACKAGE, Built, Record, unpatched_twin, write_record
from xlapatch.builds.python import Python, install_step, make_environment
from xlapatch.builds.quick import guest, jax_release, link
from xlapatch.builds.quick.guest.plugin import LIBRARIES
from xlapatch.builds.toolchain import wheel
from xlapatch.errors import Unavailable

_GPU_DEVICES = ("/dev/nvidiactl", "/dev/dxg")
_SCHEDULERS = ("sbatch", "qsub", "bsub")
_RUN = "import jax; assert jax.jit(lambda x: x + 1)(1) == 2"


@dataclass(frozen=True)
class QuickEnvironment:
    folder: Path
    built: Built
    python: Python
    source: wheel.WheelSource | None

    def is_whole(self) -> bool:
        package = installed.quick_package(self.folder)
        with contextlib.suppress(OSError, ValueError, LookupError):
            if package and all((package / LIBRARIES / name).is_file() for name in self.built.record.libraries):
                folders = json.loads((package / guest.INSTALLATION).read_bytes())["packages"]
                return bool(folders == self._package_folders() and all(map(os.path.isdir, folders)))
        return False

    def fill(self) -> None:
        record = self.built.record
        twin = unpatched_twin(record)
        libraries = self._libraries()
        for requirements in self._lacking():
            jax_release.install_shared(requirements, self.python)
        self._make(self.folder, link.PATCHED, record, libraries)
        self._make(self.folder / guest.UNPATCHED, guest.UNPATCHED, twin, libraries)
        write_record(twin, self.folder / guest.UNPATCHED / installed.RECORD_NAME)
        install_step([self.folder / "bin/python", "-I", "-c", _RUN], Unavailable, "JAX does not run on the plugin")

    def _libraries(self) -> list[Path]:
        record = self.built.record
        found = wheel.obtain(self.source or wheel.locate(record.tensorflow or "", self.built.folder))
        if found.checksums() != record.libraries:
            hint = f"Pass --wheel with the very file that it was built on, of {record.tensorflow}."
            raise Unavailable(f"the libraries of {found.name} are not those that the plugin was linked with", hint)
        return found.libraries

    def _lacking(self) -> list[list[str]]:
        """List the groups of requirements that the Python does not meet."""
        record = self.built.record
        has = self.python.packages
        release = record.version.partition("+")[0]
        lacking = []
        if not has.get("jax") == has.get("jaxlib") == release:
            lacking.append(jax_release.requirements_of(release))
        if record.options.backend == "cuda":
            kernels = f"jax-cuda{record.cuda}-plugin"
            assembler = f"nvidia-cuda-nvcc-cu{record.cuda}"  # Its ptxas and libdevice are all that compiling needs.
            if _may_run_on_gpus() and has.get(kernels) != release:
                lacking.append([f"{kernels}[with-cuda]=={release}"])
            elif assembler not in has:
                lacking.append([assembler])
        return lacking

    def _package_folders(self) -> list[str]:
        shared = [str(jax_release.shared_folder(requirements, self.python)) for requirements in self._lacking()]
        return shared + self.python.site_folders

    def _make(self, folder: Path, plugin: str, record: Record, libraries: list[Path]) -> None:
        make_environment(self.python, folder)
        site = next(folder.glob("lib/python*/site-packages"))
        with zipfile.ZipFile(self.built.folder / record.wheels[0].file) as archive:
            archive.extractall(site)
        package = site / QUICK_PACKAGE
        (package / LIBRARIES).mkdir()
        for library in libraries:
            try:  # A hard link keeps the library when the cache drops its wheel.
                (package / LIBRARIES / library.name).hardlink_to(library.resolve())
            except OSError:
                (package / LIBRARIES / library.name).symlink_to(library)
        installation = {"plugin": plugin, "version": record.version, "packages": self._package_folders()}
        (package / guest.INSTALLATION).write_text(json.dumps(installation))


def _may_run_on_gpus() -> bool:
    """A cluster's login node has no GPU, but installs for nodes that have one and may have no network."""
    return any(map(os.path.exists, _GPU_DEVICES)) or any(map(shutil.which, _SCHEDULERS))
