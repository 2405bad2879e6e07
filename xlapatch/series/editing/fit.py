from collections.abc import Mapping

from xlapatch.series.rewrite import _fitted
from xlapatch.series.rewrite import carry_readable as carry_readable  # SHIM
from xlapatch.system.trees import Change, Overlay, Tree, writes_of

refitted = _fitted  # SHIM


def tree_under(name: str, changes: Mapping[str, Change], base: Tree) -> Overlay:  # SHIM
    tree = Overlay(base)
    for other, change in changes.items():
        if other == name:
            break
        tree.write(writes_of(change))
    return tree
