"""Names the upstream commit that removed a flag, or changed its default."""

import bisect
from collections.abc import Callable, Collection

from xlapatch.flags.source import FLAGS_FILE, Flag, defines, read_flags
from xlapatch.repo.history import versions_of
from xlapatch.repo.objects import Repo

_BATCH = 100


def removals(repo: Repo, revision: str, names: Collection[str]) -> dict[str, str]:
    """For each of `names` that existed before `revision`, the last commit that removed it."""
    found, left = dict[str, str](), set(names)
    versions = versions_of(repo, FLAGS_FILE, revision) if left else []
    for index, (commit, before) in enumerate(versions):
        if not left:
            break
        if index % _BATCH == 0:
            repo.want([blob.oid for _, blob in versions[index : index + _BATCH] if blob])
        source = repo.file(before, FLAGS_FILE).data if before else b""
        found |= {name: commit for name in left if defines(source, name)}
        left -= found.keys()
    return found


def changer(repo: Repo, base: str, upstream: str, name: str, has_changed: Callable[[Flag | None], bool]) -> str | None:
    """The commit from which the flag has its new form, if that came with an edit of the flags' own file."""
    commits = [commit for commit, _ in versions_of(repo, FLAGS_FILE, upstream, base)][::-1]
    first = bisect.bisect_left(commits, True, key=lambda commit: has_changed(read_flags(repo.tree(commit)).get(name)))
    if first == len(commits):
        return None
    earlier = read_flags(repo.tree(repo.resolve(f"{commits[first]}^") or base)).get(name)
    return None if has_changed(earlier) else commits[first]
