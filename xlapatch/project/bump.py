"""SHIM: this class moves to rebase/session.py once nothing else imports it from here."""

from dataclasses import dataclass


@dataclass
class BumpOptions:
    """The options for the end of a pin bump. Any command of the rebase may give them."""

    checksum: str | None = None
    fetch: bool = False
    delete_retired: bool = False
    pr_text: str | None = None
    """The absolute path of the file for the pull request's text."""
