"""Everything that uses the network, and the lookup of the branch that a manifest tracks."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from xlapatch.errors import BadInput, Unavailable
from xlapatch.repo.history import is_shallow
from xlapatch.repo.objects import Repo
from xlapatch.repo.process import Git, GitFailed

_OWN_REFS = "refs/xlapatch/upstream/"
_IMPORTED_REF = "refs/xlapatch/imported"
# The bytes of a fresh checkout must not depend on who made it.
EXACT_BYTES = ("core.autocrlf=false", "core.eol=lf", "core.symlinks=true", f"core.attributesFile={os.devnull}")
FULL_HASH = re.compile("[0-9a-f]{40}")
ABBREVIATED_HASH = re.compile("[0-9a-f]{7,40}")


def clone(url: str, folder: Path, revision: str) -> None:
    """Make a partial clone checked out at `revision`. The folder appears only when it is complete."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{folder.name}.xlapatch-clone-", dir=folder.parent)).absolute()
    try:
        options = ["--progress", "--no-checkout", "--no-local", "--filter=blob:none", "--template="]
        options += [f"--config={setting}" for setting in EXACT_BYTES]
        _clone(Git(scratch), url, folder.name, options)
        repo = Repo(scratch / folder.name, may_fetch=True)
        repo.git.run_with_progress("checkout", "--quiet", "--progress", "--detach", require(repo, url, revision), "--")
        try:
            repo.folder.rename(folder)
        except OSError:
            if not (folder / ".git").exists():  # Otherwise another command made the same clone meanwhile.
                raise
    finally:
        shutil.rmtree(scratch)


def require(repo: Repo, url: str, revision: str, role: str = "revision") -> str:
    """The commit that `revision` names; downloaded if it is absent and `repo` may fetch."""
    commit = repo.resolve(revision) or tracked(repo, url, revision)
    if commit:
        return commit
    if repo.may_fetch:
        return fetch(repo, url, revision)
    hint = f"Run the command again with --fetch, or: {_fetch_command(repo, url, revision)}"
    raise Unavailable(f"the {role} {revision} is not in the repository at {repo.folder}", hint)


def tracked(repo: Repo, url: str, branch: str) -> str | None:
    """The newest known commit of upstream's `branch`. A local branch comes last: it may be stale, or the user's own."""
    remote = _remote_for(repo, url)
    names = [f"refs/remotes/{remote}/{branch}"] if remote else []
    names += [_OWN_REFS + branch, f"refs/remotes/upstream/{branch}", f"refs/remotes/origin/{branch}", branch]
    return next(filter(None, map(repo.resolve, names)), None)


def branch_name(repo: Repo, url: str, revision: str) -> str:
    """`main` for `origin/main`."""
    return revision.removeprefix(f"{_remote_for(repo, url)}/")


def is_upstream_branch(repo: Repo, url: str, revision: str) -> bool:
    name = branch_name(repo, url, revision)
    refs = (f"refs/remotes/{_remote_for(repo, url)}/{name}", _OWN_REFS + name)
    plain = name != "HEAD" and not FULL_HASH.fullmatch(name) and _can_be_fetched(repo, name)
    return plain and any(map(repo.resolve, refs))


def _can_be_fetched(repo: Repo, name: str) -> bool:
    return repo.git.ask("check-ref-format", _OWN_REFS + name) is not None


def start_shallow_mirror(url: str, folder: Path) -> None:
    """A bare clone with one commit and no file contents, from which single files of any revision can be read."""
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        options = ("--progress", "--bare", "--depth=1", "--filter=blob:none", "--no-local", "--no-tags", "--template=")
        _clone(Git(folder.parent), url, folder.name, options)


def _clone(git: Git, url: str, name: str, options: Sequence[str]) -> None:
    try:
        # As a setting, since git 2.34 refuses --origin for a bare clone.
        git.run_with_progress("clone", *options, "--", url, name, settings=("clone.defaultRemoteName=origin",))
    except GitFailed as error:
        hint = "Check the manifest's URL and the network, or pass the folder of a clone that you have."
        raise Unavailable(f"cannot clone {public(url)}: {error.cause}", hint) from None


def fetch(repo: Repo, url: str, revision: str, *, with_history: bool = False, aside: bool = False) -> str:
    """Download a branch, tag or commit. A shallow clone stays shallow unless `with_history`.

    What is fetched `aside`, such as a fork's `main`, is never taken for upstream's branch of that name.
    """
    if not _can_be_fetched(repo, revision):
        raise BadInput(f"'{revision}' is not something that can be fetched", "Give a branch, a tag or a full hash.")
    remote = _remote_for(repo, url)
    options = ["--progress", "--no-tags", "--no-write-fetch-head", "--no-prune", "--no-recurse-submodules"]
    if is_shallow(repo):
        options.append("--unshallow" if with_history else "--depth=1")
    # A branch of a known remote also updates that remote's own ref, as any fetch does.
    local = _IMPORTED_REF if aside else _OWN_REFS + revision
    try:
        repo.git.run_with_progress("fetch", *options, "--", remote or url, f"+{revision}:{local}")
    except GitFailed as error:
        hint = f"Check the name (a commit needs its full hash) and the network: {_fetch_command(repo, url, revision)}"
        raise Unavailable(f"cannot fetch {revision} from {public(url)}: {error.cause}", hint) from None
    commit = repo.resolve(local)
    if not commit:
        raise Unavailable(f"{revision} at {public(url)} is not a commit", "Give a branch, a tag or a commit.")
    return commit


def _remote_for(repo: Repo, url: str) -> str | None:
    for line in (repo.git.ask("config", "--local", "--get-regexp", r"^remote\..*\.url$") or "").splitlines():
        key, _, value = line.partition(" ")
        if _canonical(value) == _canonical(url):
            return key.removeprefix("remote.").removesuffix(".url")
    return None


def same_project(url: str, other: str) -> bool:
    return _canonical(url) == _canonical(other)


def _canonical(url: str) -> str:
    """The same for the https and the ssh address of one repository."""
    place = re.sub(r"^(\w+://)?([^/@]+@)?", "", url).replace(":", "/")
    return place.rstrip("/").removesuffix(".git").rstrip("/").lower()


def _fetch_command(repo: Repo, url: str, revision: str) -> str:
    depth = ["--depth=1"] if is_shallow(repo) else []
    refspec = revision if FULL_HASH.fullmatch(revision) else f"{revision}:{_OWN_REFS}{revision}"
    return shlex.join(["git", "-C", str(repo.folder), "fetch", *depth, _remote_for(repo, url) or public(url), refspec])


def public(url: str) -> str:
    """`url` without a user name or password."""
    return re.sub(r"^(https?://)[^/@]+@", r"\1", url)


def commit_link(url: str, commit: str) -> str | None:
    """The web page of a commit, in the form that GitHub, GitLab and Gitea share."""
    return f"{page}/commit/{commit}" if (page := web_page(url)) else None


def web_page(url: str) -> str | None:
    place = re.fullmatch(r"(?:https?://(?:[^/@]+@)?|(?:ssh://)?git@)([\w.-]+)[:/]([\w./-]+?)(?:\.git)?/?", url)
    return f"https://{place[1]}/{place[2]}" if place else None
