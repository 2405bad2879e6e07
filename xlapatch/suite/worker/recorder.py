"""The `recorder` fixture: makes a check, keeps what it found for the report, and fails the case if it must."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

import pytest

from xlapatch.suite.job import Probe
from xlapatch.suite.probes import Observation, Shows
from xlapatch.suite.results import Case, Measures, Outcome, ProbeResult
from xlapatch.suite.sharding import check, formula, numbers
from xlapatch.suite.sharding.step import Setting, Step
from xlapatch.suite.sharding.target import Target


class Recorder:
    def __init__(self, name: str, target: Target, folder: Path, *, saves: bool) -> None:
        self.case = Case(name, Outcome.PASSED)
        self._target = target
        self._folder = folder
        self._saves = saves

    def check(self, step: Step, setting: Setting, reference: numbers.Arrays | None = None) -> None:
        """Hold `step` to its formula, its shardings and a single-device run."""
        try:
            found = check.check(step, setting, self._target, reference)
        except check.NoGspmd:
            pytest.skip("this JAX has no GSPMD: it always partitions with Shardy")
        path = self._folder / f"{_file_name(self.case.name)}.hlo"
        if self._saves:
            path.write_text(found.text, encoding="utf-8")
        measures = Measures(
            formula.traffic(found.collectives), found.peak_bytes, found.compile_seconds, found.step_seconds
        )
        self.case = replace(self.case, measures=measures, differences=tuple(found.differences), hlo=str(path))
        if found.faults:
            pytest.fail("\n".join([*found.faults, f"HLO: {path}"]), pytrace=False)

    def judge(self, probe: Probe, seen: Observation) -> None:
        result = ProbeResult(probe.patch, seen.shows, Shows.PATCHED if probe.patched else Shows.STOCK, seen.evidence)
        self.case = replace(self.case, probe=result)
        if seen.shows is Shows.UNKNOWN:
            pytest.skip(f"cannot tell: {seen.evidence}")
        if result.missing:
            lines = f"expected the effect of {probe.patch}", f"found stock behaviour: {seen.evidence}"
            pytest.fail("\n".join([*lines, "Check that this jaxlib was built with the patch."]), pytrace=False)


def _file_name(name: str) -> str:
    tidy = re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[-100:]
    return tidy if tidy == name else f"{tidy}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
