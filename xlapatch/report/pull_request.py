"""The text of a pin bump's pull request, in Markdown: the commits, what became of each patch, and the flags."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from xlapatch.errors import Unavailable
from xlapatch.report import markdown
from xlapatch.report.terminal import count, tell, tidy_path
from xlapatch.series.bump import Bump, BumpedCommits
from xlapatch.series.rebase.fates import Fate, Moved, Rebase
from xlapatch.series.status.report import summary_of
from xlapatch.system.folder import replace_file


def write(result: Rebase, flags: Sequence[str]) -> None:
    """Write the text where `--pr-text` asked for it. A dry run writes it too, as it is no part of the project."""
    bump = result.bump
    if not bump or not bump.options.pr_text:
        return
    path = Path(bump.options.pr_text)
    try:
        replace_file(path.resolve(), render(result, bump, flags).encode(errors="replace"))
    except OSError as error:
        hint = "The rebase itself is not affected."
        raise Unavailable(f"cannot write the pull request's text: {error.strerror}", hint, str(path)) from None
    tell(f"The text of the pull request is in {tidy_path(path)}.")


def render(result: Rebase, bump: Bump, flags: Sequence[str]) -> str:
    day = f" ({bump.commits.new.date})" if bump.commits else ""
    parts = [f"Update XLA to {result.onto[:12]}{day}", _range(result, bump.commits)]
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
        parts += ["## Left to do", "\n".join(f"- [ ] {markdown.text(str(it))}." for it in bump.rule.left)]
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
        yield markdown.text(f"{summary[0].upper()}{summary[1:].rstrip('.')}.")
    if moved.commit:
        yield markdown.commit(moved.commit)
