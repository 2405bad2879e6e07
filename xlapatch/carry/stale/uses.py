"""Lists the identifiers that a patch's lines use, and tells which of them their file cannot see."""

import builtins
import keyword
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from xlapatch.carry.stale.snapshot import SourceTree
from xlapatch.carry.stale.source import Language, Source, source_of, words_of
from xlapatch.diffs.lines import lines_of

_USE = re.compile(rb"(?:\b(\w++)::|(\.|->))?\b([A-Za-z_]\w*+)(\(| ?=(?!=))?")
_QUALIFIED = re.compile(rb"\b([A-Z]\w*+)::(?=(\w+))")
_EXTERNAL = re.compile(rb"\b(?:std|absl|llvm|testing)::([\w:]+)")
_BUILT_IN = frozenset(name.encode() for name in (*keyword.kwlist, *dir(builtins)))


class Uses(NamedTuple):
    """The identifiers that some of a file's lines use and do not declare, sorted by how they are used."""

    names: set[bytes]
    bare: set[bytes]
    """Those that are neither qualified, nor members, nor called."""
    called: set[bytes]
    members: set[bytes]
    """Those that follow `.` or `->`, and stand nowhere else."""
    qualified: set[tuple[bytes, bytes]]
    """Each pair such as `Type::kValue`."""


def uses_in(source: Source, runs: Sequence[range]) -> Uses:
    question = ("uses", *((run.start, run.stop) for run in runs))
    return Uses._make(source.recall(question, lambda: tuple(_read_uses(source, runs))))


def _read_uses(source: Source, runs: Sequence[range]) -> Uses:
    lines = lines_of(source.code)
    code = b";\n".join(b"".join(lines[run.start : run.stop]) for run in runs)
    names: set[bytes] = set()
    free: set[bytes] = set()
    bare, called = set(), set()
    for qualifier, member, name, after in set(_USE.findall(code)):
        if source.language is not Language.CPP and (member or after.endswith(b"=")):
            continue  # An attribute or a keyword argument, which nothing in this file declares.
        names.update(filter(None, (qualifier, name)))
        if not member:
            free.update((qualifier, name))
        if after == b"(":
            called.add(name)
        elif not qualifier and not member:
            bare.add(name)
    own = source_of(code, source.language).declared
    external = words_of(b" ".join(_EXTERNAL.findall(code))) if source.language is Language.CPP else _BUILT_IN
    return Uses(names - own - external, bare - own, called, names - free, set(_QUALIFIED.findall(code)))


def is_variable(name: bytes) -> bool:
    """Whether XLA's style would give this name to a parameter or a local variable. A member's ends with `_`."""
    return name.islower() and not name.endswith(b"_")


def unseen_from(path: str, target: SourceTree, names: Collection[bytes], called: Collection[bytes] = ()) -> set[bytes]:
    """Return those of `names` that the file at `path` cannot see. If a header cannot be read, there are none."""
    unseen, patched = set(names), []
    for header, source in target.visible_from(path):
        if not source:
            return set()
        found, stock = unseen & source.words, source
        if found and target.is_patched(header):  # That the series uses a name is no sign that the name exists.
            patched.append(source)
            stock = target.stock.source(header)
            found &= stock.words
        unseen -= {name for name in found if name not in called or _may_be_function(name, stock)}
        if not unseen:
            break
    return {name for name in unseen if not any(name in it.words and it.declares(name) for it in patched)}


def declared_from(path: str, base: SourceTree, names: set[bytes]) -> dict[bytes, str]:
    """Find which file declares each name at the base, among those that the file at `path` can see."""
    found: dict[bytes, str] = {}
    for header, source in base.visible_from(path) if names else ():
        if source:
            stock = base.stock.source(header) if base.is_patched(header) else source
            found |= {name: header for name in names & stock.words if name not in found and stock.exports(name)}
        if len(found) == len(names):
            break
    return found


def _may_be_function(name: bytes, source: Source) -> bool:
    """Tell a function from a parameter that happens to have its name, as in `device()` and `int device`."""
    if source.language is not Language.CPP or not name.islower():
        return True
    return name in source.not_parameters
