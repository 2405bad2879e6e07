"""Makes JAX run on a quick build's plugin. This package is installed as `xlapatch_quick`, and starts with Python.

It imports nothing of xlapatch's, and does nothing until the program imports JAX. That import then fails unless the
plugin loads, since JAX itself would log a plugin's failure and carry on with stock code.
"""

import contextlib
import importlib.util
import json
import site
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

FOLDER = Path(__file__).parent
SETTINGS = "plugin.json"
INSTALLATION = "installation.json"
UNPATCHED = "unpatched"
loaded: dict[str, str] = {}
"""Once JAX runs on the plugin: the `fingerprint` that it reports, the build's `version`, and its `wheel`."""


class _ImportHook:
    """Lets `execute` stand between one module and its import. It gets the module, and the function that runs it."""

    def __init__(self, name: str, execute: Callable[[ModuleType, Callable[[ModuleType], None]], None]) -> None:
        self._name, self._execute, self._busy = name, execute, False

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != self._name or self._busy:
            return None
        self._busy = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._busy = False
        if spec and spec.loader:
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: self._execute(module, run)
        return spec


def start(*, add_packages: bool = True) -> None:
    """Hook JAX's import. Only then does JAX get on the path, so a failure here leaves no stock JAX to import."""
    if not any(isinstance(finder, _ImportHook) for finder in sys.meta_path):  # Python may read a .pth file twice.
        sys.meta_path[:0] = [_ImportHook("jax", _import_jax), _ImportHook("tensorflow", _import_tensorflow)]
    if add_packages and (FOLDER / INSTALLATION).is_file():
        for folder in json.loads((FOLDER / INSTALLATION).read_bytes())["packages"]:
            site.addsitedir(folder)


def _import_jax(module: ModuleType, run: Callable[[ModuleType], None]) -> None:
    from . import backends, plugin

    with _or_stop():
        settings, installation = (json.loads((FOLDER / name).read_bytes()) for name in (SETTINGS, INSTALLATION))
    backends.hide_other_cudas(settings["cuda"])
    run(module)
    with _or_stop():
        with plugin.without_cuda_chatter():
            chosen = plugin.Plugin(FOLDER, settings, installation["plugin"])
        backends.attach(chosen, settings["backend"])
    loaded.update(fingerprint=chosen.fingerprint, version=installation["version"], wheel=settings["wheel"])


@contextlib.contextmanager
def _or_stop() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Not an ImportError: a program may take that to mean that it should do without JAX, or try again.
        message = f"xlapatch: the quick build cannot be loaded, and JAX will not run on stock code instead: {error}"
        raise SystemExit(f"{message}\n  Run `xlapatch build --quick --install` again.") from None


def _import_tensorflow(module: ModuleType, run: Callable[[ModuleType], None]) -> None:
    raise ImportError("TensorFlow cannot be imported on a quick build of xlapatch, which uses another's libraries")
