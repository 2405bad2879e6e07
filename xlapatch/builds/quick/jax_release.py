"""Chooses the release of stock JAX that is to load the plugin.

jaxlib talks to the wheel through two interfaces. The wheel turns down a handler of a later FFI version than its own,
which would lose LAPACK and callbacks. Over PJRT, jaxlib accepts an older plugin for some weeks, so that version tells
how far apart the two are. Each side is asked for its versions: XLA by its headers, and jaxlib by running it.
"""

import bisect
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from xlapatch.builds.python import Python
from xlapatch.builds.toolchain import index
from xlapatch.errors import Unavailable
from xlapatch.system import cache, processes
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import drafting, replace_file
from xlapatch.system.remarks import tell
from xlapatch.system.trees import Tree

_OLDEST = Version("0.9")
_HEADERS = ("xla/pjrt/c/pjrt_c_api.h", "xla/ffi/api/c_api.h")
_ASK_JAXLIB = """\
import ctypes, os, pathlib, re, sys
sys.path[:0] = sys.argv[1:]
os.environ["ENABLE_PJRT_COMPATIBILITY"] = "false"  # jaxlib then turns down a table of version 0.0, and names its own.
from jaxlib import xla_client
table = (ctypes.c_size_t * 512)(4096)
wrap = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
capsule = wrap(("PyCapsule_New", ctypes.pythonapi))(table, b"pjrt_c_api", None)
xla_client.load_pjrt_plugin_with_c_api("trial", capsule)
try:
    xla_client.initialize_pjrt_plugin("trial")
except Exception as error:
    print("#define PJRT_API_MAJOR %s\\n#define PJRT_API_MINOR %s" % re.findall(r"(\\d+)\\.(\\d+)", str(error))[-1])
print(pathlib.Path(xla_client.__file__).with_name("include").joinpath("xla/ffi/api/c_api.h").read_text())
"""


@dataclass(frozen=True)
class Versions:
    """The major and the minor version of each interface."""

    pjrt: tuple[int, int]
    ffi: tuple[int, int]

    @classmethod
    def defined_in(cls, headers: str) -> "Versions | None":
        macros = {name: int(value) for name, value in re.findall(r"#define (\w+_API_M\w+) (\d+)", headers)}
        try:
            pjrt, ffi = ((macros[f"{name}_API_MAJOR"], macros[f"{name}_API_MINOR"]) for name in ("PJRT", "XLA_FFI"))
        except KeyError:
            return None
        return cls(pjrt, ffi)

    def __str__(self) -> str:
        return "PJRT {}.{} and FFI {}.{}".format(*self.pjrt, *self.ffi)

    def serves(self, jaxlib: "Versions") -> bool:
        return self.pjrt[0] == jaxlib.pjrt[0] and self.ffi[0] == jaxlib.ffi[0] and self.ffi >= jaxlib.ffi

    def is_older_than(self, jaxlib: "Versions") -> bool:
        return self.pjrt < jaxlib.pjrt or self.ffi < jaxlib.ffi


def choose(xla: Tree, python: Python, named: str | None, *, may_download: bool) -> tuple[str, str]:
    """Return a release for a wheel of `xla`, and why it was chosen.

    `named` is the release that goes with the series. The next choices are the one that is installed and the newest on
    the index, neither of which may be newer than the wheel.
    """
    wheel = Versions.defined_in("".join(file.data.decode() for path in _HEADERS if (file := xla.get(path))))
    if not wheel:
        raise Unavailable(f"this XLA gives no versions in {' and '.join(_HEADERS)}", "Make a full build.")
    if named and _can_keep(named, wheel, python, may_download=may_download):
        return named, "the series' own"
    installed = python.packages.get("jaxlib", "").partition("+")[0]
    if installed and not wheel.is_older_than(_versions_of(installed, python)):
        return installed, f"which is installed, and no newer than the wheel's {wheel}"
    answer = CacheFolder.ANSWERS.path / cache.key("jax", python.version, wheel)
    if not answer.is_file():
        if not may_download:
            return named or installed or "0", "until a real build has looked for one that the wheel can serve"
        replace_file(answer, _newest_for(wheel, python).encode())
    return answer.read_text(), f"the newest that the wheel's {wheel} can serve"


def _can_keep(release: str, wheel: Versions, python: Python, *, may_download: bool) -> bool:
    """A release that cannot be asked just now is trusted, since building does not need it."""
    if not may_download and not _answer_of(release).is_file() and python.packages.get("jaxlib") != release:
        return True
    try:
        versions = _versions_of(release, python)
    except Unavailable as error:
        if not error.problems[0].network:
            tell(f"JAX {release} cannot be had for Python {python.version}, so another is chosen.")
        return error.problems[0].network
    if not wheel.serves(versions):
        tell(f"JAX {release} has {versions}, and would lose LAPACK and callbacks on a wheel with {wheel}.")
    return wheel.serves(versions)


def _newest_for(wheel: Versions, python: Python) -> str:
    releases = [release for release in index.versions("jaxlib", python=python.path) if Version(release) >= _OLDEST]
    count = bisect.bisect_left(releases, True, key=lambda release: wheel.is_older_than(_versions_of(release, python)))
    if not count:
        message = f"every JAX for Python {python.version} is newer than the wheel, which has {wheel}"
        raise Unavailable(message, "Pass --python with an older Python, or move the series to a later XLA.")
    return releases[count - 1]


def _answer_of(release: str) -> Path:
    return CacheFolder.ANSWERS.path / f"jaxlib-{release}"


def _versions_of(release: str, python: Python) -> Versions:
    answer = _answer_of(release)
    if answer.is_file() and (versions := Versions.defined_in(answer.read_text())):
        return versions
    folders = python.site_folders
    if python.packages.get("jaxlib", "").partition("+")[0] != release:
        folders = [str(install_shared(requirements_of(release), python))]
    output = processes.capture([python.path, "-I", "-c", _ASK_JAXLIB, *folders], timeout=300)
    versions = Versions.defined_in(output.text)
    if not versions:
        message = f"jaxlib {release} does not tell its PJRT and FFI versions: {''.join(output.lines[-1:])}"
        raise Unavailable(message, "Pass --python with an environment that has another JAX, or upgrade xlapatch.")
    replace_file(answer, output.text.encode())
    return versions


def requirements_of(release: str) -> list[str]:
    return [f"jax=={release}", f"jaxlib=={release}"]


def shared_folder(requirements: Sequence[str], python: Python) -> Path:
    return CacheFolder.PACKAGES.path / cache.key(python.version, requirements)


def install_shared(requirements: Sequence[str], python: Python) -> Path:
    """Install `requirements` once, in a folder that all quick builds share."""
    folder = shared_folder(requirements, python)
    if not folder.is_dir():
        tell(f"Installing {', '.join(requirements)} with pip, into {folder}.")
        with drafting(folder) as draft:
            index.install(requirements, draft, python.path)
    return folder
