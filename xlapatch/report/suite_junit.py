"""The regression suite's report, as JUnit XML."""

from dataclasses import asdict
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from xlapatch.report.output import printable
from xlapatch.suite.results import Outcome, Report

_TAGS = {Outcome.FAILED: "failure", Outcome.SKIPPED: "skipped"}


def render(report: Report) -> bytes:
    run, root = report.run, Element("testsuites")
    name = f"xlapatch.{run.environment.target}"
    counts = {
        "tests": len(run.cases),
        "failures": run.tally[Outcome.FAILED],
        "errors": 0,
        "skipped": run.tally[Outcome.SKIPPED],
    }
    suite = _add(root, "testsuite", name=name, time=f"{report.seconds:.3f}", **counts)
    properties = _add(suite, "properties")
    for key, value in asdict(run.environment).items():
        _add(properties, "property", name=key, value=value)
    for case in run.cases:
        element = _add(suite, "testcase", classname=name, name=case.name, time=f"{case.seconds:.3f}")
        if case.outcome in _TAGS:
            _add(element, _TAGS[case.outcome], message=case.message.partition("\n")[0]).text = printable(case.message)
        elif case.probe:
            advice = ". If this jaxlib is stock, the patch may be retired" if case.probe.may_retire else ""
            _add(element, "system-out").text = printable(f"{case.probe.shows}: {case.probe.evidence}{advice}")
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True))


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    """XML cannot hold most control characters, even escaped."""
    return SubElement(parent, tag, {key: printable(str(value)) for key, value in attributes.items()})
