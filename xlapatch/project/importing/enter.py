"""Carries out `import`: reads the source, starts a manifest if there is none, and enters the patches in it."""

import contextlib
import functools
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.bazel.pins import NoRule, is_bazel_file
from xlapatch.carry.rebuild import rebuild_series
from xlapatch.checkout.open import identify
from xlapatch.diffs.mail import origin_of
from xlapatch.diffs.model import Patch
from xlapatch.diffs.read import invisible_characters
from xlapatch.diffs.unwrap import decompressed, stored_as
from xlapatch.errors import BadInput, Problem, Refused, Unavailable, did_you_mean
from xlapatch.manifest.load import load_manifest, parse_manifest, read_patches
from xlapatch.manifest.schema import Entry, Manifest, Xla
from xlapatch.project.importing import adopt
from xlapatch.project.importing.commands import with_commands
from xlapatch.project.importing.earlier import Recognised, recognise
from xlapatch.project.importing.incoming import LONGEST_NAME, Incoming, Source, split
from xlapatch.project.importing.layouts import to_xla
from xlapatch.project.importing.sources import OtherSeries, Reader, names_manifest
from xlapatch.repo import history, worktree
from xlapatch.repo.objects import Repo
from xlapatch.series import rule
from xlapatch.series.entries import check_name, new_entry
from xlapatch.series.init import empty_manifest, fixed_revision
from xlapatch.series.load import Request
from xlapatch.series.rewrite import refit
from xlapatch.series.rule.compare import differ, files_of, strip_of
from xlapatch.series.rule.mentions import xla_submodule
from xlapatch.series.upstream import Upstream, jax_tree, pin_in
from xlapatch.series.write import plan_edit
from xlapatch.system.folder import locked
from xlapatch.system.text import some

_MOST_NAMED = 4


@dataclass(frozen=True)
class ImportOptions:
    name: str | None
    """The patch's name; or, for several, the start of theirs."""
    reason: str | None
    base: str | None
    remote: str | None
    revert: bool
    only: tuple[str, ...]
    split: str | None
    depth: int | None
    jax: Upstream
    run_commands: bool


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
        self.left_out: list[str] = []
        """Files that have no counterpart in XLA."""
        self.notes: list[str] = []
        self._request = request
        self._options = options
        self._at_base = functools.cache(lambda xla: identify(request.xla, may_fetch=request.fetch).at_base(xla))
        self._other: OtherSeries | None = None
        self._patches: dict[str, Patch] = {}
        self._copies: dict[Path, bytes] = {}
        """The test files of the other series' patches."""
        self._originals: dict[str, str] = {}
        """For each new entry, the source's name for the patch that it is, or is a piece of."""
        self._known: dict[str, str] = {}
        """For a patch of the source that the series has already, its name there."""
        self._had: list[str] = []
        """Those names, for the patches that were asked for."""
        self._displaced: set[str] = set()
        """The new entries that were written on top of patches which are not imported with them."""

    def run(self, sources: Sequence[str]) -> None:
        options, request, path = self._options, self._request, self.manifest.path
        if options.name is not None:
            check_name(options.name)
        if options.depth and options.split != "folder":
            raise BadInput("--depth goes with --split folder", "Add that, or leave --depth out.")
        source = self._read_with_base(sources)
        if not request.dry_run:
            path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.nullcontext() if request.dry_run else locked(path.parent):
            self.manifest = manifest_so_far(path)  # Read again, since a download may have taken a while.
            if not self.manifest.raw:
                self.manifest = parse_manifest(empty_manifest(source.base, request.xla, source.url), path)
            xla = self.manifest.xla
            at_base = functools.partial(self._at_base, replace(xla, base=source.base or xla.base))
            self.source = with_commands(source, self.manifest, at_base, run=options.run_commands)
            self.notes += self.source.notes
            patches: list[Incoming] = []
            for incoming in self.source.patches:
                moved, foreign = to_xla(incoming, lambda: at_base().base)
                patches += filter(None, [moved])
                self.left_out = list(dict.fromkeys(self.left_out + foreign))
            if self.left_out and not patches:
                raise Refused(
                    f"{source.what} changes no file of XLA: {', '.join(self.left_out)}", "Nothing was imported."
                )
            self._enter(patches)
            if self._displaced:
                self._put_on_top()
            if self.entries and not source.rule:
                with contextlib.suppress(Unavailable):  # Without XLA's source, the user is told of the level.
                    self._give_rules_level()
            self._write()

    def _read_with_base(self, sources: Sequence[str]) -> Source:
        """Read the source. Its base is the command line's, its own, or for a new manifest that of XLA's submodule."""
        base, jax = self._options.base, self._options.jax
        if jax.jax_ref:
            if base:
                raise BadInput("--base and --jax-ref both give the base", "Leave one of them out.")
            base = pin_in(jax_tree(jax, self.manifest, self._request.fetch), jax.jax_ref)
        submodule = None if base or self.manifest.raw else xla_submodule(self.manifest.folder)
        try:
            source = self._read(sources, has_base=bool(base or submodule or self.manifest.raw))
        except NoRule:
            if not submodule:
                raise
            source = Source("the project's submodule", [], notes=["Import your patch files next, or their folder."])
        if base and (source.base or any(incoming.base for incoming in source.patches)):
            raise BadInput(
                f"{source.what} says what its patches were written against", "Leave out --base and --jax-ref."
            )
        if submodule and not source.base:
            folder = submodule.path
            self.notes.append(f"The base is the commit of the submodule {folder}. To patch it, pass --xla {folder}.")
            if not submodule.url.startswith("."):  # A relative one starts from the project's own remote.
                source = replace(source, url=submodule.url)
            return replace(source, base=submodule.commit)
        base = base or source.base
        return replace(source, base=base and fixed_revision(base, self._request.xla))

    def _read(self, sources: Sequence[str], *, has_base: bool) -> Source:
        options = self._options
        reader = Reader(self._request, self.manifest.xla, options.remote, has_base)
        if len(sources) > 1:
            if options.revert:
                raise BadInput("--revert takes one commit", "Import one at a time.")
            return reader.files(list(map(Path, sources)), f"{len(sources)} files")
        if names_manifest(sources[0]) and not options.revert:
            self._other = OtherSeries(Path(sources[0]), options.only, self._at_base)
            return self._other.source
        return reader.read(sources[0], revert=options.revert)

    def _enter(self, patches: Sequence[Incoming]) -> None:
        """Make an entry for each patch that is asked for and is new to the series."""
        options, chosen = self._options, self._chosen(patches)
        new, parent = self._sift(patches, chosen), None
        for index, incoming in new.items():
            if index and index - 1 not in new:
                parent = self._parent_of(incoming)
            name = options.name or incoming.name
            if options.name and len(chosen) > 1:
                name += f"-{incoming.name}"
            pieces = [replace(incoming, name=name[:LONGEST_NAME], base=incoming.base or parent)]
            if options.split:
                pieces = split(pieces[0], options.split, options.depth)
            for piece in pieces:
                if same := self._with_text_of(piece):
                    self._had.append(same)
                else:
                    self._add(piece, incoming.name, is_displaced=bool(parent or self._other))
        if len(self._had) > _MOST_NAMED:
            self.notes.append(f"Left out, as the series has them already: {len(self._had):,} patches.")
        else:
            self.notes += [f"Left out, as the series has it already: {name}" for name in self._had]
        if other := self._other:
            names = self._known | {original: name for name, original in self._originals.items()}
            self.entries = [other.with_links(entry, self.manifest.folder, names, self.notes) for entry in self.entries]
            self._copies = other.copies

    def _chosen(self, patches: Sequence[Incoming]) -> set[str]:
        names = {incoming.name for incoming in patches}
        if self._other or not self._options.only:
            return names
        hint = "Run the command with --dry-run, and without --only, to see the names."
        unknown = (name for name in self._options.only if name not in names)
        what = self.source.what
        BadInput.raise_for(
            [Problem(f"{what} has no patch named '{name}'", did_you_mean(name, names, hint)) for name in unknown]
        )
        return set(self._options.only)

    def _sift(self, patches: Sequence[Incoming], chosen: Collection[str]) -> dict[int, Incoming]:
        """Return the chosen patches that are new to the series, by their positions, and account for the others."""
        # A rule lists files, so there only the same bytes are the same patch.
        earlier = Recognised() if self.source.rule else recognise(self.manifest, patches)
        new, differing, removed = {}, [], []
        for index, incoming in enumerate(patches):
            name = same = self._with_text_of(incoming)
            if not same and index in earlier.entries:
                name = earlier.entries[index].name
            if name:
                self._known[incoming.name] = name
            if incoming.name not in chosen:
                continue
            if not same and index in earlier.differing:
                differing.append(f"Left out, as the series has another version of it: {name}")
            elif name:
                self._had.append(name)
            elif index in earlier.removed and not (self._options.only or self._other or incoming.listed_at):
                removed.append(incoming.name)
            else:
                new[index] = incoming
        if differing:
            self.notes += [*differing, "To take the source's version, drop the patch and import it with --only NAME."]
        if removed:
            self.notes.append(f"Left out, as imported before and then dropped or squashed: {', '.join(removed)}")
            self.notes.append("To take one back, import it with --only NAME.")
        return new

    def _with_text_of(self, incoming: Incoming) -> str | None:
        """Find the entry whose file holds just this patch."""
        return self._texts.get(decompressed(incoming.patch.raw, incoming.patch.source))

    @functools.cached_property
    def _texts(self) -> dict[bytes, str]:
        texts = {}
        for path, entry in files_of(self.manifest).items():
            with contextlib.suppress(BadInput, OSError):
                texts[decompressed(path.read_bytes(), path.name)] = entry.name
        return texts

    def _parent_of(self, incoming: Incoming) -> str | None:
        """Find the commit that a commit of a branch was made on."""
        commit, repo = origin_of(incoming.patch).commit, Repo(self._request.xla)
        if (
            commit
            and self.source.base
            and not self._other
            and worktree.is_repository(repo.folder)
            and repo.resolve(commit)
        ):
            return next(iter(history.parents_of(repo, commit)), None)
        return None

    def _add(self, piece: Incoming, original: str, *, is_displaced: bool) -> None:
        manifest, options = self.manifest, self._options
        base = piece.base or self.source.base
        if base and base.startswith(manifest.xla.base):
            base = None
        wanted = replace(piece.entry, reason=(options.reason or "").strip() or piece.reason, base=base)
        in_place, is_given = adopt.place_of(manifest, self.source, piece), piece.name == options.name
        entry = new_entry(manifest, self.entries, wanted, piece.patch, in_place=in_place, must_keep_name=is_given)
        self.entries.append(entry)
        self._patches[entry.name], self._originals[entry.name] = piece.patch, original
        if is_displaced:
            self._displaced.add(entry.name)

    def _put_on_top(self) -> None:
        """Fit the displaced patches to this series. One that does not carry safely keeps its own base."""
        other, manifest = self._other, self.manifest
        if other and not other.rebuilt:
            return
        revisions = self._at_base(manifest.xla)
        new = sorted(self.entries, key=lambda entry: entry.name in self._displaced)
        entries = [*(entry for entry in manifest.patches if entry.on), *new]
        patches = read_patches(manifest) | self._patches
        settled = len(entries) - len(self._displaced)
        rebuilt = rebuild_series(entries[:settled], patches, (), revisions)
        rebuilt |= rebuild_series(entries[settled:], patches, (), revisions)
        if other and not self._options.split:  # These were rebuilt in the series that they come from.
            for name, original in self._originals.items():
                rebuilt[name] = other.rebuilt[original]
                if rebuilt[name].base == revisions.base_commit:
                    rebuilt[name] = replace(rebuilt[name], base=None)
        fitted = refit(entries, patches, rebuilt, revisions, self._displaced, accept_review=False)
        self.entries = list(fitted.entries[-len(new) :])
        self._patches = {name: fitted.patches[name] for name in self._patches}
        for name, outcome in fitted.outcomes.items():
            if name not in self._displaced or outcome.verdict.safe:
                continue
            if other and other.needs and self._originals[name] in other.blocked:
                message = f"{self._originals[name]} builds on {', '.join(other.needs)} in {self.source.what}"
                names = " ".join((*other.needs, *self._options.only))
                raise Refused(message, f"Nothing was imported. To import them together, give --only {names}")
            self.notes.append(
                f"{name} has the verdict `{outcome.verdict}` on this series. See `xlapatch status {name}`."
            )

    def _give_rules_level(self) -> None:
        """Rewrite each copied patch that has another strip level than the Bazel rule which is to list it."""
        manifest, level = self.manifest, rule.strip_level(self.manifest)
        copied = (entry for entry in self.entries if not (manifest.folder / str(entry.file)).exists())
        wrong = {entry.name for entry in copied if strip_of(entry, self._patches[entry.name]) != level}
        if not wrong or not is_bazel_file(os.path.basename(manifest.xla.rule or "")):
            return
        revisions = self._at_base(manifest.xla)
        entries = [*(entry for entry in manifest.patches if entry.on), *self.entries]
        patches = read_patches(manifest) | self._patches
        rebuilt = rebuild_series(entries, patches, (), revisions)
        entries = [replace(entry, strip=level) if entry.name in wrong else entry for entry in entries]
        fitted = refit(entries, patches, rebuilt, revisions, wrong, accept_review=False)
        for index, entry in enumerate(fitted.entries[-len(self.entries) :]):
            if fitted.patches[entry.name] is not patches[entry.name]:
                self.entries[index], self._patches[entry.name] = entry, fitted.patches[entry.name]

    def _write(self) -> None:
        """Write the series. A rule that is imported leads the manifest, and any other source joins the rule."""
        old, source, notes = self.manifest, self.source, self.notes
        new = replace(old, patches=(*old.patches, *self.entries))
        if self._options.jax.jax_ref and not differ(str(source.base), new.xla.base):
            new = replace(new, jax=replace(new.jax, ref=self._options.jax.jax_ref))
        patches = {name: patch.raw for name, patch in self._patches.items()}
        coming = {
            path: stored_as(path.name, patches[entry.name])
            for path, entry in files_of(new).items()
            if entry.name in patches
        }
        if recorded := adopt.rule_to_record(new, source, notes):
            new = adopt.CatchUp(old, source, recorded, coming, notes).manifest(new)
        if not all(entry.retired or path in coming or path.is_file() for path, entry in files_of(new).items()):
            load_manifest(old.path)  # Nothing has explained the missing file, so it is reported as usual.
        edit = plan_edit(old, new, patches, others=self._copies, updates_rule=not recorded)
        self.manifest = edit.manifest
        self.entries = [entry for entry in edit.manifest.patches if entry.name in patches]
        self._note_files(coming)
        notes += [f"{line}." for line in edit.rule.done]
        left = rule.disagreements(edit.manifest, coming) if recorded else edit.rule.left
        notes += [f"{problem}. {problem.hint}" for problem in left]
        if not self._request.dry_run:
            edit.commit()

    def _note_files(self, coming: Mapping[Path, bytes]) -> None:
        """Say what the new patches lack, and which were copied: their originals will not follow a rebase."""
        self.notes += [str(problem) for patch in self._patches.values() for problem in invisible_characters(patch)]
        if lacking := some([entry.name for entry in self.entries if entry.lacks_reason]):
            self.notes.append(
                f"No reason is known for {lacking}. Replace each TODO in the manifest; `lint` lists them."
            )
        used = files_of(self.manifest)
        copied = {
            each.patch.raw for each in self.source.patches if each.listed_at and each.listed_at.resolve() not in used
        }
        targets = [os.path.relpath(path) for path, data in coming.items() if data in copied]
        if len(targets) == 1:
            self.notes.append(
                f"The patch was copied to {targets[0]}. xlapatch changes that copy, and not the original."
            )
        elif targets:
            self.notes.append(
                f"{len(targets)} patches were copied. xlapatch changes the copies, and not the originals."
            )
