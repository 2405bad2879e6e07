"""Writes commits without a work tree, an index or the user's identity, so the same input gives the same hashes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xlapatch.diffs.paths import quote
from xlapatch.repo.objects import Repo
from xlapatch.system.trees import Writes

OWN_NAME = "xlapatch"
OWN_ADDRESS = "xlapatch@invalid"
_SCRATCH_REF = b"refs/xlapatch/scratch"


@dataclass(frozen=True)
class Draft:
    message: str
    writes: Writes
    time: int
    author: str = ""
    address: str = ""
    author_date: str = ""


def write_commits(repo: Repo, parent: str | None, drafts: Sequence[Draft]) -> list[str]:
    """Store `drafts` one on another, above `parent`, and return their hashes. No ref changes."""
    stream = [chunk for mark, draft in enumerate(drafts, 1) for chunk in _commit(draft, mark, parent)]
    stream.append(b"reset %s\n\ndone\n" % _SCRATCH_REF)
    return repo.git.run("fast-import", "--quiet", "--done", stdin=b"".join(stream)).decode().split()


def _commit(draft: Draft, mark: int, parent: str | None) -> Iterator[bytes]:
    date = f"{draft.time} +0000"
    author, address = (re.sub(r"[<>\n]", "", text) for text in (draft.author or draft.address, draft.address))
    yield b"commit %s\nmark :%d\n" % (_SCRATCH_REF, mark)
    signature = f"{author or OWN_NAME} <{address or OWN_ADDRESS}> {draft.author_date or date}"
    yield f"author {signature}\n".encode(errors="replace")
    yield f"committer {OWN_NAME} <{OWN_ADDRESS}> {date}\n".encode()
    yield _data(draft.message.encode(errors="replace"))
    if parent and mark == 1:
        yield f"from {parent}\n".encode()
    for path, file in sorted(draft.writes.items(), key=lambda item: item[1] is not None):
        yield b"M %o inline %s\n%s" % (file.mode, quote(path), _data(file.data)) if file else b"D %s\n" % quote(path)
    yield b"\nget-mark :%d\n" % mark


def _data(data: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(data), data)
