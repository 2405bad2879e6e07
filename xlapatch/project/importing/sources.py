"""Tells what kind of source `import` was given, and reads the ones that are patch files.

A source is a patch or an mbox, a download, a patch to JAX, a quilt series, a Bazel rule, a commit to backport or
revert, a range of commits, a fork's branch, or a pull request.
"""

import io
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from xlapatch.bazel.files import ROOT_MARKS
from xlapatch.bazel.pins import is_bazel_file
from xlapatch.diffs.mail import origin_of
from xlapatch.diffs.model import Patch
from xlapatch.diffs.quilt import is_series_file
from xlapatch.diffs.read import parse_patch, read_patch, split_messages
from xlapatch.errors import BadInput, Problem
from xlapatch.project.importing.commits import Commits
from xlapatch.project.importing.found import Found, Incoming, described, name_from_subject
from xlapatch.project.importing.lists import from_bazel, from_quilt
from xlapatch.project.importing.nested import relative_to_jax, unwrap
from xlapatch.repo import remote
from xlapatch.system import limits
from xlapatch.system.download import download, shown

__all__ = ["Commits", "Found", "Incoming", "read_source"]

_PAGE = re.compile(
    r"(?P<project>https?://.+)/(?:pull/(?P<pull>\d+)(?:/files|/commits)?|commit/(?P<commit>[0-9a-f]{40}))/?"
)
_NUMBER = re.compile(r"#(\d+)|(\d{1,6})")  # Seven digits could be a commit.
_FILE_NAME = re.compile(r"^\.{0,2}/|\.(patch|diff|mbox|eml)(\.\w{2,4})?$|\.(bzl|bazel)$|(^|/)(series|WORKSPACE)$")
_IN_A_FOLDER = ("series", "patches/series", "series.mbox", *ROOT_MARKS[:3])


def read_source(
    source: str, commits: Callable[[], Commits], upstream_url: str | None, *, revert: bool, has_base: bool = False
) -> Found:
    """Tell what kind of source this is, and read it.

    `upstream_url` is the manifest's, if it has a clone. `has_base` is whether the base is known without the source.
    """
    is_url = source.startswith(("http://", "https://"))
    page = _PAGE.fullmatch(shown(source)) if is_url else None
    if page and upstream_url and remote.same_project(page["project"], upstream_url):
        source, is_url = page["commit"] or f"#{page['pull']}", False
    # A folder with nothing to import may share its name with a branch.
    is_file = bool(_lists_in(Path(source))) or "/" in source if Path(source).is_dir() else Path(source).exists()
    number = _NUMBER.fullmatch(source)
    if revert and (is_url or number or source == "-" or Path(source).is_file() or ".." in source):
        raise BadInput("--revert takes one commit", "Give the hash of the upstream commit to undo.")
    if is_url and page:
        return _from_page(page, has_base=has_base)
    if is_url:
        return _from_patch(_download(source), shown(source).rstrip("/").rpartition("/")[2], has_base=has_base)
    if source == "-":
        patch = parse_patch(sys.stdin.buffer.read(limits.PATCH_BYTES + 1), "standard input")
        return _from_patch(patch, None, has_base=has_base)
    if is_file and not revert:
        return _from_path(Path(source), has_base=has_base)
    if _FILE_NAME.search(source):
        raise BadInput(f"{source} does not exist", "Give a patch, an mbox, a quilt series or a Bazel file.")
    return commits().pull_request(number[1] or number[2]) if number else commits().read(source, revert=revert)


def _from_page(page: re.Match[str], *, has_base: bool) -> Found:
    """Download a pull request or a commit, which GitHub serves as an mbox. A request stays one patch."""
    link = f"{page['project']}/pull/{page['pull']}" if page["pull"] else page[0].rstrip("/")
    patch = _download(f"{link}.patch")
    if outer := relative_to_jax(patch):
        return unwrap(outer, has_base=has_base)
    name = name_from_subject(origin_of(patch).subject)
    return Found(link, [replace(described(split_messages(patch)[0], None), patch=patch, name=name, upstream=link)])


def _lists_in(folder: Path) -> list[Path]:
    return [folder / name for name in _IN_A_FOLDER if (folder / name).is_file()]


def _from_path(path: Path, *, has_base: bool) -> Found:
    if path.is_dir():
        lists = _lists_in(path)
        if not lists:
            raise BadInput(f"has none of {', '.join(_IN_A_FOLDER)}", "Name the file to import.", str(path))
        errors = list[Problem]()
        for candidate in lists:  # A project that is moving to Bzlmod has both files, and XLA in one.
            try:
                return _from_path(candidate, has_base=has_base)
            except BadInput as error:
                if candidate.name not in ROOT_MARKS:
                    raise
                errors += error.problems
        BadInput.raise_for(errors)
    if is_bazel_file(path.name):
        return from_bazel(path, has_base=has_base)
    if is_series_file(path.name):
        return from_quilt(path)
    patch = read_patch(path, str(path))
    found = _from_patch(patch, path.name, has_base=has_base)
    if path.is_file() and [it.patch.raw for it in found.patches] == [patch.raw]:
        return replace(found, patches=[replace(found.patches[0], listed_at=path)])
    return found


def _from_patch(patch: Patch, file_name: str | None, *, has_base: bool) -> Found:
    """Read a patch file as a source. An mbox gives a patch for each mail."""
    if outer := relative_to_jax(patch):
        return unwrap(outer, has_base=has_base)
    messages = split_messages(patch)
    names = file_name if len(messages) == 1 else None
    return Found(patch.source, [described(message, names) for message in messages])


def _download(url: str) -> Patch:
    if "@" in url.split("/")[2]:
        raise BadInput(f"{shown(url)} is given with a user name", "Download it yourself, and pipe it to `import -`.")
    hint = "Check the address and the network. For a private one, download it yourself and pipe it to `import -`."
    data = io.BytesIO()
    download(url, data, hint, limits.PATCH_BYTES)
    return parse_patch(data.getvalue(), shown(url))
