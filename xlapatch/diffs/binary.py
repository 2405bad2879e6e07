"""Decodes and encodes git's binary patches: zlib data in base 85, holding the new content or a delta to it."""

import base64
import string
import struct
import zlib
from collections.abc import Iterable, Iterator

from xlapatch.diffs.model import BinaryPayload
from xlapatch.system import limits

_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()  # A line's first letter gives its length.
_STORED_BLOCK = 0xFFFF


def inflate(lines: Iterable[bytes], size: int) -> bytes | None:
    """Decode the lines of a payload that should hold `size` bytes. Return None if they are damaged."""
    inflater = zlib.decompressobj()
    try:
        chunks = [base64.b85decode(line[1:])[: _LENGTHS.index(line[0]) + 1] for line in lines]
        data = inflater.decompress(b"".join(chunks), size + 1)
    except (ValueError, zlib.error):
        return None
    if len(data) != size or not inflater.eof:
        return None
    return data


def apply_payload(payload: BinaryPayload, old: bytes) -> bytes | None:
    """Return the new content, or None when a delta does not fit `old`."""
    if not payload.is_delta:
        return payload.data
    stream, new = iter(payload.data), bytearray()
    try:
        old_size, new_size = _varint(stream), _varint(stream)
        if old_size != len(old) or new_size > limits.BINARY_FILE_BYTES:
            return None
        for opcode in stream:
            if opcode & 0x80:  # Copy. Each low bit says whether one byte of the offset or the length follows.
                fields = bytearray(7)
                for bit in range(7):
                    if opcode >> bit & 1:
                        fields[bit] = next(stream)
                offset, length = int.from_bytes(fields[:4], "little"), int.from_bytes(fields[4:], "little")
                new += old[offset : offset + (length or 0x10000)]
            else:
                new += bytes([next(stream) for _ in range(opcode)])
            if len(new) > new_size:
                return None
    except StopIteration:
        return None
    if len(new) != new_size:
        return None
    return bytes(new)


def _varint(stream: Iterator[int]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = next(stream)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value


def write_payloads(*payloads: BinaryPayload) -> bytes:
    """Write a payload, and after it the one that undoes it, if that is given."""
    return b"GIT binary patch\n" + b"".join(map(_write_payload, payloads))


def _write_payload(payload: BinaryPayload) -> bytes:
    kind = b"delta" if payload.is_delta else b"literal"
    lines = [b"%s %d" % (kind, len(payload.data))]
    packed = _store(payload.data)
    for start in range(0, len(packed), len(_LENGTHS)):
        chunk = packed[start : start + len(_LENGTHS)]
        lines.append(_LENGTHS[len(chunk) - 1 : len(chunk)] + base64.b85encode(chunk, pad=True))
    return b"\n".join(lines) + b"\n\n"


def _store(data: bytes) -> bytes:
    """Make a zlib stream with no compression, which would differ between builds of zlib."""
    stream = [b"\x78\x01"]
    for start in range(0, len(data) or 1, _STORED_BLOCK):
        block = data[start : start + _STORED_BLOCK]
        stream += struct.pack("<BHH", start + _STORED_BLOCK >= len(data), len(block), len(block) ^ 0xFFFF), block
    return b"".join(stream) + struct.pack(">I", zlib.adler32(data))
