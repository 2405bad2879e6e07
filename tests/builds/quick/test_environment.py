"""Real JAX, on a toy plugin that loads but has no devices. It must never start stock code instead."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from toy_runtime import path_of
from world import Script, write, xlapatch

from xlapatch.builds import installed
from xlapatch.builds.built import Built, read_record
from xlapatch.builds.python import find_python
from xlapatch.builds.quick import environment
from xlapatch.system.processes import XLAPATCH

IMPORT = "import jax; print('imported')"


def python(program, code, **variables):
    done = subprocess.run([program, "-c", code], capture_output=True, text=True, env=variables)
    return done.returncode, done.stdout + done.stderr


@pytest.fixture
def folder(world, quick, monkeypatch):
    """An installed build. Its last step only imports JAX, since the toy can run nothing."""
    world.patch("one", {path_of("plain"): ("return 1;", "return 2;")})
    monkeypatch.setattr(environment, "_RUN", IMPORT)
    return Path(quick("--install", "--json", "--out", "out").json["environment"])


def test_a_plugin_that_jax_cannot_run_on_is_not_installed(world, quick):
    assert "JAX does not run on the plugin" in quick("--install", code=3).text
    assert not list((world.root / "cache/xlapatch/environments").iterdir())


def test_jax_gives_the_plugin_its_kernels_and_loses_only_what_its_jaxlib_lacks(folder):
    lacking = "import jaxlib._xla as it; del it.register_xla_transform_c_api; import jax, xlapatch_quick as it\n"
    code, text = python(folder / "bin/python", lacking + "print(it.loaded); jax.devices()", TOY_TELLS="1")
    assert "handler lapack_sgetrf_ffi" in text and "handler xla_ffi_python_cpu_callback" in text
    assert "jax.extend.xla will not work on this quick build" in text and text.count("will not work") == 1
    assert f"'fingerprint': '{folder.name}'" in text
    assert code == 1 and "Unable to initialize backend 'cpu'" in text


def test_the_program_stops_if_the_plugin_does_not_load_or_another_does(folder, wheel):
    package, program = installed.quick_package(folder), folder / "bin/python"
    library, plugin = package / "lib/libtensorflow_cc.so.2", package / "patched.so"

    def stops(why, before="", **variables):
        code, text = python(program, f"{before}\ntry: {IMPORT}\nexcept Exception: print('carried on')", **variables)
        return code == 1 and "the quick build cannot be loaded" in text and why in text and "carried on" not in text

    assert python(program, IMPORT) == (0, "imported\n")
    assert stops("was loaded before the plugin", f"import ctypes; ctypes.CDLL('{wheel / library.name}')")
    rival = folder / "rival.so"
    subprocess.run(["clang++", "-shared", "-fPIC", "-xc++", "-", "-o", rival], input=b"int plain() { return 3; }")
    assert stops("does not call the plugin's _Z5plainv", LD_PRELOAD=str(rival))
    shutil.copy(package / "unpatched.so", plugin)
    assert stops(f"the plugin is {folder.name}unpatched, not {folder.name}")
    plugin.write_bytes(b"damaged")
    assert stops("patched.so")
    library.unlink()
    assert stops(library.name)
    write(package, {"__init__.py": "damaged!"})
    assert "No module named 'jax'" in python(program, IMPORT)[1]


def test_run_gives_the_plugin_to_any_python_and_test_insists_on_it(world, folder):
    def run(*command):
        done = subprocess.run([*XLAPATCH, *command], cwd=world.fork, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    report = "import jax, xlapatch_quick as it; print(it.loaded['fingerprint'])"
    assert run("run", "--", sys.executable, "-c", report) == (0, f"{folder.name}\n")
    code, text = run("run", "--", folder / "unpatched/bin/python", "-c", IMPORT)
    assert code == 1 and f".unpatched, and not on the quick build {folder.name}" in text

    (site,) = folder.glob("lib/python*/site-packages")
    shutil.rmtree(site / "xlapatch_quick")
    write(site, {"xlapatch_quick.pth": "\n".join(sys.path)})
    for command in (["run", "--", "python", "-c", IMPORT], ["test", "-k", "mlp-data-shardy"]):
        code, text = run(*command)
        assert code and f"on stock code, and not on the quick build {folder.name}" in text


def test_a_backend_that_a_program_registers_later_cannot_run_stock_code(folder):
    late = "from jax._src import xla_bridge as bridge; bridge._discover_and_register_pjrt_plugins()\n"
    late += "bridge.register_backend_factory('late', bridge.xla_client.make_cpu_client)\n"
    code, text = python(folder / "bin/python", f"import jax\n{late}print(jax.devices())", JAX_PLATFORMS="late")
    assert code == 1 and "JAX started a cpu backend that is not the quick build's" in text


def test_another_cudas_packages_are_hidden_from_jax(folder):
    (site,) = folder.glob("lib/python*/site-packages")
    noisy = "print('CUDA 13 was loaded')\n"
    write(site, {"jax_cuda13_plugin/__init__.py": noisy, "jax_plugins/xla_cuda13/__init__.py": noisy})
    text = python(folder / "bin/python", "import jax; jax.devices()")[1]
    assert "Unable to initialize backend 'cpu'" in text and "CUDA 13" not in text


def test_a_login_node_installs_what_the_gpu_nodes_need(world, folder, monkeypatch):
    record = read_record(folder / installed.RECORD_NAME)
    record = replace(record, options=replace(record.options, backend="cuda"))
    lacking = environment.QuickEnvironment(folder, Built(folder, record), find_python(None), None)._lacking
    monkeypatch.setattr(environment, "_GPU_DEVICES", ())
    monkeypatch.setenv("PATH", str(world.root / "bin"))
    assert lacking() == [["nvidia-cuda-nvcc-cu12"]]
    write(world.root, {"bin/sbatch": Script("#!/bin/sh\n")})
    assert lacking() == [[f"jax-cuda12-plugin[with-cuda]=={record.version.partition('+')[0]}"]]


def test_several_cpu_processes_are_refused(world, folder):
    assert "cannot join on a quick build" in world.run("test", "--processes", "2", code=3).text
    joined = "import jax, jax._src.distributed as it; it.global_state.num_processes = 2; jax.devices()"
    code, text = python(folder / "bin/python", joined)
    assert code == 1 and "2 CPU processes cannot join" in text


def test_the_unpatched_twin_is_a_build_without_patches(world, folder):
    build = installed.of_python(folder)
    assert build.patches == ("one",) and installed.of_python(build.unpatched).patches == ()
    assert installed.of_python(build.unpatched).fingerprint != build.fingerprint
    assert "--baseline needs a PATH" in world.run("test", "--python", sys.executable, "--baseline", code=2).text


def test_a_copy_is_installed_elsewhere_only_on_the_same_libraries(world, folder, wheel, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(world.root / "elsewhere"))
    other = shutil.copytree(wheel, world.root / "other/tensorflow")
    install = ("build", "--manifest", world.manifest, "--install", "--from", "out", "--json")
    with (other / "libtensorflow_cc.so.2").open("ab") as library:
        library.write(b"\0")
    assert "are not those that the plugin was linked with" in xlapatch(*install, "--wheel", other, code=3).text
    assert python(f"{xlapatch(*install).json['environment']}/bin/python", IMPORT) == (0, "imported\n")
