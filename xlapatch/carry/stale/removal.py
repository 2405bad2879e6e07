"""Finds the commit at which a name went, and learns from that commit's own edits what replaced the name."""

import posixpath
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from xlapatch.carry.history.commit_range import CommitRange, FileVersion
from xlapatch.carry.history.files import FileHistories
from xlapatch.carry.stale.source import Language, language_of, source_of
from xlapatch.carry.text.renames import Vote, agreed, substitutions

_MOST_FILES_READ = 60
_ENOUGH_USES = 30
_COMPILED = (Language.CPP, Language.PROTO)


class Removal(NamedTuple):
    """The versions of a file just before and just after it lost a name."""

    before: FileVersion
    after: FileVersion


def find_removal(
    commit_range: CommitRange, start: FileVersion, question: tuple[str | bytes, ...], has: Callable[[bytes], bool]
) -> Removal | None:
    """Bisect the versions at one path for where `has` turns false. Return None if it holds for the last one.

    `question` says what `has` asks, so that its answer for each version can be remembered.
    """
    versions = [start, *commit_range.versions_after(start)]

    def holds(index: int) -> bool:
        blob = versions[index].blob
        recall = commit_range.repo.memo.recall
        return blob is not None and recall((*question, blob.oid), lambda: has(commit_range.text(versions[index])))

    low, high = 0, len(versions) - 1
    if not high or holds(high) or not holds(low):
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return Removal(versions[low], versions[high])


def find_last_mention(commit_range: CommitRange, start: FileVersion, name: bytes) -> Removal | None:
    """Find where the code of a file stops mentioning `name`."""
    language = language_of(start.path) or Language.CPP
    return find_removal(
        commit_range, start, ("mentions", name, language.name), lambda text: _mentions(text, name, language)
    )


def follow_declaration(commit_range: CommitRange, start: FileVersion, name: bytes) -> Removal | FileVersion:
    """Follow a declaration from file to file. Return where it was removed, or else the file that has it in the end."""
    while True:
        language = language_of(start.path)
        question = ("exports", name, language.name if language else "")
        removal = find_removal(commit_range, start, question, partial(_exports, name=name, language=language))
        if not removal:
            return start
        heir = _moved_to(commit_range, removal, name)
        if not heir:
            return removal
        start = commit_range.version_at(heir, removal.after.position)


def _moved_to(commit_range: CommitRange, removal: Removal, name: bytes) -> str | None:
    """Find the header, or the input of a generator, to which the same step gave the declaration."""

    def search() -> str | None:
        suffixes = (".h", ".proto", ".td", ".inc") if language_of(removal.before.path) in _COMPILED else ()
        for before, after in changed_with(commit_range, removal, suffixes):
            if declares(commit_range, after, name) and not declares(commit_range, before, name):
                return after.path
        return None

    return commit_range.repo.memo.recall(("declaration moved", *_step_key(commit_range, removal), name), search)


def _mentions(text: bytes, name: bytes, language: Language) -> bool:
    return (language is Language.PROTO or name in text) and name in source_of(text, language).words


def declares(commit_range: CommitRange, version: FileVersion, name: bytes) -> bool:
    return _exports(commit_range.text(version), name, language_of(version.path))


def _exports(text: bytes, name: bytes, language: Language | None) -> bool:
    if not language:
        return name in text  # TableGen, which generates headers.
    return (language is Language.PROTO or name in text) and source_of(text, language).exports(name)


def changed_with(commit_range: CommitRange, removal: Removal, suffixes: tuple[str, ...]) -> Iterator[Removal]:
    """List the other files that the same step changed, those with the likeliest names first."""
    path, position = removal.before.path, removal.after.position
    changes = commit_range.step_to(position).changes
    stem = posixpath.basename(path).partition(".")[0]

    def distance(other: str) -> tuple[bool, bool, int, str]:
        namesake = posixpath.basename(other).partition(".")[0] == stem
        return not namesake, bool(changes[other][0]), -len(posixpath.commonprefix([other, path])), other

    others = sorted((other for other in changes if other != path and other.endswith(suffixes)), key=distance)
    for other in islice(others, _MOST_FILES_READ):
        old, new = changes[other]
        yield Removal(FileVersion(position - 1, other, old), FileVersion(position, other, new))


def learn_replacement(histories: FileHistories, removal: Removal, name: bytes, least: int = 1) -> bytes | None:
    """Return the identifier that the removing commit wrote wherever `name` stood, in at least `least` places."""
    commit_range = histories.commit_range
    language = language_of(removal.before.path) or Language.CPP
    suffixes = Language.CPP.value if language is Language.PROTO else language.value

    def learn() -> bytes | None:
        first = removal
        if not removal.after.blob:  # The file may have been renamed along with the name.
            first = Removal(
                removal.before, histories.at(removal.before.path, removal.after.position, removal.before.position)
            )
        votes: list[bytes | Vote] = []
        for before, after in (first, *changed_with(commit_range, removal, suffixes)):
            if before.blob and after.blob and name in (old := commit_range.text(before)):
                votes += substitutions(old, commit_range.text(after), name)
                if len(votes) >= _ENOUGH_USES:
                    break
        return agreed(votes, least) or _aliased(source_of(commit_range.text(removal.before), language).code, name)

    return commit_range.repo.memo.recall(("replacement", *_step_key(commit_range, removal), name, least), learn)


def _step_key(commit_range: CommitRange, removal: Removal) -> tuple[str, str, str]:
    position = removal.after.position
    return commit_range.commit_at(position - 1), commit_range.commit_at(position), removal.before.path


def _aliased(code: bytes, name: bytes) -> bytes | None:
    """Return the name that `name` merely stands for, as a type alias or as a macro that passes its arguments on."""
    alias = rb"using %b (?:\[\[[^\]]*\]\]\s*|[A-Z_]+\([^()]*\)\s*)?=\s*(\w+);" % name
    macro = rb"#define %b(\([^()]*\))[\s\\]+(\w+)(\([^()]*\))[ \t]*\r?\n" % name
    if match := re.search(alias, code):
        return match[1]
    if (match := re.search(macro, code)) and match[1] == match[3].replace(b"__VA_ARGS__", b"..."):
        return match[2]
    return None
