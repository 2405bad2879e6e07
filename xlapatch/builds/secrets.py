"""Finds the credentials in Bazel options, and takes them out of whatever is shown or stored."""

import re
from collections.abc import Iterable, Iterator

HIDDEN = "<hidden>"
_NAMED = re.compile("token|password|passwd|secret|credential|api[-_]?key|access[-_]?key|auth", re.IGNORECASE)
_USER_INFO = re.compile(r"(?<=://)[^/\s]+(?=@)")
_QUERY = re.compile(r"://[^?\s]*\?(\S+)")
_SHORTEST = 6  # A shorter secret is hidden only behind its name. Elsewhere it is more likely some other text.


def _secrets_in(option: str) -> Iterator[tuple[str, str]]:
    """Each secret, with the text that leads up to it."""
    name, _, value = option.partition("=")
    key, has_key, rest = value.partition("=")
    if has_key and (name.endswith("header") or _NAMED.search(key)) and "://" not in key:
        yield f"{key}=", rest
    elif name.endswith("header") or (_NAMED.search(name) and value not in ("true", "false")):
        yield f"{name}=", value
    yield from (("://", found) for found in _USER_INFO.findall(option))
    yield from (("?", found) for found in _QUERY.findall(option))


class Redactor:
    def __init__(self, options: Iterable[str]) -> None:
        swaps = {}
        for lead, secret in (found for option in options for found in _secrets_in(option) if found[1]):
            swaps[lead + secret] = lead + HIDDEN
            # A server's complaint may quote the token without `Bearer`, or the password without the user.
            parts = (secret, re.split(r"[ :]", secret)[-1], *secret.split("'"))
            swaps |= {part: HIDDEN for part in parts if len(part) >= _SHORTEST}
        self._swaps = sorted(swaps.items(), key=lambda swap: -len(swap[0]))

    def __call__(self, text: str) -> str:
        for secret, stand_in in self._swaps:
            text = text.replace(secret, stand_in)
        return _USER_INFO.sub(HIDDEN, text)
