"""The regression suite's report, as JSON. docs/suite.md lists the fields."""

from dataclasses import asdict

from xlapatch.suite.compare import pairs
from xlapatch.suite.results import Report, Run


def render(report: Report) -> dict[str, object]:
    baseline = None
    if report.baseline:
        changed = {pair.after.name: pair.changed for pair in pairs(report.baseline, report.run) if pair.changed}
        baseline = _run(report.baseline) | {"changed": changed}
    return {
        "exit": report.exit_code,
        "seconds": report.seconds,
        "folder": report.folder and str(report.folder),
        **_run(report.run),
        "may_retire": [case.probe.patch for case in report.run.cases if case.probe and case.probe.may_retire],
        "baseline": baseline,
    }


def _run(run: Run) -> dict[str, object]:
    return {"summary": run.tally, **asdict(run)}
