"""Reads a patch from a URL."""

import http.client
import urllib.error
import urllib.parse
import urllib.request

from xlapatch import limits
from xlapatch.diffs.model import Patch
from xlapatch.diffs.read import parse_patch
from xlapatch.errors import BadInput, Unavailable

_SECONDS = 60


def shown(url: str) -> str:
    """Without the parts that may hold a token."""
    parts = urllib.parse.urlsplit(url)
    return urllib.parse.urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def download(url: str) -> Patch:
    if "@" in urllib.parse.urlsplit(url).netloc:
        raise BadInput(f"{shown(url)} is given with a user name", "Download it yourself, and pipe it to `import -`.")
    try:
        with urllib.request.urlopen(url, timeout=_SECONDS) as response:
            data = response.read(limits.PATCH_BYTES + 1)
            if response.length and len(data) <= limits.PATCH_BYTES:  # What is left could well read as a whole patch.
                raise http.client.HTTPException("the connection closed early")
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = f"HTTP {error.code}" if isinstance(error, urllib.error.HTTPError) else getattr(error, "reason", error)
        hint = "Check the address and the network. For a private one, download it yourself and pipe it to `import -`."
        raise Unavailable(f"cannot download {shown(url)}: {cause}", hint) from None
    return parse_patch(data, shown(url))
