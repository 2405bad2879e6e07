"""Keeps the project's own rule in step with the manifest, and tells where the two disagree.

The rule is the Bazel file or quilt series that `xla.rule` names. Nothing here writes to disk, and nothing raises for
a rule that is broken: the caller's work goes ahead, and the user is told what is left to do.
"""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from xlapatch.errors import Problem, XlapatchError
from xlapatch.manifest.schema import Manifest
from xlapatch.series.rule.update import NewPin, RuleUpdate

__all__ = ["NewPin", "RuleUpdate", "disagreements", "keep_in_step", "new_patch_file", "project_folder", "still_listed"]

# The modules that read Starlark are imported late, so that a manifest without a rule does not wait for them.


def keep_in_step(
    old: Manifest, new: Manifest, coming: Mapping[Path, bytes] | None = None, pin: NewPin | None = None
) -> RuleUpdate:
    """Plan the edits that do to the rule what turned `old` into `new`. `coming` holds the new patch files."""
    if not new.xla.rule:
        return RuleUpdate()
    from xlapatch.series.rule.edit import edit_rule

    try:
        return edit_rule(old, new, coming or {}, pin)
    except (XlapatchError, OSError) as error:
        problem = _problem(error, new)
        return RuleUpdate(
            left=(Problem(f"{problem.message}, so the rule was not updated", problem.hint, problem.where),)
        )


def disagreements(manifest: Manifest, coming: Mapping[Path, bytes] | None = None) -> list[Problem]:
    """Tell where the rule would build another XLA than the manifest describes."""
    if not manifest.xla.rule:
        return []
    from xlapatch.series.rule.compare import compare, old_checksum
    from xlapatch.series.rule.files import open_rule

    try:
        resolved = {path.resolve(): data for path, data in (coming or {}).items()}
        rule = open_rule(manifest, resolved)
        return compare(manifest, rule, resolved) + old_checksum(rule)
    except (XlapatchError, OSError) as error:
        return [_problem(error, manifest)]


def still_listed(manifest: Manifest, update: RuleUpdate) -> set[Path] | None:
    """Resolve the patch files that the rule lists once `update` is written. Return None if it cannot be read."""
    if not manifest.xla.rule:
        return set()
    from xlapatch.series.rule.files import open_rule

    written = {(manifest.folder / path).resolve(): it.file.data for path, it in update.writes.items() if it.file}
    try:
        return {it.path for it in open_rule(manifest, written).patches}
    except (XlapatchError, OSError):
        return None


def project_folder(manifest: Manifest) -> Path | None:
    """Find the folder that the rule's patches belong to: its Bazel workspace, or its quilt series' own folder."""
    if manifest.xla.rule:
        from xlapatch.series.rule.files import BazelRule, open_rule

        with contextlib.suppress(XlapatchError, OSError):
            rule = open_rule(manifest)
            return (rule.root if isinstance(rule, BazelRule) else rule.folder).resolve()
    return None


def new_patch_file(manifest: Manifest, name: str) -> str:
    """Choose the `file` of a new entry: beside the rule's patches if there are any, and otherwise in `patches/`."""
    folder = None
    if manifest.xla.rule:
        from xlapatch.series.rule.files import open_rule

        with contextlib.suppress(XlapatchError, OSError):
            folder = open_rule(manifest).folder
    return os.path.relpath(folder / f"{name}.patch", manifest.folder.resolve()) if folder else f"patches/{name}.patch"


def _problem(error: XlapatchError | OSError, manifest: Manifest) -> Problem:
    if isinstance(error, XlapatchError):
        return error.problems[0]
    return Problem(
        f"cannot be read: {error.strerror}", "Check its permissions.", str(error.filename or manifest.xla.rule)
    )
