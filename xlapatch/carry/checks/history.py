"""Finds the commit at which a name went, and learns from that commit's own edits what replaced the name."""

import contextlib
import posixpath
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from xlapatch.carry.checks.renames import Vote, agreed, aliased, is_converted_macro, is_renamed, substitutions
from xlapatch.carry.history import FileHistories, FileVersion
from xlapatch.repo.history import CommitStep, first_true
from xlapatch.repo.objects import MissingObject
from xlapatch.source.languages import GENERATORS, HEADERS, SUFFIXES, Language
from xlapatch.source.names import Source, source_of

_MOST_FILES_READ = 60
_ENOUGH_USES = 30


class Removal(NamedTuple):
    """The versions of a file just before and just after the step at which it lost a name."""

    before: FileVersion
    after: FileVersion
    step: CommitStep


class History:
    """Answers questions about the commits from the base to the target. Any may raise MissingObject."""

    def __init__(self, histories: FileHistories) -> None:
        self._histories = histories
        self.commits = histories
        self.text = self.commits.text
        self._recall = self.commits.repo.memo.recall

    def source(self, version: FileVersion) -> Source:
        return source_of(self.text(version), Language.of(version.path))

    def at_base(self, path: str) -> FileVersion:
        return self.commits.version_at(path, 0)

    def path_in_target(self, path: str) -> str | None:
        """Tell where a file of the base is in the target, if that is certain."""
        last = self._histories.at(path, len(self.commits.steps))
        if last.blob and last.sure:
            return last.path
        return None

    def follow_file(self, path: str) -> tuple[CommitStep | None, str | None]:
        """Return the step at which `path` was last deleted, and the file's path in the target if that is certain."""
        step = next(map(self.commits.step_to, reversed(self.commits.positions.get(path, []))), None)
        try:
            return step, self.path_in_target(path)
        except MissingObject:
            return step, None

    def find_removal(self, start: FileVersion, question: Hashable, has: Callable[[Source], bool]) -> Removal | None:
        """Look for where `has` turns false among the versions at one path."""
        return self._bisect([start, *self.commits.versions_after(start)], question, has)

    def find_removal_from(self, path: str, question: Hashable, has: Callable[[Source], bool]) -> Removal | None:
        """Look for where `has` turns false for a file of the base, wherever it moves. Return None if it is unknown."""
        with contextlib.suppress(MissingObject):
            return self._bisect(self._histories.of(path), question, has)
        return None

    def _bisect(
        self, versions: Sequence[FileVersion], question: Hashable, has: Callable[[Source], bool]
    ) -> Removal | None:
        """Bisect some versions of a file for where `has` turns false. Return None if it holds for the last one.

        `question` says what `has` asks, so that its answer for each version can be remembered.
        """

        def lacks(version: FileVersion) -> bool:
            key = (question, Language.of(version.path).name, version.oid)
            return not version.blob or not self._recall(key, lambda: has(self.source(version)))

        if len(versions) == 1 or not lacks(versions[-1]) or lacks(versions[0]):
            return None
        first = first_true(versions, lacks)
        return Removal(versions[first - 1], versions[first], self.commits.step_to(versions[first].position))

    def find_last_mention(self, start: FileVersion, name: bytes) -> Removal | None:
        """Find where the code of a file stops mentioning `name`."""
        return self.find_removal(start, ("mentions", name), lambda source: source.mentions(name))

    def follow_declaration(self, start: FileVersion, name: bytes) -> Removal | FileVersion:
        """Follow a declaration from file to file. Return where it was removed, or the file that has it in the end."""
        while removal := self.find_removal(start, ("exports", name), lambda source: _exports(source, name)):
            new_path = self._declaration_moved_to(removal, name)
            if not new_path:
                return removal
            start = self.commits.version_at(new_path, removal.after.position)
        return start

    def declares(self, version: FileVersion, name: bytes) -> bool:
        return _exports(self.source(version), name)

    def _declaration_moved_to(self, removal: Removal, name: bytes) -> str | None:
        """Find the header, or the input of a generator, to which the same step gave the declaration."""

        def search() -> str | None:
            for before, after in self.changed_with(removal, (*HEADERS, *GENERATORS)):
                if self.declares(after, name) and not self.declares(before, name):
                    return after.path
            return None

        if not Language.of(removal.before.path).is_like_c:
            return None
        return self._recall(("declaration moved", self._key(removal), name), search)

    def changed_with(self, removal: Removal, suffixes: tuple[str, ...]) -> Iterator[tuple[FileVersion, FileVersion]]:
        """List the other files that the same step changed, those with the likeliest names first."""
        path, position, changes = removal.before.path, removal.after.position, removal.step.changes
        stem = posixpath.basename(path).partition(".")[0]

        def distance(other: str) -> tuple[bool, bool, int, str]:
            namesake = posixpath.basename(other).partition(".")[0] == stem
            return not namesake, bool(changes[other][0]), -len(posixpath.commonprefix([other, path])), other

        others = sorted((other for other in changes if other != path and other.endswith(suffixes)), key=distance)
        for other in islice(others, _MOST_FILES_READ):
            old, new = changes[other]
            yield FileVersion(position - 1, other, old), FileVersion(position, other, new)

    def replacement(self, removal: Removal, name: bytes) -> bytes | None:
        """Return the new name of the very thing that `name` was, if the removing commit shows one."""
        return self._recall(("replacement", self._key(removal), name), lambda: self._learn(removal, name))

    def _learn(self, removal: Removal, name: bytes) -> bytes | None:
        declarer, votes = self.source(removal.before), self.votes(removal, name)
        new = agreed(votes)
        if new and (is_converted_macro(name, new, votes) or self._is_same_thing(removal, name, new)):
            return new
        return aliased(declarer.code, name)

    def _is_same_thing(self, removal: Removal, name: bytes, new: bytes) -> bool:
        """Look for the renamed declaration, which may have moved too. In a backport, `new` may have been an alias."""
        declarer = self.source(removal.before)
        if is_renamed(declarer, declarer, self.source(self._after(removal)), name, new):
            return True
        for before, after in (removal[:2], *self.changed_with(removal, HEADERS)):
            if new not in self.text(after):
                continue
            old = self.source(before)
            if aliased(old.code, new) == name or is_renamed(declarer, old, self.source(after), name, new):
                return True
        return False

    def _after(self, removal: Removal) -> FileVersion:
        """Return the file after the step, which may have renamed it along with the name."""
        if removal.after.blob:
            return removal.after
        return self._histories.at(removal.before.path, removal.after.position, removal.before.position)

    def votes(self, removal: Removal, name: bytes) -> list[bytes | Vote]:
        """List what the removing commit did to each use of `name`."""
        before, after = removal.before, self._after(removal)
        language = Language.of(before.path)
        if language is Language.PROTO:
            language = Language.CPP
        votes: list[bytes | Vote] = []
        for old, new in ((before, after), *self.changed_with(removal, SUFFIXES.get(language, ()))):
            if new.blob and name in self.text(old):
                votes += substitutions(self.text(old), self.text(new), name)
            if len(votes) >= _ENOUGH_USES:
                break
        return votes

    def _key(self, removal: Removal) -> tuple[str, str, str]:
        position = removal.after.position
        return self.commits.commit_at(position - 1), self.commits.commit_at(position), removal.before.path


def try_removal(
    history: History | None, path: str, question: Hashable, has: Callable[[Source], bool]
) -> Removal | None:
    """Find where `has` turns false for a file of the base. Return None too if the history is not at hand."""
    if history:
        return history.find_removal_from(path, question, has)
    return None


def step_of(removal: Removal | None) -> CommitStep | None:
    if removal:
        return removal.step
    return None


def _exports(source: Source, name: bytes) -> bool:
    if source.language is Language.TEXT:
        return name in source.data  # TableGen, which generates headers.
    return source.exports(name)
