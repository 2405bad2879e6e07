"""An archive's SHA-256, in the two spellings that Bazel has for it."""

import base64
import hashlib
import re
import tarfile
import tempfile
import zipfile
from collections.abc import Sequence

from xlapatch.errors import BadInput, Unavailable

_HINT = "Download the archive yourself, and pass its SHA-256 as --checksum."


def parse_checksum(text: str) -> bytes:
    """Read 64 hex digits, a line of `sha256sum`, or Bazel's `sha256-BASE64`."""
    if found := re.fullmatch(r"(?:sha256[:=])?([0-9a-f]{64})(\s.*)?", text.strip(), re.IGNORECASE):
        return bytes.fromhex(found[1])
    if found := re.fullmatch(r"sha256-([A-Za-z0-9+/]{43}=)", text.strip()):
        return base64.b64decode(found[1])
    raise BadInput(f"'{text}' is not a SHA-256", "Give the 64 hex digits that sha256sum prints, or sha256-BASE64.")


def spell(digest: bytes, key: str) -> str:
    """Write a checksum as the argument `key` of a rule takes it."""
    return digest.hex() if key == "sha256" else f"sha256-{base64.b64encode(digest).decode()}"


def checksum_of(addresses: Sequence[str]) -> bytes:
    """Download an archive from the first address that serves one, and return its SHA-256."""
    from xlapatch.system.download import download, shown  # Here, since urllib would slow `status`.

    failure = Unavailable("the archive's address cannot be read", _HINT)
    for address in sorted(addresses, key=lambda it: "mirror." in it):  # A mirror gets a new commit late, if ever.
        with tempfile.TemporaryFile() as file:
            try:
                download(address, file, _HINT)
            except Unavailable as error:
                failure = error
                continue
            is_zip = zipfile.is_zipfile(file)
            file.seek(0)
            if is_zip or address.endswith("zst") or tarfile.is_tarfile(file):  # Python cannot open Zstandard.
                file.seek(0)
                return hashlib.file_digest(file, "sha256").digest()
            failure = Unavailable(f"what {shown(address)} serves is not an archive", _HINT)
    raise failure
