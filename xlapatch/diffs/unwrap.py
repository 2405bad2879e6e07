"""Undoes what compressing, saving, mailing or pasting did to a patch file as a whole, and compresses it again.

The bytes of the lines themselves are never decoded, so a source in any encoding survives.
"""

import bz2
import gzip
import io
import lzma
import os
import re
import subprocess
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

from xlapatch.diffs.model import Leniency
from xlapatch.errors import BadInput
from xlapatch.system import limits
from xlapatch.system.text import decode

if TYPE_CHECKING:
    from email.message import Message

MAIL_START = re.compile(rb"^From \S+ +\w{3} \w{3} +\d+ [\d:]+ ", re.MULTILINE)
NO_BREAK_SPACE = "\u00a0".encode()
REGENERATE = "Write the patch again with `git diff --binary` or `git format-patch`."
FROM_THE_SOURCE = "Copy it again from the raw file, and not from a web page, a chat or a formatted mail."
_ENCODED = re.compile(
    rb"\nContent-(?:Transfer-Encoding:\s*(?:quoted|base64)|Type:(?:\s*multipart/|[^:]{0,200}flowed))", re.IGNORECASE
)
_FILE_HEADER = re.compile(rb"^(?:diff --git|\+\+\+) [^\n]*", re.MULTILINE)
_COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]")
_COLOURED_HEADER = re.compile(rb"^\x1b\[[0-9;]*m(?:diff --git|\+\+\+) ", re.MULTILINE)
_SHIFTED_HEADER = re.compile(rb"^([ \t>]++)(?:diff --git|\+\+\+) ", re.MULTILINE)
_MAIL_HEADER = re.compile(rb"(?:From [^\n]*\n)?(?>[!-9;-~]+:[^\n]*\n(?>[ \t][^\n]*\n)*+)++")
_CONTENT_FIELDS = re.compile(rb"^Content-[\w-]+:[^\n]*\n(?>[ \t][^\n]*\n)*+", re.MULTILINE | re.IGNORECASE)
_BARE_EQUALS = re.compile(rb"=(?![0-9A-F]{2}|[ \t]*$)", re.MULTILINE)
_DAMAGED_MAIL = "Save the mail again, whole, or ask for the patch again."
_NOT_A_PATCH = (
    (rb"(?i)<(!doctype html|html)", "it looks like a web page", "Download the raw patch instead."),
    (rb"(?s)\A(PK\x03\x04|7z\xbc\xaf|Rar!|.{257}ustar)", "it is an archive", "Unpack it, and list the patches in it."),
    (rb"\A(\{\\rtf|%PDF)", "it is a formatted document", "Save it as plain text."),
    (rb"\Aversion https://git-lfs", "it is a pointer of Git LFS", "Run `git lfs pull`."),
    (rb"d\0+i\0+f\0+f|@\0+@", "it is UTF-32, or UTF-16 with no byte order mark", "Save it as UTF-8."),
    (rb"(diff|\+\+\+|@@)\xc2\xa0", "it has no-break spaces (U+00A0) in place of spaces", FROM_THE_SOURCE),
    (rb"\\n\+\+\+ ", "its line ends are written as \\n", FROM_THE_SOURCE),
    (rb"\nContent-Transfer-Encoding: *base64", "it is a mail, and no part of it is a patch", REGENERATE),
)


class _Format(NamedTuple):
    """A compression format. One that the standard library lacks is handled by the program called `name`."""

    name: str
    magic: bytes | tuple[bytes, ...]
    suffixes: tuple[str, ...]
    open: Callable[[io.BytesIO], io.BufferedIOBase] | None = None
    compress: Callable[[bytes], bytes] | None = None


_FORMATS = (
    # With no date in it, one patch always gives the same file.
    _Format("gzip", b"\x1f\x8b", (".gz", ".tgz"), gzip.open, partial(gzip.compress, mtime=0)),
    _Format("bzip2", tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)), (".bz2",), bz2.open, bz2.compress),
    _Format("xz", b"\xfd7zXZ\0", (".xz",), lzma.open, lzma.compress),
    _Format("lzma", b"]\0\0", (".lzma",), lzma.open, partial(lzma.compress, format=lzma.FORMAT_ALONE)),
    _Format("zstd", b"\x28\xb5\x2f\xfd", (".zst",)),
    _Format("lzip", b"LZIP\x01", (".lz",)),
)
COMPRESSED_SUFFIXES = tuple(suffix for form in _FORMATS for suffix in form.suffixes)


def unwrap(raw: bytes, source: str, leniencies: set[Leniency]) -> bytes:
    """Return the patch as the diff program wrote it, and add to `leniencies` what had to be forgiven."""
    data = _as_utf8(raw, source, leniencies)
    if _ENCODED.search(b"\n" + data):
        data = _decode_mails(data, source, leniencies)
    if not _FILE_HEADER.search(data) and _COLOURED_HEADER.search(data):
        leniencies.add(Leniency.COLOUR)
        data = _COLOUR.sub(b"", data)
    if b"\r" in data and b"\n" not in data:
        leniencies.add(Leniency.WINDOWS_LINE_ENDS)
        data = data.replace(b"\r", b"\n")
    _check_size(data, source)
    data = _with_unix_line_ends(_unshifted(data, source, leniencies), leniencies)
    if data and not data.endswith(b"\n"):
        leniencies.add(Leniency.NO_FINAL_NEWLINE)
        data += b"\n"
    return data


def split_mails(data: bytes) -> list[bytes]:
    """Split an mbox. Any other text is one piece."""
    starts = sorted({0, *(found.start() for found in MAIL_START.finditer(data))})
    return [data[start:end] for start, end in zip(starts, [*starts[1:], len(data)], strict=True)]


def no_change_in(text: bytes, source: str) -> BadInput:
    """Make the error for a file in which no diff was found, with the cause where that can be told."""
    for pattern, cause, hint in _NOT_A_PATCH:
        if re.search(pattern, text[:20_000]):
            return BadInput(f"is not a patch: {cause}", hint, f"{source}:1")
    message = "holds no change"
    if not text.strip():
        message += ": the file is empty"
    return BadInput(message, REGENERATE, f"{source}:1")


def decompressed(data: bytes, source: str) -> bytes:
    """Return the text of a patch file, which is told to be compressed by its first bytes.

    At most one byte more than the limit on a patch is unpacked. `source` is the file's name, for messages.
    """
    form = _format_of(data)
    if not form:
        return data
    try:
        if form.open:
            return form.open(io.BytesIO(data)).read(limits.PATCH_BYTES + 1)
        return _run(form.name, "-cd", data, source)
    except (OSError, EOFError, zlib.error, lzma.LZMAError):
        message = f"is compressed with {form.name}, but is damaged or cut off"
        raise BadInput(message, "Fetch or write the patch again.", source) from None


def stored_as(path: str | os.PathLike[str], data: bytes) -> bytes:
    """Return a patch as a file of this name must hold it: compressed if the name says so, and otherwise not.

    `data` may be compressed or not. If it suits the name already, it is returned as it is.
    """
    name = os.fspath(path)
    form = next((form for form in _FORMATS if name.endswith(form.suffixes)), None)
    if form == _format_of(data):
        return data
    text = decompressed(data, name)
    if not form:
        return text
    if form.compress:
        return form.compress(text)
    try:
        return _run(form.name, "-c", text, name)
    except OSError:
        hint = "Decompress it, and list it by its new name."
        raise BadInput(f"could not be compressed with {form.name}", hint, name) from None


def _format_of(data: bytes) -> _Format | None:
    return next((form for form in _FORMATS if data.startswith(form.magic)), None)


def _run(program: str, option: str, data: bytes, source: str) -> bytes:
    """Pass `data` through a program, and stop reading past the limit on a patch. Raises OSError if it fails."""
    import tempfile  # Here, since it would slow every `apply`.

    with tempfile.TemporaryFile() as given:
        given.write(data)
        given.seek(0)
        try:
            process = subprocess.Popen(
                [program, option], stdin=given, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
        except OSError:
            message = f"is compressed with {program}, which is not installed"
            raise BadInput(message, f"Install {program}, or decompress the patch.", source) from None
        with process:
            assert process.stdout
            output = process.stdout.read(limits.PATCH_BYTES + 1)
    if process.returncode and len(output) <= limits.PATCH_BYTES:
        raise OSError(f"{program} failed")
    return output


def _check_size(data: bytes, source: str) -> None:
    if len(data) > limits.PATCH_BYTES:
        message = f"is larger than the limit of {limits.PATCH_BYTES // limits.MIB} MiB"
    elif data.count(b"\n") > limits.PATCH_LINES:
        message = f"is longer than the limit of {limits.PATCH_LINES:,} lines"
    else:
        return
    raise BadInput(message, "Split it into several patches.", source)


def _as_utf8(raw: bytes, source: str, leniencies: set[Leniency]) -> bytes:
    _check_size(raw, source)
    data = decompressed(raw, source)
    _check_size(data, source)
    if data and not decode(data[:2]):  # A byte order mark decodes to nothing. It has two bytes in UTF-16.
        leniencies.add(Leniency.UTF16)
        try:
            return decode(data, "strict").encode()
        except UnicodeError:
            raise BadInput("starts as UTF-16, but is not", "Save it as UTF-8.", f"{source}:1") from None
    if data and not decode(data[:3]):
        leniencies.add(Leniency.BYTE_ORDER_MARK)
        return data[3:]
    return data


def _decode_mails(data: bytes, source: str, leniencies: set[Leniency]) -> bytes:
    """Decode each mail of an mbox, as `git am` does: quoted-printable, base64, attachments and flowed text."""
    unpacked = 0

    def unpack(attached: bytes) -> bytes:
        nonlocal unpacked
        if unpacked > limits.PATCH_BYTES:
            return b""  # The whole is over the limit already, and is about to be refused.
        needed: set[Leniency] = set()
        text = _with_unix_line_ends(_as_utf8(attached, source, needed), needed)
        if _FILE_HEADER.search(text):
            leniencies.update(needed)
            unpacked += len(text)
        return text

    decoded = b"".join(_decode_mail(mail, source, unpack) for mail in split_mails(data))
    _check_size(decoded, source)
    return decoded


def _with_unix_line_ends(data: bytes, leniencies: set[Leniency]) -> bytes:
    # A diff of a CRLF source has CRLF in its hunks alone. CRLF in a header means that the patch was converted.
    header = _FILE_HEADER.search(data)
    if header and header[0].endswith(b"\r"):
        leniencies.add(Leniency.WINDOWS_LINE_ENDS)
        return data.replace(b"\r\n", b"\n")
    return data


def _unshifted(data: bytes, source: str, leniencies: set[Leniency]) -> bytes:
    """Take off the indent or the `> ` that stands before every line of a pasted patch."""
    # Pasting often trims the first line alone. Any other header in the first column means that the rest is prose.
    if _FILE_HEADER.search(data, 1) or not (header := _SHIFTED_HEADER.search(data)):
        return data
    if data.startswith(b"diff --git ") and not data.partition(b"\n")[2].startswith(header[1]):
        return data
    margin, lines = header[1], data.split(b"\n")
    shifted = [index for index, line in enumerate(lines) if line.startswith(margin)]
    for index in range(data.count(b"\n", 0, header.start()), shifted[-1]):
        if not lines[index].startswith(margin) and lines[index].strip() != margin.strip():
            message = "the patch is indented or quoted, but this line of it is not"
            raise BadInput(message, "Use the patch as it was first sent.", f"{source}:{index + 1}")
    leniencies.add(Leniency.SHIFTED)
    return re.sub(rb"(?m)^(?:%s(?=\r*$)|%s)" % (margin.rstrip(), margin), b"", data)  # A blank line may be trimmed.


def _decode_mail(mail: bytes, source: str, unpack: Callable[[bytes], bytes]) -> bytes:
    """Return one mail with a plain body, and without the header fields that described its encoding.

    Text that is no encoded mail is returned as it is. `unpack` undoes how an attached file was saved.
    """
    import email  # Here, since it would slow every `apply`.

    text = mail
    if mail.partition(b"\n")[0].endswith(b"\r"):
        text = mail.replace(b"\r\n", b"\n")
    header = _MAIL_HEADER.match(text)
    if not header or not _CONTENT_FIELDS.search(header[0]):
        return mail
    try:
        message = email.message_from_bytes(text)
        if not (message.is_multipart() or _encoding(message) in ("quoted-printable", "base64") or _is_flowed(message)):
            return mail
        body = b"".join(_bodies(message, source, unpack))
    except (RecursionError, ValueError, TypeError, LookupError):
        raise BadInput("is a mail whose parts cannot be read", _DAMAGED_MAIL, source) from None
    fields = _CONTENT_FIELDS.sub(b"", header[0])
    if not body.isascii():
        charset = next(filter(None, message.get_charsets()), "UTF-8")
        fields += f"Content-Type: text/plain; charset={charset}\n".encode(errors="replace")
    return fields + b"\n" + body


def _bodies(message: "Message", source: str, unpack: Callable[[bytes], bytes]) -> Iterator[bytes]:
    """Give the mail's text, and each attachment that is a patch. Its HTML twin, pictures and the like are left out."""
    for part in message.walk():
        if part.is_multipart() or part.get_content_type() == "text/html":
            continue
        body = _decoded(part, source)
        is_text = part.get_content_type() == "text/plain" and not part.get_filename()
        if not is_text:
            body = unpack(body)
        if part is not message:
            body = body.removesuffix(b"\n") + b"\n"
        if is_text or _FILE_HEADER.search(body):
            yield body


def _decoded(part: "Message", source: str) -> bytes:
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
        raise BadInput("is a mail whose base64 is damaged or cut off", _DAMAGED_MAIL, source)
    is_text = part.get_content_maintype() == "text" and b"\0" not in body
    if encoding == "base64" and is_text and body.count(b"\n") == body.count(b"\r\n"):
        body = body.replace(b"\r\n", b"\n")  # Mail's own line end is CRLF.
    if _is_flowed(part):
        return _unflowed(body, part)
    return body


def _payload(part: "Message") -> bytes:
    return cast(bytes, part.get_payload(decode=True))  # It is None only for a multipart.


def _encoding(part: "Message") -> str:
    return str(part.get("Content-Transfer-Encoding", "")).strip().lower()


def _is_flowed(part: "Message") -> bool:
    return str(part.get_param("format", "")).lower() == "flowed"


def _unflowed(body: bytes, part: "Message") -> bytes:
    """Undo RFC 3676: a space was put before a line that started with one, and a space ends a line that was broken."""
    joint = b"" if str(part.get_param("delsp", "")).lower() == "yes" else b" "
    pieces = []
    for stuffed in body.removesuffix(b"\n").split(b"\n"):
        line = stuffed.removeprefix(b" ")
        if line.endswith(b" ") and line not in (b" ", b"-- "):
            pieces.append(line[:-1] + joint)
        else:
            pieces.append(line + b"\n")
    return b"".join(pieces)
