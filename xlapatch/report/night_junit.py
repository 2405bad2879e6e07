"""The nightly report as JUnit XML: the stages, the patches and the suite's cases."""

import contextlib
from xml.etree import ElementTree

from xlapatch.carry.verdicts import Verdict
from xlapatch.nightly import folder as names
from xlapatch.nightly.night import State
from xlapatch.report import junit
from xlapatch.report.night import NightReport, change_line
from xlapatch.report.parts import commit_line


def render_junit(report: NightReport) -> bytes:
    root = ElementTree.Element("testsuites")
    tags = {0: None, 1: "failure", 3: "error"}
    stages = [
        junit.Case(
            name,
            "skipped" if stage.state in (State.NOT_RUN, State.PARTIAL) else tags[stage.state.exit_code],
            "\n".join((f"{stage.state}: {stage.summary}", *stage.findings, stage.output)).strip(),
            stage.seconds or 0,
        )
        for name, stage in report.stages.items()
    ]
    junit.add_suite(
        root, "xlapatch.stages", stages, {"since the last run": "; ".join(map(change_line, report.changes))}
    )
    patches = [
        junit.Case(
            patch.name,
            "skipped"
            if patch.verdict == Verdict.OFF
            else "failure"
            if Verdict(patch.verdict).needs_attention
            else None,
            "\n".join(
                (f"{patch.verdict}: {patch.summary}", commit_line(patch.responsible) if patch.responsible else "")
            ),
        )
        for patch in report.night.patches
    ]
    junit.add_suite(root, "xlapatch.patches", patches, {})
    if report.stages["test"].state.is_answer:
        with contextlib.suppress(OSError, ElementTree.ParseError):
            root.extend(ElementTree.parse(report.folder.of(report.night) / names.TESTS_JUNIT).getroot())
    return junit.render(root)
