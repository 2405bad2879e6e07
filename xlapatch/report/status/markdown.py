"""`status` as Markdown, for a pull request or a job summary."""

from collections.abc import Iterator

from xlapatch.report import markdown
from xlapatch.report.status.summary import Status, role_of
from xlapatch.report.tables import place_of
from xlapatch.report.terminal import command_line
from xlapatch.series.status.report import PatchStatus


def render_markdown(status: Status) -> str:
    return "\n".join(_lines(status)) + "\n"


def _lines(status: Status) -> Iterator[str]:
    survey = status.survey
    yield f"# xlapatch status\n\n{status.tally}\n"
    yield from (f"- **{label}:** {markdown.text(text)}" for label, text in status.facts)
    if survey.newest_carrying:
        yield f"- **The whole series carries as far as:** {markdown.commit(survey.newest_carrying)}"
    yield from (f"- **Flags:** {markdown.text(line)}" for line in status.flags)
    yield from (f"- **Incomplete:** {markdown.text(note)}" for note in survey.missing)
    yield "\n| Patch | Verdict | Finding | Commit |\n|---|---|---|---|"
    for patch in survey.patches:
        verdict = f"**{patch.verdict}**" if patch.verdict.needs_attention else patch.verdict
        commit = markdown.commit(patch.responsible) if patch.responsible else ""
        yield f"| `{patch.name}` | {verdict} | {markdown.text(patch.summary)} | {commit} |"
    for patch in survey.patches:
        if patch.verdict.needs_attention or patch.timeline:
            yield from _details(patch)
    yield "\nNext:\n"
    yield markdown.block(command_line(*status.next_command(detailed=True)), "sh").rstrip()


def _details(patch: PatchStatus) -> Iterator[str]:
    yield f"\n## `{patch.name}`: {patch.verdict}\n"
    yield f"Reason: {markdown.text(patch.reason)}\n"
    if patch.responsible:
        yield f"- {role_of(patch)} {markdown.commit(patch.responsible)}"
    yield from (f"- Evidence: {markdown.text(text)}" for text in patch.evidence)
    yield from (f"- Finding: {markdown.text(note.text)}" for note in patch.notes)
    for conflict in patch.conflicts:
        yield f"\nIn {markdown.text(place_of(conflict))}, {markdown.text(conflict.why)}.\n"
        for label, text in (("Base", conflict.base), ("Patch", conflict.ours), ("Upstream", conflict.theirs)):
            if text:
                yield f"{label}:\n\n{markdown.block(text)}"
    if patch.diff and patch.verdict.wants_reading:
        yield f"\nAs it would be carried:\n\n{markdown.block(patch.diff, 'diff')}"
    if patch.timeline:
        yield "\nUpstream commits that touched it:\n"
        for event in patch.timeline:
            yield f"- {markdown.commit(event.commit)} ({markdown.text('; '.join(event.what))})"
