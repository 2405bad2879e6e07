"""Decides whether upstream took a patch: provably, in part, probably in another form, or not at all.

This is asked before a merge is believed, since a patch that upstream took in another form often still applies. Only
the proof can make a patch `upstreamed`, or leave an edit out. The shares that `candidates` measures choose the commit
to name, and whether to suggest retiring the patch, which a person then decides.

That suggestion rests on a likeness of the whole, so each edit is then looked at. One that has no counterpart upstream,
however worded, is the patch's leftover, and is carried even if the suggestion is accepted. In doubt there is none.
"""

import contextlib
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import replace

from xlapatch.carry.candidates import Candidate, Search, is_revert
from xlapatch.carry.change import carry_change
from xlapatch.carry.proof import State
from xlapatch.carry.target import TargetTree
from xlapatch.carry.upstreamed import FileEdit, FileProof, PatchProof, amendments_of, contradicted
from xlapatch.carry.verdicts import CarriedPatch, MergeResult, Method, RebuiltPatch, Suggestion, TakenBy, Verdict
from xlapatch.diffs.lines import Edit, edits_meeting, line_edits, map_range
from xlapatch.repo.objects import MissingObject
from xlapatch.source.languages import Language
from xlapatch.source.outline import address_of, indent_of, scope_of, script_addresses
from xlapatch.source.tokens import is_statement, words_of
from xlapatch.system.memo import remembered
from xlapatch.system.text import lines_of

# How much of a patch a commit must leave in the source, to be thought to have taken it.
_NAMED = 0.6
_SAME_AUTHOR = 0.8
_UNNAMED = 0.9
_NAMED_GAIN = 0.3  # How much of the patch it must have brought itself, if it names the patch.
_FAINT = 0.2
_LARGE = 60  # Features, about six lines. In a smaller patch one other word can be the whole point.
_SMALL = 20  # About two lines. A rework of so little leaves nothing of it.
_RESEMBLES = 0.5
_LEAST_TELLING = 12
_RESEMBLANCE = "an upstream commit resembles it; check that it is still needed"
_REPLACED = "upstream took it, and later replaced it; check that it is still needed"
_JUMPS = frozenset((b"return", b"continue", b"break", b"exit"))
_CONDITIONS = (b"#", b"if(", b"if ", b"}else", b"else", b"elif", b"case ", b"default:")


def judge(written: RebuiltPatch, target_tree: TargetTree, later: Sequence[RebuiltPatch] = ()) -> CarriedPatch:
    """Carry what upstream does not already have of a patch, and give the evidence for what it has."""
    change = written.rebuilt.change
    search = best = taker = None
    if target_tree.histories:
        search = Search(written, target_tree.histories)
        candidates = search.candidates()
        taker = _taker(search, candidates)
        best = taker or next((candidate for candidate in candidates if candidate.gain > 0), None)
    has_no_sign = not best and not _has_some(result := carry_change(change, target_tree))
    if has_no_sign and result.verdict.safe:
        return CarriedPatch.of(written, result)

    # Even with no sign of the patch as written, upstream may have it as a later patch amends it.
    proof = PatchProof(change, target_tree, amendments_of(change, later), was_taken=bool(taker and taker.after.whole))
    if (proof.amendments or not has_no_sign) and proof.is_whole:
        return CarriedPatch.of(written, MergeResult(), _taken_by(best, "the upstream source has every edit of it"))
    if has_no_sign:
        return CarriedPatch.of(written, result)

    result = proof.rest()
    carried = CarriedPatch.of(written, result)
    if not search or not best:
        return carried
    if taker:
        return _after_taking(carried, search, taker, proof)
    if _has_some(result):
        return replace(carried, taken_by=_taken_by(best))
    if _resembles(best) and search.presence_in(target_tree).share >= _RESEMBLES * best.after.share:
        return CarriedPatch.of(written, result.noting(Method.RESEMBLANCE, _RESEMBLANCE), _taken_by(best))
    return carried


def _has_some(result: MergeResult) -> bool:
    return result.verdict is Verdict.UPSTREAMED or result.used(Method.ALREADY_THERE)


def _resembles(candidate: Candidate) -> bool:
    """Return True if a commit brought much of the patch, and not just its includes and deps."""
    code = [hunk.share for hunk in candidate.after.hunks if not hunk.only_lists]
    return candidate.gain >= (_NAMED_GAIN if candidate.link else _RESEMBLES) and (not code or any(code))


def _taker(search: Search, candidates: list[Candidate]) -> Candidate | None:
    """Choose the commit that took the patch. One that was taken, reverted and taken again is credited to the later.

    Failing that, treat several commits as one: all the pull requests that the patch names, or else all candidates.
    """
    by_position = sorted(candidates, key=lambda candidate: candidate.position)
    if takers := list(filter(_took, by_position)):
        return takers[-1]
    if pulls := search.pull_requests():
        return pulls if pulls.gain >= _NAMED_GAIN and pulls.after.share >= _RESEMBLES else None
    gainers = [candidate for candidate in by_position if candidate.gain > 0]
    if len(gainers) > 1 and gainers[-1].after.whole and gainers[-1].after.weight >= _LEAST_TELLING:
        return gainers[-1]._replace(start=gainers[0].start, before=gainers[0].before)
    return None


def _took(candidate: Candidate) -> bool:
    after = candidate.after
    if after.whole:
        return candidate.gain > 0.1
    if candidate.link:
        return after.share >= _NAMED and candidate.gain >= _NAMED_GAIN
    least_share = _SAME_AUTHOR if candidate.same_author else _UNNAMED
    return after.weight >= _LARGE and after.share >= least_share and candidate.gain >= _RESEMBLES


def _after_taking(carried: CarriedPatch, search: Search, taker: Candidate, proof: PatchProof) -> CarriedPatch:
    """Judge a patch that a commit seems to have taken, although the target is not proven to have it."""
    result, taken_by, now = carried.attempt, _taken_by(taker), search.presence_in(proof.target_tree)
    is_large = now.weight >= _LARGE
    has_faded = now.share < taker.before.share + taker.gain * (0.5 if is_large else 0.75)
    undone = None
    if has_faded or (not is_large and proof.is_contradicted):
        undone = _find_undoing(search, taker)
    if undone:
        taken_by = replace(taken_by, reverted_by=search.histories.step_to(undone).commit)
        if _is_revert(search, taker, undone):
            return replace(carried, taken_by=taken_by)
    when_taken = _proof_at(search, taker.position)
    if undone or (has_faded and (result.verdict.carries or now.weight < _SMALL) and not when_taken.is_whole):
        return replace(carried, taken_by=taken_by).with_result(result.noting(Method.RESEMBLANCE, _REPLACED))

    carried = replace(carried, taken_by=replace(taken_by, difference=proof.difference()))
    never_taken, taken_out = set[FileEdit](), set[FileEdit]()
    for file, then in zip(proof.files, when_taken.files, strict=True):
        never_taken |= _never_taken(search, taker, file, then)
        taken_out |= _taken_out(search, taker, file, result) - never_taken
    missing, leftover = proof.edits(State.MISSING), never_taken | taken_out
    if taker.link or when_taken.is_whole:
        is_offered = missing != taken_out
    else:  # Nothing but the likeness speaks for the commit, so the target must not plainly lack a part.
        is_offered = not (missing == leftover or (leftover and result.verdict.carries) or proof.is_contradicted)
    if not is_offered:
        return carried.with_result(result.noting(Method.RESEMBLANCE, _REPLACED if has_faded else _RESEMBLANCE))
    return replace(carried, verdict=Verdict.REVIEW, suggestion=Suggestion.RETIRE, leftover=proof.merge(leftover))


def _never_taken(search: Search, taker: Candidate, file: FileProof, then: FileProof) -> set[FileEdit]:
    """Find the missing edits to a file that the commit took in no form. `then` is the proof just after it."""
    if not (missing := file.edits(State.MISSING)):
        return set()
    before = search.histories.text(search.histories.at(file.file.old_path, taker.start))
    matched = _with_counterparts(Language.of(then.path), file.old, file.new, tuple(missing), before, then.text or b"")
    doubtful = (edit for edit in missing if edit not in matched or then.moved_to(edit))
    return {(file, edit) for edit in doubtful if then.states.get(edit) is not State.PROVEN}


def _taken_out(search: Search, taker: Candidate, file: FileProof, result: MergeResult) -> set[FileEdit]:
    """Find the missing edits to a file that upstream has undone, and not just rewritten with the code around them."""
    missing, path = set(file.edits(State.MISSING)), file.file.old_path
    if not missing or not file.text:
        return set()
    undone = missing & {*file.moved, *file.contradicted}
    if left_out := missing & _left_out(file.old, file.new, file.text):
        own_lines = set(file.new.splitlines())
        later = (search.histories.delta(path, at) for at in search.histories.changes(path) if at > taker.position)
        reverts = (delta for delta in later if delta.removed and not delta.added)
        if result.verdict.carries or any(own_lines.issuperset(delta.removed.splitlines()) for delta in reverts):
            undone |= left_out
    return {(file, edit) for edit in undone}


def _proof_at(search: Search, position: int) -> PatchProof:
    return PatchProof(search.change, TargetTree.at_position(search.histories, position))


def _find_undoing(search: Search, taker: Candidate) -> int | None:
    """Find the position of the later commit that took the patch out again, and did not merely rework or move it."""
    overlaps = search.overlaps(undoing_after=taker.position)
    likeliest = sorted(overlaps, key=lambda position: (-overlaps[position], position))[:3]
    for position in likeliest:
        with contextlib.suppress(MissingObject):
            if overlaps[position] < _FAINT * taker.gain or not _undoes(search, taker, position):
                continue
            tree = TargetTree.at_position(search.histories, position)
            if _is_revert(search, taker, position) or carry_change(search.change, tree).verdict.safe:
                return position
    return None


def _undoes(search: Search, taker: Candidate, position: int) -> bool:
    left = search.presence(position).share
    if left <= taker.before.share + taker.gain / 4:
        return search.presence(position - 1).share - left >= taker.gain / 2
    if taker.after.weight >= _LARGE:
        return False
    # The words of a small patch may be all around it, so that much of it always seems to be left.
    before, after = _proof_at(search, position - 1), _proof_at(search, position)
    return after.is_contradicted and not before.is_contradicted and not after.has_a_part


def _is_revert(search: Search, taker: Candidate, position: int) -> bool:
    """Return True if a commit says that it is a revert, or exactly undoes what `taker` did to the patch's files."""
    if (commit := search.commit_at(position)) and is_revert(commit):
        return True
    delta = search.histories.delta
    return all(delta(file.old_path, position) == delta(file.old_path, taker.position).inverse for file in search.change)


def _taken_by(candidate: Candidate | None, *more: str) -> TakenBy:
    if not candidate:
        return TakenBy(evidence=more)
    after, before = candidate.after.share, candidate.before.share
    evidence = [f"the source holds {after:.0%} of the patch after it, and {before:.0%} before"]
    if candidate.link:
        evidence.append(candidate.link)
    if candidate.same_author:
        evidence.append("it has the same author")
    return TakenBy(candidate.commit.oid if candidate.commit else None, (*evidence, *more))


@remembered
def _with_counterparts(
    language: Language, old: bytes, new: bytes, edits: tuple[Edit, ...], before: bytes, after: bytes
) -> set[Edit]:
    """Pick those `edits` from `old` to `new` that upstream made in some form, in going from `before` to `after`."""
    if not old:  # The patch makes the file, so it is enough that upstream has one.
        return set(edits) if after else set()
    theirs, undone = line_edits(before, after), set(contradicted(language, old, new, after))
    places = {edit: map_range(line_edits(old, before), edit.start, edit.end) for edit in line_edits(old, new)}
    # One of upstream's edits that is in the place of none of the patch's may be one of those, made nearby.
    spare = defaultdict(list)
    for other in set(theirs).difference(*(edits_meeting(theirs, *place) for place in places.values())):
        spare[_function_of(before, other)].append(other)

    def words_added(other: Edit) -> frozenset[bytes]:
        return words_of(b"".join(other.added_in(after)))

    def add_the_like(others: Sequence[Edit], edit: Edit, words: frozenset[bytes]) -> bool:
        """Return True if `others` add most of an edit's `words`, under its conditions or ones that it makes itself."""
        indented = (at for at, line in enumerate(edit.added_in(new), edit.new_start) if indent_of(line))
        conditions, found = _conditions(language, new, next(indented, edit.new_start)), set[bytes]()
        for other in others:
            for index, line in enumerate(other.added_in(after), other.new_start):
                if all(_mostly(words_of(head), words) for head in _conditions(language, after, index) ^ conditions):
                    found |= words_of(line)
        return _mostly(words, found)

    def has_counterpart(edit: Edit) -> bool:
        """Return True if upstream changed the lines that `edit` removes, or else added the like of what it adds."""
        start, end = places[edit]
        if edit.start < edit.end and edits_meeting(theirs, start + 1, end - 1):
            return True
        words, in_place = words_of(b"".join(edit.added_in(new))), edits_meeting(theirs, start, end)
        if edit in undone or any(words_added(other) & _JUMPS - words for other in in_place):
            return False
        elsewhere = ([other] for other in spare[_function_of(old, edit)] if _mostly(words, words_added(other)))
        return any(add_the_like(others, edit, words) for others in (in_place, *elsewhere))

    return set(filter(has_counterpart, edits))


def _conditions(language: Language, text: bytes, index: int) -> set[bytes]:
    """List what must hold for a line to count: each `#if`, `if` and `case`, or its target and `select`."""
    if language is Language.TEXT:
        return set(filter(None, script_addresses(text)[index]))
    heads = address_of(text, index, indent_of(lines_of(text)[index]) or 0)
    return {head for head in heads if language is Language.STARLARK or head.startswith(_CONDITIONS)}


@remembered
def _left_out(old: bytes, new: bytes, version: bytes) -> set[Edit]:
    """Find the added statements in whose place `version` has nothing, and whose lines it has nowhere else."""
    since, found = line_edits(old, version), set()
    their_lines = {words_of(line) for other in since for line in other.added_in(version)}
    for edit in line_edits(old, new):
        added = edit.added_in(new)
        if edits_meeting(since, edit.start + 1, edit.end - 1) or not any(map(is_statement, added)):
            continue
        has_grown = any(other.added > other.end - other.start for other in edits_meeting(since, edit.start, edit.end))
        if not has_grown and not _mostly(set(filter(None, map(words_of, added))), their_lines):
            found.add(edit)
    return found


def _function_of(text: bytes, edit: Edit) -> str | None:
    scope = scope_of(text, edit)
    return scope.name if scope else None


def _mostly(items: Set[object], among: Set[object]) -> bool:
    return 2 * len(items & among) > len(items)
