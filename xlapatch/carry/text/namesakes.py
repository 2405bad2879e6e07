"""Tells whether an edit would land in a namesake of its block: an overload, another class, namespace or `case`.

A line diff pairs lines that look alike, and the bodies of namesakes do. So the edit's address before is compared with
its address after. They may differ because upstream reworded a head, which does no harm, or because these are two
blocks. They are two if the old head is still there elsewhere, or the new one was there all along.
"""

import re
from itertools import zip_longest
from typing import NamedTuple

from xlapatch.diffs.blocks import Address, heads_like, is_surrounding
from xlapatch.diffs.scopes import scopes_named
from xlapatch.system.text import decode

_LABEL = re.compile(rb"case.*?(?<!:):(?!:)|default:")
_SIGNATURE = re.compile(rb"(\w+)(<[^(]*>)?\((.*)\)")
_TYPE_WORD = re.compile(rb"\w+(?=[ &*<>])")
_SPECIALISED = re.compile(rb"\w<[^()]*>(?=::\w+\(|\(|:|$)")
_CONTROL = re.compile(rb"\}?(?:else ?)?(?:if|elif|else|for|while|switch|do|try|with|return)\b")


class Doubt(NamedTuple):
    """The head that an edit was written under, and the one that it lands under."""

    written_for: str
    lands_in: str
    is_namesake: bool
    """False if the new head may be the old one reworded, which a person has to judge."""


def doubt_about(base: bytes, before: Address, theirs: bytes, after: Address) -> Doubt | None:
    """Compare the address `before` of an edit in `base` with the address `after` that it would have in `theirs`."""
    if before == after:
        return None
    if _are_two_blocks(base, before, theirs, after):
        return Doubt(_first_only_in(before, after), _first_only_in(after, before), True)
    for old_head, new_head in zip(_inner(before), _inner(after), strict=False):
        if old_head != new_head and _may_be_another(old_head, new_head, base, theirs):
            return Doubt(_spelt(old_head), _spelt(new_head), False)
    left, entered = (
        [it for it in one if it.startswith(b"#") and it not in two] for one, two in ((before, after), (after, before))
    )
    if left and entered and _words(left[0]).isdisjoint(_words(entered[0])):
        return Doubt(_spelt(left[0]), _spelt(entered[0]), False)
    return None


def _are_two_blocks(base: bytes, before: Address, theirs: bytes, after: Address) -> bool:
    """Go inwards through the two addresses, and ask of each pair of heads that differ whether both are in one text."""
    old, new = ([at + 1 for at, head in enumerate(it) if not is_surrounding(head)] for it in (before, after))
    old_outer, new_outer = (it[: ends[0] - 1] if ends else it for it, ends in ((before, old), (after, new)))
    for old_end, new_end in zip_longest(old, new):
        own, other = before[old_end - 1 : old_end] if old_end else (), after[new_end - 1 : new_end] if new_end else ()
        outermost = old_end == old[0] if old else True
        if own != other or (outermost and old_outer != new_outer):
            own_now = (*(old_outer if outermost else new_outer), *own)
            other_then = (*(new_outer if outermost else old_outer), *other)
            if own and _count(theirs, own_now) >= _count(base, (*old_outer, *own)) > 0:
                return True
            if other and _count(base, other_then) >= _count(theirs, (*new_outer, *other)) > 0:
                return True
        old_outer, new_outer = (*old_outer, *own), (*new_outer, *other)
    return False


def _words(condition: bytes) -> set[bytes]:
    """List the macros in the branch of a condition that a line is in, or just `else`."""
    return set(re.findall(rb"[A-Z_][A-Z_0-9]+|else", condition.rpartition(b"#")[2]))


def _count(text: bytes, address: Address) -> int:
    return len(list(heads_like(text, address)))


def _inner(address: Address) -> Address:
    return tuple(head for head in address if not is_surrounding(head))


def _first_only_in(one: Address, other: Address) -> str:
    return _spelt(next((head for head in one if head not in other), b""))


def _spelt(head: bytes) -> str:
    return decode(head, "replace").removesuffix(":")[:100] or "the enclosing block"


def _may_be_another(old: bytes, new: bytes, base: bytes, theirs: bytes) -> bool:
    """Tell whether a head that took the place of another may well be a different `case`, overload or specialisation."""
    if _LABEL.match(old):
        return not _labels(old) <= _labels(new)
    if _CONTROL.match(old):
        return False
    if old.startswith(b"template") and _SPECIALISED.findall(old) != _SPECIALISED.findall(new):
        return True
    one, other = _SIGNATURE.search(old), _SIGNATURE.search(new)
    if not one or not other or one[1] != other[1]:
        return False
    then, now = (list(scopes_named(text, one[1].decode(), any_class=True)) for text in (base, theirs))
    if len(now) > len(then):
        return True
    types = [set(_TYPE_WORD.findall(it[3])) - {b"const"} for it in (one, other)]
    return all(types) and types[0].isdisjoint(types[1])


def _labels(head: bytes) -> set[bytes]:
    return set(_LABEL.findall(head))
