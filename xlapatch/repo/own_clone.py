"""A clone that is xlapatch's alone, so that it can be reset without asking."""

import os
import shutil
from pathlib import Path

from xlapatch.errors import Unavailable
from xlapatch.repo import remote, worktree
from xlapatch.repo.history import is_shallow
from xlapatch.repo.objects import Repo

_MARK = ".git/xlapatch-own"
_BORROWED = ".git/objects/info/alternates"


def own_clone(folder: Path, url: str, lender: Path | None) -> Repo:
    """It starts empty, and downloads on demand whatever it cannot borrow from `lender`, which is only read.

    The caller holds a lock that covers `folder`.
    """
    if folder.exists() and not (folder / _MARK).is_file():
        raise Unavailable(f"{folder} is not a clone that xlapatch made", "Move it away, or pass another --work DIR.")
    borrowed = (folder / _BORROWED).read_text().splitlines() if (folder / _BORROWED).is_file() else []
    if not all(map(os.path.isdir, borrowed)):
        shutil.rmtree(folder)
    if not folder.exists():
        _create(folder, lender)
    for lock in (folder / ".git").glob("*.lock"):  # Left by a git that was killed.
        lock.unlink()
    repo = Repo(folder, may_fetch=True)
    repo.git.run("config", "--", "remote.origin.url", url)
    return repo


def _create(folder: Path, lender: Path | None) -> None:
    draft = folder.with_name(f".{folder.name}.part")
    shutil.rmtree(draft, ignore_errors=True)
    repo = worktree.create_repository(draft, "unborn")
    partial = ("remote.origin.promisor=true", "remote.origin.partialCloneFilter=blob:none")
    for setting in (*remote.EXACT_BYTES, *partial, "remote.origin.fetch=+refs/heads/*:refs/remotes/origin/*"):
        repo.git.run("config", *setting.split("=", 1))
    # git would take a shallow lender's commits to come with all their history.
    if lender and worktree.is_repository(lender) and not is_shallow(source := Repo(lender)):
        (draft / _BORROWED).write_text(f"{_git_path(source, 'objects')}\n")
        if source.git.ask("config", "--bool", "core.sparseCheckout") == "true":
            (draft / ".git/info").mkdir(exist_ok=True)
            shutil.copyfile(_git_path(source, "info/sparse-checkout"), draft / ".git/info/sparse-checkout")
            repo.git.run("config", "core.sparseCheckout", "true")
    (draft / _MARK).touch()
    draft.rename(folder)


def _git_path(repo: Repo, name: str) -> str:
    return os.fsdecode(repo.git.run("rev-parse", "--path-format=absolute", "--git-path", name)).removesuffix("\n")


def reset_to(repo: Repo, commit: str) -> None:
    """Leave only that commit's files, and those that git ignores, which a build may reuse."""
    assert (repo.folder / _MARK).is_file()
    shutil.rmtree(repo.folder / ".git/xlapatch", ignore_errors=True)
    repo.git.run("checkout", "--quiet", "--force", "--detach", commit, "--", online=True)
    repo.git.run("clean", "--quiet", "--force", "--force", "-d")
