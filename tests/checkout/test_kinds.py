"""The many things that --xla can name."""

import shutil

import pytest
from world import Moved, git, snapshot, source, write, xlapatch

A, B = "xla/a.cc", "docs/b.txt"
FILES = {A: source("Run", "Stop"), B: "one\ntwo\n"}


@pytest.fixture
def world(world):
    world.start(FILES).patch("p", {A: ("  int run_2", "  Early();\n  int run_2"), B: "one\ntwo\nthree\n"}, context=0)
    return world


def linked(world):
    git(world.xla, "worktree", "add", "-q", "--detach", world.root / "linked", world.base)
    return world.root / "linked"


def outer_project(world, files):
    write(world.root / "outer", files)
    git(world.root / "outer", "init", "-q")
    git(world.root / "outer", "add", "-A")
    git(world.root / "outer", "commit", "-qm", "Start")
    return world.root / "outer"


def submodule(world):
    outer = outer_project(world, {"README": ""})
    git(outer, "-c", "protocol.file.allow=always", "submodule", "add", "-q", "-b", "main", world.url, "xla")
    return outer / "xla"


def sparse(world):
    folder = world.clone("sparse", "--filter=blob:none", "--sparse")
    git(folder, "sparse-checkout", "set", "xla")
    return folder


def archive(world, parent=None):
    write((parent or world.root) / "archive", FILES)
    return (parent or world.root) / "archive"


def tensorflow(world, files=FILES):
    return outer_project(world, {"tensorflow/BUILD": ""} | {f"third_party/xla/{it}": files[it] for it in files})


KINDS = {
    "partial": lambda world: world.clone("partial", "--filter=blob:none"),
    "shallow": lambda world: world.clone("shallow", "--depth=1"),
    "sparse": sparse,
    "autocrlf": lambda world: world.clone("crlf", "--config=core.autocrlf=true"),
    "linked work tree": linked,
    "submodule": submodule,
    "archive": archive,
    "archive in another repository": lambda world: archive(world, outer_project(world, {"README": ""})),
    "inside TensorFlow": lambda world: tensorflow(world) / "third_party/xla",
}


@pytest.mark.parametrize("kind", KINDS)
def test_apply_status_and_unapply_work(world, kind):
    folder = KINDS[kind](world)
    before = snapshot(folder)
    world.run("apply", xla=folder)
    newline = "\r\n" if kind == "autocrlf" else "\n"
    assert f"  Early();{newline}  int run_2".encode() in (folder / A).read_bytes()
    assert "three" in (folder / B).read_text()
    assert "Nothing to write" in world.run("apply", xla=folder).out
    assert world.status(xla=folder)["checkout"]["state"] == "applied"
    world.run("unapply", xla=folder)
    assert snapshot(folder) == before
    assert not world.dirty()


def test_a_sparse_checkout_ends_clean_even_after_git_has_noticed_the_file(world):
    folder = sparse(world)
    world.run("apply", xla=folder)
    world.dirty(folder)
    world.run("unapply", xla=folder)
    assert not world.dirty(folder)


def test_tensorflows_top_folder_stands_for_its_xla_and_can_be_committed_to(world):
    folder = tensorflow(world)
    world.run("apply", "--commit", xla=folder)
    assert b"Early" in git(folder, "show", f"HEAD:third_party/xla/{A}")
    assert not world.dirty(folder)


def test_a_copy_at_another_revision_merges_with_history_from_a_clone(world):
    folder = tensorflow(world, FILES | {A: "// Shifted.\n" * 3 + FILES[A]})
    assert "another version of the file" in world.run("apply", code=1, xla=folder).text
    world.run("apply", "--objects", world.xla, xla=folder)
    assert "  Early();\n  int run_2" in (folder / "third_party/xla" / A).read_text()


def test_an_absent_folder_is_cloned_at_the_base_and_status_then_works_offline(world):
    world.upstream("Edit", {A: ("stop_7 = Step7", "stop_7 = Leap")})
    moved = world.upstream("Move", {"xla/hlo/a.cc": Moved(A)})
    folder = world.root / "deep" / "fresh"
    assert "Cloning" in world.run("apply", xla=folder).err
    assert git(folder, "rev-parse", "HEAD").decode().strip() == world.base
    assert git(folder, "config", "remote.origin.partialclonefilter") == b"blob:none\n"
    assert "Early" in (folder / A).read_text()
    shutil.rmtree(world.xla)
    report = world.status("--no-cache", xla=folder)
    assert (report["patches"][0]["commit"], report["missing"]) == (moved, [])


def test_a_failed_clone_leaves_no_folder(world):
    world.url = (world.root / "nowhere").as_uri()
    world.save()
    assert "cannot clone" in world.run("apply", code=3, xla=world.root / "deep" / "fresh").err
    assert not list((world.root / "deep").iterdir())


def test_a_base_that_a_shallow_clone_lacks_is_fetched_by_apply_alone(world):
    world.upstream("Edit", {A: ("stop_7 = Step7", "stop_7 = Leap")})
    folder = world.clone("shallow", "--depth=1", "--branch=main")
    assert f"fetch --depth=1 origin {world.base}" in world.run("status", code=3, xla=folder).err
    world.run("apply", xla=folder)
    assert "Early" in (folder / A).read_text() and "Leap" in (folder / A).read_text()


def test_a_bare_repository_serves_all_but_apply(world):
    folder = world.clone("bare", "--bare")
    assert "bare repository" in world.run("apply", code=3, xla=folder).err
    assert world.status(xla=folder)["checkout"] is None
    world.run("export", "--out", "out", xla=folder)
    world.run("rebase", "--onto", "main", xla=folder)


def test_the_checkout_comes_from_the_flag_then_the_variable_then_the_manifest(world, monkeypatch):
    other = archive(world)
    assert xlapatch("apply", "--json", "--manifest", world.manifest).json["path"] == str(world.xla)
    monkeypatch.setenv("XLAPATCH_XLA", str(other))
    assert xlapatch("apply", "--json", "--manifest", world.manifest).json["path"] == str(other)
    assert world.run("apply", "--json").json["path"] == str(world.xla)
