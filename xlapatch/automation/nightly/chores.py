"""The nightly job's steps that are no command of their own. Each runs as a process, so that it can be timed out.

`python -m xlapatch.nightly.chores CHORE JSON` prints its result as the commands do with --json.
"""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from xlapatch.automation.work_folder import WorkFolder
from xlapatch.builds import built, install
from xlapatch.builds.python import find_python
from xlapatch.carry.revisions import UpstreamHistory
from xlapatch.diffs.write import write_diff
from xlapatch.errors import XlapatchError
from xlapatch.repo import remote, worktree
from xlapatch.repo.objects import Repo
from xlapatch.repo.own_clone import reset_to
from xlapatch.series.load import Series, load_series
from xlapatch.series.rebase.move import rebase
from xlapatch.series.rebase.session import Session
from xlapatch.series.status.survey import commit_info
from xlapatch.series.upstream import pin_in
from xlapatch.system.folder import read_file, replace_file
from xlapatch.system.trees import File, FileChange

_Result = dict[str, Any]


def _tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def fetch(series: Series, workspace: WorkFolder, follows: str, jax_ref: str | None) -> _Result:
    manifest, jax = series.manifest, None
    xla, url = workspace.open_xla(manifest), manifest.xla.url
    target = (
        remote.fetch(xla, url, manifest.xla.track) if follows != "base" or not xla.resolve(manifest.xla.base) else ""
    )
    history = UpstreamHistory.open(xla, url, manifest.xla.base)
    if jax_ref:
        repo = workspace.open_jax(manifest)
        commit = remote.fetch(repo, manifest.jax.url, jax_ref)
        jax = asdict(commit_info(UpstreamHistory(repo, manifest.jax.url, commit), commit))
        if follows == "jax":
            target = remote.require(xla, url, pin_in(repo.tree(commit), jax_ref))
    return {"xla": asdict(commit_info(history, history.base if follows == "base" else target)), "jax": jax}


def obtain(series: Series, workspace: WorkFolder, xla: str, jax: str | None, check_out: bool) -> _Result:
    """Has the night's commits at hand, as they may not be on another machine than the one that fetched."""
    manifest, repo = series.manifest, workspace.open_xla(series.manifest)
    wanted: list[tuple[Repo, str, str]] = [(repo, manifest.xla.url, xla)]
    wanted += [(workspace.open_jax(manifest), manifest.jax.url, jax)] if jax and check_out else []
    for clone, url, commit in wanted:
        remote.require(clone, url, commit)
        if check_out:
            reset_to(clone, commit)
    remote.require(repo, manifest.xla.url, manifest.xla.base)
    return {}


def rebase_diff(series: Series, workspace: WorkFolder, onto: str, jax_ref: str | None, out: str) -> _Result:
    """What `rebase --accept-review` would change, as a diff for the top of the manifest's repository."""
    manifest = series.manifest
    revisions = UpstreamHistory.open(workspace.open_xla(manifest), manifest.xla.url, manifest.xla.base).onto(onto)
    session = Session(onto, "", "", jax_ref, accept_all=True)
    writes = rebase(series, revisions, session, lambda name: None, dry_run=True).writes
    root = manifest.folder.resolve()
    prefix = location.prefix if (location := worktree.locate(root)) else ""
    change = []
    for path, write in sorted(writes.items()):
        name, old = os.path.normpath(os.path.join(prefix, path)), read_file(root / path)
        change.append(
            FileChange(name, name, old, File(write.file.data, old.mode) if write.file and old else write.file)
        )
    if change:
        replace_file(Path(out), write_diff(tuple(change)))
    return {"files": len(change)}


def install_wheels(series: Series, workspace: WorkFolder, wheels: str) -> _Result:
    """Unlike `build --install`, this leaves alone the build that the user's own `test` and `run` use."""
    copy, python = built.read_copy(Path(wheels)), find_python(None)
    if python.version != copy.record.options.python:
        python = find_python(copy.record.options.python)
    return {"environment": str(install.install(copy, python, _tell))}


CHORES: dict[str, Callable[..., _Result]] = {it.__name__: it for it in (fetch, obtain, rebase_diff, install_wheels)}


def main(chore: str, given: str) -> int:
    arguments = json.loads(given)
    workspace = WorkFolder(*map(Path, arguments.pop("workspace")))
    try:
        result = CHORES[chore](load_series(Path(os.environ["XLAPATCH_MANIFEST"])), workspace, **arguments)
    except XlapatchError as error:
        _tell(str(error))
        print(json.dumps({"exit": error.exit_code, "errors": [asdict(problem) for problem in error.problems]}))
        return error.exit_code
    print(json.dumps(result))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
