"""Tells whether a checkout holds the series."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from xlapatch.checkout.place import Checkout
from xlapatch.checkout.reconcile import same_content
from xlapatch.disk.folder import FolderTree
from xlapatch.manifest.selection import Selection


class Holds(StrEnum):
    NOT_APPLIED = "not-applied"
    APPLIED = "applied"
    OUT_OF_DATE = "out-of-date"
    EDITED = "edited"


@dataclass(frozen=True)
class Condition:
    path: str
    head: str | None
    state: Holds
    patches: tuple[str, ...] = ()
    edited: tuple[str, ...] = ()
    out_of_date: bool = False
    """A checkout can be both edited and out of date. `state` then says edited."""


def condition_of(checkout: Checkout, digest_of: Callable[[Selection], str | None]) -> Condition | None:
    """None for a repository with no work tree. `digest_of` gives the digest that the series has today."""
    if checkout.own_folder is None:
        return None
    applied, files = checkout.state.applied, checkout.state.files
    disk, stock = FolderTree(checkout.root), checkout.stock()
    present = {path: disk.get(path) for path in files}
    edited = tuple(path for path, touched in files.items() if not same_content(present[path], touched.patched))
    reset = len(edited) == len(files) > 0 and all(same_content(present[path], stock.get(path)) for path in files)
    if not applied or reset:
        return Condition(str(checkout.root), checkout.head, Holds.NOT_APPLIED)
    moved = any(stock.get(path) not in (touched.stock, touched.patched) for path, touched in files.items())
    stale = moved or digest_of(applied.selection) != applied.digest
    holds = Holds.EDITED if edited else Holds.OUT_OF_DATE if stale else Holds.APPLIED
    return Condition(str(checkout.root), checkout.head, holds, applied.patches, edited, stale)
