import io

import pytest
import yaml
from world import Link, Moved, Script, git, snapshot, source, write, xlapatch

A, B = "xla/a.cc", "xla/b.cc"
ONE = {A: ("  int run_2 =", "  One();\n  int run_2 =")}
TWO = {A: ("One();", "One(2);"), "xla/c.cc": Moved(B), "go.sh": Script("true\n"), "link": Link("go.sh"), "bin": b"\0\1"}


@pytest.fixture
def world(world):
    tsl = {"xla/tsl/platform/env.h": "int env;\n", "third_party/tsl/tsl/platform/env.h": "// Forwards.\n"}
    included = '#include "xla/a.h"\n#include "xla/tsl/platform/env.h"\n#include "tsl/platform/path.h"\n'
    files = {A: source("Run", "Stop"), B: source("Walk"), "xla/d.cc": included}
    return world.start({**files, **tsl, "third_party/tsl/tsl/platform/path.h": "int path;\n"})


def two_commits(world):
    first = world.commit_on(world.base, "Add one\n\nA body.\n\n---\n--- a/not\n+++ b/a diff\n@@ -1 +1 @@", ONE)
    return first, world.commit_on(first, "Grüße: [2] and more", TWO)


def mbox(world, tip):
    return git(world.xla, "format-patch", "--stdout", "--cover-letter", f"{world.base}..{tip}")


def entries(world):
    return yaml.safe_load(world.manifest.read_text())["patches"]


def gives(world, commit):
    world.run("apply")
    git(world.xla, "add", "-A")
    return not git(world.xla, "diff", "--cached", "--stat", commit)


def test_an_mbox_gives_a_patch_for_each_mail_and_only_once(world):
    _, tip = two_commits(world)
    write(world.root, {"two.mbox": mbox(world, tip)})
    world.run("import", "two.mbox")
    assert [entry["name"] for entry in entries(world)] == ["add-one", "gr-e-2-and-more"]
    assert "has it already" in world.run("import", "two.mbox").text and len(entries(world)) == 2
    assert gives(world, tip)


def test_a_patch_comes_from_standard_input_with_the_given_name_and_reason(world, monkeypatch):
    first, _ = two_commits(world)
    diff = git(world.xla, "diff", world.base, first)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(diff)))
    world.run("import", "-", "--name", "one", "--reason", "$(yes): no")
    assert entries(world) == [{"name": "one", "file": "patches/one.patch", "reason": "$(yes): no"}]
    assert world.file_of("one").read_bytes() == diff


def test_a_url_and_another_projects_pull_request_are_downloaded(world, served):
    first, tip = two_commits(world)
    files = {"fix.diff": git(world.xla, "diff", world.base, first), "page": "<!DOCTYPE html><html>"}
    write(world.root / "www", {**files, "o/xla/pull/7.patch": git(world.xla, "format-patch", "--stdout", "-2", tip)})
    assert (
        world.run("import", f"{served}/fix.diff?token=sesame", "--dry-run", "--json").json["patches"][0]["name"]
        == "fix"
    )
    assert (
        "HTTP 404" in (text := world.run("import", f"{served}/no?token=sesame", code=3).text) and "sesame" not in text
    )
    assert "looks like a web page" in world.run("import", f"{served}/page", code=2).text
    world.run("import", f"{served}/o/xla/pull/7/files")
    assert [(it["name"], it["upstream"]) for it in entries(world)] == [("add-one", f"{served}/o/xla/pull/7")]
    assert gives(world, tip)


def test_a_pull_request_is_fetched_by_number_as_one_patch(world):
    clone = world.clone("clone")
    later = world.upstream("Upstream moves on", {B: ("walk_8;", "walk_7;")})
    tip = world.commit_on(world.commit_on(later, "Add one", ONE), "Review", {A: ("One();", "One(2);")})
    git(world.xla, "update-ref", "refs/pull/12/head", tip)
    assert "cannot fetch refs/pull/13/head" in world.run("import", "13", xla=clone, code=3).text
    (entry,) = world.run("import", "#12", "--json", xla=clone).json["patches"]
    assert (entry["name"], entry["base"]) == ("add-one", later)
    world.run("apply", xla=clone)
    assert "One(2);" in (clone / A).read_text() and world.dirty(clone) == [f" M {A}"]


def test_a_backport_is_upstreamed_once_the_base_passes_it(world):
    before = world.upstream("Unrelated", {A: ("stop_8;", "stop_7;")})
    fix = world.upstream("Fix the run", ONE)
    world.run("import", fix[:10])
    assert {key: entries(world)[0][key] for key in ("kind", "upstream", "base")} == {
        "kind": "backport",
        "upstream": fix,
        "base": before,
    }
    world.run("apply")
    assert "One();" in world.read(A) and "stop_8;" in world.read(A)
    assert [(it["verdict"], it["commit"]) for it in world.status()["patches"]] == [("upstreamed", fix)]


def test_a_revert_undoes_a_commit_and_is_not_taken_for_it(world):
    slow = world.upstream("Make it slow", ONE)
    world.base = world.upstream("Later", {A: ("stop_8;", "stop_7;")})
    world.upstream("Later still", {B: ("walk_8;", "walk_7;")})
    world.save()
    world.run("import", slow, "--revert")
    assert world.verdicts() == {"revert-make-it-slow": "clean"}
    assert "One();" not in world.carried(A)


@pytest.mark.parametrize("way", ["range", "branch", "remote"])
def test_a_forks_commits_become_a_new_manifest_with_their_authors(world, way):
    clone = world.clone("clone")
    _, tip = two_commits(world)
    git(world.xla, "branch", "fork", world.commit_on(tip, "Nothing", {}))
    world.upstream("Upstream moves on", {"README": "New.\n"})
    world.manifest.unlink()
    args = {"range": ["main..fork"], "branch": ["fork"], "remote": ["fork", "--remote", world.url]}[way]
    result = world.run("import", *args, "--json", xla=clone if way == "remote" else None).json
    assert (result["created"], result["base"], len(result["patches"])) == (True, world.base, 2)
    assert "changes no file" in result["notes"][0]
    world.run("apply", "--commit")
    log = ("log", "-2", "--format=%an %ae %ad %s %T")
    assert git(world.xla, *log) == git(world.xla, *log, tip)


def test_a_branch_that_merged_upstream_brings_only_its_own_commits(world):
    first = world.commit_on(world.base, "Add one", ONE)
    later = world.upstream("Upstream moves on", {B: ("walk_8;", "walk_7;")})
    git(world.root / "desk", "checkout", "-q", "-b", "fork", first)
    git(world.root / "desk", "merge", "-q", "--no-edit", later)
    world.manifest.unlink()
    result = world.run("import", "fork", "--json").json
    assert (result["base"], [it["name"] for it in result["patches"]]) == (later, ["add-one"])
    assert "merged upstream" in result["notes"][0]


def test_a_quilt_series_keeps_its_order_and_strip_levels(world):
    first, tip = two_commits(world)
    plain = git(world.xla, "diff", "--no-prefix", world.base, first).split(b"\n", 2)[2]
    series = "# Ours.\nz.diff -p0  # First.\n\n#off.patch\nsub/a.patch\n"
    write(world.root / "q", {"series": series, "z.diff": plain, "sub/a.patch": git(world.xla, "show", "--binary", tip)})
    world.run("import", "q")
    assert [(it["name"], it.get("strip")) for it in entries(world)] == [("z", 0), ("a", None)]
    assert gives(world, tip)
    write(world.root / "q", {"series": "z.diff -R\n"})
    assert "series:1: cannot import z.diff with -R" in world.run("import", "q/series", code=2).text


def test_a_bazel_rule_gives_the_pin_and_its_patches_stay_where_they_are(world, monkeypatch):
    first, _ = two_commits(world)
    rule = f"""fail("never run")
pin = "{world.base}"
http_archive(name = "xla", urls = ["https://example.invalid/o/xla/archive/" + pin + ".tar.gz"],
    patch_args = ["-p1"], patches = ["//fixes:one.diff"], patch_cmds = ["touch pwned"])
"""
    write(world.root / "project", {"WORKSPACE": rule, "fixes/one.diff": git(world.xla, "diff", world.base, first)})
    monkeypatch.chdir(world.root / "project")
    assert "Not imported, from patch_cmds: touch pwned" in xlapatch("import", "WORKSPACE").text
    world.manifest = world.root / "project/manifest.yaml"
    content = yaml.safe_load(world.manifest.read_text())
    assert (content["xla"]["base"], content["xla"]["url"]) == (world.base, "https://example.invalid/o/xla")
    assert content["patches"][0]["file"] == "fixes/one.diff" and gives(world, first)


def test_tensorflows_new_layout_is_mapped_and_other_files_are_listed(world):
    _, tip = two_commits(world)
    prefixes = ("--src-prefix=a/third_party/xla/", "--dst-prefix=b/third_party/xla/")
    other = "--- a/tensorflow/setup.py\n+++ b/tensorflow/setup.py\n@@ -1 +1 @@\n-a\n+b\n"
    diff = git(world.xla, "diff", "--binary", "--no-renames", *prefixes, world.base, tip)
    write(world.root, {"tf.patch": diff + other.encode(), "other.patch": other})
    assert "changes no file of XLA" in world.run("import", "other.patch", code=1).text
    assert world.run("import", "tf.patch", "--json").json["left_out"] == ["tensorflow/setup.py"]
    assert gives(world, tip)


def test_tensorflows_old_layout_has_its_includes_and_labels_mapped_too(world):
    patch = """\
--- a/tensorflow/compiler/xla/d.cc
+++ b/tensorflow/compiler/xla/d.cc
@@ -1,3 +1,4 @@
 #include "tensorflow/compiler/xla/a.h"
+#include "tensorflow/compiler/xla/b.h"  // In //tensorflow/compiler/xla:b.
 #include "tensorflow/tsl/platform/env.h"
 #include "tensorflow/core/platform/path.h"
--- a/tensorflow/core/platform/env.h
+++ b/tensorflow/core/platform/env.h
@@ -1 +1 @@
-int env;
+long env;
--- a/tensorflow/core/platform/cloud.h
+++ b/tensorflow/core/platform/cloud.h
@@ -1 +1 @@
-a
+b
"""
    write(world.root, {"old.patch": patch})
    assert "no such file: tensorflow/core/platform/cloud.h" in world.run("import", "old.patch").text
    assert world.run("apply", "--json").json["patches"][0]["leniencies"] == []
    assert '#include "xla/b.h"  // In //xla:b.\n' in world.read("xla/d.cc")
    assert world.read("xla/tsl/platform/env.h") == "long env;\n"


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        (["gone.patch"], 2, "gone.patch does not exist"),
        (["no-such-branch"], 3, "no-such-branch is not in the repository"),
        (["q/series"], 2, "missing.patch: cannot be read"),
        (["q/one.patch", "--name", "taken"], 2, "is taken"),
        (["q/one.patch", "--revert"], 2, "--revert takes one commit"),
        (["q/escape.patch"], 2, "leaves the checkout"),
        (["./fork"], 2, "has no patch files, and none of series"),
    ],
)
def test_a_bad_source_is_named_and_nothing_is_written(world, args, code, words):
    world.patch("taken", {B: ("walk_8;", "walk_7;")})
    one = git(world.xla, "diff", world.base, two_commits(world)[0])
    escape = "--- a/../x\n+++ b/../x\n@@ -1 +1 @@\n-a\n+b\n"
    write(world.root / "q", {"series": "one.patch\nmissing.patch\n", "one.patch": one, "escape.patch": escape})
    before = snapshot(world.fork)
    assert words in world.run("import", *args, code=code).text
    assert snapshot(world.fork) == before
