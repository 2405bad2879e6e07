"""Edits the rule that fetches XLA where its values are written: its pin, its checksum and its list of patches.

Nothing is written to disk. Each edit is read back, and one that did not have the intended effect is undone.
"""

import ast
import difflib
import hashlib
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from xlapatch.bazel.checksums import spell
from xlapatch.bazel.files import BUILD_FILES, BazelWorkspace, Call, Read
from xlapatch.bazel.pins import CHECKSUM_KEYS, LIST_KEYS, Pin, fetches_of, find_pin, labels_of, patches_of, root_pins
from xlapatch.bazel.syntax import StarlarkText
from xlapatch.bazel.values import ListValue, Text, literals_in, texts_in
from xlapatch.errors import BadInput
from xlapatch.system.splice import Splice, spliced
from xlapatch.system.trees import parents

_PIN_ARGUMENTS = ("urls", "url", "strip_prefix", "commit", "canonical_id")
_HASH = re.compile(r"(?<![0-9A-Za-z])[0-9a-f]{7,40}(?![0-9A-Za-z])")
_JSON_PATCHES = re.compile(r'"patches"\s*:\s*\{(?P<lead>\s*)(?:[^{}]*[^{}\s])?(?P<trail>\s*)\}')


class _NotEditable(Exception):
    """A value is computed in a way that this module cannot undo."""


class RuleEditor:
    """Holds the edited files of the workspace that `read` reads. The rule is found from the file at `path`."""

    def __init__(self, path: str, read: Read) -> None:
        self.path = path
        self._read_original = read
        self.files: dict[str, bytes] = {}
        self._reread()

    def read(self, path: str) -> bytes | None:
        return self.files[path] if path in self.files else self._read_original(path)

    def calls(self) -> list[Call]:
        """List the rule, and then the others of the workspace that fetch the same commit."""
        others = fetches_of(self._workspace, self.pin, self.pin.revision) if self.pin.revision else []
        return [self.pin.call, *others]

    def other_pins(self) -> list[Pin]:
        """List the rules of the workspace's other root files that fetch XLA at another commit."""
        return [it for it in root_pins(self._workspace) if it.revision not in ("", self.pin.revision)]

    def move_pin(self, commit: str) -> bool:
        """Put `commit` wherever the pin is written, as short as it is written there. Return whether that worked."""
        old, calls = self.pin.revision, self.calls()

        def replaced(found: re.Match[str]) -> str:
            return commit[: len(found[0])] if old.startswith(found[0]) or found[0].startswith(old) else found[0]

        def edit() -> bool:
            values = [(call, call.named.get(key)) for call in calls for key in _PIN_ARGUMENTS]
            self._replace_in(values, lambda text: _HASH.sub(replaced, text))
            left = (text for key in _PIN_ARGUMENTS for text in texts_in(self.pin.call.named.get(key)))
            is_whole = all(_HASH.sub(replaced, text) == text for text in left)
            return is_whole and bool(self.pin.revision) and commit.startswith(self.pin.revision)

        return bool(_HASH.fullmatch(old)) and self._attempt(edit)

    def set_checksum(self, index: int, digest: bytes) -> bool:
        """Set the checksum of the rule at `index` of `calls()`. Return whether that worked."""

        def edit() -> bool:
            call = self.calls()[index]
            keys = [key for key in CHECKSUM_KEYS if key in call.named]
            for key in [key for key in keys if call.named[key]] or keys[:1]:
                call = self.calls()[index]
                self._set_text(call, key, spell(digest, key))
                if self.calls()[index].named[key] != spell(digest, key):
                    return False
            return bool(keys)

        return self._attempt(edit)

    def set_patches(self, wanted: Sequence[str], strip: int) -> bool:
        """Make the rule list these paths, and so each other rule of XLA that had the same list.

        A rule that had neither patches nor a strip level gets `strip`. Return whether that worked.
        """
        if not self.pin.call.node:
            return self._attempt(lambda: self._set_registry_patches(wanted, strip))
        old, name = self.pin.patches, _name(self.pin.call)
        for index, call in enumerate(self.calls()):
            if index and not (_name(call) == name and self._lists(call) == old):
                continue
            if not self._attempt(partial(self._set_list, index, wanted, strip)):
                return False
        return True

    def _reread(self) -> None:
        self._workspace = BazelWorkspace(self.read)
        self.pin: Pin = find_pin(self._workspace, self.path)

    def _attempt(self, edit: Callable[[], bool]) -> bool:
        before = dict(self.files)
        try:
            if edit():
                return True
        except (BadInput, _NotEditable):
            pass
        self.files = before
        self._reread()
        return False

    def _text_of(self, path: str) -> StarlarkText:
        return StarlarkText(self.read(path) or b"")

    def _splice(self, splices: dict[str, list[Splice]]) -> None:
        for path, planned in splices.items():
            self.files[path] = spliced(self.read(path) or b"", planned)
        self._reread()

    def _lists(self, call: Call) -> tuple[str, ...] | None:
        try:
            return patches_of(call, self._workspace)
        except BadInput:
            return None

    def _replace_in(self, values: Iterable[tuple[Call, object]], change: Callable[[str], str]) -> None:
        """Change the source of every literal that these arguments of these calls were made from."""
        splices = defaultdict(list)
        for call, value in values:
            spans = [(it.path, self._text_of(it.path).span(it.node)) for it in literals_in(value)]
            if not call.node:  # A registry's JSON.
                sources = (re.escape(json.dumps(it)) for it in texts_in(value))
                text = self._text_of(call.path).text
                spans = [(call.path, found.span()) for source in sources for found in re.finditer(source, text)]
            for path, (start, end) in spans:
                if (new := change(old := self._text_of(path).text[start:end])) != old:
                    splices[path].append(Splice(start, end, new.replace("\r\n", "\n")))
        self._splice(splices)

    def _set_text(self, call: Call, key: str, new: str) -> None:
        if call.node and len(literals_in(call.named[key])) != 1:
            raise _NotEditable
        if not call.node and not call.named[key]:  # Any other empty text of the JSON would match too.
            raise _NotEditable
        self._replace_in([(call, call.named[key])], lambda old: f"{old[-1]}{new}{old[-1]}")

    def _set_list(self, index: int, wanted: Sequence[str], strip: int) -> bool:
        """Edit one item at a time, and read the rule again after each."""
        call = self.calls()[index]
        old = list(patches_of(call, self._workspace))
        labels = dict(zip(old, labels_of(call), strict=True))
        blocks = difflib.SequenceMatcher(None, old, wanted, autojunk=False).get_matching_blocks()
        staying = {block.a + step for block in blocks for step in range(block.size)}
        settled = {block.b + step for block in blocks for step in range(block.size)}
        comments = {old[place]: self._remove(index, place) for place in range(len(old))[::-1] if place not in staying}
        for place, path in enumerate(wanted):
            if place not in settled:
                label = labels.get(path) or self._label_for(path, labels)
                self._insert(index, place, label, comments.get(path, ""))
        call = self.calls()[index]
        if call.node and wanted and strip and not old and not _sets_strip(call):
            is_override = call.function.endswith("_override")
            argument = f"patch_strip = {strip}" if is_override else f'patch_args = ["-p{strip}"]'
            self._splice({call.path: self._text_of(call.path).add_argument(call.node, argument)})
        return patches_of(self.calls()[index], self._workspace) == tuple(wanted)

    def _remove(self, index: int, place: int) -> str:
        """Take a patch out of the list, and return the comment that went with it."""
        label = labels_of(self.calls()[index])[place]
        if not isinstance(label, Text) or not label.item_of:
            raise _NotEditable
        (path, brackets), position = label.item_of
        text = self._text_of(path)
        splices = text.remove(brackets.elts, position)
        if isinstance(brackets, ast.Tuple) and len(brackets.elts) == 2:  # What is left must stay a tuple.
            other = text.source(brackets.elts[1 - position])
            if brackets.lineno == brackets.end_lineno:
                splices = [Splice(*text.span(brackets), f"({other},)")]
        self._splice({path: splices})
        return text.comment_after(brackets.elts[position])

    def _insert(self, index: int, place: int, label: str, comment: str) -> None:
        call = self.calls()[index]
        labels = labels_of(call)
        if not labels:
            self._start_list(call, json.dumps(label, ensure_ascii=False))
            return
        neighbour = labels[max(place - 1, 0)]
        if not isinstance(neighbour, Text) or not neighbour.item_of:
            raise _NotEditable
        (path, brackets), position = neighbour.item_of
        text = self._text_of(path)
        new = _item_like(neighbour, brackets.elts[position], label, text)
        self._splice({path: text.insert(brackets.elts, position + 1 if place else position, new, comment)})

    def _start_list(self, call: Call, item: str) -> None:
        given = next((call.named[key] for key in LIST_KEYS if key in call.named), None)
        if isinstance(given, ListValue) and given.brackets and not given.brackets[-1].node.elts:
            path, brackets = given.brackets[-1]
            self._splice({path: self._text_of(path).fill(brackets, item)})
        elif call.node and not any(key in call.named for key in LIST_KEYS):
            key = "patch_file" if call.function == "tf_http_archive" else "patches"
            self._splice({call.path: self._text_of(call.path).add_list(call.node, key, item)})
        else:
            raise _NotEditable

    def _label_for(self, path: str, labels: dict[str, str]) -> str:
        """Spell a label as the others in its folder are. A folder that is in no package is made one."""
        folder, name = posixpath.split(path)
        for other, label in labels.items():
            if posixpath.dirname(other) == folder and label.endswith(posixpath.basename(other)):
                return label.removesuffix(posixpath.basename(other)) + name
        for package in (*parents(path), ""):
            if any(self.read(posixpath.join(package, build)) is not None for build in BUILD_FILES):
                return f"//{package}:{posixpath.relpath(path, package or '.')}"
        self.files[posixpath.join(folder, BUILD_FILES[0])] = b""
        return f"//{folder}:{name}"

    def _set_registry_patches(self, wanted: Sequence[str], strip: int) -> bool:
        """Write the `patches` of a registry's description, which gives the checksum of each."""
        path = self.pin.call.path
        folder, text = posixpath.join(posixpath.dirname(path), "patches"), self._text_of(path).text
        digests = {posixpath.relpath(it, folder): hashlib.sha256(self.read(it) or b"").digest() for it in wanted}
        listed = {name: spell(digest, "integrity") for name, digest in digests.items()}
        if list(json.loads(text).get("patches", {}).items()) == list(listed.items()):
            return True
        found = _JSON_PATCHES.search(text)
        lead, trail = (found[it].replace("\r\n", "\n") if found else "" for it in ("lead", "trail"))
        pairs = f",{lead or ' '}".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in listed.items())
        new = f'"patches": {{{lead}{pairs}{trail}}}' if listed else '"patches": {}'
        if not self.pin.patches and not _sets_strip(self.pin.call):
            new += f', "patch_strip": {strip}'
        end = len(text[: text.rindex("}")].rstrip())
        self._splice({path: [Splice(*found.span(), new) if found else Splice(end, end, f", {new}")]})
        return self.pin.patches == tuple(wanted) and not any(name.startswith("../") for name in listed)


def _name(call: Call) -> object:
    return call.named.get("module_name", call.named.get("name"))


def _sets_strip(call: Call) -> bool:
    return call.function == "tf_http_archive" or any(
        it in call.named for it in ("patch_args", "patch_strip", "patch_file")
    )


def _item_like(neighbour: Text, item: ast.expr, label: str, text: StarlarkText) -> str:
    """Write an item that gives `label` as `item` gives `neighbour`, such as `Label(FOLDER + "a.patch")`."""
    (start, end), inside = text.span(item), set(ast.walk(item))
    for literal in (it.node for it in reversed(neighbour.literals) if it.node in inside):
        before, found, after = neighbour.rpartition(str(literal.value) or "\0")
        if found and label.startswith(before) and label[len(before) :].endswith(after):
            value = label[len(before) : len(label) - len(after)]
            first, last = text.span(literal)
            return text.text[start:first] + text.quoted(value, literal) + text.text[last:end]
    return json.dumps(label, ensure_ascii=False)
