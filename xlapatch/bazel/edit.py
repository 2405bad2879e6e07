"""Edits the rule that fetches XLA where its values are written: its pin, its checksum and its list of patches.

Nothing is written to disk. Each edit is read back, and one that did not have the intended effect is undone.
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
from typing import TypeVar

from xlapatch.bazel.checksums import spell
from xlapatch.bazel.pins import LIST_KEYS, Pin, fetches_xla, find_pin, labels_of, pin_of, strips_prefixes
from xlapatch.bazel.starlark import ROOT_FILES, BazelWorkspace, Brackets, Call, ListValue, Read, Text, literals_in
from xlapatch.bazel.syntax import Item, StarlarkText, removals, text_of
from xlapatch.errors import BadInput
from xlapatch.source.targets import label_of_file
from xlapatch.system.text import Splice, spliced

_T = TypeVar("_T")
_PIN_ARGUMENTS = ("urls", "url", "strip_prefix", "commit", "canonical_id")
HASH = re.compile(r"(?<![0-9A-Za-z])[0-9a-f]{7,40}(?![0-9A-Za-z])")
_JSON_PATCHES = re.compile(r'"patches"\s*:\s*\{(?P<lead>\s*)(?:[^{}]*[^{}\s])?(?P<trail>\s*)\}')


class _NotEditable(Exception):
    """A value is computed in a way that this module cannot undo."""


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

    def _text(self, path: str) -> StarlarkText:
        return text_of(self.read(path) or b"")

    def _splice(self, splices: Mapping[str, Iterable[Splice]]) -> None:
        for path, planned in splices.items():
            self.files[path] = spliced(self.read(path) or b"", planned)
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
        self._splice(splices)

    def _pin_at(self, index: int) -> Pin:
        return pin_of(self.calls()[index], self._workspace)

    def _edit_list(self, index: int, before: Sequence[str], after: Sequence[str], strip: int) -> bool:
        """Do to a rule's list what turned `before` into `after`. New items come first, and copy a neighbour's style."""
        wanted = merged(self._pin_at(index).patches, before, after)
        if wanted and not self._pin_at(index).patches:
            self._start_list(index, self._label_for(wanted[0], {}), strip)
        pin = self._pin_at(index)
        labels = labels_of(pin.call)
        positions = {path: position for position, path in enumerate(pin.patches)}
        staying = {positions[path] for path in _in_both_orders(positions, wanted)}
        arriving, gap = defaultdict(list), 0  # The paths to put into each gap between the old items.
        for path in wanted:
            if positions.get(path) in staying:
                gap = positions[path] + 1
            else:
                arriving[gap].append(path)
        self._insert(labels, dict(zip(pin.patches, labels, strict=True)), arriving)

        stays: list[bool] = []
        for position in range(len(labels) + 1):
            stays += [True] * len(arriving[position]) + [position in staying]
        labels = labels_of(self.calls()[index])
        gone = (_place_of(label) for label, is_kept in zip(labels, stays, strict=False) if not is_kept)
        self._splice(removals(gone, self.read))
        return list(self._pin_at(index).patches) == wanted

    def _insert(self, labels: Sequence[str], known: Mapping[str, str], arriving: Mapping[int, list[str]]) -> None:
        splices = defaultdict[str, list[Splice]](list)
        for gap, paths in arriving.items():
            neighbour = labels[max(gap - 1, 0)]
            (file, brackets), position = _place_of(neighbour)
            text, items = self._text(file), []
            for path in paths:
                label = known.get(path) or self._label_for(path, known)
                item = Item(_item_like(neighbour, brackets.elts[position], label, text))
                if path in known:  # It moves, and takes its comments along.
                    (old_file, old_brackets), old_position = _place_of(label)
                    item = self._text(old_file).item(old_brackets.elts[old_position])._replace(source=item.source)
                items.append(item)
            splices[file] += text.insert(brackets.elts, position + bool(gap), items)
        self._splice(splices)

    def _start_list(self, index: int, label: str, strip: int) -> None:
        """Give a rule its first patch, and a strip level if it has none."""
        call, item = self.calls()[index], json.dumps(label, ensure_ascii=False)
        given = [call.named[key] for key in LIST_KEYS if key in call.named]
        if given and isinstance(given[0], ListValue) and given[0].brackets and not given[0].brackets[-1].node.elts:
            path, brackets = given[0].brackets[-1]
            self._splice({path: self._text(path).fill(brackets, item)})
        elif call.node and not given:
            key = "patch_file" if strips_prefixes(call) else "patches"
            self._splice({call.path: self._text(call.path).add_list(call.node, key, item)})
        else:
            raise _NotEditable
        call = self.calls()[index]
        if call.node and strip and not sets_strip(call):
            self._splice({call.path: self._text(call.path).add_argument(call.node, strip_argument(call, strip))})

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
        """Write the `patches` of a registry's description, which gives the checksum of each."""
        path = self.pin.call.path
        folder, text = posixpath.join(posixpath.dirname(path), "patches"), self._text(path).text
        listed = {}
        for patch in wanted:
            digest = hashlib.sha256(self.read(patch) or b"").digest()
            listed[posixpath.relpath(patch, folder)] = spell(digest, "integrity")
        if list(json.loads(text).get("patches", {}).items()) == list(listed.items()):
            return True
        found, lead, trail = _JSON_PATCHES.search(text), "", ""
        if found and listed:
            lead, trail = (space.replace("\r\n", "\n") for space in found.groups())
        pairs = json.dumps(listed, separators=(f",{lead or ' '}", ": "))[1:-1]
        new = f'"patches": {{{lead}{pairs}{trail}}}'
        if not self.pin.patches and not sets_strip(self.pin.call):
            new += f', "patch_strip": {strip}'
        if found:
            self._splice({path: [Splice(*found.span(), new)]})
        else:
            end = len(text[: text.rindex("}")].rstrip())
            self._splice({path: [Splice(end, end, f", {new}")]})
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


def _in_both_orders(old: Mapping[str, int], new: Sequence[str]) -> list[str]:
    """Find the paths that need not move. Those of only one list are left out first, which keeps this linear."""
    common = old.keys() & new
    one, other = ([path for path in paths if path in common] for paths in (old, new))
    blocks = difflib.SequenceMatcher(None, one, other, autojunk=False).get_matching_blocks()
    return [path for start, _, size in blocks for path in one[start : start + size]]


def _place_of(label: str) -> tuple[Brackets, int]:
    if not isinstance(label, Text) or not label.item_of:
        raise _NotEditable
    return label.item_of


def _item_like(neighbour: str, item: ast.expr, label: str, text: StarlarkText) -> str:
    """Write an item that gives `label` as `item` gives `neighbour`, such as `Label(FOLDER + "a.patch")`."""
    inside = set(ast.walk(item))
    for _, literal in reversed(literals_in(neighbour)):
        before, found, after = neighbour.rpartition(str(literal.value) or "\0")
        if literal in inside and found and label.startswith(before) and label[len(before) :].endswith(after):
            return text.with_literal(item, literal, label.removeprefix(before).removesuffix(after))
    return json.dumps(label, ensure_ascii=False)
