"""The variables and options of a shell. Each piece of a value remembers the line that wrote it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from xlapatch.errors import BadInput
from xlapatch.profiles.syntax import NAME, not_understood

VALUE_LENGTH = 1024 * 1024
# bash gives these a value or a meaning of its own.
_BASHS_OWN = re.compile(
    r"BASH(_\w+|OPTS|PID)?|COMP_WORDBREAKS|DIRSTACK|EPOCH(REALTIME|SECONDS)|E?UID|FUNCNAME|GLOBIGNORE|GROUPS|HISTCMD"
    r"|IFS|LINENO|OLDPWD|OPT(ERR|IND)|PIPESTATUS|POSIXLY_CORRECT|PPID|PS[1-4]|PWD|S?RANDOM|SECONDS|SHELLOPTS|SHLVL|_"
)
# bash fills these in when the environment lacks them.
_FILLED_IN = ("HOSTNAME", "HOSTTYPE", "MACHTYPE", "OSTYPE", "SHELL", "TERM")


@dataclass(frozen=True)
class Piece:
    """`where` is empty for text that came from the starting environment."""

    text: str
    where: str = ""
    quoted: bool = True


Value = tuple[Piece, ...]


def text_of(value: Iterable[Piece]) -> str:
    return "".join(piece.text for piece in value)


@dataclass
class State:
    values: dict[str, Value]
    exported: set[str]
    folder: str
    options: set[str] = field(default_factory=set)
    touched: dict[str, str] = field(default_factory=dict)  # Where each variable was last set, exported or unset.
    files: tuple[str, ...] = ()  # Those being sourced, outermost first.
    output: list[str] | None = None  # Collected only inside $( ).

    @classmethod
    def starting(cls, environment: Mapping[str, str], folder: str) -> "State":
        return cls({name: (Piece(value),) for name, value in environment.items()}, set(environment), folder)

    def subshell(self) -> "State":
        options = self.options - {"errexit"}
        return replace(self, values={**self.values}, exported={*self.exported}, options=options, touched={}, output=[])

    def is_unknowable(self, name: str) -> bool:
        """Whether its value depends on the shell that does the sourcing."""
        if name in ("BASH_SOURCE", "PWD"):
            return False
        if name in _FILLED_IN:
            return name not in self.values and name not in self.touched
        return not re.fullmatch(NAME, name) or bool(_BASHS_OWN.fullmatch(name))

    def get(self, name: str, where: str) -> Value | None:
        if self.is_unknowable(name):
            hint = "For the profile's own path, use ${BASH_SOURCE[0]}." if name == "0" else ""
            raise not_understood(f"${name}, whose value depends on the shell,", where, hint)
        if name in ("BASH_SOURCE", "PWD"):
            return (Piece(self.folder if name == "PWD" else self.files[-1], where),)
        return self.values.get(name)

    def require(self, name: str, where: str) -> Value:
        value = self.get(name, where)
        if value is None and "nounset" in self.options:
            raise BadInput(f"{name} is not set, and `set -u` is on", f"Set it, or write ${{{name}:-}}.", where)
        return value or ()

    def touch(self, name: str, where: str) -> None:
        if not re.fullmatch(NAME, name):
            hint = "Write NAME=VALUE with no space around `=`, and put quotes around a value with spaces."
            raise BadInput(f"'{name[:60]}' is not a variable name", hint, where)
        if _BASHS_OWN.fullmatch(name):
            raise not_understood(f"changing bash's own {name}", where, "Use another name.")
        self.touched[name] = where

    def assign(self, name: str, value: Iterable[Piece], where: str, *, append: bool = False) -> None:
        before = (self.get(name, where) or ()) if append else ()
        self.touch(name, where)
        self.values[name] = bounded((*before, *(piece for piece in value if piece.text)), where)
        if "allexport" in self.options:
            self.exported.add(name)


def bounded(value: Value, where: str) -> Value:
    check_length(sum(len(piece.text) for piece in value), where)
    return value


def check_length(length: int, where: str) -> None:
    if length > VALUE_LENGTH:
        raise BadInput("a value is longer than the limit of 1 MiB", "Look for a variable that repeats itself.", where)
