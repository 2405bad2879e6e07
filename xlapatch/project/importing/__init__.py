"""Carries out `import`: reads the source, starts a manifest if there is none, and enters the patches in it."""

import contextlib
import functools
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from xlapatch.bazel.pins import is_bazel_file
from xlapatch.carry.rebuild import rebuild_series
from xlapatch.diffs.mail import origin_of
from xlapatch.diffs.model import Patch
from xlapatch.diffs.read import invisible_characters
from xlapatch.diffs.unwrap import decompressed
from xlapatch.errors import BadInput, Problem, Refused, Unavailable, did_you_mean
from xlapatch.manifest.load import load_manifest, parse_manifest, read_patches
from xlapatch.manifest.schema import Entry, Manifest, Xla
from xlapatch.project.importing.adopt import CatchUp, place_of, rule_to_record
from xlapatch.project.importing.commands import add_commands
from xlapatch.project.importing.earlier import Recognised, patches_of, recognise
from xlapatch.project.importing.incoming import LONGEST_NAME, Incoming, Layout, Source, split
from xlapatch.project.importing.sources import ImportOptions, read_source, revisions_at
from xlapatch.repo import history, worktree
from xlapatch.repo.objects import Repo
from xlapatch.series import rule
from xlapatch.series.init import empty_manifest
from xlapatch.series.load import Request
from xlapatch.series.rewrite import refit
from xlapatch.series.rule.compare import differ, files_of
from xlapatch.series.write import check_name, new_entry, plan_edit
from xlapatch.system.folder import locked
from xlapatch.system.text import some

_MOST_NAMED = 4


def manifest_so_far(path: Path) -> Manifest:
    """Load a manifest even if some patch files are gone, as after a bump by hand. One that is not there has no text."""
    if path.exists():
        return load_manifest(path, needs_files=False)
    return Manifest(path, b"", Xla(""))


class Import:
    """Chooses which of a source's patches to take, gives each an entry and a file, and writes them."""

    source: Source

    def __init__(self, manifest: Manifest, request: Request, options: ImportOptions) -> None:
        self.manifest = manifest
        self.entries: list[Entry] = []
        """The new ones."""
        self.notes: list[str] = []
        self._request = request
        self._options = options
        self._at_base = functools.cache(lambda xla: revisions_at(xla, request))
        self._patches: dict[str, Patch] = {}
        self._copied: list[str] = []
        """The new patch files that are copies of the user's."""
        self._tests: dict[Path, bytes] = {}
        """The test files of another series' patches."""
        self._names: dict[str, str] = {}
        """For each of the source's patches that the series has or gets, its name there."""
        self._displaced: dict[str, Incoming] = {}
        """The new entries that were written on top of patches which are not imported with them."""

    def run(self, words: Sequence[str]) -> None:
        options, request, path = self._options, self._request, self.manifest.path
        if options.name is not None:
            check_name(options.name)
        if options.depth and options.split != "folder":
            raise BadInput("--depth goes with --split folder", "Add that, or leave --depth out.")
        source = self.source = read_source(words, self.manifest, request, options)
        self.notes = source.notes
        if not request.dry_run:
            path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.nullcontext() if request.dry_run else locked(path.parent):
            self.manifest = manifest_so_far(path)  # Read again, since a download may have taken a while.
            if not self.manifest.raw:
                self.manifest = parse_manifest(empty_manifest(source.base, request.xla, source.url), path)
            xla = self.manifest.xla
            at_base = functools.partial(self._at_base, replace(xla, base=source.base or xla.base))
            add_commands(source, self.manifest, at_base, run=options.run_commands)
            layout = Layout(lambda: at_base().base, source.left_out)
            patches = list(filter(None, map(layout.to_xla, source.patches)))
            if source.left_out and not patches:
                message = f"{source.what} changes no file of XLA: {', '.join(source.left_out)}"
                raise Refused(message, "Nothing was imported.")
            self._enter(patches)
            if source.series:
                self.entries = [self._with_links(entry, source.series) for entry in self.entries]
            try:
                self._refit()
            except Unavailable:
                if self._displaced:  # A wrong strip level alone gets a warning.
                    raise
            self._write()

    def _enter(self, patches: Sequence[Incoming]) -> None:
        """Make an entry for each patch that is asked for and is new to the series."""
        options, chosen = self._options, self._chosen(patches)
        new, had = self._sift(patches, chosen)
        parent = None
        for index, incoming in new.items():
            if index and index - 1 not in new:
                parent = self._parent_of(incoming)
            name = options.name or incoming.name
            if options.name and len(chosen) > 1:
                name += f"-{incoming.name}"
            pieces = [replace(incoming, name=name[:LONGEST_NAME], base=incoming.base or parent or self.source.base)]
            if options.split:
                pieces = split(pieces[0], options.split, options.depth)
            for piece in pieces:
                if same := self._with_text_of(piece):
                    had.append(same)
                    continue
                name = self._names[incoming.name] = self._add(piece)
                if parent or incoming.rebuilt:
                    self._displaced[name] = replace(piece, name=incoming.name)
        if len(had) > _MOST_NAMED:
            self.notes.append(f"Left out, as the series has them already: {len(had):,} patches.")
        else:
            self.notes += [f"Left out, as the series has it already: {name}" for name in had]

    def _chosen(self, patches: Sequence[Incoming]) -> Collection[str]:
        names = {incoming.name for incoming in patches}
        if self.source.series or not self._options.only:  # Of another series, only the chosen ones were read.
            return names
        hint = "Run the command with --dry-run, and without --only, to see the names."
        what, unknown = self.source.what, (name for name in self._options.only if name not in names)
        BadInput.raise_for(
            [Problem(f"{what} has no patch named '{name}'", did_you_mean(name, names, hint)) for name in unknown]
        )
        return self._options.only

    def _sift(self, patches: Sequence[Incoming], chosen: Collection[str]) -> tuple[dict[int, Incoming], list[str]]:
        """Return the chosen patches that are new, by their positions, and the names of those that the series has."""
        # A rule lists files, so there only the same bytes are the same patch.
        earlier = Recognised() if self.source.rule else recognise(self.manifest, patches)
        new, had, differing, removed = {}, [], [], []
        for index, incoming in enumerate(patches):
            same = self._with_text_of(incoming)
            if name := same or earlier.names.get(index):
                self._names[incoming.name] = name
            if incoming.name not in chosen:
                continue
            if not same and index in earlier.differing:
                differing.append(f"Left out, as the series has another version of it: {name}")
            elif name:
                had.append(name)
            elif index in earlier.removed and not (self._options.only or self.source.series or incoming.listed_at):
                removed.append(incoming.name)
            else:
                new[index] = incoming
        if differing:
            self.notes += [*differing, "To take the source's version, drop the patch and import it with --only NAME."]
        if removed:
            self.notes.append(f"Left out, as imported before and then dropped or squashed: {', '.join(removed)}")
            self.notes.append("To take one back, import it with --only NAME.")
        return new, had

    def _with_text_of(self, incoming: Incoming) -> str | None:
        """Find the entry whose file holds just this patch."""
        return self._texts.get(decompressed(incoming.patch.raw, incoming.patch.source))

    @functools.cached_property
    def _texts(self) -> dict[bytes, str]:
        return {decompressed(patch.raw, patch.source): entry.name for entry, patch in patches_of(self.manifest)}

    def _parent_of(self, incoming: Incoming) -> str | None:
        """Find the commit that a commit of a branch was made on. A rule's patches are for its pin, wherever made."""
        commit, repo = origin_of(incoming.patch).commit, Repo(self._request.xla)
        is_of_branch = commit and self.source.base and not (self.source.series or self.source.rule)
        if is_of_branch and worktree.is_repository(repo.folder) and repo.resolve(commit):
            return next(iter(history.parents_of(repo, commit)), None)
        return None

    def _add(self, piece: Incoming) -> str:
        """Make an entry for a patch, and return its name."""
        manifest, options = self.manifest, self._options
        wanted = replace(piece.entry, reason=(options.reason or "").strip() or piece.reason)
        if piece.base and piece.base.startswith(manifest.xla.base):
            wanted = replace(wanted, base=None)
        in_place, is_given = place_of(manifest, self.source, piece), piece.name == options.name
        entry = new_entry(manifest, self.entries, wanted, piece.patch, in_place=in_place, must_keep_name=is_given)
        self.entries.append(entry)
        self._patches[entry.name] = piece.patch
        if piece.listed_at and entry.file != in_place:
            self._copied.append(str(entry.file))
        return entry.name

    def _with_links(self, entry: Entry, other: Manifest) -> Entry:
        """Make the links and the tests of an entry from the `other` series hold in this one."""
        if not entry.enabled:
            self.notes.append(f"{entry.name} is disabled, as it is in {other.path}.")
        lost: dict[str, Any] = {}
        for key, file in (("probe", (entry.probe or "").rpartition(":")[0]), ("pass_test", entry.pass_test)):
            if file and not self._copy(other.folder, file):
                self.notes.append(f"{entry.name} has no {key} here, as {file} could not be copied to the same path.")
                lost[key] = None
        requires, conflicts = (filter(None, map(self._names.get, names)) for names in (entry.requires, entry.conflicts))
        return replace(entry, requires=tuple(requires), conflicts=tuple(conflicts), **lost)

    def _copy(self, folder: Path, file: str) -> bool:
        """Plan to copy a file from `folder`. Return whether this series will have it at the same path."""
        original, target = folder / file, self.manifest.folder / file
        if not original.is_file():
            return False
        if os.path.lexists(target) or os.path.isabs(file) or os.path.normpath(file).startswith(".."):
            return target.is_file() and target.read_bytes() == original.read_bytes()
        self._tests[target] = original.read_bytes()
        return True

    def _refit(self) -> None:
        """Fit the displaced patches to this series, and give the copied ones the strip level of its Bazel rule.

        A patch that does not carry safely stays as it is, with its own base.
        """
        manifest, displaced, levels = self.manifest, self._displaced, self._new_strip_levels()
        if not displaced and not levels:
            return
        revisions = self._at_base(manifest.xla)
        new = sorted(self.entries, key=lambda entry: entry.name in displaced)
        entries = [*(entry for entry in manifest.patches if entry.on), *new]
        patches = read_patches(manifest) | self._patches
        settled = len(entries) - len(displaced)
        rebuilt = rebuild_series(entries[:settled], patches, (), revisions)
        rebuilt |= rebuild_series(entries[settled:], patches, (), revisions)
        for name, incoming in displaced.items():
            if incoming.rebuilt:
                rebuilt[name] = incoming.rebuilt
                if incoming.rebuilt.base == revisions.base_commit:
                    rebuilt[name] = replace(incoming.rebuilt, base=None)
        entries = [replace(entry, strip=levels.get(entry.name, entry.strip)) for entry in entries]
        fitted = refit(entries, patches, rebuilt, revisions, {*displaced, *levels}, accept_review=False)
        for index, entry in enumerate(fitted.entries[-len(new) :]):
            name, outcome = entry.name, fitted.outcomes.get(entry.name)
            if outcome and outcome.verdict.safe:
                new[index], self._patches[name] = entry, fitted.patches[name]
            elif outcome and name in displaced:
                if needs := displaced[name].needs:
                    message = f"{displaced[name].name} builds on {', '.join(needs)} in {self.source.what}"
                    names = " ".join((*needs, *self._options.only))
                    raise Refused(message, f"Nothing was imported. To import them together, give --only {names}")
                self.notes.append(
                    f"{name} has the verdict `{outcome.verdict}` on this series. See `xlapatch status {name}`."
                )
        self.entries = new

    def _new_strip_levels(self) -> dict[str, int]:
        """Find the copied patches that have another strip level than the Bazel rule which is to list them."""
        manifest = self.manifest
        if self.source.rule or not is_bazel_file(os.path.basename(manifest.xla.rule or "")):
            return {}
        level = rule.strip_level(manifest)
        copied = (entry for entry in self.entries if not (manifest.folder / str(entry.file)).exists())
        return {entry.name: level for entry in copied if entry.strip_for(self._patches[entry.name]) != level}

    def _write(self) -> None:
        """Write the series. A rule that is imported leads the manifest, and any other source joins the rule."""
        old, source, notes = self.manifest, self.source, self.notes
        new = replace(old, patches=(*old.patches, *self.entries))
        if self._options.jax.jax_ref and not differ(str(source.base), new.xla.base):
            new = replace(new, jax=replace(new.jax, ref=self._options.jax.jax_ref))
        patches = {name: patch.raw for name, patch in self._patches.items()}
        coming = {path: patches[entry.name] for path, entry in files_of(new).items() if entry.name in patches}
        if recorded := rule_to_record(new, source):
            new = CatchUp(source, recorded, self._patches).manifest(new)
        if not all(entry.retired or path in coming or path.is_file() for path, entry in files_of(new).items()):
            load_manifest(old.path)  # Nothing has explained the missing file, so it is reported as usual.
        edit = plan_edit(old, new, patches, others=self._tests, updates_rule=not recorded)
        self.manifest = edit.manifest
        self.entries = [entry for entry in edit.manifest.patches if entry.name in patches]
        self._note_files()
        notes += [f"{line}." for line in edit.rule.done]
        left = rule.disagreements(edit.manifest, coming) if recorded else edit.rule.left
        notes += [f"{problem}. {problem.hint}" for problem in left]
        if not self._request.dry_run:
            edit.commit()

    def _note_files(self) -> None:
        """Say what the new patches lack, and which were copied: their originals will not follow a rebase."""
        self.notes += [str(problem) for patch in self._patches.values() for problem in invisible_characters(patch)]
        if lacking := some([entry.name for entry in self.entries if entry.lacks_reason]):
            self.notes.append(
                f"No reason is known for {lacking}. Replace each TODO in the manifest; `lint` lists them."
            )
        if len(self._copied) == 1:
            target = os.path.relpath(self.manifest.folder / self._copied[0])
            self.notes.append(f"The patch was copied to {target}. xlapatch changes that copy, and not the original.")
        elif self._copied:
            count = len(self._copied)
            self.notes.append(f"{count} patches were copied. xlapatch changes the copies, and not the originals.")
