"""Works out which of a file's functions replace the wheel's, and proves that this is sound or says why it is not.

The stock and the patched object tell exactly what changed, whether by an edit, a constant or a class's layout. The
wheel's optimiser may have inlined any of that, so all that uses it in the same file is replaced too. Where that cannot
be done, a caller is left alone if its machine code shows that it really calls. The rest stays the wheel's own code.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from xlapatch.builds.quick import spelling
from xlapatch.builds.quick.bazel_macros import Conditional
from xlapatch.builds.quick.libraries import OF_THE_SYSTEM, Libraries
from xlapatch.builds.quick.objects import Definition, ObjectFile, demangle, differences
from xlapatch.builds.toolchain import llvm_layouts
from xlapatch.source.includes import reached_from

_PLAIN_ABSEIL = re.compile(r"_Z(T[VIST])?(N[KRO]*)?4absl(?!.*14flags_internal).*")
_GROUP_OF_SLOTS = re.compile(r"_ZNK?4absl\w*?18container_internal\d+Group\w+Impl")
"""No series can change these, but clang lays out their inlined vector intrinsics by the order of the whole file."""
_LOG_SITE = re.compile(r"_ZZ.*E4site(_\d+)?")
"""VLOG remembers its level in one of these. Two copies do no harm."""
_VIRTUAL_TABLE = "_ZTV"
_UNNAMED = re.compile(r"\.|_GLOBAL__|__cxx_|GCC_|_Z(T[VIST]|GV)|$")
"""What the compiler makes by itself: literals, initialisers, type information and guards."""


@dataclass(frozen=True)
class CompiledFile:
    """One source file, compiled with and without the series."""

    stock: ObjectFile | None
    """None for a new file."""
    patched: ObjectFile
    texts: Sequence[bytes]
    """The patched source, and then the checkout's headers that it reads."""
    stock_text: bytes
    conditionals: Sequence[Conditional]
    """Those of which it is not known which branch the wheel took."""
    llvm_classes: tuple[str, ...]
    is_edited: bool
    """False for a file that only includes a changed header."""


class Replacement:
    """What one file adds to the plugin."""

    def __init__(self, file: CompiledFile, wheel: Libraries, *, ask_machine_code: bool = False) -> None:
        self._file, self._wheel, self._asks_machine_code = file, wheel, ask_machine_code
        self._object = file.patched
        self.changed = self._changed()
        start = set(self.changed)
        while True:
            self._replaced = self._with_users(start)
            """`changed`, and all that must go with it."""
            self._linked = reached_from(self._replaced, self._linked_with)
            # The plugin gets its own copy of a variable that the wheel does not export. So all who use it must come.
            state = {part for part in self._linked if part.is_state and not _LOG_SITE.fullmatch(part.name)}
            if state <= self._replaced:
                break
            start |= state
        self.exported = {symbol for definition in self._replaced for symbol in definition.symbols}
        self._imported = {name for name, definition in self._object.defined.items() if self._is_imported(definition)}
        """What the object defines, but is to take from the wheel."""
        used = {symbol for definition in self._linked for symbol in definition.symbols_used}
        self._needed = used - (self._object.defined.keys() - self._imported)
        self._names = demangle({*(definition.name for definition in self._linked), *self._needed, *self.exported})

    def without_callers(self) -> "Replacement":
        """Replace no caller that the wheel's machine code shows to have inlined nothing that changed."""
        return Replacement(self._file, self._wheel, ask_machine_code=True)

    def rewritten(self, exported: Collection[str]) -> bytes:
        """Return the object as the plugin needs it. `exported` holds what any of the plugin's objects export."""
        return self._object.rewritten(self._imported, exported, self._replaced)

    def changed_names(self) -> tuple[str, ...]:
        """Name what changed, the file's own functions first."""
        named = [definition for definition in self.changed if not _UNNAMED.match(definition.name)]
        named.sort(key=lambda definition: (not definition.is_code, definition.is_weak, not definition.symbols))
        names = (self._brief(definition.name) for definition in named)
        return tuple(sorted(dict.fromkeys(names), key=lambda name: name.startswith(("std::", "absl::"))))

    def exported_names(self) -> list[str]:
        return sorted(self._names[symbol] for symbol in self.exported)

    def obstacles(self, defined_elsewhere: Collection[str]) -> Iterator[str]:
        """Give each reason why this would leave stock code running, or crash, as the end of a sentence about its file.

        `defined_elsewhere` holds the symbols that the plugin's other objects export.
        """
        for symbol in sorted(self.exported):
            if self._wheel.symbol(symbol).is_local:
                yield f"needs {self._brief(symbol)} replaced, and that symbol is local in the wheel"
        if self._repeats_an_effect():
            yield "changes what its static initialisers run or set up, and the wheel has run its own by then"
        for symbol in sorted(self._needed):
            found = self._wheel.symbol(symbol)
            if found.is_exported or symbol in defined_elsewhere or OF_THE_SYSTEM.fullmatch(symbol):
                continue
            if found.is_local:
                yield f"uses {self._brief(symbol)}, and that symbol is local in the wheel"
            else:
                yield f"uses {self._brief(symbol)}, and the wheel does not have it"
        if use := next(self._llvm_uses(), None):
            function = self._brief(self._owner(use[0]).name)
            yield f"needs {function} replaced, which uses the layout of {use[1]}, and the wheel has no LLVM headers"
        own = [self._names[definition.name] for definition in self._linked if not definition.is_weak]
        for function, macro in spelling.holding(self._file.conditionals, own, self._file.texts[0]):
            yield f"needs {function} replaced, and the wheel does not say whether its `#if {macro}` was true"
        for definition in self._uncalled():
            yield f"changes {self._brief(definition.name)}, which nothing in the wheel calls through the loader"

    def _brief(self, symbol: str) -> str:
        return spelling.brief(self._names[symbol])

    def _changed(self) -> set[Definition]:
        stock, patched = self._file.stock, self._object
        twins: dict[str, Definition] = getattr(stock, "defined", {})
        compared = (name for name in patched.defined.keys() & twins.keys() if not _GROUP_OF_SLOTS.match(name))
        changed = differences((twins[name], patched.defined[name]) for name in compared)
        changed |= {new for name, new in patched.defined.items() if name not in twins and not new.is_weak}
        for new in patched.initialisers:
            if not (stock and any(_same(old, new) for old in stock.initialisers)):
                changed.add(new)
        return changed

    def _with_users(self, start: set[Definition]) -> set[Definition]:
        """Find all that may have some of `start` inlined in the wheel.

        That passes through virtual tables, since whoever makes an object knows its class and can call it directly.
        """
        reached = reached_from(start, self._inliners)
        tables = [
            table for table in reached - start if table.name.startswith(_VIRTUAL_TABLE) and self._is_shared(table)
        ]
        return reached - {function for table in tables for function in self._mere_installers(table, start)}

    def _inliners(self, used: Definition) -> list[Definition]:
        """List the users of a definition that may hold a copy of it in the wheel."""
        users = self._object.users_of(used)
        if not (users and self._asks_machine_code and used.is_code and not used.is_weak and self._is_shared(used)):
            return users
        name = demangle([used.name])[used.name]
        if not spelling.keeps_its_callers(name, self._file.stock_text, self._file.texts[0]):
            return users
        return [user for user in users if not self._really_calls(user, used)]

    def _really_calls(self, user: Definition, function: Definition) -> bool:
        """Return True if the wheel's copy of `user` has a call for each place where its source has one."""
        if not user.is_code or not user.symbols or user.is_weak:
            return False
        in_wheel = sum(symbol in function.symbols for symbol in self._wheel.used_by(user.name))
        return in_wheel >= self._object.used_by(user).count(function)

    def _mere_installers(self, table: Definition, start: set[Definition]) -> Iterator[Definition]:
        """Find the constructors and destructors that store `table` in an object, and call no changed part of it."""
        otherwise = reached_from(start, lambda used: [user for user in self._inliners(used) if used is not table])
        methods = [method.name for method in self._object.used_by(table) if method in otherwise]
        for function in self._object.users_of(table):
            if function.is_code and function not in otherwise:
                inside = reached_from(
                    [function], lambda user: (used for used in self._object.used_by(user) if used.is_code)
                )
                names = demangle([*methods, *(callee.name for callee in inside)])
                callers = [names[callee.name] for callee in inside]
                if not any(spelling.may_call(callers, names[method], self._file.texts) for method in methods):
                    yield function

    def _is_shared(self, definition: Definition) -> bool:
        symbols = [self._wheel.symbol(name) for name in definition.symbols]
        return bool(symbols) and all(symbol.is_exported for symbol in symbols) and not definition.is_hidden

    def _is_imported(self, definition: Definition) -> bool:
        is_inline = definition.is_weak and definition.is_code  # What that does with LLVM's classes has to be seen.
        return not is_inline and definition not in self._replaced and self._is_shared(definition)

    def _linked_with(self, user: Definition) -> Iterator[Definition]:
        return (used for used in self._object.used_by(user) if not self._is_imported(used))

    def _repeats_an_effect(self) -> bool:
        """Return True if the series changes a stock initialiser that matters, or the plugin would run one again."""
        stock = self._file.stock
        if not stock:
            return False
        untouched = [new for new in self._object.initialisers if new not in self._replaced]
        overridden = (old for old in stock.initialisers if not any(_same(old, new) for new in untouched))
        return any(_has_effects(stock, old, self._wheel) for old in overridden)

    def _llvm_uses(self) -> Iterator[tuple[Definition, str]]:
        """Find what depends on the layout of a class of LLVM's, with that class."""
        classes = self._file.llvm_classes
        for definition in sorted(self._linked, key=lambda part: (part not in self._replaced, part.name)):
            if definition.is_code and (held := llvm_layouts.used_by_definition(self._names[definition.name], classes)):
                yield definition, held
        for symbol in sorted(self._needed):
            if held := llvm_layouts.used_by_call(self._names[symbol], classes):
                yield next(user for user in self._linked if symbol in user.references), held

    def _owner(self, helper: Definition) -> Definition:
        """Find a replaced function for whose sake `helper` is linked."""
        helpers = self._linked - self._replaced
        users = reached_from([helper], lambda used: [user for user in self._object.users_of(used) if used in helpers])
        return min(users & self._replaced, key=lambda user: (not user.is_code, user.name))

    def _uncalled(self) -> list[Definition]:
        """List the edited functions that the wheel never reaches through the loader, so no call would come to them."""
        stock = self._file.stock
        if not stock or not self._file.is_edited:
            return []
        entered = [part for part in self._replaced if any(self._wheel.symbol(name).slots for name in part.symbols)]
        entered += self._replaced.intersection(self._object.initialisers)
        # A function under a new name is called by the files that were compiled with it.
        entered += [part for part in self._replaced if part.symbols and part.symbols[0] not in stock.defined]
        reached = reached_from(entered, lambda user: self._replaced.intersection(self._object.used_by(user)))
        return sorted((part for part in self.changed - reached if part.is_code), key=lambda part: part.name)


def _same(stock: Definition, patched: Definition) -> bool:
    return not differences([(stock, patched)])


def _has_effects(stock: ObjectFile, initialiser: Definition, wheel: Libraries) -> bool:
    """Return True if it may do more than fill its file's private variables, as one that registers something does."""
    inside = reached_from(
        [initialiser], lambda user: (used for used in stock.used_by(user) if not _is_shared_state(used))
    )
    for name in (symbol for definition in inside for symbol in definition.symbols_used):
        if definition := stock.defined.get(name):
            if _is_shared_state(definition):
                return True
        elif not (OF_THE_SYSTEM.fullmatch(name) or _PLAIN_ABSEIL.fullmatch(name) or wheel.only_computes(name)):
            return True
    return False


def _is_shared_state(definition: Definition) -> bool:
    return definition.is_state and bool(definition.symbols)
