"""Works out what to write so that the work tree holds a new series, and still holds the user's own edits."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlapatch.carry.merge import merge
from xlapatch.checkout.contents import Presence, are_mergeable, as_stored, on_stock, presence, same_content
from xlapatch.checkout.open import Checkout
from xlapatch.checkout.state import Touched
from xlapatch.errors import Problem
from xlapatch.repo import worktree
from xlapatch.system.folder import FolderTree
from xlapatch.system.trees import SYMLINK, File, Overlay, Writes, obstacle


@dataclass(frozen=True)
class CheckoutPlan:
    writes: dict[str, File | None] = field(default_factory=dict)
    permissions: dict[str, int | None] = field(default_factory=dict)
    files: dict[str, Touched] = field(default_factory=dict)
    """The state to record."""
    edited: list[str] = field(default_factory=list)
    """Files that will hold edits of the user's as well."""
    problems: list[Problem] = field(default_factory=list)


class _InTheWay(Exception):
    """An edit of the user's cannot be kept."""


def reconcile(checkout: Checkout, wanted: Writes) -> CheckoutPlan:
    """Plan the writes that put `wanted` on the stock files. If it is empty, the plan takes the series off."""
    plan = CheckoutPlan()
    disk, stock_tree = FolderTree(checkout.root), checkout.stock()
    recorded = _recorded(checkout)
    found = {path: disk.get(path) for path in sorted({*wanted, *recorded})}
    stocks = {path: stock_tree.get(path) for path in found}
    sparse = _outside_sparse_checkout(checkout, found, recorded)
    known = {path: [stock, wanted.get(path)] for path, stock in stocks.items()}
    for path, touched in recorded.items():
        known[path][:0] = touched.patched, touched.stock
    seen = checkout.as_git_sees(found, known)

    for path, stock in stocks.items():
        present = _to_merge_with(found[path], seen[path])
        goal = wanted.get(path, stock)
        last = recorded.get(path) or Touched(stock, stock, disk.permissions(path) if present else None, path in sparse)
        if goal != stock:
            plan.files[path] = replace(last, stock=stock, patched=goal, reset=False)
        result = goal
        try:
            if present or path not in sparse:
                result = _result_on_stock(path, present, last, stock, goal)
        except _InTheWay as error:
            plan.problems.append(_problem(error, checkout.root / path, present))
            continue
        if not same_content(result, goal):
            plan.edited.append(path)
        elif path in sparse and goal == stock:
            result = None  # git still expects no file here.
        if result != present:
            if present != found[path]:
                result = _as_checked_out(checkout, path, result)
            plan.writes[path] = result
            plan.permissions[path] = _permissions(result, present, last, stock)
    _find_obstacles(plan, disk, found)
    return plan


def _recorded(checkout: Checkout) -> dict[str, Touched]:
    """Return the record of each file. One that git has reset to the series' branch is as that branch has it."""
    files = dict(checkout.state.files)
    if checkout.branch:
        stock = checkout.stock()
        _, beyond_branch = checkout.beyond_head()
        for path, file in beyond_branch.items():
            if file.is_missing:
                files[path] = replace(file.recorded, stock=stock.get(path), patched=file.stock)
    return files


def _outside_sparse_checkout(checkout: Checkout, found: Writes, recorded: Mapping[str, Touched]) -> set[str]:
    if not checkout.repo:
        return set()
    absent = [path for path, file in found.items() if not file and path not in recorded]
    written_anyway = [path for path, touched in recorded.items() if touched.sparse]
    return worktree.outside_sparse_checkout(checkout.repo, absent + written_anyway)


def _problem(error: _InTheWay, path: Path, present: File | None) -> Problem:
    remedy = "Save your edit elsewhere and undo it" if present else "Check it out with git"
    return Problem(str(error), f"{remedy}, then run the command again. Nothing was changed.", str(path))


def _as_checked_out(checkout: Checkout, path: str, file: File | None) -> File | None:
    """Put a file through git's filters, for a path where they make a difference."""
    if not (file and file.mergeable and checkout.repo):
        return file
    return replace(file, data=worktree.as_checked_out(checkout.repo, checkout.prefix, path, file))


def _permissions(result: File | None, present: File | None, last: Touched, stock: File | None) -> int | None:
    """Return the permissions that a file first had, if it comes back or gets its stock mode back."""
    if result and stock and result.mode == stock.mode and not (present and present.mode == result.mode):
        return last.permissions
    return None


def _find_obstacles(plan: CheckoutPlan, disk: FolderTree, found: Writes) -> None:
    after = Overlay(disk, plan.writes)
    for path, file in plan.writes.items():
        if file and not found[path] and (why := obstacle(after, path)):
            hint = "Move that out of the way."
            plan.problems.append(Problem(f"cannot be written: {why}", hint, str(disk.root / path)))


def _to_merge_with(found: File | None, seen: File | None) -> File | None:
    """Choose git's view of a file only if more than CRLF line ends sets it apart, since those are kept exactly."""
    if found and seen and not same_content(found, seen):
        return replace(found, data=seen.data)
    return found


def _result_on_stock(
    path: str, present: File | None, last: Touched, stock: File | None, goal: File | None
) -> File | None:
    """What `path` should become, when HEAD may have another version of it than the series was applied to.

    What the earlier version had beyond today's may be the user's work, as it is after `git reset HEAD~`.
    """
    if moved := on_stock(path, last, stock):
        return _result(path, present, moved, stock, goal)
    has_series = presence(last, present) in (Presence.WHOLE, Presence.PART)
    is_committed = presence(last, stock) is Presence.PART
    if has_series and not is_committed and not same_content(present, stock) and not same_content(present, goal):
        present = _result(path, present, last, last.stock, last.stock) or stock
    return _result(path, present, replace(last, stock=stock, patched=stock), stock, goal)


def _result(path: str, present: File | None, last: Touched, stock: File | None, goal: File | None) -> File | None:
    """What `path` should become, given that xlapatch last left it as `last.patched`."""
    if not present:
        if last.patched and stock and goal:
            if goal == last.patched or goal == stock:
                return None
            raise _InTheWay("is missing, and the series changes it")
        return goal
    if goal and present.data == goal.data:
        return replace(present, mode=_mode(present, goal, last, stock))

    known = [file for file in (last.patched, stock) if file]
    data = present.data
    if known:
        data = as_stored(data, known[0])
    if not any(file.data in (data, present.data) for file in (*known, goal) if file):
        merged = _keep_edits(path, replace(present, data=data), _ancestor(data, last, stock), goal, stock)
        goal = replace(goal or present, data=merged)
    if not goal:
        return None
    mode = _mode(present, goal, last, stock)
    if data != present.data and goal.mergeable and b"\r\n" not in goal.data:  # The file keeps its CRLF line ends.
        return File(goal.data.replace(b"\n", b"\r\n"), mode)
    return File(goal.data, mode)


def _mode(present: File, goal: File, last: Touched, stock: File | None) -> int:
    """Choose the file's mode. It keeps its own executable bit unless the series sets one, or used to."""
    modes = {file.mode for file in (goal, last.patched, stock) if file}
    if len(modes) == 1 and SYMLINK not in (present.mode, goal.mode):
        return present.mode
    return goal.mode


def _ancestor(data: bytes, last: Touched, stock: File | None) -> File | None:
    """What the user's edits were made to: the patched file, unless they had put the stock one back first."""
    if stock and last.patched and presence(last, File(data, last.patched.mode)) is Presence.NONE:
        return stock
    return last.patched


def _keep_edits(path: str, present: File, ancestor: File | None, goal: File | None, stock: File | None) -> bytes:
    if ancestor == goal or (ancestor and goal and ancestor.data == goal.data):
        return present.data
    if not ancestor:
        raise _InTheWay("exists, and the series would overwrite it")
    if not goal:
        raise _InTheWay("has edits of yours, and would be deleted")
    if are_mergeable(present, ancestor, goal):
        merged = merge(path, ancestor.data, goal.data, present.data)
        if merged.safe and (merged.data == present.data or goal == stock):
            return merged.data
        # A patch goes on top of the user's edits only if taking it off again gives them back exactly.
        if merged.safe and merge(path, goal.data, ancestor.data, merged.data).data == present.data:
            return merged.data
    raise _InTheWay("has edits of yours in lines that xlapatch must change")
