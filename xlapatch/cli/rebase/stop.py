"""Prints a rebase that has stopped: the conflicts of one patch or the results to review, and what to do next."""

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from posixpath import basename
from typing import AnyStr

from xlapatch.carry.merge import side_text
from xlapatch.carry.verdicts import Conflict, Verdict
from xlapatch.cli import options
from xlapatch.cli.output.tables import colour_of, commit_line, show_diff
from xlapatch.cli.output.terminal import command_line, count, heading, paint, printable, say, suggest, tidy_path
from xlapatch.cli.rebase.summary import from_onto, kept_line, reuse_of, revert_of, show_clashes, show_results
from xlapatch.diffs.lines import edits_meeting, keep_edits, line_edits
from xlapatch.diffs.write import write_diff
from xlapatch.rebase.conflicts import MarkedConflict, conflicts_in
from xlapatch.rebase.decide import UNSETTLED, RebasedPatch, Result
from xlapatch.rebase.move import Rebase
from xlapatch.rebase.session import Session
from xlapatch.rebase.stop import Stop, diff_lines, file_named
from xlapatch.system.text import lines_of, some, spelt_out
from xlapatch.system.trees import FileChange

# How much is printed without --full.
_CONFLICTS_IN_DETAIL = 4
_FILES_BY_NAME = 6
_LINES_A_SIDE = 4
_LINES_OF_A_MERGE = 20
_LINES_OF_A_FILE = 10
_FILES_OF_A_MERGE = 4
_LINES_OF_A_DIFFERENCE = 8
_NEAR = 2
# What a rebase without a session has to be told again, besides its target.
_TO_REPEAT = "jax keep retire drop squash merge-driver resolutions checksum pr-text fetch delete-retired"
_STYLES = {"both": "dim", "patch": "green", "upstream": "magenta"}


class StopReport:
    """`earlier` is the session as the command found it. What was printed then is not printed again unasked."""

    def __init__(self, rebase: Rebase, earlier: Session | None, args: argparse.Namespace) -> None:
        self._rebase = rebase
        self._session = rebase.session
        self._earlier = earlier
        self._root = tidy_path(rebase.scratch.root)
        self._repeated = options.repeated(args)
        self._restart = [] if rebase.is_under_way else _to_restart(rebase, args)
        self._full = args.full
        self._again = rebase.dry_run or args.full or args.redo
        self._is_at_same_patch = earlier and earlier.stopped_at == rebase.session.stopped_at
        self._is_written = not rebase.dry_run or (self._is_at_same_patch and not args.dry_run)
        """Whether the scratch folder holds this stop."""
        self._is_cut = False

    @property
    def is_where_it_was(self) -> bool:
        """Whether the rebase has stopped at the same patch as before, with the same conflicts."""
        stop = self._rebase.stop
        if not (stop and self._earlier and self._is_at_same_patch) or self._rebase.scratch.kept:
            return False
        given = self._earlier.handouts.get(stop.name)
        return not given or given.keys == stop.keys

    def show(self) -> None:
        rebase, stop = self._rebase, self._rebase.stop
        if not self._earlier or self._full:
            say(f"Rebasing {count(len(rebase.patches), 'patch')} {from_onto(rebase)}:")
            show_results(rebase, full=self._full)
        self._show_passed_patches()
        if not stop:
            self._show_reviews()
            self._show_fixups()
        elif self.is_where_it_was and not self._again:
            self._show_progress(stop)
        else:
            self._show_patch(stop)
            self._show_fixups()
        if rebase.scratch.kept:
            say(kept_line(rebase.scratch.kept), style="yellow")
        if self._is_cut:
            how = "`xlapatch rebase --show --full`" if rebase.is_under_way and self._is_written else "--full"
            say(f"Some lines are left out; {how} prints them.")
        if not self._is_written:
            say(f"The rebase {from_onto(rebase)} would stop here. Nothing was changed.")
        elif stop:
            self._advise(stop)
        else:
            self._advise_on_reviews()

    def _show_passed_patches(self) -> None:
        """Print what the user should know of the patches that needed no answer since the last stop."""
        is_new = not self._earlier
        for patch in self._rebase.patches:
            if patch.result is Result.NEEDS_EDITING:
                break
            if self._earlier and patch.name == self._earlier.stopped_at:
                is_new = True
            if is_new and self._rebase.stop and patch.by_hand:  # The review comes last, and this is fresh in mind.
                show_clashes(patch, f"In your resolution of {patch.name}, which --edit reopens:")
            if is_new and patch.result not in UNSETTLED:
                for text in filter(None, (reuse_of(patch), revert_of(patch))):
                    say(f"{patch.name}: {text}.", hang=2, style="yellow")

    def _show_context(self, patch: RebasedPatch) -> None:
        """Print what upstream or the user did to a patch, or to what it builds on."""
        for other in self._rebase.having(Result.DROPPED, Result.LEFT_BEHIND):
            if other.name == patch.carried.blocked_by:
                _say_below(f"It builds on {other.name}, which is {other.result.replace('-', ' ')}.", "yellow")
        if patch.commit:
            _say_below(commit_line(patch.commit))
        for text in (revert_of(patch), reuse_of(patch)):
            _say_below(text, "yellow")

    # A conflict.

    def _show_progress(self, stop: Stop) -> None:
        """Print which of the conflicts, all of which the user has seen, are left."""
        say(f"Still at {stop.name}:", style="bold")
        for path, line in stop.markers.items():
            _file_line(Verdict.CONFLICT, f"{self._root}/{stop.name}/{path}:{line}")
        _show_unmarked_and_edited(stop)
        show_clashes(self._rebase.having(Result.NEEDS_EDITING)[0])

    def _show_patch(self, stop: Stop) -> None:
        patches = self._rebase.patches
        [patch] = self._rebase.having(Result.NEEDS_EDITING)
        heading(f"Stopped at {stop.name} ({patches.index(patch) + 1} of {len(patches)}):")
        self._show_context(patch)
        taken_by = patch.carried.taken_by
        if taken_by and taken_by.commit and not taken_by.reverted_by:
            retire = command_line("rebase", "--retire", patch.name, *self._repeated)
            _say_below(f"Upstream took some or all of it in {taken_by.commit[:10]}. To go on without it:", "yellow")
            print("   ", retire)
        self._show_conflicts(stop, patch)
        shown = {*stop.markers, *_show_unmarked_and_edited(stop), *(note.path for note in patch.clashes)}
        show_clashes(patch)

        verdicts = stop.attempt.file_verdicts
        for path, texts in stop.doubts.items():
            reasons = "; ".join(texts)
            if path in shown:
                reasons = f"Elsewhere in {basename(path)}: {reasons}"
            else:
                _file_line(verdicts.get(path, Verdict.REVIEW), path or "the patch as a whole")
            say(reasons, indent=4, hang=2)
            shown.add(path)
        others = {path: verdict for path, verdict in verdicts.items() if path not in shown}
        if self._full or len(others) <= _FILES_BY_NAME:
            for path, verdict in others.items():
                _file_line(verdict, path)
        else:
            for verdict, number in Counter(others.values()).items():
                _file_line(verdict, count(number, "file"))
        if not stop.attempt.conflicts and not stop.replay.used:
            self._show_change(patch)

    def _show_conflicts(self, stop: Stop, patch: RebasedPatch) -> None:
        """Print the first few conflicts, and after them the first of each other file in brief."""
        room = _CONFLICTS_IN_DETAIL
        for path, line in stop.markers.items():
            place = f"{self._root}/{stop.name}/{path}"
            conflicts = conflicts_in(stop.files[path])
            if not conflicts:
                _file_line(Verdict.CONFLICT, f"{place}:{line}: still has a marker")
            shown = conflicts if self._full else conflicts[: max(room, 1)]
            for conflict in shown:
                _file_line(Verdict.CONFLICT, f"{place}:{conflict.line}")
                say(_why(conflict, path, patch.carried.attempt.conflicts), indent=4, hang=2)
                self._show_sides(conflict, _LINES_A_SIDE if room > 0 else 1)
                room -= 1
            if rest := conflicts[len(shown) :]:
                say(f"and {count(len(rest), 'more conflict')}, from line {rest[0].line}", indent=4)
                self._is_cut = True

    def _show_sides(self, conflict: MarkedConflict, most: int) -> None:
        """Print what each side does to the base's lines."""
        patch = diff_lines(conflict.base, conflict.patch)
        upstream = diff_lines(conflict.base, conflict.upstream)
        only_patch = _less(patch, upstream)
        groups = {"both": _less(patch, only_patch), "patch": only_patch, "upstream": _less(upstream, patch)}
        if not groups["upstream"]:  # The patch does all that upstream does, so nothing would be left to show of that.
            groups = {"patch": only_patch or patch, "upstream": upstream}
        for label, lines in groups.items():
            texts = [side_text(line).removesuffix("\n") for line in lines]
            if label == "upstream":
                texts = texts or ["(no edit to these lines)"]
            margin = label
            for text in self._cut_side(texts, most):
                print(f"    {margin:>8} | {paint(text, _STYLES[label])}")
                margin = ""

    def _cut_side(self, lines: list[str], most: int) -> list[str]:
        """Shorten one side's lines, so that those which it removes do not hide those which it adds."""
        if self._full:
            return lines
        lines = [line for line in lines if line[1:].strip()] or lines
        if len(lines) > most + 1:
            added = [line for line in lines if line.startswith("+")]
            removed = _less(lines, added)
            first = max(most - len(added), most // 2)
            lines = removed[:first] + added + removed[first:]
        return self._cut(lines, most)

    def _cut(self, lines: list[str], most: int) -> list[str]:
        if self._full or len(lines) <= most + 1:
            return lines
        self._is_cut = True
        return [*lines[:most], f"({count(len(lines) - most, 'more line')})"]

    # The results to review.

    def _show_reviews(self) -> None:
        shown = self._earlier.shown if self._earlier and not self._again else {}
        seen = []
        for patch in self._rebase.having(Result.NEEDS_REVIEW):
            if shown.get(patch.name) == self._session.shown[patch.name]:
                seen.append(patch.name)
            elif patch.carried.suggestion:
                self._show_offer_to_retire(patch)
            else:
                self._show_doubtful_merge(patch)
        if seen:
            heading("These were shown before, and still wait for review:")
            say(", ".join(seen), indent=2)

    def _show_offer_to_retire(self, patch: RebasedPatch) -> None:
        rest = patch.carried.leftover.paths
        heading(f"{patch.name} (review) would be {'cut down to what upstream lacks' if rest else 'retired'}:")
        _say_below(f"Probably taken by {commit_line(patch.commit) if patch.commit else 'upstream'}")
        if taken_by := patch.carried.taken_by:
            _say_below("; ".join(taken_by.evidence))
            if taken_by.difference:
                _say_below("Where upstream's lines (+) differ from the patch's (-):")
                self._show_diff(taken_by.difference, _LINES_OF_A_DIFFERENCE)
        if rest:
            text = f"Upstream has nothing like some edits in {some(rest)}. --accept keeps those; --retire does not."
            _say_below(text, "yellow")

    def _show_doubtful_merge(self, patch: RebasedPatch) -> None:
        heading(f"{patch.name} ({patch.carried.verdict}{', resolved by hand' if patch.by_hand else ''}) would become:")
        self._show_context(patch)
        show_clashes(patch)
        for path, texts in patch.doubts.items():
            if reasons := "; ".join(_less(texts, [note.text for note in patch.clashes])):
                _say_below(f"{basename(path)}: {reasons}" if path else reasons)
        self._show_change(patch)

    def _show_change(self, patch: RebasedPatch) -> None:
        """Print the doubtful parts of what a patch would become, or all of it."""
        files = change = list(patch.carried.attempt.change)
        if not self._full:
            doubtful = [file for file in change if file.new_path in patch.doubts] or change
            files = [_doubtful_part(file, patch) for file in doubtful[:_FILES_OF_A_MERGE]]
        self._is_cut |= files != change
        for file in files:  # Each gets its share, so that a long one does not hide the others.
            self._show_diff(_diff(file, patch), max(_LINES_OF_A_MERGE // len(files), _LINES_OF_A_FILE))

    def _show_diff(self, diff: str, most: int) -> None:
        lines = self._cut(diff.rstrip("\n").split("\n"), most)
        show_diff("\n".join(lines) + "\n")

    # What to do next.

    def _show_fixups(self) -> None:
        print()
        words = {self._session.stopped_at: "this patch"}
        for pair in self._rebase.fixups:
            later, earlier = words.get(pair.name, pair.name), words.get(pair.target, pair.target)
            say(f"To make one patch of two, since {later} {pair.relation} {earlier}:")
            print(" ", command_line("rebase", *self._restart, "--squash", pair.name, *self._repeated))

    def _advise(self, stop: Stop) -> None:
        self._mention_tree(", where edits count too")
        if stop.is_resolved:
            say("No conflict is left. You can still correct the files in")
            say(f"{self._root}/{stop.name}", indent=2)
        elif not stop.markers:
            folder = f"{self._root}/{stop.name}"
            say(f"Correct the patch file, or put the files as they should be in {folder}; or --skip or --drop it.")
        elif self._earlier:
            say("Edit the files, or use --take, --mergetool, --skip, --drop or --back.")
        else:
            say(
                "Edit the files to what they should become, or use --take patch, --take upstream or --mergetool. "
                "--skip disables the patch, --drop removes it, and --tree DIR gives you the whole tree."
            )
        suggest("rebase", "--continue", *self._repeated)

    def _advise_on_reviews(self) -> None:
        self._mention_tree("")
        advice = "Take these with --accept-review or --accept NAME; or use --edit, --retire or --drop with a name."
        if any(patch.carried.suggestion for patch in self._rebase.having(Result.NEEDS_REVIEW)):
            advice += " --keep NAME carries a patch instead of retiring it."
        say(advice)
        suggest("rebase", *(self._restart or ["--continue"]), "--accept-review", *self._repeated)

    def _mention_tree(self, remark: str) -> None:
        tree = self._session.tree
        if tree and (self._again or not self._earlier or self._earlier.tree != tree):
            say(f"The whole tree is in {tidy_path(tree)}{remark}. --check compiles it.")


def _to_restart(rebase: Rebase, args: argparse.Namespace) -> list[str]:
    """List the options that repeat the target and the choices, for a rebase that has no session to hold them."""
    words = ["--jax-ref", args.jax_ref] if args.jax_ref else ["--onto", rebase.onto[:12]]
    for option in _TO_REPEAT.split():
        value = getattr(args, option.replace("-", "_"))
        if value:
            words.append(f"--{option}")
        if isinstance(value, list):
            words += value
        elif isinstance(value, str | Path):
            words.append(str(value))
    return words


def _say_below(text: str, style: str = "") -> None:
    """Print a paragraph under a patch's heading, unless it is empty."""
    if text:
        say(text, indent=2, hang=2, style=style)


def _file_line(word: str, text: str) -> None:
    print(f"  {paint(f'{word:<10}', colour_of(word))} {printable(text)}")


def _show_unmarked_and_edited(stop: Stop) -> list[str]:
    """Print the conflicts that have no markers, and the files that the user has edited. Return their paths."""
    shown = []
    for conflict in stop.unmarked:
        _file_line(Verdict.CONFLICT, conflict.path)
        say(conflict.why, indent=4)
        shown.append(conflict.path)
    for path in stop.edited:
        if path not in shown and path not in stop.markers:
            _file_line("resolved" if path in stop.attempt.marked else "edited", path)
            shown.append(path)
    return shown


def _why(marked: MarkedConflict, path: str, conflicts: Sequence[Conflict]) -> str:
    """Find what the merge said of a conflict. One that it does not know came from replaying a resolution."""
    sides = [side_text(side).rstrip("\n") for side in (marked.base, marked.patch, marked.upstream)]
    for conflict in conflicts:
        its_sides = [side.rstrip("\n") for side in (conflict.base, conflict.ours, conflict.theirs)]
        if conflict.path == path and (not conflict.line or its_sides == sides):
            return f"{conflict.why} in {conflict.function}" if conflict.function else conflict.why
    return "your edit here overlaps a change since you made it"


def _less(lines: Sequence[AnyStr], others: list[AnyStr]) -> list[AnyStr]:
    """Return `lines` in their order, without one for each of `others` that is like it."""
    to_leave_out = Counter(others)
    rest = []
    for line in lines:
        to_leave_out[line] -= 1
        if to_leave_out[line] < 0:
            rest.append(line)
    return rest


def _doubtful_part(file: FileChange, patch: RebasedPatch) -> FileChange:
    """Keep only the edits that are next to one of upstream's or that have a stale name, if there are such."""
    base = file_named(patch.carried.original, file.new_path).old
    old, new = file.old, file.new
    if not (base and old and new and old.mergeable and new.mergeable):
        return file
    names = [(stale.replacement or stale.name).encode() for stale in patch.carried.attempt.stale_names]
    upstream = line_edits(old.data, base.data)
    edits = []
    for edit in line_edits(old.data, new.data):
        added = b"".join(lines_of(new.data)[edit.new_start : edit.new_end])
        if edits_meeting(upstream, edit.start - _NEAR, edit.end + _NEAR) or any(name in added for name in names):
            edits.append(edit)
    return replace(file, new=replace(new, data=keep_edits(old.data, new.data, edits))) if edits else file


def _diff(file: FileChange, patch: RebasedPatch) -> str:
    """Write one file's diff. For a file that is deleted, write what upstream had done to it, since that is lost."""
    head = f"+++ b/{file.new_path}"
    if not file.new:
        head = f"--- a/{file.old_path} is deleted"
        base = file_named(patch.carried.original, file.new_path).old
        if base in (None, file.old):
            return head
        head += ", with upstream's edits:"
        file = replace(file, old=base, new=file.old)
    _, first_hunk, rest = spelt_out(write_diff((file,), context=_NEAR)).partition("\n@@ ")
    return head + first_hunk + rest
