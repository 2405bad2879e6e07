"""What `status` finds. `status --json` prints these types as they are, so their fields may be added to only."""

from dataclasses import dataclass

from xlapatch.carry.verdicts import Verdict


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
class Event:
    commit: CommitInfo
    what: tuple[str, ...]


@dataclass(frozen=True)
class Remark:
    method: str
    path: str
    text: str


@dataclass(frozen=True)
class Conflict:
    path: str
    why: str
    line: int
    function: str
    base: str
    ours: str
    theirs: str


@dataclass(frozen=True)
class PatchStatus:
    name: str
    verdict: Verdict
    commit: str | None
    summary: str
    reason: str
    caveat: str | None = None
    alternative: str | None = None
    files: tuple[str, ...] = ()
    responsible: CommitInfo | None = None
    evidence: tuple[str, ...] = ()
    taken_by: CommitInfo | None = None
    reverted_by: CommitInfo | None = None
    blocked_by: str | None = None
    notes: tuple[Remark, ...] = ()
    conflicts: tuple[Conflict, ...] = ()
    timeline: tuple[Event, ...] = ()
    leniencies: tuple[str, ...] = ()
    diff: str = ""
    """What the patch would become, where it does not apply as written."""


@dataclass(frozen=True)
class Survey:
    base: str
    upstream: str | None
    """None where there is no history, and the patches were tried on the folder itself."""
    patches: tuple[PatchStatus, ...]
    base_date: str | None = None
    upstream_date: str | None = None
    ahead: int = 0
    """First-parent commits that `upstream` has and the base lacks."""
    behind: int = 0
    newest_carrying: CommitInfo | None = None
    """Given conflicts, the last commit on the way to `upstream` that the whole series carries onto."""
    missing: tuple[str, ...] = ()

    @property
    def needs_attention(self) -> bool:
        return any(patch.verdict.needs_attention for patch in self.patches)
