"""Makes a branch for a pull request: some patches on upstream's tip, as commits of the user's.

Only objects and one new branch are written. HEAD, the index and the work tree stay as they are, and the branch is the
user's from the start, so no other command moves or deletes it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch.carry.verdicts import CarriedPatch, Verdict
from xlapatch.checkout import branch
from xlapatch.checkout.open import identify
from xlapatch.errors import Problem, Refused, Unavailable
from xlapatch.repo import history, worktree
from xlapatch.repo.commits import OWN_ADDRESS, Draft, user_identity, with_trailers, write_commits
from xlapatch.repo.objects import Commit, Repo
from xlapatch.series.load import Request, Series
from xlapatch.series.upstream import Upstream, revisions_for
from xlapatch.system.trees import writes_of


@dataclass(frozen=True)
class SentPatch:
    name: str
    verdict: Verdict
    subject: str
    commit: str | None
    """None in a dry run."""


@dataclass(frozen=True)
class Sent:
    root: Path
    onto: Commit
    author: str
    patches: Sequence[SentPatch]


def send(series: Series, request: Request, branch_name: str, upstream: str | None) -> Sent:
    """Put the patches that were selected by name, and those that they require, on a new branch."""
    checkout = identify(request.xla, may_fetch=request.fetch)
    repo = checkout.repo
    if not repo or checkout.prefix:
        raise Unavailable(f"{checkout.root} is not a clone of XLA", "Pass --xla with the clone that you push from.")
    ref = branch.ref_for(repo, branch_name)
    name, address, date = user_identity(repo)
    user = f"{name} <{address}>"
    revisions = revisions_for(Upstream(upstream), series.manifest, checkout, None)
    onto = revisions.commit
    assert onto  # The checkout is a clone, so there is history.
    outcomes = series.carry(revisions)
    problems = (_problem(outcome, series.selection.only, request) for outcome in outcomes)
    Refused.raise_for(list(filter(None, problems)))

    sent = [outcome for outcome in outcomes if outcome.change]
    messages = with_trailers(repo, [_message(outcome, address) for outcome in sent])
    drafts = [
        Draft(message, writes_of(outcome.change), 0, name, address, date, f"{user} {date}")
        for outcome, message in zip(sent, messages, strict=True)
    ]
    commits: Sequence[str | None] = [None] * len(drafts)
    if repo.resolve(ref) or branch.nested_with(repo, ref):
        commits = _made_before(repo, ref, onto, drafts)
    elif not request.dry_run:
        commits = write_commits(repo, onto, drafts)
        worktree.swap_ref(repo, ref, None, commits[-1])
    patches = [
        SentPatch(outcome.entry.name, outcome.verdict, draft.message.partition("\n")[0], commit)
        for outcome, draft, commit in zip(sent, drafts, commits, strict=True)
    ]
    return Sent(checkout.root, repo.commit(onto), user, patches)


def _problem(outcome: CarriedPatch, named: Sequence[str], request: Request) -> Problem | None:
    name, verdict = outcome.entry.name, outcome.verdict
    see = f"See `xlapatch status {name}`"
    if verdict is Verdict.UPSTREAMED and name in named:
        return Problem(f"upstream has {name} already", f"{see}. `xlapatch rebase` retires it.")
    if outcome.suggestion and name in named:  # Accepting this `review` would leave nothing to send.
        hint = f"{see}. If it is still needed, `xlapatch rebase --onto REV --keep {name}` moves it to upstream's tip."
        return Problem(f"upstream seems to have taken {name}", hint)
    if verdict is Verdict.BLOCKED:
        return Problem(f"{name} builds on {outcome.blocked_by}", "Send them together, by naming both.")
    if verdict is Verdict.CONFLICT:
        conflict = outcome.attempt.conflicts[0]
        hint = f"{see}, and resolve it with `xlapatch rebase`."
        return Problem(f"{name} conflicts with upstream: {conflict.why}", hint, conflict.path)
    if verdict.wants_reading and not request.accept_review:
        return Problem(f"{name} has the verdict `{verdict}` on upstream", f"{see}, then add --accept-review.")
    return None


def _message(outcome: CarriedPatch, address: str) -> tuple[str, str]:
    """Return a patch's commit message, and the trailer that credits its author if that is somebody else."""
    assert outcome.written
    entry, origin = outcome.entry, branch.origin_in(outcome.written.patch)
    if not origin.message and entry.lacks_reason:
        hint = "Write a title and some prose at the top of its file, or a `reason` in its entry."
        raise Refused(f"{entry.name} has no words yet to make a commit message of", hint, entry.file or "")
    message = origin.message or entry.reason.replace("\0", "").strip()
    credit = f"Co-authored-by: {origin.author or origin.address} <{origin.address}>"
    if origin.address.lower() in ("", OWN_ADDRESS, address.lower()) or credit in message:
        return message, ""
    return message, credit


def _made_before(repo: Repo, ref: str, onto: str, drafts: Sequence[Draft]) -> list[str]:
    """Return the commits of a branch that holds just these drafts. Any other branch is in the way."""
    tip = repo.resolve(ref)
    commits = history.commits_above(repo, onto, tip) if tip else []
    if len(commits) == len(drafts) and commits[0][1] == onto:
        pairs = zip(commits, drafts, strict=True)
        if all(_is_draft(repo, commit, parent, draft) for (commit, parent), draft in pairs):
            return [commit for commit, _ in commits]
    hint = "Give another name with --branch, or delete that branch with git."
    raise Refused(f"the branch {branch.short(branch.nested_with(repo, ref) or ref)} is in the way", hint)


def _is_draft(repo: Repo, commit: str, parent: str, draft: Draft) -> bool:
    same_message = repo.commit(commit).message == draft.message
    return same_message and writes_of(history.change_of(repo, parent, commit)) == draft.writes
