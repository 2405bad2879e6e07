"""The project's own rule, from `import` through `rebase`, `save` and `lint`."""

import hashlib
import shutil
import subprocess

import pytest
import yaml
from world import Moved, git, snapshot, source, write, xlapatch

from xlapatch.series.rule.files import read_series, with_patches

A, B = "xla/a.cc", "xla/b.cc"
EDITS = {
    "one": {A: ("  int run_2 =", "  One();\n  int run_2 =")},
    "two": {B: ("  int walk_2 =", "  Two();\n  int walk_2 =")},
    "three": {A: ("  int stop_6 =", "  Three();\n  int stop_6 =")},
}
RULE = """\
load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")
load("//deps:pin.bzl", "COMMIT", "SHA256")

http_archive(
    name = "xla",
    patch_args = ["-p1"],
    patches = [
        # Ours.

{labels}    ],
    sha256 = SHA256,
    strip_prefix = "xla-" + COMMIT,
    urls = ["{url}/xla/archive/%s.tar.gz" % COMMIT],
)
"""
STRICT_RULE = """
def _fetch(ctx):
    ctx.download_and_extract(ctx.attr.urls, sha256 = ctx.attr.sha256, stripPrefix = ctx.attr.strip_prefix)
    for label in ctx.attr.patch_file:
        ctx.patch(Label(label), strip = 1)

tf_http_archive = repository_rule(_fetch, attrs = {
    "urls": attr.string_list(), "patch_file": attr.string_list(), "strip_prefix": attr.string(),
    "sha256": attr.string(mandatory = True),
})
"""


class Project:
    """A Bazel project in `world.fork`, whose archives of XLA come from a local server."""

    def __init__(self, world, url):
        self.world, self.url, self.root = world, url, world.fork

    def archive(self, commit):
        data = git(self.world.xla, "archive", "--format=tar.gz", f"--prefix=xla-{commit}/", commit)
        write(self.world.root, {f"www/xla/archive/{commit}.tar.gz": data})
        return hashlib.sha256(data).hexdigest()

    def rule(self, *names):
        return RULE.format(url=self.url, labels="".join(f'        "//deps:{name}.diff",\n' for name in names))

    @staticmethod
    def pin(commit, checksum):
        return f'COMMIT = "{commit}"\nSHA256 = "{checksum}"\n'

    def read(self, path):
        return (self.root / path).read_text()

    @property
    def manifest(self):
        return yaml.safe_load(self.read("manifest.yaml"))

    def warnings(self):
        return [it["message"] for it in xlapatch("lint", "--json").json["warnings"]]


@pytest.fixture
def project(world, served, monkeypatch):
    world.start({A: source("Run", "Stop"), B: source("Walk"), "WORKSPACE": "", "BUILD": 'filegroup(name = "x")\n'})
    world.manifest.unlink()
    project = Project(world, served)
    project.checksum = project.archive(world.base)
    for name, edit in EDITS.items():
        commit = world.commit_on(world.base, f"Add {name}", edit)
        write(world.fork, {f"deps/{name}.diff": git(world.xla, "format-patch", "-1", "--stdout", commit)})
    (world.fork / "deps/three.diff").rename(world.root / "three.diff")
    files = {"WORKSPACE": project.rule("one", "two"), "deps/pin.bzl": project.pin(world.base, project.checksum)}
    write(world.fork, {**files, "deps/BUILD": ""})
    monkeypatch.chdir(world.fork)
    return project


@pytest.fixture
def adopted(project):
    project.world.run("import", "WORKSPACE")
    project.world.upstream("Take two", EDITS["two"])
    project.new = project.world.upstream("Move on", {A: ("namespace xla {\n", "// New.\nnamespace xla {\n")})
    return project


def test_importing_a_rule_records_it_and_the_two_then_agree(adopted):
    assert adopted.manifest["xla"]["rule"] == "WORKSPACE"
    assert [it["file"] for it in adopted.manifest["patches"]] == ["deps/one.diff", "deps/two.diff"]
    assert adopted.warnings() == []


def test_bazel_loads_the_rule_that_a_rebase_edits_and_the_one_that_export_writes(adopted, real_bazel):
    world, checksum = adopted.world, adopted.archive(adopted.new)
    result = world.run("rebase", "--onto", adopted.new, "--fetch", "--delete-retired", "--json").json
    assert result["rule"]["left"] == [] and adopted.warnings() == []
    assert adopted.read("WORKSPACE") == adopted.rule("one")
    assert adopted.read("deps/pin.bzl") == adopted.pin(adopted.new, checksum)
    assert not (adopted.root / "deps/two.diff").exists() and "file" not in adopted.manifest["patches"][1]
    query = [real_bazel.path, *real_bazel.startup, "query", "--noenable_bzlmod", "@xla//:all"]
    subprocess.run(query, check=True)
    fetched = real_bazel.output / "external/xla" / A
    assert fetched.read_text() == world.carried(A)

    world.run("import", world.root / "three.diff")
    world.run("export", "--format", "bazel", "--rule", "tf_http_archive", "--out", "out", "--fetch")
    assert checksum in adopted.read("out/xla.bzl")
    load = 'load("//out:rule.bzl", "tf_http_archive")\n'
    write(adopted.root, {"WORKSPACE": load + adopted.read("out/xla.bzl"), "out/rule.bzl": STRICT_RULE})
    subprocess.run(query, check=True)
    assert "One();" in fetched.read_text() and "Three();" in fetched.read_text()


def test_without_a_checksum_the_rebase_finishes_and_says_so_and_one_can_follow(adopted):
    world = adopted.world
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-q", "-m", "Adopt"]):
        git(adopted.root, *words)
    assert "the checksum is still the old archive's" in world.run("rebase", "--onto", "main").text
    assert adopted.warnings() == [f"the checksum is still that of the old pin, {world.base[:12]}"]
    assert adopted.read("deps/pin.bzl") == adopted.pin(adopted.new, adopted.checksum)
    assert (adopted.root / "deps/two.diff").exists()
    assert "Left to do" not in world.run("rebase", "--onto", "main", "--checksum", "AB" * 32).text
    assert adopted.read("deps/pin.bzl") == adopted.pin(adopted.new, "ab" * 32) and adopted.warnings() == []


@pytest.mark.parametrize(("served_text", "words"), [(None, "HTTP 404"), ("<html>Sign in</html>", "is not an archive")])
def test_a_download_that_fails_never_gives_a_checksum(adopted, served_text, words):
    if served_text:
        write(adopted.world.root, {f"www/xla/archive/{adopted.new}.tar.gz": served_text})
    text = adopted.world.run("rebase", "--onto", adopted.new, "--fetch").text
    assert "still the old archive's" in text and words in text
    assert adopted.checksum in adopted.read("deps/pin.bzl")


def test_a_dry_run_and_a_bad_checksum_change_nothing(adopted):
    before = snapshot(adopted.root)
    assert "would change too" in adopted.world.run("rebase", "--onto", "main", "--dry-run", "--delete-retired").text
    assert "is not a SHA-256" in adopted.world.run("rebase", "--onto", "main", "--checksum", "abc", code=2).text
    assert snapshot(adopted.root) == before


def test_a_broken_rule_stops_no_rebase_and_keeps_every_file(adopted):
    write(adopted.root, {"WORKSPACE": "http_archive(\n"})
    text = adopted.world.run("rebase", "--onto", "main", "--delete-retired").text
    assert "so the rule was not updated" in text and "two.diff: was not deleted" in text
    assert adopted.manifest["xla"]["base"] == adopted.new and (adopted.root / "deps/two.diff").exists()


@pytest.mark.parametrize("words", [["drop", "two"], ["rebase", "--onto", "main", "--drop", "two"]])
@pytest.mark.parametrize("is_broken", [False, True])
def test_a_dropped_patchs_file_stays_while_the_rule_may_list_it(adopted, words, is_broken):
    if is_broken:
        write(adopted.root, {"WORKSPACE": adopted.rule("one", "two") + "http_archive(\n"})
    text = adopted.world.run(*words).text
    assert [it["name"] for it in adopted.manifest["patches"]] == ["one"]
    assert (adopted.root / "deps/two.diff").exists() == is_broken == ("two.diff: was not deleted" in text)


def test_a_retired_patchs_file_is_backed_up_before_it_is_deleted(adopted):
    data = adopted.read("deps/two.diff")
    assert ".xlapatch-backup/1" in adopted.world.run("rebase", "--onto", "main", "--delete-retired").text
    assert not (adopted.root / "deps/two.diff").exists() and adopted.read(".xlapatch-backup/1/deps/two.diff") == data


def test_a_retired_patchs_file_outside_the_project_is_not_deleted(adopted):
    retired = '- {name: three, file: ../three.diff, reason: Shared., retired: {reason: "Taken."}}'
    manifest = adopted.manifest
    manifest["patches"] += yaml.safe_load(retired)
    write(adopted.root, {"manifest.yaml": yaml.safe_dump(manifest)})
    assert "outside the project" in adopted.world.run("rebase", "--onto", "main", "--delete-retired").text
    assert (adopted.world.root / "three.diff").exists() and adopted.manifest["patches"][2]["file"] == "../three.diff"


def test_what_was_added_to_the_rule_by_hand_stays_and_is_pointed_out(adopted):
    write(adopted.root, {"WORKSPACE": adopted.rule("one", "mine", "two")})
    write(adopted.root, {"deps/pin.bzl": ('"\nSHA256', f'"  # Of 2025-06-11.\n# Since {adopted.world.base}.\nSHA256')})
    write(adopted.root, {"MODULE.bazel": 'git_override(module_name = "xla", remote = "r", commit = "abcdef0")'})
    text = adopted.world.run("rebase", "--onto", "main").text
    assert "MODULE.bazel:1: pins XLA too, at abcdef0" in text
    assert "which the manifest does not have" in text and "pin.bzl:2: still mentions the old pin" in text
    assert "pin.bzl:1: the comment beside the pin still says 2025-06-11" in text
    assert adopted.read("WORKSPACE") == adopted.rule("one", "mine")


def test_the_pull_requests_text_is_kept_when_the_checksum_follows_and_no_longer_asks_for_it(adopted):
    words = ["rebase", "--onto", "main", "--pr-text", "../pr.md"]
    adopted.world.run(*words)
    before = adopted.read("../pr.md")
    assert "Rebased 1 patch " in adopted.world.run(*words).text and adopted.read("../pr.md") == before
    adopted.world.run(*words, "--checksum", "ab" * 32)
    assert adopted.read("../pr.md") == before.partition("\n## Left to do")[0]


def test_the_pull_requests_text_does_not_capitalise_a_path(adopted):
    adopted.world.upstream("Move", {"xla/hlo/a.cc": Moved(A)})
    adopted.world.run("rebase", "--onto", "main", "--pr-text", "../pr.md")
    assert "| xla/a.cc moved to" in adopted.read("../pr.md")


def test_the_pull_requests_text_has_the_range_the_patches_and_what_is_left(adopted):
    adopted.world.run("rebase", "--onto", "main", "--pr-text", "../pr.md")
    text = adopted.read("../pr.md")
    assert text.startswith(f"Update XLA to {adopted.new[:12]} (2026-01-02)\n")
    assert adopted.world.base in text and "brings in 2 commits" in text and "no flags were compared" in text
    assert "| `two` | retired |" in text and "Take two" in text and "| `one` |" in text
    assert "- [ ] WORKSPACE:4: the checksum is still" in text


@pytest.mark.parametrize(
    ("wheel", "fetch", "after", "words"),
    [
        ("tf-nightly==2.1.0.dev20250101", [], "tf-nightly", "stands for the nightly of 2026-01-02"),
        ("tf-nightly==2.1.0.dev20250101", ["--fetch"], "tf-nightly==2.2.0.dev20260103", "check.wheel is now"),
        ("ours.whl", [], "ours.whl", "check.wheel is still ours.whl"),
    ],
)
def test_the_wheel_moves_with_the_base(adopted, wheel, fetch, after, words):
    links = (
        f"tf_nightly-{it}-py3-none-any.whl" for it in ("2.1.0.dev20260101", "2.2.0.dev20260103", "2.2.0.dev20260104")
    )
    write(adopted.world.root, {"www/tf-nightly/index.html": "".join(f'<a href="{it}">{it}</a>' for it in links)})
    write(adopted.root, {"manifest.yaml": ("version: 1\n", f"version: 1\ncheck:\n  wheel: {wheel}\n")})
    assert words in adopted.world.run("rebase", "--onto", adopted.new, *fetch).text
    assert adopted.manifest["check"]["wheel"] == after


def test_save_import_and_drop_keep_the_list_true(adopted):
    world = adopted.world
    world.run("apply")
    write(world.xla, {"xla/new.h": "int four;\n"})
    world.run("save", "four", "--reason", "A test.")
    world.run("import", world.root / "three.diff")
    xlapatch("drop", "one")
    assert adopted.read("WORKSPACE") == adopted.rule("two", "four", "three").replace("r.diff", "r.patch").replace(
        "e.diff", "e.patch"
    )
    assert adopted.warnings() == []


@pytest.mark.parametrize(
    ("path", "old", "new", "words"),
    [
        ("deps/pin.bzl", 'COMMIT = "', 'COMMIT = "0000000"  # "', "pins 0000000, but the manifest's base is"),
        ("WORKSPACE", '        "//deps:two.diff",\n', "", "does not list two, which is on"),
        ("WORKSPACE", "# Ours.", '"//deps:two.diff",', "in another order"),
        ("WORKSPACE", "# Ours.", '"//deps:gone.diff",', "lists deps/gone.diff, which the manifest does not have"),
        ("WORKSPACE", "-p1", "-p2", "applies one with -p2, but it needs -p1"),
        ("manifest.yaml", "name: two\n", "name: two\n    enabled: false\n", "lists two, which is disabled"),
        ("manifest.yaml", "rule: WORKSPACE", "rule: GONE", "the rule GONE does not exist"),
    ],
)
def test_lint_warns_of_a_rule_that_disagrees(adopted, path, old, new, words):
    write(adopted.root, {path: (old, new)})
    assert words in xlapatch("lint", "--strict", code=1).text


def test_a_saved_patch_that_bazel_cannot_apply_is_pointed_out(adopted):
    adopted.world.run("apply")
    write(adopted.world.xla, {"xla/empty.h": ""})
    assert "Bazel's patcher cannot make" in adopted.world.run("save", "four", "--reason", "A test.").text


def test_status_warns_of_a_pin_that_was_bumped_by_hand(adopted):
    assert "WORKSPACE" not in adopted.world.run("status", code=None).text
    write(adopted.root, {"deps/pin.bzl": adopted.pin(adopted.new, adopted.checksum)})
    assert f"WORKSPACE:4: pins {adopted.new[:12]}" in adopted.world.run("status", code=None).text


def test_importing_again_follows_a_bump_that_was_made_by_hand(adopted):
    shutil.copy(adopted.world.root / "three.diff", adopted.root / "deps")
    files = {"WORKSPACE": adopted.rule("three", "one"), "deps/pin.bzl": adopted.pin(adopted.new, "0" * 64)}
    write(adopted.root, {**files, "deps/two.diff": None, "manifest.yaml": ("Add one", "Add one  # Mine.")})
    assert "import that file again" in xlapatch("lint", code=2).text
    adopted.world.run("import", "WORKSPACE")
    assert adopted.manifest["xla"]["base"] == adopted.new and "# Mine." in adopted.read("manifest.yaml")
    entries = [(it["name"], "retired" in it, it.get("base")) for it in adopted.manifest["patches"]]
    assert entries == [("three", False, None), ("two", True, None), ("one", False, None)]
    assert adopted.warnings() == [] and "Three();" in adopted.world.carried(A)


def test_a_commit_that_joins_the_rule_with_a_bump_by_hand_is_not_fitted_to_the_old_pin(adopted):
    world = adopted.world
    commit = world.commit_on(adopted.new, "Add four", {A: ("namespace xla {\n", "namespace xla {\nint four;\n")})
    patch = git(world.xla, "format-patch", "-1", "--stdout", commit)
    files = {"WORKSPACE": adopted.rule("one", "four"), "deps/pin.bzl": adopted.pin(adopted.new, "0" * 64)}
    write(adopted.root, {**files, "deps/four.diff": patch})
    world.run("import", "WORKSPACE")
    assert (adopted.root / "deps/four.diff").read_bytes() == patch


def test_a_patch_that_the_rule_drops_is_disabled_and_comes_back_with_it(adopted):
    for names, enabled in ((["one"], False), (["one", "two"], True)):
        write(adopted.root, {"WORKSPACE": adopted.rule(*names)})
        adopted.world.run("import", "WORKSPACE")
        assert adopted.manifest["patches"][1].get("enabled", True) is enabled and adopted.warnings() == []


def test_a_manifest_without_the_key_leaves_the_rule_alone_until_it_is_imported_again(adopted):
    write(adopted.root, {"manifest.yaml": ("  rule: WORKSPACE\n", "")})
    before = adopted.read("manifest.yaml")
    assert "WORKSPACE" not in adopted.world.run("rebase", "--onto", "main", "--dry-run").text
    adopted.world.run("import", "WORKSPACE")
    assert (
        adopted.read("manifest.yaml").replace("  rule: WORKSPACE\n", "", 1) == before != adopted.read("manifest.yaml")
    )


def test_a_rule_of_another_project_is_copied_from_and_never_edited(project):
    world, before = project.world, snapshot(project.root)
    world.manifest = world.root / "elsewhere/manifest.yaml"
    text = world.run("import", "WORKSPACE").text
    assert "not recorded as xla.rule" in text and "2 patches were copied" in text
    world.run("rebase", "--onto", world.upstream("Take two", EDITS["two"]))
    assert snapshot(project.root) == before


def test_a_manifest_in_a_folder_of_the_workspace_keeps_the_rule_too(project):
    world = project.world
    world.manifest = project.root / "tools/manifest.yaml"
    world.run("import", "WORKSPACE")
    world.run("rebase", "--onto", world.upstream("Take two", EDITS["two"]), "--delete-retired")
    assert project.read("WORKSPACE") == project.rule("one") and not (project.root / "deps/two.diff").exists()


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_quilt_series_is_read_and_edited_as_it_was_saved(project, encoding, end):
    def saved(*lines):
        return end.join(("# Grüße.", *lines)).encode(encoding)

    write(project.root, {"deps/series": saved("two.diff -p1", "one.diff  # Stays.")})
    project.world.run("import", "deps/series", "--base", project.world.base)
    text = project.world.run("rebase", "--onto", project.world.upstream("Take two", EDITS["two"])).text
    assert (project.root / "deps/series").read_bytes() == saved("one.diff  # Stays.") and "holds no pin" in text


def test_a_series_in_utf_16_without_its_mark_is_refused_with_the_cause(project):
    write(project.root, {"deps/series": "one.diff\n".encode("utf-16-le")})
    assert "Save it as UTF-8" in project.world.run("import", "deps/series", code=2).text


@pytest.mark.parametrize(
    ("before", "wanted", "after"),
    [
        ("a\n# Note.\nb -p0 # B.\n", "ba", "# Note.\nb -p0 # B.\na\n"),
        ("a\n# Ours.\n\n# B,\n# and so.\nb\nc\n", "ac", "a\n# Ours.\n\nc\n"),
        ("a\n# old.patch\nb\n", "a", "a\n# old.patch\n"),
        ("# Note.\na", "xay", "# Note.\nx\na\ny\n"),
        ("# Note.", "x", "# Note.\nx\n"),
        ("#a\na", "x", "#a\nx\n"),
    ],
)
def test_a_series_keeps_its_other_lines(before, wanted, after):
    edited = with_patches(before.encode(), dict.fromkeys(wanted, 1))
    assert edited == after.encode() and [line.name for line in read_series(edited, "series")] == list(wanted)
