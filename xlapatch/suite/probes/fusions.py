"""Whether the verifier lets two fusions call one computation.

JAX never emits such a module, so one is swapped in during a compilation for the CPU. It has a second, unrelated
fault that the verifier reaches later. So the compiler always stops at the verifier, and the error tells how far
it got.
"""

import importlib

import jax
import jax.numpy as jnp

from xlapatch.suite.probes import Observation, cannot_tell, patched, stock
from xlapatch.suite.sharding.target import Target

_NAME = "xlapatch-shared-fusions"
_REFUSED = "Instruction of fused computation does not match"
_MODULE = """
HloModule probe
first {{
  a = f32[4] parameter(0)
  {extra}
  ROOT b = f32[4] negate(a)
}}
second {{
  c = f32[4] parameter(0)
  ROOT d = f32[4] negate(c)
}}
both {{
  e = f32[4] parameter(0)
  f = f32[4] fusion(e), kind=kLoop, calls=first
  ROOT g = f32[4] fusion(f), kind=kLoop, calls={callee}
}}
ENTRY main {{
  h = f32[4] parameter(0)
  i = f32[4] call(h), to_apply=both
  later_fault = f32[5] negate(i)
  ROOT j = f32[4] slice(later_fault), slice={{[0:4]}}
}}
"""


def shared(target: Target) -> Observation:
    try:
        control = verifier_error(callee="second", extra="earlier_fault = f32[4] abs(a)")
    except (ImportError, AttributeError):
        return cannot_tell("this JAX cannot swap a module in; that came with 0.10.2")
    if "earlier_fault" not in control:
        return cannot_tell("this verifier does not check fusions where the probe expects")
    return read(verifier_error(callee="first"))


def read(error: str) -> Observation:
    if _REFUSED in error:
        return stock("the verifier refuses two fusions that call one computation")
    if "later_fault" in error:
        return patched("the verifier admits two fusions that call one computation")
    return cannot_tell(f"the compiler answered: {error.strip() or 'nothing'}")


def verifier_error(callee: str, extra: str = "") -> str:
    hooks = importlib.import_module("jax.extend.xla")
    module = importlib.import_module("jaxlib._hlo").hlo_module_from_text(_MODULE.format(callee=callee, extra=extra))
    cpu = jax.sharding.SingleDeviceSharding(jax.local_devices(backend="cpu")[0])
    lowered = jax.jit(lambda x: -x).lower(jax.ShapeDtypeStruct((4,), jnp.float32, sharding=cpu))
    proto = module.as_serialized_hlo_module_proto()
    hooks.register_hlo_module_transformation(lambda _: proto, name=_NAME, platforms="cpu")
    try:
        lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        return str(error)
    finally:
        hooks.clear_hlo_module_transformation(_NAME, platforms="cpu")
    return ""
