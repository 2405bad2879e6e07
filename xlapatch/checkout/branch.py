"""Plans `apply --commit`, which puts one commit a patch on a branch of its own, and the way back."""

from collections.abc import Iterable, Sequence

from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.checkout.open import Checkout
from xlapatch.checkout.state import Branch, HeadMove
from xlapatch.errors import BadInput, Problem, Refused, Unavailable
from xlapatch.repo import worktree
from xlapatch.repo.commits import OWN_ADDRESS, Draft, write_commits
from xlapatch.repo.objects import Repo
from xlapatch.system.trees import Writes, writes_of

_HEADS = "refs/heads/"


def short(ref: str) -> str:
    return ref.removeprefix(_HEADS)


def refuse_user_commits(checkout: Checkout) -> None:
    branch = checkout.branch
    if branch and checkout.head != branch.tip:
        back = short(branch.origin_ref) if branch.origin_ref else f"--detach {branch.origin[:12]}"
        hint = f"They stay there. Run `git switch {back}` in the checkout, and then this command again."
        raise Refused(f"HEAD is on {short(branch.ref)}, which has commits that xlapatch did not make", hint)


def check_branch(checkout: Checkout, name: str, writes: Writes) -> tuple[Repo, str]:
    """Raise unless the series can be committed to the branch `name`. Return the repository and the start."""
    repo, origin, current = checkout.repo, checkout.stock_commit, checkout.branch
    if not repo or not origin:
        raise Unavailable(f"--commit needs a git checkout, and {checkout.root} is none", "Leave out --commit.")
    if not worktree.is_branch_name(repo, name):
        raise BadInput(f"'{name}' is not a branch name", "Give another with --branch.")
    ref, branches = _HEADS + name, worktree.branches(repo)
    if not (current and current.ref == ref):
        tip = repo.resolve(ref) if ref in branches else None
        nested = [other for other in branches if other.startswith(ref + "/") or ref.startswith(other + "/")]
        if nested or (tip and (branches[ref] or repo.commit(tip).committer_address != OWN_ADDRESS)):
            other = short(nested[0]) if nested else name
            message = f"the branch {other} is in the way: it is in use, or not xlapatch's"
            raise Refused(message, "Give another name with --branch.")
    _refuse_staged(repo, [*writes, *(current.paths if current else ())])
    return repo, origin


def commit_series(
    checkout: Checkout, name: str, outcomes: Sequence[CarriedPatch], writes: Writes
) -> tuple[Branch, HeadMove | None]:
    repo, origin = check_branch(checkout, name, writes)
    current, time = checkout.branch, repo.commit(origin).time
    drafts = [_draft(outcome, checkout.prefix, time) for outcome in outcomes if outcome.change]
    tip = [origin, *write_commits(repo, origin, drafts)][-1]
    origin_ref = current.origin_ref if current else worktree.current_branch(repo)
    branch = Branch(_HEADS + name, tip, tuple(sorted(writes)), origin, origin_ref)
    if branch == current:
        return branch, None
    stock = checkout.stock()
    index = {path: stock.get(path) for path in (current.paths if current else ())} | dict(writes)
    renamed = current.ref if current and current.ref != branch.ref else None
    entries = worktree.index_entries(checkout.prefix, index)
    return branch, HeadMove(checkout.head or origin, tip, branch.ref, entries, renamed)


def leave_branch(checkout: Checkout) -> HeadMove | None:
    branch, repo = checkout.branch, checkout.repo
    if not branch or not repo:
        return None
    _refuse_staged(repo, branch.paths)
    stock = checkout.stock()
    entries = worktree.index_entries(checkout.prefix, {path: stock.get(path) for path in branch.paths})
    ref = branch.origin_ref
    free = ref and repo.resolve(ref) == branch.origin and not worktree.branches(repo).get(ref)
    return HeadMove(branch.tip, branch.origin, ref if free else None, entries, branch.ref)


def _refuse_staged(repo: Repo, paths: Iterable[str]) -> None:
    hint = "Commit it, or unstage it with `git restore --staged`."
    staged = sorted(worktree.staged(repo).intersection(paths))
    Refused.raise_for(
        [Problem("has staged changes, which a change of branch would lose", hint, path) for path in staged]
    )


def _draft(outcome: CarriedPatch, prefix: str, time: int) -> Draft:
    from xlapatch.diffs.mail import Origin, origin_of  # Here, since `email` would slow every `apply`.

    entry = outcome.entry
    origin = origin_of(outcome.written.patch) if outcome.written else Origin()
    subject, body = (origin.subject, origin.body) if origin.address else (entry.name, entry.reason)
    message = "\n\n".join(filter(None, (subject, body, f"Xlapatch-Name: {entry.name}"))).replace("\0", "") + "\n"
    writes = {f"{prefix}/{path}".removeprefix("/"): file for path, file in writes_of(outcome.change).items()}
    return Draft(message, writes, time, origin.author, origin.address, origin.date)
