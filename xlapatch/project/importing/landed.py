"""Finds the commit that a pull request landed as."""

import re

from xlapatch.repo import remote
from xlapatch.repo.objects import Repo

_IMPORTED = re.compile(r"^Imported from GitHub PR (\S+)/pull/\d+", re.MULTILINE)
_GITHUB = "noreply@github.com"


def landed_commit(repo: Repo, number: str, upstream: str, url: str) -> str | None:
    """Find the newest commit of `upstream` that names the pull request of the project at `url` in its subject.

    XLA imports a request as one commit, `PR #N: title`. GitHub itself squashes one to `title (#N)`.
    """
    words = ("--first-parent", "--fixed-strings", f"--grep=PR #{number}:", f"--grep=(#{number})", upstream, "--")
    for commit in map(repo.commit, repo.git.run("rev-list", *words).decode().split()):
        if commit.subject.startswith(f"PR #{number}:") and _is_from(commit.message, url):
            return commit.oid
        if commit.subject.endswith(f"(#{number})") and commit.committer_address == _GITHUB:
            return commit.oid
    return None


def commit_that_merged(repo: Repo, tip: str, upstream: str) -> str:
    """Find the merge that brought `tip` into `upstream`. Without one, `tip` itself was pushed there."""
    merges = repo.git.run("rev-list", "--merges", "--parents", upstream, f"^{tip}", "--").decode()
    return next((commit for commit, _, *others in map(str.split, merges.splitlines()) if tip in others), tip)


def _is_from(message: str, url: str) -> bool:
    """Tell whether the number is this project's. XLA's history also holds TensorFlow's and JAX's requests."""
    source = _IMPORTED.search(message)
    if not source:
        return True
    return remote.same_project(source[1], url) if remote.web_page(url) else source[1].endswith("/xla")
