"""Writes carried patches out again, changing no more of their files than it must.

A patch keeps its bytes whenever it still makes its change. One that is rewritten keeps its prose, its notes and its
context width, and is read back to prove that it makes that change.
"""

import os
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from xlapatch.carry.change import carry_change
from xlapatch.carry.rebuild import rebuild, rebuild_series
from xlapatch.carry.revisions import Revisions
from xlapatch.carry.series import Carrier, carry_series
from xlapatch.carry.target import TargetTree
from xlapatch.carry.verdicts import CarriedPatch, RebuiltChange, RebuiltPatch, Verdict
from xlapatch.diffs.mail import quoted
from xlapatch.diffs.model import ADDED, REMOVED, Leniency, Patch
from xlapatch.diffs.paths import quote, strip_paths
from xlapatch.diffs.read import parse_patch
from xlapatch.diffs.unwrap import stored_as
from xlapatch.diffs.write import FULL_CONTEXT, write_diff
from xlapatch.errors import BadInput, Refused
from xlapatch.manifest.schema import Entry
from xlapatch.system.trees import Change, Overlay, writes_of

_NO_LONGER_EXACT = frozenset(
    {
        Leniency.STALE_CONTEXT,
        Leniency.REPEATED_CONTEXT,
        Leniency.UNCERTAIN_PLACE,
        Leniency.WHITESPACE,
        Leniency.LINE_ENDS,
        Leniency.OTHER_BLOB,
    }
)
_DIFFSTAT = re.compile(
    rb"(?>^ .+ \| +(?:\d|Bin).*\n)++ \d+ files? changed.*\n(?: (?:create|delete|rename|copy|rewrite|mode) .*\n)*", re.M
)
_LEAD_IN = re.compile(rb"(^(diff -|Index: |={20}).*\n)+\Z", re.MULTILINE)


def prose_of(patch: Patch, change: Change = ()) -> bytes:
    """The words above the diff. The later messages of an mbox are quoted below the first, since one diff follows.

    If they are to stand above `change`, a diffstat that would be wrong for it is written anew.
    """
    first, *later = (_LEAD_IN.sub(b"", part.prose) for part in patch.parts)
    if change and (found := list(_DIFFSTAT.finditer(first))) and b"\n---" in first[: found[-1].start()]:
        first = first[: found[-1].start()] + _diffstat(change, found[-1][0]) + first[found[-1].end() :]
    return first + b"".join(b"> " + line for prose in later for line in prose.splitlines(keepends=True))


def _diffstat(change: Change, old: bytes) -> bytes:
    """Write git's summary of `change`, unless `old` has the right files and totals."""
    rows, added, removed = [], 0, 0
    for file in parse_patch(write_diff(change), "").files:
        tags = [line[0] for hunk in file.hunks for line in hunk.body]
        plus, minus = tags.count(ADDED), tags.count(REMOVED)
        rows.append(b" %s | %d %s" % (quote(file.path[2:]), plus + minus, b"+" * min(plus, 20) + b"-" * min(minus, 20)))
        added, removed = added + plus, removed + minus
    totals = {b"file%s changed": len(rows), b"insertion%s(+)": added, b"deletion%s(-)": removed}
    summary = b",".join(b" %d %s" % (count, words % (b"s" * (count > 1))) for words, count in totals.items() if count)
    if summary + b"\n" in old and all(os.fsencode(file.new_path[-30:]) in old for file in change):
        return old
    return b"".join(line.rstrip() + b"\n" for line in (*rows, summary))


def plain_prose(*paragraphs: str) -> bytes:
    """Write the words above a diff that is no mail. Paragraphs that are empty are left out."""
    return b"".join(quoted(text.encode(errors="replace")) + b"\n\n" for text in paragraphs if text)


@dataclass(frozen=True)
class Refitted:
    entries: tuple[Entry, ...]
    patches: dict[str, Patch]
    outcomes: dict[str, CarriedPatch]
    """How each patch carried. A stale one that did not was left as it is."""


def refit(
    entries: Sequence[Entry],
    patches: Mapping[str, Patch],
    rebuilt: Mapping[str, RebuiltPatch],
    revisions: Revisions,
    stale: Collection[str],
    *,
    accept_review: bool,
) -> Refitted:
    """Carry the changes in `rebuilt` onto the series' base in order, and fit the `stale` patches to those below them.

    A patch stands on the enabled ones below it. A disabled one that does not fit there stands on all of them.
    A patch that is fitted gives up a base of its own.
    """
    enabled, everything = Carrier(revisions), Carrier(revisions)
    has_disabled = any(not entry.on for entry in entries if entry.name in rebuilt)
    new_entries = {entry.name: entry for entry in entries}
    new_patches = dict(patches)
    outcomes = {}
    for entry in entries:
        if entry.name not in rebuilt:
            continue
        patch = replace(rebuilt[entry.name], entry=entry)
        outcome = on_everything = enabled.attempt(patch)
        tree = enabled.target_tree.tree
        if has_disabled:
            on_everything = everything.attempt(patch)
        if not entry.on and not outcome.verdict.safe:
            outcome, tree = on_everything, everything.target_tree.tree
        outcomes[entry.name] = outcome

        is_taken = outcome.verdict.safe or (accept_review and bool(outcome.change))
        if entry.name in stale and is_taken:
            new_entries[entry.name] = replace(entry, base=None)
            new_patches[entry.name] = _fitted(entry, patches[entry.name], outcome.change, tree)
        # A stale patch that has to be read may yet change, so no later one is fitted to it.
        if entry.on and (is_taken or entry.name not in stale):
            enabled.accept(outcome)
        else:
            enabled.accept(replace(outcome, verdict=Verdict.OFF))
        if has_disabled:
            everything.accept(on_everything)
    return Refitted(tuple(new_entries.values()), new_patches, outcomes)


def _fitted(entry: Entry, patch: Patch, change: Change, tree: Overlay) -> Patch:
    """Return `patch` if it makes `change` on `tree`, or else a patch with its prose and context width that does."""
    strip = entry.strip_for(patch, tree)
    if patch.context:  # It must match the tree itself. One that only merges onto it would fail in Bazel and in quilt.
        tree = Overlay(tree)
    data = rewrite(RebuiltPatch(entry, patch, strip, RebuiltChange(change)), change, tree)
    if data == patch.raw:
        return patch
    return parse_patch(data, patch.source)


def later_in_same_files(rebuilt: Mapping[str, RebuiltPatch], changes: Mapping[str, Change]) -> set[str]:
    """Find the patches that may need refitting when `changes` enter or leave the series at the patches of their names.

    A patch with a base of its own is not among them, since it is not written on the others.
    """
    paths: set[str] = set()
    found = set()
    for name, patch in rebuilt.items():
        paths.update(writes_of(changes.get(name, ())))
        for file in patch.rebuilt.change:
            if file.old_path in paths or file.new_path in paths:
                paths.add(file.new_path)
                if not patch.base and name not in changes:
                    found.add(name)
    return found


def carry_readable(entries: Sequence[Entry], patches: Mapping[str, Patch], revisions: Revisions) -> list[CarriedPatch]:
    """Carry the enabled patches. One that cannot be rebuilt counts as off, so a broken series can still be edited."""
    rebuilt = rebuild_series(entries, patches, (), revisions)
    on = {entry.name for entry in entries if entry.on and entry.name in rebuilt}
    return carry_series(entries, rebuilt, on, revisions)


def rewrite(written: RebuiltPatch, change: Change, stack: Overlay) -> bytes:
    """Write a patch file that makes `change` on `stack`, which is the new base with the earlier patches on it."""
    patch = written.patch
    if _makes(patch, written, change, stack):
        return patch.raw
    # A hunk may need more context than the patch had, to tell its place from a look-alike.
    forms = [(change, patch.context), (change, max(patch.context, FULL_CONTEXT))]
    # A patch without context is tied to exact files. Tied to the base's, it outlives any change to its neighbours.
    if patch.context == 0 and (alone := carry_change(change, TargetTree(stack.below, None))).verdict.safe:
        forms.insert(0, (alone.change, 0))
    strip = written.strip
    if written.entry.strip is None:
        strip = min(strip, 1)
    for form, context in forms:
        data = prose_of(patch, form) + _with_notes(form, written, context, strip) + patch.signature
        if _makes(parse_patch(data, patch.source), written, change, stack):
            return stored_as(patch.source, data)
    hint = "Nothing was changed. Set `strip: 1` in its entry, and give its paths `a/` and `b/` prefixes."
    raise Refused("cannot be written so that it reads back the same", hint, patch.source)


def _with_notes(change: Change, written: RebuiltPatch, context: int, strip: int) -> bytes:
    """Write the diff, with each of the patch's notes above the file that it stood above. The others go last."""
    paths, notes = [file.new_path for file in change], dict[str | None, bytes]()
    for part in strip_paths(written.patch, written.strip).parts:
        for file in part.files:
            namesakes = [path for path in paths if posixpath.basename(path) == posixpath.basename(file.path)]
            path = file.path if file.path in paths else next(iter(namesakes), None)
            notes[path] = notes.get(path, b"") + _note(file.note)
        notes[None] = notes.get(None, b"") + _note(part.trailer)
    if any(notes.get(path) for path in paths):
        # The files keep the patch's order, in which the notes make sense.
        order = {path: index for index, path in enumerate(notes)}
        change = tuple(sorted(change, key=lambda file: order.get(file.new_path, len(order))))
    sections = (notes.get(file.new_path, b"") + write_diff((file,), context=context, strip=strip) for file in change)
    return b"".join(sections) + notes.get(None, b"")


def _note(text: bytes) -> bytes:
    """Return what a person wrote between two diffs. A blank line sets it apart from the hunk above."""
    text = _LEAD_IN.sub(b"", text)
    return b"\n" + text.lstrip(b"\n") if text.strip() else b""


def _makes(patch: Patch, written: RebuiltPatch, change: Change, stack: Overlay) -> bool:
    strip = written.entry.strip_for(patch, stack)
    try:
        rebuilt = rebuild(strip_paths(patch, strip), [stack, stack.below], lambda oid: None)
    except BadInput:
        return False
    forgiven = rebuilt.leniencies if written.patch.strict else rebuilt.leniencies & _NO_LONGER_EXACT
    if rebuilt.misfits or forgiven:
        return False
    again = carry_change(rebuilt.change, TargetTree(stack, None))
    return again.verdict.safe and writes_of(again.change) == writes_of(change)
