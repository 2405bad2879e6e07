"""Carries out `import`: reads the source, starts a manifest if there is none, and enters the patches."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.adopt.commits import Commits
from xlapatch.adopt.enter import Imported, check_name, enter
from xlapatch.adopt.recognise import read_source
from xlapatch.checkout.place import identify
from xlapatch.disk.lock import locked
from xlapatch.errors import BadInput, Unavailable
from xlapatch.manifest.load import load_manifest, parse_manifest
from xlapatch.manifest.schema import Xla
from xlapatch.repo import worktree
from xlapatch.repo.objects import Repo
from xlapatch.series.start import empty_manifest, fixed_revision


@dataclass(frozen=True)
class Request:
    source: str
    xla: Path
    name: str | None = None
    reason: str | None = None
    base: str | None = None
    remote: str | None = None
    revert: bool = False
    fetch: bool = False
    dry_run: bool = False


def import_patches(path: Path, request: Request, tell: Callable[[str], None]) -> tuple[str, Imported]:
    """The source in words, and what came of it."""
    if request.name is not None:
        check_name(request.name)
    xla = load_manifest(path).xla if path.exists() else Xla("")
    has_clone = worktree.is_repository(request.xla)

    def commits() -> Commits:
        if not has_clone:
            hint = "If it is a file, check its path. For a commit, a branch or a pull request, pass --xla with a clone."
            raise Unavailable(f"{request.source} is not a file, and there is no clone of XLA at {request.xla}", hint)
        return Commits(Repo(request.xla, may_fetch=request.fetch), xla, request.remote)

    found = read_source(request.source, commits, xla.url if has_clone else None, revert=request.revert)
    if request.base and (found.base or any(patch.base for patch in found.patches)):
        raise BadInput(f"{found.what} says what its patches were written against", "Leave --base out.")
    if base := request.base or found.base:
        found = replace(found, base=fixed_revision(base, request.xla))

    if not request.dry_run:
        path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.nullcontext() if request.dry_run else locked(path.parent, tell):
        if path.exists():  # Read again, since a download may have taken a while.
            manifest = load_manifest(path)
        else:
            manifest = parse_manifest(empty_manifest(found.base, request.xla, found.url), path)
        written_on = replace(manifest.xla, base=found.base or manifest.xla.base)
        tree = functools.cache(lambda: identify(request.xla, may_fetch=request.fetch).at_base(written_on).base)
        return found.what, enter(manifest, found, tree, request.name, request.reason, dry_run=request.dry_run)
