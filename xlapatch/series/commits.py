"""Reads a branch for `sync`: the base that it stands on, its commits, and what the user changed in their messages."""

import contextlib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from xlapatch.checkout import branch
from xlapatch.checkout.state import Branch
from xlapatch.diffs import mail
from xlapatch.diffs.lines import diff, texts_of
from xlapatch.diffs.mail import Origin
from xlapatch.diffs.model import Patch
from xlapatch.diffs.read import parse_patch
from xlapatch.diffs.unwrap import unwrap
from xlapatch.errors import BadInput, Refused, Unavailable, did_you_mean
from xlapatch.manifest.schema import Entry, Xla
from xlapatch.repo import history, remote, worktree
from xlapatch.repo.commits import OWN_ADDRESS, user_identity
from xlapatch.repo.objects import Commit, Repo
from xlapatch.series.jax_patches import PREFIX as JAX_PREFIX
from xlapatch.system.trees import Change

_MARKERS = (re.compile(rb"^<{7} ", re.MULTILINE), re.compile(rb"^>{7} ", re.MULTILINE))
_NAME_THE_BASE = "Name the commit that the patches stand on with --base REV."


@dataclass(frozen=True)
class BranchCommit:
    origin: Origin
    """Its author and message, without the lines that name patches."""
    names: tuple[str, ...]
    """The patches that its message names. A squash has several."""
    change: Change
    is_untouched: bool
    """Whether it is as `apply --commit` wrote it."""


@dataclass(frozen=True)
class BranchRange:
    ref: str | None
    base: str
    tip: str
    commits: Sequence[BranchCommit]


def read_branch(repo: Repo, xla: Xla, revision: str, *, base: str | None, subjects: Collection[str]) -> BranchRange:
    """Read the commits from the base to `revision`. The `subjects` of the series' patches help to find that base."""
    tip, ref = repo.resolve(revision), worktree.full_ref(repo, revision)
    if not tip:
        hint = did_you_mean(revision, map(branch.short, worktree.branches(repo)), "`git branch` lists the branches.")
        raise Unavailable(f"there is no branch {revision} in the repository at {repo.folder}", hint)
    if (rebased := worktree.branch_being_rebased(repo)) and ref in (rebased, "HEAD"):
        raise Refused(f"git is still rebasing {revision}", "Finish with `git rebase --continue`, then sync.")
    if base:
        start = remote.require(repo, xla.url, base, "base")
        if not _is_under(repo, start, tip):
            raise BadInput(f"{revision} does not stand on {base}", "Give --base a commit below the branch's own.")
    else:
        start = _find_base(repo, xla, revision, tip, subjects)
        is_own_branch = ref and branch.short(ref) not in (ref, xla.track)
        if start == tip and not is_own_branch:
            hint = f"Name the branch that holds the patches. To empty the series, add --base {tip[:12]}."
            raise Refused(f"{revision} has no commits above upstream's", hint)

    chain = history.commits_above(repo, start, tip)
    if [parent for _, parent in chain] + [tip] != [start] + [commit for commit, _ in chain]:
        hint = f"A series has no merges. Run `git rebase {start[:12]} {revision}` in the checkout, then sync."
        raise Refused(f"{revision} has merged upstream", hint)
    commits = [_read(repo, commit, parent) for commit, parent in chain]
    for commit in commits:
        _refuse_markers(commit)
        if jaxs := [name for name in commit.names if name.startswith(JAX_PREFIX)]:
            hint = "Drop those commits with `git rebase -i`, or make the branch without --jax."
            raise Refused(f"{revision} holds JAX's own patches, such as {jaxs[0]}", hint)
    return BranchRange(ref, start, tip, commits)


def _is_under(repo: Repo, commit: str, tip: str) -> bool:
    return history.merge_base(repo, commit, tip) == commit


def _find_base(repo: Repo, xla: Xla, revision: str, tip: str, subjects: Collection[str]) -> str:
    """Find the newest commit under `tip` that is known to be upstream's. In doubt, ask for it."""
    old_base = start = repo.resolve(xla.base)
    if start and not _is_under(repo, start, tip):
        start = None
    upstream = remote.tracked(repo, xla.url, xla.track)
    fork_point = upstream and history.merge_base(repo, tip, upstream)
    if fork_point and (not start or _is_under(repo, start, fork_point)):
        start = fork_point
    if not start:
        raise Unavailable(f"cannot tell where {revision} leaves upstream", _NAME_THE_BASE)
    upstreams_remote = remote.remote_for(repo, xla.url)
    if start != old_base:
        if branch.names_in(repo.commit(start).message):
            raise Refused(f"upstream's branch {xla.track} seems to hold the series' own commits", _NAME_THE_BASE)
        if not upstreams_remote and repo.git.ask("remote"):  # That branch may be the one of the user's own fork.
            _refuse_users_own(repo, repo.commit(start), revision)

    # The commits below the first known patch are a newer base, such as a release, or else they are new patches.
    chain = [repo.commit(oid) for oid, _ in history.commits_above(repo, start, tip)]
    is_known = [bool(branch.names_in(commit.message)) or commit.subject in subjects for commit in chain]
    if not any(is_known):
        return start
    *below, first = chain[: is_known.index(True) + 1]
    places = ("refs/tags/", "refs/xlapatch/upstream/", f"refs/remotes/{upstreams_remote or 'upstream'}/")
    for commit in reversed(below):
        if worktree.is_published_apart(repo, commit.oid, first.oid, places):
            _refuse_users_own(repo, commit, revision)
            return commit.oid
        # A rebase makes the user the committer of all that it moves. Another's commit was not moved with the patches.
        if commit.committer_address != first.committer_address:
            raise _doubt_about(commit, revision)
    return start


def _refuse_users_own(repo: Repo, commit: Commit, revision: str) -> None:
    """Raise rather than take the user's own commit for the base, where its change would be in no patch."""
    with contextlib.suppress(Unavailable):  # Somebody whom git does not know has made no commit here.
        _, address, _ = user_identity(repo)
        if commit.committer_address.lower() == address.lower():
            raise _doubt_about(commit, revision)


def _doubt_about(commit: Commit, revision: str) -> Refused:
    what = f"{commit.oid[:10]} ({commit.subject})"
    return Refused(f"cannot tell whether {what} is a patch of {revision} or part of its base", _NAME_THE_BASE)


def earlier_commits(repo: Repo, xla: Xla, found: BranchRange, recorded: Branch | None) -> list[Commit]:
    """List the commits that the branch is known to have had, and that are not upstream's.

    For the branch that `apply --commit` made, the checkout's record tells. For any other, git's reflog does.
    """
    tips = [found.tip]
    if recorded:
        tips.append(recorded.tip)
    elif found.ref and found.ref != "HEAD":
        for line in (repo.git.ask("log", "--walk-reflogs", "--format=%H %gs", found.ref, "--") or "").splitlines():
            oid, _, action = line.partition(" ")
            tips.append(oid)
            if action == "xlapatch":  # It was made afresh here.
                break
    upstreams = (found.base, repo.resolve(xla.base), remote.tracked(repo, xla.url, xla.track))
    wanted = [*tips, *(f"^{oid}" for oid in upstreams if oid)]
    listing = repo.git.run("rev-list", "--ignore-missing", "--stdin", stdin="\n".join(wanted).encode() + b"\n")
    return list(map(repo.commit, listing.decode().split()))


def _refuse_markers(commit: BranchCommit) -> None:
    for file in commit.change:
        old, new = texts_of(file)
        if all(len(marker.findall(new)) > len(marker.findall(old)) for marker in _MARKERS):
            message = f"{commit.origin.commit[:10]} ({commit.origin.subject}) adds conflict markers"
            raise Refused(message, "Resolve that conflict and amend the commit, then sync.", file.new_path)


def _read(repo: Repo, oid: str, parent: str) -> BranchCommit:
    commit = repo.commit(oid)
    origin = Origin(date=history.author_date(repo, oid), commit=oid).saying(branch.without_names(commit.message))
    if commit.address != OWN_ADDRESS:  # Otherwise xlapatch stood in for an author that the patch does not name.
        origin = replace(origin, author=commit.author, address=commit.address)
    is_untouched = commit.committer_address == OWN_ADDRESS
    return BranchCommit(origin, branch.names_in(commit.message), history.change_of(repo, parent, oid), is_untouched)


def reworded(repo: Repo, entry: Entry, patch: Patch, commit: BranchCommit) -> Patch:
    """Return the patch with what the user changed in its commit's message, author and date, and with nothing else."""
    old, given, now = mail.origin_of(patch), branch.message_of(entry, patch), commit.origin
    new = old
    # Release 1 gave every commit its patch's name and reason. The reason may also have been edited since.
    is_stand_in = now.subject == entry.name and (commit.is_untouched or now.body.split() == entry.reason.split())
    if _words(now) != _words(given) and not is_stand_in:
        message = _with_comments(repo, given.message, commit)
        if _words(old.saying(message)) != _words(given):
            new = old.saying(message)
    if now.address and _person(now) != _person(old):
        new = replace(new, author=now.author, address=now.address, date=now.date)
    elif old.date:
        new = replace(new, date=now.date)
    if new == old:
        return patch
    prose = patch.parts[0].prose
    text = unwrap(patch.raw, patch.source, set())  # The file may be compressed, or in UTF-16.
    return parse_patch(mail.reworded(prose, new) + text.removeprefix(prose), patch.source)


def _words(origin: Origin) -> tuple[list[str], str]:
    """Reduce a message to what is left after git has tidied its white space."""
    body = "\n".join(line.rstrip() for line in origin.body.split("\n"))
    return origin.subject.split(), re.sub(r"\n{3,}", "\n\n", body)


def _person(origin: Origin) -> tuple[list[str], str]:
    """Reduce an author to what is left after git has trimmed the name's punctuation."""
    return re.findall(r"\w+", origin.author or origin.address), origin.address.strip()


def _with_comments(repo: Repo, given: str, commit: BranchCommit) -> str:
    """Return a commit's message with the lines of `given` that git took for comments when it opened an editor.

    If the message has such a line still, no editor stripped it. If it has nothing of `given`, it was replaced whole.
    """
    message = commit.origin.message
    mark = repo.git.run("stripspace", "--comment-lines", stdin=b"x\n").removesuffix(b" x\n")
    old, new = given.encode(errors="replace").split(b"\n"), message.encode(errors="replace").split(b"\n")
    tidied = [line.rstrip() for line in old]
    is_replaced = not commit.names and set(filter(None, new)).isdisjoint(tidied)
    if is_replaced or any(line.startswith(mark) for line in new):
        return message
    for edit in reversed(diff(tidied, new)):
        removed = old[edit.start : edit.end]
        if any(line.startswith(mark) for line in removed):
            # The user's own edit goes where the first line stood that git would have kept.
            words = [index for index, line in enumerate(removed) if line.strip() and not line.startswith(mark)]
            start, end = min(words, default=len(removed)), max(words, default=len(removed))
            between = [line for line in removed[start:end] if line.startswith(mark)]
            edited = new[edit.new_start : edit.new_end]
            new[edit.new_start : edit.new_end] = [*removed[:start], *edited, *between, *removed[end + 1 :]]
    return b"\n".join(new).decode()
