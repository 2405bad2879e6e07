"""Finishes a pin bump once the patches have moved: the project's rule, retired patches' files and `check.wheel`."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.errors import Problem, Unavailable, XlapatchError
from xlapatch.manifest.schema import Manifest
from xlapatch.repo import history, remote
from xlapatch.repo.objects import Commit, Repo
from xlapatch.series import rule
from xlapatch.series.rule import NewPin, RuleUpdate
from xlapatch.system.transaction import Write

NightlyOf = Callable[[str, str], str]
"""Gives `NAME==VERSION` for a package of nightlies and an ISO date."""
_NIGHTLY = re.compile(r"(tf[-_]nightly(?:[-_]cpu)?)(==.+)?")


@dataclass(frozen=True)
class BumpOptions:
    checksum: str | None = None
    fetch: bool = False
    delete_retired: bool = False
    pr_text: str | None = None
    """The absolute path of the file for the pull request's text."""

    def updated(self, later: "BumpOptions") -> "BumpOptions":
        """Add the options of a later command of the same rebase."""
        return replace(self, **{name: value for name, value in vars(later).items() if value})


@dataclass(frozen=True)
class CommitRange:
    old: Commit
    new: Commit
    gained: int | None
    """How many commits the new base has that the old lacks. A shallow clone cannot tell."""
    lost: int | None
    link: str | None


@dataclass(frozen=True)
class Bump:
    manifest: Manifest
    """The values that the manifest is to have. Its `raw` is still the old text."""
    rule: RuleUpdate
    """Everything else that is written, and what is left to do."""
    options: BumpOptions
    commits: CommitRange | None
    """It is looked up only for the pull request's text."""


def finish_bump(
    old: Manifest,
    new: Manifest,
    repo: Repo,
    options: BumpOptions,
    *,
    coming: Mapping[Path, bytes] | None = None,
    nightly_of: NightlyOf | None = None,
) -> Bump:
    """Plan the rest of the rebase that turns `old` into `new`. Nothing is written."""
    updates = [rule.keep_in_step(old, new, coming, NewPin(options.checksum, options.fetch))]
    if options.checksum and not new.xla.rule:
        hint = "`xlapatch import` of the project's Bazel file records it as the rule."
        updates.append(
            RuleUpdate(left=(Problem("has no `xla.rule`, so the checksum was not used", hint, str(new.path)),))
        )
    if options.delete_retired:
        new, update = _delete_retired(new, rule.still_listed(new, updates[0]))
        updates.append(update)
    start = repo.resolve(old.xla.base) or remote.tracked(repo, old.xla.url, old.xla.base) or old.xla.base
    if start != new.xla.base:
        new, update = _move_wheel(new, repo, nightly_of if options.fetch else None)
        updates.append(update)
    writes = {path: write for it in updates for path, write in it.writes.items()}
    done, left = tuple(line for it in updates for line in it.done), tuple(one for it in updates for one in it.left)
    commits = _commit_range(repo, start, new.xla.base, new.xla.url) if options.pr_text else None
    return Bump(new, RuleUpdate(writes, done, left), options, commits)


def _delete_retired(new: Manifest, listed: set[Path] | None) -> tuple[Manifest, RuleUpdate]:
    """Delete the files of retired patches, and keep their entries as the record. A file that is in use stays."""
    if listed is None:
        hint = f"Repair the rule, and run `xlapatch rebase --onto {new.xla.base[:12]} --delete-retired`."
        return new, RuleUpdate(left=(Problem("no file was deleted, as the rule may still list it", hint),))
    root = new.folder.resolve()
    in_use = listed | {(root / entry.file).resolve() for entry in new.patches if entry.file and not entry.retired}
    entries, writes, done = [], {}, []
    for entry in new.patches:
        path = root / (entry.file or "")
        if entry.retired and entry.file and path.resolve() not in in_use:
            if path.is_file() or path.is_symlink():
                writes[os.path.relpath(path.parent.resolve() / path.name, root)] = Write(None)
                done.append(f"{os.path.relpath(path)}: deleted, as {entry.name} is retired")
            entry = replace(entry, file=None)
        entries.append(entry)
    if len(done) > 2:
        done = [f"The files of {len(done)} retired patches are deleted"]
    return replace(new, patches=tuple(entries)), RuleUpdate(writes, tuple(done))


def _move_wheel(manifest: Manifest, repo: Repo, nightly_of: NightlyOf | None) -> tuple[Manifest, RuleUpdate]:
    """Name the nightly of the new base's day. Without the index, name the package alone, which means the same."""
    old, where = manifest.check.wheel, str(manifest.path)
    nightly = _NIGHTLY.fullmatch(old or "")
    if not old or (nightly and not nightly[2]):
        return manifest, RuleUpdate()
    if not nightly:
        hint = "Name a wheel that was built from the new base, or `tf-nightly` for the nightly of its day."
        return manifest, RuleUpdate(left=(Problem(f"check.wheel is still {old}", hint, where),))
    day, new, left = repo.commit(manifest.xla.base).date, nightly[1], []
    try:
        new = nightly_of(new, day) if nightly_of else new
    except XlapatchError as error:
        hint = "`xlapatch check` names the version that it takes. Put that in check.wheel."
        left.append(Problem(f"check.wheel has no version: {error}", hint, where, error.problems[0].network))
    meaning = "" if "==" in new else f", which stands for the nightly of {day}"
    done = () if new == old else (f"{where}: check.wheel is now {new}{meaning}",)
    return replace(manifest, check=replace(manifest.check, wheel=new)), RuleUpdate({}, done, tuple(left))


def _commit_range(repo: Repo, old: str, new: str, url: str) -> CommitRange | None:
    try:
        ends = repo.commit(old), repo.commit(new)
    except Unavailable:
        return None
    counts = None if history.is_shallow(repo) else repo.git.ask("rev-list", "--count", "--left-right", f"{old}...{new}")
    lost, gained = map(int, counts.split()) if counts else (None, None)
    page = remote.web_page(url)
    return CommitRange(*ends, gained, lost, f"{page}/compare/{old}...{new}" if page else None)
