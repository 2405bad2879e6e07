"""What a series is carried from and onto."""

from dataclasses import dataclass, field

from xlapatch.carry.deltas import Deltas
from xlapatch.carry.route import Route
from xlapatch.carry.trails import Trails
from xlapatch.errors import Unavailable
from xlapatch.repo import remote
from xlapatch.repo.objects import Repo
from xlapatch.trees import Tree


@dataclass(frozen=True)
class History:
    """A repository that holds the series' base."""

    repo: Repo
    url: str
    base: str
    _trails: dict[tuple[str, str], Trails] = field(default_factory=dict)
    _deltas: Deltas = field(default_factory=Deltas)

    @classmethod
    def open(cls, repo: Repo, url: str, base: str) -> "History":
        return cls(repo, url, remote.require(repo, url, base, "base"))

    def trails(self, start: str, end: str) -> Trails:
        if (start, end) not in self._trails:
            self._trails[start, end] = Trails(Route(self.repo, start, end), self._deltas)
        return self._trails[start, end]

    def onto(self, commit: str) -> "Ground":
        return Ground(self.repo.tree(self.base), self.repo.tree(commit), self, commit, self.repo)


@dataclass(frozen=True)
class Ground:
    """A source archive has no history: it stands in for its own base, and `commit` is None."""

    base: Tree
    target: Tree
    history: History | None = None
    commit: str | None = None
    """The commit that `target` is."""
    blobs: Repo | None = None
    """Where to look for the content that an `index` line names."""

    @property
    def base_commit(self) -> str | None:
        return self.history.base if self.history else None

    def find_blob(self, abbreviation: str) -> bytes | None:
        return self.blobs.find_blob(abbreviation) if self.blobs else None

    def resolve_base(self, revision: str) -> tuple[str, Tree]:
        """The commit and tree of a patch's own `base`."""
        if not self.history:
            hint = "Pass --objects with a clone of XLA that has it."
            raise Unavailable(f"a patch is written against {revision}, and this folder has no XLA history", hint)
        commit = remote.require(self.history.repo, self.history.url, revision, "base")
        return commit, self.history.repo.tree(commit)

    def trails(self, start: str | None = None) -> Trails | None:
        """From `start`, by default the series' base, to the target."""
        return self.history.trails(start or self.history.base, self.commit) if self.history and self.commit else None
