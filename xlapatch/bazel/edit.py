"""Edits the rule that fetches XLA where its values are written: its pin, its checksum and its list of patches.

Nothing is written to disk. Each edit is read back, and one that did not have the intended effect is undone. Each
follows the layout that is there already. An item that has a line to itself owns the comment at the end of that line,
and the comments right above it. No other comment is touched.
"""

import ast
import contextlib
import difflib
import functools
import hashlib
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from xlapatch.bazel.checksums import spell
from xlapatch.bazel.pins import LIST_KEYS, Pin, fetches_xla, find_pin, labels_of, pin_of, strips_prefixes
from xlapatch.bazel.starlark import ROOT_FILES, BazelWorkspace, Brackets, Call, ListValue, Read, Text, literals_in
from xlapatch.errors import BadInput
from xlapatch.source.targets import label_of_file, starlark_text
from xlapatch.system.text import LINE_END, Splice, spliced

_T = TypeVar("_T")
_PIN_ARGUMENTS = ("urls", "url", "strip_prefix", "commit", "canonical_id")
HASH = re.compile(r"(?<![0-9A-Za-z])[0-9a-f]{7,40}(?![0-9A-Za-z])")
_Node = ast.expr | ast.keyword
_REST_OF_LINE = re.compile(r"(?:[ \t]*,)?(?P<comment>[ \t]*#[^\r\n]*)?[ \t]*(?:\r\n|\r|\n)")
_COMMA = re.compile(r"[ \t]*,[ \t]*")
_LATER_COMMA = re.compile(r"[ \t]*(?:#[^\r\n]*+)?[\r\n](?:\s|#[^\r\n]*+)*,")
# Not an item that is commented out, and not a word to a tool about the whole list.
_OWN_COMMENT = re.compile(
    r"""[ \t]*#(?! *(?i:["']\S*[/:.]|Label\(|keep.sorted|do not sort|buildifier:|copybara:|LINT\.))"""
)
_INDENT = "    "


class _NotEditable(Exception):
    """A value is computed in a way that this module cannot undo."""


class _Item(NamedTuple):
    """The text of a list's item, and its comments."""

    source: str
    above: str = ""
    after: str = ""


class _Source:
    """One file's text, and the splices that edit its lists and calls."""

    def __init__(self, data: bytes) -> None:
        self.text = starlark_text(data)
        self._starts = [0, *(found.end() for found in LINE_END.finditer(self.text))]

    def span(self, node: _Node) -> tuple[int, int]:
        return self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno or 0, node.end_col_offset or 0)

    def source(self, node: _Node) -> str:
        return LINE_END.sub("\n", self.text[slice(*self.span(node))])

    def with_literal(self, node: ast.expr, literal: ast.expr, value: str) -> str:
        """Write `node` with another value for a literal in it, in the same quotes."""
        (start, end), (first, last) = self.span(node), self.span(literal)
        quoted = json.dumps(value, ensure_ascii=False)
        if self.text[first] == "'" and "'" not in value:
            quoted = f"'{quoted[1:-1]}'"
        return self.text[start:first] + quoted + self.text[last:end]

    def item(self, node: _Node) -> _Item:
        if rest := self._rest_of_own_line(node):
            above = self.text[self._top_of(node.lineno) : self._starts[node.lineno - 1]]
            return _Item(self.source(node), above, rest["comment"] or "")
        return _Item(self.source(node))

    def edit_list(self, brackets: ast.List | ast.Tuple, new: Mapping[int, Sequence[_Item]]) -> list[Splice]:
        """Put some items, or none, in the place of the item at each of these positions."""
        nodes = brackets.elts
        staying = [node for index, node in enumerate(nodes) if new.get(index, True)]
        if isinstance(brackets, ast.Tuple) and len(staying) == 1 and brackets.lineno == brackets.end_lineno:
            items = new.get(nodes.index(staying[0]), [self.item(staying[0])])
            return [Splice(*self.span(brackets), f"({', '.join(item.source for item in items)},)")]
        planned = []
        for index, items in new.items():
            planned += [self._replace(nodes[index], items)] if items else self._remove(nodes[index], staying)
        splices, done = [], 0
        for start, end, text in sorted(planned):  # Those of neighbours may overlap.
            splices.append(Splice(max(start, done), max(end, done), text))
            done = max(end, done)
        return splices

    def _replace(self, node: _Node, items: Sequence[_Item]) -> Splice:
        if rest := self._rest_of_own_line(node):
            lines = "".join(f"{item.above}{self._lead_of(node)}{item.source},{item.after}\n" for item in items)
            return Splice(self._top_of(node.lineno), rest.end(), LINE_END.sub("\n", lines))
        return Splice(*self.span(node), ", ".join(item.source for item in items))

    def fill(self, empty: ast.List | ast.Tuple, new: str) -> Splice:
        """Give an empty list its first item. A blank line sets it apart from any comments, which are not its own."""
        close, line = self.span(empty)[1] - 1, self._starts[(empty.end_lineno or 0) - 1]
        if self.text[line:close].strip():
            return Splice(close, close, new if isinstance(empty, ast.List) else f"{new},")
        gap = "\n" * (self._top_of(empty.end_lineno or 0) < line)
        return Splice(line, line, f"{gap}{self.text[line:close]}{_INDENT}{new},\n")

    def add_argument(self, call: ast.Call, new: str) -> Splice:
        last = call.keywords[-1]
        return self._replace(last, [self.item(last), _Item(new)])

    def add_list(self, call: ast.Call, key: str) -> Splice:
        """Add an argument that is an empty list. Where each argument has a line of its own, so will its items."""
        inside = ""
        if self._rest_of_own_line(call.keywords[-1]):
            inside = f"\n{self._lead_of(call.keywords[-1])}"
        return self.add_argument(call, f"{key} = [{inside}]")

    def _remove(self, node: _Node, staying: Sequence[_Node]) -> list[Splice]:
        """Take out an item's lines, or else the item and a comma."""
        start, end = self.span(node)
        if comma := _LATER_COMMA.match(self.text, end):
            return [Splice(start, end), Splice(comma.end() - 1, comma.end())]
        if self._rest_of_own_line(node):
            return [self._replace(node, ())]
        if comma := _COMMA.match(self.text, end):
            end = comma.end()
            if LINE_END.match(self.text, end):
                start = len(self.text[:start].rstrip(" \t"))
        elif staying and "#" not in self.text[self.span(staying[-1])[1] : start]:  # It is the last, so the comma leads.
            start = self.span(staying[-1])[1]
        return [Splice(start, end)]

    def _offset(self, line: int, column: int) -> int:
        """Find a position that the parser gives, whose columns count bytes of UTF-8."""
        start = self._starts[line - 1]
        return start + len(self.text[start : start + column].encode()[:column].decode(errors="ignore"))

    def _lead_of(self, node: _Node) -> str:
        return self.text[self._starts[node.lineno - 1] : self.span(node)[0]]

    def _top_of(self, line: int) -> int:
        """Find where the comments right above a line start. Without any, that is the line's own start."""
        while line > 1 and _OWN_COMMENT.match(self.text, self._starts[line - 2]):
            line -= 1
        return self._starts[line - 1]

    def _rest_of_own_line(self, node: _Node) -> re.Match[str] | None:
        end = self.span(node)[1]
        if self._lead_of(node).strip() or _LATER_COMMA.match(self.text, end):
            return None
        return _REST_OF_LINE.match(self.text, end)


_source_of = functools.lru_cache(maxsize=8)(_Source)


class RuleEditor:
    """Holds the edited files of the workspace that `read` reads. The rule is found from the file at `path`."""

    def __init__(self, path: str, read: Read) -> None:
        self.path = path
        self._read_original = functools.cache(read)
        self.files: dict[str, bytes] = {}
        self._reread()

    def read(self, path: str) -> bytes | None:
        return self.files[path] if path in self.files else self._read_original(path)

    def calls(self) -> list[Call]:
        """List the rule, and then the others of the workspace that are given the same revision.

        A project that is moving to Bzlmod pins XLA twice, and some fetch TSL from XLA's archive.
        """
        return [self.pin.call, *filter(self._has_revision, self._other_calls())]

    def other_pins(self) -> list[Pin]:
        """List the workspace's other rules that fetch XLA, at any revision, as far as they can be read."""
        pins = []
        for call in filter(fetches_xla, self._other_calls()):
            with contextlib.suppress(BadInput):
                pins.append(pin_of(call, self._workspace))
        return pins

    def move_pin(self, commit: str) -> bool:
        """Put `commit` wherever the pin is written, as short as it is written there. Return whether that worked."""
        old = self.pin.revision

        def moved(text: str) -> str:
            return HASH.sub(lambda found: commit[: len(found[0])] if same_hash(old, found[0]) else found[0], text)

        def edit() -> bool:
            self._replace_in(self.calls(), _PIN_ARGUMENTS, moved)
            is_whole = all(moved(text) == text for text in self.pin.call.texts(*_PIN_ARGUMENTS))
            return is_whole and bool(self.pin.revision) and commit.startswith(self.pin.revision)

        return bool(HASH.fullmatch(old)) and self._attempt(edit)

    def set_checksum(self, index: int, key: str, digest: bytes) -> bool:
        """Set the argument `key` of the rule at `index` of `calls()`. Return whether that worked."""
        call, new = self.calls()[index], spell(digest, key)

        def edit() -> bool:
            self._replace_in([call], [key], lambda old: f"{old[-1]}{new}{old[-1]}")
            return self.calls()[index].texts(key) == [new]

        # In a registry's JSON the old text is searched for, and an empty one would be found elsewhere too.
        is_plain = len(literals_in(call.named[key])) == 1 if call.node else bool(call.named[key])
        return is_plain and self._attempt(edit)

    def set_patches(self, wanted: Sequence[str], strip: int) -> bool:
        """Make the rule list these paths, and make the same changes to its namesakes that fetch the same revision.

        A rule that had neither patches nor a strip level gets `strip`. Return whether the rule itself was edited.
        """
        main = self.pin
        if not main.call.node:
            return self._attempt(lambda: self._set_registry_patches(wanted, strip))
        if list(main.patches) == list(wanted):
            return True
        for index, call in enumerate(self.calls()):
            edit = functools.partial(self._edit_list, index, main.patches, wanted, strip)
            if call.name == main.call.name and not self._attempt(edit) and not index:
                return False
        return True

    def _reread(self) -> None:
        self._workspace = BazelWorkspace(self.read)
        self.pin = find_pin(self._workspace, self.path)

    def _has_revision(self, call: Call) -> bool:
        return bool(self.pin.revision and call.name) and self.pin.revision in " ".join(call.texts(*call.named))

    def _other_calls(self) -> list[Call]:
        calls = (call for path in self._files_with_rules for call in self._workspace.source(path).calls)
        return [call for call in calls if call is not self.pin.call]

    @functools.cached_property
    def _files_with_rules(self) -> list[str]:
        """Search all that Bazel would load, once: a large project has hundreds of files."""
        paths = []
        for source in self._workspace.sources_from(self.path, *ROOT_FILES):
            if any(fetches_xla(call) or self._has_revision(call) for call in source.calls):
                paths.append(source.path)
        return paths

    def _attempt(self, edit: Callable[[], bool]) -> bool:
        before = dict(self.files)
        with contextlib.suppress(BadInput, _NotEditable):
            if edit():
                return True
        self.files = before
        self._reread()
        return False

    def _text(self, path: str) -> _Source:
        return _source_of(self.read(path) or b"")

    def _splice(self, path: str, splice: Splice) -> None:
        self.files[path] = spliced(self.read(path) or b"", [splice])
        self._reread()

    def _replace_in(self, calls: Iterable[Call], keys: Sequence[str], change: Callable[[str], str]) -> None:
        """Change the source of every literal that these arguments of these calls were made from."""
        splices = defaultdict(list)
        for call in calls:
            spans = [(path, self._text(path).span(node)) for path, node in literals_in(call.texts(*keys))]
            if not call.node:
                pattern = "|".join(re.escape(json.dumps(text)) for text in call.texts(*keys))
                spans = [(call.path, found.span()) for found in re.finditer(pattern, self._text(call.path).text)]
            for path, (start, end) in spans:
                old = self._text(path).text[start:end]
                if change(old) != old:
                    splices[path].append(Splice(start, end, change(old).replace("\r\n", "\n")))
        for path, planned in splices.items():
            self.files[path] = spliced(self.read(path) or b"", planned)
        self._reread()  # Only now, since two rules may disagree until every file is edited.

    def _pin_at(self, index: int) -> Pin:
        return pin_of(self.calls()[index], self._workspace)

    def _edit_list(self, index: int, before: Sequence[str], after: Sequence[str], strip: int) -> bool:
        """Do to a rule's list what turned `before` into `after`."""
        wanted = merged(self._pin_at(index).patches, before, after)
        if wanted and not self._pin_at(index).patches:
            self._start_list(index, self._label_for(wanted[0], {}), strip)
        pin = self._pin_at(index)
        labels = labels_of(pin.call)
        known, new = dict(zip(pin.patches, labels, strict=True)), {}
        for position, paths in replacements(pin.patches, wanted).items():
            arriving = (known.get(path) or self._label_for(path, known) for path in paths)
            new[_place_of(labels[position])] = [self._item(label, labels[position]) for label in arriving]
        self.files |= with_items(new, self.read)
        self._reread()
        return list(self._pin_at(index).patches) == wanted

    def _item(self, label: str, neighbour: str) -> _Item:
        """Write an item in its neighbour's style, such as `Label(FOLDER + "a")`. One that moves keeps its comments."""
        item = _Item(json.dumps(label, ensure_ascii=False))
        if isinstance(label, Text):
            text, node = self._node_of(label)
            if label is neighbour:
                return text.item(node)
            item = text.item(node)._replace(source=item.source)
        text, node = self._node_of(neighbour)
        for _, literal in reversed(literals_in(neighbour)):
            before, found, after = neighbour.rpartition(str(literal.value) or "\0")
            value = label.removeprefix(before).removesuffix(after)
            if found and before + value + after == label and literal in ast.walk(node):
                return item._replace(source=text.with_literal(node, literal, value))
        return item

    def _node_of(self, label: str) -> tuple[_Source, ast.expr]:
        (path, brackets), position = _place_of(label)
        return self._text(path), brackets.elts[position]

    def _start_list(self, index: int, label: str, strip: int) -> None:
        """Give a rule its first patch, and a strip level if it has none."""
        call = self.calls()[index]
        if call.node and call.named.keys().isdisjoint(LIST_KEYS):
            key = "patch_file" if strips_prefixes(call) else "patches"
            self._splice(call.path, self._text(call.path).add_list(call.node, key))
            call = self.calls()[index]
        given = call.named.get("patches", call.named.get("patch_file"))
        if not isinstance(given, ListValue) or not given.brackets or given.brackets[-1].node.elts:
            raise _NotEditable
        path, brackets = given.brackets[-1]
        self._splice(path, self._text(path).fill(brackets, json.dumps(label, ensure_ascii=False)))
        call = self.calls()[index]
        if call.node and strip and not sets_strip(call):
            self._splice(call.path, self._text(call.path).add_argument(call.node, strip_argument(call, strip)))

    def _label_for(self, path: str, labels: Mapping[str, str]) -> str:
        """Spell a label as the others in its folder are. A folder that is in no package is made one."""
        folder, name = posixpath.split(path)
        for other, label in labels.items():
            other_folder, other_name = posixpath.split(other)
            if other_folder == folder and label.endswith(other_name):
                return label.removesuffix(other_name) + name
        if found := label_of_file(path, lambda build: self.read(build) is not None):
            return f"//{found.package}:{found.name}"
        self.files[posixpath.join(folder, "BUILD")] = b""
        return f"//{folder}:{name}"

    def _set_registry_patches(self, wanted: Sequence[str], strip: int) -> bool:
        """Write the `patches` of a registry's description, which gives the checksum of each. Its indent stays."""
        path = self.pin.call.path
        folder, text = posixpath.join(posixpath.dirname(path), "patches"), self._text(path).text.rstrip()
        listed = {}
        for patch in wanted:
            digest = hashlib.sha256(self.read(patch) or b"").digest()
            listed[posixpath.relpath(patch, folder)] = spell(digest, "integrity")
        module = json.loads(text)
        if list(module.get("patches", {}).items()) != list(listed.items()):
            module["patches"] = listed
            if not self.pin.patches:
                module.setdefault("patch_strip", strip)
            indent = re.search(r"\n([ \t]*)", text)
            new = json.dumps(module, indent=indent[1] if indent else None, ensure_ascii=False)
            self._splice(path, Splice(0, len(text), new))
        return self.pin.patches == tuple(wanted) and not any(name.startswith("../") for name in listed)


def same_hash(one: str, other: str) -> bool:
    """Tell whether two hashes are the same, if either may be abbreviated."""
    return one.startswith(other) or other.startswith(one)


def sets_strip(call: Call) -> bool:
    return strips_prefixes(call) or "patch_args" in call.named or "patch_strip" in call.named


def strip_argument(call: Call, strip: int) -> str:
    """Write the argument that gives this kind of rule a strip level."""
    if call.function.endswith("_override") or not call.node:
        return f"patch_strip = {strip}"
    return f'patch_args = ["-p{strip}"]'


def merged(listed: Iterable[_T], before: Iterable[_T], after: Iterable[_T]) -> list[_T]:
    """Make to `listed` the removals, moves and additions that turn `before` into `after`. Nothing comes twice."""
    old, new, present = dict.fromkeys(before), dict.fromkeys(after), dict.fromkeys(listed)
    kept = [item for item in present if item in new or item not in old]
    if is_reordered(old, new):
        in_order = (item for item in new if item in present)
        kept = [next(in_order) if item in new else item for item in kept]
    leading, waiting = {}, list[_T]()  # An addition goes in front of the next item that is there.
    for item in new:
        if item in present:
            leading[item], waiting = waiting, []
        elif item not in old:
            waiting.append(item)
    return [each for item in kept for each in (*leading.get(item, ()), item)] + waiting


def is_reordered(one: Collection[object], other: Collection[object]) -> bool:
    """Tell whether the items that both have stand in different orders."""
    common = {*one} & {*other}
    return [item for item in one if item in common] != [item for item in other if item in common]


def replacements(old: Sequence[str], new: Sequence[str]) -> dict[int, list[str]]:
    """Turn `old`, which is not empty, into `new`: say which items come to stand at each position that changes.

    As few as possible move, and the others follow their predecessors.
    """
    common = {*old} & {*new}  # Leaving out the rest first keeps this linear.
    one, other = ([item for item in items if item in common] for items in (old, new))
    blocks = difflib.SequenceMatcher(None, one, other, autojunk=False).get_matching_blocks()
    staying = {item for start, _, size in blocks for item in one[start : start + size]}
    positions = {item: position for position, item in enumerate(old) if item in staying}
    places, position = [list[str]() for _ in old], 0
    for item in new:
        position = positions.get(item, position)
        places[position].append(item)
    return {position: items for position, items in enumerate(places) if items != [old[position]]}


def _place_of(label: str) -> tuple[Brackets, int]:
    if not isinstance(label, Text) or not label.item_of:
        raise _NotEditable
    return label.item_of


def with_items(new: Mapping[tuple[Brackets, int], Sequence[_Item]], read: Read) -> dict[str, bytes]:
    """Put some items, or none, at each of these places in lists. Return the files that change."""
    lists = defaultdict[Brackets, dict[int, Sequence[_Item]]](dict)
    for (brackets, position), items in new.items():
        lists[brackets][position] = items
    splices = defaultdict[str, list[Splice]](list)
    for (path, node), by_position in lists.items():
        splices[path] += _source_of(read(path) or b"").edit_list(node, by_position)
    return {path: spliced(read(path) or b"", planned) for path, planned in splices.items()}
