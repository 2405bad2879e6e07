"""The nightly job's steps that are no command of their own. Each runs as a process, so that it can be timed out.

`python -m xlapatch.automation.nightly.chores CHORE JSON` prints its result as the commands do with --json.
"""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from xlapatch.automation.steps import Json
from xlapatch.automation.work_folder import WorkFolder
from xlapatch.builds import built, install
from xlapatch.builds.python import find_python
from xlapatch.carry.revisions import UpstreamHistory
from xlapatch.diffs.write import write_diff
from xlapatch.errors import XlapatchError
from xlapatch.repo import remote, worktree
from xlapatch.series.load import Series, load_series
from xlapatch.series.rebase.move import rebase
from xlapatch.series.rebase.session import Session
from xlapatch.series.status.survey import commit_info
from xlapatch.series.upstream import pin_in
from xlapatch.system.folder import read_file, replace_file
from xlapatch.system.trees import File, FileChange


def _tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def fetch(series: Series, work: WorkFolder, follows: str, jax_ref: str | None) -> Json:
    """Choose the night's commits of XLA and JAX."""
    manifest, jax, target = series.manifest, None, ""
    xla, url = work.open_xla(manifest), manifest.xla.url
    if follows != "base" or not xla.resolve(manifest.xla.base):
        target = remote.fetch(xla, url, manifest.xla.track)
    history = UpstreamHistory.open(xla, url, manifest.xla.base)
    if jax_ref:
        repo = work.open_jax(manifest)
        commit = remote.fetch(repo, manifest.jax.url, jax_ref)
        jax = asdict(commit_info(UpstreamHistory(repo, manifest.jax.url, commit), commit))
        if follows == "jax":
            target = remote.require(xla, url, pin_in(repo.tree(commit), jax_ref))
    return {"xla": asdict(commit_info(history, history.base if follows == "base" else target)), "jax": jax}


def obtain(series: Series, work: WorkFolder, xla: str, jax: str | None, check_out: bool) -> Json:
    """Download the night's commits, which may be absent on another machine than the one that chose them."""
    manifest, repo = series.manifest, work.open_xla(series.manifest)
    remote.require(repo, manifest.xla.url, xla)
    if check_out:
        remote.reset_to(repo, xla)
        if jax:
            clone = work.open_jax(manifest)
            remote.reset_to(clone, remote.require(clone, manifest.jax.url, jax))
    remote.require(repo, manifest.xla.url, manifest.xla.base)
    return {}


def rebase_diff(series: Series, work: WorkFolder, onto: str, jax_ref: str | None, out: str) -> Json:
    """Write what `rebase --accept-review` would change, as a diff for the top of the manifest's repository."""
    manifest = series.manifest
    revisions = UpstreamHistory.open(work.open_xla(manifest), manifest.xla.url, manifest.xla.base).onto(onto)
    session = Session(onto, "", "", jax_ref, accept_all=True)
    writes = rebase(series, revisions, session, lambda name: None, dry_run=True).writes
    root = manifest.folder.resolve()
    prefix = location.prefix if (location := worktree.locate(root)) else ""
    change = []
    for path, write in sorted(writes.items()):
        name, old = os.path.normpath(os.path.join(prefix, path)), read_file(root / path)
        new = File(write.file.data, old.mode) if write.file and old else write.file
        change.append(FileChange(name, name, old, new))
    if change:
        replace_file(Path(out), write_diff(tuple(change)))
    return {"files": len(change)}


def install_wheels(series: Series, work: WorkFolder, wheels: str) -> Json:
    """Install the night's build, and leave alone the one that the user's own `test` and `run` use."""
    copy, python = built.read_copy(Path(wheels)), find_python(None)
    if python.version != copy.record.options.python:
        python = find_python(copy.record.options.python)
    return {"environment": str(install.install(copy, python, _tell))}


_CHORES: dict[str, Callable[..., Json]] = {it.__name__: it for it in (fetch, obtain, rebase_diff, install_wheels)}


def main(chore: str, given: str) -> int:
    arguments = json.loads(given)
    work = WorkFolder(*map(Path, arguments.pop("work")))
    try:
        result = _CHORES[chore](load_series(Path(os.environ["XLAPATCH_MANIFEST"])), work, **arguments)
    except XlapatchError as error:
        _tell(str(error))
        print(json.dumps(error.as_json()))
        return error.exit_code
    print(json.dumps(result))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
