"""Replaces an earlier export in a folder, and never a file that holds anything of the user's.

Each patch that is written ends with a stamp, which is a hash of the rest, in the place of git's signature. A file
whose stamp fits is ours, also in another clone, and one that was edited is not. `series` cannot hold a stamp, so it is
ours if it lists such patches and nothing else.

Release 1 wrote no stamps. Its patches are known by their form: they have prose and no signature, each hunk's heading
is a bare name, and each section has whole hashes that fit its hunks. git abbreviates the hashes, signs, and quotes a
whole line as the heading. quilt writes no hashes.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from xlapatch.carry.revisions import Revisions
from xlapatch.diffs.mail import origin_of
from xlapatch.diffs.model import FileDiff
from xlapatch.diffs.place import Misfit, place
from xlapatch.diffs.read import parse_patch, split_messages
from xlapatch.errors import BadInput, Problem, Refused
from xlapatch.manifest.schema import Manifest
from xlapatch.project.export.bazel import SNIPPET_FILE, is_snippet, without_checksum
from xlapatch.project.export.jax import JAX_FILE
from xlapatch.project.export.patches import MBOX_FILE, SERIES_FILE
from xlapatch.system.folder import read_file
from xlapatch.system.lock import locked
from xlapatch.system.text import decode
from xlapatch.system.transaction import Transaction, Write
from xlapatch.system.trees import SYMLINK, File

_STAMP = re.compile(rb"(?:^-- \r?\n|^# )xlapatch export ([0-9a-f]{16})\r?\n\Z", re.MULTILINE)
_PATCH_NAME = re.compile(r"(\d{4,})-([\w.+-]+)\.patch")


def stamped(name: str, data: bytes) -> bytes:
    if name == SERIES_FILE or not data:
        return data
    lead = b"# " if name == SNIPPET_FILE else b"-- \n"
    return data + lead + b"xlapatch export " + _hash(name, data) + b"\n"


def _hash(name: str, data: bytes) -> bytes:
    """Hash a file, but for what git does to its line ends and for the checksum that a snippet asks for."""
    content = without_checksum(data).encode() if name == SNIPPET_FILE else data.replace(b"\r\n", b"\n")
    return hashlib.sha256(content).hexdigest()[:16].encode()


class ExportFolder:
    def __init__(self, folder: Path, manifest: Manifest, revisions: Revisions) -> None:
        self._folder = folder
        self._manifest = manifest
        self._revisions = revisions
        self._made: dict[str, bytes] = {}
        """What the patches that were checked so far give, by hash."""

    def stale(self, files: Mapping[str, bytes]) -> list[str]:
        """Name the files that must be written or deleted. A stamp that is missing does not count."""
        wanted = dict.fromkeys(self._earlier(files)) | dict(files)
        return sorted(name for name, data in wanted.items() if self._unstamped(name) != data)

    def write(self, files: Mapping[str, bytes]) -> None:
        """Write the export and delete what is left of an earlier one, all or nothing."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with locked(self._folder):
            transaction = Transaction(self._folder.resolve())
            transaction.recover()
            earlier = self._earlier(files)
            wanted = dict.fromkeys(earlier) | dict(files)
            in_use = {(self._manifest.folder / it.file).resolve() for it in self._manifest.patches if it.file}
            hint, problems, writes = "Export to another folder, or move that file away.", [], {}
            for name, data in sorted(wanted.items()):
                path, new = self._folder / name, None if data is None else File(stamped(name, data))
                present = read_file(path)
                if path.resolve() in in_use:
                    problems.append(Problem("is not from an earlier export: the manifest uses it", hint, str(path)))
                elif earlier.get(name) or not (present or path.is_dir()):
                    if (present and present.data) != (new and new.data):
                        writes[name] = Write(new)
                elif path.is_dir() or self._unstamped(name) != data:
                    problems.append(Problem("is not from an earlier export, or was edited since", hint, str(path)))
            Refused.raise_for(problems)
            transaction.commit(writes)

    def _unstamped(self, name: str) -> bytes | None:
        file = read_file(self._folder / name)
        return _STAMP.sub(b"", file.data) if file else None

    def _earlier(self, names: Iterable[str]) -> dict[str, bool]:
        """Find the files of an earlier export, and tell of each whether it is still just as it was written."""
        listed = {name: self._is_ours(name) for name in self._listed() if read_file(self._folder / name)}
        found = listed | {SERIES_FILE: True} if any(listed.values()) else {}
        if self._unstamped(SERIES_FILE) == b"":
            found[SERIES_FILE] = True
        others = {MBOX_FILE, SNIPPET_FILE, JAX_FILE, *names} - {SERIES_FILE, *found}
        unstamped = (MBOX_FILE, SNIPPET_FILE)
        return found | {name: True for name in others if self._is_ours(name, may_lack_stamp=name in unstamped)}

    def _listed(self) -> list[str]:
        """Read `series`, if it is nothing but numbered names in their order."""
        names = decode(self._unstamped(SERIES_FILE) or b"", "replace").splitlines()
        numbers = [found and int(found[1]) for found in map(_PATCH_NAME.fullmatch, names)]
        return names if numbers == list(range(1, len(names) + 1)) else []

    def _is_ours(self, name: str, *, may_lack_stamp: bool = True) -> bool:
        file = read_file(self._folder / name)
        if not file or file.mode == SYMLINK:
            return False
        if stamp := _STAMP.search(file.data):
            return stamp[1] == _hash(name, file.data[: stamp.start()])
        if not may_lack_stamp:
            return False
        if name == SNIPPET_FILE:
            return is_snippet(file.data)
        try:
            return (name == MBOX_FILE and not file.data) or self._is_of_release_1(name, file.data)
        except (BadInput, Misfit):
            return False

    def _is_of_release_1(self, name: str, data: bytes) -> bool:
        patch = parse_patch(data, name)
        headings = (hunk.heading.strip() for file in patch.files for hunk in file.hunks)
        has_gits_headings = any(re.search(rb"[ (]", it) and b"operator" not in it for it in headings)
        if patch.signature or patch.leniencies or has_gits_headings or not patch.parts[0].prose.strip():
            return False
        if numbered := _PATCH_NAME.fullmatch(name):
            names = [numbered[2]]
            # With --full-index and --no-signature, git writes the same form. It names the file for the subject.
            words = re.sub(r"[^\w.]+", "-", origin_of(patch).subject).strip("-.")
            is_from_git = data.startswith(b"From ") and b"\n---\ndiff " not in data and words.startswith(numbered[2])
        else:
            names = [origin_of(message).name for message in split_messages(patch)]
            is_from_git = not all(names)
        is_known = {entry.name for entry in self._manifest.patches}.issuperset(names)
        if is_from_git and not is_known:
            return False
        return all(map(self._fits_its_hashes, patch.files))

    def _fits_its_hashes(self, file: FileDiff) -> bool:
        """Tell whether a section has whole hashes, and gives the new one. Without the old file, the form must do."""
        if not file.from_git or not file.hunks:
            return file.from_git
        if len(file.old_oid) != 40 or len(file.new_oid) != 40:
            return False
        old = self._made.get(file.old_oid) or self._revisions.find_blob(file.old_oid) if file.old_path else b""
        if old is None:
            return True
        self._made[file.new_oid] = new = place(old, file.hunks).data
        return File(new).oid == file.new_oid or not file.new_path
