"""Undoes what compressing, saving, mailing or pasting did to a patch file as a whole.

The bytes of the lines themselves are never decoded, so a source in any encoding survives.
"""

import re

from xlapatch.diffs.compression import decompressed
from xlapatch.diffs.model import Leniency
from xlapatch.errors import BadInput
from xlapatch.system import limits
from xlapatch.system.text import decode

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
    message = "holds no change" if text.strip() else "holds no change: the file is empty"
    return BadInput(message, REGENERATE, f"{source}:1")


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
    from xlapatch.diffs.mime import decode_mail  # Here, since `email` would slow every `apply`.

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

    decoded = b"".join(decode_mail(mail, source, unpack) for mail in split_mails(data))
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
    return b"\n".join(
        line.replace(margin.rstrip(), b"", 1) if line.rstrip(b"\r") == margin.rstrip() else line.removeprefix(margin)
        for line in lines
    )
