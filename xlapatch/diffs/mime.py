"""Decodes the mails in a patch file, as `git am` does: quoted-printable, base64, attachments and flowed text."""

import email
import email.message
import re
from collections.abc import Callable, Iterator

from xlapatch.errors import BadInput

_HEADER = re.compile(rb"(?:From [^\n]*\n)?(?:[!-9;-~]+:[^\n]*\n(?:[ \t][^\n]*\n)*+)++")
_CONTENT_FIELDS = re.compile(rb"^Content-[\w-]+:[^\n]*\n(?:[ \t][^\n]*\n)*+", re.MULTILINE | re.IGNORECASE)
_DIFF_HEADER = re.compile(rb"^(?:diff --git|\+\+\+) ", re.MULTILINE)
_BARE_EQUALS = re.compile(rb"=(?![0-9A-F]{2}|[ \t]*$)", re.MULTILINE)
_DAMAGED = "Save the mail again, whole, or ask for the patch again."


def decode_mail(mail: bytes, source: str, unpack: Callable[[bytes], bytes]) -> bytes:
    """Return one mail with a plain body, and without the header fields that described its encoding.

    Text that is no encoded mail is returned as it is. `unpack` undoes how an attached file was saved.
    """
    text = mail.replace(b"\r\n", b"\n") if mail.partition(b"\n")[0].endswith(b"\r") else mail
    header = _HEADER.match(text)
    if not header or not _CONTENT_FIELDS.search(header[0]):
        return mail
    try:
        message = email.message_from_bytes(text)
        if not (message.is_multipart() or _encoding(message) in ("quoted-printable", "base64") or _is_flowed(message)):
            return mail
        body = b"".join(_bodies(message, source, unpack))
    except (RecursionError, ValueError, TypeError, LookupError):
        raise BadInput("is a mail whose parts cannot be read", _DAMAGED, source) from None
    charset = b"" if body.isascii() else b"Content-Type: text/plain; charset=UTF-8\n"
    return _CONTENT_FIELDS.sub(b"", header[0]) + charset + b"\n" + body


def _bodies(message: email.message.Message, source: str, unpack: Callable[[bytes], bytes]) -> Iterator[bytes]:
    """Give the mail's text, and each attachment that is a patch. Its HTML twin, pictures and the like are left out."""
    for part in message.walk():
        if part.is_multipart() or part.get_content_type() == "text/html":
            continue
        body = _decoded(part, source)
        is_text = part.get_content_type() == "text/plain" and not part.get_filename()
        if not is_text:
            body = unpack(body)
        if is_text or _DIFF_HEADER.search(body):
            yield body if body.endswith(b"\n") or part is message else body + b"\n"


def _decoded(part: email.message.Message, source: str) -> bytes:
    encoding = _encoding(part)
    del part["Content-Transfer-Encoding"]
    written = _payload(part)
    # Tools that decode a mail often keep its header. Text that is still encoded spells `=` as `=3D`.
    if encoding == "quoted-printable" and b"=3D" not in written and _BARE_EQUALS.search(written):
        encoding = "8bit"
    part["Content-Transfer-Encoding"] = encoding
    known = len(part.defects)
    body = _payload(part)
    if len(part.defects) > known:
        raise BadInput("is a mail whose base64 is damaged or cut off", _DAMAGED, source)
    if encoding == "base64" and part.get_content_maintype() == "text" and body.count(b"\n") == body.count(b"\r\n"):
        body = body.replace(b"\r\n", b"\n") if b"\0" not in body else body  # Mail's own line end is CRLF.
    return _unflowed(body, part) if _is_flowed(part) else body


def _payload(part: email.message.Message) -> bytes:
    payload = part.get_payload(decode=True)
    return payload if isinstance(payload, bytes) else b""


def _encoding(part: email.message.Message) -> str:
    return str(part.get("Content-Transfer-Encoding", "")).strip().lower()


def _is_flowed(part: email.message.Message) -> bool:
    return str(part.get_param("format", "")).lower() == "flowed"


def _unflowed(body: bytes, part: email.message.Message) -> bytes:
    """Undo RFC 3676: a space was put before a line that started with one, and a space ends a line that was broken."""
    joint = b"" if str(part.get_param("delsp", "")).lower() == "yes" else b" "
    lines = (line.removeprefix(b" ") for line in body.removesuffix(b"\n").split(b"\n"))
    return b"".join(
        line[:-1] + joint if line.endswith(b" ") and line not in (b" ", b"-- ") else line + b"\n" for line in lines
    )
