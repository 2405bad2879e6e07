"""Runs `xlapatch test` as a user does: in a process of its own, against the real JAX of this environment."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import jaxlib.version
import pytest
from world import Result, xlapatch

# These change only how XLA turns the optimised HLO into machine code, which is most of the time that a case takes.
QUICK_CODE = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
QUICK_CODE += "--xla_cpu_parallel_codegen_split_count=1"
if jaxlib.version.__version_info__ < (0, 11):  # XLA aborts on a flag that it no longer has.
    QUICK_CODE += " --xla_cpu_use_fusion_emitters=false"


class Ran(Result):
    @property
    def cases(self):
        return {case["name"]: case for case in self.json["cases"]}


@dataclass
class Project:
    folder: Path

    def write(self, name, text, mode=0o644):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        path.chmod(mode)
        return path

    def manifest(self, tests=(), **entries):
        """Each keyword is a patch's name, and its value holds that entry's other keys."""
        patches = [
            {"name": name, "file": self.write(f"{name}.patch", "").name, "reason": "For a test.", **keys}
            for name, keys in entries.items()
        ]
        manifest = {"version": 1, "xla": {"base": "main"}, "patches": patches, "tests": list(tests)}
        self.write("manifest.yaml", json.dumps(manifest))

    def start(self, *arguments, python=sys.executable, **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("XLA", "JAX", "SLURM"))}
        (self.folder / "tmp").mkdir(exist_ok=True)
        environment = inherited | {"JAX_PLATFORMS": "cpu", "TMPDIR": str(self.folder / "tmp")} | variables
        if "XLA_FLAGS" not in variables:
            environment["XLA_FLAGS"] = QUICK_CODE
        command = [python, "-m", "xlapatch", "test", *map(str, arguments)]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, cwd=self.folder, env=environment, stdout=pipe, stderr=pipe, text=True)

    def run(self, *arguments, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate()
        return Ran(process.returncode, out, err)

    def run_here(self, *arguments):
        """For what is decided before any worker starts, there is no need of another process."""
        (self.folder / "tmp").mkdir(exist_ok=True)
        with contextlib.chdir(self.folder), mock.patch("tempfile.tempdir", str(self.folder / "tmp")):
            return xlapatch("test", *arguments, code=None)


@pytest.fixture(scope="session")
def new_project(tmp_path_factory):
    return lambda: Project(tmp_path_factory.mktemp("a project"))


@pytest.fixture
def project(new_project):
    return new_project()
