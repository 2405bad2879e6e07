"""Shows the patch that a rebase stopped at: each file's verdict, and the lines in which the two sides differ."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from xlapatch.carry.text.merge import side_text
from xlapatch.carry.verdicts import Conflict, Verdict
from xlapatch.cli.output.tables import colour_of
from xlapatch.cli.output.terminal import count, paint, printable, say
from xlapatch.diffs.lines import line_edits, lines_of
from xlapatch.rebase.markers import MarkedConflict, conflicts_in
from xlapatch.rebase.stop import Stop

_CONFLICTS_IN_DETAIL = 4
_FILES_IN_FULL = 6
_LINES_A_SIDE = 4
_STYLES = {"both": "dim", "patch": "green", "upstream": "magenta"}


def show_progress(stop: Stop, folder: Path) -> None:
    """Print which of the conflicts, all of which the user has seen, are left."""
    for path in stop.files:
        if line := stop.marker_in(path):
            _line(Verdict.CONFLICT, f"{folder / path}:{line}")
        elif stop.files[path] != stop.preimage(path):
            _line("resolved" if path in stop.outcome.attempt.marked else "edited", path)
    for problem in stop.unmarked:
        _line(Verdict.CONFLICT, f"{problem.path}: {problem.why}")


def show_files(stop: Stop, folder: Path, *, full: bool) -> bool:
    """Print the stop's files, which are in `folder`, worst first. Return whether anything was left out."""
    attempt, cut, in_detail = stop.outcome.attempt, False, 0
    open_paths = [path for path in stop.files if stop.marker_in(path)]
    for path in open_paths:
        marked = conflicts_in(stop.files[path])
        if not marked:
            _line(Verdict.CONFLICT, f"{folder / path}:{stop.marker_in(path)}: still has a marker")
        detailed = marked if full else marked[: max(_CONFLICTS_IN_DETAIL - in_detail, 0)]
        for conflict in detailed:
            _line(Verdict.CONFLICT, f"{folder / path}:{conflict.start + 1}")
            say(_why(conflict, path, attempt.conflicts), indent=4, hang=2)
            cut |= _show_difference(conflict, full=full)
        in_detail += len(detailed)
        if rest := marked[len(detailed) :]:
            more = f", and {len(rest) - 1} more below it" if len(rest) > 1 else ""
            _line(Verdict.CONFLICT, f"{folder / path}:{rest[0].start + 1}{more}")
            cut = True
    for problem in stop.unmarked:
        _line(Verdict.CONFLICT, problem.path)
        say(problem.why, indent=4)

    verdicts = attempt.file_verdicts
    shown = {*open_paths, *(problem.path for problem in stop.unmarked)}
    for path in stop.files:
        if path not in shown and stop.files[path] != stop.preimage(path):
            _line("resolved" if verdicts.get(path) is Verdict.CONFLICT else "edited", path)
            shown.add(path)
    for path, texts in stop.doubts.items():
        if path not in shown:
            verdict = verdicts.get(path, Verdict.REVIEW)
            _line(verdict if verdict.wants_reading else Verdict.REVIEW, path or "the patch as a whole")
        else:
            texts = (f"Elsewhere in {path.rpartition('/')[2]}: {texts[0]}", *texts[1:])
        say("; ".join(texts if full else texts[:2]), indent=4, hang=2)
        shown.add(path)
    others = {path: verdict for path, verdict in verdicts.items() if path not in shown}
    if full or len(others) <= _FILES_IN_FULL:
        for path, verdict in others.items():
            _line(verdict, path)
        return cut
    for verdict, number in Counter(others.values()).items():
        _line(verdict, count(number, "file"))
    return cut


def _line(word: str, text: str) -> None:
    print(f"  {paint(f'{word:<10}', colour_of(word))} {printable(text)}")


def _why(marked: MarkedConflict, path: str, conflicts: Sequence[Conflict]) -> str:
    sides = tuple(side_text(side).rstrip("\n") for side in (marked.base, marked.patch, marked.upstream))
    in_file = [it for it in conflicts if it.path == path]
    for it in in_file:
        if not it.line or sides == tuple(side.rstrip("\n") for side in (it.base, it.ours, it.theirs)):
            return f"{it.why} in {it.function}" if it.function else it.why
    return "your edit here overlaps a change since you made it"


def _show_difference(conflict: MarkedConflict, *, full: bool) -> bool:
    """Print what each side does to the base's lines. Return whether any line was left out."""
    patch, upstream = (_edits(conflict.base, side) for side in (conflict.patch, conflict.upstream))
    if not conflict.upstream and conflict.base:
        upstream = []  # It deleted them all, as the line above says.
    shared = Counter(patch) & Counter(upstream)
    groups = {
        "both": _only(patch, shared, among=True),
        "patch": _only(patch, shared, among=False),
        "upstream": _only(upstream, shared, among=False),
    }
    if not groups["patch"] and not groups["upstream"]:  # The same lines, in another order.
        groups = {"patch": patch, "upstream": upstream}
    cut = False
    for label, lines in groups.items():
        if not full:
            lines = [line for line in lines if line[1:].strip()] or lines
        shown = lines if full or len(lines) <= _LINES_A_SIDE + 1 else lines[:_LINES_A_SIDE]
        texts = [side_text(line).removesuffix("\n") for line in shown]
        if len(shown) < len(lines):
            texts.append(f"({count(len(lines) - len(shown), 'more line')})")
            cut = True
        for number, text in enumerate(texts):
            print(f"    {'' if number else label:>8} | {paint(text, _STYLES[label])}")
    return cut


def _edits(old: bytes, new: bytes) -> list[bytes]:
    lines = []
    for edit in line_edits(old, new):
        lines += [b"-" + line for line in lines_of(old)[edit.start : edit.end]]
        lines += [b"+" + line for line in lines_of(new)[edit.new_start : edit.new_end]]
    return lines


def _only(lines: Sequence[bytes], shared: Counter[bytes], *, among: bool) -> list[bytes]:
    """Keep the lines that are among the shared ones, or those that are not, in their order."""
    left, found = shared.copy(), []
    for line in lines:
        if (left[line] > 0) is among:
            found.append(line)
        left[line] -= 1
    return found
