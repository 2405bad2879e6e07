"""Writes edits into a patch at the series' base, and carries the patches after it."""

from dataclasses import replace

from xlapatch.carry.change import carry_change
from xlapatch.carry.ground import Ground
from xlapatch.carry.landing import Landing
from xlapatch.carry.series import Carrier
from xlapatch.carry.trails import Trails
from xlapatch.carry.verdicts import Attempt, Outcome, Verdict, Written
from xlapatch.diffs.write import write_diff
from xlapatch.errors import Refused
from xlapatch.manifest.schema import Entry
from xlapatch.series.load import Series
from xlapatch.series.rewrite import rewrite
from xlapatch.trees import Change, Overlay, change_between, writes_of

NOTHING_SAVED = "Nothing was changed, and your edits are as they were."


def fold(
    series: Series, base: Ground, back: Trails | None, edits: Change, into: Entry, header: bytes, context: int
) -> dict[str, bytes]:
    """The new content of each patch that changes. `back` leads from the checkout to the base.

    `header` and `context` are for a new patch, which is one that the manifest does not list yet.
    """
    written, carrier, files = series.rebuild(base), Carrier(base), dict[str, bytes]()
    tree = carrier.landing.tree
    for entry in series.manifest.patches:
        if not (patch := written.get(entry.name)):
            continue
        outcome = carrier.attempt(patch)
        if entry.name == into.name:
            outcome = _with_edits(outcome, patch, tree, back, edits)
            files[entry.name] = rewrite(patch, outcome.change, tree)
        elif files and not patch.base and outcome.verdict.carries:
            files[entry.name] = rewrite(patch, outcome.change, tree)
        elif files and not patch.base and entry.name in series.on and outcome.verdict.fails:
            hint = f"{NOTHING_SAVED} Save them into {entry.name}, or as a new patch."
            raise Refused(f"with these edits in {into.name}, the later patch {entry.name} no longer fits", hint)
        is_on = entry.on or entry.name in (into.name, *into.requires)
        carrier.accept(outcome if is_on else replace(outcome, verdict=Verdict.OFF))
    if not files:
        files[into.name] = header + write_diff(_carried(edits, tree, back, "the series"), context=context)
    return {name: data for name, data in files.items() if name not in written or data != written[name].patch.raw}


def _with_edits(outcome: Outcome, patch: Written, tree: Overlay, back: Trails | None, edits: Change) -> Outcome:
    name = outcome.entry.name
    if not outcome.verdict.carries:
        raise Refused(f"{name} does not apply to the base", f"{NOTHING_SAVED} See `xlapatch status {name}`.")
    carried = _carried(edits, Overlay(tree, writes_of(outcome.change)), back, name)
    renames = {file.new_path: file.old_path for file in (*outcome.change, *carried) if file.new_path != file.old_path}
    change = change_between(tree, writes_of(outcome.change) | writes_of(carried), renames)
    if not change:
        raise Refused(f"the edits undo all of {name}", f"{NOTHING_SAVED} Retire or delete its entry instead.")
    return Outcome(outcome.entry, Verdict.CLEAN, patch, Attempt(change))


def _carried(edits: Change, tree: Overlay, back: Trails | None, onto: str) -> Change:
    """A bold merge will do, since the caller proves that the result gives the edited files back."""
    attempt = carry_change(edits, Landing(tree, back))
    if attempt.clashes:
        clash = attempt.clashes[0]
        hint = (
            f"{NOTHING_SAVED} They change lines that come from a later patch, or from upstream since the base."
            " Save them into that patch, or run `xlapatch rebase` onto the checkout's commit first."
        )
        raise Refused(f"the edits do not fit {onto} at the base: {clash.why}", hint, clash.path)
    if not attempt.change:
        raise Refused(f"{onto} has these edits already", f"{NOTHING_SAVED} `xlapatch apply` takes them over.")
    return attempt.change
