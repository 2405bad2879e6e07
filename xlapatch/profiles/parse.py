"""Reads a shell file into commands. Anything outside the understood part is an error, even in a branch not taken."""

from collections.abc import Collection

from xlapatch.errors import BadInput
from xlapatch.profiles.scanner import Scanner, unclosed
from xlapatch.profiles.syntax import Assignment, Command, If, Link, Script, Word, not_understood, plain
from xlapatch.profiles.words import WORD_ENDS, Words

_CLOSERS = ("then", "elif", "else", "fi")


def parse(text: str, path: str, commands: Collection[str]) -> Script:
    scanner = Scanner(text, path)
    parser = _Parser(scanner, commands)
    script = parser.script()
    if scanner.peek():
        raise parser.unexpected()
    return script


class _Parser:
    def __init__(self, scanner: Scanner, commands: Collection[str]) -> None:
        self._scanner, self._commands = scanner, commands
        self._words = Words(scanner, self.script)

    def script(self) -> Script:
        """Statements, up to the end, a `)` or a word that closes a part of an `if`."""
        scanner = self._scanner
        links: list[Link] = []
        while True:
            self._skip_lines()
            start = scanner.at
            if scanner.peek() in ("", ")") or self._keyword(*_CLOSERS):
                scanner.at = start
                return tuple(links)
            links.append(self._link(""))
            while after := scanner.take("&&", "||"):
                self._skip_lines()
                links.append(self._link(after))
            if not scanner.take(";", "\n") and scanner.peek() not in ("", ")"):
                raise self.unexpected()

    def unexpected(self) -> BadInput:
        scanner = self._scanner
        where, found = scanner.where, self._keyword(*_CLOSERS) or scanner.peek()
        if found in ("|", "&", "<", "("):
            what = {"|": "a pipe", "&": "a background job", "<": "input redirection", "(": "an array or a subshell"}
            return not_understood(what[found], where)
        shown = f"`{found}`" if found.strip() else "end of line"
        return BadInput(f"unexpected {shown}", "Check the shell syntax, with `bash -n` or shellcheck.", where)

    def _skip_lines(self) -> None:
        self._scanner.skip_blanks()
        while self._scanner.take("\n"):
            self._scanner.skip_blanks()

    def _keyword(self, *choices: str) -> str:
        scanner, start = self._scanner, self._scanner.at
        if (found := scanner.take(*choices)) and (not scanner.peek() or scanner.sees(WORD_ENDS)):
            return found
        scanner.at = start
        return ""

    def _link(self, after: str) -> Link:
        scanner = self._scanner
        negated = bool(self._keyword("!"))
        scanner.skip_blanks()
        where = scanner.where
        command = self._if(where) if self._keyword("if") else self._command(where)
        scanner.skip_blanks()
        return Link(after, negated, command)

    def _if(self, where: str) -> If:
        branches, keyword = [], "elif"
        while keyword != "fi":
            condition = self._block(where, "then")[0] if keyword == "elif" else ()
            body, keyword = self._block(where, *(("elif", "else", "fi") if condition else ("fi",)))
            branches.append((condition, body))
        return If(tuple(branches))

    def _block(self, where: str, *closers: str) -> tuple[Script, str]:
        script = self.script()
        if not self._scanner.peek():
            raise unclosed("`if`", f"`{closers[-1]}`", where)
        if not script or not (closer := self._keyword(*closers)):
            raise self.unexpected()
        return script, closer

    def _command(self, where: str) -> Command:
        scanner, name, hidden = self._scanner, "", False
        arguments: list[Word | Assignment] = []
        while True:
            scanner.skip_blanks()
            if name and name != "[[" and (redirection := scanner.take("&>", "2>", "1>", ">")):
                hidden |= self._redirection(redirection)
            elif not scanner.peek() or scanner.sees(WORD_ENDS):
                break
            elif assignment := self._words.assignment():
                arguments.append(assignment)
            elif name:
                arguments.append(self._words.word())
            else:
                name = self._name(where, after_assignment=bool(arguments))
        if not name and not arguments:
            raise self.unexpected()
        if name == "[[" and (not arguments or plain(arguments[-1]) != "]]"):
            raise not_understood("this [[ ]]", where, "Write one test in each, as in [[ -n $A ]] && [[ $B == x ]].")
        return Command(name, tuple(arguments), where, hidden)

    def _name(self, where: str, *, after_assignment: bool) -> str:
        start = self._scanner.at
        name = plain(self._words.word())
        written = self._scanner.text[start : self._scanner.at][:60]
        if after_assignment:
            hint = "Put quotes around a value with spaces, and no space after `=`."
            raise BadInput(f"bash would run `{written}` as a command, and forget the assignment before it", hint, where)
        if name is None or name not in self._commands:
            self._scanner.skip_blanks()
            hint = f"The commands that are: {' '.join(sorted(self._commands))} and if."
            if self._scanner.sees("="):
                hint = "Write NAME=VALUE with no space around `=`."
            elif written.startswith("-"):
                hint = 'Put flags in a variable, as in export XLA_FLAGS="--flag=value".'
            raise not_understood(f"the command `{written}`", where, hint)
        return name

    def _redirection(self, operator: str) -> bool:
        """Whether it takes standard output away."""
        scanner, where = self._scanner, self._scanner.where
        if operator != "&>" and (stream := self._keyword("&1", "&2")):
            return operator != "2>" and stream == "&2"
        scanner.run_of(" \t")
        if plain(self._words.word()) != "/dev/null":
            raise not_understood("writing to a file", where, "Output can go to /dev/null, or to >&2.")
        return operator != "2>"
