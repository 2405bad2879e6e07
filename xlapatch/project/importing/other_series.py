"""Reads another xlapatch manifest as a source, so that one fix can go to two release lines."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.carry.rebuild import rebuild_series
from xlapatch.carry.revisions import Revisions
from xlapatch.carry.series import carry_series
from xlapatch.carry.verdicts import RebuiltPatch
from xlapatch.errors import BadInput, Unavailable
from xlapatch.manifest.lint import read_patches
from xlapatch.manifest.load import load_manifest
from xlapatch.manifest.schema import Entry, Manifest, Xla
from xlapatch.manifest.selection import Selection, select
from xlapatch.project.importing.found import Found, Incoming
from xlapatch.series.editing.fit import refitted, tree_under


@dataclass(frozen=True)
class OtherSeries:
    manifest: Manifest
    found: Found
    written: dict[str, RebuiltPatch]
    """Each patch as whole files, with the commit that it is written against. Empty without a clone that has it."""
    blocked: set[str]
    """The patches that cannot stand alone, even at their own base."""
    needs: list[str]
    """The patches of its series that were not asked for, but that those build on."""


def names_manifest(source: str) -> bool:
    return source.endswith((".yaml", ".yml")) and "://" not in source


def read_other(path: Path, only: Sequence[str], at_base: Callable[[Xla], Revisions]) -> OtherSeries:
    """Read the patches `only` and those that they require, or else all that are not retired."""
    if not path.is_file():
        raise BadInput(f"there is no manifest at {path}", "Give the manifest.yaml of the other series.")
    other = load_manifest(path)
    names = select(other, Selection(only=tuple(only))) if only else {it.name for it in other.patches if not it.retired}
    files = read_patches(other, names)
    BadInput.raise_for(files.problems)
    patches, notes = dict(files.patches), []
    written: dict[str, RebuiltPatch] = {}
    blocked, needs = set[str](), list[str]()
    try:
        revisions = at_base(other.xla)
        written = rebuild_series(other.patches, patches, names, revisions) if revisions.history else {}
    except Unavailable as error:
        notes.append(f"The patches were copied as they are, and not fitted to this series: {error}")
    if written:
        outcomes = carry_series(other.patches, written, names, revisions)
        changes = {it.entry.name: it.change for it in outcomes if it.change}
        for outcome in outcomes:
            entry = outcome.entry
            if only and outcome.change and not entry.base:  # Its context may hold lines of a patch that stays there.
                tree = tree_under(entry.name, changes, revisions.base)
                patches[entry.name] = refitted(entry, patches[entry.name], outcome.change, tree)
        blocked = {it.entry.name for it in outcomes if it.blocked_by}
        while more := {it.blocked_by for it in outcomes if it.blocked_by} - {*names, *needs}:
            needs = [entry.name for entry in other.patches if entry.name in (*needs, *more)]
            outcomes = carry_series(other.patches, written, {*names, *needs}, revisions)
        written = {name: replace(it, base=it.base or revisions.base_commit) for name, it in written.items()}
    incoming = [
        Incoming(patches[it.name], it.name, it.reason, it.kind, it.upstream, it.base, it.strip)
        for it in other.patches
        if it.name in names
    ]
    return OtherSeries(other, Found(str(path), incoming, other.xla.base, other.xla.url, notes), written, blocked, needs)


def with_keys(
    entry: Entry, theirs: Entry, other: Manifest, manifest: Manifest, names: Mapping[str, str]
) -> tuple[Entry, dict[Path, bytes], list[str]]:
    """Give a new entry the other keys that it had in `other`. Return it, the test files to copy, and any warnings.

    `names` maps the patches of `other` that the series has to their names in it.
    """
    copies, notes = {}, []

    def copied(key: str, file: str) -> bool:
        source, target = other.folder / file, manifest.folder / file
        is_inside = not os.path.isabs(file) and not os.path.normpath(file).startswith("..")
        if source.is_file() and is_inside and not os.path.lexists(target):
            copies[target] = source.read_bytes()
        elif not (source.is_file() and target.is_file() and source.read_bytes() == target.read_bytes()):
            notes.append(f"{entry.name} has no {key} here, as {file} could not be copied to the same path.")
            return False
        return True

    probe_file = (theirs.probe or "").rpartition(":")[0]
    entry = replace(
        entry,
        enabled=theirs.enabled,
        caveat=theirs.caveat,
        alternative=theirs.alternative,
        breaks=theirs.breaks,
        requires=tuple(names[name] for name in theirs.requires if name in names),
        conflicts=tuple(names[name] for name in theirs.conflicts if name in names),
        probe=theirs.probe if not probe_file or copied("probe", probe_file) else None,
        pass_test=theirs.pass_test if theirs.pass_test and copied("pass_test", theirs.pass_test) else None,
    )
    if not entry.enabled:
        notes.append(f"{entry.name} is disabled, as it is in {other.path}.")
    return entry, copies, notes
