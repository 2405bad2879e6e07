import pytest

PROBES = """
from xlapatch.suite.probes import cannot_tell, patched
from xlapatch.suite.worker.patches import read_verifier, verifier_error

def effect(target):
    return patched(f"seen on {len(target.devices)} devices")

def blind(target):
    return cannot_tell("needs a TPU")

def careless(target):
    return True

def unshared(target):
    # Stock XLA gets past these fusions, as the patched one does past shared ones.
    return read_verifier(verifier_error(callee="second"))
"""


@pytest.fixture
def series(project):
    project.write("my probes.py", PROBES)
    project.manifest(
        present={"probe": "my probes.py:effect"},
        absent={"probe": "disable-windowed-dot"},
        blind={"probe": "my probes.py:blind"},
        shared={"probe": "allow-shared-fusions"},
        unprobed={},
        unshared={"probe": "my probes.py:unshared"},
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
        "probe-shared": "failed",
        "probe-unprobed": "skipped",
        "probe-unshared": "passed",
    }
    assert "expected the effect of absent\nfound stock behaviour" in ran.cases["probe-absent"]["message"]
    assert ran.json["may_retire"] == []


def test_a_stock_jaxlib_that_has_an_effect_passes_and_the_patch_may_be_retired(series):
    ran = series.run("-k", "probe")
    assert ran.code == 0
    assert "present: patched seen on 8 devices This jaxlib already has the effect" in ran.text
    assert "unshared: patched the verifier admits" in ran.text
    assert ran.text.count("may be retired") == 2
    assert "blind: cannot tell needs a TPU" in ran.text
    assert "the patch has no probe probe-unprobed" in ran.text


def test_a_faulty_probe_fails_with_the_next_step(project):
    project.write("probes.py", PROBES)
    project.manifest(**{name: {"probe": f"probes.py:{name}"} for name in ("careless", "efect", "effect")})
    ran = project.run("--json", "-k", "probe")
    assert ran.json["may_retire"] == ["effect"]
    cases = ran.cases
    assert "returned True\nReturn stock(...)" in cases["probe-careless"]["message"]
    assert "defines no 'efect'" in cases["probe-efect"]["message"]


def test_a_run_of_nothing_but_skips_is_not_green(project):
    ran = project.run("-k", "dot-merger")
    assert ran.code == 3
    assert "Every case was skipped" in ran.text
