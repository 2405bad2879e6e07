"""Takes patches out of a series: finds the patches that cannot do without them, and refits the others."""

import contextlib
import functools
import os
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from xlapatch.carry.rebuild import rebuild_series
from xlapatch.carry.revisions import Revisions
from xlapatch.carry.series import carry_series
from xlapatch.carry.verdicts import CarriedPatch, RebuiltPatch
from xlapatch.checkout.open import identify
from xlapatch.diffs.model import ADDED, Patch
from xlapatch.errors import Problem, Refused, Unavailable
from xlapatch.manifest.load import read_patches
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.manifest.selection import check_names
from xlapatch.repo.objects import is_used
from xlapatch.series.load import Request
from xlapatch.series.rewrite import later_in_same_files, refit
from xlapatch.series.write import SeriesEdit, plan_edit, relinked
from xlapatch.source.languages import SUFFIXES, Language
from xlapatch.source.tokens import ANY_COMMENT

_SOURCES = (*SUFFIXES[Language.CPP], ".proto")
# Functions, types and constants as XLA spells them, with at least two humps, and flags.
_NAME = re.compile(rb"\b(?:k?[A-Z][a-z0-9]+[A-Z]\w+|(?:set_)?xla_\w+)")
_MOST_SEARCHES = 6


@dataclass(frozen=True)
class Need:
    """Why a patch cannot do without one that is to go."""

    why: str
    """The end of a sentence that starts with its name."""
    can_be_merged: bool = False
    """Whether a merge that needs review would keep it."""


@dataclass(frozen=True)
class Dropped:
    names: Sequence[str]
    dependents: Mapping[str, Need]
    """Those of `names` that went because another did."""
    rewritten: Sequence[str]
    notes: Sequence[str]
    edit: SeriesEdit


def drop(manifest: Manifest, request: Request, names: Collection[str], *, with_dependents: bool) -> Dropped:
    """Drop the patches `names`, or raise and change nothing. The caller holds the lock of the manifest's folder."""
    check_names(manifest, names)
    patches = read_patches(manifest)  # A patch that cannot be read can still be dropped.
    dependents = requiring(manifest.patches, names)
    revisions = None
    if _may_share_files(patches, {*names, *dependents}):
        revisions = identify(request.xla, may_fetch=request.fetch).at_base(manifest.xla, request.objects)
        rebuilt = rebuild_series(manifest.patches, patches, (), revisions)
        dependents = dependents_of(manifest.patches, rebuilt, revisions, names, accept_review=request.accept_review)
    if dependents and not with_dependents:
        _refuse(dependents)

    going = {*names, *dependents}
    gone = [entry for entry in manifest.patches if entry.name in going]
    entries, _ = relinked([entry for entry in manifest.patches if entry.name not in going], {})
    rewritten = {}
    if revisions:
        changes = {name: rebuilt[name].rebuilt.change for name in going if name in rebuilt}
        stale = later_in_same_files(rebuilt, changes)
        fitted = refit(entries, patches, rebuilt, revisions, stale, accept_review=True).patches
        rewritten = {name: patch.raw for name, patch in fitted.items() if patch.raw != patches[name].raw}
    edit = plan_edit(manifest, replace(manifest, patches=entries), rewritten)
    if not request.dry_run:
        edit.commit()

    notes = list(_lost_names(manifest, patches, going, request))
    notes += [f"The pass test {entry.pass_test} stays where it is." for entry in gone if entry.pass_test]
    return Dropped([entry.name for entry in gone], dependents, list(rewritten), notes, edit)


def _may_share_files(patches: Mapping[str, Patch], going: Collection[str]) -> bool:
    """Return False if no patch that stays can touch a file of one that goes, so that XLA's source is not needed."""
    file_names: set[str] = set()
    for name, patch in patches.items():
        touched = {posixpath.basename(path) for file in patch.files for path in (file.old_path, file.new_path) if path}
        if name in going:
            file_names |= touched
        elif touched & file_names:
            return True
    return False


def _refuse(dependents: Mapping[str, Need]) -> None:
    hint = "Nothing was changed. To drop these too, add --with-dependents."
    if any(need.can_be_merged for need in dependents.values()):
        hint += " To take such a merge, add --accept-review."
    hint += "\nTo keep them, edit the series in git: `xlapatch apply --commit`, `git rebase -i`, `xlapatch sync`."
    *first, last = (f"{name} {need.why}" for name, need in dependents.items())
    Refused.raise_for([*map(Problem, first), Problem(last, hint)])


def requiring(entries: Sequence[Entry], names: Collection[str]) -> dict[str, Need]:
    """Find the entries whose `requires` names one of `names`, or another entry that is found."""
    live = [entry for entry in entries if not entry.retired]
    gone = {entry.name for entry in live if entry.name in names}
    found = {}
    for entry in live:
        needed = [name for name in entry.requires if name in gone]
        if needed and entry.name not in names:
            found[entry.name] = Need(f"requires {needed[0]}")
            gone.add(entry.name)
    return found


def dependents_of(
    entries: Sequence[Entry],
    rebuilt: Mapping[str, RebuiltPatch],
    revisions: Revisions,
    names: Collection[str],
    *,
    accept_review: bool,
) -> dict[str, Need]:
    """Find the patches that would have to go with `names`, by carrying the series at its base without those.

    An enabled patch is judged among the enabled ones. A disabled one is judged with all the others on.
    """
    everything = frozenset(rebuilt)
    enabled = everything.intersection(entry.name for entry in entries if entry.on)

    @functools.cache
    def carried(on: frozenset[str]) -> dict[str, CarriedPatch]:
        return {outcome.entry.name: outcome for outcome in carry_series(entries, rebuilt, on, revisions)}

    def harmed(going: frozenset[str]) -> dict[str, Need]:
        found = requiring(entries, going)
        for on, judged in ((enabled, enabled), (everything, everything - enabled)):
            remaining = on - going
            for name in judged - going - found.keys():
                before, after = carried(on)[name].verdict, carried(remaining)[name]
                is_kept = after.verdict.safe or after.verdict is before or (accept_review and after.verdict.carries)
                if before.carries and not is_kept:
                    found[name] = Need(_why(after), after.verdict.carries)
        return found

    dependents: dict[str, Need] = {}
    while more := harmed(frozenset((*names, *dependents))):
        dependents |= more
    return {entry.name: dependents[entry.name] for entry in entries if entry.name in dependents}


def _why(outcome: CarriedPatch) -> str:
    if outcome.blocked_by in outcome.entry.requires:
        return f"requires {outcome.blocked_by}"
    if outcome.blocked_by:
        return f"builds on {outcome.blocked_by}"
    if outcome.attempt.conflicts:
        return f"would no longer fit {outcome.attempt.conflicts[0].path}"
    if note := outcome.attempt.leading_note:
        return f"would need a merge that you should read, in {note.path or 'its files'}"
    return "would have nothing left to change"


def _lost_names(
    manifest: Manifest, patches: Mapping[str, Patch], dropped: Collection[str], request: Request
) -> Iterator[str]:
    """Warn of each later patch that mentions a header or a name which only a dropped patch brings.

    Such a patch still applies, and may no longer compile. This reads words and not C++, so it only warns.
    """

    def is_new(name: bytes) -> bool:
        with contextlib.suppress(Unavailable):
            if history := identify(request.xla).history(manifest.xla, request.objects):
                return not is_used(history.repo, history.base, name.decode(), _SOURCES)
        return False

    known: set[bytes] = set()  # The names that are there without the dropped patches.
    makers: dict[bytes, str] = {}  # For each other name, and each new header as an include ends, the patch with it.
    for name, patch in patches.items():
        added = _code_of(patch, added=True)
        known |= set(_NAME.findall(_code_of(patch, added=False))) - makers.keys()
        used = set(_NAME.findall(added))
        if name in dropped:
            created = (posixpath.basename(file.path) for file in patch.files if not file.old_path)
            includes = {os.fsencode(f'/{file}"') for file in created if file.endswith(".h")}
            makers = dict.fromkeys((used - known) | includes, name) | makers
            continue
        includes = {word for word in makers if word.startswith(b"/") and word in added}
        longest = sorted(used & makers.keys(), key=lambda word: (-len(word), word))[:_MOST_SEARCHES]
        if lost := min(includes, default=None) or next(filter(is_new, longest), None):
            what = os.fsdecode(lost.strip(b'/"'))
            yield f"{name} may no longer compile: it uses {what}, which came with {makers[lost]}."
        known |= used - makers.keys()


def _code_of(patch: Patch, *, added: bool) -> bytes:
    """Join the lines that a patch adds, or else its other lines, without their comments."""
    lines = (line for file in patch.files for hunk in file.hunks for line in hunk.body)
    return ANY_COMMENT.sub(b"", b"".join(b" " + line[1:] for line in lines if (line[0] == ADDED) == added))
