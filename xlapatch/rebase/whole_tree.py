"""Keeps a whole checkout of the new base in step with the stop, for searching, editing and `check`.

It is a git work tree of the XLA clone, and is the user's to delete. The series so far is applied to it, and is written
out as a manifest of its own. The scratch folder stays the record: edits of the tree are copied there first.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import yaml

from xlapatch.carry.merge import merge
from xlapatch.checkout.apply import CheckoutPlan, open_work_tree, reconcile, write_checkout
from xlapatch.checkout.open import Checkout, is_absent
from xlapatch.checkout.state import AppliedSeries, CheckoutState, Touched
from xlapatch.diffs.paths import refusal
from xlapatch.diffs.write import write_diff
from xlapatch.errors import Refused
from xlapatch.manifest.schema import FILE_NAME
from xlapatch.manifest.selection import Selection
from xlapatch.rebase.move import Rebase
from xlapatch.rebase.scratch import SERIES_SO_FAR, ScratchFolder, as_meant
from xlapatch.repo import worktree
from xlapatch.system.folder import FolderTree, is_leftover, read_file
from xlapatch.system.remarks import tell
from xlapatch.system.trees import Change, File, FileChange, Overlay, change_between, writes_of


def choose_folder(scratch: ScratchFolder, folder: Path) -> None:
    """Have the tree made in `folder`, unless it is there already."""
    tree = folder.resolve()
    if str(tree) == scratch.session.tree:
        return
    if not is_absent(folder):
        raise Refused(f"{folder} is not empty", "Give --tree a new or empty folder.")
    if tree.is_relative_to(scratch.root.resolve()):
        raise Refused(f"{folder} is in the scratch folder, which goes when the rebase ends", "Give another folder.")
    scratch.session.tree = str(tree)


def collect_edits(scratch: ScratchFolder, *, dry_run: bool) -> None:
    """Copy what the user has edited in the tree to the stop that the tree shows."""
    session = scratch.session
    if not session.tree or is_absent(Path(session.tree)):
        return
    with _opened(session.tree, session.onto, read_only=dry_run) as checkout:
        state = checkout.state
        edits = _edits_in(checkout, session.onto)
        if not edits:
            return
        if not state.applied:  # As when git was killed while it made the tree.
            hint = "Move the folder away, and the rebase makes it again."
            raise Refused("the rebase's tree has changes, but not the series", hint, session.tree)
        name = "".join(state.applied.patches[-1:])
        if not session.stopped_at or name not in session.handouts:
            tell(f"Your edits in {session.tree} are in no patch, as the rebase had stopped at none. Use --edit NAME.")
            return
        for edit in edits:
            _copy_edit(edit, scratch, name)
        if dry_run:
            return
        scratch.commit()
        files = dict(state.files)
        for path, file in writes_of(edits).items():
            touched = files.get(path) or Touched(checkout.stock().get(path), None)
            files[path] = replace(touched, patched=file)
        write_checkout(checkout, CheckoutPlan(), replace(state, files=files))


def _copy_edit(edit: FileChange, scratch: ScratchFolder, name: str) -> None:
    """Make an edit of the tree in the stop's own copy of the file, which the user may have edited too."""
    path, old, new = edit.new_path, edit.old, edit.new
    given = scratch.session.handouts[name]
    present = scratch.get(name, path, old)
    if path not in given.preimages:
        present = present or old
        given.preimages[path] = old
        given.extra.add(path)
    if present not in (old, new):
        texts = [file.data for file in (old, new, present) if file and file.mergeable]
        if not (new and len(texts) == 3 and (merged := merge(path, *texts)).safe):
            hint = "Copy the one that you want over the other, and run the command again."
            raise Refused(f"has other edits than {scratch.root}/{name}/{path}", hint, f"{scratch.session.tree}/{path}")
        new = replace(new, data=merged.data)
    scratch.write(name, {path: new})


def _edits_in(checkout: Checkout, onto: str) -> Change:
    assert checkout.repo
    disk = FolderTree(checkout.root)
    touched = checkout.state.files
    before = Overlay(checkout.stock(), {path: file.patched for path, file in touched.items()})
    paths = {path for path in (*worktree.maybe_changed(checkout.repo, onto), *touched) if not refusal(path)}
    paths -= checkout.outside_sparse([path for path in paths if not disk.get(path)])
    are_stock = {disk.get(path) == file.stock for path, file in touched.items() if file.stock}
    if are_stock == {True}:  # `git stash` or `git reset --hard` has taken the series off, which resolves nothing.
        paths -= touched.keys()
    meant = [path for path in paths if before.get(path) or not (is_leftover(path) or path == "compile_commands.json")]
    return change_between(before, {path: as_meant(disk.get(path), before.get(path)) for path in meant})


def refresh(rebase: Rebase, tree: str) -> None:
    """Make the tree hold the series up to the stop, and write that series out if the rebase is still under way."""
    changes = {}
    for patch in rebase.patches:
        if rebase.stop and patch.name == rebase.stop.name:
            changes[patch.name] = rebase.stop.change
            break
        if patch.entry.on and patch.carried.change and (patch.data or patch.doubts):
            changes[patch.name] = patch.carried.change
    if rebase.is_under_way:
        _write_series_so_far(rebase, changes)
    if is_absent(Path(tree)):
        # --force, since git may still list a tree that the user deleted.
        repo = rebase.repo
        repo.git.run("worktree", "add", "--force", "--detach", "--", tree, rebase.onto, online=repo.may_fetch)
    with _opened(tree, rebase.onto) as checkout:
        plan = reconcile(checkout, writes_of(*changes.values()))
        if plan.problems:
            tell(f"The tree was not brought up to date: {plan.problems[0]}.")
        else:
            write_checkout(checkout, plan, CheckoutState(AppliedSeries("", tuple(changes), Selection()), plan.files))


def _write_series_so_far(rebase: Rebase, changes: dict[str, Change]) -> None:
    manifest, scratch = rebase.manifest, rebase.scratch
    files: dict[str, File | None] = dict.fromkeys(scratch.paths(SERIES_SO_FAR))
    entries = []
    for entry in manifest.patches:
        if change := changes.get(entry.name):
            fields = {"name": entry.name, "file": f"{entry.name}.patch", "reason": entry.reason}
            files[fields["file"]] = File(write_diff(change))
            if entry.pass_test and (test := read_file((manifest.folder / entry.pass_test).resolve())):
                fields["pass_test"] = f"{entry.name}.test.yaml"
                files[fields["pass_test"]] = test
            entries.append(fields)
    # The manifest's wheel is for the old base. A package without a version is the nightly of the new base's day.
    wheel = "tf-nightly-cpu" if re.match("tf[-_]nightly[-_]cpu", manifest.check.wheel or "") else "tf-nightly"
    xla = {"url": manifest.xla.url, "base": rebase.onto}
    content = {"version": 1, "xla": xla, "check": {"wheel": wheel}, "patches": entries}
    files[FILE_NAME] = File(yaml.safe_dump(content, sort_keys=False).encode())
    scratch.write(SERIES_SO_FAR, files)
    scratch.commit()


@contextmanager
def _opened(tree: str, onto: str, *, read_only: bool = False) -> Iterator[Checkout]:
    with open_work_tree(Path(tree), read_only=read_only) as checkout:
        if checkout.head != onto:
            hint = f"Run `git reset --soft {onto[:12]}` there, which keeps your edits; or delete the folder."
            raise Refused("the rebase's tree is no longer at the new base", hint, tree)
        yield checkout
