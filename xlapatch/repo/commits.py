"""Writes commits without a work tree or an index.

A commit is xlapatch's own unless it names a committer, so the same input gives the same hashes for every user.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch.diffs.paths import quote
from xlapatch.errors import Unavailable
from xlapatch.repo.objects import Repo
from xlapatch.repo.process import GitFailed
from xlapatch.system.text import decode
from xlapatch.system.trees import Writes

OWN_NAME = "xlapatch"
OWN_ADDRESS = "xlapatch@invalid"
_SCRATCH_REF = b"refs/xlapatch/scratch"
_TRAILER_LIKE = re.compile(r"^(?:[\w-]+\s*:|\(cherry picked)", re.MULTILINE)


@dataclass(frozen=True)
class Draft:
    message: str
    writes: Writes
    time: int
    author: str = ""
    address: str = ""
    author_date: str = ""
    committer: str = ""
    """A name, an address and a date, as `git var` prints them."""


def user_identity(repo: Repo) -> tuple[str, str, str]:
    """Return the name, the address and the date that `git commit` would give as the author. None is guessed."""
    given = {key: os.environ.get(f"GIT_AUTHOR_{key.upper()}") for key in ("name", "email")}  # `Git` drops these.
    settings = ("user.useConfigOnly=true", *(f"author.{key}={value}" for key, value in given.items() if value))
    try:
        identity = decode(repo.git.run("var", "GIT_AUTHOR_IDENT", settings=settings), "replace")
    except GitFailed:
        hint = "Run `git config --global user.name NAME` and `git config --global user.email ADDRESS`."
        raise Unavailable("git does not know your name and address", hint) from None
    name, address, date = re.split(" <|> ", identity.strip())
    return name, address, date


def with_trailers(repo: Repo, messages: Sequence[tuple[str, str]]) -> list[str]:
    """End each message with its trailer, if it has one. That joins the trailers that are there, so git still sees them.

    git is only asked where the trailers are. Left to add one itself, it would also reformat the others.
    """
    probes = {
        str(index): f"{message}\nXlapatch-Probe: {index}\n"
        for index, (message, trailer) in enumerate(messages)
        if trailer and _TRAILER_LIKE.search(re.split(r"\n\s*\n", message)[-1])
    }
    seen = b""
    if probes:
        import tempfile  # Here, since it would slow `apply`.

        with tempfile.TemporaryDirectory(prefix="xlapatch-messages-") as folder:
            for name, probe in probes.items():
                Path(folder, name).write_bytes(probe.encode(errors="replace"))
            files = (f"{folder}/{name}" for name in probes)
            settings = ("trailer.separators=:", "core.commentChar=#")
            seen = repo.git.run("interpret-trailers", "--parse", "--no-divider", *files, settings=settings)
    joined = set(map(int, re.findall(rb"(?m)^Xlapatch-Probe: (\d+)$", seen)))
    result = []
    for index, (message, trailer) in enumerate(messages):
        gap = "\n" if index in joined else "\n\n"
        result.append(f"{message}{gap}{trailer}".strip() + "\n")
    return result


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
    committer = draft.committer or f"{OWN_NAME} <{OWN_ADDRESS}> {date}"
    yield f"committer {committer}\n".encode(errors="replace")
    yield _data(draft.message.encode(errors="replace"))
    if parent and mark == 1:
        yield f"from {parent}\n".encode()
    for path, file in sorted(draft.writes.items(), key=lambda item: item[1] is not None):
        if file:
            yield b"M %o inline %s\n%s" % (file.mode, quote(path), _data(file.data))
        else:
            yield b"D %s\n" % quote(path)
    yield b"\nget-mark :%d\n" % mark


def _data(data: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(data), data)
