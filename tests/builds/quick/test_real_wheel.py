"""A plugin on a real TensorFlow wheel, from source that is written here. `ci/newest.sh` sets REAL_WHEEL."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from xlapatch.builds.toolchain import index, wheel

SPEC = os.environ.get("REAL_WHEEL")
PASS = "xla/hlo/transforms/simplifiers/zero_sized_hlo_elimination"
HEADERS = ("xla/pjrt/c/pjrt_c_api.h", "xla/ffi/api/c_api.h", f"{PASS}.h")
SOURCE = f"""\
#include "{PASS}.h"

absl::StatusOr<bool> xla::ZeroSizedHloElimination::RunImpl(
    HloModule* module, const absl::flat_hash_set<absl::string_view>&) {{
  return false;
}}
"""
EDIT = """\
  if (std::getenv("CRASH")) *static_cast<volatile int*>(nullptr) = 0;
  module->add_frontend_attribute("seen_by", "the-patch");
  return false;"""
PROGRAM = """
import json, jax, jax.numpy as jnp, numpy as np
x = jnp.arange(4.0)
double = lambda x: jax.pure_callback(lambda x: np.asarray(x) * 2, x, x)
print(json.dumps({
    "patched": "the-patch" in jax.jit(jnp.sin).lower(x).compile().as_text(),
    "jit": jax.jit(jnp.sum)(x).item(),
    "lapack": jnp.linalg.cholesky(4 * jnp.eye(2)).tolist(),
    "callback": jax.jit(double)(x).tolist(),
}))
"""
INTRUDER = """
import jax
from jax._src import xla_bridge
xla_bridge._discover_and_register_pjrt_plugins()
xla_bridge.register_backend_factory("late", xla_bridge.xla_client.make_cpu_client, priority=900)
print("ran on", jax.devices())
"""


def run(environment, program, **variables):
    variables = {**os.environ, "JAX_PLATFORMS": "", **variables}
    return subprocess.run([environment / "bin/python", "-c", program], capture_output=True, text=True, env=variables)


@pytest.mark.skipif(not SPEC, reason="set REAL_WHEEL to NAME==VERSION or tf-nightly; it downloads 600 MB")
def test_jax_runs_on_a_patched_pass_with_lapack_and_callbacks_and_never_on_stock_code(world):
    spec = index.nightlies(SPEC)[-1] if wheel.follows_commit(SPEC) else SPEC
    real = wheel.obtain(wheel.locate(spec, Path()))
    world.start({f"{PASS}.cc": SOURCE, **{path: (real.include / path).read_text() for path in HEADERS}})
    world.patch("mark", {f"{PASS}.cc": ("  return false;", EDIT)})
    report = world.run("build", "--quick", "--no-jax", "--install", "--wheel", spec, "--json").json
    print(f"{spec} runs with JAX {report['version']}")
    environment = Path(report["environment"])

    numbers = {"jit": 6, "lapack": [[2, 0], [0, 2]], "callback": [0, 2, 4, 6]}
    for folder, is_patched in ((environment, True), (environment / "unpatched", False)):
        done = run(folder, PROGRAM)
        assert done.returncode == 0 and "xlapatch:" not in done.stderr, done.stderr
        assert json.loads(done.stdout) == {"patched": is_patched, **numbers}

    assert f"{Path(PASS).name}.cc:5" in run(environment, PROGRAM, CRASH="1").stderr
    done = run(environment, INTRUDER)
    assert "a cpu backend that is not the quick build's" in done.stderr and "ran on" not in done.stdout
