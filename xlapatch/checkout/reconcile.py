"""Works out what to write so that the work tree holds a new series, and still holds the user's own edits."""

from dataclasses import dataclass, field, replace

from xlapatch.carry.text.merge import merge
from xlapatch.checkout.contents import Presence, as_stored, on_stock, presence, same_content
from xlapatch.checkout.open import Checkout
from xlapatch.checkout.state import Touched
from xlapatch.errors import Problem
from xlapatch.repo import worktree
from xlapatch.repo.conversion import as_checked_out
from xlapatch.system.folder import FolderTree
from xlapatch.system.transaction import Write
from xlapatch.system.trees import SYMLINK, File, Overlay, Writes, obstacle


@dataclass(frozen=True)
class CheckoutPlan:
    writes: dict[str, Write] = field(default_factory=dict)
    files: dict[str, Touched] = field(default_factory=dict)
    """The state to record."""
    edited: list[str] = field(default_factory=list)
    """Files that will hold edits of the user's as well."""
    problems: list[Problem] = field(default_factory=list)


class _InTheWay(Exception):
    """An edit of the user's cannot be kept."""


def reconcile(checkout: Checkout, wanted: Writes) -> CheckoutPlan:
    """Plan the writes that put `wanted` on the stock files. If it is empty, the plan takes the series off."""
    plan, disk, stock_tree, recorded = CheckoutPlan(), FolderTree(checkout.root), checkout.stock(), _recorded(checkout)
    paths = sorted({*wanted, *recorded})
    found = {path: disk.get(path) for path in paths}
    doubtful = [path for path in paths if (recorded[path].sparse if path in recorded else not found[path])]
    sparse = worktree.outside_sparse_checkout(checkout.repo, doubtful) if checkout.repo else set()
    stocks = {path: stock_tree.get(path) for path in paths}
    known = {
        path: (*((it.patched, it.stock) if (it := recorded.get(path)) else ()), stocks[path], wanted.get(path))
        for path in paths
    }
    seen = checkout.as_git_sees(found, known)

    for path in paths:
        stock, present = stocks[path], _to_merge_with(found[path], seen[path])
        goal = wanted.get(path, stock)
        first = Touched(stock, stock, disk.permissions(path) if present else None, path in sparse)
        last = recorded.get(path, first)
        if path in wanted and goal != stock:
            plan.files[path] = replace(last, stock=stock, patched=goal, reset=False)
        try:
            result = goal if path in sparse and not present else _result_on_stock(path, present, last, stock, goal)
        except _InTheWay as error:
            remedy = "Save your edit elsewhere and undo it" if present else "Check it out with git"
            hint = f"{remedy}, then run the command again. Nothing was changed."
            plan.problems.append(Problem(str(error), hint, str(checkout.root / path)))
            continue
        if not same_content(result, goal):
            plan.edited.append(path)
        elif path in sparse and goal == stock:
            result = None  # git still expects no file here.
        if result != present:
            if result and result.mergeable and present != found[path] and checkout.repo:
                result = replace(result, data=as_checked_out(checkout.repo, checkout.prefix, path, result))
            recreated = not present or (result and result.mode != present.mode)
            has_stock_mode = stock and result and stock.mode == result.mode
            plan.writes[path] = Write(result, last.permissions if recreated and has_stock_mode else None)

    after = Overlay(disk, {path: write.file for path, write in plan.writes.items()})
    for path, write in plan.writes.items():
        if write.file and not found[path] and (why := obstacle(after, path)):
            hint = "Move that out of the way."
            plan.problems.append(Problem(f"cannot be written: {why}", hint, str(checkout.root / path)))
    return plan


def _recorded(checkout: Checkout) -> dict[str, Touched]:
    """Return the record of each file. One that git has reset to the series' branch is as that branch has it."""
    files, stock = checkout.state.files, checkout.stock()
    reset = [it for it in checkout.beyond_head()[1].values() if it.is_missing] if checkout.branch else []
    return files | {it.path: replace(it.recorded, stock=stock.get(it.path), patched=it.stock) for it in reset}


def _to_merge_with(found: File | None, seen: File | None) -> File | None:
    """Choose git's view of a file only if more than CRLF line ends sets it apart, since those are kept exactly."""
    return replace(found, data=seen.data) if found and seen and not same_content(found, seen) else found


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
    data = as_stored(present.data, known[0]) if known else present.data
    if not any(file.data in (data, present.data) for file in (*known, goal) if file):
        merged = _keep_edits(path, replace(present, data=data), _ancestor(data, last, stock), goal, stock)
        goal = replace(goal, data=merged) if goal else File(merged, present.mode)
    if not goal:
        return None
    restores = data != present.data and goal.mergeable and b"\r\n" not in goal.data
    return File(goal.data.replace(b"\n", b"\r\n") if restores else goal.data, _mode(present, goal, last, stock))


def _mode(present: File, goal: File, last: Touched, stock: File | None) -> int:
    """Choose the file's mode. It keeps its own executable bit unless the series sets one, or used to."""
    modes = {file.mode for file in (goal, last.patched, stock) if file}
    return present.mode if len(modes) == 1 and SYMLINK not in (present.mode, goal.mode) else goal.mode


def _ancestor(data: bytes, last: Touched, stock: File | None) -> File | None:
    """What the user's edits were made to: the patched file, unless they had put the stock one back first."""
    was_reset = stock and last.patched and presence(last, File(data, last.patched.mode)) is Presence.NONE
    return stock if was_reset else last.patched


def _keep_edits(path: str, present: File, ancestor: File | None, goal: File | None, stock: File | None) -> bytes:
    if ancestor == goal or (ancestor and goal and ancestor.data == goal.data):
        return present.data
    if not ancestor:
        raise _InTheWay("exists, and the series would overwrite it")
    if not goal:
        raise _InTheWay("has edits of yours, and would be deleted")
    if all(file.mergeable for file in (present, ancestor, goal)):
        merged = merge(path, ancestor.data, goal.data, present.data)
        if merged.safe and (merged.data == present.data or goal == stock):
            return merged.data
        # A patch goes on top of the user's edits only if taking it off again gives them back exactly.
        if merged.safe and merge(path, goal.data, ancestor.data, merged.data).data == present.data:
            return merged.data
    raise _InTheWay("has edits of yours in lines that xlapatch must change")
