"""The pieces that a stop and the summary share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch.cli.output.tables import Row, colour_of, commit_line, show_diff, table
from xlapatch.cli.output.terminal import count, paint, say, tidy_path, width
from xlapatch.rebase.fates import Fate, Moved
from xlapatch.series.status.report import summary_of


@dataclass(frozen=True)
class RebaseView:
    """How the user asked to see a rebase."""

    repeated: Sequence[str]
    """The options that a suggested command needs in order to mean the same series."""
    dry_run: bool
    full: bool
    again: bool
    """Whether to print what an earlier command of this rebase has printed."""


def some_within(names: Sequence[str], room: int) -> str:
    """List as many whole names as fit in `room` columns, but at least one, and count the others."""
    for shown in range(len(names), 0, -1):
        text = ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if shown < len(names) else "")
        if len(text) <= room or shown == 1:
            return text
    return ""


def show_fates(patches: Sequence[Moved], view: RebaseView) -> None:
    """Print one line for each fate, or a row for each patch if all was asked for."""
    current = [it for it in patches if not it.outcome.entry.retired]
    if view.full:
        table([Row(it.name, it.fate, _remarks(it)) for it in current])
        return
    for fate in Fate:
        if names := [it.name for it in current if it.fate is fate]:
            print(f"{len(names):>4} {paint(f'{fate:<13}', colour_of(fate))} {some_within(names, width() - 19)}")


def _remarks(moved: Moved) -> list[str]:
    outcome, commit = moved.outcome, [commit_line(moved.commit)] if moved.commit else []
    if moved.reused:
        return [reuse_of(moved)]
    if moved.by_hand:
        return ["resolved by hand"]
    if moved.fate is Fate.LEFT_BEHIND:
        why = [f"stays with {moved.follows}"] if moved.follows else [summary_of(outcome)] if outcome.written else []
        return ["disabled, and still on its old base", *why]
    if moved.follows:
        return [f"{'into' if moved.fate is Fate.SQUASHED else 'with'} {moved.follows}"]
    if moved.fate is Fate.REWRITTEN:
        return [summary_of(outcome) or "new line numbers"]
    return [] if moved.fate in (Fate.UNCHANGED, Fate.DROPPED) else [summary_of(outcome), *commit]


def reuse_of(moved: Moved) -> str:
    resolution = moved.reused[0]
    origin = "" if resolution.patch == moved.name else f" of {resolution.patch}"
    what = "reused the remembered resolution" if resolution.confirmed else "brought back the unfinished resolution"
    return f"{what}{origin} from the rebase onto {resolution.onto[:10]}"


def revert_of(moved: Moved) -> str | None:
    """Say that upstream took a patch and reverted it, if that is so and the patch is still carried."""
    taken_by = moved.outcome.taken_by
    if not taken_by or not taken_by.reverted_by or moved.fate in (Fate.RETIRED, Fate.DROPPED):
        return None
    where = f" in {taken_by.commit[:10]}" if taken_by.commit else ""
    return f"upstream took it{where}, then reverted it in {taken_by.reverted_by[:10]}"


def remarks_on(patches: Sequence[Moved]) -> list[str]:
    """List what the user should know about patches that needed no answer."""
    lines = [f"{it.name}: {reuse_of(it)}." for it in patches if it.reused and it.fate.is_settled]
    return lines + [f"{it.name}: {text}." for it in patches if it.fate.is_settled and (text := revert_of(it))]


def show_cut_diff(diff: str, most: int | None) -> bool:
    """Print the first lines of a diff, and return whether any were left out."""
    lines = diff.split("\n")[:-1]
    shown = lines if most is None or len(lines) <= most + 1 else lines[:most]
    show_diff("".join(f"{line}\n" for line in shown))
    if len(shown) < len(lines):
        say(f"({count(len(lines) - len(shown), 'more line')})", indent=2, style="dim")
    return len(shown) < len(lines)


def kept_line(kept: Sequence[Path]) -> str:
    where = tidy_path(kept[0] if len(kept) == 1 else _common_folder(kept))
    return f"What you had in the scratch folder and was not used is kept in {where}."


def _common_folder(paths: Sequence[Path]) -> Path:
    return next(folder for folder in paths[0].parents if all(path.is_relative_to(folder) for path in paths))
