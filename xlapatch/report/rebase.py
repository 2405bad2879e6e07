"""What `rebase` did to each patch, or where it stopped."""

import difflib
from collections.abc import Sequence
from dataclasses import asdict

from xlapatch.diffs.lines import line_edits, lines_of
from xlapatch.report.tables import Row, commit_line, show_conflict, show_diff, table
from xlapatch.report.terminal import count, heading, print_json, say, suggest
from xlapatch.series.rebase.move import Fate, Moved, Rebase
from xlapatch.series.status.report import describe, summary_of
from xlapatch.system.text import spelt_out
from xlapatch.system.trees import Change


def show(result: Rebase, flags: Sequence[str], repeated: Sequence[str], *, dry_run: bool) -> None:
    table([Row(it.outcome.entry.name, it.fate, _remarks(it)) for it in result.patches])
    for line in flags:
        say(line, hang=2, style="yellow")
    for moved in result.patches:
        _show_details(moved, finished=result.finished)
    print()
    step = f"from {result.old_base[:10]} onto {result.onto[:10]}"
    if result.finished:
        say(f"{'Would rebase' if dry_run else 'Rebased'} {count(len(result.patches), 'patch')} {step}.")
        if not dry_run:
            say(f"To use it, run `xlapatch unapply`, check out {result.onto[:12]} in XLA, and apply again.")
            suggest("status", *repeated)
        return
    say(f"The rebase {step} {'would stop' if dry_run else 'has stopped'}. The manifest and patches are unchanged.")
    unread = [it.outcome.entry.name for it in result.patches if it.fate is Fate.NEEDS_REVIEW]
    if unread:
        say("Take the results above with --accept-review or --accept NAME, or correct one with --edit NAME.")
    if dry_run:
        return
    if any(it.fate is Fate.NEEDS_EDITING for it in result.patches):
        if result.to_edit:
            say("Edit these to what upstream's files should become, or use --skip to disable the patch:")
        else:
            say("Correct the patch after --abort, or use --skip to disable it.")
        for path in result.to_edit:
            say(str(path), indent=2)
        suggest("rebase", "--continue" if result.to_edit else "--skip", *repeated)
    else:
        suggest("rebase", *result.again, "--accept-review", *repeated)


def _remarks(moved: Moved) -> list[str]:
    outcome, commit = moved.outcome, [commit_line(moved.commit)] if moved.commit else []
    if moved.by_hand:
        return ["resolved by hand"]
    if moved.fate is Fate.LEFT_BEHIND:
        return ["disabled, and still on its old base", *([summary_of(outcome)] if outcome.written else [])]
    if moved.fate is Fate.REWRITTEN:
        return [summary_of(outcome) or "new line numbers"]
    return [] if moved.fate is Fate.UNCHANGED else [summary_of(outcome), *commit]


def _show_details(moved: Moved, *, finished: bool) -> None:
    name = moved.outcome.entry.name
    if moved.fate is Fate.NEEDS_REVIEW:
        status = describe(moved.outcome)
        heading(f"{name} ({status.verdict}) would become:")
        show_diff(status.diff)
    elif moved.fate is Fate.NEEDS_EDITING and moved.outcome.attempt.conflicts:
        heading(f"{name} conflicts:")
        for conflict in describe(moved.outcome).conflicts:
            show_conflict(conflict)
    elif finished and (difference := _interdiff(moved)):
        heading(f"How {name} changed:")
        show_diff(difference)


def _interdiff(moved: Moved) -> str:
    """Return a diff between the lines that the patch used to add and remove, and those that it does now."""
    if moved.fate is not Fate.REWRITTEN or not moved.outcome.written:
        return ""
    before, after = _changed_lines(moved.outcome.written.rebuilt.change), _changed_lines(moved.outcome.change)
    lines = list(difflib.unified_diff(before, after, n=1, lineterm=""))[2:]
    return "".join(f"{line}\n" for line in lines if not line.startswith("@"))


def _changed_lines(change: Change) -> list[str]:
    lines = []
    for file in sorted(change, key=lambda file: file.new_path.rpartition("/")[2]):
        lines.append(f"in {file.new_path}")
        old, new = (side.data if side and not side.binary else b"" for side in (file.old, file.new))
        for edit in line_edits(old, new):
            tagged = [b"-" + line for line in lines_of(old)[edit.start : edit.end]]
            tagged += [b"+" + line for line in lines_of(new)[edit.new_start : edit.new_end]]
            lines += [spelt_out(line).rstrip("\r\n") for line in tagged]
    return lines


def show_json(result: Rebase, flags: Sequence[str], *, dry_run: bool) -> None:
    def patch(moved: Moved) -> dict[str, object]:
        status = describe(moved.outcome)
        return {
            "name": status.name,
            "verdict": status.verdict,
            "commit": moved.commit.commit if moved.commit else None,
            "result": moved.fate,
            "by_hand": moved.by_hand,
            "conflicts": [asdict(conflict) for conflict in status.conflicts],
            "diff": status.diff,
            "interdiff": _interdiff(moved),
        }

    step = {"base": result.old_base, "onto": result.onto, "flags": list(flags)}
    state = {"finished": result.finished, "dry_run": dry_run}
    print_json({**step, **state, "patches": [*map(patch, result.patches)], "to_edit": [*map(str, result.to_edit)]})
