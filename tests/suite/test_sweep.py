"""The sweep's own machinery, with operations whose answer from NumPy is wrong on purpose."""

import re
import subprocess
import sys

import pytest

OPERATIONS = """

import jax
import numpy as np

from xlapatch.suite.worker.sweep import FAMILIES, Operation, Writer, _IMPORTS, _truth, sweep

def run(target, recorder, count=1, **fields):
    programs = Writer(target, "shardy", "seed").programs(Operation(**fields))
    sweep(list(programs)[:count], target, recorder, gspmd=False)

def test_right(target, recorder):
    run(target, recorder, 2, inputs="x:nm", jax="x.sum(0), x.max(0)")

def test_one_offset(target, recorder):
    run(target, recorder, inputs="x:nm i:", jax="x, x + (i == 9)", numpy="x, x")

def test_last_digit(target, recorder):
    run(target, recorder, inputs="r:nm", jax="r", numpy="np.nextafter(r, 9)")

def test_within_ulps(target, recorder):
    run(target, recorder, inputs="r:nm", jax="r", numpy="np.nextafter(r, 9)", ulps=2)

def test_beyond_ulps(target, recorder):
    run(target, recorder, inputs="r:nm", jax="r * 1.000002", numpy="r", ulps=4)

def test_known(target, recorder):
    run(target, recorder, inputs="x:nm", jax="x", numpy="-x", known="upstream's", seen=["shardy-1"])

def test_known_elsewhere(target, recorder):
    run(target, recorder, 2, inputs="x:nm", jax="x", numpy="-x", known="upstream's", seen=["shardy-1"])

def test_abort(target, recorder):
    run(target, recorder, inputs="x:nm", jax="__import__('os').abort()", numpy="x")

def test_table(target):
    for operation in (operation for family in FAMILIES.values() for operation in family):
        program = next(Writer(target, "shardy", "seed").programs(operation))
        names = {**_IMPORTS, "devices": target.devices}
        exec(program.script, names)
        shapes = [result.shape for result in jax.eval_shape(names["f"], *names["inputs"])]
        assert shapes == [np.shape(truth) for truth in _truth(program.reference, 0)], operation

def test_unrelated():
    assert False
"""


@pytest.fixture(scope="module")
def cases(new_project):
    project = new_project()
    project.write("operations.py", OPERATIONS)
    project.manifest(tests=["operations.py"])
    ran = project.run("--json", "-k", "operations.py")
    return {name.removeprefix("operations.py::test_"): case for name, case in ran.cases.items()}


def test_every_shipped_operation_has_the_same_shapes_in_jax_and_numpy(cases):
    assert cases["table"]["message"] == ""


def test_a_result_must_be_exact_unless_the_operation_allows_an_error(cases):
    names = ("right", "last_digit", "within_ulps", "beyond_ulps")
    assert [cases[name]["outcome"] for name in names] == ["passed", "failed", "passed", "failed"]


def test_a_known_fault_excuses_only_the_programs_that_showed_it(cases):
    assert (cases["known"]["outcome"], cases["known"]["differences"]) == ("passed", ["upstream's"])
    assert re.match(r"program shardy-2: value of results\[0\].*\n1 of 2 programs", cases["known_elsewhere"]["message"])


def test_a_failure_prints_a_script_that_shows_the_wrong_value(cases):
    diagnosis, _, script = cases["one_offset"]["message"].partition("\nTo reproduce it:\n")
    expected, found = re.search(r"results\[1\].* expected (\S+) as in NumPy.* found (\S+)", diagnosis).groups()
    assert script.endswith(f"# It should be {expected}.") and len(script.splitlines()) < 25
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert float(printed) == float(found) == float(expected) + 1


def test_a_crash_prints_the_script_that_was_running_and_a_later_case_does_not(cases):
    assert re.search(r"(?s)killed by signal 6.*To reproduce it:.*abort\(\)", cases["abort"]["message"])
    assert "To reproduce" not in cases["unrelated"]["message"]
