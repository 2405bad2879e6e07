"""Carries out `import`: reads the source, starts a manifest if there is none, and enters the patches."""

import contextlib
import functools
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.checkout.open import identify
from xlapatch.diffs.mail import origin_of
from xlapatch.diffs.read import parse_patch
from xlapatch.errors import BadInput, Unavailable
from xlapatch.manifest.load import load_manifest, parse_manifest
from xlapatch.manifest.schema import Xla
from xlapatch.repo import remote, worktree
from xlapatch.repo.objects import Repo
from xlapatch.series.importing import files
from xlapatch.series.importing.commits import Commits
from xlapatch.series.importing.enter import Found, Imported, check_name, enter, name_from_subject
from xlapatch.series.importing.files import download, shown
from xlapatch.series.init import empty_manifest, fixed_revision
from xlapatch.system import limits
from xlapatch.system.lock import locked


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


def import_patches(path: Path, request: ImportRequest, tell: Callable[[str], None]) -> tuple[str, Imported]:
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


_PAGE = re.compile(
    r"(?P<project>https?://.+)/(?:pull/(?P<pull>\d+)(?:/files|/commits)?|commit/(?P<commit>[0-9a-f]{40}))/?"
)
_NUMBER = re.compile(r"#(\d+)|(\d{1,6})")  # Seven digits could be a commit.
_FILE_NAME = re.compile(r"^\.{0,2}/|\.(patch|diff|mbox|bzl|bazel)$|(^|/)(series|WORKSPACE)$")


def read_source(source: str, commits: Callable[[], Commits], upstream_url: str | None, *, revert: bool) -> Found:
    """`upstream_url` is the manifest's, if there is a clone of it to read from."""
    is_url = source.startswith(("http://", "https://"))
    page = _PAGE.fullmatch(shown(source)) if is_url else None
    if page and upstream_url and remote.same_project(page["project"], upstream_url):
        source, is_url = page["commit"] or f"#{page['pull']}", False
    # A folder with nothing to import may share its name with a branch.
    is_file = bool(files.lists_in(Path(source))) or "/" in source if Path(source).is_dir() else Path(source).exists()
    number = _NUMBER.fullmatch(source)
    if revert and (is_url or number or source == "-" or Path(source).is_file() or ".." in source):
        raise BadInput("--revert takes one commit", "Give the hash of the upstream commit to undo.")
    if is_url:
        return _from_page(page[0].rstrip("/"), page) if page else _from_url(source)
    if source == "-":
        return files.from_patch(parse_patch(sys.stdin.buffer.read(limits.PATCH_BYTES + 1), "standard input"), None)
    if is_file and not revert:
        return files.from_path(Path(source))
    if _FILE_NAME.search(source):
        raise BadInput(f"{source} does not exist", "Give a patch, an mbox, a quilt series or a Bazel file.")
    return commits().pull_request(number[1] or number[2]) if number else commits().read(source, revert=revert)


def _from_url(url: str) -> Found:
    return files.from_patch(download(url), shown(url).rstrip("/").rpartition("/")[2])


def _from_page(url: str, page: re.Match[str]) -> Found:
    """GitHub serves a pull request or a commit as an mbox. A request stays one patch."""
    link = f"{page['project']}/pull/{page['pull']}" if page["pull"] else url
    patch = download(f"{link}.patch")
    subject = origin_of(patch).subject
    first = files.from_patch(patch, None).patches[0]
    return Found(link, [replace(first, patch=patch, name=name_from_subject(subject), upstream=link)])
