"""The one table of the manifest's keys. It gives both the checks of each value and the JSON Schema for editors.

What needs more than one entry or the disk, such as a duplicate name or a missing file, is checked in load.py.
"""

import os
import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from xlapatch.errors import BadInput
from xlapatch.manifest import schema
from xlapatch.manifest.fields import Fields
from xlapatch.manifest.nodes import Scalar

NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9._+-]{0,199}"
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
    unless: str = ""
    """Another key, which lifts that requirement."""


def read_keys(fields: Fields, table: dict[str, Key]) -> dict[str, Any]:
    """Check a mapping and return the values that it gives. A required one that is absent or wrong is empty."""
    required = {name: key for name, key in table.items() if key.example}
    for name, key in required.items():
        if not (key.unless and table[key.unless].read(fields, key.unless)):
            fields.require(name, key.example)
    values = {name: value for name, key in table.items() if (value := key.read(fields, name)) is not None}
    return {name: "" for name, key in required.items() if not key.unless} | values


def json_schema() -> dict[str, Any]:
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "xlapatch manifest", **_object(MANIFEST)}


def _object(table: dict[str, Key]) -> dict[str, Any]:
    required = [name for name, key in table.items() if key.example and not key.unless]
    result: dict[str, Any] = {
        "type": "object" if required else ["object", "null"],
        "properties": {name: key.json for name, key in table.items()},
        "required": required,
        "additionalProperties": False,
    }
    for name, key in table.items():
        if key.unless:
            result["anyOf"] = [{"required": [name]}, {"required": [key.unless]}]
    return result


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
        is_path = url and ":" not in url.partition("/")[0]  # git's own rule
        return os.path.abspath(os.path.join(os.path.dirname(fields.source), url)) if url and is_path else url

    return _text(description, default=default)._replace(read=read)


def _section(kind: Callable[..., object], example: str = "", **table: Key) -> Key:
    def read(fields: Fields, name: str) -> object:
        section = fields.child(name, table)
        return kind(**read_keys(section, table)) if section else None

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
    commit = re.search(r"\b[0-9a-f]{7,40}\b", node.text)
    return schema.Retired(commit[0] if commit else None, node.text.strip())


_RETIRED = _section(
    schema.Retired, commit=_text("The upstream commit that made it needless.", _REVISION), reason=_text("Why.")
)
ENTRY = {
    "name": _text("Unique, whatever the case.", _NAME, "NAME", pattern=f"^{NAME_PATTERN}$"),
    "reason": _text("Why the patch exists.", example="WHY THE PATCH EXISTS"),
    "file": _text("The patch file, relative to the manifest.", _PATH, "patches/NAME.patch")._replace(unless="retired"),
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
MANIFEST = {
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
    "patches": _key(Fields.node, "In the order in which they apply.", type=["array", "null"], items=_object(ENTRY)),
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
