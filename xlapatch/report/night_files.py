"""Writes the nightly report's files."""

import json

from xlapatch.disk.folder import replace_file
from xlapatch.nightly import folder as names
from xlapatch.nightly.folder import Folder
from xlapatch.nightly.night import State
from xlapatch.report import templates
from xlapatch.report.night import NightReport, change_line
from xlapatch.report.night_junit import render_junit
from xlapatch.report.night_markdown import markdown_lines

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
    history = {patch.name: [known.get(patch.name, State.NOT_RUN) for known in verdicts] for patch in shown}
    template = templates.environment().get_template("night.html")
    return template.render(report=report, night=report.night, nights=nights, history=history, change_line=change_line)
