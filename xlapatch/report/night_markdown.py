"""The nightly report as Markdown, for a job summary or an issue."""

from collections.abc import Iterator

from xlapatch.report import markdown
from xlapatch.report.night import NightReport, change_line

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
