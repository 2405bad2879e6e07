import pytest
from world import Moved, Script, git, snapshot, source, write

A, B = "xla/a.cc", "xla/b.cc"


def insert(before, line):
    return (f"  int {before} =", f"  {line};\n  int {before} =")


@pytest.fixture
def world(world):
    world.start({A: source("Run", "Stop"), B: source("Walk"), ".gitignore": "*.log\n"})
    world.patch("first", {A: insert("run_2", "First()")})
    world.patch("second", {A: insert("run_4", "Second()")})
    world.patch("third", {B: insert("walk_4", "Third()")}, context=0)
    world.manifest.write_text("# Ours.\n" + world.manifest.read_text() + "\n# The end.\n")
    world.run("apply")
    return world


def comes_back(world):
    """`unapply` leaves nothing, and `apply` gives the saved files again."""
    saved = snapshot(world.xla)
    assert world.status("--upstream", "HEAD")["checkout"]["state"] == "applied"
    world.run("unapply")
    assert not world.dirty()
    assert {it["verdict"] for it in world.run("apply", "--json").json["patches"]} <= {"clean", "merged"}
    return snapshot(world.xla) == saved


def test_edits_and_new_files_become_a_patch_and_the_manifest_keeps_its_text(world):
    before = world.manifest.read_text()
    write(world.xla, {A: insert("stop_3", "Mine()"), "xla/tool.sh": Script("true\n"), "xla/c.cc": Moved(B)})
    edited = snapshot(world.xla)
    world.run("save", "mine", "--reason", "It's: #1", "--kind", "improvement")
    entry = '- name: mine\n  file: patches/mine.patch\n  kind: improvement\n  reason: "It\'s: #1"\n'
    assert world.manifest.read_text() == before.replace("\n# The end.", entry + "\n# The end.")
    assert "rename from xla/b.cc" in world.file_of("mine").read_text()
    assert snapshot(world.xla) == edited and comes_back(world)


def test_paths_choose_what_is_saved(world, monkeypatch):
    write(world.xla, {A: insert("stop_3", "Mine()"), B: insert("walk_7", "Later()"), "run.log": "Ignored.\n"})
    assert "nowhere has no edits" in world.run("save", "mine", A, "nowhere", "--reason", "R", code=2).text
    assert world.run("save", "mine", A, "--reason", "R", "--json").json["paths"] == [A]
    assert world.status()["checkout"]["edited"] == [B]
    monkeypatch.chdir(world.xla / "xla")
    assert world.run("save", "mine", "b.cc", "../run.log", "--json").json["paths"] == ["run.log", B]
    assert comes_back(world)


def test_edits_fold_into_a_patch_in_the_middle_and_later_ones_are_carried(world):
    third = world.file_of("third").read_bytes()
    write(world.xla, {A: [("First()", "First(1)"), insert("run_3", "More()")]})
    assert world.run("save", "first", "--json").json["carried"] == ["second"]
    first = world.file_of("first").read_text()
    assert "+  First(1);" in first and "+  More();" in first and "Second" not in first and "Subject: " in first
    assert "   More();" in world.file_of("second").read_text() and world.file_of("third").read_bytes() == third
    assert comes_back(world)


@pytest.mark.parametrize("into", ["maker", "later"])
def test_a_file_that_the_series_made_can_be_edited_and_saved(world, into):
    write(world.xla, {"xla/new.cc": source("New")})
    world.run("save", "maker", "--reason", "R")
    write(world.xla, {"xla/new.cc": insert("new_3", "More()")})
    world.run("save", into, "--reason", "R")
    assert "+  More();" in world.file_of(into).read_text() and comes_back(world)


def test_a_patch_keeps_its_context_width(world):
    write(world.xla, {B: insert("walk_7", "More()")})
    world.run("save", "third")
    assert "int walk" not in world.file_of("third").read_text() and comes_back(world)


def test_edits_made_on_a_later_upstream_are_saved_against_the_base(world):
    world.run("unapply")
    world.upstream("Move and edit", {"xla/moved/b.cc": Moved(B), A: insert("stop_8", "Theirs()")})
    git(world.xla, "checkout", "-q", "--detach", "main")
    world.run("apply")
    write(world.xla, {"xla/moved/b.cc": insert("walk_7", "Mine()"), A: insert("stop_2", "Mine()")})
    world.run("save", "second")
    assert f"+++ b/{B}" in (patch := world.file_of("second").read_text()) and "Theirs" not in patch
    assert comes_back(world)

    write(world.xla, {A: ("Theirs()", "Theirs(2)")})
    assert "xlapatch rebase" in world.run("save", "new", "--reason", "R", code=1).text


@pytest.mark.parametrize(
    ("edit", "args", "code", "words"),
    [
        ({A: ("Second()", "Second(2)")}, ["first"], 1, "the edits do not fit first"),
        ({B: ("  Third();\n", "")}, ["third"], 1, "undo all of third"),
        ({}, ["first"], 1, "has no edits to save"),
        ({A: ("First()", "First(1)")}, ["frist"], 2, "Did you mean 'first'? For a new patch, add --reason"),
        ({A: ("First()", "First(1)")}, ["../x", "--reason", "R"], 2, "cannot be named"),
        ({A: ("First()", "First(1)")}, ["first", "/etc"], 2, "is not in the checkout"),
        ({A: ("First()", "First(1)")}, ["new", "--reason", "R", "--dry-run"], 0, "Would save"),
    ],
)
def test_a_refusal_leaves_the_edits_and_every_file_as_they_were(world, edit, args, code, words):
    write(world.xla, edit)
    before = snapshot(world.root), (world.xla / ".git/xlapatch/state.zip").read_bytes()
    assert words in world.run("save", *args, code=code).text
    assert (snapshot(world.root), (world.xla / ".git/xlapatch/state.zip").read_bytes()) == before


def test_edits_that_the_new_series_would_not_give_back_are_not_saved(world):
    world.run("apply", "--skip", "second")
    write(world.xla, {A: insert("run_4", "Second()")})
    before = snapshot(world.fork)
    assert "would not come back the same" in world.run("save", "first", code=1).text
    assert snapshot(world.fork) == before


def test_edits_of_a_checkout_without_the_series_go_on_top_of_it(world):
    world.run("unapply")
    write(world.xla, {A: insert("stop_3", "Mine()")})
    world.run("save", "mine", "--reason", "R")
    assert world.status()["checkout"]["state"] == "out-of-date"
    world.run("apply")
    assert world.read(A).count("Mine()") == world.read(A).count("First()") == 1 and comes_back(world)


@pytest.mark.parametrize(
    "tail",
    [
        "",
        "patches:  # None yet.\n",
        "patches: []  # None yet.\ntests: []",
        "patches: ~\n",
        "patches: [{name: x, reason: R, retired: yes}]\n",
        "patches:\n    -   name: x\n        retired: yes\n        reason: >-\n            Long.\n\n# Ok.\ntests: []\n",
        "patches:\r\n- {name: x, reason: R, retired: yes}  # One.\r\n",
        "patches:\n  -\n    name: x\n    reason: R\n    retired:\n      reason: Gone.\n",
    ],
)
def test_an_entry_is_added_to_a_manifest_of_any_layout(world, tail):
    world.run("unapply")
    world.manifest.write_bytes(f"version: 1\nxla: {{base: '{world.base}'}}\n{tail}".encode())
    write(world.xla, {A: insert("stop_3", "Mine()")})
    world.run("save", "mine", "--reason", "R")
    assert world.verdicts("--upstream", "HEAD")["mine"] == "clean"
    assert world.manifest.read_text().count("#") == tail.count("#")
