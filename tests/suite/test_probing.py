import pytest

PROBES = """
from xlapatch.suite.probes import cannot_tell, fusions, patched

def effect(target):
    return patched(f"seen on {len(target.devices)} devices")

def blind(target):
    return cannot_tell("needs a TPU")

def careless(target):
    return True

def unshared(target):
    return fusions.read(fusions.verifier_error(callee="second"))
"""


@pytest.fixture
def series(project):
    project.write("my probes.py", PROBES)
    project.manifest(
        present={"probe": "my probes.py:effect"},
        absent={"probe": "disable-windowed-dot"},
        blind={"probe": "my probes.py:blind"},
        unprobed={},
        off={"probe": "my probes.py:effect", "enabled": False},
    )
    return project


def test_a_patched_jaxlib_that_lacks_an_effect_fails(series):
    ran = series.run("--patched", "--json", "-k", "probe")
    assert ran.code == 1
    assert {name: case["outcome"] for name, case in ran.cases.items()} == {
        "probe-present": "passed",
        "probe-absent": "failed",
        "probe-blind": "skipped",
        "probe-unprobed": "skipped",
    }
    assert "expected the effect of absent\nfound stock behaviour" in ran.cases["probe-absent"]["message"]
    assert ran.json["may_retire"] == []


def test_a_stock_jaxlib_that_has_an_effect_passes_and_the_patch_may_be_retired(series):
    ran = series.run("-k", "probe")
    assert ran.code == 0
    assert "present: patched seen on 8 devices This jaxlib already has the effect" in ran.words
    assert ran.words.count("may be retired") == 1
    assert "blind: cannot tell needs a TPU" in ran.words
    assert "the patch has no probe probe-unprobed" in ran.words


def test_a_faulty_probe_fails_with_the_next_step(project):
    project.write("probes.py", PROBES)
    project.manifest(careless={"probe": "probes.py:careless"}, misnamed={"probe": "probes.py:efect"})
    cases = project.run("--json", "-k", "probe").cases
    assert "returned True\nReturn stock(...)" in cases["probe-careless"]["message"]
    assert "defines no 'efect'" in cases["probe-misnamed"]["message"]


def test_the_fusion_probe_says_patched_once_the_verifier_gets_past_the_fusions(project):
    project.write("probes.py", PROBES)
    project.manifest(unshared={"probe": "probes.py:unshared"})
    assert project.run("--json", "-k", "probe").json["may_retire"] == ["unshared"]


def test_a_run_of_nothing_but_skips_is_not_green(project):
    ran = project.run("-k", "dot-merger")
    assert ran.code == 3
    assert "Every case was skipped" in ran.words
