"""Installs a quick build, in about the time that JAX takes to start.

The environment holds only the plugin. It borrows stock JAX, and all else, from the Python that it is made from. What
that Python lacks is installed once, in a folder that all quick builds share.
"""

import contextlib
import json
import os
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from xlapatch.builds import installed
from xlapatch.builds.built import Built
from xlapatch.builds.python import PIP_INSTALL, Python, install_step
from xlapatch.builds.quick import guest, link
from xlapatch.builds.quick.guest.plugin import LIBRARIES
from xlapatch.builds.record import QUICK_PACKAGE, Record, unpatched_twin, write_record
from xlapatch.builds.toolchain import wheel
from xlapatch.errors import Unavailable
from xlapatch.system import cache, processes
from xlapatch.system.cache import CacheFolder
from xlapatch.system.remarks import tell

_NVIDIA_DRIVER = Path("/dev/nvidiactl")
_RUN = "import jax; assert jax.jit(lambda x: x + 1)(1) == 2"
_LOAD = f"""\
import json, pathlib, sys
from {guest.__name__}.plugin import Plugin
Plugin(pathlib.Path.cwd(), json.loads(pathlib.Path("{guest.SETTINGS}").read_text()), "{link.PATCHED}")
"""


def require_loading(folder: Path, settings: Mapping[str, object]) -> None:
    """Load the plugin in `folder`, without JAX, and see that the wheel's calls come to it."""
    (folder / guest.SETTINGS).write_text(json.dumps(settings))
    code, lines = processes.capture([sys.executable, "-P", "-c", _LOAD], cwd=folder)
    if code != 0:
        cause = lines[-1] if code == 1 and lines else f"the process ended with status {code}: {' '.join(lines[-2:])}"
        raise Unavailable(f"the plugin does not load: {cause}", "Make a full build, without --quick.")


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
        record, twin = self.built.record, unpatched_twin(self.built.record)
        libraries = self._libraries()
        self._install_lacking()
        self._make(self.folder, link.PATCHED, record, libraries)
        self._make(self.folder / guest.UNPATCHED, guest.UNPATCHED, twin, libraries)
        write_record(twin, self.folder / guest.UNPATCHED / installed.RECORD_NAME)
        install_step([self.folder / "bin/python", "-I", "-c", _RUN], Unavailable, "JAX does not run on the plugin")

    def _libraries(self) -> list[Path]:
        record = self.built.record
        source = self.source or wheel.locate(record.tensorflow or "", self.built.folder, None)
        found = wheel.obtain(source)
        if found.checksums() != record.libraries:
            hint = f"Pass --wheel with the very file that it was built on, of {record.tensorflow}."
            raise Unavailable(f"the libraries of {found.name} are not those that the plugin was linked with", hint)
        return found.libraries

    def _lacking(self) -> list[str]:
        """The requirements that the Python does not meet."""
        record, has = self.built.record, self.python.packages
        version = record.version.partition("+")[0]
        lacking = [f"{name}=={version}" for name in ("jax", "jaxlib")]
        lacking = [] if has.get("jax") == has.get("jaxlib") == version else lacking
        if record.options.backend == "cuda" and has.get("jax-cuda12-plugin") != version and _NVIDIA_DRIVER.exists():
            lacking += [f"jax-cuda12-plugin[with-cuda]=={version}"]
        elif record.options.backend == "cuda" and "nvidia-cuda-nvcc-cu12" not in has:
            lacking += ["nvidia-cuda-nvcc-cu12"]  # It has ptxas and libdevice, which is all that compiling needs.
        return lacking

    def _package_folders(self) -> list[str]:
        shared = (
            [CacheFolder.PACKAGES.path / cache.key(self.python.version, lacking)]
            if (lacking := self._lacking())
            else []
        )
        return [*map(str, shared), *self.python.site_folders]

    def _install_lacking(self) -> None:
        if (lacking := self._lacking()) and not (shared := Path(self._package_folders()[0])).is_dir():
            tell(f"Installing {', '.join(lacking)} with pip. All quick builds share them, in {shared}.")
            shared.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".part-", dir=shared.parent) as scratch:
                pip = [sys.executable, "-P", "-m", "pip", f"--python={self.python.path}", *PIP_INSTALL]
                install_step([*pip, f"--target={scratch}/packages", *lacking], Unavailable, "pip cannot install them")
                Path(scratch, "packages").rename(shared)

    def _make(self, folder: Path, plugin: str, record: Record, libraries: list[Path]) -> None:
        command = [self.python.path, "-I", "-m", "venv", "--without-pip", str(folder)]
        install_step(command, Unavailable, "cannot make a virtual environment")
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
