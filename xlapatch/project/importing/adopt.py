"""Ties an import to the project around the manifest: its patch files, its rule, and the JAX that it builds.

Importing a rule records it as `xla.rule`. Importing it again makes the manifest say what the rule says. Importing
anything else adds the new patches to the rule.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlapatch.bazel.files import workspace_root
from xlapatch.bazel.pins import is_bazel_file
from xlapatch.carry.revisions import Revisions
from xlapatch.errors import BadInput
from xlapatch.manifest.edit import rewritten
from xlapatch.manifest.lint import lacks_reason, read_patches
from xlapatch.manifest.load import load_manifest
from xlapatch.manifest.schema import Entry, Manifest, Retired, Xla
from xlapatch.project.importing.commands import run_commands, summary
from xlapatch.project.importing.found import Found, Incoming
from xlapatch.series import rule
from xlapatch.series.rule.commands import is_made_from
from xlapatch.series.rule.compare import differ, files_of, patch_at, strip_of
from xlapatch.series.upstream import Upstream, jax_tree, pin_in
from xlapatch.system.transaction import Write

_MOST_COMMANDS_SHOWN = 3


@dataclass(frozen=True)
class Adopted:
    manifest: Manifest
    writes: dict[str, Write] = field(default_factory=dict)
    """The edits of the project's rule."""
    notes: list[str] = field(default_factory=list)


def load(path: Path) -> Manifest:
    """Load a manifest even if some patch files are gone, as they are after a bump by hand."""
    return load_manifest(path, needs_files=False)


def given_base(path: Path, base: str | None, jax: Upstream, *, may_fetch: bool) -> str | None:
    """Return the base that the command line gives, directly or as the pin of a JAX revision."""
    if not jax.jax_ref:
        return base
    if base:
        raise BadInput("--base and --jax-ref both give the base", "Leave one of them out.")
    manifest = load(path) if path.exists() else Manifest(path, b"", Xla(""))
    return pin_in(jax_tree(jax, manifest, may_fetch), jax.jax_ref)


def with_commands(found: Found, manifest: Manifest, at_base: Callable[[], Revisions], *, run: bool) -> Found:
    """Add a patch for each of the rule's `patch_cmds` if `run`. Otherwise say which ones the manifest lacks."""
    if run and not found.commands:
        raise BadInput(f"{found.what} has no patch_cmds to run", "Leave --run-commands out.")
    have = read_patches(manifest, ()).patches.values() if found.commands else ()
    new = [command for command in found.commands if not any(is_made_from(patch, command) for patch in have)]
    if run:
        made, notes = run_commands(found.commands, found.patches, at_base())
        patches = [incoming for command, incoming in made if command in new]
        return replace(found, patches=found.patches + patches, notes=found.notes + notes)
    notes = [f"Not imported, from patch_cmds: {summary(command)}" for command in new[:_MOST_COMMANDS_SHOWN]]
    if new:
        which = f"Those and {len(new) - len(notes)} more were" if len(new) > len(notes) else "They were"
        notes.append(f"{which} not run. If you trust them, --run-commands runs them and makes a patch of each.")
    return replace(found, notes=found.notes + notes)


def place_of(manifest: Manifest, found: Found, incoming: Incoming) -> str | None:
    """Return the `file` of a patch that is used where it lies: below the manifest, or in its project's rule."""
    if not incoming.listed_at:
        return None
    top = _project_of(manifest, found.rule) if found.rule else None
    return _path_from(manifest, incoming.listed_at.resolve(), top or manifest.folder.resolve())


def settle(old: Manifest, new: Manifest, found: Found, files: Mapping[Path, bytes], *, jax_ref: str | None) -> Adopted:
    """Finish the manifest `new`, which is `old` with an entry for each of the `files` that came from `found`."""
    known, notes = {entry.name for entry in old.patches}, list[str]()
    result = new
    if jax_ref and found.base and not differ(found.base, new.xla.base):
        result = replace(result, jax=replace(new.jax, ref=jax_ref))
    recorded = _recordable(old, new, found, notes)
    if recorded:
        result = _CatchUp(old, result, found, files, notes).manifest(recorded)
    contents = {path.resolve(): data for path, data in files.items()}
    for entry in result.patches:
        path = (old.folder / (entry.file or "")).resolve()
        if entry.file and not entry.retired and path not in contents and not path.is_file():
            load_manifest(old.path)  # Nothing has explained the missing file, so it is reported as usual.
    update = rule.RuleUpdate() if recorded else rule.keep_in_step(old, result, files)
    left = rule.disagreements(result, files) if recorded else update.left
    notes += _copies(result, found, contents)
    notes += [*(f"{line}." for line in update.done), *(f"{it}. {it.hint}" for it in left)]
    if lacking := [entry.name for entry in new.patches if entry.name not in known and lacks_reason(entry)]:
        which = ", ".join(lacking) if len(lacking) <= 5 else f"{len(lacking)} of the new patches"
        notes.append(f"No reason is known for {which}. Replace each TODO in the manifest; `lint` lists them.")
    return Adopted(new if result == new else rewritten(new, result), update.writes, notes)


def _project_of(manifest: Manifest, rule_file: Path) -> Path | None:
    """Find the folder that holds both the manifest and the rule: the manifest's own, a workspace or a repository."""
    folder, file = manifest.folder.resolve(), rule_file.parent.resolve() / rule_file.name
    repository = next((it for it in (folder, *folder.parents) if (it / ".git").exists()), None)
    tops = (top for top in (repository, workspace_root(file), folder) if top)
    return next((top for top in tops if folder.is_relative_to(top) and file.is_relative_to(top)), None)


def _path_from(manifest: Manifest, path: Path, top: Path) -> str | None:
    return os.path.relpath(path, manifest.folder.resolve()) if path.is_relative_to(top) else None


def _recordable(old: Manifest, new: Manifest, found: Found, notes: list[str]) -> str | None:
    """Return the source's path as `xla.rule` would give it, or say in `notes` why it does not become the rule."""
    if not found.rule:
        return None
    top, lead = _project_of(old, found.rule), f"{found.rule} was not recorded as xla.rule"
    if not top:
        notes.append(f"{lead}, as it lies outside the manifest's project.")
        return None
    path = _path_from(old, found.rule.parent.resolve() / found.rule.name, top)
    has_other = old.xla.rule and os.path.normpath(old.xla.rule) != path and (old.folder / old.xla.rule).exists()
    if has_other and not is_bazel_file(found.rule.name):
        notes.append(f"{lead}, as that is {old.xla.rule}.")
        return None
    have = {it.read_bytes() for it in files_of(new) if it.is_file()}  # A patch in TensorFlow's layout is not kept.
    if any(it.listed_at and (it.patch.raw not in have or not place_of(old, found, it)) for it in found.patches):
        notes.append(f"{lead}, as not all of its patches can be used where they lie.")
        return None
    return path


def _copies(manifest: Manifest, found: Found, contents: Mapping[Path, bytes]) -> list[str]:
    """Announce the patch files that were copied, since their originals will not follow a rebase."""
    used = files_of(manifest)
    copied = [it for it in found.patches if it.listed_at and it.listed_at.resolve() not in used]
    targets = [os.path.relpath(path) for path, data in contents.items() if any(it.patch.raw == data for it in copied)]
    if len(targets) == 1:
        return [f"The patch was copied to {targets[0]}. xlapatch changes that copy, and not the original."]
    return (
        [f"{len(targets)} patches were copied. xlapatch changes the copies, and not the originals."] if targets else []
    )


class _CatchUp:
    """Makes a manifest say what its rule says. No entry is deleted, and no file is touched."""

    def __init__(
        self, old: Manifest, new: Manifest, found: Found, files: Mapping[Path, bytes], notes: list[str]
    ) -> None:
        self._old, self._new, self._found, self._notes = old, new, found, notes
        self._coming = {path.resolve(): data for path, data in files.items()}
        self._listed = {it.listed_at.resolve(): it for it in found.patches if it.listed_at}
        self._used = set(files_of(new))

    def manifest(self, recorded: str) -> Manifest:
        old, new = self._old, self._new
        entries = [self._follow(self._at_listed_file(entry), recorded) for entry in new.patches]
        ranks = {entry.name: rank for entry in entries if entry.on and (rank := self._rank(entry)) is not None}
        in_order = iter(sorted((entry for entry in entries if entry.name in ranks), key=lambda it: ranks[it.name]))
        ordered = [next(in_order) if entry.name in ranks else entry for entry in entries]
        known = [entry.name for entry in old.patches]
        if [entry.name for entry in ordered if entry.name in known] != known:
            self._notes.append(f"The patches are now in the order of {recorded}.")
        base = self._found.base
        # A manifest that has patches of its own, and had no rule, keeps the base that those are written against.
        if base and not base.startswith(old.xla.base) and all(it.name in ranks for it in entries if it.on):
            ordered = [self._on_new_base(entry) for entry in ordered]
            self._notes.append(f"The base is now {base[:12]}; it was {old.xla.base[:12]}.")
            stale = [key for key, value in (("jax.ref", new.jax.ref), ("check.wheel", new.check.wheel)) if value]
            self._notes += [f"Check that {key} suits the new base." for key in stale]
            new = replace(new, xla=replace(new.xla, base=base))
        if old.xla.rule != recorded:
            self._notes.append(f"{recorded} is recorded as xla.rule, so xlapatch keeps it in step from now on.")
        return replace(new, xla=replace(new.xla, rule=recorded), patches=tuple(ordered))

    def _path(self, entry: Entry) -> Path:
        return (self._new.folder / (entry.file or "")).resolve()

    def _rank(self, entry: Entry) -> int | None:
        """Tell when the rule applies a patch, if it does. Its commands run after all of its patches."""
        path = self._path(entry)
        if path in self._listed:
            return list(self._listed).index(path)
        patch = patch_at(path, self._coming) if self._found.commands and entry.file else None
        commands = enumerate(self._found.commands, len(self._listed))
        return next((rank for rank, command in commands if patch and is_made_from(patch, command)), None)

    def _at_listed_file(self, entry: Entry) -> Entry:
        """Point an entry that has a copy of a listed file at that file."""
        path = self._path(entry)
        if path in self._listed or not path.is_file():
            return entry
        for listed, incoming in self._listed.items():
            if listed not in self._used and incoming.patch.raw == path.read_bytes():
                self._used.add(listed)
                file = os.path.relpath(listed, self._new.folder.resolve())
                self._notes.append(f"{entry.name} now uses {file}. Its copy, {entry.file}, can be deleted.")
                return replace(entry, file=file)
        return entry

    def _follow(self, entry: Entry, recorded: str) -> Entry:
        """Turn a patch on or off, as the rule has it."""
        path = self._path(entry)
        if incoming := self._listed.get(path):
            if strip_of(entry, incoming.patch) != incoming.strip:
                entry = replace(entry, strip=incoming.strip)
            if entry.on:
                return entry
            self._notes.append(f"{entry.name} is on again, as {recorded} lists it.")
            return replace(entry, enabled=True, retired=None, base=None)
        if entry.retired or path in self._coming or self._rank(entry) is not None:
            return entry
        if not path.is_file():
            self._notes.append(f"{entry.name} is retired, as its file is gone and {recorded} does not list it.")
            return replace(entry, file=None, retired=Retired(None, f"{recorded} no longer lists it."))
        if entry.on and self._old.xla.rule:
            self._notes.append(f"{entry.name} is disabled, as {recorded} does not list it.")
            return replace(entry, enabled=False)
        return entry

    def _on_new_base(self, entry: Entry) -> Entry:
        """Follow the base. The rule applies its patches to the new one, and the others stay where they were."""
        if entry.retired:
            return entry
        return replace(entry, base=None if entry.on else entry.base or self._old.xla.base)
