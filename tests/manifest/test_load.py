import pytest
from world import write, xlapatch

from xlapatch.manifest.load import load_manifest
from xlapatch.system import limits

TOP = "version: 1\nxla:\n  base: abc1234\npatches:\n"
ENTRY = "  - name: one\n    file: patches/one.patch\n    reason: Because.\n"
PATCH = "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+b\n"
LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))

MISTAKES = {
    "unknown key": (TOP + ENTRY + "    caviat: x\n", 8, "unknown key 'caviat'", "Did you mean 'caveat'?"),
    "duplicate key": (TOP + ENTRY + "    reason: Again.\n", 8, "duplicate key 'reason'", "line 7"),
    "duplicate name": (TOP + ENTRY + "  - {name: ONE, reason: x, retired: y}\n", 8, "duplicate name", "line 5"),
    "duplicate file": (TOP + ENTRY + ENTRY.replace("name: one", "name: two"), 9, "duplicate file", "line 5"),
    "missing file": (TOP + ENTRY.replace("one.patch", "on.patch"), 6, "does not exist", "'patches/one.patch'?"),
    "no reason": (TOP + ENTRY.partition("    reason")[0], 5, "has no 'reason'", "Add `reason:"),
    "no base": ("version: 1\nxla:\n  url: u\n", 3, "has no 'base'", "Add `base:"),
    "newer version": ("version: 2\nnovel: key\n", 1, "version 2 is newer", "Upgrade"),
    "bad version": (TOP.replace("version: 1", "version: one"), 1, "cannot be 'one'", "version: 1"),
    "bad kind": (TOP + ENTRY + "    kind: backprot\n", 8, "cannot be 'backprot'", "'backport'"),
    "bad flag": (TOP + ENTRY + "    enabled: maybe\n", 8, "cannot be 'maybe'", "true or false"),
    "name as a path": (TOP + ENTRY.replace("name: one", "name: ../x"), 5, "cannot be '../x'", "letters"),
    "option as a base": (TOP.replace("abc1234", "--output=x"), 3, "cannot be '--output=x'", "starts with `-`"),
    "option as a URL": (TOP.replace("  base", "  url: --upload-pack=x\n  base"), 3, "cannot be", "starts with `-`"),
    "unknown requirement": (TOP + ENTRY + "    requires: [onne]\n", 5, "no patch is named 'onne'", "'one'"),
    "later requirement": (
        TOP + ENTRY + "    requires: two\n  - {name: two, reason: x, retired: y}\n",
        5,
        "later",
        "Move",
    ),
    "not a list": (TOP + "  name: one\n", 5, "must be a list", "- name"),
    "bad YAML": (TOP + ENTRY.replace("Because.", "a: b"), 7, "not valid YAML", "quote"),
    "two documents": (TOP + "---\nversion: 1\n", 5, "second YAML document", "one manifest"),
    "not UTF-8": (TOP.encode() + b"# caf\xe9\n", 5, "not UTF-8", "Save"),
    "deep nesting": ("x: " + "[" * 50, 1, "deeper than the limit", "brackets"),
    "many aliases": ("x: &a 1\ny: [" + "*a," * 2000 + "]\n", 2, "more aliases than the limit", "fewer"),
    "a billion laughs": (LAUGHS, 8, "aliases expand past the limit", "fewer"),
    "a long series": (TOP + "  - {}\n" * (limits.SERIES_LENGTH + 1), 5, "longer than the limit", "Fold"),
}


@pytest.fixture
def folder(world):
    write(world.root, {"patches/one.patch": PATCH})
    return world.root


@pytest.mark.parametrize("case", MISTAKES)
def test_a_mistake_is_reported_with_its_line_and_a_suggestion(folder, case):
    text, line, message, hint = MISTAKES[case]
    write(folder, {"manifest.yaml": text})
    [error] = xlapatch("lint", "--json", code=2).json["errors"]
    assert error["where"] == f"manifest.yaml:{line}"
    assert message in error["message"]
    assert hint in error["hint"]


def test_every_mistake_is_reported_in_one_run(folder):
    write(folder, {"manifest.yaml": TOP + ENTRY + "    strip: x\n    kind: y\n    z: 1\n"})
    assert xlapatch("lint", code=2).err.count("error:") == 3


@pytest.mark.parametrize("base", ["1234567", "0012345", "1234e56", "1" * 40, "0b10101"])
def test_a_hash_that_looks_like_a_number_stays_as_typed(folder, base):
    write(folder, {"manifest.yaml": TOP.replace("abc1234", base)})
    assert load_manifest(folder / "manifest.yaml").xla.base == base


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_saved_on_windows_is_read(folder, encoding):
    write(folder, {"manifest.yaml": (TOP + ENTRY).replace("\n", "\r\n").encode(encoding)})
    assert load_manifest(folder / "manifest.yaml").patches[0].reason == "Because."


def test_lint_names_patch_files_that_no_entry_lists(folder):
    write(folder, {"manifest.yaml": TOP + ENTRY, "patches/old/stray.diff": PATCH, "patches/README": ""})
    assert [it["where"] for it in xlapatch("lint", "--json").json["warnings"]] == ["patches/old/stray.diff"]
    xlapatch("lint", "--strict", code=1)


def test_the_nearest_manifest_above_is_used(folder, monkeypatch):
    write(folder, {"manifest.yaml": TOP + ENTRY})
    monkeypatch.chdir(folder / "patches")
    assert "../manifest.yaml: 1 patch" in xlapatch("lint").out


@pytest.mark.parametrize("command", ["lint", "apply", "unapply", "status"])
def test_with_no_manifest_the_error_suggests_init(world, command):
    assert "xlapatch init" in xlapatch(command, code=2).err
