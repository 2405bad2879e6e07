"""Puts the plugin in place of JAX's backends, and keeps every other from starting.

This uses JAX's private modules. If they have changed, it raises, and the program stops.
"""

import ctypes
import functools
import importlib
from typing import Any

from . import features
from .plugin import Plugin

_CAPSULE_NAME = b"pjrt_c_api"
_CUDA_PRIORITY = 500


def attach(plugin: Plugin, backend: str) -> None:
    bridge: Any = importlib.import_module("jax._src.xla_bridge")
    if bridge.backends_are_initialized():
        raise RuntimeError("JAX started a backend as it was imported")
    cpu = _capsule(plugin.api(for_gpu=False))
    bridge.make_cpu_client = functools.partial(_cpu_client, bridge, plugin)
    no_topology = _refusal("a quick build cannot describe CPUs that are not there")
    bridge.register_plugin("cpu", priority=0, c_api=cpu, factory=bridge.make_cpu_client, make_topology=no_topology)
    bridge._backend_factories["cpu"].experimental = False
    _take_over_other_plugins(bridge, _capsule(plugin.api(for_gpu=True)) if backend == "cuda" else None)

    def require_ours(client: Any) -> None:
        if not client.platform_version.endswith(f"xlapatch {plugin.fingerprint}"):
            raise SystemExit(f"xlapatch: JAX started a {client.platform} backend that is not the quick build's.")

    bridge.register_backend_initialization_hook(require_ours)
    features.connect(bridge, plugin, cpu)


def _cpu_client(bridge: Any, plugin: Plugin) -> Any:
    processes = bridge.distributed.global_state.num_processes
    platforms = (bridge.config.jax_platforms.value or "").split(",")
    # Beside GPUs, each process may have its CPUs to itself.
    if processes > 1 and not ("cuda" in bridge._backends or "cuda" in platforms or _will_try_cuda(bridge, platforms)):
        raise SystemExit(
            f"xlapatch: {processes} CPU processes cannot join on a quick build, since its wheel has no CPU collectives."
            "\n  Use one process with several devices (JAX_NUM_CPU_DEVICES), or a full build."
        )
    plugin.set_cpu_options(bridge.num_cpu_devices.value, asynchronous=bridge._CPU_ENABLE_ASYNC_DISPATCH.value)
    if not bridge.xla_client.pjrt_plugin_initialized("cpu"):
        bridge.xla_client.initialize_pjrt_plugin("cpu")
    return bridge.xla_client.make_c_api_client("cpu", {}, None)


def _will_try_cuda(bridge: Any, platforms: list[str]) -> bool:
    cuda = bridge._backend_factories.get("cuda")
    return bool(
        not any(platforms) and cuda and not cuda.fail_quietly and bridge.hardware_utils.has_visible_nvidia_gpu()
    )


def _take_over_other_plugins(bridge: Any, gpu: object) -> None:
    """Turn off every other backend. JAX's CUDA package, which brings kernels and libraries, gets our table instead."""
    register, register_from_environment = bridge.register_plugin, bridge.register_pjrt_plugin_factories_from_env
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
            why += "; build with --backend cuda" if name == "cuda" else ""
            if getattr(bridge._backend_factories.get(name), "c_api", None):
                features.tell(why)
            bridge.register_backend_factory(name, _refusal(why), make_topology=_refusal(why))

    bridge.register_plugin, bridge.register_pjrt_plugin_factories_from_env = register_plugin, after_discovery


def _refusal(why: str) -> Any:
    def refuse(*_: object, **__: object) -> None:
        raise RuntimeError(f"xlapatch: {why}")

    return refuse


def _capsule(address: int) -> object:
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    return signature(("PyCapsule_New", ctypes.pythonapi))(address, _CAPSULE_NAME, None)
