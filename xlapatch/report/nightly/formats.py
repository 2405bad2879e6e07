"""The nightly report in a terminal."""

import contextlib
import json
from collections.abc import Iterator
from xml.etree import ElementTree

from xlapatch.automation.nightly import night as names
from xlapatch.automation.nightly.night import Folder, StageState
from xlapatch.carry.verdicts import Verdict
from xlapatch.report import html, junit, markdown
from xlapatch.report.nightly.summary import NightReport, change_line
from xlapatch.report.tables import Row, colour_of, commit_line, table
from xlapatch.report.terminal import say, tidy_path
from xlapatch.system.folder import replace_file


def show(report: NightReport, *, published: bool) -> None:
    say(report.headline, style=colour_of(report.state) or "bold")
    print()
    for change in report.changes:
        say(change_line(change) + (f": {commit_line(change.responsible)}" if change.responsible else "."), hang=2)
    if report.changes:
        print()
    rows = [Row(name, stage.state, [stage.summary, *stage.findings[:3]]) for name, stage in report.stages.items()]
    table(rows, Row("STAGE", "STATE", ["RESULT"]))
    print()
    where = report.folder.path / names.PAGE if published else report.folder.of(report.night)
    say(f"{'The report is' if published else 'The logs are in'} {tidy_path(where)}")


_MOST_FINDINGS = 10


def markdown_lines(report: NightReport) -> Iterator[str]:
    night, text = report.night, markdown.text
    yield f"# {text(report.headline)}\n\n## Since the last run\n"
    for change in report.changes:
        yield f"- {text(change_line(change))}" + (
            f": {markdown.commit(change.responsible)}" if change.responsible else "."
        )
    yield from [] if report.changes else [report.no_change]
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
            yield from [f"- And {len(stage.findings) - _MOST_FINDINGS} more."] * (len(stage.findings) > _MOST_FINDINGS)
            yield from ["", markdown.block(stage.output)] if stage.output else []
    if report.files:
        yield "\n## Files\n"
    yield from (f"- `{link}`: {what}." for link, what in report.files.items())


def render_junit(report: NightReport) -> bytes:
    root = ElementTree.Element("testsuites")
    tags = {0: None, 1: "failure", 3: "error"}
    stages = [
        junit.JunitCase(
            name,
            "skipped" if stage.state in (StageState.NOT_RUN, StageState.PARTIAL) else tags[stage.state.exit_code],
            "\n".join((f"{stage.state}: {stage.summary}", *stage.findings, stage.output)).strip(),
            stage.seconds or 0,
        )
        for name, stage in report.stages.items()
    ]
    junit.add_suite(
        root, "xlapatch.stages", stages, {"since the last run": "; ".join(map(change_line, report.changes))}
    )
    patches = [
        junit.JunitCase(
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


_NIGHTS_SHOWN = 14


def publish(folder: Folder) -> None:
    """At the top, and again in the run's own folder, where it stays after the next night."""
    for place in (folder.of(folder.nights[-1]), folder.path):
        report = NightReport(folder, place)
        texts = {
            names.PAGE: _page(report),
            names.SUMMARY: "\n".join(markdown_lines(report)) + "\n",
            names.REPORT: json.dumps(report.as_json(), indent=2) + "\n",
        }
        for name, text in texts.items():
            replace_file(place / name, text.encode(errors="backslashreplace"))
        replace_file(place / names.JUNIT, render_junit(report))


def _page(report: NightReport) -> str:
    nights = report.folder.nights[-_NIGHTS_SHOWN:]
    verdicts = [{patch.name: patch.verdict for patch in night.patches} for night in nights]
    shown = next((night.patches for night in reversed(nights) if night.patches), ())
    history = {patch.name: [known.get(patch.name, StageState.NOT_RUN) for known in verdicts] for patch in shown}
    template = html.environment().get_template("night.html")
    return template.render(report=report, night=report.night, nights=nights, history=history, change_line=change_line)
