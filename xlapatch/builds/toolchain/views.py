"""Shows a compiler the checkout with or without the series, and changes nothing in it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from xlapatch.diffs.lines import line_edits, lines_of
from xlapatch.system.folder import FolderTree
from xlapatch.system.trees import SYMLINK, File, Writes, parents


@dataclass(frozen=True)
class View:
    root: Path
    _digests: dict[str, str] = field(default_factory=dict)

    def read(self, path: str) -> bytes | None:
        return (self.root / path).read_bytes() if (self.root / path).is_file() else None

    def digest(self, path: str) -> str:
        if path not in self._digests:
            self._digests[path] = "" if (data := self.read(path)) is None else File(data).oid
        return self._digests[path]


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
    return View(root)


def numbered_like(stock: File | None, patched: File | None) -> File | None:
    """`stock`, with each line that `patched` keeps on the line number that it has there."""
    if not (stock and patched and stock.mergeable):
        return stock
    lines, done, result = lines_of(stock.data), 0, list[bytes]()
    for edit in line_edits(stock.data, patched.data):
        result += lines[done : edit.end]
        done, added = edit.end, (edit.new_end - edit.new_start) - (edit.end - edit.start)
        in_macro = bool(result) and result[-1].rstrip().endswith(b"\\")
        if added > 0 and done < len(lines):
            result += [b"\\\n" if in_macro else b"\n"] * added
        elif added < 0 and done < len(lines) and not in_macro:
            result.append(b"#line %d\n" % (edit.new_end + 1))
    return File(b"".join([*result, *lines[done:]]), stock.mode)
