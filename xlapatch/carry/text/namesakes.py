"""Tells whether an edit would land in a namesake of its block: an overload, another class, namespace or `case`.

A line diff pairs lines that look alike, and the bodies of namesakes do. So the edit's address before is compared with
its address after. They may differ because upstream reworded a head, which does no harm, or because these are two
blocks. They are two if the old head is still there elsewhere, or the new one was there all along.
"""

import re
from typing import NamedTuple

from xlapatch.diffs.blocks import Address, heads_like, is_surrounding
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
    for own, other in ((before, after), (after, before)):
        for length in range(1, len(own) + 1):
            block = own[:length]
            if is_surrounding(block[-1]) or block == other[:length]:
                continue
            old, new = (len(list(heads_like(text, block))) for text in (base, theirs))
            if new >= old > 0 if own is before else old >= new > 0:
                return _doubt(before, after, is_namesake=True)
    for old_head, new_head in zip(_inner(before), _inner(after), strict=False):
        if old_head != new_head and _may_be_another(old_head, new_head, base, theirs):
            return Doubt(_spelt(old_head), _spelt(new_head), False)
    return None


def _inner(address: Address) -> Address:
    return tuple(head for head in address if not is_surrounding(head))


def _doubt(before: Address, after: Address, *, is_namesake: bool) -> Doubt:
    old, new = (next((head for head in one if head not in two), b"") for one, two in ((before, after), (after, before)))
    return Doubt(_spelt(old), _spelt(new), is_namesake)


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
    definition = re.compile(rb"^ {0,2}(?:\w[^\n(=]*[ :*&])?%s\([^;]*?\)[^;(){}]*[{:]" % one[1], re.MULTILINE)
    if len(definition.findall(theirs)) > len(definition.findall(base)):
        return True
    types = [set(_TYPE_WORD.findall(it[3])) - {b"const"} for it in (one, other)]
    return all(types) and types[0].isdisjoint(types[1])


def _labels(head: bytes) -> set[bytes]:
    return set(_LABEL.findall(head))
