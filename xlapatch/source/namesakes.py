"""Tells whether an edit would land in a namesake of its block: an overload, another class, namespace or `case`.

A line diff pairs lines that look alike, and the bodies of namesakes do. So the edit's address before is compared with
its address after. They may differ because upstream reworded a head, which does no harm, or because these are two
blocks. They are two if the old head is still there elsewhere, or the new one was there all along.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import filterfalse, takewhile, zip_longest
from typing import NamedTuple

from xlapatch.source.outline import Address, heads_like, is_surrounding, scopes_named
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
    left = [head for head in before if head not in after]
    entered = [head for head in after if head not in before]
    if _are_two_blocks(base, before, theirs, after):
        return Doubt(_spell_first(left), _spell_first(entered), True)
    for old_head, new_head in zip(_blocks(before), _blocks(after), strict=False):
        if old_head != new_head and _may_be_another(old_head, new_head, base, theirs):
            return Doubt(_spell_first([old_head]), _spell_first([new_head]), False)
    left, entered = ([head for head in heads if head.startswith(b"#")] for heads in (left, entered))
    if entered and not left:
        return Doubt("no such condition", _spell_first(entered), False)
    if entered and (len(entered) > len(left) or _may_exclude(left[0], entered[0])):
        return Doubt(_spell_first(left), _spell_first(entered), False)
    return None


def _blocks(address: Address) -> Iterable[bytes]:
    return filterfalse(is_surrounding, address)


def _are_two_blocks(base: bytes, before: Address, theirs: bytes, after: Address) -> bool:
    """Go inwards through the two addresses, and ask of each pair of heads that differ whether both are in one text."""
    old_outer, new_outer = (tuple(takewhile(is_surrounding, address)) for address in (before, after))
    # The outermost block is looked for in its own namespace. An inner one is looked for in the block that is at hand.
    old_place, new_place = old_outer, new_outer
    for depth, (own, other) in enumerate(zip_longest(_blocks(before), _blocks(after))):
        if own != other or (not depth and old_outer != new_outer):
            if own and _count(theirs, (*old_place, own)) >= _count(base, (*old_outer, own)) > 0:
                return True
            if other and _count(base, (*new_place, other)) >= _count(theirs, (*new_outer, other)) > 0:
                return True
        old_outer += tuple(filter(None, [own]))
        new_outer += tuple(filter(None, [other]))
        old_place, new_place = new_outer, old_outer
    return False


@lru_cache(maxsize=64)
def _count(text: bytes, address: Address) -> int:
    return len(list(heads_like(text, address)))


def _may_exclude(old: bytes, new: bytes) -> bool:
    """Tell whether a condition that took another's place tests other macros, or demands more."""
    is_narrower = any(new.count(sign) > old.count(sign) for sign in (b"&&", b"!", b"ndef", b"#el"))
    return is_narrower or _macros(old).isdisjoint(_macros(new))


def _macros(condition: bytes) -> set[bytes]:
    """List the macros in the branch of a condition that a line is in, or just `else`."""
    return set(re.findall(rb"[A-Z_][A-Z_0-9]+|else", condition.rpartition(b"#")[2]))


def _spell_first(heads: list[bytes]) -> str:
    return decode(b"".join(heads[:1]), "replace").removesuffix(":")[:100] or "the enclosing block"


def _may_be_another(old: bytes, new: bytes, base: bytes, theirs: bytes) -> bool:
    """Tell whether a head that took the place of another may well be a different `case`, overload or specialisation."""
    if _LABEL.match(old):
        return not set(_LABEL.findall(old)).issubset(_LABEL.findall(new))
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
    types = [set(_TYPE_WORD.findall(signature[3])) - {b"const"} for signature in (one, other)]
    return all(types) and types[0].isdisjoint(types[1])
