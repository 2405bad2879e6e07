"""Finds a profile by name or by path, and sources profiles with bash."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch.errors import BadInput, Problem, Unavailable, did_you_mean
from xlapatch.flags import FILE_BYTES, PASS_LISTS, VARIABLE, FlagArgument, split_flags
from xlapatch.manifest.schema import Manifest
from xlapatch.system.text import decode

SUFFIX = ".env"
_QUOTED_OR_COMMENT = re.compile(r"""\\.|'[^']*'|"(?>\\.|[^"\\])*+"|(?<![^\s;])#[^\n]*""", re.DOTALL)
_LITERAL_RETURN = re.compile(r"(?<!\\)\r")  # After a backslash, it breaks a continued line even inside quotes.
_BASHS_OWN = ("PWD", "OLDPWD", "SHLVL", "_")
# bash gets a scratch folder and the profiles as arguments, so only numbers are ever put into its code. It writes the
# environment to a file at the start and after each profile. Each profile starts in the same folder, with no arguments.
_START = 'readonly -a __xlapatch=("$PWD" "$@"); set --; /usr/bin/env -0 > "${__xlapatch[1]}/0"\n'
_SOURCE = """\
builtin source "${__xlapatch[INDEX + 1]}"
{ builtin cd -- "${__xlapatch[0]}"; /usr/bin/env -0 >| "${__xlapatch[1]}/INDEX"; } 2> /dev/null
"""
_END = "{ builtin trap - EXIT; } 2> /dev/null\n"  # What a profile would clean up must last while the program runs.


@dataclass(frozen=True)
class Profile:
    """A profile or, for `flags`, any other file that holds flags."""

    name: str
    path: Path
    is_listed: bool = False
    """Whether the manifest lists it, which makes it a shell file whatever it is called."""
    is_found: bool = False
    """Whether it was found in a folder, and not named."""


def listed_profiles(manifest: Manifest) -> list[Profile]:
    """Return the manifest's profiles. Each is named after its file, with as many folders as tell it from the others."""
    files = dict.fromkeys(map(os.path.normpath, manifest.profiles))
    names = [file.removesuffix(SUFFIX) for file in files]

    def shortest(file: str) -> str:
        name = file.removesuffix(SUFFIX)
        parts = name.split("/")
        endings = ("/".join(parts[start:]) for start in reversed(range(len(parts))))
        return next((end for end in endings if sum(f"/{other}".endswith(f"/{end}") for other in names) == 1), name)

    return [Profile(shortest(file), manifest.folder / file, is_listed=True) for file in files]


def find_profile(given: str, manifest: Manifest | None) -> Profile:
    """Find a profile by its listed name, else by its path, else by the end of a listed file's path."""
    listed = listed_profiles(manifest) if manifest else []
    if named := [profile for profile in listed if profile.name == given]:
        return named[0]
    if os.path.isfile(given):
        same = (profile for profile in listed if os.path.realpath(profile.path) == os.path.realpath(given))
        return next(same, Profile(given, Path(given)))
    ending = f"/{given.removesuffix(SUFFIX)}"
    found = [profile for profile in listed if f"/{profile.path}".removesuffix(SUFFIX).endswith(ending)]
    if len(found) == 1:
        return found[0]
    if found:
        raise BadInput(f"several profiles are named '{given}'", f"Give one of {', '.join(p.name for p in found)}.")
    names = [profile.name for profile in listed]
    hint = f"Give a file's path, or one of {', '.join(names)}."
    if not names:
        hint = "Give a file's path, or list the file under `profiles:` in the manifest."
    if manifest and os.path.isfile(manifest.folder / "profiles" / f"{given}{SUFFIX}"):
        raise BadInput(f"the manifest does not list '{given}'", f"Add profiles/{given}{SUFFIX} under `profiles:`.")
    raise BadInput(f"there is no profile '{given}'", did_you_mean(given, names, hint))


def profile_text(path: str | Path, shown: str, where: str = "") -> str:
    """Read a profile's text, and refuse a file that bash would misread."""
    try:
        with open(path, "rb") as stream:
            data = stream.read(FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {shown}: {error.strerror}", "Check the path and its permissions.", where) from None
    if len(data) > FILE_BYTES:
        raise BadInput("is larger than the limit of 1 MiB", "Check that this is the file that you meant.", shown)
    if data.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
        hint = "Save it as UTF-8 without one."
        raise BadInput("the profile starts with a byte order mark, which bash cannot read", hint, f"{shown}:1")
    text = decode(data)
    code = _QUOTED_OR_COMMENT.sub(_without_harmless_returns, text)
    if fault := re.search(r"\0|\r+\n?", code):
        line = code.count("\n", 0, fault.start()) + 1
        if fault[0] == "\0":
            raise BadInput("the profile holds a NUL byte", "Save it as plain UTF-8 text.", f"{shown}:{line}")
        kind = "Windows" if fault[0].endswith("\n") else "CR"
        hint = "bash does not take a carriage return for the end of a line. Save the file with Unix line ends."
        raise BadInput(f"the profile has {kind} line ends", hint, f"{shown}:{line}")
    return text


def _without_harmless_returns(found: re.Match[str]) -> str:
    """Take the carriage returns out of a string, and off the end of a comment. Inside one they would hide code."""
    if found[0].startswith("#"):
        return found[0].rstrip("\r")
    return _LITERAL_RETURN.sub(" ", found[0])


def source_argument(path: Path) -> str:
    """Spell a path so that `source` takes it neither for an option nor for a name to look for on PATH."""
    if len(path.parts) > 1 and not str(path).startswith("-"):
        return str(path)
    return os.path.join(".", path)


def environment_after(
    profiles: Iterable[str],
    manifest: Manifest | None,
    start: Mapping[str, str],
    warn: Callable[[Problem], object] = lambda warning: None,
) -> dict[str, str]:
    """Source profiles, given by name or path, in one bash, and return the whole environment afterwards.

    What they print goes to standard error, and they cannot read standard input, which belongs to the user's program.
    `warn` is called for each profile that discards flags which an earlier one, or the caller, had set.
    """
    paths = [source_argument(find_profile(given, manifest).path) for given in profiles]
    if not paths:
        return dict(start)
    environment = {name: value for name, value in start.items() if name != "BASH_ENV"}
    for path in paths:
        shown = os.path.normpath(path)
        profile_text(path, shown)
        if said := syntax_error(path):  # `source` would run the first part of such a file, and then go on.
            raise BadInput(f"bash cannot parse the profile: {said}", "Correct it, and check it with `bash -n`.", shown)
    steps = _source(paths, environment)
    for warning in _discarded(paths, [_arguments_in(step) for step in steps]):
        warn(warning)
    before, after = steps[0], steps[-1]
    # Only the difference is taken over, since bash adds and drops some variables of its own when it starts.
    changed = {name for name in before | after if before.get(name) != after.get(name) and name not in _BASHS_OWN}
    kept = {name: value for name, value in start.items() if name not in changed}
    return kept | {name: value for name, value in after.items() if name in changed}


def syntax_error(path: str) -> str:
    """Return what bash says of the first syntax error in a file, if it has one. Nothing is executed."""
    checked = subprocess.run([_bash(), "--norc", "-O", "extglob", "-n", path], env={}, capture_output=True)
    if not checked.returncode:
        return ""
    return decode(checked.stderr).partition("\n")[0].removeprefix(f"{path}: ")


def _bash() -> str:
    if found := shutil.which("bash") or shutil.which("bash", path=os.defpath):
        return found
    raise Unavailable("there is no bash to read the profiles with", "Install bash, or put it on the PATH.")


def _discarded(paths: Sequence[str], steps: Sequence[Sequence[FlagArgument]]) -> Iterator[Problem]:
    """Find the flags that each profile drops for good. `steps` has those before the first profile and after each."""
    setters = {argument.text: "the environment" for argument in steps[0]}
    for path, before, after in zip(map(os.path.normpath, paths), steps, steps[1:], strict=False):
        lost: dict[str, list[str]] = {}
        for argument in before:
            if not any(_stands_in_for(other, argument) for other in (*after, *steps[-1])):
                lost.setdefault(setters[argument.text], []).append(argument.text)
        for setter, flags in lost.items():
            hint = f'To keep them, write export {VARIABLE}="${{{VARIABLE}:-}} --more".'
            yield Problem(f"this profile discards flags that {setter} set: {' '.join(flags)}", hint, path)
        setters = {argument.text: setters.get(argument.text, path) for argument in after}


def _arguments_in(environment: Mapping[str, str]) -> Sequence[FlagArgument]:
    try:
        return split_flags(environment.get(VARIABLE, "")).arguments
    except BadInput:
        return ()  # It names no file of flags. If it is still set at the end, the caller says so.


def _stands_in_for(later: FlagArgument, earlier: FlagArgument) -> bool:
    """Tell whether XLA ends up the same with and without `earlier`. Lists of passes add up, and other values do not."""
    if later.name == earlier.name and later.name in PASS_LISTS:
        return set(earlier.items) <= set(later.items)
    return later.name == earlier.name


def _source(paths: Sequence[str], environment: Mapping[str, str]) -> list[dict[str, str]]:
    """Return bash's environment before the first profile, and after each."""
    steps = (_SOURCE.replace("INDEX", str(index)) for index in range(1, len(paths) + 1))
    with tempfile.TemporaryDirectory(prefix="xlapatch-") as folder:
        command = [_bash(), "--norc", "-c", _START + "".join(steps) + _END, "bash", folder, *paths]
        status = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=2).returncode
        dumps = [Path(folder, str(index)) for index in range(len(paths) + 1)]
        for path, dump in zip(paths, dumps[1:], strict=True):
            if not dump.is_file() or not dump.stat().st_size:
                ending = f"signal {-status}" if status < 0 else f"status {status}"
                hint = "See what it printed above, or trace it with `bash -x`. To leave a profile early, use `return`."
                raise BadInput(f"bash ended with {ending} in this profile", hint, os.path.normpath(path))
        return [dict(re.findall(r"([^=\0]*)=([^\0]*)\0", os.fsdecode(dump.read_bytes()))) for dump in dumps]
