"""Plans `apply --commit`, which puts one commit a patch on a branch of its own, and the way back.

A branch is moved only if no commit of the user's would be lost with it.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.checkout.head_move import HeadMove
from xlapatch.checkout.open import Checkout
from xlapatch.checkout.state import AppliedSeries, Branch, CheckoutState, Touched
from xlapatch.diffs.model import Patch
from xlapatch.errors import BadInput, Refused, Unavailable
from xlapatch.manifest.schema import NO_REASON, Entry
from xlapatch.manifest.selection import Selection
from xlapatch.repo import worktree
from xlapatch.repo.commits import OWN_ADDRESS, Draft, with_trailers, write_commits
from xlapatch.repo.objects import Repo
from xlapatch.system.trees import File, Writes, writes_of

if TYPE_CHECKING:
    from xlapatch.diffs.mail import Origin

_HEADS = "refs/heads/"
_SYNCED = "refs/xlapatch/synced/"
_NAME_LINE = r"(?im:^Xlapatch-Name: *(\S+)[ \r]*(?:\n|\Z))"


def short(ref: str) -> str:
    return ref.removeprefix(_HEADS)


def refuse_user_commits(checkout: Checkout) -> None:
    branch = checkout.branch
    if branch and checkout.has_user_commits:
        back = short(branch.origin_ref or f"--detach {branch.origin[:12]}")
        hint = (
            f"To take them into the series, run `xlapatch sync {short(branch.ref)}`.\n"
            f"To leave them there, run `git switch {back}` in the checkout, and then this command again."
        )
        raise Refused(f"HEAD is on {short(branch.ref)}, which has commits that xlapatch did not make", hint)


def check_branch(checkout: Checkout, name: str, writes: Writes) -> tuple[Repo, str]:
    """Raise unless the series can be committed to the branch `name`. Return the repository and the start."""
    repo, origin, current = checkout.repo, checkout.stock_commit, checkout.branch
    if not repo or not origin:
        raise Unavailable(f"--commit needs a git checkout, and {checkout.root} is none", "Leave out --commit.")
    ref = ref_for(repo, name)
    if not (current and current.ref == ref):
        if other := nested_with(repo, ref):
            raise Refused(f"the branch {short(other)} is in the way", "Give another name with --branch.")
        if repo.resolve(ref) and (worktree.branches(repo).get(ref) or not _is_disposable(repo, ref, origin)):
            hint = f"Give another name with --branch. If it holds your edits of the series, run `xlapatch sync {name}`."
            raise Refused(f"the branch {name} is in the way: it is in use, or not xlapatch's", hint)
    _refuse_staged(repo, _stock_of_branch(checkout) | dict(writes))
    return repo, origin


def ref_for(repo: Repo, name: str) -> str:
    if not worktree.is_branch_name(repo, name):
        raise BadInput(f"'{name}' is not a branch name", "Give another with --branch.")
    return _HEADS + name


def nested_with(repo: Repo, ref: str) -> str | None:
    """Find a branch that git cannot have beside `ref`, since one name is a folder of the other."""
    for other in worktree.branches(repo):
        if other.startswith(f"{ref}/") or ref.startswith(f"{other}/"):
            return other
    return None


def _is_disposable(repo: Repo, ref: str, origin: str) -> bool:
    """Tell whether a branch is as xlapatch made or synced it, and alone holds no commit of the user's."""
    tip = repo.resolve(ref)
    commits = worktree.only_on(repo, ref, origin)
    if tip and tip != repo.resolve(_SYNCED + short(ref)):
        commits.insert(0, tip)
    return all(repo.commit(commit).committer_address == OWN_ADDRESS for commit in commits)


def commit_series(
    checkout: Checkout, name: str, outcomes: Sequence[CarriedPatch], writes: Writes
) -> tuple[Branch, HeadMove | None]:
    """Write a commit for each patch, and plan the move of HEAD onto them. There is none if it is there already."""
    repo, origin = check_branch(checkout, name, writes)
    current, time = checkout.branch, repo.commit(origin).time
    drafts = list(_drafts(checkout, repo, [outcome for outcome in outcomes if outcome.change], time))
    tip = [origin, *write_commits(repo, origin, drafts)][-1]
    origin_ref = current.origin_ref if current else worktree.current_branch(repo)
    branch = Branch(_HEADS + name, tip, tuple(sorted(writes)), origin, origin_ref)
    if branch == current:
        return branch, None
    entries = worktree.index_entries(checkout.prefix, _stock_of_branch(checkout) | dict(writes))
    move = HeadMove(checkout.head or origin, tip, branch.ref, entries)
    if current and current.ref != branch.ref:  # The branch gets another name.
        move = replace(move, deletes=current.ref)
    return branch, move


def leave_branch(checkout: Checkout) -> HeadMove | None:
    """Plan the move of HEAD back to where it was before `apply --commit`, if it is on that branch."""
    branch, repo = checkout.branch, checkout.repo
    if not branch or not repo:
        return None
    _refuse_staged(repo, branch.paths)
    entries = worktree.index_entries(checkout.prefix, _stock_of_branch(checkout))
    ref = branch.origin_ref
    if ref and (repo.resolve(ref) != branch.origin or worktree.branches(repo).get(ref)):
        ref = None  # It has moved, or another work tree is on it, so HEAD is detached instead.
    return HeadMove(branch.tip, branch.origin, ref, entries, branch.ref)


def _stock_of_branch(checkout: Checkout) -> dict[str, File | None]:
    """Return the stock version of each file that the series' branch changes, if HEAD is on it."""
    branch, stock = checkout.branch, checkout.stock()
    return {path: stock.get(path) for path in branch.paths} if branch else {}


def adopt(
    checkout: Checkout, base: str, tip: str, writes: Writes, digest: str, patches: tuple[str, ...]
) -> CheckoutState:
    """Return the state in which the recorded branch, which the series now equals, counts as xlapatch's again.

    From then on `apply` and `unapply` may move and delete the branch, so the user's commits get a ref of their own.
    """
    repo, recorded = checkout.repo, checkout.state.branch
    assert repo and recorded
    stock, synced = repo.tree(base), _SYNCED + short(recorded.ref)
    if tip != recorded.tip:
        worktree.swap_ref(repo, synced, repo.resolve(synced), tip)
    changed = {path: file for path, file in writes.items() if file != stock.get(path)}
    sparse = checkout.outside_sparse(changed)
    permissions = {path: touched.permissions for path, touched in checkout.state.files.items()}
    files = {
        path: Touched(stock.get(path), file, permissions.get(path), path in sparse) for path, file in changed.items()
    }
    branch = replace(recorded, tip=tip, paths=tuple(sorted(writes)), origin=base)
    return CheckoutState(AppliedSeries(digest, patches, Selection(), branch), files)


def _refuse_staged(repo: Repo, paths: Iterable[str]) -> None:
    hint = "Commit it, or unstage it with `git restore --staged`."
    staged = sorted(worktree.staged(repo).intersection(paths))
    Refused.raise_at(staged, "has staged changes, which a change of branch would lose", hint)


def origin_in(patch: Patch | None) -> "Origin":
    """Return the author and the message that a patch's file gives. A placeholder for a reason is no message."""
    from xlapatch.diffs.mail import Origin, origin_of  # Here, since `email` would slow every `apply`.

    origin = origin_of(patch) if patch else Origin()
    message = without_names(origin.message).removeprefix(NO_REASON)
    if not origin.address and Entry("", message).lacks_reason:
        message = ""
    return origin.saying(message)


def message_of(entry: Entry, patch: Patch | None) -> "Origin":
    """Return the author and the message of a patch's commit. One with no words of its own gets its name and reason."""
    origin = origin_in(patch)
    if origin.message and (origin.address or origin.message.split() != entry.reason.split()):
        return origin
    if entry.lacks_reason:
        return origin.saying(entry.name)
    return origin.saying(f"{entry.name}\n\n{entry.reason}".replace("\0", ""))


def names_in(message: str) -> tuple[str, ...]:
    """Return the patches that a commit's message names."""
    return tuple(re.findall(_NAME_LINE, message))


def without_names(message: str) -> str:
    """Take out the lines that name patches. One that is a paragraph of its own goes with its blank line."""
    message = re.sub(rf"(?<=\n\n){_NAME_LINE}\n", "", message)
    return re.sub(_NAME_LINE, "", message).strip()


def _drafts(checkout: Checkout, repo: Repo, outcomes: Sequence[CarriedPatch], time: int) -> Iterator[Draft]:
    origins = [message_of(outcome.entry, outcome.written.patch) for outcome in outcomes if outcome.written]
    names = (f"Xlapatch-Name: {outcome.entry.name}" for outcome in outcomes)
    messages = with_trailers(repo, [(origin.message, next(names)) for origin in origins])
    for outcome, origin, message in zip(outcomes, origins, messages, strict=True):
        writes = {posixpath.join(checkout.prefix, path): file for path, file in writes_of(outcome.change).items()}
        yield Draft(message, writes, time, origin.author, origin.address, origin.date)
