"""Every model, on each of its meshes, under both partitioners."""

import functools
import math

import pytest

from xlapatch.suite.models import MODELS
from xlapatch.suite.sharding import numbers
from xlapatch.suite.sharding.step import Setting
from xlapatch.suite.sharding.target import Target
from xlapatch.suite.worker.recorder import Recorder

CASES = [
    (model, mesh, partitioner)
    for model, (_, meshes) in MODELS.items()
    for mesh in meshes
    for partitioner in ("shardy", "gspmd")
]


@functools.cache
def _reference(model: str, devices: int) -> numbers.Arrays:
    """A model's sizes depend only on the number of devices, so one run serves all its meshes."""
    return numbers.on_one_device(MODELS[model][0](Setting(devices, 1)))


@pytest.mark.parametrize(("model", "mesh", "partitioner"), CASES, ids=["-".join(case) for case in CASES])
def test_step(model: str, mesh: str, partitioner: str, target: Target, recorder: Recorder) -> None:
    devices = len(target.devices)
    squarest = max(rows for rows in range(1, math.isqrt(devices) + 1) if devices % rows == 0)
    if devices == 1 and mesh != MODELS[model][1][0]:
        pytest.skip("on one device, every mesh is the same")
    if mesh == "2d" and squarest == 1:
        pytest.skip(f"{devices} devices make no 2D mesh")
    data = {"data": devices, "model": 1, "2d": squarest}[mesh]
    setting = Setting(data, devices // data, target.gpu, partitioner == "gspmd")
    recorder.check(MODELS[model][0](setting), setting, _reference(model, devices) if target.runs else None)
