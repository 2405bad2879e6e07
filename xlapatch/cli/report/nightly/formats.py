"""The nightly report for a terminal, and as Markdown, JUnit XML and a page."""

import contextlib
import json
from collections.abc import Iterator
from xml.etree import ElementTree

from xlapatch.automation.nightly import folder as names
from xlapatch.automation.nightly.folder import NightlyFolder
from xlapatch.automation.nightly.night import QUICK_TEST, NightPatch, Stage, StageState
from xlapatch.carry.verdicts import Verdict
from xlapatch.cli.output import html, junit, markdown
from xlapatch.cli.output.tables import Row, colour_of, commit_line, table
from xlapatch.cli.output.terminal import say, tidy_path
from xlapatch.cli.report.nightly.summary import NightReport
from xlapatch.system.folder import replace_file

_MOST_FINDINGS = 10
_NIGHTS_SHOWN = 14


def show(report: NightReport, *, published: bool) -> None:
    say(report.headline, style=colour_of(report.state) or "bold")
    print()
    for change in report.changes:
        say(change.line + (f": {commit_line(change.responsible)}" if change.responsible else "."), hang=2)
    if report.changes:
        print()
    rows = [Row(name, stage.state, [stage.summary, *stage.findings[:3]]) for name, stage in report.stages.items()]
    table(rows, Row("STAGE", "STATE", ["RESULT"]))
    print()
    where = report.folder.path / names.PAGE if published else report.folder.of(report.night)
    say(f"{'The report is' if published else 'The logs are in'} {tidy_path(where)}")


def _markdown_lines(report: NightReport) -> Iterator[str]:
    night, text = report.night, markdown.text
    yield f"# {text(report.headline)}\n\n## Since the last run\n"
    for change in report.changes:
        yield f"- {text(change.line)}" + (f": {markdown.commit(change.responsible)}" if change.responsible else ".")
    if not report.changes:
        yield report.no_change
    if report.troubled:
        yield "\n## Patches to look at\n"
    for patch in report.troubled:
        commit = f" {markdown.commit(patch.responsible)}" if patch.responsible else ""
        yield f"- **{text(patch.name)}**, {patch.verdict}: {text(patch.summary)}.{commit}"
    yield f"\n## Stages\n\nThe run {night.id} follows {report.follows}.\n"
    yield from (f"- **{name}:** {markdown.commit(it)}" for name, it in (("XLA", night.xla), ("JAX", night.jax)) if it)
    yield "\n| Stage | State | Result |\n|---|---|---|"
    yield from (f"| {name} | {stage.state} | {text(stage.summary)} |" for name, stage in report.stages.items())
    for name, stage in report.stages.items():
        if stage.findings or stage.output:
            yield f"\n### {name}\n"
            yield from (f"- {text(finding)}" for finding in stage.findings[:_MOST_FINDINGS])
            if len(stage.findings) > _MOST_FINDINGS:
                yield f"- And {len(stage.findings) - _MOST_FINDINGS} more."
            if stage.output:
                yield f"\n{markdown.block(stage.output)}"
    if report.files:
        yield "\n## Files\n"
    yield from (f"- `{link}`: {what}." for link, what in report.files.items())


def _junit(report: NightReport) -> bytes:
    stages = [_stage_case(name, stage) for name, stage in report.stages.items()]
    changes = {"since the last run": "; ".join(change.line for change in report.changes)}
    patches = [_patch_case(patch) for patch in report.night.patches]
    suites = [junit.suite("xlapatch.stages", stages, changes), junit.suite("xlapatch.patches", patches, {})]
    for stage, tests in ((QUICK_TEST, names.QUICK_TESTS), ("test", names.TESTS)):
        if report.stages[stage].state.is_answer:
            with contextlib.suppress(OSError, ElementTree.ParseError):
                root = ElementTree.parse(report.folder.of(report.night) / names.junit_of(tests)).getroot()
                suites.extend(_as_quick(root) if stage == QUICK_TEST else root)
    return junit.render(*suites)


def _as_quick(root: ElementTree.Element) -> ElementTree.Element:
    """Rename the suites, so that a server does not take their cases for those of the full build."""
    for suite in root:
        suite.set("name", name := suite.get("name", "").replace("xlapatch.", "xlapatch.quick.", 1))
        for case in suite.iter("testcase"):
            case.set("classname", name)
    return root


def _stage_case(name: str, stage: Stage) -> junit.JunitCase:
    is_skipped = stage.state in (StageState.NOT_RUN, StageState.PARTIAL)
    tag = "skipped" if is_skipped else {0: None, 1: "failure", 3: "error"}[stage.state.exit_code]
    text = "\n".join((f"{stage.state}: {stage.summary}", *stage.findings, stage.output)).strip()
    return junit.JunitCase(name, tag, text, stage.seconds or 0)


def _patch_case(patch: NightPatch) -> junit.JunitCase:
    verdict, commit = patch.verdict, commit_line(patch.responsible) if patch.responsible else ""
    tag = "skipped" if verdict is Verdict.OFF else "failure" if verdict.needs_attention else None
    return junit.JunitCase(patch.name, tag, f"{verdict}: {patch.summary}\n{commit}")


def publish(folder: NightlyFolder) -> None:
    """Write the reports at the top of `folder`, and again in the run's own folder, where they outlast the night."""
    for place in (folder.of(folder.nights[-1]), folder.path):
        report = NightReport(folder, place)
        texts = {
            names.PAGE: _page(report),
            names.SUMMARY: "\n".join(_markdown_lines(report)) + "\n",
            names.REPORT: json.dumps(report.as_json(), indent=2) + "\n",
        }
        for name, text in texts.items():
            replace_file(place / name, text.encode(errors="backslashreplace"))
        replace_file(place / names.JUNIT, _junit(report))


def _page(report: NightReport) -> str:
    nights = report.folder.nights[-_NIGHTS_SHOWN:]
    verdicts = [{patch.name: str(patch.verdict) for patch in night.patches} for night in nights]
    shown = next((night.patches for night in reversed(nights) if night.patches), ())
    history = {patch.name: [known.get(patch.name, StageState.NOT_RUN) for known in verdicts] for patch in shown}
    return html.render("report/nightly/page.html", report=report, night=report.night, nights=nights, history=history)
