"""Converts files between the work tree's form and the repository's, by having git do it.

What git would commit depends on `core.autocrlf`, `core.fileMode`, `core.symlinks`, and the attributes `text`, `eol`,
`ident`, `working-tree-encoding` and `filter`. So the files go through a scratch index and a scratch object folder, and
the repository's own are not written.
"""

import io
import os
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from xlapatch.repo.objects import Repo
from xlapatch.repo.process import Git
from xlapatch.repo.worktree import index_entries
from xlapatch.system.trees import File, Writes

_SETTINGS = (
    "core.safecrlf=false",
    "core.ignoreStat=false",
    "core.looseCompression=0",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "index.sparse=false",
)


def as_added(repo: Repo, prefix: str, files: Mapping[str, File], before: Writes) -> dict[str, File]:
    """Return the work tree's `files` as `git add` would store them, if the index held `before`."""
    if not files:
        return {}
    with _scratch(repo) as git:
        earlier = {path: file for path in files if (file := before.get(path))}
        for file in earlier.values():
            if b"\r" in file.data:  # git keeps the line ends of a file that was committed with CRLF.
                _store(git, file)
        entries = os.fsencode(index_entries(prefix, earlier))
        git.run("update-index", "--add", "--replace", "-z", "--index-info", stdin=entries, settings=_SETTINGS)
        names = os.fsencode("".join(f"{path}\0" for path in files))
        git.run("update-index", "--add", "--replace", "-z", "--stdin", stdin=names, settings=_SETTINGS)

        added, converted = dict(files), {}
        for entry in os.fsdecode(git.run("ls-files", "--stage", "-z", settings=_SETTINGS)).split("\0")[:-1]:
            fields, _, path = entry.partition("\t")
            mode, oid, _ = fields.split()
            added[path] = File(files[path].data, int(mode, 8))
            if oid != files[path].oid:
                converted[path] = oid
        if converted:
            request = "".join(f"{oid}\n" for oid in converted.values()).encode()
            answers = io.BytesIO(git.run("cat-file", "--batch=%(objectsize)", stdin=request))
            for path in converted:
                added[path] = File(answers.read(int(answers.readline())), added[path].mode)
                answers.readline()
    return added


def as_checked_out(repo: Repo, prefix: str, path: str, file: File) -> bytes:
    """Return the bytes that `git checkout` would write for `file` at `path`."""
    with _scratch(repo) as git:
        _store(git, file)
        return git.run("cat-file", "--filters", "--path", posixpath.join(prefix, path), file.oid, settings=_SETTINGS)


@contextmanager
def _scratch(repo: Repo) -> Iterator[Git]:
    import tempfile  # Here, since only a checkout with edits needs it.

    with tempfile.TemporaryDirectory(prefix="xlapatch-index-") as folder:
        yield Git(repo.folder, {"GIT_INDEX_FILE": str(Path(folder, "index")), "GIT_OBJECT_DIRECTORY": folder})


def _store(git: Git, file: File) -> None:
    git.run("hash-object", "-w", "--no-filters", "--stdin", stdin=file.data, settings=_SETTINGS)
