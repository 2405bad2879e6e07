"""Chooses the wheel that a quick build is made on, and the commit of XLA that this wheel stands for."""

from dataclasses import dataclass
from pathlib import Path

from xlapatch.builds.quick.link import FULL_BUILD
from xlapatch.builds.toolchain import matching, wheel
from xlapatch.builds.toolchain.matching import NearestWheel
from xlapatch.builds.toolchain.wheel import WheelSource
from xlapatch.checkout.open import Checkout
from xlapatch.errors import Unavailable
from xlapatch.manifest.schema import Manifest
from xlapatch.repo import history, remote
from xlapatch.repo.objects import Repo
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import locked
from xlapatch.system.remarks import tell


@dataclass(frozen=True)
class WheelChoice:
    wheel: WheelSource
    commit: str
    """The commit that the wheel stands for. All that differs from it is built or refused."""


class WheelChooser:
    """`given` is the value of --wheel."""

    def __init__(self, checkout: Checkout, manifest: Manifest, given: str | None, backend: str) -> None:
        if not checkout.repo or not checkout.stock_commit:
            hint = f"Pass --xla with a clone of XLA, or {FULL_BUILD}."
            raise Unavailable(f"{checkout.root} has no history, so edits in it cannot be told from stock code", hint)
        self._given, self._backend = given, backend
        self._repo = checkout.repo
        self._is_inside_tensorflow = bool(checkout.prefix)
        self._tip = remote.tracked(self._repo, manifest.xla.url, manifest.xla.track)
        self.commit = checkout.stock_commit
        """The commit that the user's own commits and edits lie on."""
        at_base = True
        if not checkout.prefix and (base := self._repo.resolve(manifest.xla.base)):
            self.commit = self._under_own_commits(checkout.stock_commit, base)
            at_base = self._has_headers_of(base)
            if at_base and not given and not wheel.follows_commit(manifest.check.wheel or matching.NIGHTLIES):
                self.commit = base  # The manifest's wheel is the base's, and upstream's later changes are compiled.
        self._spec = matching.spec_for(manifest, given, at_base=at_base)

    def _under_own_commits(self, head: str, base: str) -> str:
        if head == base or remote.is_own(self._repo):  # Such a clone may know of no branch that holds its commit.
            return head
        upstream = self._tip and history.merge_base(self._repo, head, self._tip)
        is_above_base = history.merge_base(self._repo, head, base) == base
        if is_above_base and (not upstream or history.merge_base(self._repo, upstream, base) != base):
            return base
        return upstream or head

    def _has_headers_of(self, other: str) -> bool:
        paths = self._repo.git.entries("diff-tree", "-r", "-z", "--name-only", self.commit, other)
        return not any(path.endswith((".h", ".proto")) for path in paths)

    def choose(self, *, nearest: bool, may_download: bool) -> WheelChoice:
        """Find the commit's own wheel. With `nearest`, settle for another commit's."""
        is_package = wheel.follows_commit(self._spec)
        if self._is_inside_tensorflow or not (is_package or nearest):
            return self._guess()
        search = self._search(self._spec)
        found = search.recall()
        if not found and not may_download:
            tell("Only a real build downloads wheels to compare their headers, and it may settle on another.")
            return self._guess()
        if not found:
            found = self._find(search)
        if found.commit != self.commit and not nearest:
            raise Unavailable(f"no wheel has the headers of XLA {self.commit[:12]}", self._advice(found))
        return WheelChoice(found.source, found.commit)

    def _guess(self) -> WheelChoice:
        source = wheel.locate(self._spec, Path(), self._repo.commit(self.commit).date)
        return WheelChoice(source, self.commit)

    def _search(self, spec: str) -> NearestWheel:
        return NearestWheel(spec, self._repo, self.commit, self._tip, for_gpus=self._backend != "cpu")

    def _find(self, search: NearestWheel) -> matching.WheelCommit:
        try:
            return search.find()
        except Unavailable as error:
            if self._given or error.problems[0].network or self._spec == matching.NIGHTLIES:
                raise
        return self._search(matching.NIGHTLIES).find()  # The manifest's wheel has left the index.

    def way_out(self) -> str:
        """Say how to build, now that the chosen wheel has turned out not to match or not to exist."""
        try:
            return self._advice(self._find(self._search(self._spec)))
        except Unavailable:
            return f"Leave out --wheel and pass --nearest-wheel, to build at a commit that has one; or {FULL_BUILD}."

    def _advice(self, found: matching.WheelCommit) -> str:
        count = abs(distance(self._repo, self.commit, found.commit))
        return (
            f"The nearest commit with a usable wheel is {found.commit[:12]}, at a distance of {count:,},"
            f" with {found.wheel}.\nRun `xlapatch build --quick --nearest-wheel` to build the series there."
        )


def distance(repo: Repo, start: str, end: str) -> int:
    """Count the commits from `start` to `end`, as a negative number if `end` is the earlier."""
    counts = repo.git.ask("rev-list", "--first-parent", "--count", "--left-right", f"{start}...{end}") or "0 0"
    back, forward = map(int, counts.split())
    if forward:
        return back + forward
    return -back


def own_checkout(lender: Path, url: str, commit: str) -> Path:
    """Check `commit` out in the cache, with objects borrowed from the user's clone, which is only read."""
    folder = CacheFolder.SOURCES.path / commit
    with locked(CacheFolder.SOURCES.made()):
        repo = remote.own_clone(folder, url, lender)
        if repo.resolve("HEAD") != commit:
            remote.reset_to(repo, remote.require(repo, url, commit))
        folder.touch()
        CacheFolder.SOURCES.evict()
    return folder
