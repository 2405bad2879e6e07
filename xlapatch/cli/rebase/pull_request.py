"""The text of a pin bump's pull request, in Markdown: the commits, what became of each patch, and the flags."""

from collections.abc import Sequence
from pathlib import Path

from xlapatch.carry.verdicts import Note
from xlapatch.cli.output import markup
from xlapatch.cli.output.terminal import count
from xlapatch.errors import Problem, Unavailable
from xlapatch.rebase.decide import RebasedPatch, Result
from xlapatch.rebase.move import Rebase
from xlapatch.repo.history import is_shallow
from xlapatch.repo.remote import web_page
from xlapatch.series.rule import NEW_CHECKSUM, OLD_CHECKSUM
from xlapatch.series.status import summary_of
from xlapatch.series.write import SeriesEdit
from xlapatch.system.folder import replace_file
from xlapatch.system.text import decode

_LEFT_TO_DO = "## Left to do"


def write(path: Path, rebase: Rebase, edit: SeriesEdit, flags: Sequence[str]) -> None:
    title = f"Update XLA to {rebase.onto[:12]}"
    try:
        text = title + _render(rebase, edit, flags)
        if rebase.base == rebase.onto and path.is_file():
            present = decode(path.read_bytes(), "replace")
            if present.startswith(title):
                text = _followed_up(present, edit)
        replace_file(path.resolve(), text.encode(errors="replace"))
    except OSError as error:
        hint = "The series is as it was. Run the command again once that is mended, or give --pr-text another file."
        raise Unavailable(f"cannot write the pull request's text: {error.strerror}", hint, str(path)) from None


def _followed_up(text: str, edit: SeriesEdit) -> str:
    """Keep the text of the bump that a rebase onto the same base follows up, less a checksum that is now mended."""
    if not any(line.endswith(NEW_CHECKSUM) for line in edit.rule.done):
        return text
    still_to_do = list(map(_task, edit.rule.left))
    lines = [line for line in text.splitlines() if OLD_CHECKSUM not in line or line in still_to_do]
    return "\n".join(lines).rstrip().removesuffix(_LEFT_TO_DO).rstrip() + "\n"


def _task(problem: Problem) -> str:
    return f"- [ ] {markup.text(str(problem))}."


def _render(rebase: Rebase, edit: SeriesEdit, flags: Sequence[str]) -> str:
    parts = [_commits(rebase), "## Patches", _table(rebase)]
    carried = [patch for patch in rebase.patches if patch.data]
    if rewrites := [_item(patch, note) for patch in carried for note in patch.rewrites]:
        parts += ["## Names that were rewritten", "\n".join(rewrites)]
    if clashes := [_item(patch, note) for patch in carried for note in patch.clashes]:
        parts += ["## Clashes that were accepted", "\n".join(clashes)]
    parts.append("## Flags")
    if flags:
        parts.append("\n".join(f"- {markup.text(line)}" for line in flags))
    elif rebase.manifest.profiles:
        parts.append("Upstream removes none of the flags that the profiles set, and changes no default of theirs.")
    else:
        parts.append("The manifest lists no profiles, so no flags were compared.")
    if edit.rule.left:
        parts += [_LEFT_TO_DO, "\n".join(map(_task, edit.rule.left))]
    return "\n\n".join(parts) + "\n"


def _item(patch: RebasedPatch, note: Note) -> str:
    return f"- `{patch.name}`, in {markup.text(f'{note.path}: {note.text}')}."


def _commits(rebase: Rebase) -> str:
    """Write the end of the title, and the paragraph on the two bases."""
    repo, old, new = rebase.repo, rebase.base, rebase.onto
    day = repo.commit(new).date
    text = f" ({day})\n\nThis moves XLA from `{old}` ({repo.commit(old).date}) to `{new}` ({day})"
    if not is_shallow(repo) and (counts := repo.git.ask("rev-list", "--count", "--left-right", f"{old}...{new}")):
        lost, gained = map(int, counts.split())
        text += f". It brings in {count(gained, 'commit')}"
        if lost:
            text += f", and leaves out {count(lost, 'commit')} that the old pin had"
    if page := web_page(rebase.manifest.xla.url):
        text += f". [Compare the two]({page}/compare/{old}...{new})"
    return f"{text}."


def _table(rebase: Rebase) -> str:
    rows = []
    for patch in rebase.patches:
        if not patch.entry.retired:
            notes = _note(patch)
            if patch.commit:
                notes += f" {markup.commit(patch.commit)}"
            rows.append(f"| `{patch.name}` | {patch.result} | {notes.strip()} |")
    if not rows:
        return "The series has no patches."
    return "\n".join(["| Patch | Result | Notes |", "|---|---|---|", *rows])


def _note(patch: RebasedPatch) -> str:
    result, carried = patch.result, patch.carried
    if result is Result.SQUASHED:
        return f"It is now part of `{patch.follows}`."
    if result is Result.DROPPED:
        return "It was taken out of the series."
    if result is Result.LEFT_BEHIND:
        return "It is disabled, and still written against its old base."
    if patch.by_hand:
        return "**Resolved by hand.**"
    if result is Result.RETIRED and carried.suggestion:
        return "**Upstream seems to have taken it, which is not proved.**"
    summary = summary_of(carried) or "new line numbers"
    if summary.partition(" ")[0].isalpha():  # A path or a name keeps its case.
        summary = summary[0].upper() + summary[1:]
    summary = markup.text(f"{summary.rstrip('.')}.")
    if carried.verdict.wants_reading:
        return f"**A doubtful merge was accepted.** {summary}"
    return "" if result is Result.UNCHANGED else summary
