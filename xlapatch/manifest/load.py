"""Finds a manifest, reads it, and reports everything that is wrong with it."""

import dataclasses
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path

from xlapatch.errors import BadInput, Problem, did_you_mean
from xlapatch.manifest import nodes, schema
from xlapatch.manifest.fields import Fields
from xlapatch.manifest.schema import Entry, Jax, Manifest, Retired, Xla
from xlapatch.manifest.sections import read_check, read_run
from xlapatch.manifest.selection import ordering_problems
from xlapatch.system import limits

_INIT_HINT = "Run `xlapatch init` to start one, or `xlapatch init --alpa` for Alpa's series; or pass --manifest FILE."
TOP_KEYS = ("version", "xla", "jax", "patches", "tests", "profiles", "check", "run")
ENTRY_KEYS = tuple(field.name for field in dataclasses.fields(Entry) if field.name != "line")
NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9._+-]{0,199}"
_PROBE = r"[a-z0-9-]+|[^\0\n]+\.py:\w+"
_REVISION = r"[^-\s\0][^\s\0]*"
_URL = r"[^-\0][^\n\0]*"


def find_manifest(given: Path | None, prepare: Callable[[Path], None] = lambda folder: None) -> Path:
    """`given`, or the nearest manifest at or above the current folder.

    `prepare` is called on each folder first, since an interrupted command may have moved its manifest aside.
    """
    if given:
        path = given / schema.FILE_NAME if given.is_dir() else given
        prepare(path.parent)
        if not path.is_file():
            raise BadInput(f"there is no manifest at {path}", _INIT_HINT)
        return path
    here = Path.cwd()
    for folder in (here, *here.parents):
        prepare(folder)
        if (folder / schema.FILE_NAME).is_file():
            return Path(os.path.relpath(folder / schema.FILE_NAME))
    raise BadInput(f"there is no {schema.FILE_NAME} in {here} or above it", _INIT_HINT)


def load_manifest(path: Path) -> Manifest:
    with path.open("rb") as stream:
        return parse_manifest(stream.read(limits.MANIFEST_BYTES + 1), path)


def parse_manifest(raw: bytes, path: Path, coming: Collection[str] = ()) -> Manifest:
    """`coming` are patch files that are about to be written."""
    source = str(path)
    if len(raw) > limits.MANIFEST_BYTES:
        message = f"is larger than the limit of {limits.MANIFEST_BYTES // limits.MIB} MiB"
        raise BadInput(message, "Check that this is the file that you meant.", source)
    root = nodes.parse(nodes.decode(raw, source), source)
    if root is None:
        raise BadInput("the manifest is empty", "Delete it, and run `xlapatch init`.", f"{source}:1")

    problems: list[Problem] = []
    top = Fields(root, "the manifest", TOP_KEYS, source, problems)
    _check_version(top, source)
    xla, jax = _read_xla(top, path.parent), _read_jax(top, path.parent)
    entries, tests, profiles = _read_entries(top, path, problems, coming), top.texts("tests"), top.texts("profiles")
    manifest = Manifest(path, raw, xla, jax, entries, tests, profiles, read_check(top), read_run(top))
    if not problems:  # An entry that could not be read would make its name look unknown.
        problems += ordering_problems(manifest)
    BadInput.raise_for(sorted(dict.fromkeys(problems), key=lambda problem: int(problem.where.rpartition(":")[2])))
    return manifest


def _check_version(top: Fields, source: str) -> None:
    top.require("version", str(schema.VERSION))
    version = top.text("version")
    if version and re.fullmatch("[0-9]{1,9}", version) and int(version) > schema.VERSION:
        # Raised alone: the keys of a newer format are not mistakes.
        message = f"format version {version} is newer than this xlapatch reads (version {schema.VERSION})"
        raise BadInput(message, "Upgrade xlapatch.", f"{source}:{top.line_of('version')}")
    if version:
        top.matching("version", str(schema.VERSION), f"Write `version: {schema.VERSION}`.")


def _revision(fields: Fields, key: str) -> str | None:
    return fields.matching(key, _REVISION, "Give a commit, a tag or a branch. None starts with `-` or holds a space.")


def _url(fields: Fields, folder: Path) -> str | None:
    url = fields.matching("url", _URL, "Give a URL or a path that `git clone` takes. None starts with `-`.")
    is_path = url and ":" not in url.partition("/")[0]  # git's own rule
    return os.path.abspath(folder / url) if url and is_path else url


def _read_xla(top: Fields, folder: Path) -> Xla:
    top.require("xla", "{base: COMMIT}")
    fields = top.child("xla", ("url", "base", "track"))
    if not fields:
        return Xla("")
    fields.require("base", "COMMIT")
    return Xla(
        _revision(fields, "base") or "",
        _url(fields, folder) or schema.XLA_URL,
        _revision(fields, "track") or schema.TRACK,
    )


def _read_jax(top: Fields, folder: Path) -> Jax:
    fields = top.child("jax", ("url", "ref"))
    return Jax(_url(fields, folder) or schema.JAX_URL, _revision(fields, "ref")) if fields else Jax()


def _read_entries(top: Fields, path: Path, problems: list[Problem], coming: Collection[str]) -> tuple[Entry, ...]:
    node = top.node("patches")
    if node is None:
        return ()
    if not isinstance(node, nodes.Items):
        top.complain(node.line, "'patches' must be a list", "Start each entry with `- name: NAME`.")
        return ()
    if len(node.items) > limits.SERIES_LENGTH:
        message = f"the series is longer than the limit of {limits.SERIES_LENGTH:,} patches"
        raise BadInput(message, "Fold related patches together.", f"{path}:{node.line}")

    entries = []
    first_lines: dict[tuple[str, str], int] = {}
    for item in node.items:
        fields = Fields(item, "this patch", ENTRY_KEYS, str(path), problems)
        entry = _read_entry(fields, path.parent, coming)
        # Names become file names, which some file systems compare without case.
        for key, value in (("name", entry.name.lower()), ("file", entry.file and os.path.normpath(entry.file))):
            if value and (key, value) in first_lines:
                hint = f"The entry at line {first_lines[key, value]} has it too. Change one of them."
                fields.complain(fields.line_of(key), f"duplicate {key} '{getattr(entry, key)}'", hint)
            elif value:
                first_lines[key, value] = entry.line
        entries.append(entry)
    return tuple(entries)


def _read_entry(fields: Fields, folder: Path, coming: Collection[str]) -> Entry:
    retired = _read_retired(fields)
    fields.require("name", "NAME")
    fields.require("reason", "WHY THE PATCH EXISTS")
    if not retired:
        fields.require("file", "patches/NAME.patch")
    file = fields.matching("file", r"[^\0]+", "Give a path relative to the manifest.")
    if file and not retired and file not in coming and not os.path.isfile(folder / file):
        siblings = os.listdir((folder / file).parent) if os.path.isdir((folder / file).parent) else []
        choices = [os.path.join(os.path.dirname(file), name) for name in siblings]
        hint = did_you_mean(file, choices, "Give a path relative to the manifest, with `/` between folders.")
        fields.complain(fields.line_of("file"), f"the patch file {file} does not exist", hint)
    return Entry(
        name=fields.matching("name", NAME_PATTERN, "Use letters, digits and . _ + -, and start with a letter or digit.")
        or "",
        reason=fields.text("reason") or "",
        line=fields.line,
        file=file,
        kind=fields.choice("kind", schema.KINDS),
        strip=fields.number("strip"),
        enabled=fields.flag("enabled", default=True),
        requires=fields.texts("requires"),
        conflicts=fields.texts("conflicts"),
        caveat=fields.text("caveat"),
        alternative=fields.text("alternative"),
        upstream=fields.text("upstream"),
        probe=fields.matching("probe", _PROBE, "Give a shipped probe's name, or FILE.py:FUNCTION."),
        pass_test=fields.matching("pass_test", r"[^\0]+", "Give a path relative to the manifest."),
        base=_revision(fields, "base"),
        retired=retired,
    )


def _read_retired(fields: Fields) -> Retired | None:
    node = fields.node("retired")
    if isinstance(node, nodes.Scalar):
        if node.text.lower() in ("false", "no", "off"):
            return None
        commit = re.search(r"\b[0-9a-f]{7,40}\b", node.text)
        return Retired(commit[0] if commit else None, node.text.strip())
    retired = fields.child("retired", ("commit", "reason"))
    return Retired(_revision(retired, "commit"), retired.text("reason")) if retired else None
