"""git's binary patches: zlib data in base 85, holding the new content or a delta against the old."""

import base64
import re
import string
import struct
import zlib
from collections.abc import Iterator

from xlapatch.diffs.hunks import Cursor
from xlapatch.diffs.model import BinaryPayload
from xlapatch.system import limits

_START = re.compile(rb"(literal|delta) (\d{1,18})\s*$")
_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()  # A line's first letter gives its length.
_STORED_BLOCK = 0xFFFF


def read_payload(cursor: Cursor) -> BinaryPayload:
    """Read from the `GIT binary patch` line on. The second payload, which undoes the first, is not needed."""
    cursor.take()
    payload = _read_one(cursor)
    if _START.match(cursor.peek()):
        _read_one(cursor)
    return payload


def _read_one(cursor: Cursor) -> BinaryPayload:
    damaged = cursor.error("this binary payload is damaged", "Write the patch again with `git diff --binary`.")
    start = _START.match(cursor.peek())
    if not start:
        raise damaged
    size = int(start[2])
    if size > limits.BINARY_FILE_BYTES:
        message = f"this binary file is larger than the limit of {limits.BINARY_FILE_BYTES // limits.MIB} MiB"
        raise cursor.error(message, "Keep it outside the series.")
    cursor.take()
    try:
        chunks = []
        while line := cursor.take().rstrip():
            chunks.append(base64.b85decode(line[1:])[: _LENGTHS.index(line[0]) + 1])
        inflater = zlib.decompressobj()
        data = inflater.decompress(b"".join(chunks), size + 1)
    except (ValueError, zlib.error):
        raise damaged from None
    if len(data) != size or not inflater.eof:
        raise damaged
    return BinaryPayload(start[1] == b"delta", data)


def apply_payload(payload: BinaryPayload, old: bytes) -> bytes | None:
    """The new content, or None when a delta does not fit `old`."""
    if not payload.is_delta:
        return payload.data
    stream, new = iter(payload.data), bytearray()
    try:
        old_size, new_size = _varint(stream), _varint(stream)
        if old_size != len(old) or new_size > limits.BINARY_FILE_BYTES:
            return None
        for opcode in stream:
            if opcode & 0x80:  # Copy. Each low bit says whether one byte of the offset or the length follows.
                fields = bytes([next(stream) if opcode >> bit & 1 else 0 for bit in range(7)])
                offset, length = int.from_bytes(fields[:4], "little"), int.from_bytes(fields[4:], "little")
                new += old[offset : offset + (length or 0x10000)]
            else:
                new += bytes([next(stream) for _ in range(opcode)])
            if len(new) > new_size:
                return None
    except StopIteration:
        return None
    return bytes(new) if len(new) == new_size else None


def _varint(stream: Iterator[int]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = next(stream)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value


def write_payloads(old: bytes, new: bytes) -> bytes:
    return b"GIT binary patch\n" + _write_literal(new) + _write_literal(old)


def write_payload(payload: BinaryPayload) -> bytes:
    return b"GIT binary patch\n" + _write_literal(payload.data, b"delta" if payload.is_delta else b"literal")


def _write_literal(data: bytes, kind: bytes = b"literal") -> bytes:
    packed, lines = _store(data), [b"%s %d" % (kind, len(data))]
    for start in range(0, len(packed), len(_LENGTHS)):
        chunk = packed[start : start + len(_LENGTHS)]
        lines.append(_LENGTHS[len(chunk) - 1 : len(chunk)] + base64.b85encode(chunk, pad=True))
    return b"\n".join(lines) + b"\n\n"


def _store(data: bytes) -> bytes:
    """An uncompressed zlib stream: builds of zlib compress differently, and our output is the same everywhere."""
    stream = [b"\x78\x01"]
    for start in range(0, len(data) or 1, _STORED_BLOCK):
        block = data[start : start + _STORED_BLOCK]
        stream += struct.pack("<BHH", start + _STORED_BLOCK >= len(data), len(block), len(block) ^ 0xFFFF), block
    return b"".join(stream) + struct.pack(">I", zlib.adler32(data))
