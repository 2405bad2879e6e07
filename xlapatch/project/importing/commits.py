"""Reads the sources that are commits: a backport, a revert, a range, a fork's branch, or a pull request."""

import re
from dataclasses import dataclass, replace

from xlapatch.diffs.mail import Origin, write_mail
from xlapatch.diffs.read import parse_patch
from xlapatch.diffs.write import write_diff
from xlapatch.errors import Unavailable
from xlapatch.manifest.schema import NO_REASON, Xla
from xlapatch.project.importing.found import Found, Incoming, name_from_subject
from xlapatch.project.importing.landed import commit_that_merged, landed_commit
from xlapatch.repo import history, remote
from xlapatch.repo.objects import Repo, check_revision
from xlapatch.system.trees import Change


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
        if not commits:
            return self._landed_as(number, commit_that_merged(repo, tip, upstream))
        link = remote.web_page(self.remote or self.xla.url)
        origin = replace(self._origin(commits[0][0]), commit=tip)
        patch = self._incoming(origin, history.change_of(repo, start, tip))
        patch = replace(patch, base=start, upstream=f"{link}/pull/{number}" if link else None)
        return Found(f"pull request {number}", [patch])

    def _landed(self, number: str, upstream: str | None) -> str | None:
        """Find the commit that says it is the pull request. A fork numbers its own requests, so it has none here."""
        return landed_commit(self.repo, number, upstream, self.xla.url) if upstream and not self.remote else None

    def _landed_as(self, number: str, commit: str) -> Found:
        found = self._single(commit, revert=False)
        return replace(found, what=f"pull request {number}, which landed as {commit[:10]},")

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
        name = name_from_subject(origin.subject)
        patch = parse_patch(write_mail(origin) + write_diff(change), origin.commit[:10] or name)
        return Incoming(patch, name, origin.subject or NO_REASON)
