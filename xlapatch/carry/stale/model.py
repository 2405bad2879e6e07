"""Defines what the searches for stale includes, labels and identifiers are given, and what they return."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from xlapatch.carry.history.files import FileHistories
from xlapatch.carry.stale.snapshot import SourceTree
from xlapatch.carry.stale.source import words_of
from xlapatch.carry.verdicts import NameKind
from xlapatch.diffs.lines import line_edits, lines_of, texts_of
from xlapatch.repo.history import CommitStep
from xlapatch.system.trees import FileChange


@dataclass(frozen=True)
class CheckedFile:
    """A file that a patch edits or makes."""

    file: FileChange

    @property
    def path(self) -> str:
        return self.file.new_path

    @property
    def text(self) -> bytes:
        return texts_of(self.file)[1]

    @cached_property
    def added(self) -> list[range]:
        """The runs of lines that the patch adds, by their indexes in the patched file."""
        edits = line_edits(*texts_of(self.file))
        return [range(edit.new_start, edit.new_end) for edit in edits if edit.new_start < edit.new_end]

    @cached_property
    def added_text(self) -> bytes:
        lines = lines_of(self.text)
        return b"".join(b"".join(lines[run.start : run.stop]) for run in self.added)

    @cached_property
    def added_names(self) -> frozenset[bytes]:
        """The words of the added lines, and the paths and labels that they have in quotes or angle brackets."""
        return words_of(self.added_text).union(re.findall(rb'["<]([^"<>\s]+)(?=[">])', self.added_text))


@dataclass(frozen=True)
class Comparison:
    """One patch, as it was written on the base and as it was merged onto the target."""

    base: SourceTree
    target: SourceTree
    written: Sequence[CheckedFile]
    renamed: frozenset[str]
    """The files in which the merge has already replaced some of the patch's identifiers."""
    histories: FileHistories | None

    def written_as(self, file: CheckedFile) -> CheckedFile | None:
        """Find the file of the patch that `file` is: the one at its path, or else the one of its name."""
        return self._by_path.get(file.path) or self._by_name.get(posixpath.basename(file.path))

    @cached_property
    def _by_path(self) -> dict[str, CheckedFile]:
        return {it.path: it for it in self.written}

    @cached_property
    def _by_name(self) -> dict[str, CheckedFile]:
        return {posixpath.basename(it.path): it for it in reversed(self.written)}

    def origin(self, file: CheckedFile, name: bytes) -> CheckedFile | None:
        """Find the file in which the patch wrote `name`. Upstream may have moved those lines to `file` since."""
        own = self._by_path.get(file.path)
        return own if own and name in own.added_names else self._by_added_name.get(name)

    @cached_property
    def _by_added_name(self) -> dict[bytes, CheckedFile]:
        return {name: it for it in reversed(self.written) for name in it.added_names}


@dataclass(frozen=True)
class Loss:
    """A name that the base has and the target lacks."""

    name: bytes
    kind: NameKind
    step: CommitStep | None = None
    """The step of history at which it went."""
    replacement: bytes | None = None
    declared_in: str | None = None
    """A header of the target that has the name, but which the patched file does not include."""
    lines: Sequence[range] | None = None
    """For a local variable, the added lines in its function. Any other name is stale in all the added lines."""
