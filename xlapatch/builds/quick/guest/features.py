"""Gives the plugin's XLA what jaxlib gives only to its own: kernels, callbacks, the profiler and compiler hooks.

Each of these needs some private part of jaxlib. Where that has changed, the feature is lost with a message, and the
rest go on working.
"""

import contextlib
import ctypes
import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from . import elf
from .plugin import Plugin, opened, start_of

_STAGES = ("instantiate", "prepare", "initialize", "execute")
_CALLBACK_STATE = ("_ZN3jax21CpuTransposePlanCache2idE", "_ZN3jax21CpuTransposePlanCache4infoE")
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def tell(message: str) -> None:
    print(f"xlapatch: {message}", file=sys.stderr, flush=True)


def connect(bridge: Any, plugin: Plugin, api: object) -> Callable[[Any], None]:
    """Connect each feature that this JAX has. Return the function to call with each backend that starts."""
    transformations = _Transformations(bridge, api)
    steps: dict[str, Callable[[], None]] = {
        "LAPACK and jax.ffi": lambda: _forward_kernels(bridge.xla_client, plugin),
        "Python callbacks": lambda: _forward_callbacks(plugin),
        "buffer callbacks": lambda: _forward(plugin, "xla_buffer_python_cpu_callback", "kXlaBufferPythonCpuCallback"),
        "the profiler": lambda: bridge._profiler.register_plugin_profiler(api),
        "the messages for cost_analysis() and DLPack": _explain_gaps,
    }
    with contextlib.suppress(LookupError, OSError, RuntimeError):  # Only some releases have a kernel for lax.dce_sink.
        _forward(plugin, "dce_sink", "dce_sink_cpu_ffi")
    if importlib.util.find_spec("jax._src.xla_transform"):
        steps["jax.extend.xla"] = transformations.install
    for feature, step in steps.items():
        try:
            step()
        except Exception as error:
            tell(f"{feature} will not work on this quick build, since this jaxlib is not as expected: {error}")
    return transformations.flush


def _address(capsule: object) -> int | None:
    if capsule is None:
        return None
    return int(_capsule_pointer(capsule, _capsule_name(capsule)))


def _forward_kernels(client: Any, plugin: Plugin) -> None:
    def register_target(name: str | bytes, target: Any, platform: str, api_version: int, traits: int = 0) -> None:
        name = os.fsdecode(name)
        if api_version == 0:
            plugin.register_untyped(name, _address(target) or 0)
            return
        if not isinstance(target, Mapping):
            target = {"execute": target}
        plugin.register_handler(name, [_address(target.get(stage)) for stage in _STAGES], int(traits))

    def register_type(name: str, capsules: Mapping[str, object]) -> None:
        plugin.register_type(name, _address(capsules["type_id"]) or 0, _address(capsules.get("type_info")))

    client.register_custom_type_handler("cpu", register_type)
    client.register_custom_call_handler("cpu", register_target)


def _private(symbol: str) -> int:
    """The address of something that jaxlib's library does not export."""
    path = Path(importlib.import_module("jaxlib").__path__[0], "libjax_common.so")
    library, offset = opened(str(path)), elf.Elf(path).extent_of(symbol).start
    if not library or not offset:
        raise LookupError(f"it has no {symbol}")
    return start_of(library) + offset


def _forward(plugin: Plugin, name: str, handler: str) -> None:
    plugin.register_handler(name, [None, None, None, _private(handler)])


def _forward_callbacks(plugin: Plugin) -> None:
    stages = [_private("kCpuTransposePlanCacheInstantiate"), None, None, _private("kXlaFfiPythonCpuCallback")]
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

    def __init__(self, bridge: Any, api: object) -> None:
        self._bridge, self._api = bridge, api
        self._bindings: Any = None
        self._waiting: list[Callable[[object], None]] = []

    def install(self) -> None:
        self._bindings = importlib.import_module("jaxlib._xla")
        self._register_with = self._bindings.register_xla_transform_c_api
        self._bindings.register_xla_transform = self._register
        self._bindings.register_xla_transform_c_api = self._register_for_plugin
        self._bindings.clear_xla_transform = self._clear

    def flush(self, client: Any) -> None:
        """Register what was asked for before the CPU's backend started."""
        while client.platform == "cpu" and self._waiting:
            self._waiting.pop(0)(self._handle(client))

    def _handle(self, client: object) -> object:
        """Some releases name a plugin by its client, and others by its table. The binding's signature tells."""
        if "Client" in self._register_with.__doc__:
            return client
        return self._api

    def _register(self, *transformation: object, **options: object) -> None:
        self._waiting.append(lambda handle: self._register_with(handle, *transformation, **options))
        if self._bridge.backends_are_initialized():
            self.flush(self._bridge.get_backend("cpu"))

    def _register_for_plugin(self, handle: object, *transformation: object, **options: object) -> None:
        if getattr(handle, "platform", None) != "cpu":  # JAX may take the CPU for a plugin too, and ask twice.
            self._register_with(handle, *transformation, **options)

    def _clear(self, name: str, stage: int) -> bool:
        handle = self._handle(self._bridge.get_backend("cpu"))
        return bool(self._bindings.clear_xla_transform_c_api(handle, name, stage))
