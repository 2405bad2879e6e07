"""`status` in a terminal: the table of all patches, and one patch in full."""

import textwrap

from xlapatch.report.status.summary import Status, role_of
from xlapatch.report.tables import Row, colour_of, commit_line, show_conflict, show_diff, table
from xlapatch.report.terminal import count, heading, paint, printable, say, suggest, width
from xlapatch.series.status.report import CommitInfo, PatchStatus

_LABEL = 12


def show_all(status: Status) -> None:
    survey = status.survey
    for label, text in status.facts:
        say(f"{label:<9} {text}", hang=10)
    print()
    if survey.patches:
        table([Row(it.name, it.verdict, _remarks(it)) for it in survey.patches], Row("PATCH", "VERDICT", ["UPSTREAM"]))
        print()
    say(status.tally)
    if newest := survey.newest_carrying:
        where = "its base" if newest.commit == survey.base else f"{newest.commit[:10]} ({newest.date})"
        say(f"The whole series carries as far as {where}.")
    for line in status.flags:
        say(line, hang=2, style="yellow")
    _finish(status, detailed=False)


def _remarks(patch: PatchStatus) -> list[str]:
    remarks = [patch.summary]
    if patch.responsible:
        remarks.append(textwrap.shorten(commit_line(patch.responsible), 76, placeholder=" ..."))
    changes = [event for event in patch.timeline if any(what.startswith("changed") for what in event.what)]
    if changes and patch.verdict.carries:
        remarks.append(f"{count(len(changes), 'commit')} changed code that it edits")
    return remarks


def show_one(status: Status) -> None:
    [patch] = status.survey.patches
    print(f"{paint(patch.name, 'bold')}: {paint(patch.verdict, colour_of(patch.verdict))}")
    print()
    for label, text in status.facts:
        _field(label, text)
    _field("Reason", patch.reason)
    _field("Caveat", patch.caveat)
    _field("Alternative", patch.alternative)
    _field("Files", *patch.files)
    _field("Finding", *([note.text for note in patch.notes] or [patch.summary]))
    _field("Forgiven", *patch.leniencies)
    if patch.taken_by and patch.taken_by != patch.responsible:
        _commit("Taken in" if patch.reverted_by else "Compare with", patch.taken_by)
    if patch.responsible:
        _commit(role_of(patch), patch.responsible)
    _field("Evidence", *patch.evidence)

    if patch.conflicts:
        heading("Conflicts")
    for conflict in patch.conflicts:
        show_conflict(conflict)
    if patch.diff:
        heading("As it would be carried")
        show_diff(patch.diff)
    if patch.timeline:
        heading("Upstream commits that touched it")
    for event in patch.timeline:
        print("  " + printable(textwrap.shorten(commit_line(event.commit), width() - 2, placeholder=" ...")))
        say("; ".join(event.what), indent=13, style="dim")
    print()
    _finish(status, detailed=True)


def _field(label: str, *texts: str | None) -> None:
    for number, text in enumerate(filter(None, texts)):
        say(f"{'' if number else label:<{_LABEL}} {text}", hang=_LABEL + 1)


def _commit(label: str, commit: CommitInfo) -> None:
    _field(label, commit_line(commit), f"by {commit.author}")
    if commit.link:
        print(printable(commit.link).rjust(min(width(), _LABEL + 1 + len(commit.link))))


def _finish(status: Status, *, detailed: bool) -> None:
    for note in status.survey.missing:
        say(note, style="yellow")
    suggest(*status.next_command(detailed=detailed))
