"""Ties an import to the project around the manifest: its patch files and its rule.

Importing a rule records it as `xla.rule`. Importing it again makes the manifest say what the rule says.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from xlapatch.bazel.pins import is_bazel_file
from xlapatch.bazel.starlark import workspace_root
from xlapatch.manifest.schema import Entry, Manifest, Retired
from xlapatch.project.importing.incoming import Incoming, Source
from xlapatch.series.rule.compare import files_of, is_made_from, patch_at, strip_of
from xlapatch.series.rule.mentions import top_of


def place_of(manifest: Manifest, source: Source, incoming: Incoming) -> str | None:
    """Return the `file` of a patch that is used where it lies: below the manifest, or in its project's rule."""
    folder = manifest.folder.resolve()
    top = (source.rule and _project_of(manifest, source.rule)) or folder
    if incoming.listed_at and incoming.listed_at.resolve().is_relative_to(top):
        return os.path.relpath(incoming.listed_at.resolve(), folder)
    return None


def _project_of(manifest: Manifest, rule_file: Path) -> Path | None:
    """Find the folder that holds both the manifest and the rule: a repository, a workspace, or the manifest's own."""
    folder, file = manifest.folder.resolve(), rule_file.parent.resolve() / rule_file.name
    tops = filter(None, (top_of(folder), workspace_root(file), folder))
    return next((top for top in tops if folder.is_relative_to(top) and file.is_relative_to(top)), None)


def rule_to_record(manifest: Manifest, source: Source, notes: list[str]) -> str | None:
    """Return the source's path as `xla.rule` would give it, or say in `notes` why it does not become the rule."""
    if not source.rule:
        return None
    path = os.path.relpath(source.rule.parent.resolve() / source.rule.name, manifest.folder.resolve())
    old = manifest.xla.rule
    have = {file.read_bytes() for file in files_of(manifest) if file.is_file()}  # Not one in TensorFlow's layout.
    listed = (incoming for incoming in source.patches if incoming.listed_at)
    if not _project_of(manifest, source.rule):
        reason = "it lies outside the manifest's project"
    elif (
        old
        and os.path.normpath(old) != path
        and (manifest.folder / old).exists()
        and not is_bazel_file(source.rule.name)
    ):
        reason = f"that is {old}"
    elif not all(incoming.patch.raw in have and place_of(manifest, source, incoming) for incoming in listed):
        reason = "not all of its patches can be used where they lie"
    else:
        return path
    notes.append(f"{source.rule} was not recorded as xla.rule, as {reason}.")
    return None


class CatchUp:
    """Makes a manifest say what its rule says. No entry is deleted, and no file is touched."""

    def __init__(
        self, old: Manifest, source: Source, rule: str, coming: Mapping[Path, bytes], notes: list[str]
    ) -> None:
        """`coming` holds the files of the new entries, by their resolved paths."""
        self._old, self._source, self._rule, self._coming, self._notes = old, source, rule, coming, notes
        self._listed = {incoming.listed_at: incoming for incoming in source.patches if incoming.listed_at}
        self._positions = {path: position for position, path in enumerate(self._listed)}

    def manifest(self, new: Manifest) -> Manifest:
        """Finish `new`, which is the old manifest with an entry for each new patch."""
        old, used = self._old, files_of(new)
        unused = {incoming.patch.raw: path for path, incoming in self._listed.items() if path not in used}
        entries = self._in_order([self._follow(self._at_listed_file(entry, unused)) for entry in new.patches])
        base = self._source.base
        # A manifest that has patches of its own, and had no rule, keeps the base that those are written against.
        has_own = any(entry.on and self._rank(entry) is None for entry in entries)
        if base and not base.startswith(old.xla.base) and not has_own:
            entries = list(map(self._on_new_base, entries))
            self._notes.append(f"The base is now {base[:12]}; it was {old.xla.base[:12]}.")
            for key, value in (("jax.ref", new.jax.ref), ("check.wheel", new.check.wheel)):
                if value:
                    self._notes.append(f"Check that {key} suits the new base.")
            new = replace(new, xla=replace(new.xla, base=base))
        if old.xla.rule != self._rule:
            self._notes.append(f"{self._rule} is recorded as xla.rule, so xlapatch keeps it in step from now on.")
        return replace(new, xla=replace(new.xla, rule=self._rule), patches=tuple(entries))

    def _in_order(self, entries: list[Entry]) -> list[Entry]:
        """Sort the entries that the rule applies. The others keep their places."""
        ranks = {entry: rank for entry in entries if entry.on and (rank := self._rank(entry)) is not None}
        ranked = iter(sorted(ranks, key=ranks.__getitem__))
        ordered = [next(ranked) if entry in ranks else entry for entry in entries]
        known = dict.fromkeys(entry.name for entry in self._old.patches)
        if [entry.name for entry in ordered if entry.name in known] != list(known):
            self._notes.append(f"The patches are now in the order of {self._rule}.")
        return ordered

    def _path(self, entry: Entry) -> Path:
        return (self._old.folder / (entry.file or "")).resolve()

    def _rank(self, entry: Entry) -> int | None:
        """Tell when the rule applies a patch, if it does. Its commands run after all of its patches."""
        path = self._path(entry)
        if path in self._positions or not entry.file:
            return self._positions.get(path)
        commands = enumerate(self._source.commands, len(self._listed))
        return next((rank for rank, command in commands if is_made_from(patch_at(path, self._coming), command)), None)

    def _at_listed_file(self, entry: Entry, unused: dict[bytes, Path]) -> Entry:
        """Point an entry that has a copy of a listed file at that file."""
        path = self._path(entry)
        if path in self._listed or not path.is_file() or not (listed := unused.pop(path.read_bytes(), None)):
            return entry
        file = os.path.relpath(listed, self._old.folder.resolve())
        self._notes.append(f"{entry.name} now uses {file}. Its copy, {entry.file}, can be deleted.")
        return replace(entry, file=file)

    def _follow(self, entry: Entry) -> Entry:
        """Turn a patch on or off, as the rule has it."""
        path, rule = self._path(entry), self._rule
        if incoming := self._listed.get(path):
            if strip_of(entry, incoming.patch) != incoming.strip:
                entry = replace(entry, strip=incoming.strip)
            if entry.on:
                return entry
            self._notes.append(f"{entry.name} is on again, as {rule} lists it.")
            return replace(entry, enabled=True, retired=None, base=None)
        if entry.retired or path in self._coming or self._rank(entry) is not None:
            return entry
        if not path.is_file():
            self._notes.append(f"{entry.name} is retired, as its file is gone and {rule} does not list it.")
            return replace(entry, file=None, retired=Retired(None, f"{rule} no longer lists it."))
        if entry.on and self._old.xla.rule:
            self._notes.append(f"{entry.name} is disabled, as {rule} does not list it.")
            return replace(entry, enabled=False)
        return entry

    def _on_new_base(self, entry: Entry) -> Entry:
        """Follow the base. The rule applies its patches to the new one, and the others stay where they were."""
        if entry.on:
            return replace(entry, base=None)
        if entry.retired:
            return entry
        return replace(entry, base=entry.base or self._old.xla.base)
