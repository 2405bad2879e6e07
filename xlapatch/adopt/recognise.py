"""Tells what kind of source `import` was given, and reads it."""

import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from xlapatch import limits
from xlapatch.adopt import files
from xlapatch.adopt.commits import Commits
from xlapatch.adopt.download import download, shown
from xlapatch.adopt.found import Found, name_from_subject
from xlapatch.diffs.mail import origin_of
from xlapatch.diffs.read import parse_patch
from xlapatch.errors import BadInput
from xlapatch.repo import remote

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
