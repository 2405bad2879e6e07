"""Python imports this as the user's program starts, since `xlapatch run` puts its folder on PYTHONPATH.

It imports nothing of xlapatch's, and touches JAX only once the program has imported it.
"""

import atexit
import contextlib
import functools
import hashlib
import importlib.machinery
import importlib.util
import json
import os
import re
import signal
import socket
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

_SETTINGS = json.loads(os.environ.get("XLAPATCH_GUEST") or "{}")
_PLUGIN = "xlapatch_quick"
_FIRST_USE = "/jax/core/compile/jaxpr_to_mlir_module_duration"
_COMPILER = re.compile(r"jaxlib|jax[-_]\w+[-_](pjrt|plugin)")


def _tell(message: str) -> None:
    print(f"xlapatch: {message}", file=sys.stderr, flush=True)


class _AfterJax:
    """An import hook that calls `action` once `jax` has been imported."""

    def __init__(self, action: "Callable[[Any], None]") -> None:
        self._action = action
        self._busy = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != "jax" or self._busy:
            return None
        self._busy = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._busy = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                self._action(module)

            spec.loader.exec_module = execute_and_act
        return spec


@functools.cache
def _compiler_digest() -> str:
    """Hash the libraries of jaxlib and of the GPU plugin, from the hashes in each package's RECORD."""
    from importlib import metadata

    lines: list[str] = []
    for package in metadata.distributions():
        if _COMPILER.fullmatch(package.name or ""):
            lines += (package.read_text("RECORD") or "").split()
    libraries = sorted(line for line in lines if ".so" in line)  # The hashes of bytecode vary with the installer.
    return hashlib.sha256("".join(libraries).encode()).hexdigest()


def _separate_cache() -> None:
    """Add the compiler's files to JAX's key. That holds even if the program picks its own folder, or own Python."""
    keys: Any = sys.modules.get("jax._src.cache_key")
    if not hasattr(keys, "custom_hook"):
        _tell("this JAX's cache key cannot be added to, so don't let the program share a cache between builds")
        return
    earlier = keys.custom_hook

    def hook() -> str:
        variables = [os.environ.get(name) for name in _SETTINGS["cache_variables"]]
        return json.dumps([earlier(), [_compiler_digest()], _SETTINGS["build"], variables])

    keys.custom_hook = hook


def _no_cache_for_several_processes(jax: Any) -> None:
    """Turn xlapatch's own cache off once the program joins other processes. A folder that it chose itself stays.

    Only process 0 writes the cache. If it alone gets a hit, the other hosts wait for its share of the autotuning.
    """
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if state is None:
        return
    initialize = state.initialize

    def initialize_and_look(*args: object, **options: object) -> None:
        initialize(*args, **options)
        if state.num_processes > 1 and jax.config.jax_compilation_cache_dir == _SETTINGS["own_cache"]:
            jax.config.update("jax_compilation_cache_dir", None)
            if state.process_id == 0:
                share = "Set JAX_COMPILATION_CACHE_DIR to a folder that all of them share."
                _tell(f"the compilation cache is off, since the program has {state.num_processes} processes. {share}")

    state.initialize = initialize_and_look


class _Profiler:
    """Takes traces, from the program's first compilation on.

    An earlier start would bring up the backend, which must not happen before `jax.distributed.initialize` or the
    program's own configuration.
    """

    def __init__(self) -> None:
        self._jax: Any = None
        self._tracing: threading.Thread | None = None
        self._ending = threading.Event()
        self._lock = threading.RLock()
        self._has_trace = False

    def watch(self, jax: Any) -> None:
        def on_event(event: str, duration: float, **_: object) -> None:
            if event == _FIRST_USE and not self._jax:
                self._jax = jax
                getattr(self, f"_start_{_SETTINGS['profiler']}")()

        jax.monitoring.register_event_duration_secs_listener(on_event)
        # `jax.profiler.trace` calls the `start_trace` of its own module, or in newer releases starts a session.
        home = sys.modules[jax.profiler.start_trace.__module__]
        self._make_way_for(jax.profiler, "start_trace")
        self._make_way_for(home, "start_trace")
        if hasattr(home, "ProfileSession"):
            self._make_way_for(home.ProfileSession, "start")

    def _make_way_for(self, owner: object, name: str) -> None:
        """End our trace whenever this function is called. JAX takes one trace at a time, and raises at a second."""
        start = getattr(owner, name)

        @functools.wraps(start)
        def stop_ours_and_start(*args: object, **options: object) -> object:
            with self._lock:
                if self._has_trace:
                    _tell("the program is starting a trace of its own, so xlapatch's ends here")
                    self._stop_trace()
                return start(*args, **options)

        setattr(owner, name, stop_ours_and_start)

    def _try_trace(self) -> None:
        with self._lock:
            try:
                self._jax.profiler.start_trace(_SETTINGS["trace_dir"])
                self._has_trace = True
            except RuntimeError as error:  # Most likely, the program is taking one of its own.
                _tell(f"no trace was taken: {error}")

    def _start_trace(self) -> None:
        self._try_trace()
        atexit.register(self._stop_trace)

    def _stop_trace(self) -> None:
        with self._lock, contextlib.suppress(RuntimeError):  # The program may have stopped it itself.
            if self._has_trace:
                self._has_trace = False
                self._jax.profiler.stop_trace()
                _tell(f"wrote a trace to {_SETTINGS['trace_dir']}")

    def _start_signal(self) -> None:
        atexit.register(self._finish)
        _tell(f"for a trace of {_SETTINGS['seconds']:g} s, run: kill -USR1 {os.getpid()}")

    def on_signal(self, number: int, frame: object) -> None:
        if not self._jax:
            _tell("no trace was taken, since JAX has compiled nothing yet")
        elif not (self._tracing and self._tracing.is_alive()):
            self._tracing = threading.Thread(target=self._timed_trace, daemon=True)
            self._tracing.start()

    def _timed_trace(self) -> None:
        self._try_trace()
        self._ending.wait(_SETTINGS["seconds"])
        self._stop_trace()

    def _finish(self) -> None:
        self._ending.set()
        if self._tracing:
            self._tracing.join()

    def _start_server(self) -> None:
        """Look at the port first: JAX says nothing when it is taken, as it is for a second process on one host."""
        port = _SETTINGS["port"]
        with socket.socket() as probe:
            is_taken = probe.connect_ex(("127.0.0.1", port)) == 0
        if is_taken:
            _tell(f"process {os.getpid()} has no profiling server, since port {port} is taken")
        else:
            self._jax.profiler.start_server(port)
            _tell(f"the profiling server is on port {port}")


def _start_plugin(package: str) -> None:
    """Give the quick build to a Python other than its own, such as the one that a script's first line names."""
    spec = importlib.machinery.PathFinder.find_spec(_PLUGIN, [os.path.dirname(package)])
    if _PLUGIN not in sys.modules and spec and spec.loader:
        module = sys.modules[_PLUGIN] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        module.start(add_packages=False)


def _require_plugin() -> None:
    loaded = getattr(sys.modules.get(_PLUGIN), "loaded", {})
    if loaded.get("fingerprint") != _SETTINGS["build"]:
        found = loaded.get("version", "stock code")
        raise SystemExit(f"xlapatch: JAX would run on {found}, and not on the quick build {_SETTINGS['build']}.")


def _start() -> None:
    profiler = _Profiler()
    if _SETTINGS["profiler"] == "signal":  # From the very start, since the signal would otherwise kill the program.
        signal.signal(signal.SIGUSR1, profiler.on_signal)

    def after_jax(jax: Any) -> None:
        if _SETTINGS["plugin"]:
            _require_plugin()
        _separate_cache()
        if _SETTINGS["own_cache"]:
            _no_cache_for_several_processes(jax)
        if _SETTINGS["profiler"] != "off":
            profiler.watch(jax)

    try:
        if _SETTINGS["plugin"]:
            _start_plugin(_SETTINGS["plugin"])
    finally:  # This hook goes first, so that it acts last.
        sys.meta_path.insert(0, _AfterJax(after_jax))


def _run_the_hidden_one() -> None:
    """Run the user's own sitecustomize, since Python imports only the first that it finds."""
    others = [folder for folder in sys.path if os.path.realpath(folder) != os.path.dirname(os.path.realpath(__file__))]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    if _SETTINGS:
        _start()
    _run_the_hidden_one()
