"""What a newcomer meets first: --help, demo, init, and the shipped series."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml
from world import git, snapshot, xlapatch

from xlapatch.cli.main import COMMANDS
from xlapatch.diffs.model import ADDED
from xlapatch.series.load import load_series

ROOT = Path(__file__).parents[2]


def test_help_imports_nothing_heavy():
    probe = "import sys; from xlapatch.cli.main import build_parser; build_parser(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout.split()
    assert "xlapatch.cli.main" in modules and "xlapatch.cli.apply" not in modules
    assert not {"git", "jax", "yaml", "rich", "jinja2", "pytest"}.intersection(modules)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_an_example_and_a_section_in_the_manual(command):
    usage = xlapatch(command, "--help").out
    assert f"xlapatch {command}" in usage.partition("\nexample:\n")[2]
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert f"xlapatch {command}" in manual
    assert not [flag for flag in re.findall(r"(?m)^  (--[a-z-]+)", usage) if flag not in manual]


def test_the_demo_shows_each_fate_and_leaves_a_folder_to_play_in(world, monkeypatch):
    variables = {"XLAPATCH_XLA": "the-real-checkout", "XLAPATCH_MANIFEST": "real.yaml", "XLAPATCH_SKIP": "real"}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(world.root / value))
    assert "1 clean, 1 merged, 1 upstreamed, 1 conflict" in xlapatch("demo").text
    assert "xlapatch-demo-2" in xlapatch("demo").out
    assert not (world.root / "the-real-checkout").exists()
    assert "not empty" in xlapatch("demo", "--dir", "xlapatch-demo", code=1).err
    for name in variables:
        monkeypatch.delenv(name)
    monkeypatch.chdir("xlapatch-demo/fork")
    xlapatch("rebase", "--onto", "main", code=1)
    xlapatch("rebase", "--skip")
    xlapatch("status")


def test_init_pins_a_name_to_its_commit_and_never_overwrites(world):
    world.start({"f": "x\n"})
    xlapatch("init", "--manifest", "new/manifest.yaml", "--base", "main")
    assert yaml.safe_load(Path("new/manifest.yaml").read_text())["xla"]["base"] == world.base
    xlapatch("status", "--manifest", "new")
    assert "exists already" in xlapatch("init", "--alpa", "--manifest", "new/manifest.yaml", code=1).err
    assert "cannot find nowhere" in xlapatch("init", "--base", "nowhere", "--xla", world.xla, code=3).err


def test_the_shipped_patches_hold_only_added_lines_tied_to_exact_files():
    patches = load_series(ROOT / "manifest.yaml").patches.values()
    assert len(patches) >= 5
    for patch in patches:
        assert b"apply with xlapatch" in patch.parts[0].prose
        assert all(len(file.old_oid) == 40 for file in patch.files)
        assert all(line[0] == ADDED for file in patch.files for hunk in file.hunks for line in hunk.body)
        assert not re.search(
            rb"^@@ [^@]*@@\n(?!\+#include)", patch.raw, re.MULTILINE
        )  # Only includes have no function.


def test_a_built_wheel_runs_the_demo_and_holds_the_shipped_series(world):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", world.root], cwd=ROOT, check=True)
    zipfile.ZipFile(next(world.root.glob("*.whl"))).extractall("site")

    def installed(*args):
        environment = os.environ | {"PYTHONPATH": str(world.root / "site")}
        return subprocess.run([sys.executable, *args], env=environment, check=True, capture_output=True, text=True)

    assert str(world.root / "site") in installed("-c", "import xlapatch; print(xlapatch.__file__)").stdout
    installed("-m", "xlapatch", "demo")
    installed("-m", "xlapatch", "status", "--manifest", "xlapatch-demo/fork", "--upstream", "HEAD", "--html", "x.html")
    installed("-m", "xlapatch", "init", "--alpa")
    assert Path("manifest.yaml").read_bytes() == (ROOT / "manifest.yaml").read_bytes()
    assert snapshot("patches") == snapshot(ROOT / "patches")


def test_without_git_the_error_says_what_to_install(world):
    world.start({"f": "x\n"})
    done = subprocess.run(
        [sys.executable, "-m", "xlapatch", "status"], cwd=world.fork, env={"PATH": "/nowhere"}, capture_output=True
    )
    assert (done.returncode, b"Install git" in done.stderr) == (3, True)


@pytest.mark.skipif("not config.getoption('--xla')", reason="needs --xla with a clone of XLA")
def test_the_shipped_series_fits_real_xla(request, tmp_path):
    clone, series = request.config.getoption("--xla"), load_series(ROOT / "manifest.yaml")
    where = ["--manifest", ROOT, "--xla", clone]
    report = xlapatch("status", "--json", "--upstream", series.manifest.xla.base, *where).json
    assert {it["verdict"] for it in report["patches"] if it["name"] in series.on} == {"clean"}
    xlapatch("export", "--out", tmp_path, *where)
    assert git(tmp_path, "apply", "--numstat", *sorted(tmp_path.glob("*.patch"))).count(b"\t0\t") >= len(series.on)
