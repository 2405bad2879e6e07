"""What git knows of a work tree: where it is, its HEAD, its index, its refs, and how it converts its files."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from xlapatch.errors import Unavailable
from xlapatch.repo.objects import Repo
from xlapatch.repo.process import Git, GitFailed
from xlapatch.system.trees import File, Writes

_PUBLISHED = ("refs/tags/", "refs/remotes/", "refs/xlapatch/upstream/")
_LOCKS = ("index.lock", "HEAD.lock", "reftable/tables.list.lock")
_CHANGED_PATHS = ("diff-index", "--name-only", "--no-renames", "--relative", "-z")
_ADD = ("update-index", "--add", "--replace", "-z")
_INDEX_ENTRY = re.compile(r"\d{6} (\w{40}) 0\t([^\0]+)\0(?:\s*ctime: \S+\s+mtime: (\d+):(\d+))?")
_SCRATCH_SETTINGS = (
    "core.safecrlf=false",
    "core.ignoreStat=false",
    "core.looseCompression=0",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "index.sparse=false",
)


@dataclass(frozen=True)
class IndexEntry:
    oid: str
    written: int
    """The file's time, in nanoseconds, when git last wrote or read it. It is 0 if git did not note one."""


@dataclass(frozen=True)
class Location:
    git_dir: Path
    has_work_tree: bool
    prefix: str
    """The folder's path inside the work tree; empty at the top."""
    uses_sha1: bool


def locate(folder: Path) -> Location | None:
    """Find the repository that `folder` is in, if any."""
    try:
        query = ("--absolute-git-dir", "--is-inside-work-tree", "--show-object-format", "--show-prefix")
        git_dir, inside, hashes, prefix = os.fsdecode(Git(folder).run("rev-parse", *query)).split("\n")[:4]
    except GitFailed as error:
        if "not a git repository" in error.reason and not os.path.lexists(folder / ".git"):
            return None
        raise
    return Location(Path(git_dir), inside == "true", prefix.rstrip("/"), hashes == "sha1")


def locate_upstream(folder: Path) -> Location | None:
    """Find the repository that holds the XLA or JAX in `folder`. Their commits have SHA-1 hashes.

    So a folder inside a repository with other hashes is only an unpacked archive, and the top of one is refused.
    """
    location = locate(folder)
    if not location or location.uses_sha1:
        return location
    if location.prefix:
        return None
    hint = "Use a clone of upstream, or make the repository with `git init --object-format=sha1`."
    raise Unavailable(f"the repository at {folder} has SHA-256 hashes, and upstream's are SHA-1", hint)


def open_repository(folder: Path, *, may_fetch: bool = False) -> Repo:
    """Open the repository whose top is `folder`."""
    if not is_repository(folder):
        raise Unavailable(f"there is no git repository at {folder}", "Give the top folder of a clone.")
    return Repo(folder, may_fetch=may_fetch)


def is_repository(folder: Path) -> bool:
    """Tell whether `folder` is the top of a clone of XLA or JAX."""
    if not folder.is_dir():
        return False
    location = locate_upstream(folder)
    return location is not None and not location.prefix


def create_repository(folder: Path, branch: str) -> Repo:
    folder.mkdir(parents=True)
    repo = Repo(folder)
    repo.git.run("init", "--quiet", "--template=", "--object-format=sha1", f"--initial-branch={branch}")
    repo.git.run("config", "core.autocrlf", "false")
    return repo


def check_out(repo: Repo, commit: str) -> None:
    """Detach HEAD at `commit`. This is only for a repository that xlapatch made."""
    repo.git.run("checkout", "--quiet", "--detach", commit, "--", settings=(f"core.attributesFile={os.devnull}",))


def current_branch(repo: Repo) -> str | None:
    """Return the full name of the ref that HEAD is on."""
    return repo.git.ask("symbolic-ref", "--quiet", "HEAD")


def is_branch_name(repo: Repo, name: str) -> bool:
    return not name.startswith("-") and name != "HEAD" and repo.git.ask("check-ref-format", f"refs/heads/{name}") == ""


def branches(repo: Repo) -> dict[str, str]:
    """Map each branch's full name to the work tree that is on it, if any."""
    listing = os.fsdecode(repo.git.run("for-each-ref", "--format=%(refname) %(worktreepath)", "refs/heads/"))
    return {ref: path for ref, _, path in (line.partition(" ") for line in listing.splitlines())}


def outside_sparse_checkout(repo: Repo, paths: Collection[str]) -> set[str]:
    """Return those of `paths` that git expects to be absent from the disk."""
    if not paths:
        return set()
    settings = ("sparse.expectFilesOutsideOfPatterns=true",)
    entries = repo.git.entries("ls-files", "-t", "-z", "--", *paths, settings=settings)
    return {entry[2:] for entry in entries if entry.startswith("S ")}


def staged(repo: Repo) -> set[str]:
    """Return the paths where the index differs from HEAD."""
    return set(repo.git.entries(*_CHANGED_PATHS, "--cached", "HEAD", "--"))


def unmerged(repo: Repo) -> set[str]:
    """Return the paths where a merge, a rebase or `git stash pop` has left a conflict."""
    return {entry.partition("\t")[2] for entry in repo.git.entries("ls-files", "--unmerged", "-z")}


def read_index(repo: Repo, paths: Collection[str]) -> dict[str, IndexEntry]:
    """Return the index's entries for those of `paths` that it has without a conflict."""
    if not paths:
        return {}
    listing = os.fsdecode(repo.git.run("ls-files", "--stage", "--debug", "-z", "--", *paths))
    return {
        path: IndexEntry(oid, int(seconds or 0) * 10**9 + int(nanoseconds or 0))
        for oid, path, seconds, nanoseconds in _INDEX_ENTRY.findall(listing)
    }


def has_local_commits(repo: Repo, paths: Collection[str]) -> bool:
    """Tell whether one of `paths` is changed by a commit that HEAD has and no remote's branch does."""
    return bool(paths and repo.git.run("rev-list", "-1", "HEAD", "--not", "--remotes", "--", *paths))


def locks(repo: Repo) -> list[Path]:
    """Return the lock files that would stop git from changing the index or HEAD."""
    location = locate(repo.folder)
    return [lock for name in _LOCKS if location and (lock := location.git_dir / name).exists()]


def maybe_changed(repo: Repo, commit: str, *, hidden: bool = True) -> set[str]:
    """Return every file that differs from `commit` and is not ignored, and some that were only touched.

    Without `hidden`, leave out those that the user has hidden from git with `update-index --assume-unchanged`.
    """
    paths = set(repo.git.entries(*_CHANGED_PATHS, commit, "--"))
    paths.update(repo.git.entries("ls-files", "--others", "--exclude-standard", "-z"))
    if hidden or repo.git.ask("config", "--bool", "core.ignoreStat") == "true":  # That setting marks every file so.
        paths.update(entry[2:] for entry in repo.git.entries("ls-files", "-v", "-z") if entry[0].islower())
    return paths


def index_entries(prefix: str, writes: Writes) -> str:
    """Put `writes` in the form that `set_index` takes. Deletions come first, since a folder may replace a file."""
    deletions = [f"0 {'0' * 40}\t{posixpath.join(prefix, path)}\0" for path, file in writes.items() if not file]
    files = [f"{file.mode:o} {file.oid}\t{posixpath.join(prefix, path)}\0" for path, file in writes.items() if file]
    return "".join(deletions + files)


def set_index(repo: Repo, entries: str) -> None:
    repo.git.run(*_ADD, "--index-info", stdin=os.fsencode(entries))
    repo.git.ask("update-index", "-q", "--refresh")


def swap_ref(repo: Repo, ref: str, old: str | None, new: str | None) -> None:
    """Move, make or delete `ref`, and fail unless it is at `old`. None stands for no ref."""
    change = (ref, new) if new else ("-d", ref)
    repo.git.run("update-ref", "--no-deref", "-m", "xlapatch", *change, old or "")


def attach_head(repo: Repo, ref: str) -> None:
    repo.git.run("symbolic-ref", "-m", "xlapatch", "HEAD", ref)


def full_ref(repo: Repo, revision: str) -> str | None:
    """Return the full name of the ref that `revision` names. For HEAD that is its branch, or HEAD if detached."""
    return (
        repo.git.ask("rev-parse", "--verify", "--quiet", "--symbolic-full-name", "--end-of-options", revision) or None
    )


def only_on(repo: Repo, ref: str, *others: str) -> list[str]:
    """List the commits that `ref` holds, and that no other ref and none of the commits `others` does."""
    return repo.git.run("rev-list", ref, "--not", f"--exclude={ref}", "--glob=refs/*", *others, "--").decode().split()


def is_published_apart(repo: Repo, commit: str, later: str, places: Collection[str] = _PUBLISHED) -> bool:
    """Tell whether a ref in one of `places`, by default a tag or a fetched branch, holds `commit` but not `later`."""
    return bool(repo.git.run("for-each-ref", "--count=1", f"--contains={commit}", f"--no-contains={later}", *places))


def branch_being_rebased(repo: Repo) -> str | None:
    """Return the ref that `git rebase` has stopped in the middle of, in this work tree."""
    for name in ("rebase-merge/head-name", "rebase-apply/head-name"):
        record = repo.git.path(name)
        if record.is_file():
            return os.fsdecode(record.read_bytes()).strip()
    return None


def as_added(repo: Repo, prefix: str, files: Mapping[str, File], before: Writes) -> dict[str, File]:
    """Return the work tree's `files` as `git add` would store them, if the index held `before`.

    That depends on `core.autocrlf`, `core.fileMode`, `core.symlinks`, and the attributes `text`, `eol`, `ident`,
    `working-tree-encoding` and `filter`. So git does it, with a scratch index and a scratch object folder.
    """
    if not files:
        return {}
    with _scratch(repo) as scratch:
        earlier = {path: file for path in files if (file := before.get(path))}
        for file in earlier.values():
            if b"\r" in file.data:  # git keeps the line ends of a file that was committed with CRLF.
                _store(scratch, file)
        scratch.git.run(*_ADD, "--index-info", stdin=os.fsencode(index_entries(prefix, earlier)))
        scratch.git.run(*_ADD, "--stdin", stdin=os.fsencode("".join(f"{path}\0" for path in files)))

        added = dict(files)
        for entry in scratch.git.entries("ls-files", "--stage", "-z"):
            fields, _, path = entry.partition("\t")
            mode, oid, _ = fields.split()
            data = files[path].data if oid == files[path].oid else scratch.read(oid, path)
            added[path] = File(data, int(mode, 8))
    return added


def as_checked_out(repo: Repo, prefix: str, path: str, file: File) -> bytes:
    """Return the bytes that `git checkout` would write for `file` at `path`."""
    with _scratch(repo) as scratch:
        _store(scratch, file)
        return scratch.git.run("cat-file", "--filters", "--path", posixpath.join(prefix, path), file.oid)


@contextmanager
def _scratch(repo: Repo) -> Iterator[Repo]:
    """Give the same work tree with an empty index and an empty folder of objects."""
    import tempfile  # Here, since it would slow `apply`.

    with tempfile.TemporaryDirectory(prefix="xlapatch-index-") as folder:
        scratch = Repo(repo.folder)
        scratch.git.variables |= {"GIT_INDEX_FILE": f"{folder}/index", "GIT_OBJECT_DIRECTORY": folder}
        scratch.git.settings += _SCRATCH_SETTINGS
        yield scratch


def _store(repo: Repo, file: File) -> None:
    repo.git.run("hash-object", "-w", "--no-filters", "--stdin", stdin=file.data)
