"""Decides whether upstream took a patch: even squashed, reformatted, reworked in review or edited since.

This is asked before a merge is believed, since a patch that upstream took in another form often still applies.
"""

from dataclasses import replace
from functools import partial
from itertools import pairwise

from xlapatch.carry.history.files import FileHistories
from xlapatch.carry.tree.change import carry_change
from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.upstreamed.candidates import Candidate, Search, is_revert
from xlapatch.carry.upstreamed.hunks import Held, Presence, TokenHunk, held_in
from xlapatch.carry.verdicts import MergeResult, Method, RebuiltPatch, TakenBy, Verdict
from xlapatch.diffs.lines import keep_edits, texts_of
from xlapatch.repo.objects import MissingObject
from xlapatch.system.trees import Change

# How much of a patch a commit must leave in the source, and how much of that it must have brought itself.
_NAMED = (0.7, 0.3)
_SAME_AUTHOR = (0.8, 0.5)
_UNNAMED = (0.9, 0.5)
_LARGE = 60  # Features, about six lines. In a smaller patch one other word can be the whole point.
_HELD = 0.6
_RESEMBLES = 0.5
_LEAST_TELLING = 12


def carry_unless_taken(
    written: RebuiltPatch, target_tree: TargetTree, histories: FileHistories
) -> tuple[MergeResult, TakenBy | None]:
    """Carry what upstream does not already have of a patch, and give the evidence for what it has."""
    search = Search(written, histories)
    change, candidates = search.change, search.candidates()
    takers = [candidate for candidate in candidates if _took(candidate)]
    # A patch that was taken, reverted and taken again is credited to the later commit.
    taker = max((one for one in takers if one.gain >= 0.8 * takers[0].gain), key=lambda one: one.position, default=None)
    best = taker or next((candidate for candidate in candidates if candidate.gain > 0), None)
    now = _presence_in(target_tree, search.hunks if best else [])
    if taker and now.share >= taker.before.share + taker.gain / 2:
        return _rest(change, taker, target_tree, histories), _taken_by(taker)

    result = carry_change(change, target_tree)
    if result.verdict is Verdict.UPSTREAMED:
        return result, _taken_by(best, "the upstream source already has every line of it")
    if not taker:
        return _short_of_taken(change, result, target_tree, now, best)
    undone = _find_undoing(search, taker)
    if undone or result.verdict.carries:
        return _after_undoing(result, taker, undone, histories)
    return _rest(change, taker, target_tree, histories), _taken_by(taker, "upstream has reworked it since")


def _rest(change: Change, taker: Candidate, target_tree: TargetTree, histories: FileHistories) -> MergeResult:
    """Merge what `taker` left out. A part that conflicts with `taker` itself was reworked in review instead."""
    merge_onto = partial(_without, change, taker.after, spare_lists=bool(taker.link))
    rest = merge_onto(target_tree)
    if rest.conflicts and not merge_onto(TargetTree.at_position(histories, taker.position)).verdict.carries:
        return MergeResult()
    return rest


def _took(candidate: Candidate) -> bool:
    after = candidate.after
    if after.whole:
        return candidate.gain > 0.1 and not candidate.before.whole
    least_share, least_gain = _NAMED if candidate.link else _SAME_AUTHOR if candidate.same_author else _UNNAMED
    large = after.weight >= _LARGE
    return bool(candidate.link or large) and after.share >= least_share and candidate.gain >= least_gain


def _presence_in(target_tree: TargetTree, hunks: list[TokenHunk]) -> Presence:
    def text(hunk: TokenHunk) -> bytes:
        version = target_tree.find(hunk.file.old_path)
        file = target_tree.tree.get(version.path if version else hunk.file.new_path)
        return file.data if file else b""

    return Presence({hunk: held_in(hunk, text(hunk)) for hunk in hunks})


def _short_of_taken(
    change: Change, result: MergeResult, target_tree: TargetTree, now: Presence, best: Candidate | None
) -> tuple[MergeResult, TakenBy | None]:
    """Judge a patch that no one commit took. Several may have between them, or one may have taken a part."""
    if best and now.whole and now.weight >= _LEAST_TELLING:
        return _without(change, now, target_tree), _taken_by(best, "with other commits, the source has all of it")
    if best and any(held.whole and hunk.weight >= _LEAST_TELLING for hunk, held in best.after.hunks.items()):
        unsure = {hunk for hunk, held in now.hunks.items() if not held.whole or hunk.weight < _LEAST_TELLING}
        rest = _without(change, Presence(now.hunks | dict.fromkeys(unsure, Held(0, False))), target_tree)
        if rest.change and not rest.conflicts and rest.change != result.change:
            return rest, _taken_by(best)
    if any(note.method is Method.ALREADY_THERE for note in result.notes):
        return result, _taken_by(best) if best else None
    if best and _resembles(best) and now.share >= _RESEMBLES * best.after.share:
        note = "an upstream commit resembles it; check that it is still needed"
        return result.noting(Method.RESEMBLANCE, note), _taken_by(best)
    return result, None


def _resembles(candidate: Candidate) -> bool:
    code = [held.share for hunk, held in candidate.after.hunks.items() if not hunk.only_lists]
    return candidate.gain >= (_NAMED[1] if candidate.link else _RESEMBLES) and (not code or any(code))


def _without(change: Change, presence: Presence, target_tree: TargetTree, *, spare_lists: bool = False) -> MergeResult:
    """Merge only the hunks that `presence` lacks. `spare_lists` forgives an include or a dep dropped in review."""
    held = {hunk for hunk, it in presence.hunks.items() if it.share >= _HELD}
    lacking = set(presence.hunks) - held
    if spare_lists and all(hunk.only_lists for hunk in lacking):
        lacking.clear()
    rest = []
    for file in change:
        hunks = [hunk for hunk in presence.hunks if hunk.file == file]
        if file.old and file.new and file.old.mergeable and file.new.mergeable and (hunks or not lacking):
            if held.intersection(hunks) or not lacking:
                edits = sorted(edit for hunk in hunks if hunk in lacking for edit in hunk.edits)
                file = replace(file, new=replace(file.new, data=keep_edits(*texts_of(file), edits)))
        elif hunks and lacking.isdisjoint(hunks):
            continue
        if file.old != file.new or file.old_path != file.new_path:
            rest.append(file)
    result = carry_change(tuple(rest), target_tree)
    note = f"upstream has {len(held)} of its {len(presence.hunks)} edits"
    return result.noting(Method.ALREADY_THERE, note) if result.change else result


def _find_undoing(search: Search, taker: Candidate) -> int | None:
    """Find the position of the later commit that took the patch out again, and did not merely rework or move it."""
    change, histories, overlaps = search.change, search.histories, search.overlaps(undoing=True)
    later = sorted((at for at in overlaps if at > taker.position), key=lambda at: (-overlaps[at], at))
    for position in later[:3]:
        try:
            left = search.presence(position).share
            if left > taker.before.share + taker.gain / 4:
                continue
            if search.presence(position - 1).share - left < taker.gain / 2:
                continue
            if _is_revert(change, taker, position, histories):
                return position
            if carry_change(change, TargetTree.at_position(histories, position)).verdict.safe:
                return position
        except MissingObject:
            continue
    return None


def _is_revert(change: Change, taker: Candidate, position: int, histories: FileHistories) -> bool:
    if is_revert(histories.commit_range.repo.commit(histories.commit_range.commit_at(position))):
        return True
    for file in change:
        deltas = {after.position: (before, after) for before, after in pairwise(histories.of(file.old_path))}
        done, undone = (histories.delta(*deltas[at]) if at in deltas else None for at in (taker.position, position))
        if (done and done.inverse) != undone:
            return False
    return True


def _after_undoing(
    result: MergeResult, taker: Candidate, undone: int | None, histories: FileHistories
) -> tuple[MergeResult, TakenBy]:
    change = tuple(dict.fromkeys(hunk.file for hunk in taker.after.hunks))
    taken_by = replace(_taken_by(taker), reverted_by=histories.commit_range.step_to(undone).commit if undone else None)
    if undone and _is_revert(change, taker, undone, histories):
        return result, taken_by
    note = "upstream took it, and later replaced it; check that it is still needed"
    return result.noting(Method.RESEMBLANCE, note), taken_by


def _taken_by(candidate: Candidate | None, *more: str) -> TakenBy:
    if not candidate:
        return TakenBy(None, more)
    shares = f"{candidate.after.share:.0%} of the patch after it, and {candidate.before.share:.0%} before"
    author = "it has the same author" if candidate.same_author else None
    evidence = [f"the source holds {shares}", candidate.link, author]
    return TakenBy(candidate.commit.oid if candidate.commit else None, (*filter(None, evidence), *more))
