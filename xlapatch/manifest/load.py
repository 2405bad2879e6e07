"""Finds a manifest, reads it and its patch files, and reports everything that is wrong with them.

One table of the keys gives both the checks of each value and the JSON Schema for editors.
"""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

from xlapatch.diffs.model import Patch
from xlapatch.diffs.paths import strip_paths
from xlapatch.diffs.read import read_patch
from xlapatch.diffs.unwrap import COMPRESSED_SUFFIXES
from xlapatch.errors import BadInput, Problem, did_you_mean
from xlapatch.manifest import nodes, schema
from xlapatch.manifest.nodes import Fields, Items, Pairs, Scalar, text_of
from xlapatch.manifest.schema import NAME_PATTERN, Entry, Manifest
from xlapatch.manifest.selection import ordering_problems
from xlapatch.system import limits
from xlapatch.system.text import decode

PATCH_SUFFIXES = tuple(kind + packed for kind in (".patch", ".diff", ".mbox") for packed in ("", *COMPRESSED_SUFFIXES))
_INIT_HINT = "Run `xlapatch init` to start one, or `xlapatch init --alpa` for Alpa's series; or pass --manifest FILE."
_USUAL_START = re.compile(r"^xla:.*\n(?:(?:[ #].*|\r?)\n)*? +base:", re.MULTILINE)
# A rule is the pattern that a text must match, and the hint for one that does not.
_NAME = NAME_PATTERN, "Use letters, digits and . _ + -, and start with a letter or digit."
_PATH = r"[^\0]+", "Give a path relative to the manifest."
_PROBE = r"[a-z0-9-]+|[^\0\n]+\.py:\w+", "Give a shipped probe's name, or FILE.py:FUNCTION."
_REVISION = r"[^-\s\0][^\s\0]*", "Give a commit, a tag or a branch. None starts with `-` or holds a space."
_URL = r"[^-\0][^\n\0]*", "Give a URL or a path that `git clone` takes. None starts with `-`."


class Key(NamedTuple):
    """How to read and check one key, and what the JSON Schema says of it."""

    read: Callable[[Fields, str], Any]
    json: dict[str, Any]
    example: str = ""
    """A key that has one is required, and the hint for its absence shows it."""


def _read_keys(fields: Fields, table: dict[str, Key]) -> dict[str, Any]:
    """Check a mapping and return the values that it gives. A required one that is absent or wrong is empty."""
    values = {}
    for name, key in table.items():
        if key.example:
            fields.require(name, key.example)
            values[name] = ""
        if (value := key.read(fields, name)) is not None:
            values[name] = value
    return values


def json_schema() -> dict[str, Any]:
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "xlapatch manifest", **_object(TOP_KEYS)}


def _object(table: dict[str, Key]) -> dict[str, Any]:
    required = [name for name, key in table.items() if key.example]
    return {
        "type": "object" if required else ["object", "null"],
        "properties": {name: key.json for name, key in table.items()},
        "required": required,
        "additionalProperties": False,
    }


def _key(read: Callable[[Fields, str], Any], description: str, example: str = "", **json: object) -> Key:
    return Key(read, {"description": description, **json}, example)


def _text(description: str, rule: tuple[str, ...] = (), example: str = "", **json: object) -> Key:
    types = ["string", "number", "null"]  # We read every value as text, but an editor may take a hash for a number.
    return _key(lambda fields, name: fields.text(name, *rule), description, example, type=types, **json)


def _texts(description: str) -> Key:
    return _key(Fields.texts, description, type=["array", "string", "null"], items={"type": ["string", "number"]})


def _choice(description: str, choices: Collection[str], *other_spellings: object) -> Key:
    return _key(lambda fields, name: fields.choice(name, choices), description, enum=[*choices, *other_spellings, None])


def _url(description: str, default: str) -> Key:
    def read(fields: Fields, name: str) -> str | None:
        url = fields.text(name, *_URL)
        if url and ":" not in url.partition("/")[0]:  # This is how git tells a path.
            return os.path.abspath(Path(fields.source).parent / url)
        return url

    return _text(description, default=default)._replace(read=read)


def _section(kind: Callable[..., object], example: str = "", **table: Key) -> Key:
    def read(fields: Fields, name: str) -> object:
        section = fields.child(name, table)
        return kind(**_read_keys(section, table)) if section else None

    return Key(read, _object(table), example)


def _read_version(fields: Fields, name: str) -> None:
    version = fields.text(name) or ""
    if re.fullmatch("[0-9]{1,9}", version) and int(version) > schema.VERSION:
        # Raised alone: the keys of a newer format are not mistakes.
        message = f"format version {version} is newer than this xlapatch reads (version {schema.VERSION})"
        raise BadInput(message, "Upgrade xlapatch.", f"{fields.source}:{fields.line_of(name)}")
    fields.text(name, str(schema.VERSION), f"Write `version: {schema.VERSION}`.")


def _read_retired(fields: Fields, name: str) -> object:
    node = fields.node(name)
    if not isinstance(node, Scalar):
        return _RETIRED.read(fields, name)
    if node.text.lower() in ("false", "no", "off"):
        return None
    commits = re.findall(r"\b[0-9a-f]{7,40}\b", node.text)
    return schema.Retired(next(iter(commits), None), node.text.strip())


_RETIRED = _section(
    schema.Retired, commit=_text("The upstream commit that made it needless.", _REVISION), reason=_text("Why.")
)
ENTRY_KEYS = {
    "name": _text("Unique, whatever the case.", _NAME, "NAME", pattern=f"^{NAME_PATTERN}$"),
    "reason": _text("Why the patch exists.", example="WHY THE PATCH EXISTS"),
    "file": _text("The patch file, relative to the manifest.", _PATH),
    "kind": _choice("For readers only.", schema.KINDS),
    "strip": _key(Fields.number, "Leading folders to drop, as in patch -p.", type=["integer", "string", "null"]),
    "enabled": _key(Fields.flag, "--enable turns a disabled patch on for one run.", type=["boolean", "string"]),
    "requires": _texts("Earlier patches that must be on with it."),
    "conflicts": _texts("Patches that must be off while it is on."),
    "caveat": _text("What it costs."),
    "alternative": _text("How to get the same effect from stock XLA."),
    "upstream": _text("A link to its pull request or commit."),
    "probe": _text("A shipped probe's name, or FILE.py:FUNCTION.", _PROBE),
    "pass_test": _text("The file of its pass test.", _PATH),
    "breaks": _texts("Patterns of the tests that it is meant to break: XLA's or the suite's."),
    "base": _text("The commit that this one patch is written against.", _REVISION),
    "retired": _key(_read_retired, "It no longer applies.", anyOf=[_RETIRED.json, {"type": ["string", "boolean"]}]),
}
_ENTRY = _object(ENTRY_KEYS) | {"anyOf": [{"required": ["file"]}, {"required": ["retired"]}]}
TOP_KEYS = {
    "version": _key(_read_version, "The format.", str(schema.VERSION), enum=[schema.VERSION, str(schema.VERSION)]),
    "xla": _section(
        schema.Xla,
        "{base: COMMIT}",
        url=_url("Where to clone and fetch from.", schema.XLA_URL),
        base=_text("The commit that the patches are written against.", _REVISION, "COMMIT"),
        track=_text("The branch that status compares with.", _REVISION, default=schema.TRACK),
        rule=_text("The Bazel file or quilt series that patches XLA for the project's own build.", _PATH),
    ),
    "jax": _section(
        schema.Jax, url=_url("Where to clone JAX from.", schema.JAX_URL), ref=_text("The JAX for the base.", _REVISION)
    ),
    "patches": _key(Fields.node, "In the order that they apply.", type=["array", "null"], items=_ENTRY),
    "strict": _key(Fields.flag, "Refuse a patch in which anything has to be forgiven.", type=["boolean", "string"]),
    "tests": _texts("Your own pytest files or folders."),
    "profiles": _texts("Shell files that set XLA_FLAGS."),
    "check": _section(schema.CheckSection, wheel=_text("A TensorFlow wheel: NAME==VERSION, or a file.")),
    "run": _section(
        schema.RunSection,
        profiler=_choice("The default of --profiler.", schema.PROFILERS, False),  # An editor reads `off` as false.
        cache_variables=_texts("Environment variables that change what is compiled."),
    ),
}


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
    message = f"no {schema.FILE_NAME} in {here} or above it"
    if passed:
        message = f"no manifest of xlapatch's here: {passed[0]} has other keys, so it is taken for another tool's"
    elif given:
        message = f"no manifest at {given / schema.FILE_NAME}"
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
    if not isinstance(root, Pairs):
        return isinstance(root, Items) and "patch" not in text.lower()
    xla = root.get("xla")
    if (isinstance(xla, Pairs) and xla.get("base")) or isinstance(root.get("patches"), Items):
        return False
    own = sum(text_of(key) in TOP_KEYS for key, _ in root.pairs)
    return own * 2 < len(root.pairs)


def load_manifest(path: Path, *, needs_files: bool = True) -> Manifest:
    with path.open("rb") as stream:
        return parse_manifest(stream.read(limits.MANIFEST_BYTES + 1), path, needs_files=needs_files)


def parse_manifest(raw: bytes, path: Path, *, needs_files: bool = False) -> Manifest:
    """Read and check a manifest's bytes. With `needs_files`, a patch file that does not exist is a mistake."""
    source = str(path)
    if len(raw) > limits.MANIFEST_BYTES:
        message = f"is larger than the limit of {limits.MANIFEST_BYTES // limits.MIB} MiB"
        raise BadInput(message, "Check that this is the file that you meant.", source)
    root = nodes.read(raw, source)
    if root is None:
        raise BadInput("the manifest is empty", "Delete it, and run `xlapatch init`.", f"{source}:1")

    problems: list[Problem] = []
    top = Fields(root, "the manifest", TOP_KEYS, source, problems)
    values = _read_keys(top, TOP_KEYS)
    del values["version"]
    values["patches"] = _read_entries(top, getattr(values["xla"], "rule", None), needs_files=needs_files)
    manifest = Manifest(path, raw, **values)
    if not problems:  # An entry that could not be read would make its name look unknown.
        problems += ordering_problems(manifest)
    BadInput.raise_for(sorted(dict.fromkeys(problems), key=lambda problem: int(problem.where.rpartition(":")[2])))
    return manifest


def _read_entries(top: Fields, rule: str | None, *, needs_files: bool) -> tuple[Entry, ...]:
    node = top.node("patches")
    if node is None:
        return ()
    if not isinstance(node, Items):
        top.complain(node.line, "'patches' must be a list", "Start each entry with `- name: NAME`.")
        return ()
    if len(node.items) > limits.SERIES_LENGTH:
        message = f"the series is longer than the limit of {limits.SERIES_LENGTH:,} patches"
        raise BadInput(message, "Fold related patches together.", f"{top.source}:{node.line}")

    entries = []
    first_lines: dict[tuple[str, str], int] = {}
    for item in node.items:
        fields = top.within(item, "this patch", ENTRY_KEYS)
        entry = Entry(line=fields.line, **_read_keys(fields, ENTRY_KEYS))
        if not entry.retired:
            fields.require("file", "patches/NAME.patch")
            if entry.file and needs_files:
                _require_file(fields, entry.file, rule)
        # Names become file names, which some file systems compare without case.
        for key, value in (("name", entry.name.lower()), ("file", entry.file and os.path.normpath(entry.file))):
            if value and (key, value) in first_lines:
                hint = f"The entry at line {first_lines[key, value]} has it too. Change one of them."
                fields.complain(fields.line_of(key), f"duplicate {key} '{getattr(entry, key)}'", hint)
            elif value:
                first_lines[key, value] = entry.line
        entries.append(entry)
    return tuple(entries)


def _require_file(fields: Fields, file: str, rule: str | None) -> None:
    path = Path(fields.source).parent / file
    if not os.path.isfile(path):
        choices = [os.path.join(os.path.dirname(file), other.name) for other in path.parent.glob("*")]
        hint = did_you_mean(file, choices, "Give a path relative to the manifest, with `/` between folders.")
        if rule:
            hint += f"\nIf the patch was dropped from {rule}, import that file again."
        fields.complain(fields.line_of("file"), f"the patch file {file} does not exist", hint)


def read_patches(manifest: Manifest, needed: Collection[str] = ()) -> dict[str, Patch]:
    """Read every patch that is not retired, by its name. One that cannot be read is an error only if it is `needed`."""
    patches, problems = {}, list[Problem]()
    for entry in manifest.patches:
        if entry.retired or not entry.file:
            continue
        path = manifest.folder / entry.file
        try:
            patch = read_patch(path, str(path), strict=manifest.strict)
            strip_paths(patch, entry.strip_for(patch))
            patches[entry.name] = patch
        except BadInput as error:
            if entry.name in needed:
                problems += error.problems
    BadInput.raise_for(problems)
    return patches


def has_git_prefixes(patch: Patch) -> bool:
    """Tell whether every old path starts with `a/`, and every new one with `b/`."""
    sides = [(file.old_path or "a/", file.new_path or "b/") for file in patch.files]
    return all(old.startswith("a/") and new.startswith("b/") for old, new in sides)
