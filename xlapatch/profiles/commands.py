"""The commands that need only their expanded arguments. Each returns whether it succeeded."""

import os
import re
from collections.abc import Callable

from xlapatch.errors import BadInput
from xlapatch.profiles.conditions import single_brackets
from xlapatch.profiles.state import State
from xlapatch.profiles.syntax import not_understood

_LETTERS = {"a": "allexport", "e": "errexit", "u": "nounset", "v": "verbose", "x": "xtrace"}
Print = Callable[[str], None]


def _set(state: State, words: list[str], where: str, out: Print) -> bool:
    rest = words[::-1]
    while rest:
        word = rest.pop()
        for letter in word[1:] if re.fullmatch("[-+].+", word) else "?":
            option = rest.pop() if letter == "o" and rest else _LETTERS.get(letter)
            if option not in (*_LETTERS.values(), "pipefail"):
                raise not_understood(
                    f"`set {' '.join(words)}`", where, "The options that are: -a -e -u -v -x pipefail."
                )
            (state.options.add if word[0] == "-" else state.options.discard)(option)
    return True


def _unset(state: State, words: list[str], where: str, out: Print) -> bool:
    for name in words[words[:1] == ["-v"] :]:
        state.touch(name, where)
        state.values.pop(name, None)
        state.exported.discard(name)
    return True


def _echo(state: State, words: list[str], where: str, out: Print) -> bool:
    if words and re.fullmatch("-[neE]+", words[0]):
        raise not_understood(f"`echo {words[0]}` inside $( )", where, "Assign the text itself.")
    out(" ".join(words))
    return True


def _printf(state: State, words: list[str], where: str, out: Print) -> bool:
    raise not_understood("`printf` inside $( )", where, "Assign the text itself.")


def _bracket(state: State, words: list[str], where: str, out: Print) -> bool:
    if words[-1:] != ["]"]:
        raise BadInput("this [ is never closed", "Add the missing ], with a space before it.", where)
    return single_brackets(state, words[:-1], where)


def _path(name: str, words: list[str], where: str, option: str = "") -> str:
    """The one operand of a command that takes a path, after `option`."""
    operands = words[bool(option) :]
    ended = operands[:1] == ["--"]
    if len(operands) != 1 + ended or (not ended and operands[0].startswith("-")) or (option and words[0] != option):
        raise not_understood(f"this use of `{name}`", where, f'Write {name} {option or "--"} "PATH", with the quotes.')
    return operands[-1]


def _dirname(state: State, words: list[str], where: str, out: Print) -> bool:
    path = _path("dirname", words, where)
    out(os.path.dirname(path.rstrip("/")).rstrip("/") or ("/" if path.startswith("/") else "."))
    return True


def _basename(state: State, words: list[str], where: str, out: Print) -> bool:
    path = _path("basename", words, where)
    out(os.path.basename(path.rstrip("/")) or path[:1])
    return True


def _resolve(state: State, path: str, out: Print) -> bool:
    full = os.path.join(state.folder, path)
    if found := bool(path) and os.path.isdir(os.path.dirname(full.rstrip("/")) or "/"):
        out(os.path.realpath(full))
    return found


def _cd(state: State, words: list[str], where: str, out: Print) -> bool:
    if state.output is None:
        raise not_understood("`cd` outside $( )", where, 'Write DIR=$(cd "PATH" && pwd).')
    physical = words[:1] == ["-P"]
    folder = os.path.join(state.folder, _path("cd", words[physical:], where))
    if found := os.path.isdir(folder):
        state.folder = os.path.realpath(folder) if physical else os.path.normpath(folder)
    return found


def _pwd(state: State, words: list[str], where: str, out: Print) -> bool:
    if words not in ([], ["-L"], ["-P"]):
        raise not_understood("this use of `pwd`", where, "Write pwd, or pwd -P.")
    out(os.path.realpath(state.folder) if words == ["-P"] else state.folder)
    return True


COMMANDS: dict[str, Callable[[State, list[str], str, Print], bool]] = {
    ":": lambda state, words, where, out: True,
    "true": lambda state, words, where, out: True,
    "false": lambda state, words, where, out: False,
    "set": _set,
    "unset": _unset,
    "echo": _echo,
    "printf": _printf,
    "[": _bracket,
    "test": lambda state, words, where, out: single_brackets(state, words, where),
    "dirname": _dirname,
    "basename": _basename,
    "realpath": lambda state, words, where, out: _resolve(state, _path("realpath", words, where), out),
    "readlink": lambda state, words, where, out: _resolve(state, _path("readlink", words, where, "-f"), out),
    "cd": _cd,
    "pwd": _pwd,
}
