"""Finds the Python that a build is for, asks it about itself, and runs the steps that install into it."""

import json
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch.builds.toolchain.index import pip_lost_network
from xlapatch.errors import Unavailable, XlapatchError
from xlapatch.system import processes

_QUESTIONS = """\
import importlib.metadata, json, os, sys, sysconfig
folders = [path for path in sys.path if path.endswith("-packages") and not os.path.isdir(path + "/xlapatch_quick")]
found = reversed(list(importlib.metadata.distributions(path=folders)))
print(json.dumps([
    "%d.%d" % sys.version_info[:2] + ("-ft" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""),
    sysconfig.get_platform(),
    folders,
    {str(package.name).lower().replace("_", "-"): package.version for package in found},
]))
"""


@dataclass(frozen=True)
class Python:
    path: str
    version: str
    platform: str
    site_folders: list[str]
    packages: dict[str, str]
    """The version of each package in those folders."""


def find_python(given: str | None) -> Python:
    """Ask a Python about itself. `given` is an interpreter, a virtual environment, or a version such as 3.12."""
    name = given or sys.executable
    if re.fullmatch(r"3\.\d+(-ft)?", name):
        name = "python" + name.replace("-ft", "t")
    path = processes.find_python(name)
    code, lines = processes.capture([path, "-I", "-c", _QUESTIONS], timeout=60)
    try:
        if code == 0:
            return Python(path, *json.loads(lines[-1]))
    except (ValueError, IndexError, TypeError):
        pass
    raise Unavailable(f"{name} is not a Python that runs here", "Pass --python with the interpreter to build for.")


def make_environment(python: Python, folder: Path) -> None:
    command = [python.path, "-I", "-m", "venv", "--without-pip", str(folder)]
    install_step(command, Unavailable, "cannot make a virtual environment")


def install_step(command: Sequence[str | Path], error: type[XlapatchError], message: str) -> list[str]:
    """Run `command` and return its output, or raise `error` with `message` and the end of that output."""
    done = processes.capture(command, env={**os.environ, "JAX_PLATFORMS": "cpu"})
    if done.code != 0:
        hint = "The wheels are kept. Fix that, then run the command again."
        raise error(f"{message}:\n{done.tail}", hint, network=pip_lost_network(done.lines))
    return done.lines
