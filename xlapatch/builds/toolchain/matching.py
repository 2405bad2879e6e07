"""Finds the commit of XLA that a TensorFlow wheel was built from, and the wheel that is nearest to a commit.

A wheel does not name its commit. But XLA changes some header in most hours, so only a short run of commits has the
wheel's very headers, and a quick build on any of those agrees with the wheel on every layout.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from packaging.version import Version

from xlapatch.builds.toolchain import index, wheel
from xlapatch.builds.toolchain.wheel import WheelSource
from xlapatch.carry.history import CommitRange
from xlapatch.errors import Unavailable, XlapatchError
from xlapatch.manifest.schema import Manifest
from xlapatch.repo import history
from xlapatch.repo.objects import Blob, Repo
from xlapatch.system import cache
from xlapatch.system.cache import CacheFolder
from xlapatch.system.remarks import tell
from xlapatch.system.store import Format
from xlapatch.system.trees import File

NIGHTLIES = "tf-nightly"
_RELEASES = "tensorflow"
_MOST_TRIES = 5  # Each is a download of 600 MB.
_DAY = 24 * 3600
_REACH = 180 * _DAY
"""How far from a commit a wheel is looked for. Releases are about twice that far apart."""


@dataclass(frozen=True)
class WheelCommit:
    wheel: str
    """As --wheel takes it, from any folder."""
    commit: str
    """The best of the commits that match."""
    first: int = 0
    last: int = 0
    """The positions in the range of the first and the last commit that match."""

    @property
    def source(self) -> WheelSource:
        return wheel.locate(self.wheel, Path())


@dataclass(frozen=True)
class _Headers:
    """The hash that git gives each of a wheel's XLA headers. It outlasts the wheel, and saves another download."""

    blobs: dict[str, str]


_HEADERS, _NEAREST = Format(_Headers, indent=None), Format(WheelCommit)


def spec_for(manifest: Manifest, given: str | None, *, at_base: bool) -> str:
    """Return the wheel, or the package of nightlies, to look among. The manifest's dated nightly is only the base's."""
    spec = given or manifest.check.wheel or NIGHTLIES
    path = Path(given or manifest.folder / spec)
    if path.exists():
        return str(path.resolve())
    package = spec.partition("==")[0]
    if wheel.follows_commit(package) and not given and not at_base:
        return package
    return spec


def candidates(spec: str, commits: CommitRange) -> list[WheelSource]:
    """List the wheels that may have been built from one of `commits`, the oldest first."""
    if not wheel.follows_commit(spec):
        return [wheel.locate(spec, Path())]
    first, last = sorted(commits.repo.commit(commit).date for commit in (commits.start, commits.end))
    listed = index.nightlies(spec)
    within = [name for name in listed if first <= index.day_of(name) <= last]
    # A nightly of a later day is still of the last commit, if upstream has been quiet since.
    later = [name for name in listed if index.day_of(name) > last]
    return [WheelSource(name) for name in within + later[:1]]


def newest_first(spec: str, commits: CommitRange) -> Iterator[WheelCommit]:
    """Find, one at a time, the wheels whose headers are those of one of `commits`. Raise if there is none."""
    tried = candidates(spec, commits)[::-1][:_MOST_TRIES]
    matches = filter(None, (commit_of(source, commits) for source in tried))
    first = next(matches, None)
    if not first:
        raise _no_wheel(tried, commits)
    yield first
    yield from matches


def _no_wheel(tried: Sequence[WheelSource], commits: CommitRange) -> Unavailable:
    message = f"no wheel has the headers of a commit from {commits.start[:10]} to {commits.end[:10]}"
    if tried:
        message += f", of {', '.join(source.name for source in tried)}"
    hint = "Fetch upstream, or pass another --wheel. A fork's commits are in no wheel: set `xla.track` to upstream's."
    return Unavailable(message, hint)


def commit_of(source: WheelSource, commits: CommitRange) -> WheelCommit | None:
    """Find the commit that a wheel is likeliest to be of."""
    positions = _positions(source, _header_ids(source), commits)
    if not positions:
        return None
    likeliest = positions[0]
    day = index.day_of(source.name)
    for position in positions:
        # What landed on the nightly's own day may have come after it.
        if not day or commits.repo.commit(commits.commit_at(position)).date < day:
            likeliest = position
    return WheelCommit(str(source.path or source.name), commits.commit_at(likeliest), positions[0], positions[-1])


class NearestWheel:
    """The search for the commit nearest to `commit` that has a wheel for a quick build.

    `spec` is a wheel, or a package of nightlies. For tf-nightly, TensorFlow's releases are candidates too. `tip` is
    the newest upstream commit that the clone has.
    """

    def __init__(self, spec: str, repo: Repo, commit: str, tip: str | None, *, for_gpus: bool) -> None:
        self._spec, self._repo, self._commit, self._tip = spec, repo, commit, tip or commit
        self._for_gpus = for_gpus
        question = ("nearest", spec, cache.stamp(Path(spec)), commit, tip, for_gpus)
        self._answer = CacheFolder.ANSWERS.path / cache.key(question)

    def recall(self) -> WheelCommit | None:
        """Return the last search's answer while its wheel is still here. Later, the index may have dropped it."""
        found = _NEAREST.recall(self._answer)
        if found and found.source.folder.is_dir():
            return found
        return None

    def find(self) -> WheelCommit:
        found = self.recall() or self._search()
        _NEAREST.write(self._answer, found)
        return found

    def _search(self) -> WheelCommit:
        """Try the wheels by their dates, the nearest first, until one has been found on each side of the commit."""
        commits, start = self._surroundings()
        time = self._repo.commit(self._commit).time
        days = self._candidates(commits)
        pending = sorted(days, key=lambda source: abs(days[source] - time))
        itself = CommitRange(self._repo, self._commit, self._commit)
        tried: list[WheelSource] = []
        found = []
        while pending and len(tried) < _MOST_TRIES:
            source = pending.pop(0)
            tried.append(source)
            name = str(source.path or source.name)
            headers = _header_ids(source)
            if matching(headers, itself) and self._is_usable(source):  # This spares reading all the others.
                return WheelCommit(name, self._commit)
            positions = _positions(source, headers, commits)
            if not positions or not self._is_usable(source):
                continue
            position = min(positions, key=lambda position: abs(position - start))
            match = WheelCommit(name, commits.commit_at(position))
            found.append((abs(position - start), match))
            gap = abs(self._repo.commit(match.commit).time - time) + _DAY
            # Only a wheel on the commit's side of this one, and about as near in time, can be nearer.
            pending = [other for other in pending if (days[other] < days[source]) == (position > start)]
            pending = [other for other in pending if abs(days[other] - time) <= gap]
        if not found:
            raise _no_wheel(tried, commits)
        return min(found, key=lambda pair: pair[0])[1]

    def _is_usable(self, source: WheelSource) -> bool:
        if self._for_gpus and not wheel.obtain(source).serves_gpus:
            tell(f"{source.name} has no PJRT C API for GPUs, so it serves only --backend cpu.")
            return False
        return True

    def _surroundings(self) -> tuple[CommitRange, int]:
        """Return upstream's commits within reach, and the position at which the commit leaves them."""
        fork = history.merge_base(self._repo, self._commit, self._tip) or self._commit
        end = self._tip
        if fork == end:  # The clone knows of nothing later.
            fork = end = self._commit
        time = self._repo.commit(fork).time
        earlier = self._repo.git.ask("rev-list", "--first-parent", f"--since=@{time - _REACH}", fork) or fork
        last = self._repo.git.ask("rev-list", "--first-parent", "-1", f"--until=@{time + _REACH}", end) or fork
        return CommitRange(self._repo, earlier.split()[-1], last), len(earlier.split()) - 1

    def _candidates(self, commits: CommitRange) -> dict[WheelSource, float]:
        """Give each wheel that is worth trying the time at which it was probably cut from upstream."""
        first, last = (self._repo.commit(commit).date for commit in (commits.start, commits.end))
        days = {source: index.day_of(source.name) or last for source in candidates(self._spec, commits)}
        if self._spec == NIGHTLIES:
            days |= _releases(first, last)
        return {source: datetime.fromisoformat(f"{day}T00Z").timestamp() for source, day in days.items()}


def _releases(first: str, last: str) -> dict[WheelSource, str]:
    """Date TensorFlow's releases, and list those from the day `first` to `last`.

    A release branches off on the last day on which the nightlies have its number. If none of those is left on the
    index, that was before the oldest nightly.
    """
    nightlies = {Version(name.partition("==")[2]): index.day_of(name) for name in index.nightlies(NIGHTLIES)}
    latest = {}
    for version in index.versions(_RELEASES):
        days = [day for nightly, day in nightlies.items() if nightly < Version(version)]
        latest[max(days, default=first)] = WheelSource(f"{_RELEASES}=={version}")
    return {source: day for day, source in latest.items() if first <= day <= last}


def _positions(source: WheelSource, headers: Mapping[str, str], commits: CommitRange) -> Sequence[int]:
    positions = matching(headers, commits)
    if headers and not positions:
        tell(f"{source.name} has the headers of no commit up to {commits.end[:10]}.")
    return positions


def matching(headers: Mapping[str, str], commits: CommitRange) -> Sequence[int]:
    """List the positions whose files equal `headers`, which gives a blob's hash for each path.

    A header that a commit lacks does not count against it, since the wheel also holds generated ones. Of the commits
    that match, though, only those that lack the fewest are listed.
    """
    same: set[str] = set()
    differing: set[str] = set()
    counts = {}

    def compare(position: int, blobs: Mapping[str, Blob | None]) -> None:
        for path, blob in blobs.items():
            same.discard(path)
            differing.discard(path)
            if blob and blob.oid == headers[path]:
                same.add(path)
            elif blob:
                differing.add(path)
        if same and not differing:
            counts[position] = len(same)

    compare(0, {path: commits.start_tree.blob(path) for path in headers})
    for position, step in enumerate(commits.steps, 1):
        compare(position, {path: step.blob_after(path) for path in step.paths if path in headers})
    most = max(counts.values(), default=0)
    return [position for position, count in counts.items() if count == most]


def _header_ids(source: WheelSource) -> dict[str, str]:
    """Hash a wheel's XLA headers. One that the index cannot give has none, unless the network is at fault."""
    kept = CacheFolder.ANSWERS.path / cache.key("header blobs", source.name)
    if not source.path and (known := _HEADERS.recall(kept)):
        return known.blobs
    try:
        headers = wheel.obtain(source).own_headers()
    except XlapatchError as error:
        if error.problems[0].network or source.path:
            raise
        tell(f"{source.name} cannot be used: {error}")
        return {}
    blobs = {path: File(file.read_bytes()).oid for path, file in headers.items()}
    if not source.path:
        _HEADERS.write(kept, _Headers(blobs))
    return blobs
