"""Downloads one address. Import it late, since urllib is slow to load."""

import http.client
import urllib.error
import urllib.parse
import urllib.request
from typing import IO

from xlapatch.errors import Unavailable
from xlapatch.system.limits import MIB
from xlapatch.system.remarks import tell
from xlapatch.system.secrets import public

_SECONDS = 60


def download(url: str, into: IO[bytes], hint: str, limit: int | None = None, *, announce: str = "") -> None:
    """Write what `url` serves, or stop soon after `limit` bytes. Raises Unavailable, with `hint`, if that fails.

    `announce` names what is being downloaded, for a remark that gives its size.
    """
    try:
        if "@" in urllib.parse.urlsplit(url).netloc:  # urllib would take the password for a port, and print it.
            raise ValueError("it is given with a user name")
        with urllib.request.urlopen(url, timeout=_SECONDS) as response:
            if announce:
                tell(f"Downloading {announce}: {_size_of(response)}.")
            size = 0
            while data := response.read(MIB):
                size += into.write(data)
                if limit is not None and size > limit:
                    return
            if getattr(response, "length", None):
                raise http.client.HTTPException("the connection closed early")
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        if isinstance(error, urllib.error.HTTPError):
            cause = f"HTTP {error.code}"
        raise Unavailable(f"cannot download {public(url)}: {cause}", hint, network=_is_network_error(error)) from None


def _size_of(response: http.client.HTTPResponse) -> str:
    if length := response.headers.get("Content-Length"):
        return f"{int(length) / 1e6:,.1f} MB"
    return "the server does not tell its size"


def _is_network_error(error: Exception) -> bool:
    """Return True if urllib raised `error` because the network failed, not for a wrong address or a full disk."""
    if isinstance(error, urllib.error.HTTPError):
        return error.code >= 500 or error.code in (408, 429)
    if isinstance(error, urllib.error.URLError):  # Its reason may also be a bad certificate, or a missing local file.
        return isinstance(error.reason, OSError) and not isinstance(error.reason, ValueError | FileNotFoundError)
    broke_off = isinstance(error, ConnectionError | TimeoutError | http.client.HTTPException)
    return broke_off and not isinstance(error, http.client.InvalidURL)
