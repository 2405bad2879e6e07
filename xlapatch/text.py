"""Turns bytes into text."""

import webencodings


def decode(data: bytes) -> str:
    """Decode UTF-8, or the encoding that a byte order mark names. Invalid bytes become surrogates."""
    text: str = webencodings.decode(data, "utf-8", errors="surrogateescape")[0]
    return text
