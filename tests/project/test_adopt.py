"""The ways in which real projects carry patches: inside a patch to JAX, as commands, and as loose files."""

import pytest
import yaml
from world import git, snapshot, source, write, xlapatch

from xlapatch.manifest.schema import NO_REASON

A = "xla/a.cc"
ONE = {A: ("  int run_2 =", "  One();\n  int run_2 =")}
TWO = {A: ("  int stop_2 =", "  Two();\n  int stop_2 =")}
JAX_RULE = "third_party/xla/workspace.bzl"


@pytest.fixture
def world(world, monkeypatch):
    world.start({A: source("Run", "Stop"), "xla/b.cc": source("Walk")})
    monkeypatch.chdir(world.fork)
    return world


def diff(world, edit):
    return git(world.xla, "diff", world.base, world.commit_on(world.base, "Edit", edit))


def entries(world):
    return yaml.safe_load(world.manifest.read_text())["patches"]


def rule(world, arguments):
    return f'git_repository(name = "xla", remote = "{world.url}", commit = "{world.base}", {arguments})\n'


def commit_jax(world, message, files):
    jax = world.root / "jax"
    git(world.root, "init", "-q", "-b", "main", jax)
    write(jax, files)
    git(jax, "add", "-A")
    git(jax, "commit", "-q", "-m", message)
    return jax


def jax_rule(pin, *names):
    labels = "".join(f'            "//third_party/xla:{name}.patch",\n' for name in names)
    return f"""XLA_COMMIT = "{pin}"

def repo():
    # Nothing here is near the pin.
    tf_http_archive(
        name = "xla",
        urls = ["https://example.invalid/xla/archive/%s.tar.gz" % XLA_COMMIT],
        patch_file = [
{labels}        ],
    )
"""


@pytest.fixture
def outer(world):
    """A packager's patch to JAX, which lists `z` before `a`. JAX has one patch of its own."""
    own = diff(world, {"xla/b.cc": ("walk_8;", "walk_7;")})
    files = {JAX_RULE: jax_rule(world.base, "own"), "third_party/xla/own.patch": own, "third_party/xla/BUILD": ""}
    jax = commit_jax(world, "Release", files)
    git(jax, "tag", "v1")
    inner = {"third_party/xla/z.patch": diff(world, ONE), "third_party/xla/a.patch": diff(world, TWO)}
    commit_jax(world, "Fix the build", {**inner, JAX_RULE: jax_rule(world.base, "own", "z", "a"), "extra": "Ours.\n"})
    write(world.root, {"outer.patch": git(jax, "format-patch", "-1", "--stdout")})
    git(jax, "reset", "-q", "--hard", "v1")
    world.manifest.unlink()
    return world.root / "outer.patch"


def test_a_patch_to_jax_is_unwrapped_moved_and_wrapped_again(world, outer):
    assert "a change to JAX itself: extra" in world.run("import", outer, "--jax-ref", "v1").text
    assert [it["name"] for it in entries(world)] == ["z", "a"]
    pin = world.upstream("Take one", ONE)
    jax = commit_jax(world, "Next release", {JAX_RULE: jax_rule(pin, "own")})
    world.run("rebase", "--jax-ref", "main")
    world.run("export", "--format", "jax", "--outer", outer, "--out", "out")
    git(jax, "am", world.fork / "out/outer.patch")
    assert (jax / JAX_RULE).read_text() == jax_rule(pin, "own", "0001-a") and (jax / "extra").exists()
    assert git(jax, "log", "-1", "--format=%an: %s") == b"Test: Fix the build\n"
    git(world.xla, "checkout", "-q", pin)
    git(world.xla, "apply", jax / "third_party/xla/own.patch", jax / "third_party/xla/0001-a.patch")
    assert "Two();" in world.read(A)


def test_a_series_is_wrapped_for_a_jax_that_has_only_module_bazel(world):
    world.patch("one", ONE)
    module = f'archive_override(\n    module_name = "xla",\n    urls = ["h://x/archive/{world.base}.zip"],\n)\n'
    jax = commit_jax(world, "Release", {"MODULE.bazel": module, "third_party/BUILD.bazel": ""})
    world.run("export", "--format", "jax", "--jax", jax, "--out", "out")
    git(jax, "apply", world.fork / "out/xla-patches.patch")
    assert '"//third_party:xla/0001-one.patch",\n    ],\n    patch_strip = 1,\n' in (jax / "MODULE.bazel").read_text()
    result = xlapatch("import", "out/xla-patches.patch", "--manifest", "../second/manifest.yaml", "--json").json
    assert (result["base"], [it["name"] for it in result["patches"]]) == (world.base, ["one"])


def test_an_inner_patch_is_found_in_the_output_of_diff_with_new_files(world):
    inner = diff(world, ONE).decode().splitlines(keepends=True)
    path = "third_party/xla/one.patch"
    text = f"Why.\n\n--- jax.orig/{path}\n+++ jax/{path}\n@@ -0,0 +1,{len(inner)} @@\n" + "".join(
        f"+{it}" for it in inner
    )
    write(world.root, {"outer.patch": text})
    assert "does not add it to JAX's rule" in world.run("import", "../outer.patch").text
    assert entries(world)[0]["reason"] == "Why." and world.file_of("one").read_text() == "".join(inner)


@pytest.mark.parametrize(("path", "code"), [(JAX_RULE, 2), ("third_party/xla/third_party/absl/fix.patch", 0)])
def test_jaxs_folder_is_told_from_tensorflows(world, path, code):
    write(world.root, {"p.patch": f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+text\n"})
    assert ("is a patch to JAX" in world.run("import", "../p.patch", code=code).text) == bool(code)


@pytest.fixture
def commands(world):
    text = f'''load("@jax//:pin.bzl", "COMMIT")
EDITS = [
    """
    # Run faster
    sed -i.bak0 "s/One();/One(2);/" {A}
    """,
    "sed -i.bak0 s/absent/present/ xla/b.cc",
    "echo new > xla/c.h && rm xla/b.cc && touch {world.root}/ran",
    "sed -i s/a/b/ xla/gone.cc",
]

def repo(more = []):
    http_archive(name = "xla", urls = ["h://x/archive/%s.zip" % COMMIT], patch_cmds = EDITS + more,
        patches = ["//:one.patch"], patch_args = ["-p1"])
'''
    write(world.fork, {"xla.bzl": text, "one.patch": diff(world, ONE), "manifest.yaml": None, "WORKSPACE": ""})
    return ["import", "xla.bzl", "--base", world.base]


def test_commands_never_run_unasked_and_the_pin_comes_from_the_command_line(world, commands):
    assert "Give the commit as --base" in world.run(*commands[:2], code=2).text
    assert "--run-commands runs them" in world.run(*commands).text
    assert len(entries(world)) == 1 and not (world.root / "ran").exists()


def test_each_command_that_changes_something_becomes_one_patch_once(world, commands):
    before = snapshot(world.xla)
    text = world.run(*commands, "--run-commands").text
    assert "Command 2 changes nothing" in text and "Command 4 exits with 2" in text and "Command 1" not in text
    assert [it["name"] for it in entries(world)] == ["one", "command-1-run-faster", "command-3-edits-2-files"]
    assert snapshot(world.xla) == before and "does not list" not in xlapatch("lint").text
    new = world.upstream("Move on", {A: ("namespace xla {\n", "// New.\nnamespace xla {\n")})
    assert "its pin is not written in this project" in world.run("rebase", "--onto", new).text
    world.run("import", "xla.bzl", "--base", new, "--run-commands")
    assert len(entries(world)) == 3 and "One(2);" in world.carried(A)
    assert world.dirty() == [f" M {A}", " D xla/b.cc", "?? xla/c.h"]
    write(world.fork, {"xla.bzl": ("EDITS + more", "[]")})
    assert "does not list command-1-run-faster" in xlapatch("lint").text


def test_a_plain_relative_path_in_a_macro_starts_from_the_root(world):
    macro = "def repo():\n    " + rule(world, 'patches = ["deps/fixes/one.patch"], patch_args = ["-p1"]')
    write(world.fork, {"MODULE.bazel": "", "deps/xla.bzl": macro, "deps/fixes/one.patch": diff(world, ONE)})
    world.run("import", "deps/xla.bzl")
    assert entries(world)[0]["file"] == "deps/fixes/one.patch"


@pytest.mark.parametrize(
    ("options", "level", "code", "words"),
    [([], 0, 2, "strip level here is 0"), (["--no-prefix"], 1, 0, "-p1 makes xla/n.h into n.h")],
)
def test_a_strip_level_that_misplaces_a_new_file_is_not_taken_in_silence(world, options, level, code, words):
    patch = git(world.xla, "diff", *options, world.base, world.commit_on(world.base, "New", {"xla/n.h": "new\n"}))
    write(
        world.fork, {"MODULE.bazel": rule(world, f'patches = ["//:n.patch"], patch_strip = {level}'), "n.patch": patch}
    )
    assert words in world.run("import", "MODULE.bazel", code=code).text


def test_a_file_in_the_project_is_used_where_it_lies_and_a_copy_is_announced(world):
    write(world.root, {"fork/extension/one.patch": diff(world, ONE), "two.patch": diff(world, TWO)})
    assert "copied" not in world.run("import", "extension/one.patch").text
    assert "copied to patches/two.patch" in world.run("import", "../two.patch").text
    assert [it["file"] for it in entries(world)] == ["extension/one.patch", "patches/two.patch"]


def test_a_patch_without_prose_is_marked_as_lacking_a_reason(world):
    write(world.root, {"one.patch": diff(world, ONE), "two.patch": b"Stop sooner.\n\n" + diff(world, TWO)})
    assert "reason" not in world.run("import", "../two.patch").text
    xlapatch("lint", "--strict")
    assert "No reason is known for one" in world.run("import", "../one.patch").text
    assert "one has no reason yet" in xlapatch("lint", "--strict", code=1).text
    write(world.fork, {"manifest.yaml": ("Stop sooner.", "Imported from two.patch.")})  # As release 1 wrote it.
    assert "two has no reason yet" in xlapatch("lint").text


@pytest.mark.parametrize(
    ("prose", "reason"),
    [
        ("// TODO(me): Remove this once\n// the fix lands. It is slow.\n", "TODO(me): Remove this once the fix lands."),
        ("commit 0123456789\nAuthor: A <a@b>\nDate: Today\n\n    Stop sooner\n\n    More.\n\n", "Stop sooner"),
        ("Description: Stop sooner\nAuthor: A\n---\n", "Stop sooner"),
        ("Author: A <a@b>\n\n", NO_REASON),
    ],
)
def test_the_reason_is_the_first_sentence_of_whatever_prose_there_is(world, prose, reason):
    write(world.root, {"one.patch": prose.encode() + diff(world, ONE)})
    assert world.run("import", "../one.patch", "--json").json["patches"][0]["reason"] == reason
    assert ("no reason yet" in xlapatch("lint").text) == (reason == NO_REASON)


@pytest.mark.parametrize(
    "other",
    [
        "jax:\n  mode: git-clone\nxla:\n  url: u\n  patches: {}\nflax: {}\npaxml: {}\nt5x: {}\n",
        "apiVersion: v1\nkind: Pod\n---\napiVersion: v1\n",
    ],
)
def test_another_tools_manifest_is_passed_over(world, monkeypatch, other):
    write(world.fork, {"container/manifest.yaml": other})
    monkeypatch.chdir(world.fork / "container")
    assert xlapatch("lint").text.startswith("../manifest.yaml")
    write(world.fork, {"manifest.yaml": None, "container/one.patch": diff(world, ONE)})
    assert "taken for another tool's" in xlapatch("lint", code=2).text
    xlapatch("import", "one.patch", "--xla", world.xla)
    assert xlapatch("lint").text.count("xlapatch.yaml: 1 patch") == 1
    assert (world.fork / "container/manifest.yaml").read_text() == other


def test_a_manifest_of_ours_with_a_misspelt_key_is_not_passed_over(world):
    write(world.fork, {"manifest.yaml": "version: 1\nxla:\n  bsae: abc\npathces: []\n"})
    assert "Did you mean 'base'" in xlapatch("lint", code=2).text


def test_a_pull_request_that_has_landed_imports_by_its_number(world):
    link = "Imported from GitHub PR https://github.com/{}/pull/12"
    landed = world.upstream(f"PR #12: Add one\n\n{link.format('openxla/xla')}", ONE)
    world.upstream(f"PR #12: Another project's\n\n{link.format('tensorflow/tensorflow')}", {"other": "x\n"})
    pushed = world.upstream("Mention PR #12: and PR #13: too", TWO)
    git(world.xla, "update-ref", "refs/pull/13/head", pushed)
    for number, commit in (("12", landed), ("13", pushed)):
        (entry,) = world.run("import", number, "--json").json["patches"]
        assert (entry["kind"], entry["upstream"]) == ("backport", commit)
    assert set(world.verdicts().values()) == {"upstreamed"}


def test_several_files_keep_their_order_and_a_folders_go_by_their_names(world):
    write(world.fork, {"in/b.patch": diff(world, ONE), "in/a.diff": diff(world, TWO), "in/notes.txt": "No patch."})
    listed = world.run("import", "in/b.patch", "in/a.diff", "--dry-run", "--json").json["patches"]
    assert [patch["file"] for patch in listed] == ["in/b.patch", "in/a.diff"]
    assert "main: is not a patch file" in world.run("import", "in/b.patch", "main", code=2).text
    world.run("import", "in")
    assert [entry["file"] for entry in entries(world)] == ["in/a.diff", "in/b.patch"]


def test_a_patch_that_is_put_between_a_folders_others_is_imported_later(world):
    for name, edit in (("1", ONE), ("3", TWO), ("2", {"xla/new.h": "int x;\n"})):
        commit = world.commit_on(world.base, f"Change {name}", edit)
        write(world.fork, {f"in/{name}.patch": git(world.xla, "format-patch", "-1", "--stdout", commit)})
        world.run("import", "in")
    assert len(entries(world)) == 3


def test_an_override_of_a_registrys_module_is_a_rule_whose_pin_must_be_given(world):
    override = 'single_version_override(module_name = "xla", patch_strip = 1, patches = ["//p:one.patch"])\n'
    write(world.fork, {"MODULE.bazel": override, "p/one.patch": diff(world, ONE), "p/BUILD": ""})
    world.manifest.unlink()
    assert "Give the commit as --base" in world.run("import", "MODULE.bazel", code=2).text
    world.run("import", "MODULE.bazel", "--base", world.base)
    world.run("drop", "one")
    assert (world.fork / "MODULE.bazel").read_text() == override.replace('"//p:one.patch"', "")


@pytest.mark.parametrize("source", ["p", "WORKSPACE", ".gitmodules"])
def test_a_submodules_commit_is_the_base_and_a_rebase_says_that_it_must_follow(world, source):
    modules = f'[submodule "compiler"]\npath = deps/xla\nurl = {world.url}\n[submodule "b"]\npath = b\nurl = ../b\n'
    files = {".gitmodules": modules, "WORKSPACE": 'local_repository(name = "xla", path = "deps/xla")\n'}
    write(world.fork, {**files, "p/one.patch": diff(world, ONE)})
    world.manifest.unlink()
    git(world.fork, "init", "-q")
    git(world.fork, "update-index", "--add", "--cacheinfo", f"160000,{world.base},deps/xla")
    git(world.xla, "checkout", "-q", "--detach", world.upstream("Move on", {"README": "New.\n"}))
    assert world.run("import", source, "--json").json["base"] == world.base
    assert f"deps/xla: this submodule is still at {world.base[:12]}" in world.run("rebase", "--onto", "main").text


@pytest.mark.parametrize(
    ("paths", "code"), [(["jaxlib/setup.cc"], 2), (["jax/_src/core.py", "tests/a.py"], 2), (["xla/python/jax/a.py"], 0)]
)
def test_a_patch_to_jax_itself_is_refused_by_that_name(world, paths, code):
    write(world.fork, {"p.patch": "".join(f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-a\n+b\n" for path in paths)})
    assert ("is a patch to JAX itself" in world.run("import", "p.patch", code=code).text) == bool(code)


def test_an_export_for_a_clone_of_jax_says_when_its_head_is_not_the_manifests_jax(world, outer):
    world.run("import", outer, "--jax-ref", "v1")
    export = ["export", "--format", "jax", "--jax", world.root / "jax", "--out", "out", "--fetch"]
    assert "jax.ref" not in world.run(*export).text
    commit_jax(world, "Go on", {"README": "New.\n"})
    assert "which is not the manifest's jax.ref, v1" in world.run(*export).text


def test_an_imported_patch_gets_the_strip_level_of_the_rule_that_lists_it(world):
    bare = git(world.xla, "diff", "--no-prefix", world.base, world.commit_on(world.base, "One", ONE))
    write(world.fork, {"WORKSPACE": rule(world, 'patches = ["//p:one.patch"]'), "p/one.patch": bare, "p/BUILD": ""})
    world.run("import", "WORKSPACE")
    commit = world.upstream("Add two", {**TWO, "xla/new.h": "int x;\n"})
    assert "needs -p" not in world.run("import", commit).text
    assert "as the series has it already" in world.run("import", commit).text
    git(world.xla, "apply", "-p0", world.fork / "p/one.patch", world.fork / "p/add-two.patch")
    assert "Two();" in world.read(A) and world.read("xla/new.h") == "int x;\n"
