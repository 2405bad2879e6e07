"""Reads the patches that a source holds, before they have a place in the manifest.

A source is a patch or an mbox, a download, a quilt series, a Bazel rule, a commit to backport or revert, a range of
commits, a fork's branch, or a pull request.
"""

import http.client
import os
import re
import shlex
import sys
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlapatch.bazel.files import ROOT_MARKS, workspace_root
from xlapatch.bazel.pins import MODULE_SOURCE, read_pin, reader_of
from xlapatch.diffs.mail import Origin, origin_of, write_mail
from xlapatch.diffs.model import Patch
from xlapatch.diffs.read import parse_patch, read_patch, split_messages
from xlapatch.diffs.write import write_diff
from xlapatch.errors import BadInput, Problem, Unavailable, is_network_error
from xlapatch.manifest.schema import Xla
from xlapatch.repo import history, remote
from xlapatch.repo.objects import Repo, check_revision
from xlapatch.system import limits
from xlapatch.system.trees import Change

_PAGE = re.compile(
    r"(?P<project>https?://.+)/(?:pull/(?P<pull>\d+)(?:/files|/commits)?|commit/(?P<commit>[0-9a-f]{40}))/?"
)
_NUMBER = re.compile(r"#(\d+)|(\d{1,6})")  # Seven digits could be a commit.
_FILE_NAME = re.compile(r"^\.{0,2}/|\.(patch|diff|mbox|bzl|bazel)$|(^|/)(series|WORKSPACE)$")
_IN_A_FOLDER = ("series", "patches/series", "series.mbox", *ROOT_MARKS[:3])
_LONGEST_NAME = 52
_SECONDS = 60


@dataclass(frozen=True)
class Incoming:
    patch: Patch
    name: str
    reason: str
    kind: str | None = None
    upstream: str | None = None
    base: str | None = None
    """What it was written against, where that is not the same for the whole source."""
    strip: int | None = None
    listed_at: Path | None = None
    """The file, if another tool's list names it. Beside the manifest, it is used where it lies."""


@dataclass(frozen=True)
class Found:
    what: str
    """The source, in words."""
    patches: list[Incoming]
    base: str | None = None
    """What the patches were written against, if the source says."""
    url: str | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Commits:
    """Reads the sources that are commits of a clone."""

    repo: Repo
    xla: Xla
    """Its base is empty while there is no manifest."""
    remote: str | None = None
    """A fork to fetch the source from."""

    def resolve(self, revision: str) -> str:
        check_revision(revision)
        if self.remote and not (remote.ABBREVIATED_HASH.fullmatch(revision) and self.repo.resolve(revision)):
            return remote.fetch(Repo(self.repo.folder, may_fetch=True), self.remote, revision, aside=True)
        return remote.require(self.repo, self.xla.url, revision, "file or revision")

    def read(self, source: str, *, revert: bool) -> Found:
        if ".." in source and not revert:
            start, _, tip = source.replace("...", "..").partition("..")
            end = self.resolve(tip or "HEAD")
            return self._range(source, self._fork_point(end, replace(self, remote=None).resolve(start)), end)
        commit = self.resolve(source)
        upstream = self._upstream()
        is_hash = bool(re.match(r"[0-9a-f]{7,40}\b", source)) and commit == self.repo.resolve(source)
        if revert or is_hash or (upstream and history.merge_base(self.repo, commit, upstream) == commit):
            return self._single(commit, revert=revert)
        return self._range(f"the branch {source}", self._fork_point(commit, upstream), commit)

    def pull_request(self, number: str) -> Found:
        """Read a pull request as one patch, against the commit that it branched from."""
        repo = Repo(self.repo.folder, may_fetch=True)
        tip = remote.fetch(repo, self.remote or self.xla.url, f"refs/pull/{number}/head", aside=True)
        # A stale branch would make upstream's newer commits look like part of the request.
        start = self._fork_point(tip, remote.fetch(repo, self.xla.url, self.xla.track))
        commits = history.commits_above(repo, start, tip)
        if not commits:
            raise BadInput(f"upstream has merged pull request {number}", "Import its merge commit instead.")
        link = remote.web_page(self.remote or self.xla.url)
        origin = replace(self._origin(commits[0][0]), commit=tip)
        patch = self._incoming(origin, history.change_of(repo, start, tip))
        patch = replace(patch, base=start, upstream=f"{link}/pull/{number}" if link else None)
        return Found(f"pull request {number}", [patch])

    def _upstream(self) -> str | None:
        return remote.tracked(self.repo, self.xla.url, self.xla.track) or self.repo.resolve(self.xla.base or "HEAD")

    def _fork_point(self, tip: str, upstream: str | None) -> str:
        if upstream and (point := history.merge_base(self.repo, tip, upstream)):
            return point
        hint = "Fetch the full history if the clone is shallow, or give a range: BASE..BRANCH."
        raise Unavailable(f"cannot tell where {tip[:12]} left upstream", hint)

    def _range(self, what: str, start: str, tip: str) -> Found:
        commits, patches, notes = history.commits_above(self.repo, start, tip), [], []
        for commit, parent in commits:
            origin = self._origin(commit)
            if change := history.change_of(self.repo, parent, commit):
                patches.append(self._incoming(origin, change))
            else:
                notes.append(f"Left out, as it changes no file: {commit[:10]} {origin.subject}")
        if [parent for _, parent in commits] != [start, *(commit for commit, _ in commits)][:-1]:
            notes.append("The branch has merged upstream. Those merges, and what they resolved, were not imported.")
        return Found(what, patches, start, notes=notes)

    def _single(self, commit: str, *, revert: bool) -> Found:
        parents, origin = history.parents_of(self.repo, commit), self._origin(commit)
        if not parents:
            raise Unavailable(f"{commit[:12]} has no parent here", "If the clone is shallow, fetch more history.")
        if revert:
            # It names no `upstream` and no source commit: upstream's having that commit is no reason to retire it.
            undoing = Origin(f'Revert "{origin.subject}"', f"This reverts commit {commit}.")
            patch = self._incoming(undoing, history.change_of(self.repo, commit, parents[0]))
            return Found(f"commit {commit[:10]}, reversed", [replace(patch, kind="revert", base=commit)])
        patch = self._incoming(origin, history.change_of(self.repo, parents[0], commit))
        link = remote.commit_link(self.remote or self.xla.url, commit) or commit
        return Found(f"commit {commit[:10]}", [replace(patch, kind="backport", base=parents[0], upstream=link)])

    def _origin(self, oid: str) -> Origin:
        commit = self.repo.commit(oid)
        body = commit.message.strip().partition("\n")[2].strip()
        return Origin(commit.subject, body, commit.author, commit.address, history.author_date(self.repo, oid), oid)

    @staticmethod
    def _incoming(origin: Origin, change: Change) -> Incoming:
        name = _name_from_subject(origin.subject)
        patch = parse_patch(write_mail(origin) + write_diff(change), origin.commit[:10] or name)
        return Incoming(patch, name, origin.subject or f"Imported from commit {origin.commit}.")


def read_source(source: str, commits: Callable[[], Commits], upstream_url: str | None, *, revert: bool) -> Found:
    """Tell what kind of source this is, and read it. `upstream_url` is the manifest's, if it has a clone."""
    is_url = source.startswith(("http://", "https://"))
    page = _PAGE.fullmatch(_shown(source)) if is_url else None
    if page and upstream_url and remote.same_project(page["project"], upstream_url):
        source, is_url = page["commit"] or f"#{page['pull']}", False
    # A folder with nothing to import may share its name with a branch.
    is_file = bool(_lists_in(Path(source))) or "/" in source if Path(source).is_dir() else Path(source).exists()
    number = _NUMBER.fullmatch(source)
    if revert and (is_url or number or source == "-" or Path(source).is_file() or ".." in source):
        raise BadInput("--revert takes one commit", "Give the hash of the upstream commit to undo.")
    if is_url and page:
        return _from_page(page)
    if is_url:
        return _from_patch(_download(source), _shown(source).rstrip("/").rpartition("/")[2])
    if source == "-":
        return _from_patch(parse_patch(sys.stdin.buffer.read(limits.PATCH_BYTES + 1), "standard input"), None)
    if is_file and not revert:
        return _from_path(Path(source))
    if _FILE_NAME.search(source):
        raise BadInput(f"{source} does not exist", "Give a patch, an mbox, a quilt series or a Bazel file.")
    return commits().pull_request(number[1] or number[2]) if number else commits().read(source, revert=revert)


def _from_page(page: re.Match[str]) -> Found:
    """Download a pull request or a commit, which GitHub serves as an mbox. A request stays one patch."""
    link = f"{page['project']}/pull/{page['pull']}" if page["pull"] else page[0].rstrip("/")
    patch = _download(f"{link}.patch")
    subject = origin_of(patch).subject
    first = _from_patch(patch, None).patches[0]
    return Found(link, [replace(first, patch=patch, name=_name_from_subject(subject), upstream=link)])


def _lists_in(folder: Path) -> list[Path]:
    return [folder / name for name in _IN_A_FOLDER if (folder / name).is_file()]


def _from_path(path: Path) -> Found:
    if path.is_dir():
        lists = _lists_in(path)
        if not lists:
            raise BadInput(f"has none of {', '.join(_IN_A_FOLDER)}", "Name the file to import.", str(path))
        for other in lists[:-1]:  # A project that is moving to Bzlmod has both files, and XLA in one.
            try:
                return _from_path(other)
            except BadInput:
                if other.name not in ROOT_MARKS:
                    raise
        return _from_path(lists[-1])
    if path.name.startswith("WORKSPACE") or path.name.endswith((".bzl", ".bazel")) or path.name == MODULE_SOURCE:
        return _from_bazel(path)
    if path.name == "series" or path.suffix == ".series":
        return _from_quilt(path)
    return _from_patch(read_patch(path, str(path)), path.name)


def _from_patch(patch: Patch, file_name: str | None) -> Found:
    """Read a patch file as a source. An mbox gives a patch for each mail."""
    messages = split_messages(patch)
    names = file_name if len(messages) == 1 else None
    return Found(patch.source, [_incoming(message, names) for message in messages])


def _incoming(patch: Patch, file_name: str | None) -> Incoming:
    origin = origin_of(patch)
    subject = origin.subject.strip("#*/-= \t")
    name = _name_from_file(given) if (given := origin.name or file_name) else _name_from_subject(subject)
    return Incoming(patch, name, subject or f"Imported from {file_name or patch.source}.")


def _listed(paths: list[tuple[Path, int]]) -> list[Incoming]:
    patches, problems = [], list[Problem]()
    for path, strip in paths:
        try:
            patches.append(replace(_incoming(read_patch(path, str(path)), path.name), strip=strip, listed_at=path))
        except BadInput as error:
            problems += error.problems
    BadInput.raise_for(problems)
    return patches


def _from_quilt(path: Path) -> Found:
    listed = []
    for number, line in enumerate(os.fsdecode(path.read_bytes()).splitlines(), 1):
        if not (words := re.sub(r"(^|\s)#.*", "", line).split()):
            continue
        name, *options = words
        if not (level := re.fullmatch(r"(?:-p ?(\d\d?))?", " ".join(options))):
            hint = "Only -pN is understood. Save a patch that is applied with -R the right way round."
            raise BadInput(f"cannot import {name} with {shlex.join(options)}", hint, f"{path}:{number}")
        places = (path.parent / name, path.parent / "patches" / name)
        listed.append((next(filter(Path.is_file, places), places[0]), int(level[1] or 1)))
    return Found(f"the quilt series {path}", _listed(listed))


def _from_bazel(path: Path) -> Found:
    file = Path(os.path.abspath(path))
    root = workspace_root(file) or file.parent
    pin = read_pin(str(file.relative_to(root)), reader_of(root))
    notes = [f"Not imported, from patch_cmds: {getattr(command, 'text', command)}" for command in pin.patch_cmds]
    notes += [f"Not imported: the edits that {name} makes." for name in pin.other_edits]
    patches = _listed([(Path(os.path.relpath(root / it)), pin.strip) for it in pin.patches])
    return Found(f"the {pin.rule} at {pin.where}", patches, pin.revision, pin.url, notes)


def _shown(url: str) -> str:
    """Return `url` without the parts that may hold a token."""
    parts = urllib.parse.urlsplit(url)
    return urllib.parse.urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def _download(url: str) -> Patch:
    if "@" in urllib.parse.urlsplit(url).netloc:
        raise BadInput(f"{_shown(url)} is given with a user name", "Download it yourself, and pipe it to `import -`.")
    try:
        with urllib.request.urlopen(url, timeout=_SECONDS) as response:
            data = response.read(limits.PATCH_BYTES + 1)
            if response.length and len(data) <= limits.PATCH_BYTES:  # What is left could well read as a whole patch.
                raise http.client.HTTPException("the connection closed early")
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = f"HTTP {error.code}" if isinstance(error, urllib.error.HTTPError) else getattr(error, "reason", error)
        hint = "Check the address and the network. For a private one, download it yourself and pipe it to `import -`."
        raise Unavailable(f"cannot download {_shown(url)}: {cause}", hint, network=is_network_error(error)) from None
    return parse_patch(data, _shown(url))


def _name_from_subject(subject: str) -> str:
    words = re.findall(r"[a-z0-9]+", re.sub(r"^PR #\d+:|\(#\d+\)$", "", subject).lower())
    name = "-".join(words)
    return (name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME + 1].rsplit("-", 1)[0]) or "patch"


def _name_from_file(name: str) -> str:
    stem = re.sub(r"^\d{4,}-(?=.)", "", re.sub(r"\.(patch|diff|mbox|txt)$", "", name))
    return re.sub(r"[^A-Za-z0-9._+-]+", "-", stem).lstrip(".+-")[:190] or "patch"
