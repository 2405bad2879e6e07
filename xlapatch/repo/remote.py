"""Clones and fetches, and looks up the branch that a manifest tracks."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xlapatch.errors import BadInput, Unavailable
from xlapatch.repo import worktree
from xlapatch.repo.history import is_shallow
from xlapatch.repo.objects import Repo
from xlapatch.repo.process import Git, GitFailed
from xlapatch.system.secrets import public

_OWN_REFS = "refs/xlapatch/upstream/"
_IMPORTED_REF = "refs/xlapatch/imported"
_OWN_MARK = ".git/xlapatch-own"
_BORROWED = ".git/objects/info/alternates"
# The bytes of a fresh checkout must not depend on who made it.
_EXACT_BYTES = ("core.autocrlf=false", "core.eol=lf", "core.symlinks=true", f"core.attributesFile={os.devnull}")
_PARTIAL = (
    "remote.origin.promisor=true",
    "remote.origin.partialCloneFilter=blob:none",
    "remote.origin.fetch=+refs/heads/*:refs/remotes/origin/*",
)
TOKEN = "XLAPATCH_TOKEN"
"""The variable that holds a token for a private repository. Only its name is ever written down."""
_TOKEN_HELPER = (
    f'!give() {{ if test "$1" = get && test -n "${TOKEN}"; then '
    f'printf "username=x-access-token\\npassword=%s\\n" "${TOKEN}"; fi; }}; give'
)
_NO_CREDENTIALS = re.compile(r"could not read (Username|Password)|Authentication failed|returned error: 40[13]")
FULL_HASH = re.compile("[0-9a-f]{40}")
ABBREVIATED_HASH = re.compile("[0-9a-f]{7,40}")


def clone(url: str, folder: Path, revision: str) -> None:
    """Make a partial clone, checked out at `revision`."""
    with _new_clone(folder, url, "--no-checkout") as repo:
        repo.git.run_with_progress("checkout", "--quiet", "--progress", "--detach", require(repo, url, revision), "--")


def start_shallow_mirror(url: str, folder: Path) -> None:
    """Make a bare clone with one commit and no file contents, from which single files of any revision can be read."""
    if not folder.is_dir():
        with _new_clone(folder, url, "--bare", "--depth=1", "--no-tags"):
            pass


def own_clone(folder: Path, url: str, lender: Path) -> Repo:
    """Open a clone that is xlapatch's alone, so that it can be reset without asking. The caller holds a lock on it.

    It starts empty, and downloads on demand whatever it cannot borrow from `lender`, which is only read.
    """
    if folder.exists() and not (folder / _OWN_MARK).is_file():
        raise Unavailable(f"{folder} is not a clone that xlapatch made", "Move it away, or pass another --work DIR.")
    lenders = folder / _BORROWED
    if lenders.is_file() and not all(map(os.path.isdir, lenders.read_text().splitlines())):
        shutil.rmtree(folder)
    if not folder.exists():
        with _new_clone(folder, None) as repo:
            # git would take a shallow lender's commits to come with all their history.
            if worktree.is_repository(lender) and not is_shallow(source := Repo(lender)):
                _borrow(repo, source)
            (repo.folder / _OWN_MARK).touch()
    for lock in (*folder.glob(".git/*.lock"), *folder.glob(".git/reftable/*.lock")):  # Left by a git that was killed.
        lock.unlink()
    repo = Repo(folder, may_fetch=True)
    repo.git.run("config", "--", "remote.origin.url", url)
    return repo


def is_own(repo: Repo) -> bool:
    """Tell whether `own_clone` made this clone, so that every commit in it is upstream's."""
    return (repo.folder / _OWN_MARK).is_file()


def offer_token(repo: Repo, url: str) -> None:
    """Have a clone from `own_clone` give the token to the host of `url` when it asks, and to no other."""
    for key in (repo.git.ask("config", "--local", "--name-only", "--get-regexp", r"^credential\.") or "").splitlines():
        repo.git.run("config", "--unset-all", key)
    if host := re.match("https?://[^/]+", public(url)):
        repo.git.run("config", f"credential.{host[0]}.helper", _TOKEN_HELPER)


def reset_to(repo: Repo, commit: str) -> None:
    """Leave in a clone from `own_clone` only that commit's files, and those that git ignores, which a build reuses."""
    assert is_own(repo)
    shutil.rmtree(repo.folder / ".git/xlapatch", ignore_errors=True)
    repo.git.run("checkout", "--quiet", "--force", "--detach", commit, "--", online=True)
    repo.git.run("clean", "--quiet", "--force", "--force", "-d")


@contextmanager
def _new_clone(folder: Path, url: str | None, *options: str) -> Iterator[Repo]:
    """Make a partial clone, or an empty one without `url`. It appears at `folder` once the caller has finished it."""
    import tempfile  # Here, since it would slow `apply`.

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.xlapatch-clone-", dir=folder.parent.absolute()) as scratch:
        repo = Repo(Path(scratch, folder.name), may_fetch=True)
        if url is None:
            worktree.create_repository(repo.folder, "unborn")
            for setting in (*_EXACT_BYTES, *_PARTIAL):
                repo.git.run("config", *setting.split("=", 1))
        else:
            words = ["clone", "--progress", "--no-local", "--filter=blob:none", "--template=", *options]
            words += [*(f"--config={setting}" for setting in _EXACT_BYTES), "--", url, folder.name]
            try:
                # As a setting, since git 2.34 refuses --origin for a bare clone.
                Git(Path(scratch)).run_with_progress(*words, settings=("clone.defaultRemoteName=origin",))
            except GitFailed as error:
                hint = "Check the manifest's URL and the network, or pass the folder of a clone that you have."
                raise Unavailable(f"cannot clone {public(url)}: {error.reason}", hint, network=error.network) from None
        yield repo
        try:
            repo.folder.rename(folder)
        except OSError:
            if not worktree.is_repository(folder):  # Otherwise another command made the same clone meanwhile.
                raise


def _borrow(repo: Repo, lender: Repo) -> None:
    """Have `repo` read the objects of `lender`, and check out the same files."""
    (repo.folder / _BORROWED).write_text(f"{lender.git.path('objects')}\n")
    if lender.git.ask("config", "--bool", "core.sparseCheckout") == "true":
        (repo.folder / ".git/info").mkdir(exist_ok=True)
        shutil.copyfile(lender.git.path("info/sparse-checkout"), repo.folder / ".git/info/sparse-checkout")
        repo.git.run("config", "core.sparseCheckout", "true")


def require(repo: Repo, url: str, revision: str, role: str = "revision") -> str:
    """Return the commit that `revision` names. Download it if it is absent and `repo` may fetch."""
    commit = repo.resolve(revision) or tracked(repo, url, revision)
    if commit:
        return commit
    if repo.may_fetch:
        return fetch(repo, url, revision)
    hint = f"Run the command again with --fetch, or: {_fetch_command(repo, url, revision)}"
    raise Unavailable(f"the {role} {revision} is not in the repository at {repo.folder}", hint)


def tracked(repo: Repo, url: str, branch: str) -> str | None:
    """Find the newest known commit of upstream's `branch`. A local branch may be stale, so it comes last."""
    names = [_OWN_REFS + branch, f"refs/remotes/upstream/{branch}", f"refs/remotes/origin/{branch}", branch]
    if remote := remote_for(repo, url):
        names.insert(0, f"refs/remotes/{remote}/{branch}")
    return next(filter(None, map(repo.resolve, names)), None)


def branch_name(repo: Repo, url: str, revision: str) -> str:
    """Strip the name of upstream's remote, so that `origin/main` gives `main`."""
    return revision.removeprefix(f"{remote_for(repo, url)}/")


def is_upstream_branch(repo: Repo, url: str, revision: str) -> bool:
    name = branch_name(repo, url, revision)
    refs = (f"refs/remotes/{remote_for(repo, url)}/{name}", _OWN_REFS + name)
    plain = name != "HEAD" and not FULL_HASH.fullmatch(name) and _can_be_fetched(repo, name)
    return plain and any(map(repo.resolve, refs))


def _can_be_fetched(repo: Repo, name: str) -> bool:
    return repo.git.ask("check-ref-format", _OWN_REFS + name) is not None


def fetch(repo: Repo, url: str, revision: str, *, with_history: bool = False, aside: bool = False) -> str:
    """Download a branch, tag or commit. A shallow clone stays shallow unless `with_history`.

    What is fetched `aside`, such as a fork's `main`, is never taken for upstream's branch of that name.
    """
    if not _can_be_fetched(repo, revision):
        raise BadInput(f"'{revision}' is not something that can be fetched", "Give a branch, a tag or a full hash.")
    remote = remote_for(repo, url)
    options = ["--progress", "--no-tags", "--no-write-fetch-head", "--no-prune", "--no-recurse-submodules"]
    if is_shallow(repo):
        options.append("--unshallow" if with_history else "--depth=1")
    # A branch of a known remote also updates that remote's own ref, as any fetch does.
    local = _IMPORTED_REF if aside else _OWN_REFS + revision
    try:
        repo.git.run_with_progress("fetch", *options, "--", remote or url, f"+{revision}:{local}")
    except GitFailed as error:
        hint = f"Check the name (a commit needs its full hash) and the network: {_fetch_command(repo, url, revision)}"
        if _NO_CREDENTIALS.search(error.reason):
            hint = f"Give git credentials for it. For `nightly` and `bisect`, a token in ${TOKEN} will do."
        message = f"cannot fetch {revision} from {public(url)}: {error.reason}"
        raise Unavailable(message, hint, network=error.network) from None
    commit = repo.resolve(local)
    if not commit:
        raise Unavailable(f"{revision} at {public(url)} is not a commit", "Give a branch, a tag or a commit.")
    return commit


def remote_for(repo: Repo, url: str) -> str | None:
    """Return the name of the clone's remote for `url`, if it has one."""
    for line in (repo.git.ask("config", "--local", "--get-regexp", r"^remote\..*\.url$") or "").splitlines():
        key, _, value = line.partition(" ")
        if _canonical(value) == _canonical(url):
            return key.removeprefix("remote.").removesuffix(".url")
    return None


def same_project(url: str, other: str) -> bool:
    return _canonical(url) == _canonical(other)


def _canonical(url: str) -> str:
    """Return a name that is the same for the https and the ssh address of one repository."""
    place = re.sub(r"^(\w+://)?([^/@]+@)?", "", url).replace(":", "/")
    return place.rstrip("/").removesuffix(".git").rstrip("/").lower()


def _fetch_command(repo: Repo, url: str, revision: str) -> str:
    words = ["git", "--git-dir" if repo.git.is_bare else "-C", str(repo.folder), "fetch"]
    if is_shallow(repo):
        words.append("--depth=1")
    if not FULL_HASH.fullmatch(revision):
        revision += f":{_OWN_REFS}{revision}"
    return shlex.join([*words, remote_for(repo, url) or public(url), revision])


def commit_link(url: str, commit: str) -> str | None:
    """Return the web page of a commit, in the form that GitHub, GitLab and Gitea share."""
    page = web_page(url)
    return page and f"{page}/commit/{commit}"


def web_page(url: str) -> str | None:
    """Return the address of a repository's own page. That of an ssh remote is taken to be on https."""
    if place := re.fullmatch(r"(https?://)(?:[^/@]+@)?([\w.-]+(?::\d+)?/[\w./-]+?)(?:\.git)?/?", url):
        return place[1] + place[2]
    place = re.fullmatch(r"(?:ssh://git@([\w.-]+)(?::\d+)?/|git@([\w.-]+)[:/])([\w./-]+?)(?:\.git)?/?", url)
    return place and f"https://{place[1] or place[2]}/{place[3]}"
