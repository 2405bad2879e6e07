"""`xlapatch run`, in a process of its own, on the real JAX of this environment."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import sysconfig
import venv
from dataclasses import replace
from pathlib import Path

import pytest
from world import Result, write

from xlapatch.builds.built import (
    BuildOptions,
    BuiltSource,
    BuiltWheel,
    Kind,
    Record,
    read_record,
    unpatched_twin,
    write_record,
)
from xlapatch.builds.installed import RECORD_NAME
from xlapatch.run import Guest, prepare
from xlapatch.system.processes import XLAPATCH

SHARDED = """
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
jax.config.update("jax_num_cpu_devices", 4)
mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("data", "model"))
on = lambda *axes: NamedSharding(mesh, P(*axes))

def step(unused, batch, params, bias):
    hidden = jax.lax.fori_loop(0, 3, lambda _, it: jnp.tanh(it), batch @ params["w"])
    return hidden, 2 * jax.lax.with_sharding_constraint(jnp.cos(bias), on("model")), 3 * jnp.arange(8.0)

ones = lambda *shape: np.ones(shape, "f")
given = (on("data"), on("data"), on(None, "model"), None)
jitted = jax.jit(step, in_shardings=given, out_shardings=(None, None, on("data")))
jitted(ones(2), ones(8, 4), {"w": ones(4, 6)}, ones(4))
"""
COUNTING = """
import sys, jax, numpy as np
if sys.argv[1:]:
    jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.monitoring.register_event_listener(lambda event, **_: event.endswith("/cache_hits") and print("hit"))
jax.jit(lambda x: x * 3)(np.ones(3))
"""
BUSY = """
import select, sys, jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)  # Too late, if the profiler has brought up the backend.
while not select.select([sys.stdin], [], [], 0.02)[0]:
    jax.jit(jax.numpy.sinh)(np.ones(3)).block_until_ready()
"""


class Runner:
    def __init__(self, root):
        self.root = root
        write(root, {"manifest.yaml": "version: 1\nxla: {base: main}\nrun: {cache_variables: [MY_TILING]}\n"})

    def start(self, *args, **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("XLA", "JAX"))}
        own = {"JAX_PLATFORMS": "cpu", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0", **variables}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*XLAPATCH, "run", "--python", sys.executable, *map(str, args)]
        return subprocess.Popen(command, env=inherited | own, text=True, start_new_session=True, **pipes)

    def __call__(self, *args, code=0, **variables):
        process = self.start(*args, **variables)
        out, err = process.communicate()
        assert process.returncode == code, out + err
        return Result(code, out, err)

    def build(self, fingerprint):
        """An environment that passes for a build, and borrows this one's JAX."""
        folder, version, source = self.root / fingerprint, f"0.10.2+xp.{fingerprint}", BuiltSource("", None, ())
        venv.create(folder, symlinks=True)
        (packages,) = folder.glob("lib/python*/site-packages")
        info = {f"jaxlib-{version}.dist-info/METADATA": f"Name: jaxlib\nVersion: {version}\n"}
        write(packages, {**info, "borrowed.pth": sysconfig.get_path("purelib") + "\n"})
        options, wheels = BuildOptions("cpu", "3", "any", (), ()), (BuiltWheel("jaxlib.whl", ""),)
        record = Record(fingerprint, version, "", "", source, source, (), (), options, wheels)
        write_record(record, folder / "xlapatch-build.json")
        return ["--python", folder]


@pytest.fixture
def run(world):
    return Runner(world.root)


def wait_for(process, pattern):
    return next(found for line in process.stderr if (found := re.search(pattern, line)))


@pytest.mark.parametrize("options", [[], ["--dump-sharding", "dump"]])
def test_the_exit_status_and_signals_pass_through(run, options):
    run(*options, "--", "sh", "-c", "exit 42", code=42)
    run(*options, "--", "sh", "-c", "kill -HUP $$", code=-signal.SIGHUP)
    with run.start(
        *options, "--", "sh", "-c", "trap 'exit 7' TERM; echo ready >&2; while :; do sleep 0.05; done"
    ) as it:
        wait_for(it, "^ready")
        it.terminate()
        it.communicate()
    assert it.returncode == 7
    assert "cannot run no-such-program" in run(*options, "--", "no-such-program", code=3).text


def test_profiles_reach_the_program_and_its_own_sitecustomize_still_runs(run):
    files = {"a.env": "export XLA_FLAGS=--a\nunset GONE\n", "b.env": 'export XLA_FLAGS="$XLA_FLAGS --b"\n'}
    write(run.root, {**files, "site/sitecustomize.py": "print('mine')\n"})
    script = (
        "import os, sys; print(os.environ['XLA_FLAGS'], os.environ.get('GONE'), sys.argv[1:], 'jax' in sys.modules)"
    )
    args = ["--profile", "a.env", "--profile", "b.env", "--", "python", "-c", script, "--json", "$HOME"]
    assert run(*args, GONE="1", PYTHONPATH="site").out.endswith("mine\nmine\n--a --b None ['--json', '$HOME'] False\n")


def test_two_builds_never_share_an_executable_and_each_finds_its_own(run):
    one, other, mine = run.build("aaaa"), run.build("bbbb"), {"JAX_COMPILATION_CACHE_DIR": str(run.root / "mine")}

    def hits(build, *args, **variables):
        return "hit" in run(*build, "--", "python", "-c", COUNTING, *args, **mine, **variables).out

    assert [hits(one), hits(other), hits(one), hits(one, MY_TILING="8")] == [False, False, True, False]
    assert sorted(path.name[:5] for path in (run.root / "mine").iterdir()) == ["aaaa", "aaaa-", "bbbb"]
    # A program that sets the folder itself.
    assert [hits(one, "shared"), hits(other, "shared"), hits(other, "shared")] == [False, False, True]


def test_the_baseline_is_the_quick_builds_unpatched_twin_with_a_cache_of_its_own(run):
    build = run.build("aaaa")
    assert "--baseline needs a quick build" in run(*build, "--baseline", "--", "true", code=2).text
    folder = run.root / "aaaa"
    record = replace(read_record(folder / RECORD_NAME), kind=Kind.QUICK)
    twin = unpatched_twin(record)
    venv.create(folder / "unpatched", symlinks=True)
    write_record(record, folder / RECORD_NAME)
    write_record(twin, folder / "unpatched" / RECORD_NAME)

    def seen(*options):
        script = "command -v python; basename $JAX_COMPILATION_CACHE_DIR"
        return run(*build, *options, "--", "sh", "-c", script).out.splitlines()

    assert seen() == [str(folder / "bin/python"), "aaaa"]
    assert seen("--baseline") == [str(folder / "unpatched/bin/python"), twin.fingerprint]


def test_dumps_appear_although_the_cache_is_warm(run):
    run("--", "python", "-c", COUNTING)
    assert "hit" in run("--", "python", "-c", COUNTING).out
    result = run("--", "python", "-c", COUNTING, XLA_FLAGS="--xla_dump_to=dump --xla_dump_hlo_pass_re=.*")
    assert "hit" not in result.out and "cache is off" in result.err
    assert list(run.root.glob("dump/*.after_*"))
    assert "XLA_HLO_DEBUG" in run("--", "true", XLA_HLO_DEBUG="1").err
    assert not run("--", "true", XLA_IR_DEBUG="0").err


def test_the_report_names_where_each_sharding_came_from(run):
    write(run.root, {"a dump/shardy/module_0007.jit_stale/02.after_propagation.mlir": ""})
    text = run("--dump-sharding", "a dump", "--", "python", "-c", SHARDED).out
    (function,) = json.loads((run.root / "a dump/shardings.json").read_text())["functions"]
    assert function["name"] == "jit_step" and "model from input params['w']" in text

    def origins(name):
        (value,) = (value for value in function["values"] if value["value"] == name)
        return {
            it["axis"]: [re.sub(r"%\S+ ", "", step) for step in (it["source"] or "given", *it["through"])]
            for it in value["origins"]
        }

    assert origins("input batch") == {"data": ["given"]}
    assert origins("output 0") == {
        "data": ["input batch", "dot", "while"],
        "model": ["input params['w']", "dot", "while"],
    }
    assert origins("input bias") == {"model": ["constraint 0", "cosine"]}
    assert origins("output 1") == {"model": ["constraint 0", "multiply"]}
    assert origins(next(it["value"] for it in function["values"] if "iota" in it["value"]))["data"][0] == "output 2"


def traces(folder):
    return [path for path in Path(folder).rglob("*.xplane.pb") if b"sinh" in path.read_bytes()]


def test_the_manifests_default_traces_the_whole_program(run):
    write(run.root, {"manifest.yaml": ("run: {", "run: {profiler: trace, ")})
    script = "import jax; jax.config.update('jax_num_cpu_devices', 2); jax.numpy.sinh(1.0)"
    run("--profiler", "off", "--", "python", "-c", script)
    assert not (run.root / "xlapatch-trace").exists()
    run("--", "python", "-c", script)
    assert traces(run.root / "xlapatch-trace")


def test_a_signal_takes_a_timed_trace_of_a_running_program(run):
    with run.start(
        "--profiler", "signal", "--trace-seconds", "0.5", "--trace-dir", "t", "--", "python", "-c", BUSY
    ) as it:
        pid = int(wait_for(it, r"kill -USR1 (\d+)")[1])
        for _ in range(20):  # On a busy machine, a trace may end while the program is still compiling.
            os.kill(pid, signal.SIGUSR1)
            wait_for(it, "wrote a trace")
            if traces(run.root / "t"):
                break
        assert traces(run.root / "t") and it.poll() is None
        it.communicate()
    assert it.returncode == 0


def test_the_server_gives_a_trace_over_loopback_and_needs_a_free_port(run):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        options = ["--profiler", "server", "--port", port, "--", "python", "-c", BUSY]
        assert f"port {port} cannot be used" in run(*options, code=3).text
    with run.start(*options) as it:
        wait_for(it, "every interface")
        wait_for(it, "server is on port")
        collect = [
            "-m",
            "jax.collect_profile",
            str(port),
            "500",
            "--host=127.0.0.1",
            "--log_dir=t",
            "--no_perfetto_link",
        ]
        subprocess.run([sys.executable, *collect], check=True, env={**os.environ, "no_grpc_proxy": "127.0.0.1"})
        it.communicate()
    assert traces(run.root / "t")


OWN_TRACES = """
import jax
from jax.profiler import start_trace, stop_trace
if EARLY:
    start_trace("early")
jax.numpy.sinh(1.0)
if EARLY:
    stop_trace()
with jax.profiler.trace("own"):
    jax.numpy.sinh(jax.numpy.ones(2))
"""


@pytest.mark.parametrize("early", [False, True])
def test_a_program_that_takes_its_own_trace_gets_it_and_lives(run, early):
    told = run("--profiler", "trace", "--", "python", "-c", f"EARLY = {early}{OWN_TRACES}").err
    assert traces(run.root / "own") and traces(run.root / ("early" if early else "xlapatch-trace"))
    assert ("no trace was taken" if early else "xlapatch's ends here") in told


def test_the_default_cache_is_off_for_several_processes_and_the_users_own_is_not(world):
    def folder(**variables):
        return prepare(variables, Guest(build="f"), print).get("JAX_COMPILATION_CACHE_DIR")

    assert folder() == folder(SLURM_NTASKS="8", SLURM_STEP_NUM_TASKS="1") is not None
    assert folder(SLURM_NTASKS="2") is folder(OMPI_COMM_WORLD_SIZE="2") is None
    assert folder(SLURM_NTASKS="2", JAX_COMPILATION_CACHE_DIR="/shared") == "/shared/f"


def test_the_default_cache_goes_off_when_a_program_joins_another_with_no_launcher(run):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
    script = f"jax.distributed.initialize({address!r}, 2, int(sys.argv[1]), coordinator_bind_address={address!r})"
    script = f"import sys, jax; {script}; print(jax.config.jax_compilation_cache_dir)"
    own = [{}, {"JAX_COMPILATION_CACHE_DIR": "mine"}]
    both = [run.start("--", "python", "-c", script, rank, no_grpc_proxy="127.0.0.1", **own[rank]) for rank in (0, 1)]
    (default, told), (chosen, _) = (process.communicate() for process in both)
    assert (default, chosen) == ("None\n", "mine/unrecorded\n") and "has 2 processes" in told


def test_a_profile_that_discards_anothers_flags_is_warned_of(run):
    write(run.root, {f"{name}.env": f"export XLA_FLAGS=--xla_{name}=1\n" for name in "ab"})
    assert "discards flags that a.env set" in run("--profile", "a.env", "--profile", "b.env", "--", "true").text
