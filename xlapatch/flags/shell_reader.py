"""Works out what sourcing a profile would set, without starting a program or writing a file.

Only what is certain is evaluated. Anything else is stepped over, and each value that it may have changed gets an
UNKNOWN that says why. Statements that may or may not run, such as a loop's body, are followed "in doubt": every
branch is taken, and whatever they assign is unknown. An exit status is True, False, or None for unknown.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence

from tree_sitter import Node

from xlapatch.errors import BadInput, Problem
from xlapatch.flags import UNKNOWN, VARIABLE
from xlapatch.flags.profiles import profile_text
from xlapatch.flags.shell_syntax import ASSIGNMENT, NAME, SIMPLE_COMMANDS, ShellScript, assigned_in
from xlapatch.flags.shell_words import ShellWord, WordExpander, negated, unknown, unquoted
from xlapatch.flags.written import WrittenText

MAY_SET_ANYTHING = "may set any variable"
NOT_FOLLOWED = f"may set {VARIABLE} in a way that is not followed"
_DECLARING = ("declare", "typeset", "local", "readonly")
_FOLLOWED = ("export", "unset", "set", "source", ".")
_SETTING_ANYTHING = (*_FOLLOWED, *_DECLARING, "eval", "let", "alias", "builtin", "command", "time", "enable", "shopt")
_SETTING_THEIR_ARGUMENTS = ("read", "mapfile", "readarray", "getopts", "wait", "printf", *_DECLARING)
_HARMLESS_REDIRECTIONS = re.compile(r"(\s*(&>|[12]?>)\s*(/dev/null|&[12])( [^<>]*)?)+")


class _Returned(Exception):
    """Ends the file that is being sourced."""


class ProfileReader(WordExpander):
    """Follows the statements of profiles, and keeps the variables that they set."""

    def __init__(self, start: Mapping[str, str], *, is_launch_script: bool = False) -> None:
        """A launch script is written for another machine, so a file that it sources may be missing on this one."""
        super().__init__(start)
        self._is_launch_script = is_launch_script
        self._sourcing: tuple[str, ...] = ()
        self._functions: dict[str, list[tuple[ShellScript, Node]]] = {}
        self._calling: tuple[str, ...] = ()
        self._output: list[str] = []
        self._is_substitution = False
        self._status: bool | None = True

    @property
    def unknowns(self) -> list[Problem]:
        """Everything that XLA_FLAGS depends on and that could not be known."""
        text = self._caveats + (self.variables.values.get(VARIABLE) or WrittenText())
        return list(dict.fromkeys(Problem(origin.reason, "", origin.where) for origin in text.origins if origin.reason))

    def source(self, path: str, where: str = "") -> bool | None:
        real = os.path.realpath(os.path.join(self._folder or "", path))
        if real in self._sourcing:
            cycle = " -> ".join(map(os.path.basename, (*self._sourcing[self._sourcing.index(real) :], real)))
            raise BadInput(f"profiles source each other in a cycle: {cycle}", "Remove one `source` line.", where)
        outer, shown = (self._script, self._sourcing), os.path.normpath(path)
        try:
            self._script = ShellScript(profile_text(real, shown, where), path, shown)
            self._sourcing += (real,)
            return self._statements(self._script.root.children)
        except _Returned:
            return self._status
        except RecursionError:
            hint = "Look for a variable that names itself in $(( )), or for runaway nesting."
            raise BadInput("the profile nests too deeply", hint, where or path) from None
        finally:
            self._script, self._sourcing = outer

    def _because(self, node: Node, why: str = "is not followed") -> WrittenText:
        return unknown(self._script.written(node), self._script.where(node.start_byte), why)

    # Statements

    def _statements(self, nodes: Sequence[Node]) -> bool | None:
        status: bool | None = True
        for node in nodes:
            if node.is_named and node.type != "comment":
                if node.next_sibling and node.next_sibling.type == "&":
                    status = self._step_over(node)
                else:
                    status = self._statement(node)
                self._status = status
        return None if self.variables.doubt else status

    def _statement(self, node: Node) -> bool | None:
        match node.type:
            case "test_command" if re.search(r"\s(&&|\|\|)\s", self._script.written(node)):
                return None  # bash may expand only the first of these tests.
            case kind if kind in (*SIMPLE_COMMANDS, "test_command"):
                return self._command(node)
            case "redirected_statement":
                return self._redirected(node)
            case "negated_command":
                return negated(self._statements(node.children))
            case "list":
                return self._and_or(node)
            case "if_statement":
                return self._if(node.children)
            case "compound_statement" if node.children[0].type == "{":
                return self._statements(node.children)
            case "function_definition":
                name = self._script.written(node.named_children[0])
                self._functions.setdefault(name, []).append((self._script, node))
                return self._step_over(node)
            case "pipeline" | "subshell":
                return self._step_over(node)
        self._visit(node)
        return self._step_over()

    def _and_or(self, node: Node) -> bool | None:
        left = self._statements(node.children[:1])
        if left is None:
            with self.variables.in_doubt(self._because(node, "depends on a status that is not known")):
                return self._statements(node.children[1:])
        if left == (node.children[1].type == "&&"):
            return self._statements(node.children[1:])
        return left

    def _if(self, nodes: Sequence[Node]) -> bool | None:
        """Follow the children of an `if` or `elif`, and the clauses after them."""
        then = [node.type for node in nodes].index("then")
        clauses = [node for node in nodes if node.type in ("elif_clause", "else_clause")]
        condition = self._statements(nodes[:then])
        doubt = self._because(nodes[1], "is a condition that is not known") if condition is None else None
        status: bool | None = True
        with self.variables.in_doubt(doubt):
            if condition is not False:
                status = self._statements([node for node in nodes[then:] if node not in clauses])
            if condition is not True and clauses and clauses[0].type == "elif_clause":
                status = self._if([*clauses[0].children, *clauses[1:]])
            elif condition is not True and clauses:
                status = self._statements(clauses[0].children)
        return status

    def _visit(self, node: Node) -> None:
        """Forget whatever a loop, a `case`, a function or `(( ))` may assign."""
        written, why = self._script.written(node), self._because(node)
        names = re.findall(rf"\$\{{({NAME}):?=", written)
        if node.type == "for_statement":
            names.append(self._script.written(node.named_children[0]))
        for expression in re.findall(r"\(\((.*?)\)\)", written, re.DOTALL):
            names += assigned_in(expression)
        self.variables.forget(names, why)
        with self.variables.in_doubt(why):
            for child in node.named_children:
                if child.type in (*SIMPLE_COMMANDS, "pipeline", "subshell", "function_definition"):
                    self._statement(child)
                elif child.type != "command_substitution":
                    self._visit(child)

    def _redirected(self, node: Node) -> bool | None:
        """Follow a statement with redirections. Its status is known only if they just hide or move its output."""
        body = node.child_by_field_name("body")
        status = self._statements([body]) if body else None
        if body and _HARMLESS_REDIRECTIONS.fullmatch(self._script.text, body.end_byte, node.end_byte):
            if body.type not in (*SIMPLE_COMMANDS, "list"):  # Its commands could not tell that they are redirected.
                self._output.append(UNKNOWN)
            return status
        for child in node.children:
            if child.type == "heredoc_redirect":  # The parser puts what follows `<<END &&` in here.
                self._visit(child)
        return self._step_over()

    def _step_over(self, node: Node | None = None) -> bool | None:
        """Pass a program or a subshell. It cannot change a variable, but it may print, write files or fail."""
        if node and re.search(rf"\b{VARIABLE} *\+?=", self._script.written(node)):
            self._caveats += self._because(node, NOT_FOLLOWED)
        self._output.append(UNKNOWN)
        self._files_may_differ = True
        return None

    def _print(self, line: str, command: Node) -> bool:
        """Add a line to the output, unless the command's output is redirected. The command succeeds."""
        statement = command  # The parser hangs the redirections of a list's last command on the whole list.
        while statement.parent and statement.end_byte == command.end_byte:
            statement = statement.parent
        if statement.type == "redirected_statement":
            redirections = self._script.text[command.end_byte : statement.end_byte]
            if re.search(r"(?<!2)>\s*(/dev/null|&2)", redirections):
                return True
            if not re.fullmatch(r"(\s*2>\s*(/dev/null|&1))+", redirections):
                line = UNKNOWN
        self._output.append(UNKNOWN if self.variables.doubt else line)
        return True

    def _substitute(self, node: Node) -> str | None:
        self._status = None
        if node.children[0].type != "$(":
            return None
        subshell = self._subshell()
        subshell._functions, subshell._output, subshell._is_substitution = {**self._functions}, [], True
        with contextlib.suppress(_Returned):
            self._status = subshell._statements(node.children)
        self._files_may_differ, self._caveats = subshell._files_may_differ, subshell._caveats
        output = "\n".join(subshell._output)
        return None if UNKNOWN in output else output.rstrip("\n")

    # Commands

    def _command(self, node: Node) -> bool | None:
        where, before = self._script.where(node.start_byte), self._status
        self._status = True  # Unless a $( ) in an assignment fails.
        if all(ASSIGNMENT.match(self._script.written(child)) for child in node.children):
            return self._assign_all(self._words(node))  # Each is expanded after the one before it is carried out.
        words = list(self._words(node))
        command = list(itertools.dropwhile(lambda word: ASSIGNMENT.match(word.written), words))
        if not command:
            return self._assign_all(words)
        first = command[0].written
        if first == "[[":
            values = [word.value for word in command[1:-1]]
            if re.search("[<>&|]", unquoted(WrittenText.joined(values))):
                return None
            return self._test(values, where, is_double=True)
        if first.startswith("--xla"):
            hint = 'Put flags in a variable, with quotes, as in export XLA_FLAGS="--one --two".'
            raise BadInput(f"bash would run `{first[:60]}` as a command", hint, where)
        values = [value for word in command for value in self._fields(word, first in ("export", *_DECLARING))]
        name, *arguments = [value.text for value in values] or [":"]
        if name in self._functions:
            return self._call(name, node)
        if name in ("return", "exit"):
            return self._leave(node, name, arguments, before)
        if name in _FOLLOWED and (len(command) < len(words) or _has_words_after_redirection(node)):
            return self._other_command(node, name, arguments)
        return self._builtin(node, where, name, values[1:])

    def _builtin(self, node: Node, where: str, name: str, values: Sequence[WrittenText]) -> bool | None:
        """Carry out a command if it is used in a way that is followed, and step over it otherwise."""
        arguments = [value.text for value in values]
        line = " ".join(arguments)
        match name:
            case ":" | "true" | "false":
                return name != "false"
            case "export" if not any(re.match(rf"-[fp]|[^=]*{UNKNOWN}", word) for word in arguments):
                return self._export(values, where, undo="-n" in arguments)
            case "unset" if all(re.fullmatch(f"-v|{NAME}", word) for word in arguments):
                return self._unset(arguments, where)
            case "set" if not (self.variables.doubt and "a" in _options_in(line)):
                self.variables.options |= _options_in(line)
                return True
            case "source" | "." if arguments and (path := self._find_sourced(arguments[0], node, where)):
                return self.source(path, where)
            case "test":
                return self._test(values, where, is_double=False)
            case "[" if arguments[-1:] == ["]"]:
                return self._test(values[:-1], where, is_double=False)
            case "cd" | "pushd" | "popd" | "pwd" | "dirname" | "basename" | "realpath" | "readlink":
                return self._path_command(node, name, arguments)
            case "echo" | "printf" if name == "echo" or "-v" not in arguments:
                is_plain = name == "echo" and not re.match(r"-[neE]+( |$)", line)
                return self._print(line if is_plain else UNKNOWN, node)
        return self._other_command(node, name, arguments)

    def _unset(self, arguments: Sequence[str], where: str) -> bool:
        for name in arguments:
            if name != "-v":
                self.variables.assign(name, None, where)
        return True

    def _other_command(self, node: Node, name: str, arguments: Sequence[str]) -> bool | None:
        """Step over a command, and forget the variables that it may set."""
        is_indirect = "-n" in arguments or any(word.startswith(UNKNOWN) for word in arguments)
        if name in _SETTING_THEIR_ARGUMENTS and not (is_indirect and name in _DECLARING):
            why = self._because(node)
            names = [found[0] for word in arguments if (found := re.match(NAME, word))]
            self.variables.forget([*names, "REPLY", "MAPFILE", "OPTARG"], why)
            if name in _DECLARING:
                self.variables.declared |= dict.fromkeys(names, why)
            return self._step_over()
        is_look_up = name == "command" and "-v" in arguments[:1]
        if (name in _SETTING_ANYTHING and not is_look_up) or (UNKNOWN in name and "/" not in name):
            self.variables.lose_track(self._because(node, MAY_SET_ANYTHING))
        return self._step_over(node)

    def _call(self, name: str, call: Node) -> bool | None:
        """Forget whatever a function may assign."""
        outer = (self._script, self._calling)
        if name not in self._calling:
            self._calling += (name,)
            with self.variables.in_doubt(self._because(call, "calls a function, which is not followed")):
                for script, definition in list(self._functions[name]):
                    self._script = script
                    self._visit(definition)
            self._script, self._calling = outer
        return self._step_over(call)

    def _leave(self, node: Node, name: str, arguments: Sequence[str], before: bool | None) -> bool | None:
        """Follow a `return` that is certain. After any other way out, the rest of the file is still worth reading."""
        if self._calling or self._is_substitution or (name == "exit" and self.variables.doubt):
            return self._step_over()
        if name == "exit" or self.variables.doubt:
            self._caveats += self._because(node, "may end the profile, and what follows is read as if it did not")
            return None
        self._status = before
        if arguments:
            self._status = int(arguments[0]) % 256 == 0 if re.fullmatch("[0-9]{1,9}", arguments[0]) else None
        raise _Returned

    def _assign_all(self, words: Iterable[ShellWord]) -> bool | None:
        for word in words:
            self._assign(word.value, word.where)
        return self._status

    def _assign(self, assignment: WrittenText, where: str) -> str:
        """Carry out an expanded `NAME=VALUE` or `NAME+=VALUE`, and return the name."""
        target, _, _ = assignment.text.partition("=")
        name, value = target.removesuffix("+"), assignment[len(target) + 1 :]
        if name != target and (old := self.variables.get(name, where)):
            value = old + value
        self.variables.assign(name, value, where)
        return name

    def _export(self, values: Sequence[WrittenText], where: str, *, undo: bool) -> bool:
        variables = self.variables
        for value in values:
            name = value.text
            if name in ("-n", "--"):
                continue
            if ASSIGNMENT.match(name):
                name = self._assign(value, where)
            elif not re.fullmatch(NAME, name):
                hint = "Write NAME=VALUE with no space around `=`, and put quotes around a value with spaces."
                raise BadInput(f"'{name[:60]}' is not a variable name", hint, where)
            elif variables.doubt:
                variables.assign(name, variables.get(name, where), where)
            variables.touched[name] = where
            if undo and not variables.doubt:
                variables.exported.discard(name)
            else:
                variables.exported.add(name)
        return True

    def _find_sourced(self, given: str, node: Node, where: str) -> str | None:
        """Look on PATH for a bare name, and then in the current folder. Return None if the file is not known."""
        search = self.variables.get("PATH", where)
        folders = search.text.split(":") if search and "/" not in given else []
        if UNKNOWN in given or not (self._folder or os.path.isabs(given)):
            return None
        for folder in (*folders, ""):
            path = os.path.join(folder, given)
            if os.path.isfile(full := os.path.join(self._folder or "", path)):
                if self.variables.doubt and os.path.realpath(full) in self._sourcing:
                    return None  # The unknown condition may be a guard against sourcing it twice.
                return path
        is_certain = node.parent == self._script.root and not (self.variables.doubt or self._files_may_differ)
        if self._is_launch_script or not is_certain:
            return None
        hint = 'For a file beside this one, write source "$(dirname -- "${BASH_SOURCE[0]}")/NAME.env".'
        raise BadInput(f"there is no file {given} to source", hint, where)

    def _path_command(self, node: Node, name: str, arguments: Sequence[str]) -> bool | None:
        """Follow the commands with which a file finds its own folder."""
        folder = self._folder
        if name in ("cd", "pushd", "popd"):
            self._folder = None
        if not folder or UNKNOWN in "".join(arguments):
            return self._step_over(node)
        command = [word for word in (name, *arguments) if word != "--"]
        match command:
            case ["cd", path] | ["cd", "-P", path] if not (self.variables.doubt or path.startswith("-")):
                target = os.path.join(folder, path)
                if os.path.isdir(target):
                    self._folder = os.path.realpath(target) if "-P" in command else os.path.normpath(target)
                    return True
                if not self._files_may_differ:
                    self._folder = folder
                    return False
        if (output := _printed_path(command, folder)) is None:
            return self._step_over(node)
        return self._print(output, node)


def _options_in(arguments: str) -> dict[str, bool]:
    """Return the options that `set` turns on or off, by their letters. Only two long names bear on variables."""
    short = arguments.partition("--")[0].replace("o allexport", "a").replace("o nounset", "u")
    return {letter: sign == "-" for sign, letters in re.findall(r"(?<!\S)([-+])(\w+)", short) for letter in letters}


def _printed_path(command: Sequence[str], folder: str) -> str | None:
    """Return what a command such as `dirname` or `pwd -P` prints in `folder`, if that is known."""
    match command:
        case ["pwd"] | ["pwd", "-L"]:
            return folder
        case ["pwd", "-P"]:
            return os.path.realpath(folder)
        case ["dirname", path]:
            return os.path.dirname(path.rstrip("/")).rstrip("/") or ("/" if path.startswith("/") else ".")
        case ["basename", path]:
            return os.path.basename(path.rstrip("/")) or path[:1]
        case ["realpath", path] | ["readlink", "-f", path] if path:
            full = os.path.join(folder, path)
            if os.path.isdir(os.path.dirname(full.rstrip("/")) or "/"):
                return os.path.realpath(full)
    return None


def _has_words_after_redirection(command: Node) -> bool:
    following = command.next_named_sibling
    return bool(following and following.type == "file_redirect" and following.children_by_field_name("destination")[1:])
