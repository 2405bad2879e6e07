"""Each patch's probe."""

import importlib
import runpy
from typing import Any

import pytest

from xlapatch.suite.job import Probe
from xlapatch.suite.probes import SHIPPED, Observation
from xlapatch.suite.sharding.target import Target
from xlapatch.suite.worker.recorder import Recorder


def test_probe(probe: Probe, target: Target, recorder: Recorder) -> None:
    if probe.source is None:
        pytest.skip("the patch has no probe")
    seen = _load(probe.source)(target)
    if not isinstance(seen, Observation):
        message = f"{probe.source} returned {seen!r}\nReturn stock(...), patched(...) or cannot_tell(...)."
        pytest.fail(message, pytrace=False)
    recorder.judge(probe, seen)


def _load(source: str) -> Any:
    place, _, function = SHIPPED.get(source, source).rpartition(":")
    if source in SHIPPED:
        return getattr(importlib.import_module(f"xlapatch.suite.probes.{place}"), function)
    names = runpy.run_path(place)
    if function not in names:
        pytest.fail(f"{place} defines no '{function}'\nCorrect `probe` in the manifest.", pytrace=False)
    return names[function]
