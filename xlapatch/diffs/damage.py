"""Finds the damage to a patch that shows only beside the source: a lost ending, and a result with the wrong hash."""

from dataclasses import replace

from xlapatch.diffs.hunks import stray_line
from xlapatch.diffs.model import ADDED, CONTEXT, FileDiff, Leniency, Patch
from xlapatch.diffs.place import Misfit, Placed, place
from xlapatch.errors import BadInput
from xlapatch.system.trees import File

_SHORTEST_HASH = 6  # A shorter one, if it was made up, could name the real file by chance.
_MOST_BLANK_LINES = 100
_AGAIN = "Fetch or write the patch again."


def place_checked(patch: Patch, diff: FileDiff, old: bytes) -> tuple[Placed, set[Leniency]]:
    """Apply a section's hunks to `old`. Return the result, and what its `index` line shows has to be forgiven.

    Raises BadInput if the section may have lost or gained lines by accident.
    """
    placed = place(old, diff.hunks)
    if not diff.hunks:
        return placed, set()
    last = diff.hunks[-1]
    if (last.missing and not _lacks_only_blank_lines(diff, old)) or _ends_mid_line(patch, diff, old, placed):
        hint = f"{_AGAIN} If it is whole, correct the counts in the hunk header and end the file with a newline."
        raise BadInput("the patch is cut off inside this hunk", hint, f"{patch.source}:{last.line}")

    if last.stray and not (len(diff.new_oid) >= _SHORTEST_HASH and File(placed.data).oid.startswith(diff.new_oid)):
        raise stray_line(patch.source, last.stray)
    if len(diff.new_oid) < _SHORTEST_HASH or not diff.new_oid.strip("0"):
        return placed, set()
    is_real = len(diff.old_oid) >= _SHORTEST_HASH and File(old).oid.startswith(diff.old_oid)
    if not (is_real or diff.old_path is None) or (result := File(placed.data).oid).startswith(diff.new_oid):
        return placed, set()
    trimmed = [replace(hunk, body=tuple(map(_without_trailing_spaces, hunk.body))) for hunk in diff.hunks]
    if trimmed != list(diff.hunks) and File((mended := place(old, trimmed)).data).oid.startswith(diff.new_oid):
        return mended, {Leniency.TRAILING_SPACES}
    # Real projects edit the lines of a patch and leave its hashes. That is forgiven where nothing else is amiss.
    if is_real and (last.is_last or any(hunk.recounted for hunk in diff.hunks)):
        message = f"the result for {diff.path} is not the one that its `index` line names"
        message += ", so the patch was cut off, wrapped or edited"
        hint = f"{_AGAIN} If you edited it, put {result[: len(diff.new_oid)]} in place of {diff.new_oid} in that line."
        raise BadInput(message, hint, f"{patch.source}:{diff.line}")
    return placed, {Leniency.OTHER_RESULT}


def _without_trailing_spaces(line: bytes) -> bytes:
    """Undo what copying from a terminal does to an added line."""
    return line[:-1].rstrip(b" ") + b"\n" if line[0] == ADDED and line.endswith(b" \n") else line


def _lacks_only_blank_lines(diff: FileDiff, old: bytes) -> bool:
    """Tell whether the lines that the last hunk lacks are blank, which editors trim, or past the end of the source."""
    last = diff.hunks[-1]
    if last.missing > _MOST_BLANK_LINES:
        return False
    # Context at the far end of a hunk may be stale, so an added line is put there to keep the blank ones from it.
    padded = replace(last, body=(*last.body, *[b" \n"] * last.missing, b"+\n"))
    try:
        place(old + b"\n" * (last.missing + 1), [padded])
    except Misfit:
        return False
    return True


def _ends_mid_line(patch: Patch, diff: FileDiff, old: bytes, placed: Placed) -> bool:
    """Tell whether the file ends, with no newline, in a line of context that is only the start of the source's."""
    last = diff.hunks[-1]
    if not (last.is_last and Leniency.NO_FINAL_NEWLINE in patch.leniencies and last.body[-1][0] == CONTEXT):
        return False
    if Leniency.STALE_CONTEXT not in placed.leniencies or len(last.body) < 2:
        return False
    ending = last.body[-2][1:] + last.body[-1][1:]
    return ending not in old and ending.rstrip(b"\n") in old
