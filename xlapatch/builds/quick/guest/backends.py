"""Puts the plugin in place of JAX's backends, and keeps every other from starting.

This needs a few names of JAX's private module `xla_bridge`. If one has gone, it raises, and the program stops.
"""

import ctypes
import functools
import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import features
from .plugin import Plugin

_NEEDED = (
    "_backend_factories",
    "_init_backend",
    "backends_are_initialized",
    "distributed",
    "register_backend_factory",
    "register_pjrt_plugin_factories_from_env",
    "register_plugin",
    "xla_client",
)
_CAPSULE_NAME = b"pjrt_c_api"
_CUDA_PRIORITY = 500


def hide_other_cudas(release: int) -> None:
    """JAX takes the newest CUDA's kernels and assembler that are installed, and those cannot serve another CUDA."""
    for other in (release - 1, release + 1, release + 2):
        for name in (f"jax_cuda{other}_plugin", f"nvidia.cu{other}"):
            sys.modules[name] = None  # type: ignore[assignment]  # Importing it now raises ImportError.
        idle: Any = ModuleType(f"jax_plugins.xla_cuda{other}")
        idle.initialize = lambda: None
        sys.modules[idle.__name__] = idle


def attach(plugin: Plugin, backend: str) -> None:
    bridge: Any = importlib.import_module("jax._src.xla_bridge")
    if lacking := [name for name in _NEEDED if not hasattr(bridge, name)]:
        raise RuntimeError(f"this JAX has no xla_bridge.{lacking[0]}; use an older JAX, or upgrade xlapatch")
    if bridge.backends_are_initialized():
        raise RuntimeError("JAX started a backend as it was imported")
    cpu = _capsule(plugin.api(for_gpu=False))
    bridge.make_cpu_client = functools.partial(_cpu_client, bridge, plugin)
    no_topology = _refusal("a quick build cannot describe CPUs that are not there")
    bridge.register_plugin("cpu", priority=0, c_api=cpu, factory=bridge.make_cpu_client, make_topology=no_topology)
    bridge._backend_factories["cpu"].experimental = False
    gpu = None
    if backend == "cuda":
        gpu = _capsule(plugin.api(for_gpu=True))
    _take_over_other_plugins(bridge, gpu)
    on_start = features.connect(bridge, plugin, cpu)
    bridge._init_backend = functools.partial(_start_ours_only, bridge._init_backend, plugin, on_start)


def _start_ours_only(start: Callable[[str], Any], plugin: Plugin, on_start: Callable[[Any], None], name: str) -> Any:
    """Every backend starts here, also one that a program registers later. JAX would log an Exception and go on."""
    client = start(name)
    if not client.platform_version.endswith(f"xlapatch {plugin.fingerprint}"):
        raise SystemExit(f"xlapatch: JAX started a {client.platform} backend that is not the quick build's.")
    on_start(client)
    return client


def _cpu_client(bridge: Any, plugin: Plugin) -> Any:
    settings = sys.modules["jax"].config.values
    processes = bridge.distributed.global_state.num_processes
    # Beside GPUs, each process may have its CPUs to itself.
    if processes > 1 and not _will_try_cuda(bridge, settings["jax_platforms"]):
        raise SystemExit(
            f"xlapatch: {processes} CPU processes cannot join on a quick build, since its wheel has no CPU collectives."
            "\n  Use one process with several devices (JAX_NUM_CPU_DEVICES), or a full build."
        )
    plugin.set_cpu_options(settings["jax_num_cpu_devices"], asynchronous=settings["jax_cpu_enable_async_dispatch"])
    if not bridge.xla_client.pjrt_plugin_initialized("cpu"):
        bridge.xla_client.initialize_pjrt_plugin("cpu")
    return bridge.xla_client.make_c_api_client("cpu", {}, None)


def _will_try_cuda(bridge: Any, platforms: str | None) -> bool:
    if platforms:
        return not {"cuda", "gpu"}.isdisjoint(platforms.split(","))
    cuda = bridge._backend_factories.get("cuda")
    return bool(cuda and not cuda.fail_quietly and bridge.hardware_utils.has_visible_nvidia_gpu())


def _take_over_other_plugins(bridge: Any, gpu: object) -> None:
    """Turn off every other backend. JAX's CUDA package, which brings kernels and libraries, gets our table instead."""
    register = bridge.register_plugin
    register_from_environment = bridge.register_pjrt_plugin_factories_from_env
    ours = {"cpu"}

    def register_plugin(name: str, **options: Any) -> Any:
        if name == "cuda" and gpu:
            ours.add(name)
            options |= {"library_path": None, "c_api": gpu}
        return register(name, **options)

    def after_discovery() -> None:
        register_from_environment()
        if gpu and "cuda" not in ours:
            lacking = _refusal("running on GPUs takes JAX's CUDA packages: install the quick build where there is one")
            register_plugin("cuda", priority=_CUDA_PRIORITY, factory=lacking)
            bridge._backend_factories["cuda"].fail_quietly = True
        for name in {*bridge._backend_factories, "cuda"} - ours:
            why = f"the {name} backend would run stock code, so it is off on this quick build"
            if name == "cuda":
                why += "; build with --backend cuda"
            if getattr(bridge._backend_factories.get(name), "c_api", None):
                features.tell(why)
            bridge.register_backend_factory(name, _refusal(why), make_topology=_refusal(why))

    bridge.register_plugin = register_plugin
    bridge.register_pjrt_plugin_factories_from_env = after_discovery


def _refusal(why: str) -> Any:
    def refuse(*_: object, **__: object) -> None:
        raise RuntimeError(f"xlapatch: {why}")

    return refuse


def _capsule(address: int) -> object:
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    return signature(("PyCapsule_New", ctypes.pythonapi))(address, _CAPSULE_NAME, None)
