import json
import os
import subprocess
import sys

import pytest
from world import write, xlapatch

from xlapatch.builds import disk, installed
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import locked

pytestmark = pytest.mark.usefixtures("world")


def aged(folder, count):
    """Entries named like builds, the oldest first."""
    entries = [folder.made() / f"a{number:011}" for number in range(count)]
    for age, entry in enumerate(entries):
        write(entry, {"file": "x" * 1000})
        os.utime(entry, (age, age))
    return entries


def left(entries):
    return [number for number, entry in enumerate(entries) if entry.exists()]


def test_a_build_prunes_the_oldest_but_not_one_under_way_or_a_folder_of_the_users(forge):
    old = aged(CacheFolder.BUILDS, 12)
    write(mine := CacheFolder.BUILDS.path / "mine", {"notes": ""})
    os.utime(mine, (0, 0))
    with locked(old[0]):
        forge.build()
    assert left(old) == [0, *range(3, 12)] and mine.is_dir()


def test_an_environment_stays_while_it_is_recent_or_installed_or_a_program_runs_on_it(world):
    old, packages = aged(CacheFolder.ENVIRONMENTS, 6), aged(CacheFolder.PACKAGES, 5)
    installation = "lib/python3/site-packages/xlapatch_quick/" + disk.guest.INSTALLATION
    for environment, needed in zip(old[1:3], packages, strict=False):
        write(environment, {installation: json.dumps({"packages": [str(needed)]})})
    installed.make_current(world.manifest, old[0])
    become = "import os, pathlib, sys; from xlapatch.system.cache import hold; hold(pathlib.Path(sys.argv[1]))\n"
    become += "os.execvp('sh', ['sh', '-c', 'echo; read line'])"
    with subprocess.Popen([sys.executable, "-c", become, old[1]], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        for age, entry in enumerate(old):
            os.utime(entry, (age, age))
        disk.prune_environments()
        assert (left(old), left(packages)) == ([0, 1, 3, 4, 5], [0, 2, 3, 4])
        assert xlapatch("cache", "--json", "--clear", "environments").json["in_use"] == [str(old[1])]
        assert (left(old), left(packages)) == ([1], [0])


def test_bazels_cache_loses_its_least_used_files_even_when_the_build_fails(forge, monkeypatch):
    files = [CacheFolder.BAZEL.path / name for name in ("notes", "cas/aa/1", "ac/bb/2", "cas/cc/3")]
    for age, file in enumerate(files):
        write(file.parent, {file.name: ""})
        os.truncate(file, 400 * 10**6)  # It is sparse.
        os.utime(file, (age, age))
    monkeypatch.setenv("MOCK_BAZEL", "fail Broken.")
    forge.build("--cache-limit", "1", code=1)
    assert left(files) == [0, 2, 3]


def test_cache_shows_each_part_and_clears_those_that_are_named():
    builds, wheels = aged(CacheFolder.BUILDS, 2), aged(CacheFolder.WHEELS, 1)
    (builds[0] / "twin").hardlink_to(builds[0] / "file")
    sizes = {part["name"]: part["bytes"] for part in xlapatch("cache", "--json").json["parts"]}
    assert (sizes["builds"], sizes["wheels"], sizes["bazel"]) == (2000, 1000, 0)
    assert "Did you mean 'wheels'?" in xlapatch("cache", "--clear", "builds", "wheel", code=2).text and left(builds)
    assert xlapatch("cache", "--json", "--clear", "builds").json["freed"] == 2000
    assert (left(builds), left(wheels)) == ([], [0])
    assert "Freed 0 MB" in xlapatch("cache", "--clear", "all").text and not left(wheels)
