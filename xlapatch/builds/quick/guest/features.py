"""Gives the plugin's XLA what jaxlib gives only to its own: kernels, callbacks, the profiler and compiler hooks.

Each of these needs some private part of jaxlib. Where that has changed, the feature is lost with a message, and the
rest go on working.
"""

import ctypes
import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from . import elf
from .plugin import Plugin, opened, start_of

_STAGES = ("instantiate", "prepare", "initialize", "execute")
_CALLBACK = ("kCpuTransposePlanCacheInstantiate", None, None, "kXlaFfiPythonCpuCallback")
_CALLBACK_STATE = ("_ZN3jax21CpuTransposePlanCache2idE", "_ZN3jax21CpuTransposePlanCache4infoE")
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def tell(message: str) -> None:
    print(f"xlapatch: {message}", file=sys.stderr, flush=True)


def connect(bridge: Any, plugin: Plugin, api: object) -> None:
    steps: dict[str, Callable[[], None]] = {
        "LAPACK and jax.ffi": lambda: _forward_kernels(bridge.xla_client, plugin),
        "Python callbacks": lambda: _forward_callbacks(plugin),
        "buffer callbacks": lambda: _forward(plugin, "xla_buffer_python_cpu_callback", "kXlaBufferPythonCpuCallback"),
        "lax.dce_sink": lambda: _forward(plugin, "dce_sink", "dce_sink_cpu_ffi"),
        "the profiler": lambda: bridge._profiler.register_plugin_profiler(api),
        "jax.extend.xla": lambda: _Transformations(bridge).install(),
        "the messages for cost_analysis() and DLPack": _explain_gaps,
    }
    for feature, step in steps.items():
        try:
            step()
        except Exception as error:
            tell(f"{feature} will not work on this quick build, since this jaxlib is not as expected: {error}")


def _address(capsule: object) -> int | None:
    return None if capsule is None else int(_capsule_pointer(capsule, _capsule_name(capsule)))


def _forward_kernels(client: Any, plugin: Plugin) -> None:
    def register_target(name: str | bytes, target: Any, platform: str, api_version: int, traits: int = 0) -> None:
        name = name.decode() if isinstance(name, bytes) else name
        if api_version == 0:
            plugin.register_untyped(name, _address(target) or 0)
        else:
            bundle = target if isinstance(target, Mapping) else {"execute": target}
            plugin.register_handler(name, [_address(bundle.get(stage)) for stage in _STAGES], int(traits))

    def register_type(name: str, capsules: Mapping[str, object]) -> None:
        plugin.register_type(name, _address(capsules["type_id"]) or 0, _address(capsules.get("type_info")))

    client.register_custom_type_handler("cpu", register_type)
    client.register_custom_call_handler("cpu", register_target)


def _private(symbol: str) -> int:
    """The address of something that jaxlib's library does not export."""
    path = Path(importlib.import_module("jaxlib").__path__[0], "libjax_common.so")
    library, offset = opened(str(path)), elf.Elf(path).address_of(symbol)
    if not library or not offset:
        raise LookupError(f"it has no {symbol}")
    return start_of(library) + offset


def _forward(plugin: Plugin, name: str, handler: str) -> None:
    plugin.register_handler(name, [None, None, None, _private(handler)])


def _forward_callbacks(plugin: Plugin) -> None:
    stages = [_private(symbol) if symbol else None for symbol in _CALLBACK]
    plugin.register_type("CpuTransposePlanCache", *map(_private, _CALLBACK_STATE))
    for name in ("xla_ffi_python_cpu_callback", "xla_ffi_partitioned_python_cpu_callback"):
        plugin.register_handler(name, stages)


def _explain_gaps() -> None:
    """Two things do not pass through the PJRT C API, and JAX would not say that this is why they fail."""
    stages: Any = importlib.import_module("jax.stages")
    bindings: Any = importlib.import_module("jaxlib._jax")
    from_dlpack = bindings.dlpack_managed_tensor_to_buffer

    def cost_analysis(stage: object, analyse: Callable[[object], object]) -> object:
        if (cost := analyse(stage)) is None:
            tell("cost_analysis() gives None on a quick build. It needs a full build.")
        return cost

    def import_array(*args: object, **options: object) -> object:
        try:
            return from_dlpack(*args, **options)
        except RuntimeError as error:
            if not str(error).startswith("UNIMPLEMENTED"):
                raise
            message = "a quick build cannot take in this array through DLPack. Use jnp.asarray(np.from_dlpack(x))."
            raise NotImplementedError(f"xlapatch: {message}") from error

    for stage in (stages.Lowered, stages.Compiled):
        stage.cost_analysis = functools.partialmethod(cost_analysis, stage.cost_analysis)
    bindings.dlpack_managed_tensor_to_buffer = import_array


class _Transformations:
    """Sends the compiler passes that `jax.extend.xla` registers for jaxlib's CPU compiler to the plugin's."""

    def __init__(self, bridge: Any) -> None:
        self._bridge = bridge
        self._bindings: Any = importlib.import_module("jaxlib._xla")
        self._register_with = self._bindings.register_xla_transform_c_api
        self._waiting: list[tuple[str, int, object]] = []

    def install(self) -> None:
        self._bindings.register_xla_transform, self._bindings.clear_xla_transform = self._register, self._clear
        self._bindings.register_xla_transform_c_api = self._register_for_plugin
        self._bridge.register_backend_initialization_hook(self._flush)

    def _register(self, name: str, stage: int, callback: object) -> None:
        self._waiting.append((name, stage, callback))
        if self._bridge.backends_are_initialized():
            self._flush(self._bridge.get_backend("cpu"))

    def _register_for_plugin(self, client: Any, *transformation: object) -> None:
        if client.platform != "cpu":  # JAX takes the CPU for a plugin too, and would have the pass run twice.
            self._register_with(client, *transformation)

    def _flush(self, client: Any) -> None:
        while client.platform == "cpu" and self._waiting:
            self._register_with(client, *self._waiting.pop(0))

    def _clear(self, name: str, stage: int) -> bool:
        return bool(self._bindings.clear_xla_transform_c_api(self._bridge.get_backend("cpu"), name, stage))
