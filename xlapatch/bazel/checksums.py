"""An archive's checksum, in the spellings that Bazel has for it. A digest's length tells its algorithm."""

import base64
import contextlib
import hashlib
import re
import tempfile
from collections.abc import Iterable

from xlapatch.errors import BadInput, Unavailable

SHA256 = 32
ALGORITHMS = {SHA256: "sha256", 48: "sha384", 64: "sha512"}
_HEX = re.compile(r"(?:sha\d+[:=])?([0-9a-f]+)(?:\s.*)?", re.IGNORECASE)
_HINT = "Download the archive yourself, and pass its checksum as --checksum."


def digest_in(text: str) -> bytes:
    """Read hex digits, a line of `sha256sum`, or Bazel's `sha256-BASE64`. The digest is empty if `text` is none."""
    digest = b""
    with contextlib.suppress(ValueError):
        if found := _HEX.fullmatch(text.strip()):
            digest = bytes.fromhex(found[1])
        elif found := re.fullmatch(r"sha\d+-(\S+)", text.strip()):
            digest = base64.b64decode(found[1], validate=True)
    return digest if len(digest) in ALGORITHMS else b""


def parse_checksum(text: str) -> bytes:
    if digest := digest_in(text):
        return digest
    hint = "Give the 64 hex digits that sha256sum prints, or sha256-BASE64. SHA-384 and SHA-512 will do too."
    raise BadInput(f"'{text}' is not a SHA-256", hint)


def spell(digest: bytes, key: str) -> str:
    """Write a checksum as the argument `key` of a rule takes it."""
    if key == "sha256":
        return digest.hex()
    return f"{ALGORITHMS[len(digest)]}-{base64.b64encode(digest).decode()}"


def checksum_of(addresses: Iterable[str], size: int = SHA256) -> bytes:
    """Download an archive from the first address that serves one, and return its digest of this size."""
    import tarfile  # These would slow `status`.
    import zipfile

    from xlapatch.system.download import download
    from xlapatch.system.secrets import public

    failure = Unavailable("the archive's address cannot be read", _HINT)
    for address in sorted(addresses, key=lambda url: "mirror." in url):  # A mirror gets a new commit late, if ever.
        with tempfile.TemporaryFile() as file:
            try:
                download(address, file, _HINT)
            except Unavailable as error:
                failure = error
                continue
            file.seek(0)
            if address.endswith("zst") or tarfile.is_tarfile(file) or zipfile.is_zipfile(file):  # Python has no zstd.
                file.seek(0)
                return hashlib.file_digest(file, ALGORITHMS[size]).digest()
            failure = Unavailable(f"what {public(address)} serves is not an archive", _HINT)
    raise failure
