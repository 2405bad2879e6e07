"""Checks that the names in a merged patch still exist in the target, and rewrites those whose replacement is known."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from xlapatch.carry.stale.enumerators import stale_enumerators
from xlapatch.carry.stale.identifiers import stale_identifiers
from xlapatch.carry.stale.includes import stale_includes
from xlapatch.carry.stale.labels import stale_labels, stale_loads
from xlapatch.carry.stale.model import CheckedFile, Comparison, Loss
from xlapatch.carry.stale.rewrite import replace_identifiers, replace_paths
from xlapatch.carry.stale.snapshot import SourceTree
from xlapatch.carry.stale.source import Language, language_of
from xlapatch.carry.stale.variables import stale_variables
from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import MergeResult, Method, NameKind, Note, RebuiltPatch, StaleName
from xlapatch.system import limits
from xlapatch.system.trees import Change, FileChange, Tree, writes_of


def check_names(
    written: RebuiltPatch, result: MergeResult, target_tree: TargetTree, base: Tree | None = None
) -> MergeResult:
    """Return `result` with its stale names, a note for each, and the replacements that are known made in its change.

    `base` is needed only where there is no history. Names are then found, but no commits and no replacements.
    """
    histories = target_tree.histories
    if histories:
        base = histories.commit_range.start_tree if histories.commit_range.start != histories.commit_range.end else None
    if base is None or base is target_tree.tree.below:
        return result

    repo = histories.commit_range.repo if histories else None
    before = SourceTree(base, writes_of(written.rebuilt.change), repo)
    originals = _patched_files(written.rebuilt.change)
    files = {file.path: file for file in _patched_files(result.change)}
    renamed = frozenset(note.path for note in result.notes if note.method is Method.RENAMED_IDENTIFIERS)
    losses: list[tuple[str, Loss]] = []
    # Includes come first, because the identifiers that a file can see depend on them.
    for search in (_stale_paths, _stale_identifiers):
        writes = target_tree.tree.writes | writes_of(result.change) | {path: it.file.new for path, it in files.items()}
        comparison = Comparison(before, SourceTree(target_tree.tree.below, writes, repo), originals, renamed, histories)
        for path, file in files.items():
            found = list(search(file, comparison))
            if result.conflicts or any(at == path and not loss.replacement for at, loss in losses):
                # The missing header, or the one that conflicts, may be what includes the rest.
                found = [loss for loss in found if not loss.declared_in]
            if found:
                losses += [(path, loss) for loss in found]
                files[path] = CheckedFile(_rewritten(file, found))
    if not losses:
        return result

    change = tuple(files[file.new_path].file if file.new_path in files else file for file in result.change)
    effective = tuple(file for file in change if file.old != file.new or file.old_path != file.new_path)
    return replace(
        result,
        change=effective or result.change,  # A patch that the rewrite would empty is still one to read.
        notes=(*result.notes, *dict.fromkeys(Note(Method.STALE_NAME, path, _describe(loss)) for path, loss in losses)),
        stale_names=tuple(dict.fromkeys(_stale_name(path, loss) for path, loss in losses)),
    )


def _patched_files(change: Change) -> list[CheckedFile]:
    texts = (file for file in change if file.new and file.new.mergeable and len(file.new.data) <= limits.SOURCE_BYTES)
    return [CheckedFile(file) for file in texts if language_of(file.new_path)]


def _stale_paths(file: CheckedFile, comparison: Comparison) -> Iterator[Loss]:
    language = language_of(file.path)
    if language is Language.CPP:
        yield from stale_includes(file, comparison)
    elif language is Language.STARLARK:
        yield from stale_labels(file, comparison)


def _stale_identifiers(file: CheckedFile, comparison: Comparison) -> Iterator[Loss]:
    language = language_of(file.path)
    if language and language is not Language.PROTO and file.added:
        yield from stale_identifiers(file, comparison, language)
        if language is Language.CPP:
            yield from stale_enumerators(file, comparison)
            yield from stale_variables(file, comparison)
        elif language is Language.STARLARK:
            yield from stale_loads(file, comparison)


def _rewritten(file: CheckedFile, losses: Sequence[Loss]) -> FileChange:
    assert file.file.new
    text, language = file.text, language_of(file.path) or Language.CPP
    everywhere = {loss.name: loss.replacement for loss in losses if loss.replacement and loss.lines is None}
    if losses[0].kind is not NameKind.IDENTIFIER:
        text = replace_paths(text, file.added, everywhere)
    else:
        text = replace_identifiers(text, language, file.added, everywhere)
        for loss in losses:
            if loss.replacement and loss.lines:
                text = replace_identifiers(text, language, loss.lines, {loss.name: loss.replacement})
    return replace(file.file, new=replace(file.file.new, data=text))


def _stale_name(path: str, loss: Loss) -> StaleName:
    replacement = os.fsdecode(loss.replacement) if loss.replacement else None
    return StaleName(os.fsdecode(loss.name), loss.kind, path, replacement, loss.step.commit if loss.step else None)


def _describe(loss: Loss) -> str:
    name, step = os.fsdecode(loss.name), loss.step
    if loss.declared_in:
        return f"{name} is declared in {loss.declared_in}, which this file no longer includes"
    if step and step.commit and step.undoes:
        text = f"{name} needs commit {step.commit[:10]}, which the target lacks"
    elif step and step.commit:
        text = f"{name} was removed by {step.commit[:10]}"
    else:
        text = f"{name} is not in the target"
    return f"{text}; the patch now uses {os.fsdecode(loss.replacement)}" if loss.replacement else text
