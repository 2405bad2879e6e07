"""Writes one carried patch out again, changing no more of its file than it must."""

import posixpath
import re

from xlapatch.carry.rebuild import rebuild
from xlapatch.carry.tree.change import carry_change
from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import RebuiltPatch
from xlapatch.diffs.compression import stored_as
from xlapatch.diffs.mail import quoted
from xlapatch.diffs.model import Leniency, Patch
from xlapatch.diffs.paths import detect_strip, strip_paths
from xlapatch.diffs.read import parse_patch
from xlapatch.diffs.write import FULL_CONTEXT, write_diff
from xlapatch.errors import BadInput, Refused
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
_LEAD_IN = re.compile(rb"(^(diff -|Index: |={20}).*\n)+\Z", re.MULTILINE)


def prose_of(patch: Patch) -> bytes:
    """The words above the diff. The later messages of an mbox are quoted below the first, since one diff follows."""
    first, *later = (_LEAD_IN.sub(b"", part.prose) for part in patch.parts)
    return first + b"".join(b"> " + line for prose in later for line in prose.splitlines(keepends=True))


def plain_prose(*paragraphs: str) -> bytes:
    """Write the words above a diff that is no mail. Paragraphs that are empty are left out."""
    return b"".join(quoted(text.encode(errors="replace")) + b"\n\n" for text in paragraphs if text)


def rewrite(written: RebuiltPatch, change: Change, stack: Overlay) -> bytes:
    """Write a patch file that makes `change` on `stack`, which is the new base with the earlier patches on it."""
    patch = written.patch
    if _makes(patch, written, change, stack):
        return patch.raw
    # A hunk may need more context than the patch had, to tell its place from a look-alike.
    forms = [(change, patch.context), (change, max(patch.context, FULL_CONTEXT))]
    # A patch without context is tied to exact files. Tied to the base's, it outlives any change to its neighbours.
    alone = carry_change(change, TargetTree(stack.below, None)) if patch.context == 0 else None
    if alone and alone.verdict.safe:
        forms.insert(0, (alone.change, 0))
    strip = written.strip if written.entry.strip is not None else min(written.strip, 1)
    for form, context in forms:
        data = prose_of(patch) + _with_notes(form, written, context, strip) + patch.signature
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
        order = list(notes)
        change = tuple(
            sorted(change, key=lambda file: order.index(file.new_path) if file.new_path in order else len(order))
        )
    sections = (notes.get(file.new_path, b"") + write_diff((file,), context=context, strip=strip) for file in change)
    return b"".join(sections) + notes.get(None, b"")


def _note(text: bytes) -> bytes:
    """Return what a person wrote between two diffs. A blank line sets it apart from the hunk above."""
    text = _LEAD_IN.sub(b"", text)
    return b"\n" + text.lstrip(b"\n") if text.strip() else b""


def _makes(patch: Patch, written: RebuiltPatch, change: Change, stack: Overlay) -> bool:
    strip = detect_strip(patch, stack) if written.entry.strip is None else written.entry.strip
    try:
        rebuilt = rebuild(strip_paths(patch, strip), [stack, stack.below], lambda oid: None)
    except BadInput:
        return False
    forgiven = rebuilt.leniencies if written.patch.strict else rebuilt.leniencies & _NO_LONGER_EXACT
    if rebuilt.misfits or forgiven:
        return False
    again = carry_change(rebuilt.change, TargetTree(stack, None))
    return again.verdict.safe and writes_of(again.change) == writes_of(change)
