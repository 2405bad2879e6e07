"""What a run on GPUs is asked to do, and what it may claim. There are no GPUs here, so the workers are stood in for."""

from xml.etree import ElementTree

import pytest
from world import write, xlapatch

from xlapatch.builds.installed import Installed
from xlapatch.suite import runner, supervisor
from xlapatch.suite.job import GPU_TIMEOUT, TIMEOUT, Case, Devices, Environment, Outcome, ProbeResult, Run
from xlapatch.suite.probes import Shows

SPEC = "xla/xla/backends/gpu/target_config/specs/h100_sxm.txtpb"


def environment(target, devices):
    return Environment("python", "1", "1", {}, target, "toy", devices, 1, "")


@pytest.fixture
def machine(world, monkeypatch):
    """Runs `test` on a build for `backend`, with this many GPUs. The probe can tell only with several of them."""

    def run(backend, gpus, *options, code=0, patches=("replicate-rng",), failing=None, distance=0):
        def supervise(job, plan, tell):
            target = job.devices.target or "cpu"
            devices = job.devices.count or (gpus if target == "gpu" else 8)
            shows = Shows.PATCHED if target != "cpu" and devices > 1 else Shows.UNKNOWN
            probe = ProbeResult("replicate-rng", shows, Shows.PATCHED if patches else Shows.STOCK, "no replicas")
            step = Case("step", Outcome.FAILED if target == failing else Outcome.PASSED)
            tell(step, 1)
            return Run(environment(target, devices), (step, Case("probe", Outcome.SKIPPED, probe=probe)))

        build = Installed(world.root / "python", "f", "1+xp.f", patches, None, backend, "c0ffee", distance)
        monkeypatch.setattr("xlapatch.builds.installed.chosen", lambda python, manifest: build)
        monkeypatch.setattr(runner, "supervise", supervise)
        return xlapatch("test", "--xla", "xla", "--out", "out", *options, code=code)

    write(world.root, {SPEC: "A GPU.\n"})
    (world.root / "python").symlink_to("/bin/true")
    return run


def summary(result):
    return result.json["state"], [part["environment"]["target"] for part in (result.json, *result.json["also"])]


def test_a_gpu_build_is_tested_on_gpus_and_a_cpu_build_is_not_made_to(machine):
    assert summary(machine("cuda", 4, "--json")) == ("passed", ["gpu"])
    assert summary(machine("cpu", 0, "--json", patches=())) == ("passed", ["cpu"])


def test_a_probe_of_a_built_patch_that_cannot_tell_is_partial_unless_another_target_can(machine, world):
    assert "The result is partial The probe of replicate-rng cannot tell" in machine("cuda", 0, "--target", "cpu").text
    assert summary(machine("cuda", 0, "--json", "--target", "cpu", "--junit", "j.xml")) == ("partial", ["cpu"])
    skipped = ElementTree.parse(world.root / "j.xml").find("testsuite[@name='xlapatch.unproven']//skipped")
    assert skipped.text.startswith("partial: The probe of replicate-rng")
    assert summary(machine("cuda", 0, "--json", "--target", "cpu,gpu-compile")) == ("passed", ["cpu", "gpu-compile"])


def test_one_gpu_is_partial_and_brings_the_other_two_targets_in(machine, world):
    result = machine("cuda", 1, "--json")
    assert summary(result) == ("partial", ["gpu", "cpu", "gpu-compile"])
    assert ["one device shards nothing" in line for line in result.json["unproven"]] == [True]
    assert summary(machine("cuda", 1, "--json", failing="gpu-compile", code=1))[0] == "failed"
    assert summary(machine("cuda", 4, "--json", "--devices", "1")) == ("partial", ["gpu"])
    write(world.root, {SPEC: None})
    assert "gpu-compile could not be run too" in machine("cuda", 1).text


def test_every_report_names_the_commit_of_a_build_that_was_not_made_at_the_base(machine, world):
    assert "built at XLA's c0ffee, 3 commits before the base" in machine("cuda", 4, distance=-3).text
    assert "c0ffee" not in machine("cuda", 4).text
    found = machine("cuda", 4, "--json", "--junit", "j.xml", distance=-3).json["environment"]
    assert (found["commit"], found["distance"]) == ("c0ffee", -3)
    properties = {one.get("name"): one.get("value") for one in ElementTree.parse(world.root / "j.xml").iter("property")}
    assert (properties["commit"], properties["distance"]) == ("c0ffee", "-3")


def breaking(world, *patterns):
    entry = f"{{name: mine, file: mine.patch, reason: For a test., breaks: {list(patterns)}}}"
    write(world.root, {"manifest.yaml": f"version: 1\nxla: {{base: main}}\npatches: [{entry}]\n", "mine.patch": ""})


def test_a_case_may_fail_only_if_a_patch_of_the_build_is_meant_to_break_it(machine, world):
    breaking(world, "st*", "DotMergerTest.*")
    result = machine("cuda", 4, "--json", patches=("mine",), failing="gpu").json
    assert (result["cases"][0]["broken_by"], result["state"], result["stale_breaks"]) == ("mine", "passed", [])
    assert (
        "Broken on purpose, and counted as skipped by mine step"
        in machine("cuda", 4, patches=("mine",), failing="gpu").text
    )
    machine("cuda", 4, patches=(), failing="gpu", code=1)
    breaking(world, "steps")
    machine("cuda", 4, patches=("mine",), failing="gpu", code=1)


def test_a_pattern_that_breaks_nothing_on_any_target_is_reported(machine, world):
    def stale(*options, failing=None):
        return machine("cuda", 4, "--json", *options, patches=("mine",), failing=failing).json["stale_breaks"]

    breaking(world, "step", "misspelt-*")
    passed = "mine is meant to break step, but every such test that ran passed."
    absent = "mine is meant to break misspelt-*, but no such test ran."
    assert stale() == [passed, absent]
    assert stale("-k", "step") == [passed]
    assert stale("--target", "cpu,gpu", failing="gpu") == stale("--target", "cpu,gpu", failing="cpu") == [absent]
    assert passed in machine("cuda", 4, patches=("mine",)).text


@pytest.mark.parametrize(
    ("target", "given", "allowed"), [("gpu", None, GPU_TIMEOUT), ("cpu", None, TIMEOUT), ("gpu", 5, 5)]
)
def test_a_case_on_a_gpu_has_time_for_autotuning(target, given, allowed):
    assert supervisor.seconds_for_a_case(given, environment(target, 1)) == allowed


@pytest.mark.parametrize(
    ("count", "variables", "own"),
    [
        (None, {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, [3]),
        (None, {}, [3]),
        (None, {"CUDA_VISIBLE_DEVICES": "3"}, [0]),
        (None, {"SLURM_GPUS_PER_TASK": "1"}, [0]),
        (None, {"SLURM_GPUS_PER_TASK": "1", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}, [3]),
        (None, {"SLURM_GPUS_PER_TASK": "1", "SLURM_GPU_BIND": "none"}, [3]),
        (None, {"SLURM_GPUS_PER_TASK": "1", "SLURM_TRES_BIND": "gres/gpu:none"}, [3]),
        (None, {"SLURM_GPU_BIND": "closest", "CUDA_VISIBLE_DEVICES": "2,3"}, [1]),
        (8, {"SLURM_GPUS_PER_TASK": "2", "HIP_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"}, [6, 7]),
        (8, {"ROCR_VISIBLE_DEVICES": "6,7"}, [0, 1]),
        (8, {"CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"}, [6, 7]),
    ],
)
def test_a_slurm_task_takes_gpus_that_it_can_see(count, variables, own):
    assert Devices("gpu", count, 4, slurm=True).gpus_of(3, {"SLURM_LOCALID": "3", **variables}) == own
