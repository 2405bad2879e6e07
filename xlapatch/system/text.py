"""The one place where bytes become text."""

import webencodings


def decode(data: bytes, errors: str = "surrogateescape") -> str:
    """Read `data` as UTF-8, or as its byte order mark says. By default, a byte that does not fit is kept as it is."""
    return webencodings.decode(data, "utf-8", errors)[0]


def spelt_out(data: bytes) -> str:
    """Read `data` for showing it: a byte that does not fit is written as `\\xff`."""
    return decode(data, "backslashreplace")
