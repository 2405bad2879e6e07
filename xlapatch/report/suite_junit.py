"""The regression suite's report, as JUnit XML."""

from dataclasses import asdict
from xml.etree.ElementTree import Element

from xlapatch.report import junit
from xlapatch.suite.results import Case, Outcome, Report

_TAGS = {Outcome.FAILED: "failure", Outcome.SKIPPED: "skipped"}


def render(report: Report) -> bytes:
    run, root = report.run, Element("testsuites")
    cases = [junit.Case(case.name, _TAGS.get(case.outcome), _text(case), case.seconds) for case in run.cases]
    junit.add_suite(root, f"xlapatch.{run.environment.target}", cases, asdict(run.environment), report.seconds)
    return junit.render(root)


def _text(case: Case) -> str:
    if case.outcome in _TAGS or not case.probe:
        return case.message
    advice = ". If this jaxlib is stock, the patch may be retired" if case.probe.may_retire else ""
    return f"{case.probe.shows}: {case.probe.evidence}{advice}"
