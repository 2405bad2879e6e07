"""Make a branch for a pull request, with the patch as a commit on upstream's tip.

The commit is yours, and has the patch's title and prose. Several names, or a
patch that requires others, give a commit each. Nothing is pushed, and HEAD and
the work tree stay as they are.
"""

import argparse
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from xlapatch.carry.verdicts import CarriedPatch, Verdict
from xlapatch.checkout import branch
from xlapatch.checkout.open import identify
from xlapatch.cli import options
from xlapatch.cli.output.tables import Row, table
from xlapatch.cli.output.terminal import count, paint, print_json, say, tidy_path
from xlapatch.errors import Problem, Refused, Unavailable
from xlapatch.manifest.selection import Selection
from xlapatch.repo import history, worktree
from xlapatch.repo.commits import OWN_ADDRESS, Draft, user_identity, with_trailers, write_commits
from xlapatch.repo.objects import Repo
from xlapatch.series.load import load_series
from xlapatch.series.upstream import Upstream, revisions_for
from xlapatch.system.trees import writes_of

EXAMPLE = "xlapatch send faster-cse --fetch && git -C ../xla push my-fork faster-cse"


@dataclass(frozen=True)
class _SentPatch:
    name: str
    verdict: Verdict
    subject: str
    commit: str | None
    """None in a dry run."""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.offer_names(add("names", nargs="+", metavar="NAME", help="the patches to send"))
    options.add_fetch(parser)
    add("--branch", metavar="NAME", help="the branch to make; default: the patch's name")
    add("--upstream", metavar="REV", help="the commit to build on; default: the tip of xla.track")
    add("--accept-review", action="store_true", help="also send `review` and `partial` results")
    add("--dry-run", action="store_true", help="say what would be made, and write nothing")
    options.add_places(parser)
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    names = options.names(args.names)
    series = load_series(options.manifest_path(args), Selection(only=names))
    branch_name = args.branch or names[-1]
    checkout = identify(options.xla_folder(args, series.manifest), may_fetch=args.fetch)
    repo = checkout.repo
    if not repo or checkout.prefix:
        raise Unavailable(f"{checkout.root} is not a clone of XLA", "Pass --xla with the clone that you push from.")
    ref = branch.ref_for(repo, branch_name)
    identity = name, address, _ = user_identity(repo)
    revisions = revisions_for(Upstream(args.upstream), series.manifest, checkout, None)
    assert revisions.commit  # The checkout is a clone, so there is history.
    onto = repo.commit(revisions.commit)
    outcomes = series.carry(revisions)
    problems = (_problem(outcome, names, accept_review=args.accept_review) for outcome in outcomes)
    Refused.raise_for(list(filter(None, problems)))
    patches = _make_branch(repo, ref, onto.oid, outcomes, identity, dry_run=args.dry_run)

    author = f"{name} <{address}>"
    if args.json:
        report = {"path": str(checkout.root), "branch": branch_name, "onto": onto.oid, "author": author}
        print_json({**report, "patches": patches, "dry_run": args.dry_run})
        return 0
    table([Row(patch.name, patch.verdict, [patch.subject]) for patch in patches])
    print()
    has = "would have" if args.dry_run else "has"
    commits = f"{count(len(patches), 'commit')} by {author}"
    say(f"The branch {branch_name} {has} {commits}, on upstream's {onto.oid[:10]} of {onto.date}.")
    if not args.dry_run:
        push = shlex.join(["git", "-C", tidy_path(checkout.root), "push", "YOUR-FORK", branch_name])
        print(paint(f"Next: {push}", "bold"))
    return 0


def _make_branch(
    repo: Repo, ref: str, onto: str, outcomes: Sequence[CarriedPatch], user: Sequence[str], *, dry_run: bool
) -> list[_SentPatch]:
    """Commit the patches as the `user`. The branch is theirs, so no other command moves or deletes it."""
    name, address, date = user
    sent = [outcome for outcome in outcomes if outcome.change]
    messages = with_trailers(repo, [_message(outcome, address) for outcome in sent])
    drafts = [
        Draft(message, writes_of(outcome.change), 0, name, address, date, f"{name} <{address}> {date}")
        for outcome, message in zip(sent, messages, strict=True)
    ]
    commits: Sequence[str | None] = [None] * len(drafts)
    if repo.resolve(ref) or branch.nested_with(repo, ref):
        commits = _made_before(repo, ref, onto, drafts)
    elif not dry_run:
        commits = write_commits(repo, onto, drafts)
        worktree.swap_ref(repo, ref, None, commits[-1])
    return [
        _SentPatch(outcome.entry.name, outcome.verdict, message.partition("\n")[0], commit)
        for outcome, message, commit in zip(sent, messages, commits, strict=True)
    ]


def _problem(outcome: CarriedPatch, named: Sequence[str], *, accept_review: bool) -> Problem | None:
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
    if verdict.wants_reading and not accept_review:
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
