"""Decides whether upstream took a patch: even squashed, reformatted, reworked in review or edited since.

This is asked before a merge is believed, since a patch that upstream took in another form often still applies.
"""

from dataclasses import replace
from itertools import pairwise

from xlapatch.carry.change import carry_change
from xlapatch.carry.landing import Landing
from xlapatch.carry.links import Links, is_revert
from xlapatch.carry.pieces import Piece, held_in, texts_of
from xlapatch.carry.search import Candidate, Presence, Search
from xlapatch.carry.trails import Trails
from xlapatch.carry.verdicts import Attempt, Method, Note, Taking, Verdict
from xlapatch.diffs.lines import keep_edits
from xlapatch.repo.objects import MissingObject
from xlapatch.trees import Change

# How much of a patch a commit must leave in the source, and how much of that it must have brought itself.
_NAMED = (0.7, 0.3)
_SAME_AUTHOR = (0.8, 0.5)
_UNNAMED = (0.9, 0.5)
_LARGE = 60  # Features, about six lines. In a smaller patch one other word can be the whole point.
_HELD = 0.6
_RESEMBLES = 0.5
_LEAST_TELLING = 12


def carry_unless_taken(change: Change, links: Links, landing: Landing, trails: Trails) -> tuple[Attempt, Taking | None]:
    """Carry what upstream does not already have of `change`, and give the evidence for what it has."""
    search = Search(change, links, trails)
    candidates = search.candidates()
    takers = [candidate for candidate in candidates if _took(candidate)]
    # A patch that landed, was reverted and landed again is credited to the landing that stands.
    taker = max((one for one in takers if one.gain >= 0.8 * takers[0].gain), key=lambda one: one.position, default=None)
    best = taker or next((candidate for candidate in candidates if candidate.gain > 0), None)
    now = _presence_in(landing, search.pieces if best else [])
    if taker and now.share >= taker.before.share + taker.gain / 2:
        return _rest(change, taker, landing, trails), _taking(taker)

    attempt = carry_change(change, landing)
    if attempt.verdict is Verdict.UPSTREAMED:
        return attempt, _taking(best, "the upstream source already has every line of it")
    if not taker:
        return _short_of_taken(change, attempt, landing, now, best)
    undone = _find_undoing(change, search, taker, trails)
    if undone or attempt.verdict.carries:
        return _after_undoing(attempt, taker, undone, trails)
    return _rest(change, taker, landing, trails), _taking(taker, "upstream has reworked it since")


def _rest(change: Change, taker: Candidate, landing: Landing, trails: Trails) -> Attempt:
    """What `taker` left out. A part that clashes with `taker` itself was not left out, but reworked in review."""
    rest = _without(change, taker.after, landing, spare_lists=bool(taker.link))
    if rest.clashes:
        then = _without(change, taker.after, Landing.along(trails, taker.position), spare_lists=bool(taker.link))
        return rest if then.verdict.carries else Attempt()
    return rest


def _took(candidate: Candidate) -> bool:
    after = candidate.after
    if after.whole:
        return candidate.gain > 0.1 and not candidate.before.whole
    least_share, least_gain = _NAMED if candidate.link else _SAME_AUTHOR if candidate.same_author else _UNNAMED
    large = sum(piece.weight for piece in after.pieces) >= _LARGE
    return bool(candidate.link or large) and after.share >= least_share and candidate.gain >= least_gain


def _presence_in(landing: Landing, pieces: list[Piece]) -> Presence:
    def version(piece: Piece) -> bytes:
        stop = landing.find(piece.file.old_path)
        file = landing.tree.get(stop.path if stop else piece.file.new_path)
        return file.data if file else b""

    return Presence(pieces, [held_in(piece, version(piece)) for piece in pieces])


def _short_of_taken(
    change: Change, attempt: Attempt, landing: Landing, now: Presence, best: Candidate | None
) -> tuple[Attempt, Taking | None]:
    """No one commit took the patch. Several may have between them, or one may have taken a part."""
    if best and now.whole and sum(piece.weight for piece in now.pieces) >= _LEAST_TELLING:
        return _without(change, now, landing), _taking(best, "with other commits, the source has all of it")
    if best and any(held.whole and piece.weight >= _LEAST_TELLING for piece, held in best.after.pairs()):
        sure = [
            held if held.whole and piece.weight >= _LEAST_TELLING else replace(held, share=0)
            for piece, held in now.pairs()
        ]
        rest = _without(change, Presence(now.pieces, sure), landing)
        if rest.change and not rest.clashes and rest.change != attempt.change:
            return rest, _taking(best)
    if any(note.method is Method.ALREADY_THERE for note in attempt.notes):
        return attempt, _taking(best) if best else None
    if best and _resembles(best) and now.share >= _RESEMBLES * best.after.share:
        note = Note(Method.RESEMBLANCE, "", "an upstream commit resembles it; check that it is still needed")
        return replace(attempt, notes=(*attempt.notes, note)), _taking(best)
    return attempt, None


def _resembles(candidate: Candidate) -> bool:
    code = [held.share for piece, held in candidate.after.pairs() if not piece.only_lists]
    return candidate.gain >= (_NAMED[1] if candidate.link else _RESEMBLES) and (not code or any(code))


def _without(change: Change, presence: Presence, landing: Landing, *, spare_lists: bool = False) -> Attempt:
    """Carry only the pieces that `presence` lacks. `spare_lists` forgives an include or a dep dropped in review."""
    held = {piece for piece, held in presence.pairs() if held.share >= _HELD}
    lacking = set(presence.pieces) - held
    if spare_lists and all(piece.only_lists for piece in lacking):
        lacking.clear()
    rest = []
    for file in change:
        pieces = [piece for piece in presence.pieces if piece.file == file]
        if file.old and file.new and file.old.mergeable and file.new.mergeable and (pieces or not lacking):
            if held.intersection(pieces) or not lacking:
                edits = sorted(edit for piece in pieces if piece in lacking for edit in piece.edits)
                file = replace(file, new=replace(file.new, data=keep_edits(*texts_of(file), edits)))
        elif pieces and lacking.isdisjoint(pieces):
            continue
        if file.old != file.new or file.old_path != file.new_path:
            rest.append(file)
    attempt = carry_change(tuple(rest), landing)
    note = Note(Method.ALREADY_THERE, "", f"upstream has {len(held)} of its {len(presence.pieces)} edits")
    return replace(attempt, notes=(*attempt.notes, note)) if attempt.change else attempt


def _find_undoing(change: Change, search: Search, taker: Candidate, trails: Trails) -> int | None:
    """The position of the later commit that took the patch out again, and did not merely rework or move it."""
    overlaps = search.overlaps(undoing=True)
    later = sorted((at for at in overlaps if at > taker.position), key=lambda at: (-overlaps[at], at))
    for position in later[:3]:
        try:
            left = search.presence(position).share
            if (
                left > taker.before.share + taker.gain / 4
                or search.presence(position - 1).share - left < taker.gain / 2
            ):
                continue
            if _is_revert(change, taker, position, trails):
                return position
            if carry_change(change, Landing.along(trails, position)).verdict.safe:
                return position
        except MissingObject:
            continue
    return None


def _is_revert(change: Change, taker: Candidate, position: int, trails: Trails) -> bool:
    if is_revert(trails.route.repo.commit(trails.route.commit_at(position))):
        return True
    for file in change:
        deltas = {after.position: (before, after) for before, after in pairwise(trails.of(file.old_path))}
        done, undone = (trails.delta(*deltas[at]) if at in deltas else None for at in (taker.position, position))
        if (done and done.inverse) != undone:
            return False
    return True


def _after_undoing(attempt: Attempt, taker: Candidate, undone: int | None, trails: Trails) -> tuple[Attempt, Taking]:
    change = tuple(dict.fromkeys(piece.file for piece in taker.after.pieces))
    taking = replace(_taking(taker), reverted_by=trails.route.step_to(undone).commit if undone else None)
    if undone and _is_revert(change, taker, undone, trails):
        return attempt, taking
    note = Note(Method.RESEMBLANCE, "", "upstream took it, and later replaced it; check that it is still needed")
    return replace(attempt, notes=(*attempt.notes, note)), taking


def _taking(candidate: Candidate | None, *more: str) -> Taking:
    if not candidate:
        return Taking(None, more)
    shares = f"{candidate.after.share:.0%} of the patch after it, and {candidate.before.share:.0%} before"
    evidence = [
        f"the source holds {shares}",
        candidate.link,
        "it has the same author" if candidate.same_author else None,
    ]
    return Taking(candidate.commit.oid if candidate.commit else None, (*filter(None, evidence), *more))
