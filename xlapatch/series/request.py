"""What every command is asked. The options that only one command has are that command's own arguments."""

from dataclasses import dataclass
from pathlib import Path

from xlapatch.repo.objects import Repo


@dataclass(frozen=True)
class Request:
    xla: Path
    """The XLA checkout."""
    objects: Repo | None = None
    """A clone to read history from, when the checkout has none of its own."""
    fetch: bool = False
    dry_run: bool = False
    accept_review: bool = False
