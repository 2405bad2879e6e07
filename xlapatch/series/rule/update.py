"""What a command asks of the project's rule, and what comes of it."""

from dataclasses import dataclass, field

from xlapatch.errors import Problem
from xlapatch.system.transaction import Write

NEW_CHECKSUM = "has the new archive's checksum"
OLD_CHECKSUM = "the checksum is still the old archive's"


@dataclass(frozen=True)
class RuleUpdate:
    writes: dict[str, Write] = field(default_factory=dict)
    """By their paths from the manifest's folder, for the caller's transaction."""
    done: tuple[str, ...] = ()
    """What the writes do, each as a file's name and a phrase."""
    left: tuple[Problem, ...] = ()
    """What the user still has to do."""

    def then(self, later: "RuleUpdate") -> "RuleUpdate":
        return RuleUpdate(self.writes | later.writes, self.done + later.done, self.left + later.left)


@dataclass(frozen=True)
class NewPin:
    """Asks for the rule to pin the base, wherever it stood, and says where the archive's checksum comes from."""

    checksum: str | None = None
    fetch: bool = False
