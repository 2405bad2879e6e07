"""Keeps the project around a series in step with the manifest, and tells where the two disagree.

The rule is the Bazel file or quilt series that `xla.rule` names. Nothing here writes to disk, and nothing raises for
a rule that is broken: the caller's work goes ahead, and the user is told what is left to do.

The modules that read Starlark are imported late, so that `status` of a manifest without a rule does not wait for them.
"""

import contextlib
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from xlapatch.errors import BadInput, Problem, XlapatchError
from xlapatch.manifest.schema import Manifest
from xlapatch.repo.objects import Repo
from xlapatch.system.trees import File

if TYPE_CHECKING:
    from xlapatch.series.rule.files import Rule

NEW_CHECKSUM = "has the new archive's checksum"
OLD_CHECKSUM = "the checksum is still the old archive's"
NightlyOf = Callable[[str, str], str]
"""Gives `NAME==VERSION` for a package of nightlies and an ISO date."""
_NIGHTLY = re.compile(r"(?P<package>tf[-_]nightly(?:[-_]cpu)?)(?P<version>==.+)?")


@dataclass(frozen=True)
class RuleUpdate:
    """What a command changes in the project besides the series, and what it leaves to the user."""

    writes: dict[str, File | None] = field(default_factory=dict)
    """By their paths from the manifest's folder, for the caller's transaction."""
    done: tuple[str, ...] = ()
    """What the writes do, each as a file's name and a phrase."""
    left: tuple[Problem, ...] = ()

    def then(self, later: "RuleUpdate") -> "RuleUpdate":
        return RuleUpdate(self.writes | later.writes, self.done + later.done, self.left + later.left)

    def as_json(self) -> dict[str, object]:
        return {"files": list(self.writes), "done": self.done, "left": BadInput.json_for(self.left)}


@dataclass(frozen=True)
class NewPin:
    """Asks for the rule to pin the base, wherever it stood, and says where the archive's checksum comes from."""

    checksum: str | None = None
    fetch: bool = False


def keep_in_step(old: Manifest, new: Manifest, coming: Mapping[Path, bytes], pin: NewPin | None) -> RuleUpdate:
    """Plan the edits that do to the project what turned `old` into `new`. `coming` holds the new patch files."""
    from xlapatch.series.rule.edit import RuleEdit
    from xlapatch.series.rule.mentions import Project

    try:
        if new.xla.rule:
            return RuleEdit(old, new, coming, pin).run()
        return RuleUpdate(left=tuple(Project(new, {}, None).leftovers(old, [old.xla.base])))
    except (XlapatchError, OSError) as error:
        problem = _problem(error)
        return RuleUpdate(left=(replace(problem, message=f"{problem.message}, so the rule was not updated"),))


def release(manifest: Manifest, update: RuleUpdate, paths: Collection[Path]) -> tuple[set[Path], RuleUpdate]:
    """Tell which of these patch files nothing lists any more once `update` is written, so that they may be deleted.

    The second result goes after `update`. It takes those files out of filegroups, and says why each other one stays.
    """
    from xlapatch.series.rule.files import open_rule
    from xlapatch.series.rule.mentions import Project

    try:
        if not manifest.xla.rule:
            return Project(manifest, {}, None).release(paths, {})
        written = {(manifest.folder / path).resolve(): new.data for path, new in update.writes.items() if new}
        rule = open_rule(manifest, written)
        return Project(manifest, written, rule.root).release(paths, rule.users)
    except (XlapatchError, OSError):
        message, hint = "was not deleted, as the rule may still list it", "Repair the rule, and then delete the file."
        return set(), RuleUpdate(left=tuple(Problem(message, hint, os.path.relpath(path)) for path in paths))


def disagreements(manifest: Manifest, coming: Mapping[Path, bytes] | None = None) -> list[Problem]:
    """Tell where the project would build another XLA than the manifest describes."""
    if not manifest.xla.rule:
        return []
    from xlapatch.series.rule.compare import compare, stale_checksums
    from xlapatch.series.rule.files import BazelRule, open_rule

    try:
        rule = open_rule(manifest, coming or {})
        problems = compare(manifest, rule)
        if isinstance(rule, BazelRule):
            problems += stale_checksums(rule)
    except (XlapatchError, OSError) as error:
        return [_problem(error)]
    return problems


def project_folder(manifest: Manifest) -> Path | None:
    """Find the folder that the rule's patches belong to: its Bazel workspace, or its quilt series' own folder."""
    rule = _readable_rule(manifest)
    return rule.root.resolve() if rule else None


def new_patch_file(manifest: Manifest, name: str) -> str:
    """Choose the `file` of a new entry: beside the rule's patches if there are any, and otherwise in `patches/`."""
    rule = _readable_rule(manifest)
    if rule and rule.folder:
        return os.path.relpath(rule.folder / f"{name}.patch", manifest.folder.resolve())
    return f"patches/{name}.patch"


def strip_level(manifest: Manifest) -> int:
    """Return the strip level that the rule would apply a new patch with. Without a rule it is git's, which is 1."""
    rule = _readable_rule(manifest)
    return rule.strip if rule else 1


def move_wheel(manifest: Manifest, repo: Repo, nightly_of: NightlyOf | None) -> tuple[Manifest, RuleUpdate]:
    """Make `check.wheel` the nightly of the base's day. Without an index, name the package alone: it means the same."""
    old, where = manifest.check.wheel, str(manifest.path)
    nightly = _NIGHTLY.fullmatch(old or "")
    if not old or (nightly and not nightly["version"]):
        return manifest, RuleUpdate()
    if not nightly:
        hint = "Name a wheel that was built from the new base, or `tf-nightly` for the nightly of its day."
        return manifest, RuleUpdate(left=(Problem(f"check.wheel is still {old}", hint, where),))
    day = repo.commit(manifest.xla.base).date
    new, meaning, left = nightly["package"], f", which stands for the nightly of {day}", []
    try:
        if nightly_of:
            new, meaning = nightly_of(new, day), ""
    except XlapatchError as error:
        hint = "`xlapatch check` names the version that it takes. Put that in check.wheel."
        left.append(Problem(f"check.wheel has no version: {error}", hint, where, error.is_network))
    if new == old:
        return manifest, RuleUpdate()
    moved = replace(manifest, check=replace(manifest.check, wheel=new))
    return moved, RuleUpdate({}, (f"{where}: check.wheel is now {new}{meaning}",), tuple(left))


def stale_jax_ref(manifest: Manifest) -> str:
    """Say that `jax.ref` has not moved with the base."""
    return f"jax.ref still says {manifest.jax.ref}. Set it to a JAX revision that suits the new base."


def _readable_rule(manifest: Manifest) -> "Rule | None":
    if manifest.xla.rule:
        from xlapatch.series.rule.files import open_rule

        with contextlib.suppress(XlapatchError, OSError):
            return open_rule(manifest, {})
    return None


def _problem(error: XlapatchError | OSError) -> Problem:
    if isinstance(error, XlapatchError):
        return error.problems[0]
    return Problem(f"cannot be read: {error.strerror}", "Check its permissions.", str(error.filename))
