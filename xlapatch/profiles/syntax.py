"""The part of bash that a profile may use, as a tree. Each node knows its `file:line`."""

from dataclasses import dataclass

from xlapatch.errors import BadInput

NAME = r"[A-Za-z_][A-Za-z0-9_]*"


@dataclass(frozen=True)
class Literal:
    text: str
    where: str
    quoted: bool


@dataclass(frozen=True)
class Parameter:
    """`$name`, or `${name OPERATOR operand}`, or `${name/operand/replacement}`."""

    name: str
    where: str
    quoted: bool
    operator: str = ""
    operand: "Word" = ()
    replacement: "Word" = ()


@dataclass(frozen=True)
class Home:
    where: str


@dataclass(frozen=True)
class Arithmetic:
    expression: "Word"
    where: str
    quoted: bool


@dataclass(frozen=True)
class Substitution:
    script: "Script"
    where: str
    quoted: bool


Part = Literal | Parameter | Home | Arithmetic | Substitution
Word = tuple[Part, ...]


@dataclass(frozen=True)
class Assignment:
    name: str
    append: bool
    value: Word
    where: str


@dataclass(frozen=True)
class Command:
    """`name` is empty for a line of assignments. `hidden` says that its standard output is redirected."""

    name: str
    arguments: tuple[Word | Assignment, ...]
    where: str
    hidden: bool = False


@dataclass(frozen=True)
class If:
    """The `else` branch has an empty condition."""

    branches: tuple[tuple["Script", "Script"], ...]


@dataclass(frozen=True)
class Link:
    """One command of a list. `after` is `&&`, `||`, or empty at the start of a statement."""

    after: str
    negated: bool
    command: Command | If


Script = tuple[Link, ...]


def plain(word: Word | Assignment) -> str | None:
    """The text of a word that has no quotes and no expansions."""
    if isinstance(word, Assignment):
        return None
    texts = [part.text for part in word if isinstance(part, Literal) and not part.quoted]
    return "".join(texts) if len(texts) == len(word) else None


def not_understood(what: str, where: str, hint: str = "") -> BadInput:
    otherwise = "Work the value out before you run xlapatch, and pass it in as a variable."
    return BadInput(f"{what} is not understood in a profile, which is read and never run", hint or otherwise, where)
