"""Shows a compiler the checkout with or without the series, and changes nothing in it."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from xlapatch.diffs.lines import line_edits
from xlapatch.source.includes import includes_in
from xlapatch.system.folder import FolderTree
from xlapatch.system.text import lines_of
from xlapatch.system.trees import SYMLINK, File, Writes, parents

TSL = "third_party/tsl/"


@dataclass(frozen=True)
class View:
    root: Path
    checkout: Path
    """The folder that it shows. Unlike `root`, that stays where it is from one command to the next."""
    _digests: dict[str, str] = field(default_factory=dict)

    def read(self, path: str) -> bytes | None:
        if (self.root / path).is_file():
            return (self.root / path).read_bytes()
        return None

    def digest(self, path: str) -> str:
        """Return the hash of a file, or nothing if there is none."""
        if path not in self._digests and (data := self.read(path)) is not None:
            self._digests[path] = File(data).oid
        return self._digests.get(path, "")

    def longest_first(self, paths: Collection[str]) -> list[str]:
        """Order files so that the last core does not start on the slowest. The count of includes predicts the time."""
        return sorted(paths, key=lambda path: (-len(includes_in(self.read(path) or b"")), path))


def make_view(checkout: Path, writes: Writes, root: Path) -> View:
    """`root` gets real folders along the way to each of `writes`, and links to everything else."""
    folders = {"", *(folder for path, file in writes.items() if file for folder in parents(path))}
    folders |= {folder for path in writes for folder in parents(path) if not writes.get(folder)}
    disk = FolderTree(checkout)
    for folder in sorted(folders):
        (root / folder).mkdir()
        if (checkout / folder).is_dir() and not disk.get(folder):
            for name in os.listdir(checkout / folder):
                path = f"{folder}/{name}".removeprefix("/")
                if path not in folders and path not in writes:
                    (root / path).symlink_to(checkout / path)
    for path, file in writes.items():
        if file and file.mode == SYMLINK:
            (root / path).symlink_to(os.fsdecode(file.data))
        elif file:
            (root / path).write_bytes(file.data)
    return View(root, checkout)


def numbered_like(stock: File | None, patched: File | None) -> File | None:
    """`stock`, with each line that `patched` keeps on the line number that it has there."""
    if not (stock and patched and stock.mergeable):
        return stock
    lines = lines_of(stock.data)
    result: list[bytes] = []
    done = 0
    for edit in line_edits(stock.data, patched.data):
        result += lines[done : edit.end]
        done = edit.end
        added = (edit.new_end - edit.new_start) - (edit.end - edit.start)
        if done == len(lines):
            break
        if result and result[-1].rstrip().endswith(b"\\"):  # This is inside a macro.
            result += [b"\\\n"] * added
        elif added >= 0:
            result += [b"\n"] * added
        else:
            result.append(b"#line %d\n" % (edit.new_end + 1))
    return File(b"".join([*result, *lines[done:]]), stock.mode)
