"""Gets together the headers that a wheel leaves out, before any file is compiled against it.

LLVM's come from a distribution's package. The others come from the archive that XLA's own build would download.
"""

import hashlib
import re
import shlex
import tarfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch.bazel.starlark import BazelWorkspace, texts_in
from xlapatch.builds.toolchain import llvm, recipes
from xlapatch.builds.toolchain.compiler import Compiler, workers
from xlapatch.builds.toolchain.recipes import Recipe, ToolchainOptions
from xlapatch.builds.toolchain.views import View
from xlapatch.builds.toolchain.wheel import Wheel
from xlapatch.diffs.paths import refusal
from xlapatch.errors import Problem, Unavailable
from xlapatch.system import download
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import drafting, locked
from xlapatch.system.remarks import tell
from xlapatch.system.secrets import public

_ARCHIVED = ("riegeli",)
"""The projects that XLA's compiler includes, that a wheel leaves out, and whose headers need no generating."""


def recipe_for(
    sources: Sequence[str], view: View, wheel: Wheel, options: ToolchainOptions, compiler: Compiler
) -> tuple[Recipe, list[Problem]]:
    """Make a recipe that finds the headers of `sources`, downloading those that it can. List what could not be had."""
    program = recipes.compiler_for(wheel, options.compiler)
    includes = _at_hand(view, wheel, options.includes)
    problems: list[Problem] = []
    tried: set[str] = set()
    while True:
        recipe = recipes.from_wheel(wheel, program, includes, llvm.bridge(wheel.mlir, llvm.among(includes)))
        with workers(compiler, options.jobs) as pool:
            scans = [pool.submit(compiler.scan, recipe, view, source) for source in sources]
            headers = [header for scan in scans for header in scan.result().missing]
        missing = {header.replace("llvm-c/", "llvm/").partition("/")[0] for header in headers}
        found = []
        for project in sorted(missing - tried):
            # A header that is missing from a project which is at hand is a mistake in its name.
            if not any((folder / project).is_dir() for folder in includes):
                try:
                    found += _download(project, view, wheel)
                except Unavailable as error:
                    problems += error.problems
        if not found:
            return recipe, problems
        tried |= missing
        includes += found


def _at_hand(view: View, wheel: Wheel, given: Sequence[Path]) -> list[Path]:
    """List the user's folders, and then those of the cache or the system that they do not make needless."""
    found = list(given)
    own_llvm = llvm.among(given)
    if not own_llvm:
        found += filter(None, [llvm.find(wheel.llvm_release)])
    elif (release := llvm.release_of(own_llvm)) and wheel.llvm_release not in (None, release):
        needed = f"{wheel.name} goes with LLVM {wheel.llvm_release}"
        tell(f"{own_llvm} has the headers of LLVM {release}, and {needed}. Leave it out to have those downloaded.")
    for project in _ARCHIVED:
        archive = archive_of(view.read, project)
        if archive and archive.folder.is_dir():
            found.append(archive.folder)
    return found


def _download(project: str, view: View, wheel: Wheel) -> list[Path]:
    if project == "llvm" and wheel.llvm_release:
        return [llvm.obtain(wheel.llvm_release)]
    if project in _ARCHIVED and (archive := archive_of(view.read, project)):
        return [archive.obtain()]
    return []


@dataclass(frozen=True)
class Archive:
    """The source of one of XLA's dependencies, as its workspace.bzl names it."""

    project: str
    urls: tuple[str, ...]
    sha256: str
    strip_prefix: str

    @property
    def folder(self) -> Path:
        """Where its C++ files are once it is unpacked."""
        return CacheFolder.HEADERS.made() / f"{self.project}-{self.sha256[:16]}"

    def obtain(self) -> Path:
        """Put its files in the cache, and return their folder. An archive that the user has put there is used."""
        file = self.folder.with_suffix(".tar.gz")
        with locked(file.parent):
            if not self.folder.is_dir():
                self._download(file)
                self._unpack(file)
                file.unlink()
        return self.folder

    def _is_in(self, file: Path) -> bool:
        return file.is_file() and hashlib.sha256(file.read_bytes()).hexdigest() == self.sha256

    def _download(self, file: Path) -> None:
        failures: list[Problem] = []
        for url in self.urls:
            if self._is_in(file):
                return
            try:
                with file.open("wb") as stream:
                    download.download(url, stream, "", announce=f"{self.project} for its headers")
                failures.append(Problem(f"{public(url)} does not have the SHA-256 that XLA's workspace.bzl gives", ""))
            except Unavailable as error:
                failures += error.problems
        if not self._is_in(file):
            command = shlex.join(["curl", "--location", "--output", str(file), public(self.urls[-1])])
            causes = "; ".join(failure.message for failure in failures)
            raise Unavailable(
                f"the headers of {self.project} are missing: {causes}",
                f"Run: {command}\nOr pass --include with a folder that has them.",
                network=any(failure.network for failure in failures),
            )

    def _unpack(self, file: Path) -> None:
        with drafting(self.folder) as draft, tarfile.open(file) as tar:
            draft.mkdir()
            for member in tar:
                path = member.name.removeprefix(f"{self.strip_prefix}/")
                is_wanted = member.isfile() and path.endswith((".h", ".cc")) and not refusal(path)
                if is_wanted and (stream := tar.extractfile(member)):
                    (draft / path).parent.mkdir(parents=True, exist_ok=True)
                    (draft / path).write_bytes(stream.read())


def archive_of(read: Callable[[str], bytes | None], project: str) -> Archive | None:
    """Find the archive of `project`. `read` gives the files of an XLA checkout."""
    for call in BazelWorkspace(read).source(f"third_party/{project}/workspace.bzl").calls:
        urls = texts_in([call.named.get("urls"), call.named.get("url")])
        sha256 = str(call.named.get("sha256"))
        if call.named.get("name") == project and urls and re.fullmatch("[0-9a-f]{64}", sha256):
            return Archive(project, tuple(urls), sha256, str(call.named.get("strip_prefix", "")))
    return None
