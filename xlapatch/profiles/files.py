"""The files that `source` reads."""

import os
from collections.abc import Collection

from xlapatch.errors import BadInput
from xlapatch.profiles.parse import parse
from xlapatch.profiles.state import State, text_of
from xlapatch.profiles.syntax import Script

FILE_BYTES = 1024 * 1024
_SIBLING = 'For a file beside this one, write source "$(dirname -- "${BASH_SOURCE[0]}")/NAME.env".'


def locate(state: State, words: list[str], where: str) -> str:
    """As in bash, a bare name is looked for on PATH first, and a relative path starts at the current folder."""
    if len(words) != 1:
        raise BadInput(f"`source` needs one file, and got {len(words)} words", "Put quotes around the path.", where)
    folders = [] if "/" in words[0] else text_of(state.get("PATH", where) or ()).split(":")
    for folder in (*folders, ""):
        if os.path.isfile(os.path.join(state.folder, path := os.path.join(folder, words[0]))):
            return path
    raise BadInput(f"there is no file {words[0]} to source", _SIBLING, where)


def load_script(path: str, shown: str, commands: Collection[str], where: str) -> Script:
    try:
        with open(path, "rb") as stream:
            raw = stream.read(FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {shown}: {error.strerror}", "Check the path and its permissions.", where) from None
    if len(raw) > FILE_BYTES:
        raise BadInput("is larger than the limit of 1 MiB", "Check that this is the file that you meant.", shown)
    if raw.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
        hint = "Save it as UTF-8 without one."
        raise BadInput("the profile starts with a byte order mark, which bash cannot read", hint, f"{shown}:1")
    if b"\0" in raw:
        line = raw.count(b"\n", 0, raw.index(b"\0")) + 1
        raise BadInput("the profile holds a NUL byte", "Save it as plain UTF-8 text.", f"{shown}:{line}")
    return parse(os.fsdecode(raw), shown, commands)
