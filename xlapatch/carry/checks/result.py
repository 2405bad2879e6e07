"""Runs every check on a merged patch, and rewrites the stale names whose replacement is known."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from xlapatch.carry.checks.comparison import (
    Comparison,
    MissingName,
    PatchedFile,
    PatchedTree,
    patched_files,
    stock_tree,
)
from xlapatch.carry.checks.history import History
from xlapatch.carry.checks.identifiers import stale_enumerators, stale_identifiers, stale_variables
from xlapatch.carry.checks.paths import stale_includes, stale_labels, stale_loads
from xlapatch.carry.checks.rewrite import replace_identifiers, replace_paths
from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import MergeResult, Method, NameKind, Note, RebuiltPatch, StaleName
from xlapatch.source.languages import Language
from xlapatch.system.trees import Tree, writes_of

_Search = Callable[[PatchedFile, Comparison], Iterator[MissingName]]
_PATH_SEARCHES: Mapping[Language, Sequence[_Search]] = {
    Language.CPP: [stale_includes],
    Language.STARLARK: [stale_labels],
}
_IDENTIFIER_SEARCHES: Mapping[Language, Sequence[_Search]] = {
    Language.CPP: [stale_identifiers, stale_enumerators, stale_variables],
    Language.STARLARK: [stale_identifiers, stale_loads],
    Language.PYTHON: [stale_identifiers],
}


def check_result(
    written: RebuiltPatch,
    result: MergeResult,
    target_tree: TargetTree,
    base: Tree,
    left_out: Sequence[RebuiltPatch] = (),
    *,
    may_rewrite: bool = True,
) -> MergeResult:
    """Return `result` with a note for each finding, its stale names, and the known replacements made in its change.

    `base` is needed only where there is no history. Names are then found, but no commits and no replacements.
    """
    history = repo = None
    is_at_base = base is target_tree.tree.below
    if target_tree.histories:
        history = History(target_tree.histories)
        repo, base = history.commits.repo, history.commits.start_tree
        is_at_base = history.commits.start == history.commits.end
    if is_at_base:
        return result
    comparison = Comparison(
        PatchedTree(stock_tree(base, repo), writes_of(written.rebuilt.change)),
        PatchedTree(stock_tree(target_tree.tree.below, repo), target_tree.tree.writes | writes_of(result.change)),
        patched_files(written.rebuilt.change),
        frozenset(note.path for note in result.notes if note.method is Method.RENAMED_IDENTIFIERS),
        history,
    )
    # Includes come first, because the identifiers that a file can see depend on them.
    for searches in (_PATH_SEARCHES, _IDENTIFIER_SEARCHES):
        result = _with_stale_names(result, comparison, searches, may_rewrite=may_rewrite)
        writes = target_tree.tree.writes | writes_of(result.change)
        comparison = replace(comparison, target=PatchedTree(comparison.target.stock, writes))
    return result


def _with_stale_names(
    result: MergeResult, comparison: Comparison, searches: Mapping[Language, Sequence[_Search]], *, may_rewrite: bool
) -> MergeResult:
    notes, stale_names, rewritten = list(result.notes), list(result.stale_names), {}
    for file in patched_files(result.change):
        if not file.added:
            continue
        found = [missing for search in searches.get(file.language, ()) for missing in search(file, comparison)]
        if result.conflicts or any(stale.path == file.path and not stale.replacement for stale in result.stale_names):
            # The missing header, or the one that conflicts, may be what includes the rest.
            found = [missing for missing in found if not missing.declared_in]
        if not may_rewrite:
            found = [replace(missing, replacement=None) for missing in found]
        notes += [Note(Method.STALE_NAME, file.path, _describe(missing)) for missing in found]
        stale_names += [_stale_name(file.path, missing) for missing in found]
        if found and file.change.new:
            rewritten[file.path] = replace(file.change, new=replace(file.change.new, data=_rewritten(file, found)))
    change = (rewritten.get(file.new_path, file) for file in result.change)
    effective = tuple(file for file in change if file.old != file.new or file.old_path != file.new_path)
    return replace(
        result,
        change=effective or result.change,  # A patch that the rewrite would empty is still one to read.
        notes=tuple(dict.fromkeys(notes)),
        stale_names=tuple(dict.fromkeys(stale_names)),
    )


def _rewritten(file: PatchedFile, found: Sequence[MissingName]) -> bytes:
    text, paths = file.text, {}
    for missing in found:
        if missing.replacement and missing.kind is NameKind.IDENTIFIER:
            runs = missing.lines or file.added
            text = replace_identifiers(text, file.language, runs, {missing.name: missing.replacement})
        elif missing.replacement:
            paths[missing.name] = missing.replacement
    return replace_paths(text, file.added, paths)


def _stale_name(path: str, missing: MissingName) -> StaleName:
    replacement = os.fsdecode(missing.replacement or b"") or None
    commit = missing.step.commit if missing.step else None
    return StaleName(os.fsdecode(missing.name), missing.kind, path, replacement, commit)


def _describe(missing: MissingName) -> str:
    name, step = os.fsdecode(missing.name), missing.step
    if missing.declared_in:
        return f"{name} is declared in {missing.declared_in}, which this file no longer includes"
    if not step or not step.commit:
        text = f"{name} is not in the target"
    elif step.undoes:
        text = f"{name} needs commit {step.commit[:10]}, which the target lacks"
    else:
        text = f"{name} was removed by {step.commit[:10]}"
    if missing.replacement:
        text += f"; the patch now uses {os.fsdecode(missing.replacement)}"
    return text
