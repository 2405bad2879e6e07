"""Reads and writes the compressed patch files that quilt does."""

import bz2
import gzip
import io
import lzma
import os
import subprocess
import tempfile
import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from xlapatch.errors import BadInput
from xlapatch.system import limits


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
SUFFIXES = tuple(suffix for form in _FORMATS for suffix in form.suffixes)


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
