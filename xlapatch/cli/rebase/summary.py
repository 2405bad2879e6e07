"""Reports what became of each patch: in a summary that fits a screen, interdiffs, JSON, or a pull request's text."""

import argparse
import contextlib
import difflib
import os
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from posixpath import basename

from xlapatch.carry.verdicts import Note
from xlapatch.cli import options
from xlapatch.cli.output import markup
from xlapatch.cli.output.tables import Row, colour_of, commit_line, show_diff, table
from xlapatch.cli.output.terminal import (
    command_line,
    count,
    heading,
    paint,
    print_json,
    printable,
    say,
    show_rule_update,
    suggest,
    tell,
    tidy_path,
    width,
)
from xlapatch.errors import BadInput, Problem, Unavailable
from xlapatch.rebase.decide import RebasedPatch, Result
from xlapatch.rebase.move import Rebase
from xlapatch.rebase.scratch import ScratchFolder
from xlapatch.rebase.stop import diff_lines
from xlapatch.repo.history import is_shallow
from xlapatch.repo.remote import web_page
from xlapatch.series.rule import NEW_CHECKSUM, OLD_CHECKSUM, stale_jax_ref
from xlapatch.series.status import describe, summary_of
from xlapatch.series.write import SeriesEdit
from xlapatch.system.cache import CacheFolder, name_for
from xlapatch.system.folder import replace_file
from xlapatch.system.store import Format
from xlapatch.system.text import decode, some, spelt_out
from xlapatch.system.trees import Change

_ROOM = 18  # A screen's 24 lines, less those that every summary has.
_LEFT_TO_DO = "## Left to do"
_AS_IN_STATUS = "name verdict suggestion difference stale_names file_verdicts conflicts diff"


@dataclass(frozen=True)
class Interdiffs:
    """How one rebase changed the lines that each patch adds and removes. The last is kept in the cache."""

    base: str
    onto: str
    patches: dict[str, str]


_INTERDIFFS = Format(Interdiffs)


def finish(rebase: Rebase, edit: SeriesEdit, flags: Sequence[str], args: argparse.Namespace) -> None:
    """Keep the interdiffs of a finished rebase for a later request, and print its summary."""
    texts = {patch.name: text for patch in rebase.patches if (text := _interdiff(patch))}
    interdiffs = Interdiffs(rebase.base, rebase.onto, texts)
    has_moved = rebase.base != rebase.onto
    if not rebase.dry_run and (texts or has_moved):  # A rebase onto the same base may only add a checksum.
        with contextlib.suppress(OSError):  # The rebase is done, and git has the old patches too.
            _INTERDIFFS.write(_interdiffs_file(rebase.manifest.path), interdiffs)
            CacheFolder.INTERDIFFS.evict()
    if not args.json:
        _show_summary(rebase, edit, flags, interdiffs, args)
        if has_moved and rebase.manifest.jax.ref and not rebase.session.jax_ref:
            tell(stale_jax_ref(rebase.manifest))


def _show_summary(
    rebase: Rebase, edit: SeriesEdit, flags: Sequence[str], interdiffs: Interdiffs, args: argparse.Namespace
) -> None:
    results = {patch.result for patch in rebase.patches}
    room = _ROOM - len(results) - len(edit.rule.done) - 3 * len(edit.rule.left) - _height(flags)
    remarks = _remarks(rebase, edit, one_by_one=True)
    if _height(remarks) > room and not args.full:
        remarks = _remarks(rebase, edit, one_by_one=False)
    size = sum(text.count("\n") + 2 for text in interdiffs.patches.values())
    fits = args.interdiff or size <= room - _height(remarks)
    if size and fits:
        _show_interdiffs(interdiffs)
        print()

    repeated = options.repeated(args)
    if rebase.dry_run:
        verb, to_see = "Would rebase", "Add --interdiff to see"
    else:
        verb, to_see = "Rebased", f"`{command_line('rebase', '--interdiff', *repeated)}` shows"
    say(f"{verb} {count(len(_not_retired(rebase)), 'patch')} {from_onto(rebase)}.")
    show_results(rebase, full=args.full)
    for line in (*remarks, *flags):
        say(line, hang=2, style="yellow")
    for patch in rebase.having(Result.UNCHANGED, Result.REWRITTEN):
        show_clashes(patch, f"Accepted in {patch.name}:")
    if size and not fits:
        say(f"{to_see} how the lines of {count(len(interdiffs.patches), 'patch')} changed.")
    show_rule_update(edit.rule, dry_run=rebase.dry_run)
    if not rebase.dry_run:
        print()
        say(f"To use it, run `xlapatch unapply`, check out {rebase.onto[:10]} in XLA, and apply.")
        suggest("status", *repeated)


def _height(paragraphs: Sequence[str]) -> int:
    return sum(len(textwrap.wrap(text, width() - 2, break_on_hyphens=False)) for text in paragraphs)


def _remarks(rebase: Rebase, edit: SeriesEdit, *, one_by_one: bool) -> list[str]:
    lines = []

    def group(lead: str, names: Sequence[str]) -> None:
        if names:
            lines.append(f"{lead}: {_some_within(names, width() - len(lead) - 3)}.")

    def each(lead: str, texts: dict[str, str]) -> None:
        names = [name for name, text in texts.items() if text]
        if one_by_one:
            lines.extend(f"{name}: {texts[name]}." for name in names)
        else:
            group(lead, names)

    patches = rebase.patches
    group("Resolved by hand", [patch.name for patch in patches if patch.by_hand and not patch.reused])
    each("Reused a remembered resolution", {patch.name: reuse_of(patch) for patch in patches})
    each("Upstream took, then reverted", {patch.name: revert_of(patch) for patch in patches})
    caught_up = [patch.name for patch in patches if patch.data and patch.entry.base and not patch.entry.on]
    group("On the new base, and still disabled", caught_up)
    reverts = {pair.name: f"it reverts {pair.target}; you can drop both" for pair in rebase.fixups}
    each("Reverts an earlier patch", reverts)
    group("Left out of the patches", list(map(basename, rebase.left_out)))
    lines += rebase.notes
    if edit.backup and not rebase.dry_run:
        lines.append(f"The patches that were taken out are still in {tidy_path(edit.backup.folder)}.")
    return lines + _what_remains(rebase.scratch)


def _what_remains(scratch: ScratchFolder) -> list[str]:
    """Say where the user's files are once the rebase has ended."""
    lines = [kept_line(scratch.kept)] if scratch.kept else []
    tree = scratch.session.tree
    if tree and os.path.isdir(tree):
        lines.append(f"The tree in {tidy_path(tree)} is yours; `git worktree remove --force` deletes it.")
    return lines


def show_aborted(scratch: ScratchFolder, remembered: Sequence[str], *, dry_run: bool) -> None:
    say(f"{'Would abort' if dry_run else 'Aborted'}. The manifest and patches are as they were.")
    if remembered:
        say(f"A later rebase will reuse your work on {_some_within(remembered, width())}.")
    for line in _what_remains(scratch):
        say(line)


def kept_line(kept: Sequence[Path]) -> str:
    return f"What you had in the scratch folder and was not used is kept in {tidy_path(os.path.commonpath(kept))}."


def from_onto(rebase: Rebase) -> str:
    return f"from {rebase.base[:10]} onto {rebase.onto[:10]}"


def show_results(rebase: Rebase, *, full: bool) -> None:
    """Print one line for each result, or a row for each patch if all was asked for."""
    patches = _not_retired(rebase)
    if full:
        table(list(map(_row, patches)))
        return
    for result in Result:
        if names := [patch.name for patch in patches if patch.result is result]:
            print(f"{len(names):>4} {paint(f'{result:<13}', colour_of(result))} {_some_within(names, width() - 19)}")


def _row(patch: RebasedPatch) -> Row:
    lines = [_explain(patch)]
    if patch.commit:
        lines.append(commit_line(patch.commit))
    return Row(patch.name, patch.result, lines)


def _not_retired(rebase: Rebase) -> list[RebasedPatch]:
    """List the patches that were not retired before this rebase."""
    return [patch for patch in rebase.patches if not patch.entry.retired]


def _some_within(names: Sequence[str], room: int) -> str:
    """List as many whole names as fit in `room` columns, but at least one, and count the others."""
    most = len(names)
    while most > 1 and len(some(names, most)) > room:
        most -= 1
    return some(names, most)


def _explain(patch: RebasedPatch) -> str:
    """Say in a few words how a patch came by its result."""
    if patch.reused or patch.by_hand:
        return reuse_of(patch) or "resolved by hand"
    if patch.result is Result.SQUASHED:
        return f"into {patch.follows}"
    why = summary_of(patch.carried)
    if patch.follows:
        why = f"goes with {patch.follows}"
    elif patch.result in (Result.UNCHANGED, Result.DROPPED):
        why = ""
    if patch.result is Result.LEFT_BEHIND:
        return f"disabled, and still on its old base; {why}".removesuffix("; ")
    if patch.result is Result.REWRITTEN:
        return why or "new line numbers"
    return why


def show_clashes(patch: RebasedPatch, lead: str = "") -> None:
    """Print what the checks found, under `lead`. None of it is ever cut, but what several files share is said once."""
    paths: dict[str, list[str]] = {}
    for note in patch.clashes:
        paths.setdefault(note.text, []).append(note.path)
    if paths and lead:
        say(lead, hang=2, style="yellow")
    for text, files in paths.items():
        print(" ", paint(f"{'clash':<10}", "yellow"), printable(some(files, 1)))
        say(text, indent=4, hang=2)


def reuse_of(patch: RebasedPatch) -> str:
    """Say which remembered resolution was replayed on a patch, if any was."""
    resolution = patch.reused
    if not resolution:
        return ""
    text = "reused the remembered resolution" if resolution.confirmed else "brought back the unfinished resolution"
    if resolution.patch != patch.name:
        text += f" of {resolution.patch}"
    return f"{text} from the rebase onto {resolution.onto[:10]}"


def revert_of(patch: RebasedPatch) -> str:
    """Say that upstream took a patch and reverted it, if that is so and the patch is still carried."""
    taken_by = patch.carried.taken_by
    if not taken_by or not taken_by.reverted_by or patch.result in (Result.RETIRED, Result.DROPPED):
        return ""
    where = f" in {taken_by.commit[:10]}" if taken_by.commit else ""
    return f"upstream took it{where}, then reverted it in {taken_by.reverted_by[:10]}"


def _interdiff(patch: RebasedPatch) -> str:
    """Return a diff between the lines that the patch used to add and remove, and those that it does now."""
    if patch.result is not Result.REWRITTEN:
        return ""
    before, after = _lines_by_file(patch.carried.original), _lines_by_file(patch.carried.change)
    lines = list(difflib.unified_diff(before, after, n=1))[2:]
    return "".join(f"{line}\n" for line in lines if not line.startswith("@"))


def _lines_by_file(change: Change) -> list[str]:
    lines = []
    for file in sorted(change, key=lambda file: basename(file.new_path)):
        lines.append(f"in {file.new_path}")
        old, new = (side.data if side and not side.binary else b"" for side in (file.old, file.new))
        lines += [spelt_out(line).rstrip("\r\n") for line in diff_lines(old, new)]
    return lines


def _interdiffs_file(manifest: Path) -> Path:
    return CacheFolder.INTERDIFFS.path / f"{name_for(manifest.resolve(), 16)}.json"


def show_last_interdiffs(manifest: Path, *, json: bool) -> None:
    interdiffs = _INTERDIFFS.recall(_interdiffs_file(manifest))
    if not interdiffs:
        hint = "Add --onto REV --dry-run to see what a rebase would change."
        raise BadInput("no rebase of this manifest is on record", hint)
    if json:
        print_json(vars(interdiffs))
    else:
        _show_interdiffs(interdiffs)


def _show_interdiffs(interdiffs: Interdiffs) -> None:
    for name, text in interdiffs.patches.items():
        heading(f"How {name} changed:")
        show_diff(text)
    if not interdiffs.patches:
        say(f"In the rebase onto {interdiffs.onto[:10]}, each patch kept the lines that it adds and removes.")


def show_json(rebase: Rebase, flags: Sequence[str]) -> None:
    to_edit = []
    if stop := rebase.stop:
        paths = stop.markers or filter(stop.files.get, stop.files)
        to_edit = [f"{rebase.scratch.root}/{stop.name}/{path}" for path in paths]
    print_json(
        {
            "base": rebase.base,
            "onto": rebase.onto,
            "flags": flags,
            "finished": bool(rebase.edit),
            "dry_run": rebase.dry_run,
            "stopped_at": rebase.session.stopped_at,
            "patches": list(map(_patch_json, rebase.patches)),
            "to_edit": to_edit,
            "fixups": rebase.fixups,
            "tree": rebase.session.tree,
            "kept": list(map(str, rebase.scratch.kept)),
            "rule": rebase.edit and rebase.edit.rule.as_json(),
        }
    )


def _patch_json(patch: RebasedPatch) -> dict[str, object]:
    status, taken_by = describe(patch.carried), patch.carried.taken_by
    return {field: getattr(status, field) for field in _AS_IN_STATUS.split()} | {
        "commit": patch.commit and patch.commit.commit,
        "result": patch.result,
        "by_hand": patch.by_hand,
        "reused": bool(patch.reused),
        "follows": patch.follows,
        "reverted_by": taken_by and taken_by.reverted_by,
        "doubts": patch.doubts,
        "clashes": patch.clashes,
        "rewrites": patch.rewrites,
        "interdiff": _interdiff(patch),
    }


# The text of a pin bump's pull request, in Markdown.


def write_pull_request(path: Path, rebase: Rebase, edit: SeriesEdit, flags: Sequence[str]) -> None:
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
    rows = [f"| `{patch.name}` | {patch.result} | {_notes(patch)} |" for patch in _not_retired(rebase)]
    if not rows:
        return "The series has no patches."
    return "\n".join(["| Patch | Result | Notes |", "|---|---|---|", *rows])


def _notes(patch: RebasedPatch) -> str:
    notes = markup.text(_explain(patch))
    if patch.by_hand:
        notes = "**Resolved by hand.**"
    elif patch.result is Result.RETIRED and patch.carried.suggestion:
        notes = "**Upstream seems to have taken it, which is not proved.**"
    elif patch.data and patch.carried.verdict.wants_reading:
        notes = f"**A doubtful merge was accepted:** {markup.text(summary_of(patch.carried))}"
    if patch.commit:
        notes += f" {markup.commit(patch.commit)}"
    return notes.strip()
