"""Reads the driver's output, and holds it against what a pass test expects."""

import re
from dataclasses import dataclass

from xlapatch.manifest.pass_test import Expectation

_FAULTS = {
    "unreadable": "the module cannot be parsed",
    "invalid": "the pass leaves an invalid module",
    "unexecuted": "the module cannot be executed",
}


@dataclass(frozen=True)
class DriverOutput:
    text: str

    def sections(self, name: str) -> list[str]:
        return [body.strip() for body in re.findall(rf"^@@{name}$(.*?)(?=^@@\w+$|\Z)", self.text, re.M | re.S)]

    @property
    def finished(self) -> bool:
        return bool(self.sections("end"))

    @property
    def shown(self) -> str:
        return re.sub(r"\n*^@@\w+$\n*", "\n", self.text, flags=re.M).strip()


def shortfall(run: DriverOutput, expected: Expectation) -> str | None:
    """The first way in which `run` is not what was expected."""
    if not run.finished:
        return "it crashes, or does not end"
    for section, fault in _FAULTS.items():
        if said := run.sections(section):
            return f"{fault}: {_first_line(said[0])}"
    error, module = "".join(run.sections("error")), "".join(run.sections("module"))
    if expected.error:
        if not re.search(expected.error, error):
            return f"the error is not /{expected.error}/: {_first_line(error)}" if error else "the pass gives no error"
        return None
    if run.sections("error"):
        return f"the pass fails: {_first_line(error)}"
    for patterns, wanted in ((expected.has, True), (expected.lacks, False)):
        for pattern in patterns:
            if bool(re.search(pattern, module, re.MULTILINE)) != wanted:
                return f"the module {'lacks' if wanted else 'has'} /{pattern}/"
    results = run.sections("device")
    if expected.result and not (results and all(re.search(expected.result, result) for result in results)):
        return f"the result is not /{expected.result}/: {_first_line(' '.join(results))}"
    if expected.devices and len(results) < 2:
        return "there are no two devices to compare"
    if expected.devices and (found := "agree" if len(set(results)) == 1 else "differ") != expected.devices:
        return f"the devices' numbers {found}"
    return None


def _first_line(text: str) -> str:
    return text.partition("\n")[0][:200]
