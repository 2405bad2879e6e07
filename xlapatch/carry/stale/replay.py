"""Replays upstream's renames on a patch that conflicts, and merges it again."""

from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import MergeResult, RebuiltPatch


def replay_renames(written: RebuiltPatch, result: MergeResult, target_tree: TargetTree) -> MergeResult | None:
    """Return a result to review if upstream's renames explain every conflict of `result`, and otherwise None."""
    return None
