"""Reads the flags of one file, by its kind, and finds the files of a folder that hold any."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml

from xlapatch.errors import BadInput, Problem
from xlapatch.flags import FILE_BYTES, UNKNOWN, VARIABLE
from xlapatch.flags.in_python import flags_in_notebook, flags_in_python, flags_in_starlark
from xlapatch.flags.profiles import SUFFIX, Profile, find_profile, listed_profiles, source_argument, syntax_error
from xlapatch.flags.shell_reader import MAY_SET_ANYTHING, NOT_FOLLOWED, ProfileReader
from xlapatch.flags.shell_syntax import UnparsedScript
from xlapatch.flags.written import (
    FLAG_START,
    SourceLines,
    WrittenFlags,
    WrittenText,
    flags_in_text,
    flags_in_value,
    is_libtpus,
    with_unknowns,
)
from xlapatch.manifest.schema import Manifest
from xlapatch.source.languages import Language
from xlapatch.system.limits import MIB
from xlapatch.system.text import decode

_Parser = Callable[[str, str], list[WrittenFlags]]
_NOTEBOOK = ".ipynb"
_NOTEBOOK_BYTES = 256 * MIB  # Most of a notebook is the pictures that it has drawn.
_SHELL = (SUFFIX, ".sh", ".bash", ".zsh", ".envrc", ".sub", ".sbatch", ".slurm", ".pbs")
_DOCKERFILE = re.compile(r"(^|\.)(docker|container)file($|[._-])", re.IGNORECASE)
_OTHER_TEXT = (".md", ".rst", ".txt", ".toml", ".ini", ".cfg", ".mk", "makefile")
_NOT_OURS = (".git", ".hg", "node_modules", "site-packages", "__pycache__", ".ipynb_checkpoints")
_HANDED_TO_LIBTPU = re.compile(rf"LIBTPU\w*=\S*\$\{{?{VARIABLE}")


@dataclass
class FlagSource:
    """What one file has to say of XLA's flags."""

    written: Sequence[WrittenFlags]
    """Every run of flags in it, those that surely reach XLA first. One flag may be in several."""
    unknowns: list[Problem]
    sourced: WrittenFlags | None = None
    """The value that XLA_FLAGS has once a shell file is sourced."""
    is_exported: bool = True
    variables: dict[str, str | None] = field(default_factory=dict)
    """What else a shell file exports. None for one that it unsets."""


def find_sources(given: Sequence[str], manifest: Manifest) -> list[Profile]:
    """Find the files that are meant by names, paths and folders. With none given, they are the listed profiles."""
    listed = listed_profiles(manifest)
    if not given:
        return listed
    found = []
    for name in given:
        if not os.path.isdir(name) or any(profile.name == name for profile in listed):
            found.append(find_profile(name, manifest))
        elif files := list(_files_in(Path(name))):
            found += files
        else:
            hint = "Only scripts, Dockerfiles, YAML, Python, notebooks and Bazel's files are searched. Name any other."
            raise BadInput(f"no file in {name} mentions {VARIABLE} or an XLA flag", hint)
    return found


def _files_in(folder: Path) -> Iterator[Profile]:
    """Find the files below a folder that are run or built, and that mention an XLA flag."""
    for parent, folders, names in os.walk(folder):
        if "pyvenv.cfg" in names and Path(parent) != folder:
            folders.clear()
            continue
        folders[:] = sorted(set(folders).difference(_NOT_OURS))
        for name in sorted(names):
            path = Path(parent, name)
            if _may_set_flags(path):
                yield Profile(str(path), path, is_found=True)


def _may_set_flags(path: Path) -> bool:
    is_known = path.name.lower().endswith(_SHELL) or _parser_for(path)
    if not path.is_file() or (path.suffix and not is_known):
        return False
    text = _head(path)
    return bool(is_known or text.startswith("#!")) and (FLAG_START in text or VARIABLE in text)


def read_source(profile: Profile) -> FlagSource:
    """Read a file's flags. Nothing in it is executed."""
    path, shown = profile.path, os.path.normpath(profile.path)
    text = re.sub(r"\r\n?", "\n", _head(path)).replace(UNKNOWN, " ")
    parser = _parser_for(path)
    if re.match(r"#!.*python", text):
        parser = flags_in_python
    elif not parser and path.name.lower().endswith(_OTHER_TEXT):
        parser = flags_in_text
    if profile.is_listed or not parser:
        return _read_shell(profile, text, shown)
    if path.stat().st_size > _limit(path):
        return _searched(text, shown, Problem(f"it is larger than the limit of {_limit(path) // MIB} MiB", "", shown))
    try:
        return _with_gaps(parser(text, shown))
    except BadInput as error:
        return _searched(text, shown, error.problems[0])


def _parser_for(path: Path) -> _Parser | None:
    """Choose by its name how to read a file that is run or built, unless a shell runs it."""
    name = path.name.lower()
    if name.endswith(".py"):
        return flags_in_python
    if name.endswith(_NOTEBOOK):
        return flags_in_notebook
    if name.endswith((".yaml", ".yml")):
        return _flags_in_yaml
    if Language.of(path.name) is Language.STARLARK:
        return flags_in_starlark
    if name.endswith("bazelrc") or (_DOCKERFILE.search(name) and path.suffix not in _SHELL):
        return flags_in_text
    return None


def _limit(path: Path) -> int:
    return _NOTEBOOK_BYTES if path.suffix.lower() == _NOTEBOOK else FILE_BYTES


def _head(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            return decode(stream.read(_limit(path)), "replace")
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}", "Check the path and its permissions.") from None


def _flags_in_yaml(text: str, shown: str) -> list[WrittenFlags]:
    """Read a workflow, a Compose file or a Kubernetes job. Raises BadInput if it is not YAML, as a template is not."""
    source, seen = SourceLines(text, shown), set[tuple[int, str]]()

    def visit(node: yaml.Node, name: str) -> Iterator[WrittenFlags]:
        if (id(node), name) in seen:  # An alias may lead back to its own anchor.
            return
        seen.add((id(node), name))
        if isinstance(node, yaml.ScalarNode):
            value = source.locate(node.value, node.start_mark.index, node.end_mark.index)
            if name == VARIABLE:
                value = with_unknowns(value)
            yield from flags_in_value(name, value, source.place(node.start_mark.line + 1))
        elif isinstance(node, yaml.SequenceNode):
            for item in node.value:
                yield from visit(item, name)
        else:
            fields = [(_scalar(key), value) for key, value in node.value]
            for key, value in fields:
                # Kubernetes writes a variable as `name: XLA_FLAGS` and `value: ...`.
                yield from visit(value, _scalar(dict(fields).get("name")) if key == "value" else key)

    try:
        documents = list(yaml.compose_all(text, Loader=yaml.BaseLoader))
        return [flags for document in documents for flags in visit(document, "")]
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        raise BadInput("it cannot be parsed as YAML", "", source.place(mark.line + 1 if mark else 1)) from None


def _scalar(node: yaml.Node | None) -> str:
    return str(node.value) if isinstance(node, yaml.ScalarNode) else ""


def _searched(text: str, shown: str, why: Problem) -> FlagSource:
    """Search a file as plain text. `why` says what kept it from being read in a better way."""
    warning = replace(why, message=f"{why.message}, so it was only searched for flags")
    return replace(_with_gaps(flags_in_text(text[:FILE_BYTES], shown)), unknowns=[warning])


def _with_gaps(written: Sequence[WrittenFlags]) -> FlagSource:
    """Put the flags in order, and note each value of XLA_FLAGS that is not written out at all."""
    unknowns = [
        Problem(f"this value of {VARIABLE} is known only when the file runs", "", flags.assigned_at)
        for flags in written
        if flags.assigned_at and UNKNOWN in flags.value.text and "--" not in flags.value.text
    ]
    return FlagSource(sorted(written, key=lambda flags: not flags.assigned_at), unknowns)


def _read_shell(profile: Profile, text: str, shown: str) -> FlagSource:
    """Follow a shell file as bash would source it, and search it for the flags that this does not come to."""
    path = source_argument(profile.path)
    is_launch_script = not profile.is_listed and profile.path.suffix != SUFFIX
    start = {name: value for name, value in os.environ.items() if name != VARIABLE}
    reader = ProfileReader(start, is_launch_script=is_launch_script)
    try:
        reader.source(path)
    except BadInput as error:
        # A folder may hold `.env` files that are no shell's, and valid bash may be more than the parser takes.
        if profile.is_found or (is_launch_script and isinstance(error, UnparsedScript) and not syntax_error(path)):
            return _searched(text, shown, error.problems[0])
        raise

    source = _with_gaps(flags_in_text(text, shown))
    environment, touched = reader.variables.environment, reader.variables.touched
    value = reader.variables.values.get(VARIABLE)
    exported = (environment | start).keys() - {VARIABLE}
    source.variables = {name: environment.get(name) for name in touched if name in exported}
    if profile.is_found:
        source.unknowns = _hiding_flags(value or WrittenText())
    else:
        source.unknowns = _not_searched(reader.unknowns, source.written)
    if value and is_launch_script and _is_handed_on(text, is_exported=VARIABLE in environment):
        _take_for_another_programs(source)
    elif value:
        source.sourced = WrittenFlags(value, touched.get(VARIABLE, shown))
        source.is_exported = VARIABLE in environment or UNKNOWN in value.text
    return source


def _not_searched(unknowns: Sequence[Problem], written: Sequence[WrittenFlags]) -> list[Problem]:
    """Leave out each assignment that was not followed, but whose flags the search of the text has found."""
    searched_at = {flags.assigned_at for flags in written if flags.value.text.strip(UNKNOWN)}
    return [gap for gap in unknowns if not (gap.message.endswith(NOT_FOLLOWED) and gap.where in searched_at)]


def _take_for_another_programs(source: FlagSource) -> None:
    """Take a script's XLA_FLAGS for an ordinary variable, which it gives to a program that runs elsewhere."""
    if libtpus := [flags for flags in source.written if is_libtpus(flags.value.text)]:
        source.unknowns = [Problem("these flags are handed on to libtpu", "", flags.assigned_at) for flags in libtpus]
    source.written = [replace(flags, assigned_at="") for flags in source.written if flags not in libtpus]


def _hiding_flags(value: WrittenText) -> list[Problem]:
    """List the unknowns that may be whole flags. In a folder of scripts, the others would drown the findings."""
    origins = dict.fromkeys(value.origins[word.start()] for word in re.finditer(rf"(?<!\S){UNKNOWN}", value.text))
    return [Problem(one.reason, "", one.where) for one in origins if not one.reason.endswith(MAY_SET_ANYTHING)]


def _is_handed_on(text: str, *, is_exported: bool) -> bool:
    """Tell whether a script gives XLA_FLAGS to libtpu, or uses it without `export` for more than to add or print."""
    if _HANDED_TO_LIBTPU.search(text):
        return True
    return not is_exported and bool(
        re.search(rf"(?m)^(?![ \t]*(#|echo |printf |{VARIABLE}\+?=)).*\$\{{?{VARIABLE}\b", text)
    )
