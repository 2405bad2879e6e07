"""`status` as a document: Markdown for a pull request or a job summary, or one HTML page that loads nothing."""

import datetime
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xlapatch.cli.output import markup
from xlapatch.cli.output.tables import place_of
from xlapatch.cli.output.terminal import command_line, count
from xlapatch.cli.status import report
from xlapatch.cli.status.report import Status
from xlapatch.series.status import PatchStatus

_LINE_KINDS = {"+": "added", "-": "removed", " ": "context"}


def render_markdown(status: Status) -> str:
    return "\n".join(_lines(status)) + "\n"


def _lines(status: Status) -> Iterator[str]:
    survey, groups = status.survey, status.groups
    yield f"# xlapatch status\n\n{status.tally}\n"
    yield from (f"- **{label}:** {markup.text(text)}" for label, text in status.facts)
    if survey.newest_carrying:
        yield f"- **The whole series carries as far as:** {markup.commit(survey.newest_carrying)}"
    yield from (f"- **Flags:** {markup.text(line)}" for line in status.flags)
    yield from (f"- **Warning:** {markup.text(f'{problem}. {problem.hint}')}" for problem in status.rule_warnings)
    yield from (f"- **Incomplete:** {markup.text(note)}" for note in survey.missing)
    for group in groups:
        yield f"\n**{group.title} ({len(group.patches):,})**"
        yield from _table(group.listed)
        if group.folded:
            yield f"\n<details><summary>{count(len(group.folded), f'{group.verdict} patch')}</summary>"
            yield from _table(group.folded)
            yield "\n</details>"
    for patch in (patch for group in groups for patch in group.listed):
        if patch.verdict.needs_attention or patch.timeline:
            yield from _findings(patch)
            yield from _files(patch)
            yield from _changes(patch)
    yield "\nNext:\n"
    yield markup.block(command_line(*status.next_command(detailed=True)), "sh").rstrip()


def _table(patches: Sequence[PatchStatus]) -> Iterator[str]:
    if patches:
        yield "\n| Patch | Verdict | Finding | Commit |\n|---|---|---|---|"
    for patch in patches:
        verdict = f"**{patch.verdict}**" if patch.verdict.needs_attention else patch.verdict
        commit = markup.commit(patch.responsible) if patch.responsible else ""
        yield f"| `{patch.name}` | {verdict} | {markup.text('; '.join(report.remarks_on(patch)))} | {commit} |"


def _findings(patch: PatchStatus) -> Iterator[str]:
    yield f"\n## `{patch.name}`: {patch.verdict}\n"
    for label, values in report.fields_of(patch).items():
        for value in values:
            yield f"- {label}: {markup.text(value)}" if isinstance(value, str) else f"- {label} {markup.commit(value)}"
    if patch.difference:
        yield f"\nWhat upstream did differently:\n\n{markup.block(patch.difference, 'diff')}"


def _files(patch: PatchStatus) -> Iterator[str]:
    if files := report.files_of(patch):
        yield "\nFiles, if it is kept:\n" if patch.suggestion else "\nFiles:\n"
    for path, verdict, notes in files:
        yield from _item(": ".join(filter(None, (path, verdict))), notes)
    if stale := report.stale_names_of(patch):
        yield "\nStale names:\n"
    for path, notes in stale.items():
        yield from _item(path, notes)


def _item(title: str, notes: list[str]) -> Iterator[str]:
    yield f"- {markup.text(title)}"
    yield from (f"  - {markup.text(note)}" for note in notes)


def _changes(patch: PatchStatus) -> Iterator[str]:
    for conflict in patch.conflicts:
        yield f"\nIn {markup.text(place_of(conflict))}, {markup.text(conflict.why)}.\n"
        for label, text in (("Base", conflict.base), ("Patch", conflict.ours), ("Upstream", conflict.theirs)):
            if text:
                yield f"{label}:\n\n{markup.block(text)}"
    if patch.diff and patch.verdict.wants_reading:
        yield f"\n{report.title_of_diff(patch)}:\n\n{markup.block(patch.diff, 'diff')}"
    if patch.timeline:
        yield "\nUpstream commits that touched it:\n"
        for event in patch.timeline:
            yield f"- {markup.commit(event.commit)} ({markup.text('; '.join(event.what))})"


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
    helpers = {"along": along, "findings": report, "diff_lines": _diff_lines}
    return markup.page("status/page.html", next_command=next_command, **values, **helpers)


def _diff_lines(diff: str) -> Iterator[_DiffLine]:
    """Number the lines of a diff that xlapatch wrote. unidiff sees hunks alone, as it misreads some file headers."""
    from unidiff.patch import PatchSet

    for section in f"\n{diff}".split("\ndiff --git ")[1:]:
        header, mark, hunks = section.partition("\n@@ ")
        lines = header.partition("GIT binary")[0].split("\n")
        title = [line for line in lines if not line.startswith(("index", "---", "+++"))]
        yield _DiffLine("file", None, None, ", ".join(filter(None, title)))
        if not hunks:
            continue
        for hunk in PatchSet(f"--- a\n+++ b{mark}{hunks}\n")[0]:
            yield _DiffLine("hunk", None, None, hunk.section_header or "...")
            for line in hunk:
                if line.source_line_no or line.target_line_no:
                    text = line.line_type + line.value.rstrip("\r\n")
                    yield _DiffLine(_LINE_KINDS[line.line_type], line.source_line_no, line.target_line_no, text)
