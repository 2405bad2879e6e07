"""What git knows of a work tree: where it is, its HEAD, its index and its branches."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from xlapatch.errors import Unavailable
from xlapatch.repo.objects import Repo
from xlapatch.repo.process import Git, GitFailed
from xlapatch.system.trees import Writes

_INDEX_ENTRY = re.compile(r"\d{6} (\w{40}) 0\t([^\0]+)\0(?:\s*ctime: \S+\s+mtime: (\d+):(\d+))?")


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


def locate(folder: Path) -> Location | None:
    """Find the repository that `folder` is in, if any."""
    try:
        query = ("--absolute-git-dir", "--is-inside-work-tree", "--show-object-format", "--show-prefix")
        git_dir, inside, hashes, prefix = os.fsdecode(Git(folder).run("rev-parse", *query)).split("\n")[:4]
    except GitFailed as error:
        if "not a git repository" in error.reason and not os.path.lexists(folder / ".git"):
            return None
        raise
    if hashes != "sha1":
        raise Unavailable(f"the repository at {folder} uses {hashes} hashes", "Use a clone of XLA, which uses SHA-1.")
    return Location(Path(git_dir), inside == "true", prefix.rstrip("/"))


def open_repository(folder: Path, *, may_fetch: bool = False) -> Repo:
    """Open the repository whose top is `folder`."""
    if not is_repository(folder):
        raise Unavailable(f"there is no git repository at {folder}", "Give the top folder of a clone.")
    return Repo(folder, may_fetch=may_fetch)


def is_repository(folder: Path) -> bool:
    location = locate(folder) if folder.is_dir() else None
    return location is not None and not location.prefix


def create_repository(folder: Path, branch: str) -> Repo:
    folder.mkdir(parents=True)
    repo = Repo(folder)
    repo.git.run("init", "--quiet", "--template=", f"--initial-branch={branch}")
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
    listing = repo.git.run("ls-files", "-t", "-z", "--", *paths, settings=("sparse.expectFilesOutsideOfPatterns=true",))
    return {os.fsdecode(entry[2:]) for entry in listing.split(b"\0") if entry.startswith(b"S ")}


def staged(repo: Repo) -> set[str]:
    """Return the paths where the index differs from HEAD."""
    listing = repo.git.run("diff-index", "--cached", "--name-only", "--no-renames", "--relative", "-z", "HEAD", "--")
    return {os.fsdecode(path) for path in listing.split(b"\0") if path}


def unmerged(repo: Repo) -> set[str]:
    """Return the paths where a merge, a rebase or `git stash pop` has left a conflict."""
    listing = os.fsdecode(repo.git.run("ls-files", "--unmerged", "-z"))
    return {entry.partition("\t")[2] for entry in listing.split("\0") if entry}


def read_index(repo: Repo, paths: Collection[str]) -> dict[str, IndexEntry]:
    """Return the index's entries for those of `paths` that it has without a conflict."""
    listing = os.fsdecode(repo.git.run("ls-files", "--stage", "--debug", "-z", "--", *paths)) if paths else ""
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
    return [lock for name in ("index", "HEAD") if location and (lock := location.git_dir / f"{name}.lock").exists()]


def maybe_changed(repo: Repo, commit: str, *, hidden: bool = True) -> set[str]:
    """Return every file that differs from `commit` and is not ignored, and some that were only touched.

    Without `hidden`, leave out those that the user has hidden from git with `update-index --assume-unchanged`.
    """
    tracked = repo.git.run("diff-index", "--name-only", "--no-renames", "--relative", "-z", commit, "--")
    untracked = repo.git.run("ls-files", "--others", "--exclude-standard", "-z")
    unwatched = []
    if hidden or repo.git.ask("config", "--bool", "core.ignoreStat") == "true":  # That setting marks every file so.
        unwatched = [entry[2:] for entry in repo.git.run("ls-files", "-v", "-z").split(b"\0") if entry[:1].islower()]
    return {os.fsdecode(path) for path in (*tracked.split(b"\0"), *untracked.split(b"\0"), *unwatched) if path}


def index_entries(prefix: str, writes: Writes) -> str:
    """Put `writes` in the form that `set_index` takes. Deletions come first, since a folder may replace a file."""
    return "".join(
        f"{file.mode if file else 0:o} {file.oid if file else '0' * 40}\t{prefix}{'/' if prefix else ''}{path}\0"
        for path, file in sorted(writes.items(), key=lambda item: item[1] is not None)
    )


def set_index(repo: Repo, entries: str) -> None:
    repo.git.run("update-index", "--add", "--replace", "-z", "--index-info", stdin=os.fsencode(entries))
    repo.git.ask("update-index", "-q", "--refresh")


def set_ref(repo: Repo, ref: str, commit: str | None) -> None:
    change = (ref, commit) if commit else ("-d", ref)
    repo.git.run("update-ref", "--no-deref", "-m", "xlapatch", *change)


def swap_ref(repo: Repo, ref: str, old: str | None, new: str | None) -> None:
    """Move, make or delete `ref`, and fail unless it is at `old`. None stands for no ref."""
    change = (ref, new) if new else ("-d", ref)
    repo.git.run("update-ref", "--no-deref", "-m", "xlapatch", *change, old or "")


def attach_head(repo: Repo, ref: str) -> None:
    repo.git.run("symbolic-ref", "-m", "xlapatch", "HEAD", ref)
