"""What a command writes besides its result: reports, and progress."""

import os

import pytest
from world import snapshot, write

from xlapatch.cli.output import terminal


@pytest.fixture
def world(world):
    world.start({"a.cc": "int a;\n"})
    world.patch("one", {"a.cc": "int b;\n"})
    world.manifest.write_text(world.manifest.read_text() + "profiles: [flags.env]\n")
    write(world.fork, {"flags.env": "", "unlisted.diff": "Mine.\n", "other/manifest.yaml": "Mine.\n"})
    (world.root / "link").symlink_to(world.fork)
    os.link(world.manifest, world.root / "twin.html")
    return world


@pytest.mark.parametrize(
    "words",
    [
        ("status", "--html", "fork/manifest.yaml"),
        ("status", "--html", "fork/other/manifest.yaml"),
        ("status", "--html", "twin.html"),
        ("status", "--html", "link/patches/../flags.env"),
        ("test", "--junit", "fork/patches/one.patch"),
        ("test", "--junit", "fork/unlisted.diff"),
        ("rebase", "--onto", "main", "--dry-run", "--pr-text", "link/manifest.yaml"),
        ("nightly", "--out", "fork/manifest.yaml"),
    ],
    ids=" ".join,
)
def test_a_report_is_not_written_over_a_patch_or_a_file_of_the_series(world, words):
    before = snapshot(world.fork)
    assert f"{words[-2]} would write over" in world.run(*words, code=2).err
    assert snapshot(world.fork) == before


def test_a_report_replaces_an_earlier_one_beside_the_manifest(world):
    write(world.fork, {"status.html": "Old."})
    world.run("status", "--html", "fork/status.html")
    assert "<html" in (world.fork / "status.html").read_text()


def test_a_pipe_gets_no_progress(capsys, monkeypatch):
    minutes = iter(range(0, 6000, 60))
    monkeypatch.setattr(terminal.time, "monotonic", lambda: next(minutes))
    with terminal.meter("Reading", 3) as begin:
        for item in "abc":
            begin(item)
    assert capsys.readouterr() == ("", "")
