"""Reads one file's section of a patch: git's extended header or a plain `---`/`+++` pair, then its content."""

import re
from dataclasses import replace

from xlapatch.diffs.binary import read_payload
from xlapatch.diffs.hunks import Cursor, read_hunks
from xlapatch.diffs.model import FileDiff
from xlapatch.diffs.paths import QUOTED, unquote
from xlapatch.system.trees import EXECUTABLE, REGULAR, SYMLINK

_EXTENDED = re.compile(
    rb"(old mode|new mode|deleted file mode|new file mode|rename from|rename to|copy from|copy to"
    rb"|similarity index|dissimilarity index|index) (.*)"
)
_INDEX = re.compile(rb"([0-9a-f]+)\.\.([0-9a-f]+)(?: ([0-7]+))?")
_TIMESTAMP = re.compile(rb"\t.*|(?<! ) +\d{4}-\d\d-\d\d \d\d:\d\d:\d\d.*")
# How `diff -N` dates a file that does not exist, in any time zone.
_EPOCH = re.compile(rb"\s(1970-01-01|1969-12-31) \d\d:\d\d:00(\.0+)? [+-]\d{4}$")
_LONGEST_HEADER = 10_000


def read_file_diff(cursor: Cursor) -> FileDiff:
    if len(cursor.peek()) > _LONGEST_HEADER:
        raise cursor.error("this file header is too long to name a path", "Correct the header.")
    diff = _read_git_header(cursor) if cursor.peek().startswith(b"diff --git ") else _read_plain_header(cursor)
    if cursor.peek().rstrip() == b"GIT binary patch":
        diff = replace(diff, binary=read_payload(cursor))
    elif cursor.peek().startswith(b"Binary files ") and diff.from_git and diff.new_path is None:
        cursor.take()  # A deletion needs no content.
    elif cursor.peek().startswith(b"Binary files "):
        raise cursor.error("a binary change has no content", "Write the patch again with `git diff --binary`.")
    else:
        diff = replace(diff, hunks=read_hunks(cursor, diff.from_git))

    if not diff.path:
        raise cursor.error("this file header names no file", "Correct the `---` and `+++` lines.", diff.line)
    changes_metadata = diff.renames or diff.copies or diff.old_mode != diff.new_mode
    if not (diff.hunks or diff.binary or changes_metadata):
        hint = "Restore its hunks, or delete the header."
        raise cursor.error(f"the section for {diff.path} holds no change", hint, diff.line)
    return diff


def _read_plain_header(cursor: Cursor) -> FileDiff:
    line = cursor.line_number
    return FileDiff(line, _marked_path(cursor.take()), _marked_path(cursor.take()))


def _marked_path(line: bytes) -> str | None:
    """The path on a `---` or `+++` line."""
    text = line[4:].rstrip(b"\r\n")
    # git ends a name that holds a space with a tab, so spaces at the end of any other line are an editor's.
    name = _TIMESTAMP.sub(b"", text.rstrip(b" ")).lstrip(b" ")
    return None if name == b"/dev/null" or _EPOCH.search(text) else unquote(name)


def _read_git_header(cursor: Cursor) -> FileDiff:
    line = cursor.line_number
    names = cursor.take().removeprefix(b"diff --git ").rstrip(b"\r\n")
    fields: dict[bytes, bytes] = {}
    while field := _EXTENDED.match(cursor.peek()):
        fields[field[1]] = field[2].rstrip(b"\r")
        cursor.take()

    def mode(*keys: bytes) -> int | None:
        return next((_mode(cursor, fields[key], line) for key in keys if key in fields), None)

    index = _INDEX.match(fields.get(b"index", b""))
    if index and index[3]:
        fields[b"mode"] = index[3]
    source, target = (fields.get(b"rename " + side) or fields.get(b"copy " + side) for side in (b"from", b"to"))
    if cursor.at_plain_header():
        old_path, new_path = _marked_path(cursor.take()), _marked_path(cursor.take())
    elif paths := _split_names(names, source, target):
        old_path, new_path = paths
    else:
        raise cursor.error("cannot tell which file this header names", "Add `---` and `+++` lines below it.", line)

    return FileDiff(
        line,
        old_path=None if b"new file mode" in fields else old_path,
        new_path=None if b"deleted file mode" in fields else new_path,
        from_git=True,
        renames=b"rename to" in fields,
        copies=b"copy to" in fields,
        old_mode=mode(b"old mode", b"deleted file mode", b"mode"),
        new_mode=mode(b"new mode", b"new file mode", b"mode"),
        old_oid=index[1].decode() if index else "",
        new_oid=index[2].decode() if index else "",
    )


def _split_names(names: bytes, source: bytes | None, target: bytes | None) -> tuple[str, str] | None:
    """The two paths of a `diff --git` line. They may hold spaces, so the split is the one that makes them agree."""
    for space in re.finditer(b" ", names):
        halves = names[: space.start()], names[space.end() :]
        if any(half.startswith(b'"') and not QUOTED.fullmatch(half) for half in halves):
            continue
        old, new = map(unquote, halves)
        bare_old, bare_new = old.partition("/")[2], new.partition("/")[2]
        if source and target:
            agree = (unquote(source), unquote(target)) in ((old, new), (bare_old, bare_new))
        else:
            agree = old == new or "" != bare_old == bare_new
        if agree:
            return old, new
    return None


def _mode(cursor: Cursor, text: bytes, line: int) -> int:
    if text.strip() == b"120000":
        return SYMLINK
    if re.fullmatch(rb"100[0-7]{3}", text.strip()):
        return EXECUTABLE if int(text, 8) & 0o100 else REGULAR
    hint = "A patch can change files and symbolic links, but not submodules or folders."
    raise cursor.error(f"mode {text.decode(errors='replace')} is not a file's", hint, line)
