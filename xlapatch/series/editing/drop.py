"""Takes patches out of a series, and fits the later ones to what is left."""

import contextlib
import functools
import posixpath
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.carry.rebuild import rebuild_series
from xlapatch.carry.revisions import Revisions, UpstreamHistory
from xlapatch.checkout.open import identify
from xlapatch.diffs.model import Patch
from xlapatch.errors import Problem, Refused, Unavailable
from xlapatch.manifest.lint import read_patches
from xlapatch.manifest.load import load_manifest
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.manifest.selection import check_names
from xlapatch.repo.objects import Repo
from xlapatch.repo.search import is_used
from xlapatch.series.editing.dependents import Dependent, Stack, requiring
from xlapatch.series.editing.fit import fit_series, refitted, tree_under
from xlapatch.series.editing.links import relinked
from xlapatch.series.editing.uses import uses_of
from xlapatch.series.editing.write import SeriesEdit, plan_edit
from xlapatch.system.lock import locked
from xlapatch.system.transaction import Transaction

_SOURCES = (".h", ".cc", ".proto")


@dataclass(frozen=True)
class DropRequest:
    names: tuple[str, ...]
    xla: Path
    objects: Repo | None = None
    with_dependents: bool = False
    accept_review: bool = False
    fetch: bool = False
    dry_run: bool = False


@dataclass(frozen=True)
class Dropped:
    entries: Sequence[Entry]
    dependents: Sequence[Dependent]
    """Those of `entries` that went because another did."""
    rewritten: Sequence[str]
    notes: Sequence[str]
    edit: SeriesEdit


def without(manifest: Manifest, names: Collection[str]) -> Manifest:
    """Return the manifest's values without the entries `names`, and without any link to them."""
    return replace(manifest, patches=relinked([it for it in manifest.patches if it.name not in names], {})[0])


def drop(path: Path, request: DropRequest) -> Dropped:
    """Drop patches from the series at `path`, or raise and change nothing."""
    with locked(path.parent):
        manifest = load_manifest(path, needs_files=False)
        check_names(manifest, request.names)
        patches = read_patches(manifest, ()).patches  # A patch that cannot be read can still be dropped.
        dependents = requiring(manifest.patches, request.names)
        stack, revisions = None, None
        if _share_files(manifest, patches, {*request.names, *(it.name for it in dependents)}):
            revisions = identify(request.xla, may_fetch=request.fetch).at_base(manifest.xla, request.objects)
            stack = Stack(manifest.patches, rebuild_series(manifest.patches, patches, (), revisions), revisions)
            dependents = stack.dependents(request.names, accept_review=request.accept_review)
        if not request.with_dependents:
            _refuse(dependents)

        names = {*request.names, *(it.name for it in dependents)}
        wanted, fitted = without(manifest, names), patches
        if stack and revisions:
            wanted, fitted = _close_gap(wanted, patches, stack, names, revisions)
        edit = plan_edit(manifest, wanted, fitted)
        if not request.dry_run:
            Transaction(manifest.folder.resolve()).commit(edit.writes)
    entries = [entry for entry in manifest.patches if entry.name in names]
    rewritten = [name for name, patch in fitted.items() if patch.raw != patches[name].raw]
    notes = _warnings(manifest, patches, names, request)
    notes += [f"The pass test {entry.pass_test} stays where it is." for entry in entries if entry.pass_test]
    return Dropped(entries, dependents, rewritten, notes, edit)


def _share_files(manifest: Manifest, patches: Mapping[str, Patch], names: Collection[str]) -> bool:
    """Tell whether a patch that stays may touch a file of one that goes. If none does, XLA's source is not needed."""
    going: set[str] = set()
    for entry in manifest.patches:
        files = patches[entry.name].files if entry.name in patches else []
        touched = {posixpath.basename(path) for file in files for path in (file.old_path, file.new_path) if path}
        if entry.name in names:
            going |= touched
        elif touched & going:
            return True
    return False


def _warnings(
    manifest: Manifest, patches: Mapping[str, Patch], names: Collection[str], request: DropRequest
) -> list[str]:
    @functools.cache
    def history() -> UpstreamHistory | None:
        with contextlib.suppress(Unavailable):
            return identify(request.xla).history(manifest.xla, request.objects)
        return None

    def is_in_base(name: str) -> bool:
        found = history()
        return not found or is_used(found.repo, found.base, name, _SOURCES)

    uses = uses_of(manifest.patches, patches, names, is_in_base)
    return [f"{user} may no longer compile: it uses {what}, which came with {maker}." for user, what, maker in uses]


def _refuse(dependents: Sequence[Dependent]) -> None:
    problems = [Problem(f"{it.name} {it.why}") for it in dependents]
    if problems:
        hint = "Nothing was changed. To drop these too, add --with-dependents."
        if any(it.can_be_merged for it in dependents):
            hint += " To take such a merge, add --accept-review."
        hint += "\nTo keep them, edit the series in git: `xlapatch apply --commit`, `git rebase -i`, `xlapatch sync`."
        Refused.raise_for([*problems[:-1], replace(problems[-1], hint=hint)])


def _close_gap(
    wanted: Manifest, patches: Mapping[str, Patch], stack: Stack, names: Collection[str], revisions: Revisions
) -> tuple[Manifest, dict[str, Patch]]:
    """Rewrite the patches whose context held lines of those that go."""
    before = {it.entry.name: it.change for it in stack.without(())}
    changes = {it.entry.name: it.change for it in stack.without(names) if it.change}
    stale = [it.name for it in wanted.patches if not it.base and changes.get(it.name) not in (None, before[it.name])]
    entries, fitted = fit_series(wanted.patches, patches, changes, revisions, stale=stale, accept_review=True)

    before = {it.entry.name: it.change for it in stack.without((), all_on=True)}
    changes = {it.entry.name: it.change for it in stack.without(names, all_on=True) if it.change}
    for entry in entries:
        if not entry.on and not entry.base and changes.get(entry.name) not in (None, before[entry.name]):
            tree = tree_under(entry.name, changes, revisions.base)
            fitted[entry.name] = refitted(entry, patches[entry.name], changes[entry.name], tree)
    return replace(wanted, patches=entries), fitted
