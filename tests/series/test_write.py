"""What every command that changes a series gets from the one writer: a backup that undoes it, and the rule's level."""

import shlex
import subprocess

import pytest
from world import git, snapshot, source, write, xlapatch

from xlapatch.manifest.load import load_manifest
from xlapatch.series.write import backups_of

A, B = "xla/a.cc", "xla/b.cc"


@pytest.fixture
def world(world):
    world.start({A: source("Run"), B: source("Walk")})
    world.patch("one", {A: ("Step2", "One")})
    world.patch("near", {A: ("Step4", "Near")})
    return world


def without_backups(folder):
    return {path: found for path, found in snapshot(folder).items() if ".xlapatch-backup" not in path}


def drop_and_undo(world, project):
    before = without_backups(project)
    out = world.run("drop", "one").out
    assert without_backups(project) != before
    subprocess.run(shlex.split(next(line for line in out.splitlines() if "cp -R" in line)), check=True)
    assert without_backups(project) == before


def test_a_file_that_is_rewritten_keeps_its_executable_bit(world):
    files = (world.manifest, world.file_of("near"))
    before = [path.read_bytes() for path in files]
    for path in files:
        path.chmod(0o755)
    world.run("drop", "one")
    for path, data in zip(files, before, strict=True):
        assert path.read_bytes() != data and path.stat().st_mode & 0o777 == 0o755


def test_a_backup_restores_the_manifest_under_its_own_name_and_the_rule(world):
    write(world.fork, {"patches/series": "one.patch\nnear.patch\n"})
    write(world.fork, {"manifest.yaml": ("xla:\n", "xla:\n  rule: patches/series\n")})
    world.manifest = world.manifest.rename(world.fork / "xlapatch.yaml")
    write(world.fork, {"manifest.yaml": "applications: []\n"})
    drop_and_undo(world, world.fork)

    released = world.fork / ".xlapatch-backup/2/manifest.yaml"
    write(world.fork, {".xlapatch-backup/2/manifest.yaml": world.manifest.read_text()})
    assert backups_of(load_manifest(world.manifest)) == [world.fork / ".xlapatch-backup/1/xlapatch.yaml", released]


def test_a_backup_restores_files_outside_the_manifests_folder_and_can_be_imported_from(world):
    text = world.manifest.read_text().replace("patches/", "../patches/")
    write(world.fork, {"manifest.yaml": None, "patches/series": "one.patch\nnear.patch\n"})
    write(world.fork, {"tools/manifest.yaml": text.replace("xla:\n", "xla:\n  rule: ../patches/series\n")})
    world.manifest = world.fork / "tools/manifest.yaml"
    drop_and_undo(world, world.fork)
    backup = world.fork / "tools/.xlapatch-backup/1/manifest.yaml"
    assert backup.read_bytes() == world.manifest.read_bytes()

    world.run("drop", "one")
    world.file_of("one").unlink()
    world.run("import", backup, "--only", "one")
    world.run("apply")
    assert "One" in world.read(A) and "Near" in world.read(A)


def test_new_patches_have_the_strip_level_of_the_rule(world):
    rule = f'git_repository(name = "xla", remote = "{world.url}", commit = "{world.base}", patches = ["//:p.patch"])\n'
    diff = git(world.xla, "diff", "--no-prefix", world.base, world.tip)
    project = world.root / "project"
    write(project, {"WORKSPACE": rule, "BUILD": "", "p.patch": diff})
    world.manifest = project / "manifest.yaml"
    world.run("import", project / "WORKSPACE", "--reason", "R")
    world.run("apply", "--commit")
    write(world.xla, {"a/new": "x\n"})
    git(world.xla, "add", "-A")
    git(world.xla, "commit", "-qm", "Synced")
    world.run("sync", "xlapatch/series")
    write(world.xla, {B: ("Step2", "Saved")})
    world.run("save", "saved", "--reason", "R")
    xlapatch("lint", "--strict", "--manifest", world.manifest)

    fresh = world.clone("fresh")
    git(fresh, "checkout", "-q", world.base)
    git(fresh, "apply", "-p0", *(project / f"{name}.patch" for name in ("p", "synced", "saved")))
    assert snapshot(fresh) == snapshot(world.xla)
