"""`status` as Markdown, for a pull request or a job summary. Text from patches and commits is never markup."""

import re
from collections.abc import Iterator

from xlapatch.report.output import command_line, printable
from xlapatch.report.status import Status, role_of
from xlapatch.series.findings import CommitInfo, PatchStatus


def render_markdown(status: Status) -> str:
    return "\n".join(_lines(status)) + "\n"


def _text(text: str) -> str:
    # A joiner after @ and # keeps GitHub from notifying people, and from linking our issues to upstream's numbers.
    escaped = re.sub(r"([\\`*_\[\]|~$!])", r"\\\1", printable(" ".join(text.split())))
    escaped = escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([@#])(?=\w)", r"\1&zwj;", escaped)


def _commit(commit: CommitInfo) -> str:
    name = f"[`{commit.commit[:10]}`]({commit.link})" if commit.link else f"`{commit.commit[:10]}`"
    return f"{'lacks ' if commit.undone else ''}{name} {commit.date} {_text(commit.subject)}"


def _block(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text.replace(chr(13), '')).rstrip(chr(10))}\n{fence}\n"


def _lines(status: Status) -> Iterator[str]:
    survey = status.survey
    yield f"# xlapatch status\n\n{status.tally}\n"
    yield from (f"- **{label}:** {_text(text)}" for label, text in status.facts)
    if survey.newest_carrying:
        yield f"- **The whole series carries as far as:** {_commit(survey.newest_carrying)}"
    yield from (f"- **Flags:** {_text(line)}" for line in status.flags)
    yield from (f"- **Incomplete:** {_text(note)}" for note in survey.missing)
    yield "\n| Patch | Verdict | Finding | Commit |\n|---|---|---|---|"
    for patch in survey.patches:
        verdict = f"**{patch.verdict}**" if patch.verdict.needs_attention else patch.verdict
        commit = _commit(patch.responsible) if patch.responsible else ""
        yield f"| `{patch.name}` | {verdict} | {_text(patch.summary)} | {commit} |"
    for patch in survey.patches:
        if patch.verdict.needs_attention or patch.timeline:
            yield from _details(patch)
    yield "\nNext:\n"
    yield _block(command_line(*status.next_command(detailed=True)), "sh").rstrip()


def _details(patch: PatchStatus) -> Iterator[str]:
    yield f"\n## `{patch.name}`: {patch.verdict}\n"
    yield f"Reason: {_text(patch.reason)}\n"
    if patch.responsible:
        yield f"- {role_of(patch)} {_commit(patch.responsible)}"
    yield from (f"- Evidence: {_text(text)}" for text in patch.evidence)
    yield from (f"- Finding: {_text(note.text)}" for note in patch.notes)
    for conflict in patch.conflicts:
        yield f"\nIn {_text(conflict.path)}{f':{conflict.line}' if conflict.line else ''}, {_text(conflict.why)}.\n"
        for label, text in (("Base", conflict.base), ("Patch", conflict.ours), ("Upstream", conflict.theirs)):
            yield from [f"{label}:\n\n{_block(text)}"] if text else []
    if patch.diff and patch.verdict.wants_reading:
        yield f"\nAs it would be carried:\n\n{_block(patch.diff, 'diff')}"
    if patch.timeline:
        yield "\nUpstream commits that touched it:\n"
        yield from (f"- {_commit(event.commit)} ({_text('; '.join(event.what))})" for event in patch.timeline)
