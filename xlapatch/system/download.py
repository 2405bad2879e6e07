"""Downloads one address."""

import http.client
import urllib.error
import urllib.parse
import urllib.request
from typing import IO

from xlapatch.errors import Unavailable, is_network_error
from xlapatch.system.limits import MIB

_SECONDS = 60


def shown(url: str) -> str:
    """Return `url` without the parts that may hold a token."""
    try:
        parts = urllib.parse.urlsplit(url)
    except ValueError:
        return "an address that is not valid"
    return urllib.parse.urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def download(url: str, into: IO[bytes], hint: str, limit: int | None = None) -> None:
    """Write what `url` serves, or stop soon after `limit` bytes. Raises Unavailable, with `hint`, if that fails."""
    try:
        if "@" in urllib.parse.urlsplit(url).netloc:  # urllib would take the password for a port, and print it.
            raise ValueError("it is given with a user name")
        with urllib.request.urlopen(url, timeout=_SECONDS) as response:
            size = 0
            while data := response.read(MIB):
                size += into.write(data)
                if limit is not None and size > limit:
                    return
            if getattr(response, "length", None):
                raise http.client.HTTPException("the connection closed early")
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = f"HTTP {error.code}" if isinstance(error, urllib.error.HTTPError) else getattr(error, "reason", error)
        raise Unavailable(f"cannot download {shown(url)}: {cause}", hint, network=is_network_error(error)) from None
