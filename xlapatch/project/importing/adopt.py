"""Ties an import to the project around the manifest: its patch files and its rule.

Importing a rule records it as `xla.rule`. Importing it again makes the manifest say what the rule says.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from xlapatch.bazel.edit import is_reordered
from xlapatch.bazel.pins import is_bazel_file
from xlapatch.bazel.starlark import workspace_root
from xlapatch.diffs.model import Patch
from xlapatch.manifest.schema import Entry, Manifest, Retired
from xlapatch.project.importing.incoming import Incoming, Source
from xlapatch.series.rule.compare import commands_of, files_of, patch_at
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


def rule_to_record(manifest: Manifest, source: Source) -> str | None:
    """Return the source's path as `xla.rule` would give it, or note why it does not become the rule."""
    if not source.rule:
        return None
    path = os.path.relpath(source.rule.parent.resolve() / source.rule.name, manifest.folder.resolve())
    old = manifest.xla.rule
    has_another = old and os.path.normpath(old) != path and (manifest.folder / old).exists()
    have = {file.read_bytes() for file in files_of(manifest) if file.is_file()}  # Not one in TensorFlow's layout.
    listed = (incoming for incoming in source.patches if incoming.listed_at)
    if not _project_of(manifest, source.rule):
        reason = "it lies outside the manifest's project"
    elif has_another and not is_bazel_file(source.rule.name):
        reason = f"that is {old}"
    elif not all(incoming.patch.raw in have and place_of(manifest, source, incoming) for incoming in listed):
        reason = "not all of its patches can be used where they lie"
    else:
        return path
    source.notes.append(f"{source.rule} was not recorded as xla.rule, as {reason}.")
    return None


class CatchUp:
    """Makes a manifest say what its rule says. No entry is deleted, and no file is touched."""

    def __init__(self, source: Source, rule: str, added: Mapping[str, Patch]) -> None:
        """`added` holds the patches of the entries that are new."""
        self._source, self._rule, self._added, self._note = source, rule, added, source.notes.append
        self._listed = {incoming.listed_at: incoming for incoming in source.patches if incoming.listed_at}
        self._ranks: dict[str, int] = {}
        """When the rule applies each patch that is on. Its commands run after all of its patches."""

    def manifest(self, old: Manifest) -> Manifest:
        entries, ranks, base = self._follow(old), self._ranks, self._source.base
        ranked = iter(sorted(ranks, key=ranks.__getitem__))
        order = [next(ranked) if name in ranks else name for name in entries]  # The others keep their places.
        if is_reordered(order, [name for name in entries if name not in self._added]):
            self._note(f"The patches are now in the order of {self._rule}.")
        new = replace(old, xla=replace(old.xla, rule=self._rule), patches=tuple(entries[name] for name in order))
        # A manifest that has patches of its own, and had no rule, keeps the base that those are written against.
        has_own = any(entry.on and entry.name not in ranks for entry in new.patches)
        if base and not base.startswith(old.xla.base) and not has_own:
            new = _on_base(new, base, self._source.notes)
        if old.xla.rule != self._rule:
            self._note(f"{self._rule} is recorded as xla.rule, so xlapatch keeps it in step from now on.")
        return new

    def _follow(self, manifest: Manifest) -> dict[str, Entry]:
        """Turn each patch on or off, as the rule has it. An entry with a copy of a listed file gets that file."""
        used, positions = files_of(manifest), {path: position for position, path in enumerate(self._listed)}
        unused = {incoming.patch.raw: path for path, incoming in self._listed.items() if path not in used}
        entries = {entry.name: entry for entry in manifest.patches}
        for path, entry in used.items():
            if path not in positions and path.is_file() and (original := unused.pop(path.read_bytes(), None)):
                path, file = original, os.path.relpath(original, manifest.folder.resolve())
                self._note(f"{entry.name} now uses {file}. Its copy, {entry.file}, can be deleted.")
                entry = replace(entry, file=file)
            if path in positions:
                self._ranks[entry.name] = positions[path]
                entries[entry.name] = self._as_listed(entry, self._listed[path])
            elif not entry.retired:
                entries[entry.name] = self._as_unlisted(entry, path, had_rule=bool(manifest.xla.rule))
        return entries

    def _as_listed(self, entry: Entry, listed: Incoming) -> Entry:
        if entry.strip_for(listed.patch) != listed.strip:
            entry = replace(entry, strip=listed.strip)
        if entry.on:
            return entry
        self._note(f"{entry.name} is on again, as {self._rule} lists it.")
        return replace(entry, enabled=True, retired=None, base=None)

    def _as_unlisted(self, entry: Entry, path: Path, *, had_rule: bool) -> Entry:
        name, rule = entry.name, self._rule
        if entry.on and (found := commands_of(self._added.get(name) or patch_at(path, {}), self._source.commands)):
            self._ranks[name] = len(self._listed) + found[0]
        elif name in self._added:
            return entry
        elif not path.is_file():
            self._note(f"{name} is retired, as its file is gone and {rule} does not list it.")
            return replace(entry, file=None, retired=Retired(None, f"{rule} no longer lists it."))
        elif entry.on and had_rule:
            self._note(f"{name} is disabled, as {rule} does not list it.")
            return replace(entry, enabled=False)
        return entry


def _on_base(manifest: Manifest, base: str, notes: list[str]) -> Manifest:
    """Follow the rule to a new base. It applies its patches there, and the disabled ones stay where they were."""
    notes.append(f"The base is now {base[:12]}; it was {manifest.xla.base[:12]}.")
    for key, value in (("jax.ref", manifest.jax.ref), ("check.wheel", manifest.check.wheel)):
        if value:
            notes.append(f"Check that {key} suits the new base.")
    entries = []
    for entry in manifest.patches:
        if entry.on:
            entry = replace(entry, base=None)
        elif not entry.retired:
            entry = replace(entry, base=entry.base or manifest.xla.base)
        entries.append(entry)
    return replace(manifest, xla=replace(manifest.xla, base=base), patches=tuple(entries))
