"""Reads the flags of one file, by its kind, and finds the files of a folder that hold any."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlapatch.errors import BadInput, Problem
from xlapatch.flags.arguments import FILE_BYTES, UNKNOWN, VARIABLE
from xlapatch.flags.in_python import flags_in_python
from xlapatch.flags.in_yaml import flags_in_yaml
from xlapatch.flags.profiles import SUFFIX, Profile, bash_accepts, find_profile, listed_profiles, source_argument
from xlapatch.flags.shell_reader import MAY_SET_ANYTHING, NOT_FOLLOWED, ProfileReader
from xlapatch.flags.shell_syntax import UnparsedScript
from xlapatch.flags.shell_variables import ShellValue
from xlapatch.flags.written import FLAG_START, WrittenFlags, WrittenText, flags_in_commands, is_libtpus
from xlapatch.manifest.schema import Manifest
from xlapatch.system.text import decode

_PARSERS = {".py": flags_in_python, ".yaml": flags_in_yaml, ".yml": flags_in_yaml}
_SHELL = (SUFFIX, ".sh", ".bash", ".zsh", ".envrc", ".sub", ".sbatch", ".slurm", ".pbs")
_DOCKERFILE = re.compile(r"(^|\.)(docker|container)file($|[._-])", re.IGNORECASE)
_OTHER_TEXT = (".md", ".rst", ".txt", ".toml", ".ini", ".cfg", ".mk", ".bazelrc", "makefile")
_NOT_OURS = (".git", ".hg", "node_modules", "site-packages", "__pycache__")
_HANDED_TO_LIBTPU = re.compile(rf"LIBTPU\w*=\S*\$\{{?{VARIABLE}")


@dataclass(frozen=True)
class FlagSource:
    """What one file has to say of XLA's flags."""

    written: Sequence[WrittenFlags]
    """Every run of flags in it, those that surely reach XLA first. One flag may be in several."""
    unknowns: Sequence[Problem] = ()
    sourced: WrittenFlags | None = None
    """The value that XLA_FLAGS has once a shell file is sourced."""
    is_exported: bool = True
    variables: dict[str, str | None] = field(default_factory=dict)
    """What else a shell file exports. None for one that it unsets."""


def find_sources(given: Sequence[str], manifest: Manifest) -> list[Profile]:
    """Find the files that are meant by names, paths and folders. With none given, they are the listed profiles."""
    listed, found = listed_profiles(manifest), list[Profile]()
    for name in given:
        if not os.path.isdir(name) or any(profile.name == name for profile in listed):
            found.append(find_profile(name, manifest))
        elif files := list(_files_in(Path(name))):
            found += files
        else:
            hint = "Name a file that is not a shell script, a Dockerfile, YAML or Python by itself."
            raise BadInput(f"no file in {name} mentions {VARIABLE} or an XLA flag", hint)
    return found if given else listed


def _files_in(folder: Path) -> Iterator[Profile]:
    """Find the scripts, Dockerfiles, YAML and Python files below a folder that mention an XLA flag."""
    for parent, folders, names in os.walk(folder):
        is_environment = "pyvenv.cfg" in names and Path(parent) != folder
        folders[:] = sorted(name for name in folders if name not in _NOT_OURS and not is_environment)
        for path in (Path(parent, name) for name in sorted(names) if not is_environment):
            is_known = path.name.lower().endswith((*_PARSERS, *_SHELL)) or _DOCKERFILE.search(path.name)
            if path.is_file() and (is_known or not path.suffix):
                text = _head(path)
                if (is_known or text.startswith("#!")) and (FLAG_START in text or VARIABLE in text):
                    yield Profile(str(path), path, is_found=True)


def read_source(profile: Profile) -> FlagSource:
    """Read a file's flags. Nothing in it is executed."""
    path, shown = profile.path, os.path.normpath(profile.path)
    text = _head(path).replace("\r\n", "\n").replace("\r", "\n").replace(UNKNOWN, " ")
    parser = flags_in_python if re.match(r"#!.*python", text) else _PARSERS.get(path.suffix.lower())
    is_plain = path.name.lower().endswith(_OTHER_TEXT) or (_DOCKERFILE.search(path.name) and path.suffix not in _SHELL)
    if profile.is_listed or not (parser or is_plain):
        return _read_shell(profile, text)
    if path.stat().st_size > FILE_BYTES:
        return _searched(text, shown, Problem("it is larger than the limit of 1 MiB", "", shown))
    try:
        return _with_gaps(parser(text, shown)) if parser else _searched(text, shown)
    except BadInput as error:
        return _searched(text, shown, error.problems[0])


def _head(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            return decode(stream.read(FILE_BYTES), "replace")
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}", "Check the path and its permissions.") from None


def _searched(text: str, shown: str, why: Problem | None = None) -> FlagSource:
    """Search a text for flags. `why` says what kept it from being read in a better way."""
    found = _with_gaps(list(flags_in_commands(WrittenText.of_file(text, shown))))
    if not why:
        return found
    return replace(found, unknowns=[replace(why, message=f"{why.message}, so it was only searched for flags")])


def _with_gaps(written: Sequence[WrittenFlags]) -> FlagSource:
    """Put the flags in order, and note each value of XLA_FLAGS that is not written out at all."""
    gaps = (it for it in written if it.assigned_at and UNKNOWN in it.value.text and "--" not in it.value.text)
    unknowns = [
        Problem(f"this value of {VARIABLE} is known only when the file runs", "", it.assigned_at) for it in gaps
    ]
    return FlagSource(sorted(written, key=lambda flags: not flags.assigned_at), unknowns)


def _read_shell(profile: Profile, text: str) -> FlagSource:
    """Follow a shell file as bash would source it, and search it for the flags that this does not come to."""
    shown, is_launch_script = os.path.normpath(profile.path), not profile.is_listed and profile.path.suffix != SUFFIX
    start = {name: value for name, value in os.environ.items() if name != VARIABLE}
    reader = ProfileReader(start, is_launch_script=is_launch_script)
    try:
        reader.source(source_argument(profile.path))
    except BadInput as error:
        # Valid bash may be more than the parser takes, and a folder may hold `.env` files that are no shell's.
        is_beyond_us = is_launch_script and isinstance(error, UnparsedScript) and bash_accepts(profile.path)
        if not (profile.is_found or is_beyond_us):
            raise
        return _searched(text, shown, error.problems[0])

    written = _searched(text, shown).written
    environment, touched = reader.variables.environment, reader.variables.touched
    names = (name for name in touched if name != VARIABLE and (name in environment or name in start))
    searched_at = {flags.assigned_at for flags in written if flags.value.text.strip(UNKNOWN)}
    unknowns = [it for it in reader.unknowns if not (it.message.endswith(NOT_FOLLOWED) and it.where in searched_at)]
    pieces = reader.variables.values.get(VARIABLE)
    if profile.is_found:
        unknowns = _hiding_flags(pieces or ())
    found = FlagSource(written, unknowns, variables={name: environment.get(name) for name in names})
    if pieces is None:
        return found
    value = WrittenText.joined([WrittenText.at(piece.text, piece.where or shown) for piece in pieces])
    sourced = WrittenFlags(value, touched.get(VARIABLE, shown))
    if is_launch_script and (_HANDED_TO_LIBTPU.search(text) or (VARIABLE not in environment and _is_handed_on(text))):
        # The script keeps flags in a variable of that name, and gives them to a program that runs elsewhere.
        libtpus = [it for it in written if is_libtpus(it.value.text)]
        notes = [Problem("these flags are handed on to libtpu", "", it.assigned_at) for it in libtpus]
        kept = [replace(it, assigned_at="") for it in written if it not in libtpus]
        return replace(found, written=kept, unknowns=notes or unknowns)
    return replace(found, sourced=sourced, is_exported=VARIABLE in environment or UNKNOWN in value.text)


def _hiding_flags(value: ShellValue) -> list[Problem]:
    """List the unknown pieces that may be whole flags. In a folder of scripts, the others would drown the findings."""
    problems, before = [], " "
    for piece in value:
        if piece.reason and before.isspace() and not piece.reason.endswith(MAY_SET_ANYTHING):
            problems.append(Problem(piece.reason, "", piece.where))
        before = piece.text[-1:] or before
    return list(dict.fromkeys(problems))


def _is_handed_on(text: str) -> bool:
    """Tell whether a script expands XLA_FLAGS for more than to add to it or to print it."""
    return bool(re.search(rf"(?m)^(?![ \t]*(#|echo |printf |{VARIABLE}\+?=)).*\$\{{?{VARIABLE}\b", text))
