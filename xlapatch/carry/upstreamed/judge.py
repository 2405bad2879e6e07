"""Decides whether upstream took a patch: provably, in part, probably in another form, or not at all.

This is asked before a merge is believed, since a patch that upstream took in another form often still applies. Only
the `Account` can make a patch `upstreamed`, or leave an edit out. The shares that are measured here choose the commit
to name, and whether to suggest retiring the patch, which a person then decides.
"""

from dataclasses import dataclass, replace

from xlapatch.carry.tree.change import carry_change
from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.upstreamed.account import Account
from xlapatch.carry.upstreamed.candidates import Candidate, Search
from xlapatch.carry.upstreamed.hunks import Presence, TokenHunk
from xlapatch.carry.upstreamed.links import is_revert
from xlapatch.carry.verdicts import MergeResult, Method, RebuiltPatch, Suggestion, TakenBy, Verdict
from xlapatch.repo.objects import MissingObject
from xlapatch.system.trees import FileChange

# How much of a patch a commit must leave in the source, to be thought to have taken it.
_NAMED_AND_REWORKED = 0.6
_NAMED = 0.7
_SAME_AUTHOR = 0.8
_UNNAMED = 0.9
_NAMED_GAIN = 0.3  # How much of the patch it must have brought itself, if it names the patch.
_FAINT = 0.2
_LARGE = 60  # Features, about six lines. In a smaller patch one other word can be the whole point.
_SMALL = 20  # About two lines. A rework of so little leaves nothing of it.
_RESEMBLES = 0.5
_LEAST_TELLING = 12
_RESEMBLANCE = "an upstream commit resembles it; check that it is still needed"


@dataclass(frozen=True)
class Judgement:
    result: MergeResult
    """The merge of all that the target is not proven to have."""
    taken_by: TakenBy | None = None
    suggestion: Suggestion | None = None


def judge(written: RebuiltPatch, target_tree: TargetTree) -> Judgement:
    """Carry what upstream does not already have of a patch, and give the evidence for what it has."""
    change = written.rebuilt.change
    search = Search(written, target_tree.histories) if target_tree.histories else None
    candidates = search.candidates() if search else []
    taker = _taker(candidates) or (_between_them(search, candidates) if search else None)
    best = taker or next((candidate for candidate in candidates if candidate.gain > 0), None)
    if not best and not _has_some(result := carry_change(change, target_tree)):
        return Judgement(result)

    account = Account(change, target_tree)
    if account.whole:
        return Judgement(MergeResult(), _taken_by(best, "the upstream source has every edit of it"))
    result = account.rest() if account.has_a_part else carry_change(change, target_tree)
    if result.verdict is Verdict.UPSTREAMED:
        result = account.unproven()
    if not search or not best:
        return Judgement(result)

    if taker:
        return _after_taking(search, taker, account, _presence_in(target_tree, search), result)
    if _has_some(result):
        return Judgement(result, _taken_by(best))
    if _resembles(best) and _presence_in(target_tree, search).share >= _RESEMBLES * best.after.share:
        return Judgement(result.noting(Method.RESEMBLANCE, _RESEMBLANCE), _taken_by(best))
    return Judgement(result)


def _has_some(result: MergeResult) -> bool:
    return result.verdict is Verdict.UPSTREAMED or any(note.method is Method.ALREADY_THERE for note in result.notes)


def _after_taking(search: Search, taker: Candidate, account: Account, now: Presence, result: MergeResult) -> Judgement:
    """Judge a patch that a commit seems to have taken, although the target is not proven to have it."""
    histories, taken_by = search.histories, _taken_by(taker)
    faded = now.share < taker.before.share + taker.gain * (0.5 if now.weight >= _LARGE else 0.75)
    undone = _find_undoing(search, taker) if faded or (now.weight < _LARGE and account.contradicted) else None
    if undone:
        taken_by = replace(taken_by, reverted_by=histories.commit_range.step_to(undone).commit)
        if _is_revert(search, taker, undone):
            return Judgement(result, taken_by)
    if undone or (faded and (result.verdict.carries or now.weight < _SMALL)):
        note = "upstream took it, and later replaced it; check that it is still needed"
        return Judgement(result.noting(Method.RESEMBLANCE, note), taken_by)
    taken_by = replace(taken_by, difference=account.difference())
    if _lacks_a_part(search, taker, account, now, result):
        return Judgement(result.noting(Method.RESEMBLANCE, _RESEMBLANCE), taken_by)
    return Judgement(result, taken_by, Suggestion.RETIRE)


def _lacks_a_part(search: Search, taker: Candidate, account: Account, now: Presence, result: MergeResult) -> bool:
    """Tell whether the target plainly lacks a part of the patch, other than one that its own review left out."""
    absent = _absent(now) if result.verdict.carries else set()
    if not taker.link:
        return bool(absent or account.contradicted or _account_at(search, taker.position).contradicted)
    if not absent <= _absent(taker.after):
        return True
    return bool(account.contradicted) and not account.contradicted <= _account_at(search, taker.position).contradicted


def _account_at(search: Search, position: int) -> Account:
    return Account(search.change, TargetTree.at_position(search.histories, position))


def _absent(presence: Presence) -> set[TokenHunk]:
    """Pick the hunks of which the source has next to nothing, but for the smallest, and for includes and deps."""
    hunks = (hunk for hunk, held in presence.hunks.items() if held.share < _FAINT)
    return {hunk for hunk in hunks if hunk.weight >= _LEAST_TELLING and not hunk.only_lists}


def _taker(candidates: list[Candidate]) -> Candidate | None:
    """Choose the commit that took the patch. One that was taken, reverted and taken again is credited to the later."""
    takers = [candidate for candidate in candidates if _took(candidate)]
    return max((one for one in takers if one.gain >= 0.8 * takers[0].gain), key=lambda one: one.position, default=None)


def _took(candidate: Candidate) -> bool:
    after = candidate.after
    if after.whole:
        return candidate.gain > 0.1 and not candidate.before.whole
    if candidate.link:
        least_share = _NAMED if _absent(after) else _NAMED_AND_REWORKED
        return after.share >= least_share and candidate.gain >= _NAMED_GAIN
    least_share = _SAME_AUTHOR if candidate.same_author else _UNNAMED
    return after.weight >= _LARGE and after.share >= least_share and candidate.gain >= _RESEMBLES


def _between_them(search: Search, candidates: list[Candidate]) -> Candidate | None:
    """Treat several commits as one that took the patch: all the pull requests that it names, or else all candidates."""
    if pulls := search.pull_requests():
        return pulls if pulls.gain >= _NAMED_GAIN and pulls.after.share >= _RESEMBLES else None
    gainers = sorted((it for it in candidates if it.gain > 0), key=lambda it: it.position)
    together = replace(gainers[-1], before=gainers[0].before) if len(gainers) > 1 else None
    return together if together and together.after.whole and together.after.weight >= _LEAST_TELLING else None


def _presence_in(target_tree: TargetTree, search: Search) -> Presence:
    def text(file: FileChange) -> bytes:
        version = target_tree.find(file.old_path)
        present = target_tree.tree.get(version.path if version else file.new_path)
        return present.data if present else b""

    return search.hunks.presence(search.hunks.held_in(number, text(file)) for number, file in enumerate(search.change))


def _resembles(candidate: Candidate) -> bool:
    code = [held.share for hunk, held in candidate.after.hunks.items() if not hunk.only_lists]
    return candidate.gain >= (_NAMED_GAIN if candidate.link else _RESEMBLES) and (not code or any(code))


def _find_undoing(search: Search, taker: Candidate) -> int | None:
    """Find the position of the later commit that took the patch out again, and did not merely rework or move it."""
    change, histories, overlaps = search.change, search.histories, search.overlaps(undoing_after=taker.position)
    later = sorted((at for at in overlaps if overlaps[at] >= _FAINT * taker.gain), key=lambda at: (-overlaps[at], at))
    for position in later[:3]:
        try:
            if not _undoes(search, taker, position):
                continue
            if _is_revert(search, taker, position):
                return position
            if carry_change(change, TargetTree.at_position(histories, position)).verdict.safe:
                return position
        except MissingObject:
            continue
    return None


def _undoes(search: Search, taker: Candidate, position: int) -> bool:
    left = search.presence(position).share
    if left <= taker.before.share + taker.gain / 4:
        return search.presence(position - 1).share - left >= taker.gain / 2
    if taker.after.weight >= _LARGE:
        return False
    # The words of a small patch may be all around it, so that much of it always seems to be left.
    before, after = _account_at(search, position - 1), _account_at(search, position)
    return bool(after.contradicted) and not before.contradicted and not after.has_a_part


def _is_revert(search: Search, taker: Candidate, position: int) -> bool:
    histories = search.histories
    if is_revert(histories.commit_range.repo.commit(histories.commit_range.commit_at(position))):
        return True
    for file in search.change:
        deltas = {after.position: (before, after) for before, after in histories.changes(file.old_path)}
        done, undone = (histories.delta(*deltas[at]) if at in deltas else None for at in (taker.position, position))
        if (done and done.inverse) != undone:
            return False
    return True


def _taken_by(candidate: Candidate | None, *more: str) -> TakenBy:
    if not candidate:
        return TakenBy(None, more)
    shares = f"{candidate.after.share:.0%} of the patch after it, and {candidate.before.share:.0%} before"
    author = "it has the same author" if candidate.same_author else None
    evidence = [f"the source holds {shares}", candidate.link, author]
    return TakenBy(candidate.commit.oid if candidate.commit else None, (*filter(None, evidence), *more))
