"""What else in a project knows the pin, the checksum or a patch's file, and what `lint` finds in it."""

import hashlib

import pytest
from world import git, source, write, xlapatch

from xlapatch.bazel.checksums import spell

A, B = "xla/a.cc", "xla/b.cc"
TWO = {B: ("  int walk_2 =", "  Two();\n  int walk_2 =")}
OLD, NEW = "0a" * 32, "1b" * 32
LISTED = 'patches = ["//patches:one.patch", "//patches:two.patch"]'


def rule(world, checksum=f'sha256 = "{OLD}"', function="http_archive", listed=LISTED):
    name = "module_name" if function == "archive_override" else "name"
    address = f"{world.archives}/xla/archive/{world.base}.tar.gz"
    return f'{function}({name} = "xla", {checksum}, urls = ["{address}"], patch_strip = 1, {listed})\n'


def commit(world, files=None):
    write(world.fork, files or {})
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-q", "--allow-empty", "-m", "Change"]):
        git(world.fork, *words)


def left(result):
    return {item["where"]: item["message"] for item in result.json["rule"]["left"]}


def warnings():
    return [f"{item['where']}: {item['message']}" for item in xlapatch("lint", "--json").json["warnings"]]


@pytest.fixture
def plain(world, monkeypatch):
    """A series with no rule. Upstream has taken its second patch."""
    world.start({A: source("Run"), B: source("Walk")})
    world.patch("one", {A: ("  int run_2 =", "  One();\n  int run_2 =")})
    world.patch("two", TWO)
    world.new = world.upstream("Take two", TWO)
    monkeypatch.chdir(world.fork)
    return world


@pytest.fixture
def ruled(plain, served):
    plain.archives = served
    write(plain.fork, {"WORKSPACE": rule(plain), "patches/BUILD": ""})
    plain.run("import", "WORKSPACE")
    return plain


def test_a_bump_names_each_file_that_still_has_the_old_pin_checksum_or_patch(ruled):
    files = {
        "Makefile": f"\nREV = {ruled.base[:10]}\n",
        "ci/sums": spell(bytes.fromhex(OLD), "integrity"),
        "NOTES.md": "We carry two.patch.\n",
        "MODULE.bazel.lock": f'"{ruled.base}", "//patches:two.patch"',
        "near-misses": f"{ruled.base[:7]}0x {ruled.base[:6]} not-two.patch two.patches one.patch\n",
    }
    commit(ruled, {**files, ".gitignore": "ignored\n", "ignored": ruled.base})
    assert left(ruled.run("rebase", "--onto", "main", "--checksum", NEW, "--delete-retired", "--json")) == {
        "Makefile:2": "still mentions the old pin",
        "ci/sums:1": "still mentions the old checksum",
        "NOTES.md:1": "still mentions two.patch",
        "MODULE.bazel.lock": "still records the old rule",
    }
    assert not (ruled.fork / "patches/two.patch").exists()


def test_a_project_without_a_rule_is_searched_too_and_never_edited(plain):
    files = {"build.sh": f"git checkout {plain.base}\n", "patches/BUILD": 'exports_files(["two.patch"])\n'}
    commit(plain, files)
    assert left(plain.run("rebase", "--onto", "main", "--delete-retired", "--json")) == {
        "build.sh:1": "still mentions the old pin",
        "patches/two.patch": "was not deleted, as patches/BUILD:1 still lists it",
    }
    assert all((plain.fork / path).read_text() == text for path, text in files.items())


@pytest.mark.parametrize(
    ("files", "stays"),
    [
        ({"ci/apply.sh": 'git apply "$TOP/patches/two.patch"\n'}, True),
        ({"other/xlapatch.yaml": "file: ../patches/two.patch\n"}, True),
        ({"patches/BUILD": 'genrule(name = "g", srcs = ["two.patch"])\n'}, True),
        (
            {"MODULE.bazel": 'git_override(module_name = "xla", remote = "r", patches = ["//patches:two" + ".patch"])'},
            True,
        ),
        ({"ci/apply.sh": "true  # Not two.patch.\n"}, False),
        ({"llvm/two.patch": "", "llvm/series": "two.patch\n", "llvm.bzl": 'A = "//llvm:two.patch"\n'}, False),
    ],
)
def test_a_dropped_patchs_file_stays_while_something_reads_it(ruled, files, stays):
    commit(ruled, files)
    assert (f"was not deleted, as {next(iter(files))}:1" in ruled.run("drop", "two").text) == stays
    assert (ruled.fork / "patches/two.patch").exists() == stays


def test_a_filegroup_loses_a_file_only_when_that_is_deleted(ruled):
    build = 'exports_files(["one.patch"{}])\nfilegroup(\n    name = "all",\n    srcs = [\n{}    ],\n)\n'
    write(ruled.fork, {"patches/BUILD": (whole := build.format(', "two.patch"', '        ":two.patch",\n'))})
    assert not left(ruled.run("rebase", "--onto", "main", "--checksum", NEW, "--json"))
    assert (ruled.fork / "patches/BUILD").read_text() == whole
    ruled.run("drop", "two")
    assert (ruled.fork / "patches/BUILD").read_text() == build.format("", "")


def test_a_lock_file_is_named_when_an_extensions_list_changes(ruled):
    files = {"WORKSPACE": 'load("//:xla.bzl", "f")\n', "xla.bzl": rule(ruled), "MODULE.bazel.lock": ruled.base}
    write(ruled.fork, files)
    assert list(left(ruled.run("drop", "two", "--json"))) == ["MODULE.bazel.lock"]


def test_a_rule_that_shares_the_pins_constant_is_not_left_with_its_old_checksum_in_silence(ruled):
    workspace = 'load("//:pin.bzl", "PIN")\nload("//:tsl.bzl", "f")\n' + rule(ruled).replace(
        f"{ruled.base}.", '" + PIN + ".'
    )
    macro = f'load(":pin.bzl", "PIN")\ndef f():\n    ours(name = "tsl", at = PIN, sha256 = "{"2c" * 32}")\n'
    write(ruled.fork, {"WORKSPACE": workspace, "pin.bzl": f'PIN = "{ruled.base}"\n', "tsl.bzl": macro})
    result = ruled.run("rebase", "--onto", "main", "--checksum", NEW, "--json")
    assert left(result) == {"tsl.bzl:3": "the checksum is still the old archive's"}


def test_a_sha_512_stays_one(ruled):
    data = git(ruled.xla, "archive", "--format=tar.gz", ruled.new)
    write(ruled.root, {f"www/xla/archive/{ruled.new}.tar.gz": data})
    old = spell(bytes(64), "integrity")
    write(ruled.fork, {"WORKSPACE": rule(ruled, f'integrity = "{old}"')})
    assert "the rule has a sha512" in ruled.run("rebase", "--onto", ruled.new, "--checksum", NEW).text
    assert old in (ruled.fork / "WORKSPACE").read_text()
    ruled.run("rebase", "--onto", ruled.new, "--fetch")
    assert spell(hashlib.sha512(data).digest(), "integrity") in (ruled.fork / "WORKSPACE").read_text()


def test_lint_finds_an_old_checksum_however_many_commits_ago_the_pin_moved(ruled):
    commit(ruled)
    before = git(ruled.fork, "rev-parse", "HEAD").decode().strip()
    ruled.run("rebase", "--onto", "main")
    commit(ruled)
    commit(ruled, {"WORKSPACE": ("http_archive", "# Ours.\nhttp_archive")})
    assert warnings() == [f"WORKSPACE:2: the checksum is still that of the old pin, {ruled.base[:12]}"]
    git(ruled.fork, "checkout", before, "--", ".")
    commit(ruled)
    assert warnings() == []  # The bump is reverted, and the checksum is right again.


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("", "", None),
        ("sha256-Cgo", "sha256-Dgo", "has another checksum than WORKSPACE:1"),
        (', "//patches:two.patch"', "", "the two differ in patches/two.patch"),
        ("patch_strip = 1", "patch_strip = 0", "with -p0, and not -p1"),
        ("/archive/", "/archive/abcdef0", "pins XLA too"),
    ],
)
def test_lint_finds_a_second_rule_that_disagrees(ruled, old, new, words):
    second = rule(ruled, f'integrity = "{spell(bytes.fromhex(OLD), "integrity")}"', "archive_override")
    write(ruled.fork, {"MODULE.bazel": second.replace(old, new).replace(f"abcdef0{ruled.base}", "abcdef0")})
    assert [words in warning for warning in warnings()] == [True] * bool(words)


@pytest.mark.parametrize(
    ("diff", "words"),
    [
        ("--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n\\ No newline at end of file\n+b\n", "final newline"),
        ("--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\r\n+b\r\n", "carriage returns"),
        ("diff --git a/f b/g\ncopy from f\ncopy to g\n--- a/f\n+++ b/g\n@@ -1 +1 @@\n-a\n+b\n", "copy a file"),
        ("diff --git a/f g b/f g\n--- a/f g\t\n+++ b/f g\t\n@@ -1 +1 @@\n-a\n+b\n", "with a space"),
    ],
)
def test_lint_finds_a_patch_that_only_bazels_own_patcher_gets_wrong(ruled, diff, words):
    write(ruled.fork, {"patches/two.patch": diff})
    assert [words in warning for warning in warnings()] == [True]
    write(ruled.fork, {"WORKSPACE": ("patch_strip = 1", 'patch_args = ["-p1", "--binary"]')})
    assert warnings() == []
