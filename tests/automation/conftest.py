import contextlib
import io
import json
import os
from unittest import mock

import programs
import pytest
from world import git, write

from xlapatch.automation import steps
from xlapatch.automation.steps import run_step
from xlapatch.cli.main import main
from xlapatch.system.processes import Captured


def run_step_here(command, log, environment, stdout=None, **options):
    """Does what `run_step` does for a command of xlapatch's, without the second that it takes to start Python."""
    if stdout is None:  # The command of a bisection.
        return run_step(command, log, environment, **options)
    words = list(map(str, command[command.index("xlapatch") + 1 :]))
    out, err = io.StringIO(), io.StringIO()
    variables = mock.patch.dict(os.environ, environment, clear=True)
    with variables, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main(words)
    steps.write_log(log, err.getvalue())
    os.write(stdout, out.getvalue().encode())
    return Captured(code, err.getvalue().splitlines())


@pytest.fixture
def steps_here(monkeypatch):
    programs.isolate_pip(monkeypatch)
    monkeypatch.setattr(steps, "run_step", run_step_here)


class Nights:
    """The forge's XLA and JAX as remotes, with XLA's `main` back at the base."""

    def __init__(self, forge):
        self.forge, self.out, self.fork = forge, forge.root / "night", forge.manifest.parent
        git(forge.xla, "checkout", "-q", "-B", "main")
        for remote in (forge.xla, forge.jax):
            git(remote, "config", "uploadpack.allowFilter", "true")
            git(remote, "config", "uploadpack.allowAnySHA1InWant", "true")
        urls = f"url: {forge.xla.as_uri()}"
        write(
            self.fork,
            {"manifest.yaml": [("url: ../xla", urls), ("patches:", f"jax: {{url: {forge.jax.as_uri()}}}\npatches:")]},
        )
        git(self.fork, "init", "-q")

    def upstream(self, subject, files, *, pinned=True):
        write(self.forge.xla, files)
        git(self.forge.xla, "add", "-A")
        git(self.forge.xla, "commit", "-q", "--allow-empty", "-m", subject)
        commit = git(self.forge.xla, "rev-parse", "HEAD").decode().strip()
        if pinned:
            self.forge.commit_jax({"third_party/xla/revision.bzl": f'XLA_COMMIT = "{commit}"\n'})
        return commit

    def options(self, stages):
        build = " ".join(map(str, ["build=--min-free=0", *self.forge.bazel]))
        nothing_to_borrow = ["--xla", "none", "--jax", "none"]
        chosen = ["--stages", stages] if stages else []
        return ["--out", self.out, *chosen, "--with", build, "--retry-wait", "0.01", *nothing_to_borrow]

    def run(self, stages, *args, code=0):
        return self.forge.run("nightly", "--json", *self.options(stages), *args, code=code).json

    def report(self):
        return json.loads((self.out / "report.json").read_text())

    @staticmethod
    def states(report):
        return {name: stage["state"] for name, stage in report["stages"].items() if stage["state"] != "not-run"}


@pytest.fixture
def nights(forge, steps_here):
    return Nights(forge)


@pytest.fixture
def real_nights(forge):
    """Each step is a process, as it is for users."""
    return Nights(forge)
