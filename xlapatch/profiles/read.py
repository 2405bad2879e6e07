"""What bash would export after sourcing some profiles."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from xlapatch.manifest.schema import Manifest
from xlapatch.profiles.find import find_profile
from xlapatch.profiles.shell import Shell
from xlapatch.profiles.state import State, Value, text_of


@dataclass(frozen=True)
class Reading:
    """`touched` has the last `file:line` that set, exported or unset each variable. `files` are real paths."""

    values: Mapping[str, Value]
    exported: frozenset[str]
    touched: Mapping[str, str]
    files: tuple[str, ...]

    @property
    def environment(self) -> dict[str, str]:
        return {name: text_of(value) for name, value in self.values.items() if name in self.exported}


def environment_after(profiles: Iterable[str], manifest: Manifest | None, start: Mapping[str, str]) -> dict[str, str]:
    """The whole environment after sourcing `profiles`, given by name or path, in order."""
    return read_profiles([find_profile(given, manifest).path for given in profiles], start).environment


def read_profiles(paths: Iterable[Path], start: Mapping[str, str]) -> Reading:
    shell = Shell(State.starting(start, _current_folder(start.get("PWD", ""))))
    for path in paths:
        shell.source(str(path) if len(path.parts) > 1 else f"./{path}")
    return Reading(shell.state.values, frozenset(shell.state.exported), shell.state.touched, tuple(shell.sourced))


def _current_folder(inherited: str) -> str:
    """bash keeps the symbolic links in an inherited PWD, if it is still true."""
    is_true = os.path.isabs(inherited) and os.path.realpath(inherited) == os.getcwd()
    return os.path.normpath(inherited) if is_true else os.getcwd()
