"""Shows a rebase that has finished or was aborted, in a screen at most unless more is asked for."""

import os
import textwrap
from collections.abc import Sequence

from xlapatch.cli.output.tables import show_diff
from xlapatch.cli.output.terminal import command_line, count, heading, say, suggest, tidy_path, width
from xlapatch.cli.report import rule
from xlapatch.cli.report.rebase.common import RebaseView, kept_line, reuse_of, revert_of, show_fates, some_within
from xlapatch.rebase.fates import Fate, Moved, Rebase
from xlapatch.rebase.interdiff import Interdiffs
from xlapatch.rebase.request import Aborted

_SCREEN = 24
_FRAME = 6  # The lines that every summary has.


def show_summary(
    result: Rebase, flags: Sequence[str], interdiffs: Interdiffs, view: RebaseView, *, in_full: bool
) -> None:
    """Print a finished rebase. With `in_full`, its interdiffs come first, however long they are."""
    size = sum(text.count("\n") + 2 for text in interdiffs.patches.values())
    rule_lines = len(result.bump.rule.done) + 3 * len(result.bump.rule.left) if result.bump else 0
    room = _SCREEN - _FRAME - len({it.fate for it in result.patches}) - rule_lines - _height(flags)
    remarks = _remarks(result, view, one_by_one=True)
    if _height(remarks) > room and not view.full:
        remarks = _remarks(result, view, one_by_one=False)
    shown = in_full or not size or size <= room - _height(remarks)
    if shown and size:
        show_interdiffs(interdiffs)
        print()
    step = f"from {result.old_base[:10]} onto {result.onto[:10]}"
    patches = count(sum(not it.outcome.entry.retired for it in result.patches), "patch")
    say(f"{'Would rebase' if view.dry_run else 'Rebased'} {patches} {step}.")
    show_fates(result.patches, view)
    for line in (*remarks, *flags):
        say(line, hang=2, style="yellow")
    if not shown:
        again = (
            "Add --interdiff to see"
            if view.dry_run
            else f"`{command_line('rebase', '--interdiff', *view.repeated)}` shows"
        )
        say(f"{again} how the lines of {count(len(interdiffs.patches), 'patch')} changed.")
    if result.bump:
        rule.show(result.bump.rule, dry_run=view.dry_run)
    if not view.dry_run:
        print()
        say(f"To use it, run `xlapatch unapply`, check out {result.onto[:10]} in XLA, and apply.")
        suggest("status", *view.repeated)


def _height(paragraphs: Sequence[str]) -> int:
    return sum(len(textwrap.wrap(text, width() - 2, break_on_hyphens=False)) for text in paragraphs)


def _remarks(result: Rebase, view: RebaseView, *, one_by_one: bool) -> list[str]:
    patches, lines = result.patches, []

    def group(lead: str, names: Sequence[str]) -> None:
        if names:
            lines.append(f"{lead}: {some_within(names, width() - len(lead) - 3)}.")

    def each(lead: str, told: dict[str, str]) -> None:
        if not one_by_one:
            group(lead, list(told))
        else:
            lines.extend(f"{name}: {text}." for name, text in told.items())

    group("Resolved by hand", [it.name for it in patches if it.by_hand and not it.reused])
    each("Reused a remembered resolution", {it.name: reuse_of(it) for it in patches if it.reused})
    each("Upstream took, then reverted", {it.name: text for it in patches if (text := revert_of(it))})
    group("On the new base, and still disabled", [it.name for it in patches if _has_caught_up(it)])
    each("Reverts an earlier patch", {it.name: f"it reverts {it.target}; you can drop both" for it in result.fixups})
    group("Left out of the patches", [path.rpartition("/")[2] for path in result.left_out])
    lines += result.notes
    if result.backup:
        lines.append(f"The patches that were taken out are still in {tidy_path(result.backup.parent)}.")
    if result.kept:
        lines.append(kept_line(result.kept))
    if result.session.tree and os.path.isdir(result.session.tree):
        lines.append(_tree_line(result.session.tree))
    return lines


def _has_caught_up(moved: Moved) -> bool:
    entry = moved.outcome.entry
    return bool(entry.base) and not entry.on and moved.fate in (Fate.REWRITTEN, Fate.UNCHANGED) and not entry.retired


def _tree_line(tree: str) -> str:
    return f"The tree in {tidy_path(tree)} is yours; `git worktree remove --force` deletes it."


def show_interdiffs(interdiffs: Interdiffs) -> None:
    for name, text in interdiffs.patches.items():
        heading(f"How {name} changed:")
        show_diff(text)
    if not interdiffs.patches:
        say(f"In the rebase onto {interdiffs.onto[:10]}, each patch kept the lines that it adds and removes.")


def show_aborted(aborted: Aborted, *, dry_run: bool) -> None:
    say(f"{'Would abort' if dry_run else 'Aborted'}. The manifest and patches are as they were.")
    if aborted.remembered:
        say(f"A later rebase will reuse your work on {some_within(aborted.remembered, width())}.")
    if aborted.kept:
        say(kept_line(aborted.kept))
    if aborted.tree:
        say(_tree_line(aborted.tree))
