"""Runs every check on a merged patch, and rewrites the stale names whose replacement is known."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from xlapatch.carry.checks.clashes import duplicates, moved_dependencies, still_used, taken_numbers
from xlapatch.carry.checks.comparison import (
    Comparison,
    MissingName,
    PatchedFile,
    PatchedTree,
    patched_files,
    stock_tree,
)
from xlapatch.carry.checks.history import History
from xlapatch.carry.checks.identifiers import (
    changed_references,
    left_out_identifiers,
    stale_identifiers,
    stale_variables,
)
from xlapatch.carry.checks.paths import stale_includes, stale_labels, stale_loads, stale_repositories
from xlapatch.carry.checks.rewrite import replace_identifiers, replace_paths
from xlapatch.carry.target import TargetTree
from xlapatch.carry.verdicts import MergeResult, Method, NameKind, Note, RebuiltPatch, StaleName
from xlapatch.repo.objects import MissingObject
from xlapatch.source.languages import Language
from xlapatch.system.trees import Tree, writes_of

Finding = Note | MissingName
_Checks = Mapping[Language, Sequence[Callable[[PatchedFile, Comparison], Iterator[Finding]]]]

# Includes are mended first, because the identifiers that a file can see depend on them.
_OF_PATHS: _Checks = {Language.CPP: [stale_includes], Language.STARLARK: [stale_labels]}
_OF_NAMES: _Checks = {
    Language.CPP: [left_out_identifiers, stale_identifiers, stale_variables, changed_references],
    Language.STARLARK: [left_out_identifiers, stale_identifiers, stale_loads, stale_repositories],
    Language.PYTHON: [left_out_identifiers, stale_identifiers],
}
_OF_LEFT_OUT: _Checks = {language: [left_out_identifiers] for language in _OF_NAMES}


def check_result(
    written: RebuiltPatch,
    result: MergeResult,
    target_tree: TargetTree,
    base: Tree,
    left_out: Sequence[RebuiltPatch] = (),
    carried: Sequence[RebuiltPatch] = (),
    *,
    may_rewrite: bool = True,
) -> MergeResult:
    """Return `result` with a note for each finding, its stale names, and the known replacements made in its change.

    Of the earlier patches, `left_out` has those that are retired or off, and `carried` those that `target_tree` has.
    `base` is needed only where there is no history. Names are then found, but no commits and no replacements.
    """
    history = repo = None
    is_at_base = base is target_tree.tree.below
    if target_tree.histories:
        history = History(target_tree.histories)
        repo, base = history.repo, history.commits.start_tree
        is_at_base = history.commits.start == history.commits.end
    series = (*(patch for patch in carried if patch.base == written.base), *left_out, written)
    as_written = {path: file for patch in series for path, file in writes_of(patch.rebuilt.change).items()}
    unpatched = PatchedTree(stock_tree(target_tree.tree.below, repo), target_tree.tree.writes)
    comparison = Comparison(
        PatchedTree(stock_tree(base, repo), as_written),
        unpatched,
        unpatched.with_change(result.change),
        {file.path: file for file in patched_files(written.rebuilt.change)},
        [(patch.entry.name, file) for patch in left_out for file in patched_files(patch.rebuilt.change)],
        history,
    )
    for checks in (_OF_PATHS, _OF_LEFT_OUT if is_at_base else _OF_NAMES):
        change, result = result.change, _checked(result, comparison, checks, may_rewrite=may_rewrite)
        if result.change != change:
            comparison = replace(comparison, target=unpatched.with_change(result.change))
    if is_at_base:
        return result
    notes = [*result.notes]
    for check in (duplicates, moved_dependencies, taken_numbers, still_used):
        with contextlib.suppress(MissingObject, RecursionError):
            notes += check(result, comparison)
    return replace(result, notes=tuple(notes))


def _checked(result: MergeResult, comparison: Comparison, checks: _Checks, *, may_rewrite: bool) -> MergeResult:
    notes, stale_names, rewritten = list(result.notes), list(result.stale_names), {}
    for file in patched_files(result.change):
        findings = list(_findings(file, comparison, checks, result))
        missing_names = [finding for finding in findings if isinstance(finding, MissingName)]
        if not may_rewrite:
            missing_names = [replace(missing, replacement=None) for missing in missing_names]
        notes += [Note(Method.STALE_NAME, file.path, _describe(missing)) for missing in missing_names]
        notes += [finding for finding in findings if isinstance(finding, Note)]
        stale_names += [_stale_name(file.path, missing) for missing in missing_names]
        if missing_names and file.change.new:
            new = replace(file.change.new, data=_rewritten(file, missing_names))
            rewritten[file.path] = replace(file.change, new=new)
    change = (rewritten.get(file.new_path, file) for file in result.change)
    effective = tuple(file for file in change if file.old != file.new or file.old_path != file.new_path)
    return replace(
        result,
        change=effective or result.change,  # A patch that the rewrite would empty is still one to read.
        notes=tuple(dict.fromkeys(notes)),
        stale_names=tuple(dict.fromkeys(stale_names)),
    )


def _findings(file: PatchedFile, comparison: Comparison, checks: _Checks, result: MergeResult) -> Iterator[Finding]:
    """Run the checks on one file. Where two find the same name, the first explains it."""
    # A missing header, or one that conflicts, may be what declares or includes the rest.
    lacks_header = any(stale.path == file.path and not stale.replacement for stale in result.stale_names)
    is_partial = lacks_header or result.conflicts
    explained = set()
    for check in checks.get(file.language, ()):
        if not file.added or (is_partial and check is changed_references):
            continue
        with contextlib.suppress(MissingObject, RecursionError):  # A chain of calls or of lists may be any length.
            for finding in check(file, comparison):
                if isinstance(finding, Note):
                    yield finding
                elif (finding.name, finding.lines) not in explained and not (is_partial and finding.declared_in):
                    explained.add((finding.name, finding.lines))
                    yield finding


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
    if missing.only_in:
        return f"{name} comes only from the patch {missing.only_in}, which is left out"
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
