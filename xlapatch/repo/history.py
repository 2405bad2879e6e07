"""The commits between two revisions, each with the files that it changed. No file's content is read."""

import os
import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import TypeVar

from xlapatch.repo.objects import SUBMODULE, Blob, Repo, tidy_mode
from xlapatch.system.trees import Change, change_between

T = TypeVar("T")
_LEAST_BATCH = 500
_MOST_PROCESSES = 4
Changes = dict[str, tuple[Blob | None, Blob | None]]


@dataclass(frozen=True)
class CommitStep:
    """One move along history."""

    commit: str | None
    """None for a jump over history that the clone lacks."""
    undoes: bool
    """Whether this goes back, from `commit` to its parent."""
    arrives_at: str
    listing: bytes
    """What `git diff-tree --raw -z` says of it. Most steps' changes are never asked for."""

    @property
    def paths(self) -> list[str]:
        return os.fsdecode(self.listing).split("\0")[1::2]

    @cached_property
    def changes(self) -> Changes:
        return _changes(self.listing)

    def blob_after(self, path: str) -> Blob | None:
        """Return what the step leaves at `path`, which must be one of its paths."""
        end = (self.listing + b"\0").index(b"\0%s\0" % os.fsencode(path))
        _, mode, _, oid, _ = self.listing[self.listing.rfind(b"\0", 0, end) + 1 : end].split()
        return _blob(oid, mode)


def steps_between(repo: Repo, start: str, end: str) -> list[CommitStep]:
    """List the steps back along first parents from `start` to where the two histories meet, then forward to `end`."""
    if start == end:
        return []
    forward = _with_parents(repo, end, start, "--first-parent")[::-1]
    resume = forward[0][1] if forward else end  # Where the way forward starts.
    moves: list[tuple[str | None, str, str]] = []
    turn = start  # Where the way back ends.
    if resume != start:
        for commit, turn in _with_parents(repo, start, end, "--first-parent"):
            moves.append((commit, commit, turn))
    if turn != resume:
        moves.append((None, turn, resume))
    moves += [(commit, parent, commit) for commit, parent in forward]
    pairs = [(source, target) for _, source, target in moves]
    listings = _listings(repo, pairs)
    return [CommitStep(commit, commit == source, target, listings[source, target]) for commit, source, target in moves]


def _listings(repo: Repo, pairs: list[tuple[str, str]]) -> dict[tuple[str, str], bytes]:
    """Have `git diff-tree` list what differs between each pair of commits, unless that is remembered."""
    new = [pair for pair in pairs if not repo.memo.knows(("diff-tree", *pair))]
    size = max(_LEAST_BATCH, -(-len(new) // min(os.cpu_count() or 1, _MOST_PROCESSES)))
    from concurrent.futures import ThreadPoolExecutor  # Here, since it loads `logging`, and would slow `apply`.

    with ThreadPoolExecutor() as pool:
        batches = pool.map(lambda first: _diff_trees(repo, new[first : first + size]), range(0, len(new), size))
        listed = dict(zip(new, chain.from_iterable(batches), strict=True))
    return {pair: repo.memo.recall(("diff-tree", *pair), partial(listed.__getitem__, pair)) for pair in pairs}


def _with_parents(repo: Repo, tip: str, stop: str, *options: str) -> list[tuple[str, str]]:
    listing = repo.git.run("rev-list", *options, "--parents", tip, f"^{stop}", "--").decode()
    # A root commit, or the oldest commit of a shallow clone, has no parent to be compared with.
    return [(words[0], words[1]) for words in map(str.split, listing.splitlines()) if len(words) > 1]


def _diff_trees(repo: Repo, pairs: list[tuple[str, str]]) -> list[bytes]:
    flags = ("-r", "--raw", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules", "--always", "--stdin")
    request = "".join(f"{target} {source}\n" for source, target in pairs).encode()
    fields = iter(repo.git.run("diff-tree", *flags, stdin=request, online=repo.may_fetch).split(b"\0")[:-1])
    listings: list[list[bytes]] = []
    for field in fields:
        if field.startswith(b":"):
            listings[-1] += field, next(fields)
        else:
            listings.append([])
    return [b"\0".join(listing) for listing in listings]


def _changes(listing: bytes) -> Changes:
    fields, changes = listing.split(b"\0"), {}
    for field, path in zip(fields[::2], fields[1::2], strict=False):
        old_mode, new_mode, old, new, _ = field[1:].split()
        changes[os.fsdecode(path)] = _blob(old, old_mode), _blob(new, new_mode)
    return changes


def _blob(oid: bytes, mode: bytes) -> Blob | None:
    tidy = tidy_mode(mode)
    if tidy in (0, SUBMODULE):
        return None
    return Blob(oid.decode(), tidy)


def is_shallow(repo: Repo) -> bool:
    return repo.git.ask("rev-parse", "--is-shallow-repository") == "true"


def merge_base(repo: Repo, one: str, other: str) -> str | None:
    return repo.git.ask("merge-base", one, other)


def parents_of(repo: Repo, commit: str) -> list[str]:
    return repo.git.run("rev-list", "--parents", "--max-count=1", commit, "--").decode().split()[1:]


def commits_above(repo: Repo, start: str, tip: str) -> list[tuple[str, str]]:
    """List commits with their parents, oldest first: first parents if those lead to `start`, else all but merges."""
    line = _with_parents(repo, tip, start, "--first-parent")[::-1]
    if not line or line[0][1] == start:
        return line
    return _with_parents(repo, tip, start, "--no-merges", "--topo-order", "--reverse")


def change_of(repo: Repo, old: str, new: str) -> Change:
    """Return the change from one commit's files to another's, with the renames that git sees."""
    blobs = _changes(*_diff_trees(repo, [(old, new)]))
    repo.want([blob.oid for pair in blobs.values() for blob in pair if blob])
    renames = {}
    if any(not before for before, _ in blobs.values()) and any(not after for _, after in blobs.values()):
        fields = repo.git.entries("diff-tree", "-r", "-M", "-z", "--name-status", "--diff-filter=R", old, new, "--")
        renames = dict(zip(fields[2::3], fields[1::3], strict=True))
    writes = {path: after and repo.file(after, path) for path, (_, after) in blobs.items()}
    return change_between(repo.tree(old), writes, renames)


def author_date(repo: Repo, commit: str) -> str:
    """Return the date when `commit` was written, in git's raw form."""
    author = re.search(rb"^author .*> (\d+ [+-]\d{4})$", repo.read(commit, f"commit {commit}"), re.MULTILINE)
    return author[1].decode() if author else ""


def versions_of(repo: Repo, path: str, tip: str, stop: str | None = None) -> list[tuple[str, Blob | None]]:
    """List each commit that changed `path`, and what was there before it, newest first along first parents."""
    form = ("--first-parent", "--diff-merges=first-parent", "--raw", "--no-abbrev", "--no-renames", "--format=%H")
    plain = ("--no-follow", "--no-show-signature", "--no-color")
    span = f"{stop}..{tip}" if stop else tip
    words = repo.git.run("log", *form, *plain, span, "--", path)
    found = re.findall(rb"^([0-9a-f]{40,64})\n+:(\d+) \d+ (\w+)", words, re.MULTILINE)
    return [(commit.decode(), _blob(oid, mode)) for commit, mode, oid in found]


def first_true(items: Sequence[T], holds: Callable[[T], bool]) -> int:
    """Bisect commits or versions for the index of the first that `holds` for, or else return `len(items)`."""
    # Halving a power of two tests the same items again when more have been added, so the memo knows the answers.
    indexes = range(2 ** len(items).bit_length() - 1)
    return bisect_left(indexes, True, key=lambda index: index >= len(items) or holds(items[index]))
