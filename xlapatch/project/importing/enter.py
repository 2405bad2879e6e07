"""Carries out `import`: reads the source, starts a manifest if there is none, and enters the patches in it."""

import contextlib
import functools
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.carry.revisions import Revisions
from xlapatch.checkout.open import identify
from xlapatch.diffs.compression import decompressed, stored_as
from xlapatch.diffs.invisible import invisible_characters
from xlapatch.diffs.mail import origin_of
from xlapatch.diffs.model import Patch
from xlapatch.errors import BadInput, Problem, Refused, Unavailable, did_you_mean
from xlapatch.manifest.edit import extended
from xlapatch.manifest.keys import NAME_PATTERN
from xlapatch.manifest.load import parse_manifest
from xlapatch.manifest.schema import Entry, Manifest, Xla
from xlapatch.project.importing import adopt
from xlapatch.project.importing.commits import Commits
from xlapatch.project.importing.entries import new_entry
from xlapatch.project.importing.found import Found, Incoming
from xlapatch.project.importing.known import Known, recognise
from xlapatch.project.importing.on_top import put_on_top
from xlapatch.project.importing.other_series import OtherSeries, names_manifest, read_other, with_keys
from xlapatch.project.importing.sources import read_source
from xlapatch.project.importing.split import split
from xlapatch.project.importing.tensorflow import to_xla
from xlapatch.repo import history, worktree
from xlapatch.repo.objects import Repo
from xlapatch.series.init import empty_manifest, fixed_revision
from xlapatch.series.load import writes_in
from xlapatch.series.upstream import Upstream
from xlapatch.system.lock import locked
from xlapatch.system.transaction import Transaction

_MOST_NAMED = 4


@dataclass(frozen=True)
class ImportRequest:
    source: str
    xla: Path
    name: str | None = None
    reason: str | None = None
    base: str | None = None
    remote: str | None = None
    revert: bool = False
    fetch: bool = False
    dry_run: bool = False
    only: tuple[str, ...] = ()
    split: str | None = None
    depth: int | None = None
    jax: Upstream = Upstream()  # noqa: RUF009  (frozen)
    run_commands: bool = False


@dataclass(frozen=True)
class Imported:
    manifest: Manifest
    entries: list[Entry]
    left_out: list[str]
    """Files that have no counterpart in XLA."""
    notes: list[str]


def import_patches(path: Path, request: ImportRequest) -> tuple[str, Imported]:
    """Add the source's patches to the manifest at `path`. Return the source in words, and what came of it."""
    if request.name is not None:
        check_name(request.name)
    if request.depth and request.split != "folder":
        raise BadInput("--depth goes with --split folder", "Add that, or leave --depth out.")
    request = replace(request, base=adopt.given_base(path, request.base, request.jax, may_fetch=request.fetch))
    at_base = functools.cache(lambda xla: identify(request.xla, may_fetch=request.fetch).at_base(xla))
    is_manifest = names_manifest(request.source) and not request.revert
    other = read_other(Path(request.source), request.only, at_base) if is_manifest else None
    found = other.found if other else _read(path, request)
    if request.base and (found.base or any(patch.base for patch in found.patches)):
        raise BadInput(f"{found.what} says what its patches were written against", "Leave out --base and --jax-ref.")
    if base := request.base or found.base:
        found = replace(found, base=fixed_revision(base, request.xla))

    if not request.dry_run:
        path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.nullcontext() if request.dry_run else locked(path.parent):
        if path.exists():  # Read again, since a download may have taken a while.
            manifest = adopt.load(path)
        else:
            manifest = parse_manifest(empty_manifest(found.base, request.xla, found.url), path)
        written_on = replace(manifest.xla, base=found.base or manifest.xla.base)
        found = adopt.with_commands(found, manifest, lambda: at_base(written_on), run=request.run_commands)
        return found.what, _Import(manifest, found, other, request, at_base).run()


def check_name(name: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise BadInput(f"a patch cannot be named '{name}'", "Use letters, digits and . _ + -, and start with a letter.")


def _read(path: Path, request: ImportRequest) -> Found:
    xla = adopt.load(path).xla if path.exists() else Xla("")
    has_clone = worktree.is_repository(request.xla)

    def commits() -> Commits:
        if not has_clone:
            hint = "If it is a file, check its path. For a commit, a branch or a pull request, pass --xla with a clone."
            raise Unavailable(f"{request.source} is not a file, and there is no clone of XLA at {request.xla}", hint)
        return Commits(Repo(request.xla, may_fetch=request.fetch), xla, request.remote)

    url, has_base = xla.url if has_clone else None, bool(request.base) or path.exists()
    return read_source(request.source, commits, url, revert=request.revert, has_base=has_base)


class _Import:
    """Chooses which of a source's patches to take, gives each an entry and a file, and writes them."""

    def __init__(
        self,
        manifest: Manifest,
        found: Found,
        other: OtherSeries | None,
        request: ImportRequest,
        at_base: Callable[[Xla], Revisions],
    ) -> None:
        self._manifest = manifest
        self._found = found
        self._other = other
        self._request = request
        self._at_base = at_base
        self._notes = list(found.notes)
        self._entries: list[Entry] = []
        self._patches: dict[str, Patch] = {}
        self._sources: dict[str, Incoming] = {}
        """For each new entry, the patch of the source that it is, or is a piece of."""
        self._known: dict[str, str] = {}
        """For a patch of the source that the series has already, its name there."""
        self._had: list[str] = []
        """Those names, for the patches that were asked for."""
        self._displaced: set[str] = set()
        """The new entries that were written on top of patches which are not imported with them."""

    def run(self) -> Imported:
        manifest = self._manifest
        patches, left_out = self._in_xla_layout()
        self._enter(patches)
        copies = self._take_keys(self._other) if self._other else {}
        if self._displaced:
            self._put_on_top()
        listed = ((entry.file or "", self._patches[entry.name]) for entry in self._entries)
        files = {manifest.folder / file: stored_as(file, patch.raw) for file, patch in listed}
        self._notes += [str(problem) for patch in self._patches.values() for problem in invisible_characters(patch)]

        new = extended(manifest, self._entries) if self._entries else manifest
        adopted = adopt.settle(manifest, new, self._found, files, jax_ref=self._request.jax.jax_ref)
        if not self._request.dry_run:
            writes = writes_in(manifest, {**files, **copies, manifest.path: adopted.manifest.raw})
            Transaction(manifest.folder.resolve()).commit(writes | adopted.writes)
        entries = [entry for entry in adopted.manifest.patches if entry.name in self._patches]
        return Imported(adopted.manifest, entries, left_out, self._notes + adopted.notes)

    def _in_xla_layout(self) -> tuple[list[Incoming], list[str]]:
        """Move the patches out of TensorFlow's layout. Return them, and the files that XLA has no counterpart of."""
        written_on = replace(self._manifest.xla, base=self._found.base or self._manifest.xla.base)
        left_out, patches = list[str](), []
        for incoming in self._found.patches:
            patch, foreign = to_xla(incoming.patch, incoming.strip, lambda: self._at_base(written_on).base)
            left_out += foreign
            if patch is incoming.patch:
                patches.append(incoming)
            elif patch:
                patches.append(replace(incoming, patch=patch, strip=1, listed_at=None))
        if left_out and not patches:
            raise Refused(f"{self._found.what} changes no file of XLA: {', '.join(left_out)}", "Nothing was imported.")
        return patches, list(dict.fromkeys(left_out))

    def _enter(self, patches: Sequence[Incoming]) -> None:
        """Make the entries. The requested name is the patch's, or for several the start of theirs."""
        request, chosen = self._request, self._chosen(patches)
        new = self._sift(patches, chosen)
        parent = None
        for index in new:
            incoming = patches[index]
            if index and index - 1 not in new:
                parent = self._parent_of(incoming)
            wanted = f"{request.name}-{incoming.name}" if request.name and len(chosen) > 1 else request.name
            whole = replace(incoming, name=(wanted or incoming.name)[:190], base=incoming.base or parent)
            for piece in split(whole, request.split, request.depth) if request.split else [whole]:
                if same := self._with_text_of(piece):
                    self._had.append(same)
                else:
                    self._add(piece, incoming, displaced=bool(parent or self._other))
        if len(self._had) > _MOST_NAMED:
            self._notes.append(f"Left out, as the series has them already: {len(self._had):,} patches.")
        else:
            self._notes += [f"Left out, as the series has it already: {name}" for name in self._had]

    def _sift(self, patches: Sequence[Incoming], chosen: Collection[int]) -> list[int]:
        """Return the positions of the chosen patches that are new to the series, and account for the others."""
        # A rule lists files, so there only the same bytes are the same patch.
        known = Known({}, set(), set()) if self._found.rule else recognise(self._manifest, patches)
        new, differing, removed = [], [], []
        for index, incoming in enumerate(patches):
            same = self._with_text_of(incoming)
            if name := same or known.names.get(index):
                self._known[incoming.name] = name
            if index not in chosen:
                continue
            if name and not same and index in known.differing:
                differing.append(f"Left out, as the series has another version of it: {name}")
            elif name:
                self._had.append(name)
            elif index in known.removed and not (self._request.only or self._other):
                removed.append(incoming.name)
            else:
                new.append(index)
        if differing:
            self._notes += [*differing, "To take the source's version, drop the patch and import it with --only NAME."]
        if removed:
            self._notes.append(f"Left out, as imported before and then dropped or squashed: {', '.join(removed)}")
            self._notes.append("To take one back, import it with --only NAME.")
        return new

    def _chosen(self, patches: Sequence[Incoming]) -> set[int]:
        only, names = () if self._other else self._request.only, [incoming.name for incoming in patches]
        hint = "Run the command with --dry-run, and without --only, to see the names."
        unknown = [name for name in only if name not in names]
        BadInput.raise_for(
            [Problem(f"{self._found.what} has no patch named '{it}'", did_you_mean(it, names, hint)) for it in unknown]
        )
        return {index for index, name in enumerate(names) if not only or name in only}

    def _with_text_of(self, incoming: Incoming) -> str | None:
        """Find the entry whose file holds just this patch."""
        return self._texts.get(decompressed(incoming.patch.raw, incoming.patch.source))

    @functools.cached_property
    def _texts(self) -> dict[bytes, str]:
        texts = {}
        for entry in self._manifest.patches:
            if entry.file and (path := self._manifest.folder / entry.file).is_file():
                with contextlib.suppress(BadInput):
                    texts[decompressed(path.read_bytes(), entry.file)] = entry.name
        return texts

    def _parent_of(self, incoming: Incoming) -> str | None:
        """Find the commit that a commit of a branch was made on."""
        commit = origin_of(incoming.patch).commit
        if self._other or not commit or not self._found.base or not worktree.is_repository(self._request.xla):
            return None
        repo = Repo(self._request.xla)
        return next(iter(history.parents_of(repo, commit)), None) if repo.resolve(commit) else None

    def _add(self, piece: Incoming, source: Incoming, *, displaced: bool) -> None:
        manifest, request = self._manifest, self._request
        in_place = adopt.place_of(manifest, self._found, piece)
        is_given = piece.name == request.name
        entry = new_entry(manifest, self._entries, piece, piece.name, in_place=in_place, must_keep_name=is_given)
        base = piece.base or self._found.base
        own_base = base if base and not base.startswith(manifest.xla.base) else None
        self._entries.append(replace(entry, reason=(request.reason or "").strip() or entry.reason, base=own_base))
        self._patches[entry.name], self._sources[entry.name] = piece.patch, source
        if displaced:
            self._displaced.add(entry.name)

    def _take_keys(self, other: OtherSeries) -> dict[Path, bytes]:
        """Give the entries the keys that they have in the other manifest. Return the test files to copy."""
        names = self._known | {source.name: name for name, source in self._sources.items()}
        theirs, copies = {entry.name: entry for entry in other.manifest.patches}, dict[Path, bytes]()
        for index, entry in enumerate(self._entries):
            original = theirs[self._sources[entry.name].name]
            self._entries[index], files, notes = with_keys(entry, original, other.manifest, self._manifest, names)
            copies |= files
            self._notes += notes
        return copies

    def _put_on_top(self) -> None:
        """Fit the displaced patches to this series. One that does not carry safely keeps its own base."""
        other = self._other
        if other and not other.written:
            return
        written = {}
        if other and not self._request.split:
            written = {name: other.written[source.name] for name, source in self._sources.items()}
        settled = [entry for entry in self._entries if entry.name not in self._displaced]
        displaced = [entry for entry in self._entries if entry.name in self._displaced]
        revisions = self._at_base(self._manifest.xla)
        fitted, self._patches, verdicts = put_on_top(
            self._manifest, settled, displaced, self._patches, revisions, written
        )
        self._entries = [*settled, *fitted]
        for name, verdict in verdicts.items():
            source = self._sources[name].name
            if other and other.needs and source in other.blocked:
                message = f"{source} builds on {', '.join(other.needs)} in {self._found.what}"
                names = " ".join((*other.needs, *self._request.only))
                raise Refused(message, f"Nothing was imported. To import them together, give --only {names}")
            self._notes.append(f"{name} has the verdict `{verdict}` on this series. See `xlapatch status {name}`.")
