"""Finds a manifest, reads it, and reports everything that is wrong with it."""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path

from xlapatch.errors import BadInput, Problem, did_you_mean
from xlapatch.manifest import keys, nodes, schema
from xlapatch.manifest.fields import Fields
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.manifest.selection import ordering_problems
from xlapatch.system import limits
from xlapatch.system.text import decode

_INIT_HINT = "Run `xlapatch init` to start one, or `xlapatch init --alpa` for Alpa's series; or pass --manifest FILE."
_USUAL_START = re.compile(r"^xla:.*\n(?:(?:[ #].*|\r?)\n)*? +base:", re.MULTILINE)
TOP_KEYS, ENTRY_KEYS = tuple(keys.MANIFEST), tuple(keys.ENTRY)


def find_manifest(given: Path | None, prepare: Callable[[Path], None] = lambda folder: None) -> Path:
    """Return `given`, or the nearest manifest at or above the current folder.

    `prepare` is called on each folder first, since an interrupted command may have moved its manifest aside.
    """
    if given and not given.is_dir():
        prepare(given.parent)
        if not given.is_file():
            raise BadInput(f"there is no manifest at {given}", _INIT_HINT)
        return given
    here, passed = Path.cwd(), []
    for folder in [given] if given else (here, *here.parents):
        prepare(folder)
        for path in (folder / schema.FILE_NAME, folder / schema.OTHER_FILE_NAME):
            if is_foreign(path):
                passed.append(os.path.relpath(path))
            elif path.is_file():
                return path if given else Path(os.path.relpath(path))
    message = f"no manifest at {given / schema.FILE_NAME}" if given else f"no {schema.FILE_NAME} in {here} or above it"
    if passed:
        message = f"no manifest of xlapatch's here: {passed[0]} has other keys, so it is taken for another tool's"
    raise BadInput(f"there is {message}", _INIT_HINT)


def is_foreign(path: Path) -> bool:
    """Tell whether `path` is another tool's file. One that is empty, damaged or misspelt may be ours, and is not."""
    if not path.is_file() or path.stat().st_size > limits.MANIFEST_BYTES:
        return False
    text = decode(path.read_bytes(), "replace")
    if _USUAL_START.search(text):  # This spares nearly every command a second parse.
        return False
    try:
        root = nodes.parse(text, str(path))
    except BadInput:  # Kubernetes puts several documents in a file, and Helm templates.
        names = set(re.findall(r"^([\w.-]+):", text, re.MULTILINE))
        return ("\n---" in text or "{{" in text) and bool(names) and names.isdisjoint(TOP_KEYS)
    if not isinstance(root, nodes.Pairs):
        return isinstance(root, nodes.Items) and "patch" not in text.lower()
    values = {key.text: value for key, value in root.pairs if isinstance(key, nodes.Scalar)}
    xla = values.get("xla")
    has_base = isinstance(xla, nodes.Pairs) and any(getattr(key, "text", "") == "base" for key, _ in xla.pairs)
    own = sum(key in TOP_KEYS for key in values)
    return not has_base and not isinstance(values.get("patches"), nodes.Items) and own * 2 < len(values)


def load_manifest(path: Path, *, needs_files: bool = True) -> Manifest:
    with path.open("rb") as stream:
        return parse_manifest(stream.read(limits.MANIFEST_BYTES + 1), path, () if needs_files else None)


def parse_manifest(raw: bytes, path: Path, coming: Collection[str] | None = ()) -> Manifest:
    """Read and check a manifest's bytes. `coming` are patch files that need not exist yet, and None means all."""
    source = str(path)
    if len(raw) > limits.MANIFEST_BYTES:
        message = f"is larger than the limit of {limits.MANIFEST_BYTES // limits.MIB} MiB"
        raise BadInput(message, "Check that this is the file that you meant.", source)
    root = nodes.read(raw, source)
    if root is None:
        raise BadInput("the manifest is empty", "Delete it, and run `xlapatch init`.", f"{source}:1")

    problems: list[Problem] = []
    top = Fields(root, "the manifest", TOP_KEYS, source, problems)
    values = keys.read_keys(top, keys.MANIFEST)
    del values["version"]
    values["patches"] = _read_entries(top, path.parent, getattr(values.get("xla"), "rule", None), coming)
    manifest = Manifest(path, raw, **values)
    if not problems:  # An entry that could not be read would make its name look unknown.
        problems += ordering_problems(manifest)
    BadInput.raise_for(sorted(dict.fromkeys(problems), key=lambda problem: int(problem.where.rpartition(":")[2])))
    return manifest


def _read_entries(top: Fields, folder: Path, rule: str | None, coming: Collection[str] | None) -> tuple[Entry, ...]:
    node = top.node("patches")
    if node is None:
        return ()
    if not isinstance(node, nodes.Items):
        top.complain(node.line, "'patches' must be a list", "Start each entry with `- name: NAME`.")
        return ()
    if len(node.items) > limits.SERIES_LENGTH:
        message = f"the series is longer than the limit of {limits.SERIES_LENGTH:,} patches"
        raise BadInput(message, "Fold related patches together.", f"{top.source}:{node.line}")

    entries = []
    first_lines: dict[tuple[str, str], int] = {}
    for item in node.items:
        fields = top.within(item, "this patch", ENTRY_KEYS)
        entry = Entry(line=fields.line, **keys.read_keys(fields, keys.ENTRY))
        if entry.file and not entry.retired and coming is not None and entry.file not in coming:
            _require_file(fields, folder, entry.file, rule)
        # Names become file names, which some file systems compare without case.
        for key, value in (("name", entry.name.lower()), ("file", entry.file and os.path.normpath(entry.file))):
            if value and (key, value) in first_lines:
                hint = f"The entry at line {first_lines[key, value]} has it too. Change one of them."
                fields.complain(fields.line_of(key), f"duplicate {key} '{getattr(entry, key)}'", hint)
            elif value:
                first_lines[key, value] = entry.line
        entries.append(entry)
    return tuple(entries)


def _require_file(fields: Fields, folder: Path, file: str, rule: str | None) -> None:
    if not os.path.isfile(folder / file):
        siblings = os.listdir((folder / file).parent) if os.path.isdir((folder / file).parent) else []
        choices = [os.path.join(os.path.dirname(file), name) for name in siblings]
        hint = did_you_mean(file, choices, "Give a path relative to the manifest, with `/` between folders.")
        if rule:
            hint += f"\nIf the patch was dropped from {rule}, import that file again."
        fields.complain(fields.line_of("file"), f"the patch file {file} does not exist", hint)
