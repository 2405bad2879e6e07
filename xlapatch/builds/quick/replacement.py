"""Works out which of a file's functions replace the wheel's, and proves that this is sound or says why it is not.

The stock and the patched object tell exactly what changed, whether by an edit, a constant or a class's layout. The
wheel's optimiser may have inlined any of that, so all that uses it in the same file is replaced too. The rest of the
file stays the wheel's own code.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from xlapatch.builds.quick.libraries import Libraries
from xlapatch.builds.quick.objects import Definition, ObjectFile, closure, differences
from xlapatch.builds.toolchain import llvm_layouts

Demangle = Callable[[Iterable[str]], dict[str, str]]
_OF_THE_SYSTEM = re.compile(
    r"(?!_Z)[a-z_].*|_Z(n[wa]|d[la]).*|_Z(T[VIST])?(N[KRO]*)?(S[a-z]|9__gnu_cxx|10__cxxabi).*|_ZTI.{1,3}"
)
"""The symbols of the C and C++ libraries."""
_PLAIN_ABSEIL = re.compile(r"_Z(T[VIST])?(N[KRO]*)?4absl(?!.*14flags_internal).*")
_LOG_SITE = re.compile(r"_ZZ.*E4site(_\d+)?")
"""VLOG remembers its level in one of these. Two copies do no harm."""


@dataclass(frozen=True)
class Replacement:
    """What one object adds to the plugin."""

    patched: ObjectFile
    changed: frozenset[Definition]
    replaced: frozenset[Definition]
    """`changed`, and all that must go with it."""
    linked: frozenset[Definition]
    """`replaced`, and the private and inline functions that those use."""
    imported: frozenset[str]
    """What the object defines, but is to take from the wheel."""

    @property
    def exported(self) -> set[str]:
        return {symbol for definition in self.replaced for symbol in definition.symbols}

    @property
    def needed(self) -> set[str]:
        """What it calls or reads, and does not define."""
        names = (it for definition in self.linked for it in definition.references if isinstance(it, str))
        return {name for name in names if name not in self.patched.defined}


def replacement_of(stock: ObjectFile | None, patched: ObjectFile, wheel: Libraries) -> Replacement:
    """`stock` is None for a new file."""
    twins, initialisers = (stock.defined, stock.initialisers) if stock else ({}, [])
    changed = differences((twins[name], it) for name, it in patched.defined.items() if name in twins)
    changed |= {it for name, it in patched.defined.items() if name not in twins and not it.is_weak}
    changed |= {it for it in patched.initialisers if not any(_same(old, it) for old in initialisers)}

    def is_imported(definition: Definition) -> bool:
        is_inline = definition.is_weak and definition.is_code  # The wheel may have no copy left of that.
        is_own = is_inline or definition.is_hidden or not definition.symbols or definition in replaced
        return not is_own and all(wheel.symbol(name).is_exported for name in definition.symbols)

    replaced = closure(changed, patched.users_of)
    while True:
        linked = closure(replaced, lambda user: (it for it in patched.used_by(user) if not is_imported(it)))
        # The plugin gets a copy of its own of a variable that the wheel does not export. So all who use it must come.
        state = {it for it in linked - replaced if it.is_state and not _LOG_SITE.fullmatch(it.name)}
        if not state:
            break
        replaced = closure(replaced | state, patched.users_of)
    imported = (name for name, definition in patched.defined.items() if is_imported(definition))
    return Replacement(patched, frozenset(changed), frozenset(replaced), frozenset(linked), frozenset(imported))


def _same(stock: Definition, patched: Definition) -> bool:
    return not differences([(stock, patched)])


def obstacles(
    new: Replacement,
    stock: ObjectFile | None,
    wheel: Libraries,
    llvm_classes: tuple[str, ...],
    defined_elsewhere: Collection[str],
    demangle: Demangle,
) -> Iterator[str]:
    """Each reason why `new` would leave stock code running, or crash, as the end of a sentence about its file.

    `defined_elsewhere` holds the symbols that the plugin's other objects export.
    """
    names = demangle({*(it.name for it in new.linked), *new.needed, *new.exported})

    def short(symbol: str) -> str:
        return brief(names[symbol])

    for symbol in sorted(new.exported):
        if wheel.symbol(symbol).is_local:
            yield f"needs {short(symbol)} replaced, and that symbol is local in the wheel"
    if stock and any(_has_effects(stock, it) for it in _overridden_initialisers(new, stock)):
        yield "changes what its static initialisers run or set up, and the wheel has run its own by then"
    for symbol in sorted(new.needed):
        found = wheel.symbol(symbol)
        if not (found.is_exported or symbol in defined_elsewhere or _OF_THE_SYSTEM.fullmatch(symbol)):
            why = "that symbol is local in the wheel" if found.is_local else "the wheel does not have it"
            yield f"uses {short(symbol)}, and {why}"
    for definition in sorted(new.linked, key=lambda it: (it not in new.replaced, it.name)):
        if definition.is_code and (held := llvm_layouts.used_by_definition(names[definition.name], llvm_classes)):
            yield _llvm(new, definition, held, short)
            return
    for symbol in sorted(new.needed | new.imported.intersection(names)):
        if held := llvm_layouts.used_by_call(names[symbol], llvm_classes):
            yield _llvm(new, next(it for it in new.linked if symbol in it.references), held, short)
            return


def _llvm(new: Replacement, user: Definition, held: str, short: Callable[[str], str]) -> str:
    outside = closure([user], lambda it: () if it in new.replaced else set(new.patched.users_of(it)) & new.linked)
    function = short(min((it for it in outside & new.replaced), key=lambda it: (not it.is_code, it.name)).name)
    return f"needs {function} replaced, which uses the layout of {held}; the wheel's LLVM has no headers to give that"


def uncalled(new: Replacement, stock: ObjectFile, wheel: Libraries) -> list[Definition]:
    """The changed functions that the wheel never reaches through the loader, so that no call would come to them."""
    entered = [it for it in new.replaced if any(wheel.symbol(symbol).slots for symbol in it.symbols)]
    entered += [it for it in new.patched.initialisers if it in new.replaced]
    reached = closure(entered, lambda user: (it for it in new.patched.used_by(user) if it in new.replaced))
    edited = (it for it in new.changed if it.is_code and (not it.symbols or it.symbols[0] in stock.defined))
    return sorted((it for it in edited if it not in reached), key=lambda it: it.name)


def _overridden_initialisers(new: Replacement, stock: ObjectFile) -> Sequence[Definition]:
    """The stock initialisers that the series changes or removes, or that the plugin has to run a second time."""
    untouched = [it for it in new.patched.initialisers if it not in new.replaced]
    return [old for old in stock.initialisers if not any(_same(old, it) for it in untouched)]


def _has_effects(stock: ObjectFile, initialiser: Definition) -> bool:
    """Whether it may do more than fill its file's private variables, as one that registers something does."""
    inside = closure([initialiser], lambda user: (it for it in stock.used_by(user) if not _is_shared_state(it)))
    for name in (it for definition in inside for it in definition.references if isinstance(it, str)):
        definition = stock.defined.get(name)
        is_plain = _OF_THE_SYSTEM.fullmatch(name) or _PLAIN_ABSEIL.fullmatch(name)
        if _is_shared_state(definition) if definition else not is_plain:
            return True
    return False


def _is_shared_state(definition: Definition) -> bool:
    return definition.is_state and bool(definition.symbols)


def brief(signature: str) -> str:
    """A demangled name without its parameters, its template arguments and its return type."""
    name = llvm_layouts.without_arguments(signature.replace("(anonymous namespace)::", ""))
    name = re.sub(r"\[abi:\w+\]", "", name).partition("(")[0]
    return name if " for " in name or "operator" in name else name.rpartition(" ")[2]
