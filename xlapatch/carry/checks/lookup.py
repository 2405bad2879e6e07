"""Finds the declarations that a C++ reference may mean in one tree, and tells whether it still fits in another.

This is a rough copy of the compiler's lookup. It knows a member's class when the object's type is written out, and it
knows the classes that this one derives from. Where it knows less, it takes every declaration of the name to be
possible, and is content if any of them still fits.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache
from itertools import chain
from typing import NamedTuple

from xlapatch.carry.checks.comparison import PatchedTree
from xlapatch.source.declarations import (
    Declaration,
    Kind,
    Reference,
    accepts,
    outer_names,
    parameter_name,
    parameter_type,
)
from xlapatch.source.includes import reached_from
from xlapatch.source.names import Source, is_common_word
from xlapatch.source.tokens import tokens, words_of
from xlapatch.system.text import decode

_LIBRARIES = frozenset(b"std absl llvm mlir testing".split())
_POINTER = re.compile(rb"(?:unique_ptr|shared_ptr|optional|StatusOr)<(.*)>")
_NOISE = re.compile(
    rb"\w*::|&|\b(?:const|constexpr|static|inline|virtual|explicit|extern|typename|struct|absl_\w+|[A-Z]+_[A-Z_]+)\b"
)
# The compiler converts within each of these families, or a caller is unlikely to notice which it gets.
_FAMILIES = {
    b"number": re.compile(rb"\b(?:(?:u?int\d*(?:_t)?|s?size_t|unsigned|long|short|float|double|bool)\b ?)+"),
    b"string": re.compile(rb"\b(?:string(?:_view)?\b|StringRef\b|char ?\*)"),
    b"list": re.compile(rb"\b(?:vector|Span|ArrayRef|InlinedVector|SmallVector(?:Impl)?)\b"),
    b"function": re.compile(rb"\b(?:function|function_ref|FunctionRef|AnyInvocable)\b"),
}
_TYPES = (Kind.CLASS, Kind.ALIAS)


class Meaning(NamedTuple):
    path: str
    declaration: Declaration

    def __str__(self) -> str:
        text = self.declaration.text
        if self.declaration.template:
            text = b"template <%b> %b" % (b", ".join(self.declaration.template), text)
        return f"`{decode(text, 'replace')}`"


class Mismatch(NamedTuple):
    """What a reference meant, and what stands in its place. That is None if nothing does."""

    reference: Reference
    old: Meaning
    new: Meaning | None


class Lookup:
    """Looks up names from one file of one tree."""

    def __init__(self, tree: PatchedTree, path: str) -> None:
        self.tree = tree
        self.path = path
        self.source = tree.source(path)
        self.is_blind = False
        """Whether a header could not be read, so that anything may be declared."""
        self.type_named = cache(self._find_type)

    def _declared(self, name: bytes, is_likely: Callable[[Source], object] = bool) -> Iterator[Meaning]:
        """List the declarations outside functions that the file can see, nearest first."""
        for header, source in self.tree.visible_from(self.path):
            if not source:
                self.is_blind = True
            elif name in source.words and is_likely(source):
                declarations = source.declarations(name)
                yield from (Meaning(header, one) for one in declarations if one.is_visible)

    def _find_type(self, name: bytes) -> Declaration | None:
        declared = self._declared(name, lambda source: name in words_of(source.type_heads()))
        return next((found for _, found in declared if found.kind in _TYPES), None)

    def meanings(self, reference: Reference, ruled_out: Collection[bytes] = ()) -> Iterator[Meaning] | None:
        """List what a reference may mean, nearest first. Return None if that cannot be told.

        `ruled_out` names classes that are known not to have the member, though their declarations cannot be read.
        """
        name = reference.name
        if reference.qualifier in _LIBRARIES:
            return None
        if not reference.access and not reference.qualifier and self.source.has_local(reference.function, name):
            local = self.source.function(reference.function).declarations(name) or [Declaration(Kind.VARIABLE, name)]
            return (Meaning(self.path, declaration._replace(block=0)) for declaration in local)
        owners = self.owners(reference)
        if owners:
            declared = self._declared(name, lambda source: b"" in owners or not owners.isdisjoint(source.words))
            owned = (found for found in declared if _is_in(found.declaration, owners | {name}))
            if first := next(owned, None):
                return chain([first], owned)
            if all(not owner or self.type_named(owner) for owner in owners.difference(ruled_out)):
                return iter(())
        if is_common_word(name) or reference.overrides:
            return None
        return self._declared(name)

    def owners(self, reference: Reference) -> set[bytes]:
        """List the classes that a name is looked for in, with their bases. The empty name stands for a namespace."""
        if reference.access:
            name = reference.subject and self.class_of(reference.subject, reference.access)
            return reached_from(filter(None, [name]), self._bases)
        if reference.overrides:
            return reached_from(self._bases(reference.qualifier), self._bases)
        if reference.qualifier.islower():
            return {b""}
        if reference.qualifier:
            return reached_from([reference.qualifier], self._bases)
        enclosing = filter(self.type_named, words_of(reference.function.encode()))
        return reached_from(enclosing, self._bases) | {b""}

    def _bases(self, name: bytes) -> list[bytes]:
        """List what a class derives from, or an alias stands for. A template's argument may be a base too."""
        declaration = self.type_named(name) or Declaration(Kind.CLASS)
        if declaration.type.partition(b"::")[0] in _LIBRARIES:
            return [_last_name(declaration.type)]
        return re.findall(rb"\b([A-Z]\w*|\w+(?=<))\b(?!::)", declaration.type)

    def cannot_read(self, name: bytes) -> bool:
        """Tell whether upstream's own lines, which compile, refer to a name for which no declaration is found."""
        stock = self.tree.stock.source(self.path)
        references = stock.references(frozenset([name]), (range(len(stock.code_lines)),))
        plain = (reference for reference in references if not reference.access)
        return any(not any(self.meanings(reference, self.owners(reference)) or ()) for reference in plain)

    def class_of(self, reference: Reference, access: bytes = b".") -> bytes | None:
        """Name the class of a variable or of a call's result; or with `->`, the class that it points to."""
        types = {found.type for _, found in self.meanings(reference) or () if found.kind not in _TYPES}
        if access == b"->":
            types = {b"".join(_POINTER.findall(type_)) or type_ for type_ in types}
        names = set(map(_last_name, types))
        if len(names) == 1 and names != {b"auto"}:
            return names.pop()
        return None


def _is_in(declaration: Declaration, owners: set[bytes]) -> bool:
    return declaration.owner in owners or declaration.kind is Kind.GENERATED


def _last_name(type_: bytes) -> bytes:
    return b"".join([name for name in outer_names(type_) if name != b"const" and not name.startswith(b"absl_")][-1:])


def mismatches(references: Iterable[Reference], before: Lookup, after: Lookup) -> Iterator[Mismatch]:
    """Find, once for each name, the references that fit a declaration `before` and none `after`."""
    reported = set()
    for reference in _with_their_types(references, before):
        if reference.name not in reported and (mismatch := _mismatch(reference, before, after)) and not after.is_blind:
            reported.add(reference.name)
            yield mismatch


def _with_their_types(references: Iterable[Reference], lookup: Lookup) -> Iterator[Reference]:
    """Add the type of each value that is taken apart, since `std::get` on a variant needs it to stay one."""
    distinct: dict[Reference, Reference] = {}
    for reference in references:
        if distinct.setdefault(reference._replace(line=0), reference) is not reference:
            continue
        yield reference
        if reference.is_in_std_call and (name := lookup.class_of(reference)):
            yield Reference(name, reference.line)


def _mismatch(reference: Reference, before: Lookup, after: Lookup) -> Mismatch | None:
    fitting = (found for found in before.meanings(reference) or () if _can_take(found.declaration, reference))
    nearest = next(fitting, None)
    if not nearest:
        return None
    known = before.tree.source(nearest.path).identities(reference.name)
    if known and known == after.tree.source(nearest.path).identities(reference.name):
        return None  # That spares nearly every name the search through all the headers.
    owners = before.owners(reference)
    candidates = after.meanings(reference, owners if nearest.declaration.owner in owners else ())
    if candidates is None:
        return None
    olds = _likeliest(_relevant([nearest, *fitting], reference), reference, after)
    news = _relevant(candidates, reference)
    if any(_still_fits(old.declaration, new.declaration, reference, before, after) for old in olds for new in news):
        return None
    old_count, new_count = (side.tree.source(olds[0].path).other_mentions(reference.name) for side in (before, after))
    if not news and new_count > old_count:
        return None  # It is probably still declared there, in some way that cannot be read.
    return Mismatch(reference, olds[0], min(news, key=lambda new: new.declaration.identity in known, default=None))


def _relevant(meanings: Iterable[Meaning], reference: Reference) -> list[Meaning]:
    """Of a class and its constructors, keep the constructors for a call, and else the class."""
    found, is_call = list(meanings), reference.arguments is not None
    return [one for one in found if (one.declaration.kind is Kind.FUNCTION) == is_call] or found


def _likeliest(overloads: list[Meaning], reference: Reference, lookup: Lookup) -> list[Meaning]:
    """Keep the overloads of which the calling function mentions the most types."""
    if len(overloads) == 1:
        return overloads
    nearby = lookup.source.function(reference.function).words

    def mentioned(overload: Meaning) -> int:
        types = map(_last_name, map(parameter_type, overload.declaration.parameters[: reference.arguments]))
        return sum(name[:1].isupper() and name in nearby for name in types)

    most = max(map(mentioned, overloads))
    return [overload for overload in overloads if mentioned(overload) == most]


def _can_take(declaration: Declaration, reference: Reference) -> bool:
    """Tell whether a declaration takes as many arguments as the reference gives."""
    given = reference.template_arguments
    if declaration.kind is Kind.FUNCTION:
        deduced = [parameter + b" = deduced" for parameter in declaration.template]
        takes_types = given is None or accepts(tuple(deduced), given)
        return takes_types and (reference.arguments is None or accepts(declaration.parameters, reference.arguments))
    return declaration.kind not in _TYPES or given is None or accepts(declaration.template, given)


def _still_fits(old: Declaration, new: Declaration, reference: Reference, before: Lookup, after: Lookup) -> bool:
    if not _can_take(new, reference):
        return False
    if reference.overrides and (len(new.parameters) != reference.arguments or not new.is_virtual):
        return False
    if old.kind in _TYPES and new.kind in _TYPES:
        return _shape(old) == _shape(new)
    if old.kind is not Kind.FUNCTION or new.kind is not Kind.FUNCTION or reference.arguments is None:
        return True
    old_names, new_names = (list(map(parameter_name, side.parameters[: reference.arguments])) for side in (old, new))
    if old_names != new_names and sorted(old_names) == sorted(new_names):
        return False  # The parameters were reordered, which the compiler cannot notice if their types are the same.
    pairs = list(zip(map(parameter_type, old.parameters), map(parameter_type, new.parameters), strict=False))
    del pairs[reference.arguments :]
    if not reference.is_discarded:
        pairs.append((old.type, new.type))
    deduced = words_of(b" ".join((*old.template, *new.template, b"auto"))) - {b"typename", b"class"}
    return all(words_of(one + b" " + two) & deduced or _is_same_type(one, two, before, after) for one, two in pairs)


def _shape(declaration: Declaration) -> list[bytes]:
    """Say what kind of type this is. A class, an enum and an alias of either are alike, but a variant is not."""
    if declaration.kind is Kind.ALIAS and not _last_name(declaration.type)[:1].isupper():
        return _plain(declaration.type)[:1]
    return []


def _plain(type_: bytes) -> list[bytes]:
    """Split a type into tokens, without what a caller need not care about."""
    type_ = _NOISE.sub(b"", type_)
    for family, members in _FAMILIES.items():
        type_ = members.sub(family + b" ", type_)
    return tokens(type_)


def _is_same_type(old: bytes, new: bytes, before: Lookup, after: Lookup) -> bool:
    """Compare two types word by word. Two names are the same type if one is an alias of the other."""

    def are_aliases(one: bytes, two: bytes) -> bool:
        if one == two:
            return True
        found = (before.type_named(one), after.type_named(one), before.type_named(two), after.type_named(two))
        return any(alias and alias.kind is Kind.ALIAS and {one, two} <= words_of(alias.text) for alias in found)

    olds, news = _plain(old), _plain(new)
    if olds == news:
        return True
    if any(before.type_named(word) and not after.type_named(word) for word in olds):
        return True  # That type is gone, so whatever gave the caller its value has changed along with this.
    if news == [b"optional", b"<", *olds, b">"]:
        return True
    return len(olds) == len(news) and all(map(are_aliases, olds, news))
