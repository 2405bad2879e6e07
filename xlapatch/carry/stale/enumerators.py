"""Finds each `Enum::kValue` whose enum has lost that value, though another enum still has one of the same name."""

from collections.abc import Iterator

from xlapatch.carry.stale.model import CheckedFile, Comparison, Loss
from xlapatch.carry.stale.removal import find_removal
from xlapatch.carry.stale.snapshot import SourceTree
from xlapatch.carry.stale.source import Language, source_of
from xlapatch.carry.stale.uses import unseen_from, uses_in
from xlapatch.carry.verdicts import NameKind
from xlapatch.repo.objects import MissingObject


def stale_enumerators(file: CheckedFile, comparison: Comparison) -> Iterator[Loss]:
    """Find them. None is rewritten, since the patch may use the other enum's value too."""
    base, target = comparison.base, comparison.target
    for enum, name in sorted(uses_in(target.source(file.path), file.added).qualified):
        if not name.startswith(b"k") or not _enum_lacks(enum, name, file.path, target):
            continue
        origin = comparison.origin(file, name)
        if not origin or unseen_from(file.path, target, {name}):
            continue  # A name that nothing has is found by `identifiers`.
        for header, source in base.visible_from(origin.path):
            if source and name in source.words and name in base.stock.source(header).enums.get(enum, ()):
                yield _explain(enum, name, header, comparison)
                break


def _enum_lacks(enum: bytes, name: bytes, path: str, target: SourceTree) -> bool:
    """Whether the file can see the enum's definition, and nothing that could give `enum::name` a meaning."""
    defined = False
    for _, source in target.visible_from(path):
        if not source:
            return False
        if enum not in source.words:
            continue
        if name in source.enums.get(enum, ()):
            return False
        if enum not in source.enums and source.exports(enum):
            return False  # An alias or a class of the same name.
        defined = defined or enum in source.enums
    return defined and b"%b::%b" % (enum, name) not in target.stock.source(path).code


def _explain(enum: bytes, name: bytes, header: str, comparison: Comparison) -> Loss:
    if not comparison.histories:
        return Loss(name, NameKind.IDENTIFIER)
    commit_range = comparison.histories.commit_range

    def has(text: bytes) -> bool:
        return name in source_of(text, Language.CPP).enums.get(enum, ())

    try:
        removal = find_removal(commit_range, commit_range.version_at(header, 0), ("has enumerator", enum, name), has)
    except MissingObject:
        removal = None
    return Loss(name, NameKind.IDENTIFIER, commit_range.step_to(removal.after.position) if removal else None)
