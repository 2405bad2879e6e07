"""Finds the commit of XLA that a TensorFlow wheel was built from, by the headers that it holds.

A wheel does not name its commit. But XLA changes some header in most hours, so only a short run of commits has the
wheel's very headers, and a quick build on any of those agrees with the wheel on every layout.
"""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch.builds.toolchain import index, wheel
from xlapatch.builds.toolchain.wheel import WheelSource
from xlapatch.carry.history.commit_range import CommitRange
from xlapatch.errors import Unavailable, XlapatchError
from xlapatch.manifest.schema import Manifest
from xlapatch.repo.objects import Blob
from xlapatch.system import cache
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import replace_file
from xlapatch.system.remarks import tell
from xlapatch.system.trees import File

_DEFAULT = "tf-nightly"
_MOST_TRIES = 5  # Each is a download of 600 MB.


@dataclass(frozen=True)
class WheelCommit:
    wheel: str
    """As --wheel takes it, from any folder."""
    commit: str
    """The likeliest of the commits that match."""
    first: int
    last: int
    """The positions in the range of the first and the last commit that match."""


def spec_for(manifest: Manifest, given: str | None, *, at_base: bool) -> str:
    """Return the wheel, or the package of nightlies, to look among. The manifest's dated nightly is only the base's."""
    spec = given or manifest.check.wheel or _DEFAULT
    if (path := (Path() if given else manifest.folder) / spec).exists():
        return str(path.resolve())
    package = spec.partition("==")[0]
    return package if wheel.follows_commit(package) and not given and not at_base else spec


def candidates(spec: str, commits: CommitRange) -> list[WheelSource]:
    """List the wheels that may have been built from one of `commits`, the oldest first."""
    if not wheel.follows_commit(spec):
        return [wheel.locate(spec, Path(), None)]
    first, last = sorted(commits.repo.commit(commit).date for commit in (commits.start, commits.end))
    listed = index.nightlies(spec)
    # A nightly of a later day is still of the last commit, if upstream has been quiet since.
    later = [name for name in listed if index.day_of(name) > last][:1]
    return [WheelSource(name) for name in (*(name for name in listed if first <= index.day_of(name) <= last), *later)]


def newest(spec: str, commits: CommitRange) -> WheelCommit:
    """Find the newest wheel that can be had here, and whose headers are those of one of `commits`."""
    tried = candidates(spec, commits)[::-1][:_MOST_TRIES]
    for source in tried:
        if found := commit_of(source, commits):
            return found
    span = f"a commit from {commits.start[:10]} to {commits.end[:10]}"
    names = f", such as {', '.join(source.name for source in tried)}" if tried else ""
    hint = (
        "Pass --wheel with one that has. A fork's own commits are in no wheel, so set `xla.track` to upstream's branch."
    )
    raise Unavailable(f"no wheel{names}{',' if tried else ''} has the headers of {span}", hint)


def commit_of(source: WheelSource, commits: CommitRange) -> WheelCommit | None:
    """Find a wheel's commit, or tell why there is none. Only a failure of the network is raised."""
    try:
        positions = matching(_header_ids(source), commits)
    except XlapatchError as error:
        if error.problems[0].network or source.path:
            raise
        tell(f"{source.name} cannot be used: {error}")
        return None
    if not positions:
        tell(f"{source.name} has the headers of no commit up to {commits.end[:10]}.")
        return None
    # What landed on the nightly's own day may have come after it.
    day = index.day_of(source.name)
    earlier = [at for at in positions if not day or commits.repo.commit(commits.commit_at(at)).date < day]
    commit = commits.commit_at(earlier[-1] if earlier else positions[0])
    return WheelCommit(str(source.path or source.name), commit, positions[0], positions[-1])


def matching(headers: Mapping[str, str], commits: CommitRange) -> Sequence[int]:
    """List the positions whose files equal `headers`, which gives a blob's hash for each path.

    A header that a commit lacks does not count against it, since the wheel also holds generated ones. Of the commits
    that match, though, only those that lack the fewest are listed.
    """
    same, differing = set[str](), set[str]()

    def compare(path: str, blob: Blob | None) -> None:
        same.discard(path)
        differing.discard(path)
        if blob:
            (same if blob.oid == headers[path] else differing).add(path)

    for path in headers:
        compare(path, commits.start_tree.blob(path))
    counts = [0 if differing else len(same)]
    for step in commits.steps:
        for path in step.changes.keys() & headers.keys():
            compare(path, step.changes[path][1])
        counts.append(0 if differing else len(same))
    most = max(counts)
    return [position for position, count in enumerate(counts) if most and count == most]


def _header_ids(source: WheelSource) -> dict[str, str]:
    """Hash a wheel's XLA headers as git would. The answer outlasts the wheel, which need not be downloaded again."""
    kept = CacheFolder.ANSWERS.path / cache.key("headers", source.name)
    if not source.path:
        with contextlib.suppress(OSError, ValueError, TypeError):
            return dict(json.loads(kept.read_bytes()))
    found = {path: File(file.read_bytes()).oid for path, file in wheel.obtain(source).own_headers().items()}
    if not source.path:
        replace_file(kept, json.dumps(found).encode())
    return found
