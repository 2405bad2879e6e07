"""Reads and writes what a patch's prose says of its origin: author, date, subject and commit."""

import contextlib
import email.errors
import email.header
import email.utils
import re
from dataclasses import dataclass
from datetime import datetime

from xlapatch.diffs.model import Patch
from xlapatch.system.text import decode

_NAME_FIELD = "X-Xlapatch-Name"
_LONGEST_SENDER = 300  # The parser of addresses recurses once for each bracket or colon.
_OF_A_DIFF = (
    rb"diff |--- |\+\+\+ |\*\*\* |@@ |Index: |={20}|index \w+\.\.|(?:rename|copy) (?:from|to) "
    rb"|(?:old|new|new file|deleted file) mode |(?:dis)?similarity index |GIT binary patch|Binary files .* differ"
)
_DIFF_LIKE = re.compile(rb"^(?=%s)" % _OF_A_DIFF, re.MULTILINE)
_DIFF_OR_MAIL_LIKE = re.compile(rb"^(?=%s|---\s*$|From .*\d\d:\d\d)" % _OF_A_DIFF, re.MULTILINE)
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
    name: str = ""
    """The patch's name in the manifest that it was exported from."""


def origin_of(patch: Patch) -> Origin:
    """Read the origin of the patch's first message. Prose that is no mail gives a subject and a body alone."""
    prose = _AFTER_MESSAGE.sub("", decode(patch.parts[0].prose, "replace")).replace("\0", "").strip()
    head, _, body = prose.partition("\n\n")
    fields = {key.lower(): value for key, value in re.findall(r"^([\w-]+): +(.*(?:\n[ \t].*)*)", head, re.MULTILINE)}
    if "subject" not in fields:
        subject, _, body = prose.partition("\n")
        return Origin(subject.strip(), body.strip())
    author, address = email.utils.parseaddr(fields.get("from", "")[:_LONGEST_SENDER])
    commit = re.match(r"From ([0-9a-f]{40}) ", head)
    return Origin(
        _SUBJECT_TAG.sub("", _decoded(fields["subject"])),
        body.strip(),
        _decoded(author),
        address,
        _raw_date(fields.get("date", "")),
        commit[1] if commit and commit[1].strip("0") else "",
        fields.get(_NAME_FIELD.lower(), ""),
    )


def write_mail(origin: Origin) -> bytes:
    """Write what `git format-patch` puts above the diff."""
    author = " ".join(origin.author.split())
    fields = {
        "From": email.utils.formataddr((author, origin.address.encode("ascii", "backslashreplace").decode())),
        "Date": _mail_date(origin.date),
        "Subject": "[PATCH] " + _encoded(" ".join(origin.subject.split())),
        _NAME_FIELD: origin.name,
        "Content-Type": "" if origin.body.isascii() else "text/plain; charset=UTF-8",
    }
    head = "".join(f"{key}: {value}\n" for key, value in fields.items() if value)
    body = quoted(origin.body.encode(errors="replace") + b"\n") if origin.body else b""
    return f"From {origin.commit or '0' * 40} Mon Sep 17 00:00:00 2001\n{head}\n".encode() + body + b"---\n"


def quoted(prose: bytes, *, is_mail: bool = False) -> bytes:
    """Put `> ` before each line that git, quilt, patch or Bazel would take for part of a diff or for a mail's edge."""
    return (_DIFF_LIKE if is_mail else _DIFF_OR_MAIL_LIKE).sub(b"> ", prose)


def _encoded(text: str) -> str:
    return text if text.isascii() and "=?" not in text else email.header.Header(text, "utf-8").encode()


def _mail_date(raw: str) -> str:
    with contextlib.suppress(ValueError, OverflowError):
        seconds, zone = raw.split()
        return email.utils.format_datetime(datetime.fromtimestamp(int(seconds), datetime.strptime(zone, "%z").tzinfo))
    return ""


def _decoded(value: str) -> str:
    # With an unknown character set, the encoded words are better than nothing.
    with contextlib.suppress(ValueError, LookupError, email.errors.MessageError):
        value = str(email.header.make_header(email.header.decode_header(value)))
    return " ".join(value.replace("\0", "").split())


def _raw_date(value: str) -> str:
    try:
        date = email.utils.parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        return ""
    return f"{int(date.timestamp())} {date:%z}" if date.tzinfo and date.timestamp() > 0 else ""
