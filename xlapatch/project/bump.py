"""Finishes a pin bump once the patches have moved: the project's rule, retired patches' files and `check.wheel`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.errors import Problem, Unavailable
from xlapatch.manifest.schema import Manifest
from xlapatch.repo import history, remote
from xlapatch.repo.objects import Commit, Repo
from xlapatch.series import rule
from xlapatch.series.editing.deleting import delete_retired
from xlapatch.series.rule import NewPin, RuleUpdate
from xlapatch.series.rule import NightlyOf as NightlyOf  # SHIM
from xlapatch.series.rule import move_wheel as move_wheel  # SHIM
from xlapatch.series.rule import stale_jax_ref as stale_jax_ref  # SHIM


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
class BumpedCommits:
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
    commits: BumpedCommits | None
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
    update = rule.keep_in_step(old, new, coming, NewPin(options.checksum, options.fetch))
    if options.checksum and not new.xla.rule:
        hint = "`xlapatch import` of the project's Bazel file records it as the rule."
        problem = Problem("has no `xla.rule`, so the checksum was not used", hint, str(new.path))
        update = update.then(RuleUpdate(left=(problem,)))
    if options.delete_retired:
        new, deleted = delete_retired(new, update)
        update = update.then(deleted)
    start = repo.resolve(old.xla.base) or remote.tracked(repo, old.xla.url, old.xla.base) or old.xla.base
    if start != new.xla.base:
        new, moved = move_wheel(new, repo, nightly_of if options.fetch else None)
        update = update.then(moved)
    commits = _commits_between(repo, start, new.xla.base, new.xla.url) if options.pr_text else None
    return Bump(new, update, options, commits)


def _commits_between(repo: Repo, old: str, new: str, url: str) -> BumpedCommits | None:
    try:
        ends = repo.commit(old), repo.commit(new)
    except Unavailable:
        return None
    counts = None if history.is_shallow(repo) else repo.git.ask("rev-list", "--count", "--left-right", f"{old}...{new}")
    lost, gained = map(int, counts.split()) if counts else (None, None)
    page = remote.web_page(url)
    return BumpedCommits(*ends, gained, lost, f"{page}/compare/{old}...{new}" if page else None)
