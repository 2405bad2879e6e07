"""Holds the two revisions that a series is carried between, and the repository that has the commits between them."""

from dataclasses import dataclass, field

from xlapatch.carry.history import FileHistories
from xlapatch.errors import Unavailable
from xlapatch.repo import remote
from xlapatch.repo.history import CommitStep
from xlapatch.repo.objects import Repo
from xlapatch.system.secrets import public
from xlapatch.system.trees import Tree


@dataclass(frozen=True)
class CommitInfo:
    commit: str
    subject: str
    author: str
    date: str
    link: str | None
    undone: bool = False
    """True when the revision asked about lacks this commit, and the base has it."""


@dataclass(frozen=True)
class UpstreamHistory:
    """A repository that holds the series' base."""

    repo: Repo
    url: str
    base: str
    _histories: dict[tuple[str, str], FileHistories] = field(default_factory=dict)

    @classmethod
    def open(cls, repo: Repo, url: str, base: str) -> "UpstreamHistory":
        return cls(repo, url, remote.require(repo, url, base, "base"))

    def histories(self, start: str, end: str) -> FileHistories:
        if (start, end) not in self._histories:
            self._histories[start, end] = FileHistories(self.repo, start, end)
        return self._histories[start, end]

    def commit_info(self, oid: str, *, undone: bool = False) -> CommitInfo:
        def read() -> CommitInfo:
            commit = self.repo.commit(oid)
            link = remote.commit_link(self.url, oid)
            return CommitInfo(oid, commit.subject, commit.author, commit.date, link, undone)

        return self.repo.memo.recall(("commit", oid, public(self.url), undone), read)

    def step_info(self, step: CommitStep) -> CommitInfo | None:
        return self.commit_info(step.commit, undone=step.undoes) if step.commit else None

    def onto(self, commit: str) -> "Revisions":
        return Revisions(self.repo.tree(self.base), self.repo.tree(commit), self, commit, self.repo)


@dataclass(frozen=True)
class Revisions:
    """The base and the target. A source archive has no history: it is its own base, and `commit` is None."""

    base: Tree
    target: Tree
    history: UpstreamHistory | None = None
    commit: str | None = None
    """The commit that `target` is."""
    blobs: Repo | None = None
    """Where to look for the content that an `index` line names."""
    asked_of_clone: set[str] = field(default_factory=set)
    """The blobs that have been looked for. One clone may have them and another not."""

    @property
    def base_commit(self) -> str | None:
        return self.history.base if self.history else None

    def find_blob(self, abbreviation: str) -> bytes | None:
        self.asked_of_clone.add(abbreviation)
        return self.blobs.find_blob(abbreviation) if self.blobs else None

    def resolve_base(self, revision: str) -> tuple[str, Tree]:
        """Find the commit and tree of a patch's own `base`."""
        if not self.history:
            hint = "Pass --objects with a clone of XLA that has it."
            raise Unavailable(f"a patch is written against {revision}, and this folder has no XLA history", hint)
        commit = remote.require(self.history.repo, self.history.url, revision, "base")
        return commit, self.history.repo.tree(commit)

    def histories(self, start: str | None = None) -> FileHistories | None:
        """Return the files' histories from `start`, by default the series' base, to the target."""
        if not self.history or not self.commit:
            return None
        return self.history.histories(start or self.history.base, self.commit)
