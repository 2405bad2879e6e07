"""Finds or fetches what XLA's tests need beyond a wheel: googletest, and LLVM's FileCheck.

googletest is compiled from its source, since a packaged library may have another standard library than the wheel.
"""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from xlapatch.builds.toolchain import packages, recipes
from xlapatch.builds.toolchain.packages import Package
from xlapatch.builds.toolchain.recipes import ToolchainOptions
from xlapatch.builds.toolchain.views import View
from xlapatch.builds.toolchain.wheel import Wheel
from xlapatch.errors import Unavailable
from xlapatch.system import cache, processes
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import drafting

DRIVER = Path(__file__).parent / "driver"
INSTALLED = Path("/usr/src/googletest")
_PARTS = {"googletest": "src/gtest-all.cc", "googlemock": "src/gmock-all.cc"}


class Googletest:
    """A copy of googletest's source, with the headers that XLA's build adds to it. `given` are the user's folders."""

    def __init__(self, view: View, given: Sequence[Path]) -> None:
        source = _find_source(given)
        patches = sorted(view.root.glob("third_party/googletest/*.patch"))
        key = cache.key(source, cache.stamp(source), [patch.read_bytes() for patch in patches])
        root = CacheFolder.HEADERS.made() / f"googletest-{key}"
        if not root.is_dir():
            with drafting(root) as draft:
                for part in _PARTS:
                    shutil.copytree(source / part, draft / part)
                for patch in patches:
                    _patch_headers(draft, patch)
        self._includes = (*(root / part / folder for part in _PARTS for folder in ("include", "")), DRIVER)
        self.sources = [str(DRIVER / "test_main.cc"), *(str(root / part / file) for part, file in _PARTS.items())]
        """What every test is linked with."""

    def added_to(self, options: ToolchainOptions) -> ToolchainOptions:
        return replace(options, includes=(*options.includes, *self._includes))


def _find_source(given: Sequence[Path]) -> Path:
    for folder in (*given, INSTALLED):
        if all((folder / part / file).is_file() for part, file in _PARTS.items()):
            return folder
    kept = CacheFolder.HEADERS.path / "googletest"
    package = Package(packages.from_apt, "googletest", [f"usr/src/googletest/{part}" for part in _PARTS])
    packages.obtain(kept, [package], "googletest", "Pass --include with a clone of github.com/google/googletest.")
    return kept


def _patch_headers(root: Path, patch: Path) -> None:
    """Apply a patch's changes to the headers, such as the macro ASSERT_OK. The rest of it is for Bazel."""
    outside_any_clone = {**os.environ, "GIT_DIR": os.devnull}
    applied = processes.capture(["git", "apply", "--include=*/include/*", patch], cwd=root, env=outside_any_clone)
    if applied.code != 0:
        hint = "Pass --include with a clone of googletest, at the commit that XLA's MODULE.bazel names."
        raise Unavailable(f"XLA's {patch.name} does not fit this googletest: {applied.text}", hint)


def find_file_check(wheel: Wheel) -> str:
    """Find a FileCheck on the PATH, or else fetch that of the wheel's LLVM."""
    for name in recipes.versioned("FileCheck"):
        if installed := shutil.which(name):
            return os.path.abspath(installed)
    release = wheel.llvm_release
    kept = CacheFolder.HEADERS.path / f"filecheck-{release}"
    choices = [
        Package(packages.from_apt, f"llvm-{release}-tools", [f"usr/lib/llvm-{release}/bin/FileCheck"]),
        Package(packages.from_conda, f"llvmdev={release}", ["libexec/llvm/FileCheck"]),
    ]
    packages.obtain(kept, choices, "FileCheck", "Put any recent FileCheck on the PATH: apt install llvm-19-tools")
    program = kept / "FileCheck"
    trial = processes.capture([program, "--version"])
    if trial.code != 0:
        raise Unavailable(f"{program} does not run here: {trial.text}", "Put another FileCheck on the PATH.")
    return str(program)
