"""Writes a first manifest: an empty one, or Alpa's series as xlapatch ships it."""

import json
import os
import re
from pathlib import Path

import xlapatch
from xlapatch.errors import Refused, Unavailable
from xlapatch.manifest import schema
from xlapatch.manifest.load import load_manifest
from xlapatch.manifest.schema import Manifest
from xlapatch.repo.objects import Repo, check_revision
from xlapatch.repo.remote import ABBREVIATED_HASH, tracked
from xlapatch.repo.worktree import is_repository
from xlapatch.series.load import settle
from xlapatch.system.transaction import Transaction
from xlapatch.system.trees import File

_EMPTY = """\
version: {version}
xla:
  url: {url}
  base: {base}  # The patches are written against this commit.
  track: {track}  # `xlapatch status` reports drift against this branch.

# The patches, in the order in which they apply. An entry looks like this:
#   - name: my-fix
#     file: patches/my-fix.patch
#     reason: Why the patch exists.
patches:
"""


def shipped_manifest() -> Manifest:
    """Load Alpa's manifest. A wheel holds it inside the package, and a source tree at the top."""
    package = Path(xlapatch.__file__).parent
    if (package / "alpa").is_dir():
        return load_manifest(package / "alpa" / schema.FILE_NAME)
    return load_manifest(package.parent / schema.FILE_NAME)


def alpa_files(manifest_name: str) -> dict[str, bytes]:
    manifest = shipped_manifest()
    return {manifest_name: manifest.raw} | {file: (manifest.folder / file).read_bytes() for file in manifest.files}


def empty_manifest(revision: str | None, checkout: Path, url: str | None = None) -> bytes:
    base = json.dumps(fixed_revision(revision, checkout))
    if url and not re.fullmatch(r"\w[\w:/.@+-]*\w", url):
        url = json.dumps(url)
    return _EMPTY.format(version=schema.VERSION, url=url or schema.XLA_URL, base=base, track=schema.TRACK).encode()


def fixed_revision(revision: str | None, checkout: Path) -> str:
    """Resolve a base to its commit, since a branch would move under the patches."""
    repo = Repo(checkout) if is_repository(checkout) else None
    if revision is None:
        return (repo and repo.resolve("HEAD")) or shipped_manifest().xla.base
    check_revision(revision)
    if commit := repo and (repo.resolve(revision) or tracked(repo, schema.XLA_URL, revision)):
        return commit
    if ABBREVIATED_HASH.fullmatch(revision):
        return revision
    hint = "Give the commit's hash, or pass --xla with a clone that has it."
    raise Unavailable(f"cannot find {revision} in {checkout}", hint)


def write_new(folder: Path, files: dict[str, bytes]) -> None:
    settle(folder)
    hint = "Nothing was written. Use another folder, or move that file away."
    Refused.raise_at((str(folder / name) for name in files if os.path.lexists(folder / name)), "exists already", hint)
    (folder / "patches").mkdir(parents=True, exist_ok=True)
    Transaction(folder.resolve()).commit({name: File(data) for name, data in files.items()})
