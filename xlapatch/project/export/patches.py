"""Makes the files of a quilt series or an mbox.

Every patch has full context: a hunk without it is misplaced by git and Bazel alike.
"""

from collections.abc import Sequence
from dataclasses import replace

from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.diffs.mail import Origin, origin_of, quoted, write_mail
from xlapatch.diffs.write import write_diff
from xlapatch.repo.commits import OWN_ADDRESS, OWN_NAME
from xlapatch.series.rewrite import prose_of

SERIES_FILE = "series"
MBOX_FILE = "series.mbox"


def numbered_patches(outcomes: Sequence[CarriedPatch]) -> dict[str, bytes]:
    """Make a file for each patch that changes something."""
    numbered = enumerate((outcome for outcome in outcomes if outcome.change), 1)
    return {f"{number:04}-{it.entry.name}.patch": _prose(it) + write_diff(it.change) for number, it in numbered}


def quilt_files(outcomes: Sequence[CarriedPatch]) -> dict[str, bytes]:
    """Make the numbered patch files, and then the `series` file that lists them."""
    files = numbered_patches(outcomes)
    return files | {SERIES_FILE: "".join(f"{name}\n" for name in files).encode()}


def _prose(outcome: CarriedPatch) -> bytes:
    prose = prose_of(outcome.written.patch) if outcome.written else b""
    return quoted(prose if prose.strip() else outcome.entry.reason.encode(errors="replace") + b"\n\n", is_mail=True)


def mbox_files(outcomes: Sequence[CarriedPatch]) -> dict[str, bytes]:
    mails = (write_mail(_origin(it)) + write_diff(it.change) + b"\n" for it in outcomes if it.change)
    return {MBOX_FILE: b"".join(mails)}


def _origin(outcome: CarriedPatch) -> Origin:
    """Make a mail's headers. `git am` wants an author and a subject, which default to xlapatch and the reason."""
    origin = origin_of(outcome.written.patch) if outcome.written else Origin()
    origin = origin if origin.address else replace(origin, author=origin.author or OWN_NAME, address=OWN_ADDRESS)
    return replace(origin, subject=origin.subject or outcome.entry.reason, name=outcome.entry.name)
