"""Reads and writes the words above a patch's diff: its author, date and message, as a mail or as plain prose.

A mail is read as `git am` reads it. Its message ends at a line of three dashes, and notes and a diffstat may follow.
A mail cannot hold every message that a commit can, so two headers of our own say how to get the exact one back.
"""

import contextlib
import email.errors
import email.header
import email.utils
import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import quote, unquote

from xlapatch.diffs.model import Patch

_NAME_FIELD = "X-Xlapatch-Name"
_QUOTED_FIELD = "X-Xlapatch-Quoted"
_GAP_FIELD = "X-Xlapatch-Gap"
_BLANK_LINE = "\n\n"
_LONGEST_SENDER = 300  # The parser of addresses recurses once for each bracket or colon.
_OF_A_DIFF = (
    r"diff |--- |\+\+\+ |\*\*\* |@@ |Index: |={20}|index \w+\.\.|(?:rename|copy) (?:from|to) "
    r"|(?:old|new|new file|deleted file) mode |(?:dis)?similarity index |GIT binary patch|(?:Binary f|F)iles .* differ"
    r"|@@+ ?-\d|\*{15}$|\d+(?:,\d+)?[acd]\d+(?:,\d+)?$|Only in .+: "
)
_MISREAD = (
    rf"{_OF_A_DIFF}|---\s*$|From .*\d\d:\d\d|From \S+ +\w{{3}} \w{{3}} +\d| \d+ files changed, "
    r"|(?i:Content-(?:Transfer-Encoding|Type)):"
)
_MISREAD_LINE = re.compile(rf"^(?:{_MISREAD})|\A\s*(?:From|Subject|Date):", re.MULTILINE)
_TO_QUOTE = re.compile(rf"^(?=(?:> )*(?:{_MISREAD}|[ \t]*(?:From|Subject|Date):))", re.MULTILINE)
_SUBJECT_TAG = re.compile(r"(?:\[(?:RFC )?PATCH[^]]*\]\s*)?")
_FIELD = re.compile(rb"^([\w-]+): +(.*(?:\n[ \t].*)*)", re.MULTILINE)
# The headers, and those that `git send-email` puts first in the body when somebody else wrote the patch.
_HEAD = re.compile(rb"\s*(?:[^\r\n].*\n)*(?:\r?\n(?:(?:(?:From|Subject|Date): .*\n)+\r?\n)?)?")
# What follows the message: git's notes and diffstat, or the lines that diff and quilt put above the first file.
_AFTER_MESSAGE = re.compile(rb"^(?:---\s*$|diff -|Index: )|\Z", re.MULTILINE)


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
    gap: str = _BLANK_LINE
    """The white space between the subject and the body."""

    @property
    def message(self) -> str:
        return f"{self.subject}{self.gap}{self.body}".strip()

    def saying(self, message: str) -> "Origin":
        """Return this origin with another message, whose first line is the subject."""
        message = message.strip()
        subject = message.partition("\n")[0].rstrip()
        rest = message.removeprefix(subject)
        body = rest.lstrip()
        return replace(self, subject=subject, body=body, gap=rest.removesuffix(body) or _BLANK_LINE)


class _Prose(NamedTuple):
    """The words above a diff, cut in three. Prose that is no mail has no head, and its subject is in `text`."""

    head: bytes
    text: bytes
    tail: bytes

    @classmethod
    def split(cls, prose: bytes) -> "_Prose":
        end = next(_AFTER_MESSAGE.finditer(prose)).start()
        head = next(_HEAD.finditer(prose, 0, end))[0]
        if not re.search(rb"(?im)^subject: ", head.partition(b"\n\n")[0]):
            head = b""
        return cls(head, prose[len(head) : end], prose[end:])

    @property
    def fields(self) -> dict[str, str]:
        return {key.decode().lower(): value.decode(errors="replace") for key, value in _FIELD.findall(self.head)}

    def decoded(self, errors: str) -> str:
        text = self.text
        if b"\r\n" in self.head:  # Those line ends are the mail's, and no part of its message.
            text = text.replace(b"\r\n", b"\n")
        with contextlib.suppress(LookupError, UnicodeError):
            if charset := re.search(r'charset="?([\w-]+)', self.fields.get("content-type", "")):
                return text.decode(charset[1], errors)
        return text.decode(errors=errors)


def origin_of(patch: Patch) -> Origin:
    """Read the origin of the patch's first message. Prose that is no mail gives a subject and a body alone."""
    return _read(_Prose.split(patch.parts[0].prose))


def _read(prose: _Prose) -> Origin:
    text = prose.decoded("replace").replace("\0", "")
    if not prose.head:
        return Origin().saying(text)
    fields = prose.fields
    if _QUOTED_FIELD.lower() in fields:
        text = _unquoted(text)
    author, address = _sender(fields.get("from", ""))
    commit = b"".join(re.findall(rb"\A\s*From (?!0{40})([0-9a-f]{40}) ", prose.head))
    body = text.strip()
    gap = unquote(fields.get(_GAP_FIELD.lower(), "")) or _BLANK_LINE + text.rstrip().removesuffix(body).lstrip("\r\n")
    return Origin(
        _SUBJECT_TAG.sub("", _decoded(fields["subject"]), 1),
        body,
        author,
        address,
        _raw_date(fields.get("date", "")),
        commit.decode(),
        fields.get(_NAME_FIELD.lower(), ""),
        gap,
    )


def write_mail(origin: Origin) -> bytes:
    """Write what `git format-patch` puts above the diff."""
    fields, text = _as_mail(origin)
    head = "".join(f"{key}: {value}\n" for key, value in fields.items() if value)
    return f"From {origin.commit or '0' * 40} Mon Sep 17 00:00:00 2001\n{head}\n{text}---\n".encode(errors="replace")


def reworded(prose: bytes, origin: Origin) -> bytes:
    """Make `prose` give the author and the message of `origin`, and change no other header, line or note in it."""
    old = _Prose.split(prose)
    if not old.head:
        if not origin.address and not _MISREAD_LINE.search(origin.message):
            plain = _keeping_lines(old, f"{origin.message}\n\n") + old.tail
            if not _Prose.split(plain).head:
                return plain
        return write_mail(origin) + old.tail.removeprefix(b"---\n")

    (old_fields, old_text), (fields, text) = _as_mail(_read(old)), _as_mail(origin)
    if text != old_text:  # The new text is in UTF-8, and quoted as its own header says.
        old_fields[_QUOTED_FIELD] = old.fields.get(_QUOTED_FIELD.lower(), "")
        if text.isascii() or old.decoded("replace") != old.text.decode(errors="replace"):
            old_fields["Content-Type"] = ""
        blank_lines = re.findall(rb"\n(\n*)\Z", old.text)
        old = old._replace(text=_keeping_lines(old, text) + b"".join(blank_lines))
    head = old.head.rstrip() + b"\n"
    for key, value in fields.items():
        if value != old_fields[key]:
            if key == "Subject":
                value = next(_SUBJECT_TAG.finditer(old.fields["subject"]))[0] + value.removeprefix("[PATCH] ")
            head = _with_field(head, key, value)
    return head + b"\n" + old.text + old.tail


def quoted(prose: bytes, *, is_mail: bool = False) -> bytes:
    """Put `> ` before each line that git, quilt, patch or Bazel would take for part of a diff or for a mail's edge."""
    pattern = _OF_A_DIFF if is_mail else _MISREAD
    return re.sub(f"(?m)^(?={pattern})".encode(), b"> ", prose)


def _unquoted(text: str) -> str:
    return re.sub(f"(?m)^> {_TO_QUOTE.pattern[1:]}", "", text)


def _as_mail(origin: Origin) -> tuple[dict[str, str], str]:
    """Return the headers and the text of the mail for `origin`. A header that it does not need is empty."""
    text, gap = "", ""
    if origin.body and re.fullmatch(r"\n\n[ \t]*", origin.gap):
        text = f"{origin.gap[2:]}{origin.body}\n"
    elif origin.body:
        text, gap = f"{origin.body}\n", quote(origin.gap)
    fields = {
        "From": _address_field(origin),
        "Date": _mail_date(origin.date),
        "Subject": f"[PATCH] {_encoded(origin.subject)}",
        _NAME_FIELD: origin.name,
        _GAP_FIELD: gap,
        _QUOTED_FIELD: "",
        "Content-Type": "" if text.isascii() else "text/plain; charset=UTF-8",
    }
    if _MISREAD_LINE.search(text):  # Lines that were quoted already get one more `> `, so that it can be undone.
        fields[_QUOTED_FIELD] = "yes"
        text = _TO_QUOTE.sub("> ", text)
    return fields, text


def _keeping_lines(old: _Prose, text: str) -> bytes:
    """Encode `text`, with the old bytes of each line that has only been through git."""
    lines = zip(old.decoded("replace").split("\n"), old.decoded("surrogateescape").split("\n"), strict=False)
    exact = {shown.rstrip(): line for shown, line in lines if shown.strip()}
    return "\n".join(exact.get(line, line) for line in text.split("\n")).encode(errors="surrogateescape")


def _with_field(head: bytes, key: str, value: str) -> bytes:
    """Replace, add or remove one header. Where it is given twice, the last one counts."""
    line = f"{key}: {value}\n".encode(errors="replace") if value else b""
    found = [field for field in _FIELD.finditer(head) if field[1].decode().lower() == key.lower()]
    if found:
        return head[: found[-1].start()] + line + head[found[-1].end() + 1 :]
    headers, blank_line, in_body = head.partition(b"\n\n")
    return headers.rstrip() + b"\n" + line + blank_line[1:] + in_body


def _sender(field: str) -> tuple[str, str]:
    """Read a name and an address. git allows anything between the angle brackets, such as a bot's `[bot]`."""
    field = field[:_LONGEST_SENDER]
    if found := re.match(r"([^<]*)<([^<>]*)>", field):
        author, address = re.sub(r"\\(.)", r"\1", found[1].strip().removeprefix('"').removesuffix('"')), found[2]
    else:
        author, address = email.utils.parseaddr(field)
    return _decoded(author), address


def _address_field(origin: Origin) -> str:
    if not origin.address:
        return ""
    name = _encoded(origin.author)
    if name == origin.author and re.search(r'[][\\()<>@,:;".]', name):
        name = f'"{email.utils.quote(name)}"'
    return f"{name} <{origin.address}>".lstrip()


def _encoded(text: str) -> str:
    if text.isascii() and text.isprintable() and "=?" not in text:
        return text
    return email.header.Header(text, "utf-8").encode()


def _decoded(value: str) -> str:
    value = re.sub(r"\s*\n\s+", " ", value)
    # With an unknown character set, the encoded words are better than nothing.
    with contextlib.suppress(ValueError, LookupError, email.errors.MessageError):
        value = str(email.header.make_header(email.header.decode_header(value)))
    return value.replace("\0", "").replace("\n", " ").strip()


def _mail_date(raw: str) -> str:
    with contextlib.suppress(ValueError, OverflowError):
        seconds, zone = raw.split()
        return email.utils.format_datetime(datetime.fromtimestamp(int(seconds), datetime.strptime(zone, "%z").tzinfo))
    return ""


def _raw_date(value: str) -> str:
    with contextlib.suppress(ValueError, OverflowError):
        date = email.utils.parsedate_to_datetime(value)
        date = date.replace(tzinfo=date.tzinfo or UTC)  # The zone -0000 is read as none.
        if date.timestamp() > 0:
            return f"{int(date.timestamp())} {date:%z}"
    return ""
