"""Reads and writes the compressed patch files that quilt does."""

import importlib
import io
import os
import subprocess
import tempfile
import zlib
from typing import NamedTuple

from xlapatch.errors import BadInput
from xlapatch.system import limits


class _Format(NamedTuple):
    name: str
    """The program that reads and writes it."""
    magic: tuple[bytes, ...]
    suffixes: tuple[str, ...]
    module: str = ""
    """The standard module that does so too, if there is one. It is imported only for such a file."""


_FORMATS = (
    _Format("gzip", (b"\x1f\x8b",), (".gz", ".tgz"), "gzip"),
    _Format("bzip2", tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)), (".bz2",), "bz2"),
    _Format("xz", (b"\xfd7zXZ\0",), (".xz",), "lzma"),
    _Format("lzma", (b"]\0\0",), (".lzma",), "lzma"),
    _Format("zstd", (b"\x28\xb5\x2f\xfd",), (".zst",)),
    _Format("lzip", (b"LZIP\x01",), (".lz",)),
)
SUFFIXES = tuple(suffix for it in _FORMATS for suffix in it.suffixes)


def decompressed(data: bytes, source: str) -> bytes:
    """Return the text of a patch file, which is told to be compressed by its first bytes.

    At most one byte more than the limit on a patch is unpacked. `source` is the file's name, for messages.
    """
    form = _format_of(data)
    if not form:
        return data
    text = _unpack_here(form, data) if form.module else _run(form, ["-d"], data, source)
    if text is None:
        message = f"is compressed with {form.name}, but is damaged or cut off"
        raise BadInput(message, "Fetch or write the patch again.", source)
    return text


def stored_as(path: str | os.PathLike[str], data: bytes) -> bytes:
    """Return a patch as a file of this name must hold it: compressed if the name says so, and otherwise not.

    `data` may be compressed or not. If it suits the name already, it is returned as it is.
    """
    name = os.fspath(path)
    form = next((it for it in _FORMATS if name.endswith(it.suffixes)), None)
    if form == _format_of(data):
        return data
    text = decompressed(data, name)
    if not form:
        return text
    if form.module:
        module = importlib.import_module(form.module)
        if form.name == "gzip":
            return bytes(module.compress(text, mtime=0))  # With no date in it, one patch always gives the same file.
        return bytes(module.compress(text, module.FORMAT_ALONE) if form.name == "lzma" else module.compress(text))
    if not (packed := _run(form, [], text, name)):
        raise BadInput(f"could not be compressed with {form.name}", "Decompress it, and list it by its new name.", name)
    return packed


def _format_of(data: bytes) -> _Format | None:
    return next((it for it in _FORMATS if data.startswith(it.magic)), None)


def _unpack_here(form: _Format, data: bytes) -> bytes | None:
    module = importlib.import_module(form.module)
    try:
        with module.open(io.BytesIO(data)) as stream:
            return bytes(stream.read(limits.PATCH_BYTES + 1))
    except (OSError, EOFError, zlib.error, getattr(module, "LZMAError", OSError)):
        return None


def _run(form: _Format, options: list[str], data: bytes, source: str) -> bytes | None:
    """Pass `data` through the format's own program. Return None if that fails."""
    with tempfile.TemporaryFile() as given:
        given.write(data)
        given.seek(0)
        command = [form.name, "-c", *options]
        try:
            process = subprocess.Popen(command, stdin=given, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        except OSError:
            message = f"is compressed with {form.name}, which is not installed"
            raise BadInput(message, f"Install {form.name}, or decompress the patch.", source) from None
        with process:
            output = process.stdout.read(limits.PATCH_BYTES + 1) if process.stdout else b""
    return output if process.returncode == 0 or len(output) > limits.PATCH_BYTES else None
