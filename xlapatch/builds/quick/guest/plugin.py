"""Loads the plugin, and checks that the wheel's calls really come to it."""

import contextlib
import ctypes
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

LIBRARIES = "lib"
_CHATTER = re.compile(rb"Could not find cuda drivers|before absl::InitializeLog")
_POINTER = ctypes.c_void_p


def opened(library: str) -> ctypes.CDLL | None:
    """The library of that name or path, if the process has it already."""
    with contextlib.suppress(OSError):
        return ctypes.CDLL(library, os.RTLD_NOLOAD)
    return None


def start_of(library: ctypes.CDLL) -> int:
    """Where a library lies in memory. glibc's handle is its `link_map`, which begins with that."""
    return ctypes.c_size_t.from_address(library._handle).value


@contextlib.contextmanager
def without_cuda_chatter() -> Iterator[None]:
    """As they load, before any setting can stop them, the libraries remark that there is no GPU. Pass on all else."""
    with tempfile.TemporaryFile() as held, open(os.dup(2), "wb") as errors:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(errors.fileno(), 2)
            held.seek(0)
            errors.writelines(line for line in held if not _CHATTER.search(line))


class Plugin:
    def __init__(self, folder: Path, settings: Mapping[str, Any], name: str) -> None:
        """Load the plugin `name` of a build's `settings`. Raises OSError unless it is that very one, and in effect."""
        expected = settings["plugins"][name]
        for library, size in settings["libraries"].items():
            if opened(library):  # Its calls would have been bound to its own functions.
                raise OSError(f"{library} was loaded before the plugin, as by `import tensorflow` or LD_PRELOAD")
            if (folder / LIBRARIES / library).stat().st_size != size:
                raise OSError(f"{folder / LIBRARIES / library} is not the library of {settings['wheel']}")
        self._library = ctypes.CDLL(str(folder / f"{name}.so"), os.RTLD_NOW | os.RTLD_LOCAL)
        self.fingerprint = ctypes.string_at(self._address("xlapatch_fingerprint")).decode()
        if self.fingerprint != expected["fingerprint"]:
            raise OSError(f"the plugin is {self.fingerprint}, not {expected['fingerprint']}")
        starts = {}
        for library in settings["libraries"]:
            if not (handle := opened(str(folder / LIBRARIES / library))):
                raise OSError(f"another {library} was loaded in place of the one in {folder / LIBRARIES}")
            starts[library] = start_of(handle)
        for symbol, library, offset in expected["slots"]:
            if ctypes.c_size_t.from_address(starts[library] + offset).value != self._address(symbol):
                raise OSError(f"{library} does not call the plugin's {symbol}")
        get_api = None
        if settings["api"]:
            library, offset = settings["api"]
            get_api = starts[library] + offset
        self._library.xlapatch_start(_POINTER(get_api))
        self._library.xlapatch_api.restype = _POINTER
        self._library.xlapatch_register_handler.restype = ctypes.c_char_p
        self._library.xlapatch_register_type.restype = ctypes.c_char_p

    def _address(self, symbol: str) -> int:
        return ctypes.addressof(ctypes.c_char.in_dll(self._library, symbol))

    def api(self, *, for_gpu: bool) -> int:
        """The address of a table of the PJRT C API."""
        return int(self._library.xlapatch_api(for_gpu))

    def set_cpu_options(self, devices: int, *, asynchronous: bool) -> None:
        self._library.xlapatch_set_cpu_options(devices, asynchronous)

    def register_handler(self, name: str, stages: Sequence[int | None], traits: int = 0) -> None:
        """`stages` are the addresses of the instantiate, prepare, initialize and execute handlers."""
        _check(self._library.xlapatch_register_handler(name.encode(), (_POINTER * 4)(*stages), traits))

    def register_type(self, name: str, type_id: int, type_info: int | None) -> None:
        _check(self._library.xlapatch_register_type(name.encode(), _POINTER(type_id), _POINTER(type_info)))

    def register_untyped(self, name: str, function: int) -> None:
        self._library.xlapatch_register_untyped(name.encode(), _POINTER(function))


def _check(error: bytes | None) -> None:
    if error is not None:
        raise RuntimeError(error.decode(errors="replace"))
