"""`status` as Markdown, for a pull request or a job summary."""

from collections.abc import Iterator, Sequence

from xlapatch.cli.output import markdown
from xlapatch.cli.output.tables import place_of
from xlapatch.cli.output.terminal import command_line, count
from xlapatch.cli.report.status import findings
from xlapatch.cli.report.status.summary import Status
from xlapatch.series.status.report import PatchStatus


def render_markdown(status: Status) -> str:
    return "\n".join(_lines(status)) + "\n"


def _lines(status: Status) -> Iterator[str]:
    survey, groups = status.survey, status.groups
    yield f"# xlapatch status\n\n{status.tally}\n"
    yield from (f"- **{label}:** {markdown.text(text)}" for label, text in status.facts)
    if survey.newest_carrying:
        yield f"- **The whole series carries as far as:** {markdown.commit(survey.newest_carrying)}"
    yield from (f"- **Flags:** {markdown.text(line)}" for line in status.flags)
    yield from (f"- **Warning:** {markdown.text(f'{problem}. {problem.hint}')}" for problem in status.rule_warnings)
    yield from (f"- **Incomplete:** {markdown.text(note)}" for note in survey.missing)
    for group in groups:
        yield f"\n**{group.title} ({len(group.patches):,})**"
        yield from _table(group.listed)
        if group.folded:
            yield f"\n<details><summary>{count(len(group.folded), f'{group.verdict} patch')}</summary>"
            yield from _table(group.folded)
            yield "\n</details>"
    for patch in (patch for group in groups for patch in group.listed):
        if patch.verdict.needs_attention or patch.timeline:
            yield from _details(patch)
    yield "\nNext:\n"
    yield markdown.block(command_line(*status.next_command(detailed=True)), "sh").rstrip()


def _table(patches: Sequence[PatchStatus]) -> Iterator[str]:
    if patches:
        yield "\n| Patch | Verdict | Finding | Commit |\n|---|---|---|---|"
    for patch in patches:
        verdict = f"**{patch.verdict}**" if patch.verdict.needs_attention else patch.verdict
        commit = markdown.commit(patch.responsible) if patch.responsible else ""
        yield f"| `{patch.name}` | {verdict} | {markdown.text('; '.join(findings.remarks_on(patch)))} | {commit} |"


def _details(patch: PatchStatus) -> Iterator[str]:
    yield f"\n## `{patch.name}`: {patch.verdict}\n"
    yield f"Reason: {markdown.text(patch.reason)}\n"
    yield from (f"- Finding: {markdown.text(text)}" for text in findings.overall_findings(patch))
    yield from (f"- {role} {markdown.commit(commit)}" for role, commit in findings.commits_of(patch))
    yield from (f"- Evidence: {markdown.text(text)}" for text in patch.evidence)
    if suggestion := findings.suggestion_for(patch):
        yield f"- Suggestion: {suggestion}"
    if patch.difference:
        yield f"\nWhat upstream did differently:\n\n{markdown.block(patch.difference, 'diff')}"
    if files := findings.files_of(patch):
        yield "\nFiles, if it is kept:\n" if patch.suggestion else "\nFiles:\n"
    for path, verdict, notes in files:
        yield f"- {markdown.text(path)}" + (f": {verdict}" if verdict else "")
        yield from (f"  - {markdown.text(note)}" for note in notes)
    if stale := findings.stale_names_of(patch):
        yield "\nStale names:\n"
    for path, notes in stale.items():
        yield f"- {markdown.text(path)}"
        yield from (f"  - {markdown.text(note)}" for note in notes)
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
