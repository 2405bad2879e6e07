"""The real programs that some tests need. CI installs them all, and so lets none be missing."""

import contextlib
import os
import shutil
import signal

import pytest


def need(*names):
    """The path of the first of `names` that is installed."""
    found = next(filter(None, map(shutil.which, names)), None)
    if not found:
        (pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip)(f"{names[-1]} is not installed")
    return found


class Bazel:
    """Keeps its files under `folder`, and its server no longer than a test needs it."""

    def __init__(self, folder):
        self.path = need("bazel")
        self.output = folder / "bazel-output"
        self.startup = [f"--output_base={self.output}", "--max_idle_secs=120", "--nohome_rc", "--nosystem_rc"]
        self.options = ["--bazel", self.path, *(f"--bazel-startup-option={option}" for option in self.startup)]

    def stop(self):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            os.kill(int((self.output / "server/server.pid.txt").read_text()), signal.SIGKILL)


def isolate_pip(monkeypatch, index=None):
    """pip then sees no index but `index`."""
    for name in [name for name in os.environ if name.startswith("PIP_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv(*(("PIP_INDEX_URL", index) if index else ("PIP_NO_INDEX", "1")))
