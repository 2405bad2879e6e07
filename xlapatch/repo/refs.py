"""Asks which commits the refs of a repository hold."""

import os
from pathlib import Path

from xlapatch.repo.objects import Repo


def full_ref(repo: Repo, revision: str) -> str | None:
    """Return the full name of the ref that `revision` names. For HEAD that is its branch, or HEAD if detached."""
    return (
        repo.git.ask("rev-parse", "--verify", "--quiet", "--symbolic-full-name", "--end-of-options", revision) or None
    )


def only_on(repo: Repo, ref: str, *others: str) -> list[str]:
    """List the commits that `ref` holds, and that no other ref and none of the commits `others` does."""
    return repo.git.run("rev-list", ref, "--not", f"--exclude={ref}", "--glob=refs/*", *others, "--").decode().split()


def is_published_apart(repo: Repo, commit: str, later: str) -> bool:
    """Tell whether a tag or a fetched branch holds `commit` but not `later`."""
    places = ("refs/tags/", "refs/remotes/", "refs/xlapatch/upstream/")
    return bool(repo.git.run("for-each-ref", "--count=1", f"--contains={commit}", f"--no-contains={later}", *places))


def branch_being_rebased(repo: Repo) -> str | None:
    """Return the ref that `git rebase` has stopped in the middle of, in this work tree."""
    git_dir = Path(os.fsdecode(repo.git.run("rev-parse", "--absolute-git-dir")).removesuffix("\n"))
    for record in (git_dir / "rebase-merge/head-name", git_dir / "rebase-apply/head-name"):
        if record.is_file():
            return os.fsdecode(record.read_bytes()).strip()
    return None
