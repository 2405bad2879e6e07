"""Reads commits, trees and blobs through one long-lived `git cat-file`. Needs neither a work tree nor refs."""

import contextlib
import fcntl
import os
import posixpath
import re
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from xlapatch.errors import BadInput, Unavailable
from xlapatch.repo.process import Git, GitFailed, Process
from xlapatch.system.limits import MIB
from xlapatch.system.memo import Memo
from xlapatch.system.text import decode
from xlapatch.system.trees import EXECUTABLE, REGULAR, SYMLINK, File

FOLDER = 0o040000
SUBMODULE = 0o160000
# By the length of a hash. XLA has SHA-1, and a project that git 3.0 made has SHA-256.
_TREE_ENTRY = {2 * size: re.compile(rb"([0-7]+) ([^\0]+)\0(.{%d})" % size, re.DOTALL) for size in (20, 32)}
_PERSON = re.compile(r"^(author|committer) (.*?) ?<(.*)> ([0-9]{1,11})", re.MULTILINE)
_NOBODY = ("", "", "0")
_CACHE_BYTES = 32 * MIB
_MOST_PENDING = 300  # The requests must fit in the smallest pipe, or both sides would wait for each other.


class MissingObject(Unavailable):
    """A partial or shallow clone lacks an object."""

    def __init__(self, what: str, folder: Path, *, network: bool) -> None:
        hint = "If it is a partial clone, run `xlapatch status --fetch` to download what the series needs."
        super().__init__(f"the repository at {folder} lacks {what}", hint, network=network)


class Blob(NamedTuple):
    """A file that has not been read yet."""

    oid: str
    mode: int


@dataclass(frozen=True)
class Commit:
    oid: str
    tree: str
    author: str
    address: str
    committer_address: str
    time: int
    """When it was committed, which is when it landed."""
    message: str

    @property
    def subject(self) -> str:
        return self.message.strip().partition("\n")[0].strip()

    @property
    def date(self) -> str:
        return datetime.fromtimestamp(self.time, UTC).date().isoformat()


class Repo:
    """A git repository, as a store of objects. It may be bare, shallow or partial."""

    def __init__(self, folder: Path, *, may_fetch: bool = False) -> None:
        self.folder = folder
        self.git = Git(folder)
        self.may_fetch = may_fetch
        """Whether objects that a partial clone lacks may be downloaded."""
        self.lacked: set[str] = set()
        """The objects that were asked for in vain."""
        self.memo = Memo()
        """What has been worked out about this repository's commits and blobs."""
        self._reader = _ObjectReader(self.git)
        self._commits: set[str] = set()
        self._parsed: dict[str, Commit] = {}
        self._present: set[str] = set()
        self._lost_to_network: set[str] = set()
        self._listings: dict[str, dict[str, Blob]] = {}

    def resolve(self, revision: str) -> str | None:
        """Return the full hash of the commit that `revision` names."""
        check_revision(revision)
        if revision in self._commits:
            return revision
        commit = self.git.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        if commit:
            self._commits.add(commit)
        return commit

    def commit(self, oid: str) -> Commit:
        if oid not in self._parsed:
            head, _, message = decode(self.read(oid, f"commit {oid}"), "replace").partition("\n\n")
            people = {role: fields for role, *fields in _PERSON.findall(head)}
            author, address, _ = people.get("author", _NOBODY)
            _, committer, time = people.get("committer", _NOBODY)
            self._parsed[oid] = Commit(oid, head.split()[1], author, address, committer, int(time), message)
        return self._parsed[oid]

    def want_commits(self, oids: Iterable[str]) -> None:
        """Announce commits that are about to be read. Even a partial clone has them."""
        self._reader.expect(oid for oid in oids if oid not in self._parsed)

    def tree(self, commit: str, prefix: str = "") -> "CommitTree":
        return CommitTree(self, self.commit(commit).tree, prefix)

    def file(self, blob: Blob, path: str) -> File:
        return File(self.read(blob.oid, f"a version of {path} ({blob.oid[:10]})"), blob.mode)

    def find_blob(self, abbreviation: str) -> bytes | None:
        """Return the content that a patch's `index` line names, if the repository happens to have it."""
        if len(abbreviation) < 7 or not abbreviation.strip("0"):
            return None
        found = self._reader.get(abbreviation)
        if not found and len(abbreviation) == 40 and self.may_fetch:
            self.want([abbreviation])
            self.lacked.discard(abbreviation)  # An `index` line may be made up, so this is no gap in the clone.
            found = self._reader.get(abbreviation)
        if found and found[0] == b"blob":
            return found[1]
        return None

    def listing(self, tree: str) -> dict[str, Blob]:
        if tree not in self._listings:
            entries = _TREE_ENTRY[len(tree)].findall(self.read(tree, f"the folder listing {tree[:10]}"))
            self._listings[tree] = {os.fsdecode(name): Blob(oid.hex(), tidy_mode(mode)) for mode, name, oid in entries}
        return self._listings[tree]

    def read(self, oid: str, what: str) -> bytes:
        """Return an object's content. `what` names it in the error for a clone that lacks it."""
        if oid not in self.lacked:
            found = self._reader.get(oid)
            if not found and self.may_fetch:
                self.want([oid])
                found = self._reader.get(oid)
            if found:
                self._present.add(oid)
                return found[1]
        self.lacked.add(oid)
        raise MissingObject(what, self.folder, network=oid in self._lost_to_network)

    @cached_property
    def promisor(self) -> str | None:
        """The remote that a partial clone gets missing objects from."""
        found = self.git.ask("config", "--local", "--get-regexp", r"^remote\..*\.promisor$", "true")
        if found:
            return found.split()[0].removeprefix("remote.").removesuffix(".promisor")
        return self.git.ask("config", "--local", "extensions.partialClone")

    def want(self, oids: Collection[str]) -> None:
        """Announce objects that are about to be read, so that git can start on them."""
        # A partial clone gets, or is found to lack, all of them at once: one at a time costs a process each.
        if (self.may_fetch or self.lacked) and self.promisor:
            self._obtain(set(oids) - self._present - self.lacked)
        self._reader.expect(oid for oid in oids if oid not in self.lacked)

    def _obtain(self, oids: set[str]) -> None:
        missing = self._missing(oids)
        if missing and self.may_fetch and self.promisor:
            options = ("--no-tags", "--no-write-fetch-head", "--filter=blob:none", "--stdin", "--", self.promisor)
            settings = ("fetch.negotiationAlgorithm=noop",)
            try:
                self.git.run("fetch", *options, stdin=_lines(sorted(missing)), online=True, settings=settings)
            except GitFailed as error:  # What is still missing is reported by whoever needs it.
                if error.network:
                    self._lost_to_network |= missing
            missing = self._missing(missing)
        self.lacked |= missing
        self._present |= oids - missing

    def _missing(self, oids: set[str]) -> set[str]:
        if not oids:
            return oids
        listing = ("rev-list", "--objects", "--no-walk", "--missing=allow-any", "--ignore-missing", "--stdin")
        return oids - {line[:40].decode() for line in self.git.run(*listing, stdin=_lines(sorted(oids))).splitlines()}


def is_used(repo: Repo, commit: str, word: str, suffixes: Iterable[str]) -> bool:
    """Whether a file with one of these suffixes has `word` on a line that has no `//` comment."""
    return _grep(repo, commit, ("--quiet", "-e", word, "--and", "--not", "-e", "//"), suffixes) is not None


def files_using(repo: Repo, commit: str, words: Iterable[str], suffixes: Iterable[str]) -> list[str]:
    """List the files with one of these suffixes that have any of `words`, of which there must be at least one."""
    listing = _grep(repo, commit, ("-l", "-z", *(f"-e{word}" for word in sorted(words))), suffixes) or ""
    return [entry.removeprefix(f"{commit}:") for entry in listing.split("\0")[:-1]]


def _grep(repo: Repo, commit: str, query: tuple[str, ...], suffixes: Iterable[str]) -> str | None:
    """Search a commit's files for whole words. Files that a partial clone lacks do not count."""
    options = ("--word-regexp", "--fixed-strings", "--no-recurse-submodules", "--no-color", "--no-full-name")
    command = ("--no-literal-pathspecs", "grep", *options, *query, commit, "--", *(f"*{end}" for end in suffixes))
    return repo.memo.recall(command, lambda: repo.git.ask(*command))


def check_revision(revision: str) -> None:
    if not revision or revision.startswith("-") or not revision.isprintable():
        raise BadInput(f"'{revision}' is not a revision", "Give a commit, a tag or a branch. None starts with `-`.")


def _lines(oids: Iterable[str]) -> bytes:
    return "".join(f"{oid}\n" for oid in oids).encode()


@cache
def tidy_mode(text: bytes) -> int:
    """Read a file mode as git does. Old trees hold modes such as 100664, which it takes for 100644."""
    mode = int(text, 8)
    if mode in (0, FOLDER, SUBMODULE, SYMLINK):
        return mode
    return EXECUTABLE if mode & 0o100 else REGULAR


class CommitTree:
    """The files of one commit, or of one folder in it."""

    def __init__(self, repo: Repo, root: str, prefix: str = "") -> None:
        self._repo = repo
        self._root = root
        self._prefix = prefix
        self._folders: dict[str, dict[str, Blob]] = {}

    def _listing(self, folder: str) -> dict[str, Blob]:
        if folder not in self._folders:
            listing = self._repo.listing(self._root)
            for name in filter(None, f"{self._prefix}/{folder}".split("/")):
                entry = listing.get(name)
                listing = self._repo.listing(entry.oid) if entry and entry.mode == FOLDER else {}
            self._folders[folder] = listing
        return self._folders[folder]

    def blob(self, path: str) -> Blob | None:
        folder, _, name = path.rpartition("/")
        entry = self._listing(folder).get(name)
        if entry and entry.mode not in (FOLDER, SUBMODULE):
            return entry
        return None

    def get(self, path: str) -> File | None:
        blob = self.blob(path)
        return blob and self._repo.file(blob, path)

    def files_under(self, folder: str) -> Iterator[str]:
        prefix = posixpath.join(folder, "")
        for name, child in self._listing(folder).items():
            if child.mode == FOLDER:
                yield from self.files_under(prefix + name)
            else:
                yield prefix + name


class _ObjectReader:
    """Asks one `git cat-file --batch` for objects, ahead of need where it can, and keeps the latest in memory."""

    def __init__(self, git: Git) -> None:
        self._git = git
        self._process: Process | None = None
        self._pending: deque[str] = deque()
        self._cache: OrderedDict[str, tuple[bytes, bytes]] = OrderedDict()
        self._cached_bytes = 0
        self._pid = os.getpid()

    def _leave_parents_git(self) -> None:
        """In a forked worker, start afresh: two processes cannot share one pipe."""
        if self._pid != os.getpid():
            self._pid, self._process = os.getpid(), None
            self._pending.clear()

    def get(self, name: str) -> tuple[bytes, bytes] | None:
        """Return an object's type and content."""
        while name not in self._cache:
            self._leave_parents_git()
            if name not in self._pending:
                self._send([name])
            awaited = self._pending.popleft()
            found = self._receive()
            if found:
                self._keep(awaited, found)
            if awaited == name:
                return found
        self._cache.move_to_end(name)
        return self._cache[name]

    def expect(self, names: Iterable[str]) -> None:
        """Have git start on objects that will be asked for soon."""
        self._leave_parents_git()
        known = set(self._pending)
        wanted = [name for name in dict.fromkeys(names) if name not in self._cache and name not in known]
        if wanted:
            self._send(wanted[: max(_MOST_PENDING - len(known), 0)])

    def _send(self, names: list[str]) -> None:
        if not self._process:
            self._process = self._git.start("cat-file", "--batch")
            with contextlib.suppress(AttributeError, OSError):  # A larger pipe lets git get further ahead, on Linux.
                fcntl.fcntl(self._process.stdout, fcntl.F_SETPIPE_SZ, MIB)
        self._pending += names
        with contextlib.suppress(BrokenPipeError):  # git has died on an earlier request, which `_receive` will find.
            os.write(self._process.stdin.fileno(), _lines(names))  # Unbuffered, so nothing is left to flush.

    def _receive(self) -> tuple[bytes, bytes] | None:
        assert self._process
        header = self._process.stdout.readline().split()
        if len(header) == 3:
            data = self._process.stdout.read(int(header[2]))
            if self._process.stdout.read(1) == b"\n":
                return header[1], data
        # In a partial clone git has died, or has written a warning that nobody will read.
        self._process = None
        self._pending.clear()
        return None

    def _keep(self, name: str, found: tuple[bytes, bytes]) -> None:
        self._cache[name] = found
        self._cached_bytes += len(found[1])
        while self._cached_bytes > _CACHE_BYTES:
            self._cached_bytes -= len(self._cache.popitem(last=False)[1][1])
