"""Which wheel, commit and JAX a quick build is made on."""

import importlib.metadata
import shutil
import subprocess
import sys

import programs
import pytest
import toy_runtime
from toy_runtime import path_of
from world import git, snapshot, write

from xlapatch.builds.python import find_python
from xlapatch.builds.quick import jax_release
from xlapatch.builds.quick.jax_release import Versions
from xlapatch.builds.toolchain import index
from xlapatch.builds.toolchain.matching import NearestWheel
from xlapatch.errors import Unavailable
from xlapatch.repo.objects import Repo
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import FolderTree

ONE = ("return 1;", "return 2;")
GROWN = {"xla/box.h": ("  int value", "  int first;\n  int value")}


@pytest.fixture
def moved(world, quick):
    """The series' base is two commits after the last that has the wheel's headers, which is returned."""
    last = world.upstream("Change no header", {"README.md": "More.\n"})
    world.upstream("Change a header", GROWN)
    base = world.upstream("Go on", {path_of("lines"): ("int a = 1;", "int a = 5;")})
    world.patch("one", {path_of("plain"): ONE})
    world.manifest.write_text(world.manifest.read_text().replace(world.base, base))
    git(world.xla, "checkout", "-q", "--detach", base)
    return last


def test_the_refusal_names_the_nearest_commit_and_the_option_builds_there(world, quick, moved, answers):
    refusal = " ".join(quick(code=3).text.split())
    assert f"usable wheel is {moved[:12]}, at a distance of 2" in refusal and "--quick --nearest-wheel" in refusal
    write(world.xla, {path_of("helper"): ONE})
    before = snapshot(world.xla)
    report = quick("--nearest-wheel", "--json").json
    assert (report["xla"]["commit"], report["distance"], report["xla"]["edits"]) == (moved, -2, [path_of("helper")])
    assert answers(report, "plain", "helper", "lines") == {"plain": 2, "helper": 2, "lines": 1}
    assert "2 commits before the base" in " ".join(quick("--nearest-wheel").text.split())
    assert snapshot(world.xla) == before


def test_an_edit_that_does_not_merge_at_the_nearest_commit_is_refused(world, quick, moved):
    write(world.xla, {path_of("lines"): ("int a = 5;", "int a = 6;")})
    assert "your edit does not merge" in quick("--nearest-wheel", code=1).text


@pytest.fixture
def days(world, monkeypatch):
    """A commit on each of nine days of March. Each has a header of its own."""
    world.start({"xla/a.h": "0\n"})
    commits = {}
    for day in range(1, 10):
        write(world.xla, {"xla/a.h": f"{day}\n"})
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"2026-03-0{day}T12:00:00Z")
        someone = ["-c", "user.name=Test", "-c", "user.email=test@invalid"]
        subprocess.run(["git", *someone, "commit", "-qam", "Go on"], cwd=world.xla, check=True)
        commits[day] = git(world.xla, "rev-parse", "HEAD").decode().strip()
    return commits


def nightly(day, series="2.0"):
    return f"tf-nightly=={series}.dev2026030{day}"


@pytest.mark.parametrize(
    ("wheels", "wanted", "chosen"),
    [
        ({nightly(2): 1, nightly(5): 4, nightly(6): 5}, 4, (nightly(5), 4)),
        ({nightly(2): 1, nightly(8): 7}, 3, (nightly(2), 1)),
        ({nightly(2): 1, nightly(8): 7}, 5, (nightly(8), 7)),
        ({nightly(2): 1, nightly(5): "unknown", nightly(8): 7}, 5, (nightly(8), 7)),
        ({nightly(2): 1, nightly(5): "4 without PJRT", nightly(9): 8}, 4, (nightly(2), 1)),
        ({nightly(3): 2, "tensorflow==2.0": 3, nightly(9, "2.1"): 8}, 3, ("tensorflow==2.0", 3)),
    ],
)
def test_the_nearest_usable_wheel_is_found_on_either_side(world, days, monkeypatch, wheels, wanted, chosen):
    for name, holds in wheels.items():
        library = "" if "without" in str(holds) else "GetGpuPjrtApi"
        files = {"include/xla/a.h": f"{str(holds).split()[0]}\n", "libtensorflow_cc.so.2": f"A library. {library}"}
        write(CacheFolder.WHEELS.path / name, files)
    monkeypatch.setattr(CacheFolder, "evict", lambda self: None)
    listed = [name.split("==") for name in wheels]
    monkeypatch.setattr(index, "versions", lambda wanted, *_: [version for name, version in listed if name == wanted])
    found = NearestWheel("tf-nightly", Repo(world.xla), days[wanted], days[9], for_gpus=True).find()
    assert (found.wheel, found.commit) == (chosen[0], days[chosen[1]])


RELEASES = {"0.9.2": (90, 3), "0.20.0": (150, 4), "0.21.0": (160, 4), "0.22.0": (170, 5)}


@pytest.fixture
def choose(world, monkeypatch):
    """Chooses among releases whose versions have been asked before, for a Python that has `installed`."""
    programs.isolate_pip(monkeypatch)
    for release, versions in RELEASES.items():
        write(CacheFolder.ANSWERS.path, {f"jaxlib-{release}": toy_runtime.versions(*versions)[toy_runtime.VERSIONS]})
    monkeypatch.setattr(index, "versions", lambda package, python: ["0.4.0", *RELEASES])

    def choose(wheel, named=None, installed=None):
        write(world.root / "tree", toy_runtime.versions(*wheel))
        python = find_python(None)
        python.packages["jaxlib"] = installed or ""
        return jax_release.choose(FolderTree(world.root / "tree"), python, named, may_download=True)[0]

    return choose


def test_the_series_own_jax_is_kept_unless_it_would_lose_lapack(choose):
    assert choose((159, 4), named="0.21.0") == "0.21.0"
    assert choose((180, 4), named="0.22.0") == "0.21.0"
    assert choose((180, 5), named="0.99.0", installed="0.20.0") == "0.20.0"


def test_another_jax_is_never_newer_than_the_wheel(choose):
    assert choose((165, 4), installed="0.9.2") == "0.9.2"
    assert choose((165, 4), installed="0.22.0") == "0.21.0"
    assert choose((159, 4), installed="0.21.0") == "0.20.0"
    with pytest.raises(Unavailable, match="is newer than the wheel"):
        choose((80, 3))


def test_real_jaxlib_tells_its_versions(world):
    release = importlib.metadata.version("jaxlib")
    versions = jax_release._versions_of(release, find_python(sys.executable))
    assert not versions.is_older_than(Versions((0, 112), (0, 3))) and versions.pjrt < (0, 1000)


def test_the_fingerprint_covers_the_compiler_and_the_users_headers(world, quick):
    def fingerprint(*options):
        return quick("--dry-run", "--json", *options).json["fingerprint"]

    seen = [fingerprint(), fingerprint("--cxx", shutil.which("g++"))]
    write(world.root / "headers", {"llvm/IR/Layout.h": "// Another release.\n"})
    assert len({*seen, fingerprint()}) == 3 and fingerprint() == fingerprint()
