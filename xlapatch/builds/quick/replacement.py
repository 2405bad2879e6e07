"""Works out which of a file's functions replace the wheel's, and proves that this is sound or says why it is not.

The stock and the patched object tell exactly what changed, whether by an edit, a constant or a class's layout. The
wheel's optimiser may have inlined any of that, so all that uses it in the same file is replaced too. The rest of the
file stays the wheel's own code.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from xlapatch.builds.quick import spelling
from xlapatch.builds.quick.libraries import Libraries
from xlapatch.builds.quick.objects import Definition, ObjectFile, closure, differences
from xlapatch.builds.quick.settings import Conditional
from xlapatch.builds.toolchain import llvm_layouts

Demangle = Callable[[Iterable[str]], dict[str, str]]
_OF_THE_SYSTEM = re.compile(
    r"(?!_Z)[a-z_].*|_Z(n[wa]|d[la]).*|_Z(T[VIST])?(N[KRO]*)?(S[a-z]|9__gnu_cxx|10__cxxabi).*|_ZTI.{1,3}"
)
"""The symbols of the C and C++ libraries."""
_PLAIN_ABSEIL = re.compile(r"_Z(T[VIST])?(N[KRO]*)?4absl(?!.*14flags_internal).*")
_LOG_SITE = re.compile(r"_ZZ.*E4site(_\d+)?")
"""VLOG remembers its level in one of these. Two copies do no harm."""
_VIRTUAL_TABLE = "_ZTV"


@dataclass(frozen=True)
class CompiledFile:
    """One source file, compiled with and without the series."""

    stock: ObjectFile | None
    """None for a new file."""
    patched: ObjectFile
    texts: Sequence[bytes]
    """The patched source, and then the checkout's headers that it reads."""
    conditionals: Sequence[Conditional]
    llvm_classes: tuple[str, ...]
    is_edited: bool
    """False for a file that only includes a changed header."""


class Replacement:
    """What one file adds to the plugin."""

    def __init__(self, file: CompiledFile, wheel: Libraries, demangle: Demangle) -> None:
        self._file, self._wheel, self._demangle = file, wheel, demangle
        self.patched = file.patched
        self.changed = self._changed()
        start = set(self.changed)
        while True:
            self.replaced = self._with_users(start)
            """`changed`, and all that must go with it."""
            self._linked = closure(self.replaced, self._linked_with)
            # The plugin gets its own copy of a variable that the wheel does not export. So all who use it must come.
            state = {it for it in self._linked - self.replaced if it.is_state and not _LOG_SITE.fullmatch(it.name)}
            if not state:
                break
            start |= state
        self.exported = {symbol for definition in self.replaced for symbol in definition.symbols}
        self.imported = {name for name, definition in self.patched.defined.items() if self._is_imported(definition)}
        """What the object defines, but is to take from the wheel."""
        references = {it for definition in self._linked for it in definition.references if isinstance(it, str)}
        self._needed = {name for name in references if name not in self.patched.defined or name in self.imported}
        self._names = demangle({*(it.name for it in self._linked), *self._needed, *self.exported})

    def changed_names(self) -> tuple[str, ...]:
        """The changed functions and variables that have a name in the source."""
        names = (self._names[it.name] for it in self.changed if not re.match(r"\.|_GLOBAL__|__cxx_|GCC_|$", it.name))
        return tuple(sorted(set(map(spelling.brief, names))))

    def exported_names(self) -> list[str]:
        return sorted(self._names[symbol] for symbol in self.exported)

    def obstacles(self, defined_elsewhere: Collection[str]) -> Iterator[str]:
        """Each reason why this would leave stock code running, or crash, as the end of a sentence about its file.

        `defined_elsewhere` holds the symbols that the plugin's other objects export.
        """
        for symbol in sorted(self.exported):
            if self._wheel.symbol(symbol).is_local:
                yield f"needs {self._brief(symbol)} replaced, and that symbol is local in the wheel"
        if self._repeats_an_effect():
            yield "changes what its static initialisers run or set up, and the wheel has run its own by then"
        for symbol in sorted(self._needed):
            found = self._wheel.symbol(symbol)
            if not (found.is_exported or symbol in defined_elsewhere or _OF_THE_SYSTEM.fullmatch(symbol)):
                why = "that symbol is local in the wheel" if found.is_local else "the wheel does not have it"
                yield f"uses {self._brief(symbol)}, and {why}"
        if use := next(self._llvm_uses(), None):
            function, held = self._brief(self._owner(use[0]).name), use[1]
            yield f"needs {function} replaced, which uses the layout of {held}, and the wheel has no LLVM headers"
        own = [self._names[it.name] for it in self._linked if not it.is_weak]
        for function, macro in spelling.holding(self._file.conditionals, own, self._file.texts[0]):
            yield f"needs {function} replaced, and the wheel does not say whether its `#if {macro}` was true"
        for definition in self._uncalled():
            yield f"changes {self._brief(definition.name)}, which nothing in the wheel calls through the loader"

    def _brief(self, symbol: str) -> str:
        return spelling.brief(self._names[symbol])

    def _changed(self) -> set[Definition]:
        stock, patched = self._file.stock, self.patched
        twins, initialisers = (stock.defined, stock.initialisers) if stock else ({}, [])
        changed = differences((twins[name], it) for name, it in patched.defined.items() if name in twins)
        changed |= {it for name, it in patched.defined.items() if name not in twins and not it.is_weak}
        return changed | {it for it in patched.initialisers if not any(_same(old, it) for old in initialisers)}

    def _with_users(self, start: set[Definition]) -> set[Definition]:
        """All that may have some of `start` inlined in the wheel.

        That passes through virtual tables, since whoever makes an object knows its class and can call it directly.
        """
        reached = closure(start, self.patched.users_of)
        tables = (it for it in reached - start if it.name.startswith(_VIRTUAL_TABLE) and self._is_shared(it))
        return reached - {function for table in tables for function in self._mere_installers(table, start)}

    def _mere_installers(self, table: Definition, start: set[Definition]) -> Iterator[Definition]:
        """The constructors and destructors that store `table` in an object, and call nothing in it that changes."""
        otherwise = closure(start, lambda it: () if it is table else self.patched.users_of(it))
        methods = [it.name for it in self.patched.used_by(table) if it in otherwise]
        for function in self.patched.users_of(table):
            if function.is_code and function not in otherwise:
                inside = closure([function], lambda user: (it for it in self.patched.used_by(user) if it.is_code))
                names = self._demangle([*methods, *(it.name for it in inside)])
                callers = [names[it.name] for it in inside]
                if not any(spelling.may_call(callers, names[method], self._file.texts) for method in methods):
                    yield function

    def _is_shared(self, definition: Definition) -> bool:
        symbols = [self._wheel.symbol(name) for name in definition.symbols]
        return bool(symbols) and all(symbol.is_exported for symbol in symbols) and not definition.is_hidden

    def _is_imported(self, definition: Definition) -> bool:
        is_inline = definition.is_weak and definition.is_code  # What that does with LLVM's classes has to be seen.
        return not is_inline and definition not in self.replaced and self._is_shared(definition)

    def _linked_with(self, user: Definition) -> Iterator[Definition]:
        return (it for it in self.patched.used_by(user) if not self._is_imported(it))

    def _repeats_an_effect(self) -> bool:
        """Whether the series changes a stock initialiser that matters, or the plugin would have to run one again."""
        if not (stock := self._file.stock):
            return False
        untouched = [it for it in self.patched.initialisers if it not in self.replaced]
        overridden = (old for old in stock.initialisers if not any(_same(old, it) for it in untouched))
        return any(_has_effects(stock, it) for it in overridden)

    def _llvm_uses(self) -> Iterator[tuple[Definition, str]]:
        classes = self._file.llvm_classes
        for definition in sorted(self._linked, key=lambda it: (it not in self.replaced, it.name)):
            if definition.is_code and (held := llvm_layouts.used_by_definition(self._names[definition.name], classes)):
                yield definition, held
        for symbol in sorted(self._needed):
            if held := llvm_layouts.used_by_call(self._names[symbol], classes):
                yield next(it for it in self._linked if symbol in it.references), held

    def _owner(self, helper: Definition) -> Definition:
        """A replaced function for whose sake `helper` is linked."""
        users = closure(
            [helper], lambda it: () if it in self.replaced else self._linked & set(self.patched.users_of(it))
        )
        return min(users & self.replaced, key=lambda it: (not it.is_code, it.name))

    def _uncalled(self) -> list[Definition]:
        """The edited functions that the wheel never reaches through the loader, so that no call would come to them."""
        if not (stock := self._file.stock) or not self._file.is_edited:
            return []
        entered = [it for it in self.replaced if any(self._wheel.symbol(name).slots for name in it.symbols)]
        entered += [it for it in self.patched.initialisers if it in self.replaced]
        reached = closure(entered, lambda user: (it for it in self.patched.used_by(user) if it in self.replaced))
        edited = (it for it in self.changed if it.is_code and (not it.symbols or it.symbols[0] in stock.defined))
        return sorted((it for it in edited if it not in reached), key=lambda it: it.name)


def _same(stock: Definition, patched: Definition) -> bool:
    return not differences([(stock, patched)])


def _has_effects(stock: ObjectFile, initialiser: Definition) -> bool:
    """Whether it may do more than fill its file's private variables, as one that registers something does."""
    inside = closure([initialiser], lambda user: (it for it in stock.used_by(user) if not _is_shared_state(it)))
    for name in (it for definition in inside for it in definition.references if isinstance(it, str)):
        if definition := stock.defined.get(name):
            if _is_shared_state(definition):
                return True
        elif not (_OF_THE_SYSTEM.fullmatch(name) or _PLAIN_ABSEIL.fullmatch(name)):
            return True
    return False


def _is_shared_state(definition: Definition) -> bool:
    return definition.is_state and bool(definition.symbols)
