"""Devices, processes, and the environment under test."""

import importlib.util
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
UNEVEN = """
import os
import jax
from jax.experimental import multihost_utils

def test_one_raises():
    assert jax.process_index() == 0
    multihost_utils.sync_global_devices("never reached by all")

def test_one_aborts():
    if jax.process_index() == 1:
        os.abort()
    multihost_utils.sync_global_devices("never reached by all")

def test_together(target):
    assert multihost_utils.process_allgather(jax.process_index()).tolist() == [0, 1]
    assert {device.process_index for device in target.devices} == {0, 1}
"""
SRUN = """
#!/bin/sh
# Stands in for srun: two tasks, each the first on its node.
[ "$1" = --ntasks=2 ] || exit 9
while [ "${1#--}" != "$1" ]; do shift; done
export SLURM_STEP_NODELIST=127.0.0.1 SLURM_LOCALID=0
exec 3<&0
SLURM_PROCID=1 "$@" <&3 &
SLURM_PROCID=0 "$@" && wait $!
"""


def test_a_gpu_that_is_absent_is_an_error(project):
    ran = project.run("--target", "cpu,gpu", "--json")
    assert ran.code == ran.json["exit"] == 3
    assert "JAX finds no GPU" in ran.err


def test_meshes_are_sized_to_the_devices(project):
    ran = project.run("--json", "--devices", 3, "-k", "moe and shardy")
    assert [case["message"] for case in ran.cases.values()] == ["", "", "3 devices make no 2D mesh"]
    assert ran.code == 0


def test_two_processes_share_the_mesh(project):
    ran = project.run("--json", "--processes", 2, "-k", "moe-2d-shardy or top_k-shardy or rng-replicas or windowed")
    assert ran.json["summary"] == {"passed": 5, "failed": 0, "skipped": 0}
    assert (ran.json["environment"]["processes"], ran.json["environment"]["devices"]) == (2, 8)


def test_trouble_in_one_process_fails_that_case_alone(project):
    project.write("test_uneven.py", UNEVEN)
    project.manifest(tests=["test_uneven.py"])
    raised, aborted, together = project.run("--json", "--processes", 2, "-k", "uneven").cases.values()
    assert "assert 1 == 0" in raised["message"]
    assert "killed by signal 6" in aborted["message"]
    assert together["outcome"] == "passed"


def test_under_slurm_the_tasks_find_each_other(project):
    srun = project.write("bin/srun", SRUN, 0o755)
    job = os.getpid() % 4096  # JAX derives the coordinator's port from it.
    allocation = {"SLURM_JOB_ID": str(job), "SLURM_NTASKS": "2", "PATH": f"{srun.parent}:{os.environ['PATH']}"}
    loopback = f"127.0.0.1:{61440 + job}"
    ran = project.run(
        "--json", "--slurm", "-k", "zero3-data-shardy", JAX_COORDINATOR_BIND_ADDRESS=loopback, **allocation
    )
    assert ran.json["summary"]["passed"] == 1
    assert ran.json["environment"]["processes"] == 2


def environment_with(folder, wanted):
    """A virtual environment that holds links to those of this one's packages that are `wanted`."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if entry.suffix != ".pth" and wanted(entry.name):
            (packages / entry.name).symlink_to(entry)
    return packages


def is_for_jax(name):
    return name.startswith(("jax", "numpy", "scipy", "ml_dtypes", "opt_einsum")) and "cuda" not in name


def test_an_installed_wheel_without_jax_tests_an_environment_with_only_jax(project, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True)
    packages = environment_with(tmp_path / "tool", lambda name: not is_for_jax(name) and "xlapatch" not in name)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(packages)
    environment_with(tmp_path / "only jax", is_for_jax)
    tool = {"python": tmp_path / "tool/bin/python", "PYTHONPATH": ""}

    ran = project.run("--json", "--python", tmp_path / "only jax", "-k", "embedding_rows-2d-shardy", **tool)
    assert ran.json["summary"] == {"passed": 1, "failed": 0, "skipped": 0}
    assert ran.json["environment"]["python"] == str(tmp_path / "only jax/bin/python")

    ran = project.run(**tool)
    assert ran.code == 3
    assert "cannot import jax" in ran.err


def test_gpu_compile_without_the_plugin_names_the_extra(project, tmp_path):
    environment_with(tmp_path / "cpu", is_for_jax)
    project.write("checkout/xla/backends/gpu/target_config/specs/h100_sxm.txtpb", "# Never parsed.")
    ran = project.run("--target", "gpu-compile", "--xla", "checkout", "--python", tmp_path / "cpu")
    assert ran.code == 3
    assert "has no GPU compiler" in ran.err
    assert "extra `gpu-compile`" in ran.err


GPU = os.environ.get("XLAPATCH_TEST_GPU")


@pytest.mark.skipif(
    not (GPU and importlib.util.find_spec("jax_plugins")),
    reason="needs the gpu-compile extra, and XLAPATCH_TEST_GPU set to the full path of a GPU's .txtpb file",
)
@pytest.mark.parametrize(("flags", "shows"), [("", "stock"), ("--xla_gpu_dot_merger_threshold_mb=0", "patched")])
def test_the_gpu_compiler_forms_reduce_scatter_and_the_dot_merger_probe_follows_its_flag(project, flags, shows):
    options = ("--json", "--target", "gpu-compile", "--gpu", GPU, "-k", "zero3-data-shardy or dot-merger")
    ran = project.run(*options, XLA_FLAGS=flags)
    assert ran.code == 0
    assert ran.cases["probe-disable-dot-merger"]["probe"]["shows"] == shows
    assert "reduce-scatter" in [one["kind"] for one in ran.cases["zero3-data-shardy"]["measures"]["collectives"]]


@pytest.mark.skipif(not (GPU and importlib.util.find_spec("jax_plugins")), reason="as for the test above")
def test_the_transformer_compiles_with_triton_and_no_autotuning(project):
    options = ("--target", "gpu-compile", "--gpu", GPU, "-k", "(transformer or remat) and 2d-shardy")
    assert project.run(*options, XLA_FLAGS="--xla_gpu_enable_triton_gemm=true").code == 0
