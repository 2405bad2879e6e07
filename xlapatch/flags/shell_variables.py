"""Holds a shell's variables as far as reading tells, with the line that wrote each piece of a value."""

import contextlib
import copy
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from xlapatch.flags.arguments import UNKNOWN, VARIABLE

_BASHS_OWN = re.compile(
    r"BASH(_\w+|OPTS|PID)?|COMP_WORDBREAKS|DIRSTACK|EPOCH(REALTIME|SECONDS)|E?UID|FUNCNAME|GROUPS|HISTCMD|IFS|LINENO"
    r"|OLDPWD|OPT(ERR|IND)|PIPESTATUS|PPID|PS[1-4]|S?RANDOM|SECONDS|SHELLOPTS|SHLVL|_|[^A-Za-z_]"
)
_SET_BY_BASH_IF_ABSENT = ("HOSTNAME", "HOSTTYPE", "MACHTYPE", "OSTYPE", "SHELL", "TERM")


@dataclass(frozen=True)
class ValuePiece:
    """A piece of a value, with the line that wrote it. If its text is UNKNOWN, `reason` says why."""

    text: str
    where: str = ""
    quoted: bool = True
    reason: str = ""


ShellValue = tuple[ValuePiece, ...]


def text_of(value: Iterable[ValuePiece]) -> str:
    return "".join(piece.text for piece in value)


def unknown_piece(written: str, where: str, why: str = "is known only when the profile runs") -> ValuePiece:
    first_line = written.strip().partition("\n")[0]
    shown = first_line[:60] if first_line[:60] == written.strip() else f"{first_line[:60]} ..."
    return ValuePiece(UNKNOWN, where, reason=f"`{shown}` {why}")


class ShellVariables:
    """The variables of a shell. `touched` has the last `file:line` that set, exported or unset each."""

    def __init__(self, start: Mapping[str, str]) -> None:
        self.values: dict[str, ShellValue | None] = {name: (ValuePiece(text),) for name, text in start.items()}
        self.exported = set(start)
        self.touched: dict[str, str] = {}
        self.options: set[str] = set()
        self.declared: dict[str, ValuePiece] = {}  # These may have an attribute that changes what is assigned.
        self.doubt: ValuePiece | None = None  # Why the current statement may not run.
        self.lost: ValuePiece | None = None  # Why a variable that was never set may have a value.

    @property
    def environment(self) -> dict[str, str]:
        values = {name: value for name, value in self.values.items() if name in self.exported}
        return {name: text_of(value) for name, value in values.items() if value is not None}

    def copy(self) -> "ShellVariables":
        other = copy.copy(self)
        vars(other).update({name: copy.copy(value) for name, value in vars(self).items()})
        return other

    def get(self, name: str, where: str) -> ShellValue | None:
        if _BASHS_OWN.fullmatch(name) or (name in _SET_BY_BASH_IF_ABSENT and name not in self.values):
            return (unknown_piece(f"${name}", where),)
        return self.values.get(name, (self.lost,) if self.lost else None)

    def assign(self, name: str, value: ShellValue | None, where: str) -> None:
        """Set a variable, or unset it with None. In doubt, only a start that both values share stays known."""
        old = self.get(name, where) or ()
        if doubt := self.doubt or self.declared.get(name):
            if value and value[: len(old)] == old:
                blanks = itertools.takewhile(lambda piece: piece.text.isspace(), value[len(old) :])
                value = (*old, *blanks, doubt)
            else:
                value = (doubt,)
        self.values[name], self.touched[name] = value, where
        if value is None:
            self.exported.discard(name)
        elif "allexport" in self.options:
            self.exported.add(name)

    def forget(self, names: Iterable[str], why: ValuePiece) -> None:
        with self.in_doubt(why):
            for name in names:
                self.assign(name, None, why.where)

    def lose_track(self, why: ValuePiece) -> None:
        """Make every variable unknown. The flags that were written so far are kept, since they are worth checking."""
        flags = self.values.get(VARIABLE) or ()
        if not flags or flags[-1] is not self.lost:
            flags = (*flags, ValuePiece(" "), why) if flags else (why,)
        self.values = {**dict.fromkeys(self.values, (why,)), VARIABLE: flags}
        self.lost = flags[-1]

    @contextlib.contextmanager
    def in_doubt(self, why: ValuePiece | None) -> Iterator[None]:
        outer, self.doubt = self.doubt, self.doubt or why
        try:
            yield
        finally:
            self.doubt = outer
