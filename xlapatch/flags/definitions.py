"""Reads out of XLA's source the flags that XLA_FLAGS takes, and the names of passes that they may hold.

A flag is a `Flag("name", setter, shown default, help)` in one file. xla.proto is not the list: many of its fields have
no flag. It gives only the names that an enumeration takes.
"""

import ast
import functools
import operator
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from xlapatch.errors import Unavailable
from xlapatch.repo.objects import CommitTree, Repo
from xlapatch.source import tokens
from xlapatch.source.includes import includes_in
from xlapatch.source.languages import HEADERS, SOURCES, Language
from xlapatch.system.text import decode
from xlapatch.system.trees import Overlay, Tree

FLAGS_FILE = "xla/debug_options_flags.cc"
PROTO_FILE = "xla/xla.proto"
PASS_SOURCES = (*HEADERS, *SOURCES)
_FLAG = re.compile(rb'\bFlag\(\s*(?="\w+"\s*,)')
_TYPES = {"bool": "bool", "int32": "int32", "int": "int32", "int64": "int64", "float": "float", "double": "float"}
_ZERO = {"bool": "false", "int32": "0", "int64": "0", "float": "0", "string": ""}
_ONLY_LOGS = re.compile(r'\[[^]]*\] ?\([^)]*\) \{ (?:LOG\(\w+\)(?:[^";]|"(?:[^"\\]|\\.)*")*; )*return true; \}')
_DEPRECATED = re.compile(r"\W*deprecated\b|.*\b(?:is|been|be) deprecated\b|.*\[deprecated", re.IGNORECASE)
_ADDS = re.compile(r"\badd_\w+\(|\bparse_comma_separated_values\(")
_CLEARS = re.compile(r"\bclear_\w+\(|[.>][cC]lear\(")
_EQUALS = re.compile(rb"\s*=(?!=)")
_SPLITS_AT_COMMAS = re.compile(r"""^SetterForRepeated|StrSplit\([^;]*?['"],['"]|\bparse_comma_separated_values\(""")
_STRING = tokens.STRING.decode()
_LIMIT = re.compile(r"std::numeric_limits<int(32|64)?(?:_t)?>::max\(\)")
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.LShift: lambda value, bits: value << min(bits, 64),
}
_BATCH = 200
_DECLARED = re.compile(
    rb'(?:\bname\(\) const(?: override| final)? \{\s*return|\bkName =|HloPassPipeline>* ?\w*\()\s*"([^"\n]+)"'
)
# The start of a name that is put together when the pass is made, as in name_("float-normalization-" + type).
_COMPOSED = re.compile(rb'name_\(\s*(?=absl::StrCat\(|"[^"\n]+"\s*\+)(?:absl::StrCat\(\s*)?"([^"\n]{4,})"')


@dataclass(frozen=True)
class FlagChoices:
    """The names of an enumeration that a flag takes."""

    names: tuple[str, ...]
    any_case: bool = False
    is_list: bool = False
    prefix: str = ""
    """What an item of a list may leave off."""


@dataclass(frozen=True)
class FlagDefinition:
    name: str
    type: str
    default: str
    help: str
    deprecated: bool = False
    no_op: bool = False
    choices: FlagChoices | None = None
    adds_up: bool = False
    """Whether a second setting adds to the first. Otherwise it replaces it."""
    splits_at_commas: bool = False


def defines(source: bytes, name: str) -> bool:
    """Tell whether this version of FLAGS_FILE defines a flag."""
    return f'"{name}"'.encode() in source and name in _flag_calls(tokens.without_comments(source, Language.CPP))


def read_flags(tree: Tree) -> dict[str, FlagDefinition]:
    """Return every flag that the tree defines, by name."""
    reader = _DefinitionReader(tree)
    if not (calls := _flag_calls(reader.code)):
        raise Unavailable(f"no flag is defined in {FLAGS_FILE} at this revision", "Pass --xla with a clone of XLA.")
    return {name: reader.flag(name, *arguments) for name, arguments in calls.items()}


def _flag_calls(code: bytes) -> dict[str, list[str]]:
    """Map each flag's name to the other arguments of its `Flag(...)`."""
    calls = (_arguments(code, found.end()) for found in _FLAG.finditer(code))
    return {call[0].strip('"'): call[1:] for call in calls if len(call) >= 3}


def _arguments(code: bytes, start: int) -> list[str]:
    return list(map(decode, tokens.split_arguments(code, start)[0]))


class _DefinitionReader:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._code_of = functools.cache(self._read_code)
        self.code = self._code_of(FLAGS_FILE)
        self._defaults = _defaults_in(self.code)
        self._named_setter = functools.cache(functools.partial(_value_of, self.code))

    def _read_code(self, path: str) -> bytes:
        file = self._tree.get(path)
        return tokens.without_comments(file.data, Language.CPP) if file else b""

    def flag(self, name: str, setter: str, *rest: str) -> FlagDefinition:
        """Describe a flag. `rest` is the default that XLA's help shows, if there is one, and the help."""
        shown = rest[0] if len(rest) > 1 else ""
        help_text = _joined_strings(rest[-1])
        body = self._named_setter(setter.partition("(")[0]) or setter
        kind = _type_of(body)
        return FlagDefinition(
            name,
            kind,
            self._default(name, shown, kind),
            help_text,
            deprecated=bool(_DEPRECATED.match(help_text)),
            no_op=setter.startswith("noop_") or bool(_ONLY_LOGS.fullmatch(body)),
            choices=self._choices(body),
            adds_up=kind == "string" and bool(_ADDS.search(body)) and not _CLEARS.search(body),
            splits_at_commas=bool(_SPLITS_AT_COMMAS.search(body)),
        )

    def _default(self, name: str, shown: str, kind: str) -> str:
        getter = re.search(r"debug_options ?->(\w+)\(\)", shown)
        field = getter[1] if getter else name
        if values := self._defaults.get(field):
            return ",".join(map(self._spelt, values))
        if not getter:
            return self._spelt(shown)
        enumeration = re.search(r"(\w+)_Name\(", shown)
        if enumeration and (names := self._enumeration(enumeration[1])):
            return names[0]
        return _ZERO[kind]

    def _spelt(self, expression: str, depth: int = 0) -> str:
        """Spell a default as XLA_FLAGS would. A constant is looked up here and in the headers that are included."""
        expression = re.sub(r"^std::string\((.*)\)$", r"\1", expression)
        if depth < 5 and re.fullmatch(r"k[A-Z]\w*", expression):
            for path in (FLAGS_FILE, *includes_in(self.code)):
                if path.startswith("xla/") and (value := _value_of(self._code_of(path), expression)):
                    return self._spelt(value, depth + 1)
        return _evaluate(expression)

    def _choices(self, body: str) -> FlagChoices | None:
        """Return the names that a setter takes, if it hands the value straight to an enumeration's parser."""
        listed = re.match(r'SetterForRepeatedEnum<DebugOptions::(\w+)>\( ?"\w+", "(\w*)"', body)
        if listed and (names := self._enumeration(listed[1])):
            return FlagChoices(names, any_case=True, is_list=True, prefix=listed[2])
        given = re.match(r"\[[^]]*\] ?\([^)]*?(\w+)\)", body)
        parsed = given and re.search(rf"DebugOptions::(\w+)_Parse\( ?(absl::AsciiStrToUpper\()?{given[1]}\b", body)
        if parsed and body.count("return true") == 1 and (names := self._enumeration(parsed[1])):
            return FlagChoices(names, any_case=bool(parsed[2]))
        return None

    def _enumeration(self, name: str) -> tuple[str, ...]:
        found = re.search(rf"\benum {name} \{{(.*?)\}}", decode(self._code_of(PROTO_FILE)), re.DOTALL)
        if not found:
            return ()
        return tuple(re.findall(r"\b([A-Z]\w*)\s*=\s*-?\d", found[1]))


def _defaults_in(code: bytes) -> dict[str, list[str]]:
    """Read the default of each field. A setting under `#if` depends on the build, and is skipped."""
    function = re.search(rb"DefaultDebugOptionsIgnoringFlags\(\) *\{(.*?)\n\}", code, re.DOTALL)
    if not function:
        return {}
    body = re.sub(rb"^#if.*?^#(?:else|endif)", b"", function[1], flags=re.DOTALL | re.MULTILINE)
    defaults: dict[str, list[str]] = {}
    for call in re.finditer(rb"\.(set|add)_(\w+)\(", body):
        values = defaults.setdefault(call[2].decode(), [])
        if call[1] == b"set":
            values.clear()
        values += _arguments(body, call.end())[:1]
    return defaults


def _value_of(code: bytes, name: str) -> str | None:
    """Return the expression that `code` first assigns to a variable or a constant."""
    if name.isidentifier():
        for start in tokens.occurrences(code, name.encode()):
            if equals := _EQUALS.match(code, start + len(name)):
                return ", ".join(_arguments(code, equals.end()))
    return None


def _type_of(setter: str) -> str:
    """Return the type of a setter's parameter. The setter may be made by another lambda, which takes a method."""
    found = re.match(r"noop_\w+<(\w+?)(?:_t)?>", setter)
    found = found or re.search(r"\[[^]]*\] ?\( ?(?:const )?(?!void\b)(\w+?)(?:_t)?\b[^()]*\)", setter)
    if not found:
        return "string"
    return _TYPES.get(found[1], "string")


def _joined_strings(text: str) -> str:
    """Join the string literals in `text`, as one line."""
    joined = "".join(literal[1:-1] for literal in re.findall(_STRING, text))
    return re.sub(r"\\(.)", lambda escape: escape[1].replace("n", " "), joined)


def _evaluate(expression: str) -> str:
    """Work out C++ literals. What only a compiler could work out is returned as it stands."""
    if re.fullmatch(rf"(?:{_STRING} ?)+", expression):
        return _joined_strings(expression)
    plain = _LIMIT.sub(lambda found: str(2 ** (int(found[1] or 32) - 1) - 1), expression)
    plain = re.sub(r"(?<=\d)(?:'(?=\d)|(?:[uU]?[lL]{1,2}|[uUf])\b)", "", re.sub(r"\bu?int\d+_t\{(\d+)\}", r"\1", plain))
    try:
        return str(_number(ast.parse(plain, mode="eval").body))
    except (SyntaxError, ValueError, TypeError, LookupError, RecursionError):
        return expression.removeprefix("DebugOptions::")


def _number(node: ast.expr) -> Any:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_number(node.left), _number(node.right))
    if type(value := ast.literal_eval(node)) not in (int, float):
        raise ValueError(value)
    return value


def absent_passes(tree: Overlay, repo: Repo | None, names: Collection[str]) -> tuple[set[str], list[str]]:
    """Return those of `names` that the source lacks and, if there are any, the names of the passes that it has.

    A pass or a pipeline gets its name in many ways, so any string in the C++ that equals the name counts.
    """
    left, declared = set(names), set[bytes]()
    for data in _sources(tree, repo, names):
        starts = tuple(start.decode(errors="replace") for start in _COMPOSED.findall(data))
        left = {name for name in left if b'"%s"' % name.encode(errors="replace") not in data}
        left = {name for name in left if not name.startswith(starts)}
        if not left:
            return set(), []
        if b"name()" in data or b"HloPassPipeline" in data:
            declared.update(_DECLARED.findall(data))
    if not declared:  # A source with no pass at all is not the whole of XLA, and can tell nothing.
        return set(), []
    return left, sorted(name.decode(errors="replace") for name in declared)


def _sources(tree: Overlay, repo: Repo | None, names: Collection[str]) -> Iterator[bytes]:
    """Read XLA's C++ files but its tests, the likeliest first: a pass is usually in a header that is named for it."""
    words = {word for name in names for word in re.findall("[a-z]{3,}", name.lower())}
    paths = [path for path in tree.files_under("xla") if path.endswith(PASS_SOURCES) and not path.endswith("_test.cc")]
    paths.sort(key=lambda path: (-len(words.intersection(re.findall("[a-z]+", path))), path.endswith(".cc")))
    for start in range(0, len(paths), _BATCH):
        batch = paths[start : start + _BATCH]
        if repo and isinstance(tree.below, CommitTree):
            repo.want([blob.oid for blob in map(tree.below.blob, batch) if blob])
        yield from (file.data for file in map(tree.get, batch) if file)
