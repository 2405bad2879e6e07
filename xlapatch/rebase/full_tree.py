"""Keeps a whole checkout of the new base in step with the stop, for searching, editing and `check`.

It is a git work tree of the XLA clone, and is the user's to delete. The series so far is applied to it, and is written
out as a manifest of its own. The scratch folder stays the record: edits of the tree are copied there first.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import yaml

from xlapatch.carry.text.merge import merge
from xlapatch.checkout.apply import open_work_tree, write_checkout
from xlapatch.checkout.open import Checkout, is_absent
from xlapatch.checkout.reconcile import CheckoutPlan, reconcile
from xlapatch.checkout.state import AppliedSeries, CheckoutState, Touched
from xlapatch.diffs.paths import refusal
from xlapatch.diffs.write import write_diff
from xlapatch.errors import Refused
from xlapatch.manifest.schema import FILE_NAME, Manifest
from xlapatch.manifest.selection import Selection
from xlapatch.rebase.fates import Rebase
from xlapatch.rebase.scratch import INTERIM_SERIES, Scratch, as_meant
from xlapatch.rebase.session import Session, StoredFile
from xlapatch.repo import worktree
from xlapatch.repo.objects import Repo
from xlapatch.system.folder import FolderTree, read_file
from xlapatch.system.leftovers import is_leftover
from xlapatch.system.remarks import tell
from xlapatch.system.trees import Change, File, FileChange, Overlay, change_between, writes_of


def check_folder(folder: Path, scratch: Scratch) -> None:
    if not is_absent(folder):
        raise Refused(f"{folder} is not empty", "Give --tree a new or empty folder.")
    if folder.resolve().is_relative_to(scratch.root.resolve()):
        raise Refused(f"{folder} is in the scratch folder, which goes when the rebase ends", "Give another folder.")


def collect_edits(session: Session, scratch: Scratch, *, dry_run: bool) -> Session:
    """Copy what the user has edited in the tree to the stop that the tree shows."""
    if not session.tree or is_absent(Path(session.tree)):
        return session
    with _opened(session, read_only=dry_run) as checkout:
        applied = checkout.state.applied
        name = applied.patches[-1] if applied and applied.patches else ""
        if not (edits := _edits_in(checkout, session.onto)):
            return session
        if not applied:  # As when git was killed while it made the tree.
            hint = "Move the folder away, and the rebase makes it again."
            raise Refused("the rebase's tree has changes, but not the series", hint, str(checkout.root))
        if not session.stopped_at or name not in session.handouts:
            tell(
                f"Your edits in {checkout.root} are in no patch, since the rebase had stopped at none. Use --edit NAME."
            )
            return session
        handout = session.handouts[name]
        for edit in edits:
            path = edit.new_path
            present = scratch.get(name, path, edit.old)
            if path not in handout.preimages:
                present = present or edit.old
                scratch.store([edit.old])
                preimages = handout.preimages | {path: StoredFile.of(edit.old)}
                handout = replace(handout, preimages=preimages, extra=(*handout.extra, path))
            scratch.write(name, {path: _with_both(edit, present, checkout.root, scratch.root / name)})
        session = replace(session, handouts=session.handouts | {name: handout})
        if not dry_run:
            scratch.commit(session)
            files, stock = dict(checkout.state.files), checkout.stock()
            for path, file in writes_of(edits).items():
                files[path] = replace(files.get(path, Touched(stock.get(path), None)), patched=file)
            write_checkout(checkout, CheckoutPlan(), replace(checkout.state, files=files))
    return session


def refresh(result: Rebase, manifest: Manifest, scratch: Scratch, repo: Repo) -> None:
    """Make the tree hold the series up to the stop, and write that series out if the rebase is still under way."""
    session, changes = result.session, dict[str, Change]()
    assert session.tree
    for moved in result.patches:
        if result.stop and moved.name == result.stop.name:
            changes[moved.name] = result.stop.change
            break
        if moved.outcome.entry.on and moved.outcome.change and (moved.data or moved.doubts):
            changes[moved.name] = moved.outcome.change
    if result.is_under_way:
        stale = dict.fromkeys(scratch.paths(INTERIM_SERIES))
        scratch.write(INTERIM_SERIES, stale | _interim_series(manifest, session.onto, changes))
        scratch.commit(session)
    if is_absent(Path(session.tree)):
        # --force, since git may still list a tree that the user deleted.
        repo.git.run("worktree", "add", "--force", "--detach", "--", session.tree, session.onto, online=repo.may_fetch)
    with _opened(session) as checkout:
        plan = reconcile(checkout, {path: it for change in changes.values() for path, it in writes_of(change).items()})
        if plan.problems:
            tell(f"The tree was not brought up to date: {plan.problems[0]}.")
        else:
            write_checkout(checkout, plan, CheckoutState(AppliedSeries("", tuple(changes), Selection()), plan.files))


@contextmanager
def _opened(session: Session, *, read_only: bool = False) -> Iterator[Checkout]:
    with open_work_tree(Path(session.tree or ""), read_only=read_only) as checkout:
        if checkout.head != session.onto:
            hint = f"Run `git reset --soft {session.onto[:12]}` there, which keeps your edits; or delete the folder."
            raise Refused("the rebase's tree is no longer at the new base", hint, str(checkout.root))
        yield checkout


def _edits_in(checkout: Checkout, onto: str) -> Change:
    assert checkout.repo
    disk, patched = FolderTree(checkout.root), {path: it.patched for path, it in checkout.state.files.items()}
    before = Overlay(checkout.stock(), patched)
    paths = {path for path in (*worktree.maybe_changed(checkout.repo, onto), *patched) if not refusal(path)}
    paths -= worktree.outside_sparse_checkout(checkout.repo, [path for path in paths if not disk.get(path)])
    tracked = {path: it.stock for path, it in checkout.state.files.items() if it.stock}
    if tracked and all(disk.get(path) == stock for path, stock in tracked.items()):
        paths -= patched.keys()  # `git stash` or `git reset --hard` has taken the series off, which resolves nothing.
    meant = [path for path in paths if before.get(path) or not (is_leftover(path) or path == "compile_commands.json")]
    return change_between(before, {path: as_meant(disk.get(path), before.get(path)) for path in meant})


def _with_both(edit: FileChange, present: File | None, tree: Path, folder: Path) -> File | None:
    """Make an edit of the tree in the stop's own copy of the file, which the user may have edited too."""
    if present in (edit.old, edit.new):
        return edit.new
    sides: Sequence[File] = [it for it in (edit.old, edit.new, present) if it and it.mergeable]
    if len(sides) == 3 and (merged := merge(edit.new_path, *(side.data for side in sides))).safe:
        return replace(sides[1], data=merged.data)
    hint = "Copy the one that you want over the other, and run the command again."
    raise Refused(f"has other edits than {folder / edit.new_path}", hint, str(tree / edit.new_path))


def _interim_series(manifest: Manifest, onto: str, changes: dict[str, Change]) -> dict[str, File | None]:
    files, entries = dict[str, File | None](), []
    for entry in (entry for entry in manifest.patches if changes.get(entry.name)):
        fields = {"name": entry.name, "file": f"{entry.name}.patch", "reason": entry.reason}
        files[fields["file"]] = File(write_diff(changes[entry.name]))
        if entry.pass_test and (test := read_file((manifest.folder / entry.pass_test).resolve())):
            fields["pass_test"] = f"{entry.name}.test.yaml"
            files[fields["pass_test"]] = test
        entries.append(fields)
    # The manifest's wheel is for the old base. A package without a version is the nightly of the new base's day.
    wheel = "tf-nightly-cpu" if re.match("tf[-_]nightly[-_]cpu", manifest.check.wheel or "") else "tf-nightly"
    xla = {"url": manifest.xla.url, "base": onto}
    content = {"version": 1, "xla": xla, "check": {"wheel": wheel}, "patches": entries}
    return files | {FILE_NAME: File(yaml.safe_dump(content, sort_keys=False).encode())}
