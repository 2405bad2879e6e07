"""Finds the names, headers and targets that a patch uses, and that only a retired or disabled patch has."""

import os
import posixpath
from collections.abc import Iterator

from xlapatch.carry.checks.comparison import Comparison, MissingName, PatchedFile
from xlapatch.carry.checks.lookup import Lookup, mismatches
from xlapatch.carry.verdicts import NameKind
from xlapatch.diffs.lines import texts_of
from xlapatch.source.includes import includes_in
from xlapatch.source.languages import Language, is_build_file
from xlapatch.source.names import source_of
from xlapatch.source.targets import Label, labels_in, target_names


def needs_left_out(file: PatchedFile, comparison: Comparison) -> Iterator[MissingName]:
    for patch, other in comparison.left_out:
        for name in _paths_made_by(other, file, comparison):
            kind = NameKind.LABEL if file.language is Language.STARLARK else NameKind.INCLUDE
            yield MissingName(name, kind, only_in=patch)
        for name in sorted(_names_declared_by(other, file, comparison)):
            yield MissingName(name, only_in=patch)


def _paths_made_by(other: PatchedFile, file: PatchedFile, comparison: Comparison) -> Iterator[bytes]:
    """Find the includes and labels in `file` that name `other`, or a target which it gains, and nothing else."""
    target = comparison.target
    is_missing = other.change.takes_new_path and not target.has(other.path)
    if is_missing and file.language is Language.CPP:
        for include in includes_in(file.added_text):
            if comparison.base.resolve(include, file.path) == other.path:
                yield os.fsencode(include)
    elif file.language is Language.STARLARK and (is_missing or is_build_file(other.path)):
        old, new = texts_of(other.change)
        targets = target_names(new) - target_names(old) - target_names(target.text(other.path))
        missing = {posixpath.join(posixpath.dirname(other.path), name) for name in targets}
        if is_missing:
            missing.add(other.path)
        for text in labels_in(file.added_text):
            label = Label.parse(os.fsdecode(text), posixpath.dirname(file.path))
            if label and not label.repository and label.path in missing:
                yield text


def _names_declared_by(other: PatchedFile, file: PatchedFile, comparison: Comparison) -> set[bytes]:
    """Find the identifiers in `file` that `other` comes to declare, and that mean nothing in the target."""
    origin = comparison.written_as(file)
    is_same_language = other.language is file.language or (other.language.is_like_c and file.language.is_like_c)
    if not origin or not is_same_language:
        return set()
    source, new = comparison.target.source(file.path), comparison.base.source(other.path)
    old = source_of(texts_of(other.change)[0], other.language)
    names = source.uses(file.added).names
    if other.language is not Language.PROTO:  # Most of the names that a proto declares are not in its text.
        names = names & other.added_names
    names = names and names & new.declared_in(other.added)
    names = {name for name in names if len(new.declarations(name)) > len(old.declarations(name))}
    if not names:
        return names
    unseen = comparison.target.unseen_from(file.path, names) - comparison.base.unseen_from(origin.path, names)
    if file.language is Language.CPP:  # A local variable or a member may have namesakes that the file still sees.
        lookups = Lookup(comparison.base, origin.path), Lookup(comparison.target, file.path)
        found = mismatches(source.references(names - unseen, file.added), *lookups)
        unseen |= {
            mismatch.reference.name for mismatch in found if not mismatch.new and mismatch.old.path == other.path
        }
    return unseen
