"""The nightly job's steps that are no command of their own. Each runs as a process, so that it can be timed out.

`python -m xlapatch.automation.nightly.chores CHORE JSON` prints its result as the commands do with --json.
"""

import contextlib
import json
import os
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from xlapatch.automation import wheels
from xlapatch.automation.steps import Json
from xlapatch.automation.work_folder import WorkFolder
from xlapatch.builds import built, install
from xlapatch.builds.python import find_python
from xlapatch.builds.toolchain import index
from xlapatch.builds.toolchain.wheel import locate
from xlapatch.carry.history.commit_range import CommitRange
from xlapatch.carry.revisions import UpstreamHistory
from xlapatch.diffs.write import write_diff
from xlapatch.errors import Problem, Unavailable, XlapatchError
from xlapatch.project.bump import BumpOptions
from xlapatch.rebase.move import rebase
from xlapatch.rebase.session import Session
from xlapatch.repo import remote, worktree
from xlapatch.series.load import Series, load_series
from xlapatch.series.status.survey import commit_info
from xlapatch.series.upstream import pin_in
from xlapatch.suite import gpus
from xlapatch.system import remarks
from xlapatch.system.folder import read_file, replace_file
from xlapatch.system.trees import File, FileChange


def _tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def fetch(series: Series, work: WorkFolder, follows: str, jax_ref: str | None, wheel: str | None) -> Json:
    """Choose the night's commits of XLA and JAX, and the wheel if that is what the night follows."""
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
    if follows == "wheel":
        return {**choose_wheel(series, work, target, wheel), "jax": jax}
    return {
        "xla": asdict(commit_info(history, history.base if follows == "base" else target)),
        "jax": jax,
        "wheel": None,
    }


def choose_wheel(series: Series, work: WorkFolder, xla: str, wheel: str | None) -> Json:
    """Find the newest wheel that was built from a commit between the base and `xla`, and that commit."""
    manifest, repo = series.manifest, work.open_xla(series.manifest)
    end, history = (
        remote.require(repo, manifest.xla.url, xla),
        UpstreamHistory.open(repo, manifest.xla.url, manifest.xla.base),
    )
    commits = CommitRange(repo, history.base, end)
    found = wheels.newest(wheels.spec_for(manifest, wheel, at_base=end == history.base), commits)
    return {"wheel": found.wheel, "xla": asdict(commit_info(history, found.commit))}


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


def rebase_diff(series: Series, work: WorkFolder, onto: str, jax_ref: str | None, wheel: str | None, out: str) -> Json:
    """Write what `rebase --accept-review --fetch` would change, as a diff for the top of the manifest's repository."""

    def nightly_of(package: str, day: str) -> str:
        return wheel if wheel and wheel.startswith(f"{package}==") else index.nightly_of(package, day)

    manifest = series.manifest
    revisions = UpstreamHistory.open(work.open_xla(manifest), manifest.xla.url, manifest.xla.base).onto(onto)
    session = Session(onto, "", "", jax_ref, accept_all=True, bump=BumpOptions(fetch=True))
    result = rebase(series, revisions, session, lambda name: None, dry_run=True, nightly_of=nightly_of)
    root = manifest.folder.resolve()
    prefix = location.prefix if (location := worktree.locate(root)) else ""
    change, left = [], list(result.bump.rule.left if result.bump else ())
    for path, write in sorted(result.writes.items()):
        name, old = os.path.normpath(os.path.join(prefix, path)), read_file(root / path)
        new = File(write.file.data, old.mode) if write.file and old else write.file
        if name.startswith("../"):
            left.append(Problem("is outside the manifest's repository", "`xlapatch rebase` changes it too.", path))
        else:
            change.append(FileChange(name, name, old, new))
    if change:
        replace_file(Path(out), write_diff(tuple(change)))
    return {"left": Unavailable.json_for(left)}


def describe_gpu(series: Series, work: WorkFolder, xla: str, backend: str, out: str) -> Json:
    """Copy XLA's description of a GPU, if it has one, so that `gpu-compile` can run where there is no checkout."""
    with contextlib.suppress(XlapatchError):  # The suite says so if it needs one.
        replace_file(Path(out), gpus.description(gpus.default_for(backend), work.xla, series.manifest, xla).encode())
    return {}


def install_build(series: Series, work: WorkFolder, folder: str, wheel: str | None) -> Json:
    """Install a build of the night's, and leave alone the one that the user's own `test` and `run` use."""
    copy, python = built.read_copy(Path(folder)), find_python(None)
    if python.version != copy.record.options.python:
        python = find_python(copy.record.options.python)
    return {"environment": str(install.install(copy, python, locate(wheel, Path(), None) if wheel else None))}


_CHORES: dict[str, Callable[..., Json]] = {
    it.__name__: it for it in (fetch, choose_wheel, obtain, rebase_diff, describe_gpu, install_build)
}


def main(chore: str, given: str) -> int:
    arguments = json.loads(given)
    work = WorkFolder(*map(Path, arguments.pop("work")))
    try:
        result = _CHORES[chore](load_series(Path(os.environ["XLAPATCH_MANIFEST"])), work, **arguments)
    except XlapatchError as error:
        return _fail(error)
    except OSError as error:
        hint = "Check the path, its permissions and the free disk space."
        return _fail(Unavailable(error.strerror or str(error), hint, os.fsdecode(error.filename or "")))
    print(json.dumps(result))
    return 0


def _fail(error: XlapatchError) -> int:
    _tell(str(error))
    print(json.dumps(error.as_json()))
    return error.exit_code


if __name__ == "__main__":
    with remarks.shown_by(_tell):
        sys.exit(main(*sys.argv[1:]))
