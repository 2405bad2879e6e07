"""Reads the sources that are commits: a backport, a revert, a range, a fork's branch, or a pull request."""

import re
from dataclasses import dataclass, replace

from xlapatch.diffs.mail import Origin, write_mail
from xlapatch.diffs.read import parse_patch
from xlapatch.diffs.write import write_diff
from xlapatch.errors import Unavailable
from xlapatch.manifest.schema import NO_REASON, Xla
from xlapatch.project.importing.incoming import Incoming, Source
from xlapatch.repo import history, remote
from xlapatch.repo.objects import Repo, check_revision
from xlapatch.series.write import name_from_subject
from xlapatch.system.trees import Change

_IMPORTED = re.compile(r"^Imported from GitHub PR (\S+)/pull/\d+", re.MULTILINE)
_GITHUB = "noreply@github.com"


@dataclass(frozen=True)
class Commits:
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

    def read(self, source: str, *, revert: bool) -> Source:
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

    def pull_request(self, number: str) -> Source:
        """Read a pull request as one patch: the commit that it landed as, or else its changes since it branched."""
        repo = Repo(self.repo.folder, may_fetch=True)
        if landed := self._landed(number, self._upstream()):
            return self._landed_as(number, landed)
        # A stale branch would make upstream's newer commits look like part of the request.
        upstream = remote.fetch(repo, self.xla.url, self.xla.track)
        if landed := self._landed(number, upstream):
            return self._landed_as(number, landed)
        tip = remote.fetch(repo, self.remote or self.xla.url, f"refs/pull/{number}/head", aside=True)
        start = self._fork_point(tip, upstream)
        commits = history.commits_above(repo, start, tip)
        if not commits:  # A merge brought it into upstream, or else its commits were pushed there as they are.
            merges = repo.git.run("rev-list", "--merges", "--parents", upstream, f"^{tip}", "--").decode().splitlines()
            return self._landed_as(number, next((merge[:40] for merge in merges if tip in merge.split()[2:]), tip))
        link = remote.web_page(self.remote or self.xla.url)
        origin = replace(self._origin(commits[0][0]), commit=tip)
        patch = _incoming(origin, history.change_of(repo, start, tip))
        patch = replace(patch, base=start, upstream=link and f"{link}/pull/{number}")
        return Source(f"pull request {number}", [patch])

    def _landed(self, number: str, upstream: str | None) -> str | None:
        """Find the newest commit of `upstream` that names the pull request in its subject.

        XLA imports a request as one commit, `PR #N: title`. GitHub itself squashes one to `title (#N)`. A fork
        numbers its own requests, so it has none here.
        """
        if not upstream or self.remote:
            return None
        imported, squashed = f"PR #{number}:", f"(#{number})"
        words = ("--first-parent", "--fixed-strings", f"--grep={imported}", f"--grep={squashed}", upstream, "--")
        for commit in map(self.repo.commit, self.repo.git.run("rev-list", *words).decode().split()):
            if commit.subject.startswith(imported) and _is_from(commit.message, self.xla.url):
                return commit.oid
            if commit.subject.endswith(squashed) and commit.committer_address == _GITHUB:
                return commit.oid
        return None

    def _landed_as(self, number: str, commit: str) -> Source:
        source = self._single(commit, revert=False)
        return replace(source, what=f"pull request {number}, which landed as {commit[:10]},")

    def _upstream(self) -> str | None:
        return remote.tracked(self.repo, self.xla.url, self.xla.track) or self.repo.resolve(self.xla.base or "HEAD")

    def _fork_point(self, tip: str, upstream: str | None) -> str:
        if upstream and (point := history.merge_base(self.repo, tip, upstream)):
            return point
        hint = "Fetch the full history if the clone is shallow, or give a range: BASE..BRANCH."
        raise Unavailable(f"cannot tell where {tip[:12]} left upstream", hint)

    def _range(self, what: str, start: str, tip: str) -> Source:
        commits, patches, notes = history.commits_above(self.repo, start, tip), [], []
        for commit, parent in commits:
            origin = self._origin(commit)
            if change := history.change_of(self.repo, parent, commit):
                patches.append(_incoming(origin, change))
            else:
                notes.append(f"Left out, as it changes no file: {commit[:10]} {origin.subject}")
        if [parent for _, parent in commits] != [start, *(commit for commit, _ in commits)][:-1]:
            notes.append("The branch has merged upstream. Those merges, and what they resolved, were not imported.")
        return Source(what, patches, start, notes=notes)

    def _single(self, commit: str, *, revert: bool) -> Source:
        parents, origin = history.parents_of(self.repo, commit), self._origin(commit)
        if not parents:
            raise Unavailable(f"{commit[:12]} has no parent here", "If the clone is shallow, fetch more history.")
        if revert:
            # It names no `upstream` and no source commit: upstream's having that commit is no reason to retire it.
            undoing = Origin(f'Revert "{origin.subject}"', f"This reverts commit {commit}.")
            patch = _incoming(undoing, history.change_of(self.repo, commit, parents[0]))
            return Source(f"commit {commit[:10]}, reversed", [replace(patch, kind="revert", base=commit)])
        patch = _incoming(origin, history.change_of(self.repo, parents[0], commit))
        link = remote.commit_link(self.remote or self.xla.url, commit) or commit
        return Source(f"commit {commit[:10]}", [replace(patch, kind="backport", base=parents[0], upstream=link)])

    def _origin(self, oid: str) -> Origin:
        commit = self.repo.commit(oid)
        date = history.author_date(self.repo, oid)
        return Origin(author=commit.author, address=commit.address, date=date, commit=oid).saying(commit.message)


def _incoming(origin: Origin, change: Change) -> Incoming:
    name = name_from_subject(origin.subject)
    patch = parse_patch(write_mail(origin) + write_diff(change), origin.commit[:10] or name)
    return Incoming(name, origin.subject or NO_REASON, patch=patch)


def _is_from(message: str, url: str) -> bool:
    """Tell whether the number is this project's. XLA's history also holds TensorFlow's and JAX's requests."""
    source = _IMPORTED.search(message)
    if not source:
        return True
    return remote.same_project(source[1], url) if remote.web_page(url) else source[1].endswith("/xla")
