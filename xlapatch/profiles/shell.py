"""Follows a profile as bash would, on variables held in memory. It starts no program and writes no file."""

import os
import re

from xlapatch.errors import BadInput
from xlapatch.profiles.commands import COMMANDS
from xlapatch.profiles.conditions import double_brackets
from xlapatch.profiles.expand import Expander
from xlapatch.profiles.files import load_script, locate
from xlapatch.profiles.state import Piece, State, Value
from xlapatch.profiles.syntax import Assignment, Command, If, Literal, Script, Word, not_understood

_NAMES = (*COMMANDS, "[[", "export", "source", ".", "return")
_STEPS = 1_000_000


class _Return(Exception):
    def __init__(self, succeeded: bool) -> None:
        self.succeeded = succeeded


class Shell:
    def __init__(self, state: State) -> None:
        self.state = state
        self.sourced: dict[str, Script] = {}
        self._succeeded = True  # `$?`
        self._tested = False  # Inside a condition, where `set -e` does not apply.
        self._steps = 0

    def source(self, path: str, where: str = "") -> bool:
        state, outer = self.state, self.state.files
        real = [os.path.realpath(os.path.join(state.folder, file)) for file in (*outer, path)]
        if real[-1] in real[:-1]:
            cycle = " -> ".join(map(os.path.basename, real[real.index(real[-1]) :]))
            raise BadInput(f"profiles source each other in a cycle: {cycle}", "Remove one `source` line.", where)
        state.files = (*outer, path)
        try:
            if real[-1] not in self.sourced:
                self.sourced[real[-1]] = load_script(real[-1], os.path.normpath(path), _NAMES, where)
            return self._script(self.sourced[real[-1]])
        except _Return as returned:
            return returned.succeeded
        except RecursionError:
            hint = "Look for a variable that names itself in $(( )), or for runaway nesting."
            raise BadInput("the profile nests too deeply", hint, where or path) from None
        finally:
            state.files = outer

    def _spend(self, steps: int, where: str) -> None:
        self._steps += steps
        if self._steps > _STEPS:
            raise BadInput("the profile takes too long to read", "Look for a file that is sourced many times.", where)

    def _script(self, script: Script, *, tested: bool = False) -> bool:
        outer = self._tested
        for index, link in enumerate(script):
            if link.after and self._succeeded != (link.after == "&&"):
                continue
            is_last = index + 1 == len(script) or not script[index + 1].after
            self._tested = is_tested = outer or tested or link.negated or not is_last
            try:
                succeeded = self._if(link.command) if isinstance(link.command, If) else self._command(link.command)
            finally:
                self._tested = outer
            self._succeeded = succeeded != link.negated
            if isinstance(link.command, Command) and not (succeeded or is_tested) and "errexit" in self.state.options:
                message = "this command fails, and `set -e` would end the shell"
                raise BadInput(message, "Correct it, or add `|| true`.", link.command.where)
        return self._succeeded or not script

    def _if(self, statement: If) -> bool:
        for condition, body in statement.branches:
            if self._script(condition, tested=True):
                return self._script(body)
        return True

    def _substitute(self, script: Script) -> str:
        outer, self.state = self.state, self.state.subshell()
        try:
            self._succeeded = self._script(script)
            return "".join(self.state.output or ()).rstrip("\n")
        finally:
            self.state = outer

    def _command(self, command: Command) -> bool:
        state, name, where = self.state, command.name, command.where
        self._spend(10, where)
        unseen = name in (":", "true") or (name in ("echo", "printf") and (state.output is None or command.hidden))
        expander = Expander(state, self._substitute, self._spend, unseen)
        if not name:
            self._succeeded = True  # Unless a $( ) in it fails.
            for item in command.arguments:
                assert isinstance(item, Assignment)
                state.assign(item.name, expander.value(item.value), item.where, append=item.append)
            return self._succeeded
        if name == "[[":
            return double_brackets(expander, [_word(item) for item in command.arguments[:-1]], where)
        for item in command.arguments:
            _refuse_braces(_word(item), where, unseen=unseen)
        if name == "export":
            return self._export(command, expander)
        before = self._succeeded
        words = [field for item in command.arguments for field in expander.fields(_word(item), where)]
        if name == "printf" and (not words or words[0].startswith("-v") or re.search("%[^a-zA-Z%]*n", words[0])):
            raise not_understood("this use of `printf`", where, "Use it only to print.")
        if name in ("source", ".", "return"):
            if state.output is not None:
                raise not_understood(f"`{name}` inside $( )", where)
            if name != "return":
                return self.source(locate(state, words, where), where)
            if not re.fullmatch("[0-9]{0,9}", " ".join(words)):
                raise not_understood("this use of `return`", where, "Give it a number, or nothing.")
            raise _Return(int(words[0] or 1) % 256 == 0 if words else before)
        output = [] if state.output is None or command.hidden else state.output
        return unseen or COMMANDS[name](state, words, where, lambda line: output.append(line + "\n"))

    def _export(self, command: Command, expander: Expander) -> bool:
        """All of its arguments are expanded before any is assigned."""
        state, where = self.state, command.where
        items: list[tuple[str, bool, Value | None]] = []
        for item in command.arguments:
            if isinstance(item, Assignment):
                items.append((item.name, item.append, expander.value(item.value)))
                continue
            for field in expander.fields(item, where):
                name, equals, text = field.partition("=")
                append = bool(equals) and name.endswith("+")
                items.append((name[: len(name) - append], append, (Piece(text, where),) if equals else None))
        undo = bool(items) and items[0] == ("-n", False, None)
        for name, append, value in items[undo:]:
            if undo and value is not None:
                raise not_understood("`export -n` with a value", where, "Assign it on a line of its own.")
            state.touch(name, where)
            if value is not None:
                state.assign(name, value, where, append=append)
            (state.exported.discard if undo else state.exported.add)(name)
        return True


def _word(item: Word | Assignment) -> Word:
    if isinstance(item, Assignment):
        return (Literal(f"{item.name}{'+' * item.append}=", item.where, False), *item.value)
    return item


def _refuse_braces(word: Word, where: str, *, unseen: bool) -> None:
    bare = "".join(part.text if isinstance(part, Literal) and not part.quoted else "_" for part in word)
    if not unseen and re.search(r",|\.\.", bare.partition("{")[2].rpartition("}")[0]):
        raise not_understood("brace expansion", where, "Put quotes around it.")
