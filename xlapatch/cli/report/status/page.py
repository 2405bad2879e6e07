"""`status` as one HTML page, with no script and nothing to load."""

import datetime
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from unidiff.patch import PatchSet

from xlapatch.cli.output import html
from xlapatch.cli.output.terminal import command_line
from xlapatch.cli.report.status import findings
from xlapatch.cli.report.status.summary import Status


class _DiffLine(NamedTuple):
    kind: str
    old: int | None
    new: int | None
    text: str


def render_page(status: Status) -> str:
    survey = status.survey
    dates = [event.commit.date for patch in survey.patches for event in patch.timeline]
    dates = sorted(filter(None, (survey.base_date, survey.upstream_date, *dates)))

    def along(date: str) -> float:
        first, last, day = (datetime.date.fromisoformat(text).toordinal() for text in (dates[0], dates[-1], date))
        return round(100 * (day - first) / (last - first), 1) if last > first else 50

    next_command = command_line(*status.next_command(detailed=True))
    counts = Counter(patch.verdict for group in status.groups for patch in group.patches)
    values = {"status": status, "survey": survey, "groups": status.groups, "counts": counts, "dates": dates}
    helpers = {"along": along, "findings": findings, "diff_lines": _diff_lines}
    return html.render("report/status/page.html", next_command=next_command, **values, **helpers)


def _diff_lines(diff: str) -> Iterator[_DiffLine]:
    """Number the lines of a diff that xlapatch wrote. unidiff sees hunks alone, as it misreads some file headers."""
    for section in f"\n{diff}".split("\ndiff --git ")[1:]:
        header, mark, hunks = section.partition("\n@@ ")
        lines = header.partition("GIT binary")[0].split("\n")
        title = [line for line in lines if not line.startswith(("index", "---", "+++"))]
        yield _DiffLine("file", None, None, ", ".join(filter(None, title)))
        for file in PatchSet(f"--- a\n+++ b{mark}{hunks}\n") if hunks else ():
            for hunk in file:
                yield _DiffLine("hunk", None, None, hunk.section_header or "...")
                for line in hunk:
                    if line.source_line_no or line.target_line_no:
                        kind = "added" if line.is_added else "removed" if line.is_removed else "context"
                        text = line.line_type + line.value.rstrip("\r\n")
                        yield _DiffLine(kind, line.source_line_no, line.target_line_no, text)
