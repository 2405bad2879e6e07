"""The nightly report in a terminal."""

from xlapatch.nightly import folder as names
from xlapatch.report.night import NightReport, change_line
from xlapatch.report.output import say, tidy_path
from xlapatch.report.parts import Row, colour_of, commit_line, table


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
