"""Shows a result that has to be read before it is taken: a doubtful merge, or a suggestion to retire the patch."""

import re

from xlapatch.carry.verdicts import StaleName
from xlapatch.diffs.write import write_diff
from xlapatch.report.rebase.common import reuse_of, revert_of, show_cut_diff
from xlapatch.report.tables import commit_line
from xlapatch.report.terminal import heading, say
from xlapatch.series.rebase.fates import Moved
from xlapatch.system.text import spelt_out
from xlapatch.system.trees import Change

_LINES_OF_A_MERGE = 24
_LINES_OF_A_DIFFERENCE = 10


def show_review(moved: Moved, *, full: bool) -> bool:
    """Print one result, and return whether anything was left out."""
    outcome = moved.outcome
    if outcome.suggestion:
        heading(f"{moved.name} (review) was probably taken in another form, and would be retired:")
        show_context(moved)
        evidence, difference = (it.evidence, it.difference) if (it := outcome.taken_by) else ((), "")
        if evidence:
            say("; ".join(evidence), indent=2, hang=2)
        return show_cut_diff(
            difference.rstrip("\n") + "\n" if difference else "", None if full else _LINES_OF_A_DIFFERENCE
        )

    heading(f"{moved.name} ({outcome.verdict}{', resolved by hand' if moved.by_hand else ''}) would become:")
    show_context(moved)
    for path, texts in moved.doubts.items():
        say(f"{path.rpartition('/')[2]}: " * bool(path) + "; ".join(texts), indent=2, hang=2)
    return show_change(moved, full=full)


def show_context(moved: Moved) -> None:
    """Print what upstream did to a patch, and which of its names are gone."""
    if moved.commit:
        say(commit_line(moved.commit), indent=2, hang=2)
    for text in (revert_of(moved), moved.reused and reuse_of(moved), *map(_stale, moved.outcome.attempt.stale_names)):
        if text:
            say(text, indent=2, hang=2, style="yellow")


def show_change(moved: Moved, *, full: bool) -> bool:
    """Print the hunks of the doubtful files that are not as the patch had them. Return whether any were left out."""
    change = moved.outcome.attempt.change
    whole = _hunks(change)
    if full:
        return show_cut_diff(_joined(whole), None)
    doubtful = _hunks(tuple(file for file in change if file.new_path in moved.doubts)) or whole
    known = {body for _, _, body in _hunks(moved.outcome.original)}
    chosen = [hunk for hunk in doubtful if hunk[2] not in known] or doubtful
    return show_cut_diff(_joined(chosen), _LINES_OF_A_MERGE) or chosen != whole


def _stale(name: StaleName) -> str:
    cause = f" (see {name.commit[:10]})" if name.commit else ""
    remedy = f"the patch now has {name.replacement} in its place" if name.replacement else "no replacement is known"
    return f"the new base lacks the {name.kind} {name.name}{cause}; {remedy}"


def _hunks(change: Change) -> list[tuple[str, str, str]]:
    """Split a change's diff into hunks, each with its file's line, its `@@` line and its body."""
    hunks = []
    for file in change:
        if not file.new or file.new.binary:
            hunks.append((f"--- {file.old_path} {'(binary)' if file.new else 'is deleted'}\n", "", ""))
            continue
        _, *parts = re.split(r"(?m)^(@@ .*\n)", spelt_out(write_diff((file,))))
        pairs = list(zip(parts[::2], parts[1::2], strict=True)) or [("", "")]
        hunks += [(f"+++ b/{file.new_path}\n", head, body) for head, body in pairs]
    return hunks


def _joined(hunks: list[tuple[str, str, str]]) -> str:
    text, last = "", None
    for file, head, body in hunks:
        text += (file if file != last else "") + head + body
        last = file
    return text
