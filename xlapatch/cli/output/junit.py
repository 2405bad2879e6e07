"""JUnit XML, as CI servers read it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from xlapatch.cli.output.terminal import printable
from xlapatch.system.secrets import hide


@dataclass(frozen=True)
class JunitCase:
    name: str
    tag: str | None
    """failure, error or skipped; None for a pass."""
    text: str
    seconds: float = 0


def suite(
    name: str, cases: Sequence[JunitCase], properties: Mapping[str, object], seconds: float | None = None
) -> Element:
    tags = Counter(case.tag for case in cases)
    if seconds is None:
        seconds = sum(case.seconds for case in cases)
    counts = {"tests": len(cases), "failures": tags["failure"], "errors": tags["error"], "skipped": tags["skipped"]}
    made = _add(Element("testsuites"), "testsuite", name=name, time=f"{seconds:.3f}", **counts)
    listed = _add(made, "properties")
    for key, value in properties.items():
        _add(listed, "property", name=key, value=value)
    for case in cases:
        element = _add(made, "testcase", classname=name, name=case.name, time=f"{case.seconds:.3f}")
        if case.tag:
            _add(element, case.tag, message=case.text.partition("\n")[0]).text = _text(case.text)
        elif case.text:
            _add(element, "system-out").text = _text(case.text)
    return made


def render(*suites: Element) -> bytes:
    root = Element("testsuites")
    root.extend(suites)
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True))


def _text(value: object) -> str:
    """Hide secrets, and spell out control characters, since XML cannot hold most of them even escaped."""
    return printable(hide(str(value)))


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    return SubElement(parent, tag, {key: _text(value) for key, value in attributes.items()})
