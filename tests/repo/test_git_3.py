"""The defaults that git announces for 3.0: SHA-256, reftable, and no bare repository that is only found."""

import os
import shlex
import shutil
import subprocess

import pytest
from world import git, write, xlapatch

from xlapatch.diffs.read import parse_patch
from xlapatch.repo import process, remote, worktree
from xlapatch.repo.history import versions_of
from xlapatch.repo.objects import Repo

# As variables, which more versions of git know than the settings. One that is older than a format ignores its name.
GIT_3 = """#!/bin/sh
export GIT_DEFAULT_HASH="${GIT_DEFAULT_HASH:-sha256}" GIT_DEFAULT_REF_FORMAT=reftable
exec GIT -c safe.bareRepository=explicit "$@"
"""


@pytest.fixture
def world(world, monkeypatch):
    """A series with one patch, and a `git` that has the new defaults."""
    world.start({"xla/f.cc": "a\nb\n"}).patch("p", {"xla/f.cc": "a\nB\n"})
    write(world.root, {"bin/git": GIT_3.replace("exec GIT", f"exec {shlex.quote(shutil.which('git'))}")})
    (world.root / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{world.root / 'bin'}:{os.environ['PATH']}")
    process._program.cache_clear()
    yield world
    process._program.cache_clear()


def committed_with_sha256(folder):
    git(folder, "init", "-q", "--object-format=sha256")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "-m", "Start")


def test_a_new_clone_takes_the_series_as_commits(world):
    world.run("apply", "--commit", xla=world.root / "fresh")
    assert git(world.root / "fresh", "show", "HEAD:xla/f.cc") == b"a\nB\n"


def test_a_clone_that_starts_empty_can_fetch_and_borrow(world):
    repo = remote.own_clone(world.root / "own", world.url, world.xla)
    remote.reset_to(repo, remote.fetch(repo, world.url, "main"))
    assert (repo.folder / "xla/f.cc").read_text() == "a\nb\n"


def test_a_bare_repository_is_read_if_it_is_named(world):
    bare = world.clone("bare", "--bare")
    later = world.upstream("Later", {"g": "x\n"})
    assert world.verdicts(xla=bare) == {"p": "clean"}
    hint = world.run("status", "--upstream", later, "--json", xla=bare, code=3).text
    command = remote._fetch_command(Repo(bare), world.url, later)
    assert "--git-dir" in hint and subprocess.run(shlex.split(command)).returncode == 0

    remote.start_shallow_mirror(world.url, world.root / "mirror")
    assert remote.fetch(worktree.open_repository(world.root / "mirror"), world.url, "main") == later


def test_a_project_with_sha256_hashes_can_be_read(world):
    committed_with_sha256(world.fork)
    repo, location = Repo(world.fork / "patches"), worktree.locate(world.fork / "patches")
    head = repo.resolve("HEAD")
    assert repo.tree(head, location.prefix).get("p.patch").data == world.file_of("p").read_bytes()
    assert versions_of(repo, "p.patch", head) == [(head, None)]
    xlapatch("lint", "--manifest", world.manifest)


def test_an_xla_inside_such_a_project_is_an_archive(world):
    archive = shutil.copytree(world.xla, world.fork / "vendor", ignore=shutil.ignore_patterns(".git"))
    committed_with_sha256(world.fork)
    world.run("apply", xla=archive)
    assert (archive / "xla/f.cc").read_text() == "a\nB\n"
    committed_with_sha256(archive)
    assert "has SHA-256 hashes" in world.run("apply", xla=archive, code=3).text


def test_a_patch_from_such_a_repository_applies(world):
    write(world.root, {"work/xla/f.cc": "a\nb\n"})
    committed_with_sha256(world.root / "work")
    write(world.root, {"work/xla/f.cc": "a\nC\n", "work/xla/z.h": ""})
    git(world.root / "work", "add", "-A")
    patch = git(world.root / "work", "diff", "--cached", "--full-index")
    assert len(parse_patch(patch, "p").files[0].old_oid) == 64
    world.raw_patch("p", patch)
    world.run("apply")
    assert (world.read("xla/f.cc"), world.read("xla/z.h")) == ("a\nC\n", "")
