"""Shows a result that has to be read before it is taken: a doubtful merge, or a suggestion to retire the patch."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace

from xlapatch.carry.verdicts import Method, StaleName
from xlapatch.cli.output.tables import commit_line
from xlapatch.cli.output.terminal import heading, say
from xlapatch.cli.report.rebase.common import reuse_of, revert_of, show_cut_diff
from xlapatch.diffs.lines import keep_edits, line_edits, lines_of
from xlapatch.diffs.write import write_diff
from xlapatch.rebase.fates import Fate, Moved
from xlapatch.system.text import spelt_out
from xlapatch.system.trees import Change, File, FileChange

_LINES_OF_A_MERGE = 20
_LINES_OF_A_FILE = 10
_FILES_OF_A_MERGE = 4
_LINES_OF_A_DIFFERENCE = 8
_CONTEXT = 2
_NEAR = 2


def show_review(moved: Moved, patches: Sequence[Moved], *, full: bool) -> bool:
    """Print one result, and return whether anything was left out."""
    outcome = moved.outcome
    if outcome.suggestion:
        heading(f"{moved.name} (review) would be retired:")
        say(f"Probably taken by {commit_line(moved.commit) if moved.commit else 'upstream'}", indent=2, hang=2)
        evidence, difference = (it.evidence, it.difference) if (it := outcome.taken_by) else ((), "")
        if evidence:
            say("; ".join(evidence), indent=2, hang=2)
        if not difference:
            return False
        say("Where upstream's lines (+) differ from the patch's (-):", indent=2)
        return show_cut_diff(difference.rstrip("\n") + "\n", None if full else _LINES_OF_A_DIFFERENCE)

    heading(f"{moved.name} ({outcome.verdict}{', resolved by hand' if moved.by_hand else ''}) would become:")
    show_context(moved, patches)
    told = {note.text for note in outcome.attempt.notes if note.method is Method.STALE_NAME}
    for path, texts in moved.doubts.items():
        if reasons := "; ".join(text for text in texts if text not in told):
            say(f"{posixpath.basename(path)}: {reasons}" if path else reasons, indent=2, hang=2)
    return show_change(moved, full=full)


def show_context(moved: Moved, patches: Sequence[Moved]) -> None:
    """Print what upstream or the user did to what a patch builds on, and which of its names are gone."""
    for other in patches:
        if other.name == moved.outcome.blocked_by and other.fate in (Fate.DROPPED, Fate.LEFT_BEHIND):
            say(
                f"It builds on {other.name}, which is {other.fate.replace('-', ' ')}.", indent=2, hang=2, style="yellow"
            )
    if moved.commit:
        say(commit_line(moved.commit), indent=2, hang=2)
    for text in (revert_of(moved), moved.reused and reuse_of(moved), *map(_stale, moved.outcome.attempt.stale_names)):
        if text:
            say(text, indent=2, hang=2, style="yellow")


def show_change(moved: Moved, *, full: bool) -> bool:
    """Print the doubtful parts of what a patch would become, or all of it. Return whether anything was left out."""
    change, original = moved.outcome.attempt.change, moved.outcome.original
    if full:
        return show_cut_diff("".join(_diff(file, original) for file in change), None)
    doubtful = [file for file in change if file.new_path in moved.doubts] or change
    stale = [(it.replacement or it.name).encode() for it in moved.outcome.attempt.stale_names]
    chosen = tuple(_doubtful_part(file, original, stale) for file in doubtful)
    # Each file gets its share, so that a long one does not hide the others.
    share = max(_LINES_OF_A_MERGE // max(len(chosen), 1), _LINES_OF_A_FILE)
    cuts = [show_cut_diff(_diff(file, original), share) for file in chosen[:_FILES_OF_A_MERGE]]
    return any(cuts) or chosen[:_FILES_OF_A_MERGE] != change


def _at_base(file: FileChange, original: Change) -> File | None:
    """Find a file as it was at the patch's base, where it may have had another folder."""
    namesakes = [it for it in original if posixpath.basename(it.new_path) == posixpath.basename(file.new_path)]
    return min(namesakes, key=lambda it: it.new_path != file.new_path).old if namesakes else None


def _doubtful_part(file: FileChange, original: Change, stale: Sequence[bytes]) -> FileChange:
    """Keep only the edits that are next to one of upstream's or that have a stale name, if there are such."""
    base = _at_base(file, original)
    if not (base and file.old and file.new and file.old.mergeable and file.new.mergeable):
        return file
    upstream, new = line_edits(base.data, file.old.data), lines_of(file.new.data)
    edits = [
        edit
        for edit in line_edits(file.old.data, file.new.data)
        if any(it.new_start <= edit.end + _NEAR and edit.start <= it.new_end + _NEAR for it in upstream)
        or any(name in line for name in stale for line in new[edit.new_start : edit.new_end])
    ]
    return replace(file, new=replace(file.new, data=keep_edits(file.old.data, file.new.data, edits))) if edits else file


def _diff(file: FileChange, original: Change) -> str:
    """Write one file's diff. For a file that is deleted, write what upstream had done to it, since that is lost."""
    head = f"+++ b/{file.new_path}\n"
    if not file.new:
        base = _at_base(file, original)
        if not base or base == file.old:
            return f"--- a/{file.old_path} is deleted\n"
        head, file = (
            f"--- a/{file.old_path} is deleted, with upstream's edits:\n",
            replace(file, old=base, new=file.old),
        )
    text = spelt_out(write_diff((file,), context=_CONTEXT))
    start = text.find("\n@@ ")
    return head + (text[start + 1 :] if start >= 0 else "")


def _stale(name: StaleName) -> str:
    cause = f" (see {name.commit[:10]})" if name.commit else ""
    remedy = f"the patch now has {name.replacement} in its place" if name.replacement else "no replacement is known"
    return f"the new base lacks the {name.kind} {name.name}{cause}; {remedy}"
