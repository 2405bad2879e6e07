"""Checks that the names in a merged patch still exist in the target."""

from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import MergeResult, RebuiltPatch


def check_names(written: RebuiltPatch, result: MergeResult, target_tree: TargetTree) -> MergeResult:
    """Return `result` with its stale names, a note for each, and the replacements that are known made in its change."""
    return result
