"""What a command starts from: a series (a manifest, its patch files and which are on), and the shared options."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.carry.rebuild import rebuild_series
from xlapatch.carry.revisions import Revisions
from xlapatch.carry.series import carry_series
from xlapatch.carry.verdicts import CarriedPatch, RebuiltPatch
from xlapatch.checkout.state import AppliedSeries
from xlapatch.diffs.model import Patch
from xlapatch.errors import BadInput, Unavailable
from xlapatch.manifest.load import load_manifest, read_patches
from xlapatch.manifest.schema import Manifest
from xlapatch.manifest.selection import Selection, select
from xlapatch.repo.objects import Repo
from xlapatch.series.jax_patches import JaxPatches
from xlapatch.system.folder import locked, read_file
from xlapatch.system.memo import hash_of
from xlapatch.system.remarks import tell
from xlapatch.system.transaction import Transaction
from xlapatch.system.trees import REGULAR, File


@dataclass(frozen=True)
class Request:
    """What every command is asked. The options that only one command has are that command's own arguments."""

    xla: Path
    """The XLA checkout."""
    objects: Repo | None = None
    """A clone to read history from, when the checkout has none of its own."""
    fetch: bool = False
    dry_run: bool = False
    accept_review: bool = False


@dataclass(frozen=True)
class Series:
    manifest: Manifest
    patches: dict[str, Patch]
    selection: Selection
    on: frozenset[str]

    @property
    def digest(self) -> str:
        """A hash that changes whenever the patched source may."""
        digest = hashlib.sha256(self.manifest.xla.base.encode())
        for entry in self.manifest.patches:
            if entry.name in self.on and entry.name in self.patches:
                raw = self.patches[entry.name].raw
                digest.update(repr((entry.name, entry.strip, entry.base, len(raw))).encode() + raw)
        return digest.hexdigest()

    def digest_with(self, selection: Selection) -> str | None:
        try:
            return replace(self, on=select(self.manifest, selection)).digest
        except BadInput:
            return None  # It names a patch that has gone.

    def matches(self, applied: AppliedSeries | None) -> bool:
        """Return True if this series is what a checkout's record says was applied, and has not changed since."""
        return applied is not None and applied.digest == self.digest_with(applied.selection)

    def key(self, revisions: Revisions) -> str:
        """Stand for all that the verdicts depend on, but for the target."""
        entries = (entry for entry in self.manifest.patches if entry.name in self.on)
        bases = [revisions.resolve_base(entry.base)[0] for entry in entries if entry.base]
        files = [("", self.manifest.raw), *((patch.source, patch.raw) for patch in self.patches.values())]
        texts = [(source, hash_of(raw)) for source, raw in files]
        return hash_of(ascii((revisions.base_commit, bases, sorted(self.on), texts)).encode()).hex()

    def rebuild(self, revisions: Revisions) -> dict[str, RebuiltPatch]:
        return rebuild_series(self.manifest.patches, self.patches, self.on, revisions)

    def carry(self, revisions: Revisions, under: JaxPatches | None = None) -> list[CarriedPatch]:
        """Carry each patch onto the target, and give it a verdict. The patches `under` the series come first."""
        entries, rebuilt = self.manifest.patches, self.rebuild(revisions)
        if not under:
            return carry_series(entries, rebuilt, self.on, revisions)
        on = self.on.union(under.patches)
        return carry_series((*under.entries, *entries), under.rebuild(revisions) | rebuilt, on, revisions)


def settle(folder: Path, *, read_only: bool = False) -> None:
    """Roll back a change to the manifest and its patches that was interrupted. With `read_only`, raise instead."""
    transaction = Transaction(folder.resolve())
    if not transaction.pending:
        return
    with locked(folder):
        if not read_only:
            if transaction.recover():
                tell(f"An earlier command was interrupted. Its changes in {folder} were rolled back.")
        elif transaction.interrupted:
            hint = "This command only reads. Run that one again, or `xlapatch apply`: each first rolls it back."
            raise Unavailable(f"an earlier command was interrupted while it changed {folder}", hint)


def writes_in(manifest: Manifest, files: Mapping[Path, bytes]) -> dict[str, File | None]:
    """The writes, from the manifest's folder, of those `files` that change. Modes and symbolic links are kept."""
    writes: dict[str, File | None] = {}
    for path, data in files.items():
        old = read_file(path.resolve())
        if not old or old.data != data:
            writes[os.path.relpath(path.resolve(), manifest.folder.resolve())] = File(
                data, old.mode if old else REGULAR
            )
    return writes


def load_series(path: Path, selection: Selection = Selection()) -> Series:  # noqa: B008  (frozen)
    manifest = load_manifest(path)
    on = select(manifest, selection)
    return Series(manifest, read_patches(manifest, on), selection, on)
