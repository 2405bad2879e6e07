"""Reads another xlapatch manifest as a source, so that one fix can go to two release lines."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from xlapatch.carry.rebuild import rebuild_series
from xlapatch.carry.revisions import Revisions
from xlapatch.carry.series import carry_series
from xlapatch.carry.verdicts import RebuiltPatch
from xlapatch.errors import BadInput, Unavailable
from xlapatch.manifest.lint import read_patches
from xlapatch.manifest.load import load_manifest
from xlapatch.manifest.schema import Entry, Xla
from xlapatch.manifest.selection import Selection, select
from xlapatch.project.importing.incoming import Incoming, Source
from xlapatch.series.rewrite import refit


def names_manifest(source: str) -> bool:
    return source.endswith((".yaml", ".yml")) and "://" not in source


class OtherSeries:
    def __init__(self, path: Path, only: Sequence[str], at_base: Callable[[Xla], Revisions]) -> None:
        """Read the patches `only` and those that they require, or else all that are not retired."""
        if not path.is_file():
            raise BadInput(f"there is no manifest at {path}", "Give the manifest.yaml of the other series.")
        self._manifest = manifest = load_manifest(path)
        names: Collection[str] = {entry.name for entry in manifest.patches if not entry.retired}
        if only:
            names = select(manifest, Selection(tuple(only)))
        files = read_patches(manifest, names)
        BadInput.raise_for(files.problems)
        self._patches, notes = files.patches, []
        self.rebuilt: dict[str, RebuiltPatch] = {}
        """Each patch as whole files, with the commit that it is written against. Empty without a clone that has it."""
        self.blocked: set[str] = set()
        """The patches that cannot stand alone, even at their own base."""
        self.needs: list[str] = []
        """The patches that were not asked for, but that those build on."""
        self.copies: dict[Path, bytes] = {}
        """The test files that `with_links` has found to copy."""
        try:
            self._rebuild(at_base(manifest.xla), names, alone=bool(only))
        except Unavailable as error:
            notes.append(f"The patches were copied as they are, and not fitted to this series: {error}")
        chosen = (entry for entry in manifest.patches if entry.name in names)
        patches = [Incoming(**vars(entry), patch=self._patches[entry.name]) for entry in chosen]
        self.source = Source(str(path), patches, manifest.xla.base, manifest.xla.url, notes)

    def _rebuild(self, revisions: Revisions, names: Collection[str], *, alone: bool) -> None:
        if not revisions.history:
            return
        entries = self._manifest.patches
        rebuilt = rebuild_series(entries, self._patches, names, revisions)
        self.rebuilt = {name: replace(each, base=each.base or revisions.base_commit) for name, each in rebuilt.items()}
        while True:
            outcomes = carry_series(entries, rebuilt, {*names, *self.needs}, revisions)
            self.blocked.update(outcome.entry.name for outcome in outcomes if outcome.blocked_by)
            wanted = {*self.needs, *(outcome.blocked_by for outcome in outcomes)}.difference(names)
            needs = [entry.name for entry in entries if entry.name in wanted]
            if needs == self.needs:
                break
            self.needs = needs
        if alone:  # A patch's context may hold lines of one that stays behind.
            chosen = [replace(entry, enabled=True) for entry in entries if entry.name in names]
            stale = [entry.name for entry in chosen if not entry.base]
            self._patches = refit(chosen, self._patches, rebuilt, revisions, stale, accept_review=True).patches

    def with_links(self, entry: Entry, folder: Path, names: Mapping[str, str], notes: list[str]) -> Entry:
        """Make an entry's links and tests hold in the series in `folder`. `names` maps this one's names to its."""

        def if_copied(key: str, value: str | None, file: str | None) -> str | None:
            if not file:
                return value
            original, target = self._manifest.folder / file, folder / file
            is_inside = not os.path.isabs(file) and not os.path.normpath(file).startswith("..")
            if original.is_file() and is_inside and not os.path.lexists(target):
                self.copies[target] = original.read_bytes()
            elif not (original.is_file() and target.is_file() and original.read_bytes() == target.read_bytes()):
                notes.append(f"{entry.name} has no {key} here, as {file} could not be copied to the same path.")
                return None
            return value

        if not entry.enabled:
            notes.append(f"{entry.name} is disabled, as it is in {self._manifest.path}.")
        return replace(
            entry,
            requires=tuple(filter(None, map(names.get, entry.requires))),
            conflicts=tuple(filter(None, map(names.get, entry.conflicts))),
            probe=if_copied("probe", entry.probe, (entry.probe or "").rpartition(":")[0]),
            pass_test=if_copied("pass_test", entry.pass_test, entry.pass_test),
        )
