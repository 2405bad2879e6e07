"""Reads the commits of a branch, and finds the base that they stand on."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from xlapatch.checkout import branch
from xlapatch.checkout.branch import message_of
from xlapatch.diffs.lines import texts_of
from xlapatch.diffs.mail import Origin, origin_of, quoted, write_mail
from xlapatch.diffs.model import Patch
from xlapatch.diffs.read import parse_patch
from xlapatch.diffs.unwrap import unwrap
from xlapatch.diffs.write import write_diff
from xlapatch.errors import BadInput, Refused, Unavailable, did_you_mean
from xlapatch.manifest.schema import Entry, Xla
from xlapatch.repo import history, remote, worktree
from xlapatch.repo.commits import OWN_ADDRESS
from xlapatch.repo.objects import Commit, Repo
from xlapatch.repo.worktree import branch_being_rebased, full_ref, is_published_apart
from xlapatch.series.jax_patches import PREFIX as JAX_PREFIX
from xlapatch.series.rewrite import plain_prose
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


@dataclass(frozen=True)
class BranchRange:
    ref: str | None
    base: str
    tip: str
    commits: Sequence[BranchCommit]


def read_branch(repo: Repo, xla: Xla, revision: str, *, base: str | None, subjects: Collection[str]) -> BranchRange:
    """Read the commits from the base to `revision`. The `subjects` of the series' patches help to find that base."""
    tip, ref = repo.resolve(revision), full_ref(repo, revision)
    if not tip:
        hint = did_you_mean(revision, map(branch.short, worktree.branches(repo)), "`git branch` lists the branches.")
        raise Unavailable(f"there is no branch {revision} in the repository at {repo.folder}", hint)
    if (rebased := branch_being_rebased(repo)) and ref in (rebased, "HEAD"):
        raise Refused(f"git is still rebasing {revision}", "Finish with `git rebase --continue`, then sync.")
    if base:
        start = remote.require(repo, xla.url, base, "base")
        if history.merge_base(repo, start, tip) != start:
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
    if name := next((name for it in commits for name in it.names if name.startswith(JAX_PREFIX)), None):
        hint = "Drop those commits with `git rebase -i`, or make the branch without --jax."
        raise Refused(f"{revision} holds JAX's own patches, such as {name}", hint)
    for commit in commits:
        _refuse_markers(commit)
    return BranchRange(ref, start, tip, commits)


def _find_base(repo: Repo, xla: Xla, revision: str, tip: str, subjects: Collection[str]) -> str:
    """Find the newest commit under `tip` that is known not to be a patch."""
    upstream = remote.tracked(repo, xla.url, xla.track)
    fork_point = history.merge_base(repo, tip, upstream) if upstream else None
    start = None
    for candidate in (repo.resolve(xla.base), fork_point):
        is_under = candidate and history.merge_base(repo, candidate, tip) == candidate
        if candidate and is_under and (not start or history.merge_base(repo, start, candidate) == start):
            start = candidate
    if not start:
        raise Unavailable(f"cannot tell where {revision} leaves upstream", _NAME_THE_BASE)
    if branch.names_in(repo.commit(start).message) and start != repo.resolve(xla.base):
        raise Refused(f"upstream's branch {xla.track} seems to hold the series' own commits", _NAME_THE_BASE)
    chain = [repo.commit(oid) for oid, _ in history.commits_above(repo, start, tip)]
    return _under_first_patch(repo, chain, subjects, revision) or start


def _under_first_patch(repo: Repo, chain: Sequence[Commit], subjects: Collection[str], revision: str) -> str | None:
    """Tell whether the commits below the first known patch are a newer base, such as a release, or new patches."""
    known = (index for index, it in enumerate(chain) if branch.names_in(it.message) or it.subject in subjects)
    first = next(known, 0)
    if not first:
        return None
    published = (
        index for index in reversed(range(first)) if is_published_apart(repo, chain[index].oid, chain[first].oid)
    )
    top = next(published, -1)
    # A rebase makes the user the committer of all that it moves. Another's commit was not moved with the patches.
    if foreign := [it for it in chain[top + 1 : first] if it.committer_address != chain[first].committer_address]:
        message = f"cannot tell whether {foreign[-1].oid[:10]} ({foreign[-1].subject}) is a patch of {revision}"
        raise Refused(f"{message} or part of its base", _NAME_THE_BASE)
    return chain[top].oid if top >= 0 else None


def _refuse_markers(commit: BranchCommit) -> None:
    for file in commit.change:
        old, new = texts_of(file)
        if all(len(marker.findall(new)) > len(marker.findall(old)) for marker in _MARKERS):
            message = f"{commit.origin.commit[:10]} ({commit.origin.subject}) adds conflict markers"
            raise Refused(message, "Resolve that conflict and amend the commit, then sync.", file.new_path)


def _read(repo: Repo, oid: str, parent: str) -> BranchCommit:
    commit = repo.commit(oid)
    subject, _, body = branch.without_names(commit.message).partition("\n")
    origin = Origin(subject.strip(), body.strip(), commit.author, commit.address, history.author_date(repo, oid), oid)
    return BranchCommit(origin, branch.names_in(commit.message), history.change_of(repo, parent, oid))


def new_patch(origin: Origin, change: Change, context: int, source: str) -> Patch:
    return parse_patch(_prose(origin) + write_diff(change, context=context), source)


def reworded(entry: Entry, patch: Patch, origin: Origin, change: Change) -> Patch:
    """Return `patch` itself if `origin` says what it does, or else the patch under the new message."""
    if _words(message_of(entry, patch)) == _words(origin):
        return patch
    # The commit that a patch was imported from stays on record, since `status` and `import` know it by that.
    prose, old = _prose(replace(origin, commit=origin_of(patch).commit)), patch.parts[0].prose
    text = unwrap(patch.raw, patch.source, set())  # The file may be compressed, or in UTF-16.
    if len(patch.parts) == 1 and text.startswith(old):
        return parse_patch(prose + text.removeprefix(old), patch.source)
    diff = write_diff(change, context=patch.context, strip=1 if entry.strip is None else entry.strip)
    return parse_patch(prose + diff, patch.source)


def _prose(origin: Origin) -> bytes:
    """Write a mail's header. A commit that xlapatch stood in as the author of gets plain prose."""
    if origin.address != OWN_ADDRESS:
        return write_mail(origin)
    return plain_prose(origin.subject, origin.body)


def _words(origin: Origin) -> tuple[list[str], list[list[bytes]]]:
    """Reduce a message and its author to what survives a trip through git and a patch file."""
    lines = quoted(f"{origin.subject}\n{origin.body}".encode(errors="replace")).splitlines()
    is_own = origin.address in ("", OWN_ADDRESS)
    author = [] if is_own else [*(origin.author or origin.address).split(), origin.address]
    return author, [line.split() for line in lines if line.strip()]
