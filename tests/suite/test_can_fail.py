"""Faults planted in the compiler's flags and in real steps. Each must be caught, and named."""

import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

NO_COMBINER = "--xla_disable_hlo_passes=cpu-all-reduce-combiner"
PLANTED = """
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec

from xlapatch.suite.worker import steps
from xlapatch.suite.models.transformer import rows
from xlapatch.suite.sharding import check
from xlapatch.suite.sharding.step import Setting

SETTING = Setting(2, 4)
STEP = rows(SETTING)

def changing(name, change):
    def function(values, pin):
        results = STEP.function(values, pin)
        return results | {name: change(results[name], pin)}
    return replace(STEP, function=function)

@pytest.fixture(scope="module")
def truth():
    return check.on_one_device(STEP)

def test_untouched(recorder, truth):
    recorder.check(STEP, SETTING, truth)

def test_result_sharding(recorder, truth):
    recorder.check(changing("table", lambda x, pin: pin(x, ())), SETTING, truth)

def test_input_sharding(recorder, truth):
    wrong = replace(STEP.inputs["table.momentum"], spec=(None, "model"))
    recorder.check(replace(STEP, inputs=STEP.inputs | {"table.momentum": wrong}), SETTING, truth)

def test_number(recorder, truth):
    mask = (jnp.arange(256) == 200)[:, None] & (jnp.arange(24) == 7)
    recorder.check(changing("table.momentum", lambda x, pin: x + 0.001 * mask), SETTING, truth)

def test_nan(recorder, truth):
    recorder.check(changing("loss", lambda x, pin: x * np.nan), SETTING, truth)

def on_each_device(target, function):
    whole = PartitionSpec()
    return jax.shard_map(function, mesh=target.mesh(8), in_specs=(), out_specs=whole, check_vma=False)

def test_one_replica(target):
    result = jax.jit(on_each_device(target, lambda: 1.0 + (jax.lax.axis_index("data") == 5)))()
    assert not check.compare({"one": result}, {"one": np.float32(1)})

def test_rng_replicas(target):
    draw = on_each_device(target, lambda: jax.random.uniform(jax.random.key(jax.lax.axis_index("data") // 7), (256,)))
    steps.test_agreement(draw, target)
"""


@pytest.fixture(scope="module")
def planted(new_project):
    project = new_project()
    project.write("planted.py", PLANTED)
    project.manifest(tests=["planted.py"])
    ran = project.run("--json", "-k", "planted")
    assert ran.code == 1
    return {name.removeprefix("planted.py::test_"): case for name, case in ran.cases.items()}


def test_the_step_passes_before_anything_is_planted(planted):
    assert planted["untouched"]["outcome"] == "passed"


@pytest.mark.parametrize(
    ("name", "diagnosis"),
    [
        ("result_sharding", r"all-gather\n  expected none\n  found 1, of 24,576 bytes\n    %\S+ = f32\[256,24\]"),
        ("result_sharding", r"sharding of result table: expected P\w*\('model',\), found P\w*\(\)"),
        ("input_sharding", r"sharding of input table.momentum: expected P\w*\(None, 'model'\), found P\w*\('model',\)"),
        ("number", r"value of table.momentum\[200, 7\] on device 3: expected"),
        ("nan", r"value of loss on device 0: .* found nan"),
        ("one_replica", r"value of one on device 5"),
        ("rng_replicas", r"as on replica 0, found .* on replica 7"),
    ],
)
def test_a_planted_fault_is_diagnosed(planted, name, diagnosis):
    assert planted[name]["outcome"] == "failed"
    assert re.search(diagnosis, planted[name]["message"])


def test_disabling_the_combiner_fails_with_a_diagnosis_and_the_saved_hlo(project):
    ran = project.run("-k", "mlp-data-shardy", "--junit", "junit.xml", XLA_FLAGS=NO_COMBINER)
    assert ran.code == 1
    assert f"XLA_FLAGS={NO_COMBINER}" in ran.out
    # Six matrices, six biases and the loss.
    assert re.search(
        r"FAILED mlp-data-shardy all-reduce expected 1, of (\S+) bytes .* found 13, of \1 bytes %", ran.text
    )
    failure = ElementTree.parse(project.folder / "junit.xml").find(".//failure")
    assert Path(failure.text.rpartition("HLO: ")[2]).read_text().count(" all-reduce(") == 13


@pytest.mark.parametrize(
    ("missing", "diagnosis"), [("shardy-xla", "XLA failed: "), ("spmd-partitioning", "did not partition the program")]
)
def test_a_broken_pipeline_is_diagnosed_without_a_traceback(project, missing, diagnosis):
    ran = project.run("--json", "-k", "zero2-data-shardy", XLA_FLAGS=f"--xla_disable_hlo_passes={missing}")
    (case,) = ran.cases.values()
    assert diagnosis in case["message"]
    assert ".py:" not in case["message"]


@pytest.fixture
def uncombined(project):
    return project.write("python", f'#!/bin/sh\nXLA_FLAGS={NO_COMBINER} exec "{sys.executable}" "$@"\n', 0o755)


def test_the_baseline_is_shown_beside_what_changed(project, uncombined):
    ran = project.run("-k", "mlp-data-shardy", "--python", uncombined, "--baseline", sys.executable)
    assert ran.code == 1
    assert "mlp-data-shardy outcome passed failed all-reduce 1 13 +1200.0%" in ran.text
    for figure in ("collectives 1 13", "bytes in collectives", "peak memory", "compile time", "step time"):
        assert figure in ran.text.partition("Sum over 1 case")[2]
    diff = (project.folder / re.search(r"the HLO differs:\s+(.*?\.diff)", ran.text)[1]).read_text()
    assert [len(re.findall(rf"(?m)^\{sign}.* all-reduce\(", diff)) for sign in "-+"] == [1, 13]


def test_a_failing_baseline_does_not_fail_the_run_and_an_unchanged_case_has_no_diff(project, uncombined):
    ran = project.run("--json", "-k", "embedding_rows-data-shardy or sweep-top_k-shardy", "--baseline", uncombined)
    assert ran.code == 0
    assert ran.json["baseline"]["summary"]["failed"] == 1
    changed = ran.json["baseline"]["changed"]["embedding_rows-data-shardy"]
    assert (changed[:2], changed[-1]) == (["outcome", "collectives"], "hlo")
    assert ran.cases["sweep-top_k-shardy"]["hlo_diff"] is None
