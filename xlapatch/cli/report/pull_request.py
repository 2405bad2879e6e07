"""The text of a pin bump's pull request, in Markdown: the commits, what became of each patch, and the flags."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from xlapatch.cli.output import markdown
from xlapatch.cli.output.terminal import count, tell, tidy_path
from xlapatch.errors import Problem, Unavailable
from xlapatch.project.bump import Bump, BumpedCommits
from xlapatch.rebase.fates import Fate, Moved, Rebase
from xlapatch.series.rule.update import NEW_CHECKSUM, OLD_CHECKSUM
from xlapatch.series.status.report import summary_of
from xlapatch.system.folder import replace_file
from xlapatch.system.text import decode

_LEFT_TO_DO = "## Left to do"


def write(result: Rebase, flags: Sequence[str]) -> None:
    """Write the text where `--pr-text` asked for it. A dry run writes it too, as it is no part of the project."""
    bump = result.bump
    if not bump or not bump.options.pr_text:
        return
    path = Path(bump.options.pr_text)
    try:
        text = _brought_up_to_date(path, result, bump) or render(result, bump, flags)
        replace_file(path.resolve(), text.encode(errors="replace"))
    except OSError as error:
        hint = "The rebase itself is not affected."
        raise Unavailable(f"cannot write the pull request's text: {error.strerror}", hint, str(path)) from None
    tell(f"The text of the pull request is in {tidy_path(path)}.")


def _brought_up_to_date(path: Path, result: Rebase, bump: Bump) -> str | None:
    """Keep the text of the bump that a rebase onto the same base follows up, less a checksum that is now mended."""
    text = decode(path.read_bytes(), "replace") if result.old_base == result.onto and path.is_file() else ""
    if not text.startswith(_title(result)):
        return None
    if any(line.endswith(NEW_CHECKSUM) for line in bump.rule.done):
        still = [_task(it) for it in bump.rule.left if OLD_CHECKSUM in it.message]
        lines = (it for it in text.splitlines() if OLD_CHECKSUM not in it or it in still)
        text = "\n".join(lines).rstrip().removesuffix(_LEFT_TO_DO).rstrip() + "\n"
    return text


def _title(result: Rebase) -> str:
    return f"Update XLA to {result.onto[:12]}"


def _task(problem: Problem) -> str:
    return f"- [ ] {markdown.text(str(problem))}."


def render(result: Rebase, bump: Bump, flags: Sequence[str]) -> str:
    day = f" ({bump.commits.new.date})" if bump.commits else ""
    parts = [_title(result) + day, _range(result, bump.commits)]
    parts += ["## Patches", "\n".join(_table(result.patches)) or "The series has no patches."]
    if flags:
        parts += ["## Flags", "\n".join(f"- {markdown.text(line)}" for line in flags)]
    elif bump.manifest.profiles:
        parts += [
            "## Flags",
            "Upstream removes none of the flags that the profiles set, and changes no default of theirs.",
        ]
    else:
        parts += ["## Flags", "The manifest lists no profiles, so no flags were compared."]
    if bump.rule.left:
        parts += [_LEFT_TO_DO, "\n".join(map(_task, bump.rule.left))]
    return "\n\n".join(parts) + "\n"


def _range(result: Rebase, commits: BumpedCommits | None) -> str:
    if not commits:
        return f"This moves XLA from `{result.old_base}` to `{result.onto}`."
    text = f"This moves XLA from `{commits.old.oid}` ({commits.old.date}) to `{commits.new.oid}` ({commits.new.date})."
    if commits.gained is not None:
        text += f" It brings in {count(commits.gained, 'commit')}"
        text += f", and leaves out {count(commits.lost, 'commit')} that the old pin had." if commits.lost else "."
    return f"{text} [Compare the two]({commits.link})." if commits.link else text


def _table(patches: Sequence[Moved]) -> Iterator[str]:
    current = [it for it in patches if it.fate is Fate.RETIRED or not it.outcome.entry.retired]
    if current:
        yield "| Patch | Result | Notes |\n|---|---|---|"
    for moved in current:
        yield f"| `{moved.name}` | {moved.fate} | {' '.join(_notes(moved))} |"


def _notes(moved: Moved) -> Iterator[str]:
    if moved.fate is Fate.SQUASHED:
        yield f"It is now part of `{moved.follows}`."
    elif moved.fate is Fate.DROPPED:
        yield "It was taken out of the series."
    elif moved.fate is Fate.LEFT_BEHIND:
        yield "It is disabled, and still written against its old base."
    elif moved.by_hand or moved.reused:
        yield "**Resolved by hand.**" if moved.by_hand else "**An earlier resolution by hand was used again.**"
    elif moved.fate is Fate.RETIRED and moved.outcome.suggestion:
        yield "**Upstream seems to have taken it, which is not proved.**"
    elif moved.fate is not Fate.UNCHANGED or moved.outcome.verdict.wants_reading:
        if moved.outcome.verdict.wants_reading:
            yield "**A doubtful merge was accepted.**"
        summary = summary_of(moved.outcome) or "new line numbers"
        if summary.partition(" ")[0].isalpha():  # A path or a name keeps its case.
            summary = summary[0].upper() + summary[1:]
        yield markdown.text(f"{summary.rstrip('.')}.")
    if moved.commit:
        yield markdown.commit(moved.commit)
