"""Reads what a patch's prose says of its origin: author, date, subject and commit."""

import contextlib
import email.errors
import email.header
import email.utils
import re
from dataclasses import dataclass

from xlapatch.diffs.model import Patch

_SUBJECT_TAG = re.compile(r"^\[(RFC )?PATCH[^]]*\]\s*")
# What follows the message: git's diffstat, or the lines that diff and quilt put above the first file.
_AFTER_MESSAGE = re.compile(r"^(---\s*$|diff -|Index: ).*", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Origin:
    subject: str = ""
    body: str = ""
    author: str = ""
    address: str = ""
    date: str = ""
    """In git's raw form: seconds since 1970, and the time zone."""
    commit: str = ""


def origin_of(patch: Patch) -> Origin:
    """The origin of the patch's first message. Prose that is no mail gives a subject and a body alone."""
    prose = _AFTER_MESSAGE.sub("", patch.parts[0].prose.decode(errors="replace")).replace("\0", "").strip()
    head, _, body = prose.partition("\n\n")
    fields = {key.lower(): value for key, value in re.findall(r"^(\w+): +(.*(?:\n[ \t].*)*)", head, re.MULTILINE)}
    if "subject" not in fields:
        subject, _, body = prose.partition("\n")
        return Origin(subject.strip(), body.strip())
    author, address = email.utils.parseaddr(fields.get("from", ""))
    commit = re.match(r"From ([0-9a-f]{40}) ", head)
    return Origin(
        _SUBJECT_TAG.sub("", _decoded(fields["subject"])),
        body.strip(),
        _decoded(author),
        address,
        _raw_date(fields.get("date", "")),
        commit[1] if commit and commit[1].strip("0") else "",
    )


def _decoded(value: str) -> str:
    # With an unknown character set, the encoded words are better than nothing.
    with contextlib.suppress(ValueError, LookupError, email.errors.HeaderParseError):
        value = str(email.header.make_header(email.header.decode_header(value)))
    return " ".join(value.replace("\0", "").split())


def _raw_date(value: str) -> str:
    try:
        date = email.utils.parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        return ""
    return f"{int(date.timestamp())} {date:%z}" if date.tzinfo and date.timestamp() > 0 else ""
