import ast
import hashlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xlapatch.bazel.checksums import parse_checksum, spell
from xlapatch.bazel.edit import RuleEditor
from xlapatch.errors import BadInput

OLD, NEW = "1234567890abcdef1234567890abcdef12345678", "fedcba0987654321fedcba0987654321fedcba09"
ARCHIVE = f'urls = ["https://example.invalid/o/xla/archive/{OLD}.tar.gz"]'
DIGEST = hashlib.sha256(b"new").digest()


def editor(files, start="WORKSPACE"):
    files = files if isinstance(files, dict) else {"WORKSPACE": files}
    files = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
    return RuleEditor(start, files.get)


def rule(arguments):
    return f'http_archive(name = "xla", {ARCHIVE}, patch_args = ["-p1"], {arguments})\n'


def test_the_pin_moves_wherever_the_rule_reads_it_and_nowhere_else():
    text = """# Was {kept}.
LAST_GOOD = "{kept}"
PINS = {{"other": "{kept}", "xla": '{pin}'}}
archive(name = "é", url = "https://example.invalid/llvm/archive/0000000.zip", note = "{kept}")
archive(name = "xla", note = "é", url = "https://example.invalid/tarball/%s" % PINS["xla"], strip_prefix = "o-{short}")
archive(name = "tsl", url = "https://example.invalid/xla/archive/{pin}.zip", strip_prefix = "xla-{pin}/tsl")
"""
    rules = editor(text.format(kept=OLD, pin=OLD, short=OLD[:7]))
    assert rules.move_pin(NEW)
    assert rules.files == {"WORKSPACE": text.format(kept=OLD, pin=NEW, short=NEW[:7]).encode()}


def test_a_loaded_pin_and_its_twin_in_module_bazel_move_with_their_checksums():
    def files(pin, digest):
        return {
            "deps/pin.bzl": f'COMMIT = "{pin}"\nSUM = "{digest.hex()}"\n'.encode(),
            "MODULE.bazel": f'archive_override(module_name = "xla", integrity = "{spell(digest, "integrity")}",'
            f' urls = ["https://example.invalid/xla/archive/{pin}.tar.gz"])'.encode(),
        }

    start = 'load(":pin.bzl", "COMMIT", "SUM")\nf(name = "xla", sha256 = SUM, urls = g("h://x/archive/{}.zip".format(COMMIT)))'
    rules = editor({**files(OLD, bytes(32)), "deps/xla.bzl": start}, "deps/xla.bzl")
    assert (
        rules.move_pin(NEW) and rules.set_checksum(0, "sha256", DIGEST) and rules.set_checksum(1, "integrity", DIGEST)
    )
    assert rules.files == files(NEW, DIGEST)


def test_a_pin_that_is_put_together_from_halves_is_left_as_it_is():
    rules = editor(f'git_repository(name = "xla", remote = "r", commit = "{OLD[:20]}" + "{OLD[20:]}")')
    assert not rules.move_pin(NEW) and not rules.files


@pytest.mark.parametrize(
    ("before", "wanted", "after"),
    [
        ('["//p:a", "//p:b", "//p:c"]', "ac", '["//p:a", "//p:c"]'),
        ('["//p:a", "//p:b"]', "a", '["//p:a"]'),
        ('["//p:a"]', "", "[]"),
        ("['//p:b']", "abc", "['//p:a', '//p:b', '//p:c']"),
        ('[Label("//p:a")]', "ab", '[Label("//p:a"), Label("//p:b")]'),
        ('["//p:%s" % it for it in ("a", "b")]', "b", '["//p:%s" % it for it in ("b",)]'),
        ('["//p:%s" % it for it in ["a"]]', "ab", '["//p:%s" % it for it in ["a", "b"]]'),
        ('["//p:a"] + ["//p:b"]', "bc", '[] + ["//p:b", "//p:c"]'),
        ('[\n  # Ours.\n  "//p:a",  # One.\n  "//p:b"\n]', "bc", '[\n  "//p:b",\n  "//p:c",\n]'),
        ('[\n  # Ours.\n\n  # A,\n  # and so.\n  "//p:a",\n]', "b", '[\n  # Ours.\n\n  "//p:b",\n]'),
        ('[\n  # keep sorted\n  "//p:a",\n  # "//p:x",\n  "//p:b",\n]', "", '[\n  # keep sorted\n  # "//p:x",\n]'),
        (
            '[\n  # A.\n  "//p:a",\n  # B.\n  "//p:b",\n]',
            "cba",
            '[\n  "//p:c",\n  # B.\n  "//p:b",\n  # A.\n  "//p:a",\n]',
        ),
        ("[\n    # Add yours here.\n]", "a", '[\n    # Add yours here.\n\n    "//p:a",\n]'),
        ('[\n  # "Slow" is why.\n  "//p:a",\n]', "", "[\n]"),
        ('["//p:a", "//p:b", "//p:c"]', "a", '["//p:a"]'),
        ('[Label("//p:a")]', "b", '[Label("//p:b")]'),
        ('[\n  "//p:a",  # One.\n  "//p:b",  # Two.\n]', "ba", '[\n  "//p:b",  # Two.\n  "//p:a",  # One.\n]'),
        ('[\n    # "//p:off\n]', "a", '[\n    # "//p:off\n    "//p:a",\n]'),
        ('["//p:a",\n  "//p:b"]', "a", '["//p:a"]'),
    ],
)
def test_the_list_is_edited_in_its_own_layout(before, wanted, after):
    rules = editor({"WORKSPACE": rule(f"patches = {before}"), "p/BUILD": ""})
    assert rules.set_patches([f"p/{name}" for name in wanted], 1)
    assert rules.files == {"WORKSPACE": rule(f"patches = {after}").encode()}


def test_a_second_rule_gets_the_same_changes_and_keeps_its_own_patches():
    def files(*names):
        labels = [f"//p:{name}" for name in names]
        module = f'archive_override(module_name = "xla", {ARCHIVE}, patch_strip = 1, patches = {["//p:own", *labels]})'
        return {"WORKSPACE": rule(f"patches = {labels}").encode(), "MODULE.bazel": module.encode()}

    rules = editor(files("a", "b"))
    assert rules.set_patches(["p/b", "p/c"], 1) and rules.files == files("b", "c")


def test_a_list_that_is_built_by_statements_is_left_as_it_is():
    rules = editor('FIXES = ["//p:a"]\nFIXES.append("//p:b")\n' + rule("patches = FIXES"))
    assert not rules.set_patches([], 1) and not rules.files


@pytest.mark.parametrize(
    ("function", "added"),
    [
        ("http_archive", 'patches = ["//p:a"], patch_args = ["-p1"]'),
        ("archive_override", 'patches = ["//p:a"], patch_strip = 1'),
        ("tf_http_archive", 'patch_file = ["//p:a"]'),
    ],
)
def test_a_rules_first_patch_brings_the_argument_the_strip_level_and_a_package(function, added):
    rules = editor(f'{function}(name = "xla", {ARCHIVE})')
    assert rules.set_patches(["p/a"], 1)
    assert rules.files == {"WORKSPACE": f'{function}(name = "xla", {ARCHIVE}, {added})'.encode(), "p/BUILD": b""}


def test_a_new_label_starts_from_the_nearest_package():
    rules = editor({"WORKSPACE": rule("patches = []"), "deps/BUILD.bazel": ""})
    assert rules.set_patches(["deps/xla/a"], 1)
    assert rules.files == {"WORKSPACE": rule('patches = ["//deps:xla/a"]').encode()}


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("latin-1", "\n")])
def test_encoding_and_line_ends_stay(encoding, end):
    def saved(pin, *names):
        items = "".join(f'  "//p:{name}",\n' for name in names)
        text = "# Grüße\n" + rule(f'x = "ü", patches = [\n{items}]').replace(OLD, pin)
        return text.replace("\n", end).encode(encoding)

    rules = editor(saved(OLD, "a", "b"))
    assert rules.move_pin(NEW) and rules.set_patches(["p/b", "p/c"], 1)
    assert rules.files == {"WORKSPACE": saved(NEW, "b", "c")}


def test_a_registrys_description_gets_the_checksum_of_each_patch():
    def described(pin, digest, patches):
        url = f"https://example.invalid/xla/archive/{pin}.tar.gz"
        named = {"url": url, "integrity": spell(digest, "integrity"), "patches": patches, "patch_strip": 1}
        return json.dumps(named, indent=4).encode()

    files = {"m/source.json": described(OLD, bytes(32), {"a": "x", "b": "y"}), "m/patches/b": "new"}
    rules = editor(files, "m/source.json")
    assert rules.move_pin(NEW) and rules.set_checksum(0, "integrity", DIGEST) and rules.set_patches(["m/patches/b"], 1)
    assert rules.files == {"m/source.json": described(NEW, DIGEST, {"b": spell(DIGEST, "integrity")})}


@pytest.mark.parametrize(("indent", "end"), [(None, "\n"), (2, "\r\n"), ("\t", "\n")])
def test_a_registrys_first_patch_brings_the_strip_level_in_the_files_own_layout(indent, end):
    def saved(**named):
        return (json.dumps({"url": f"h://x/archive/{OLD}.zip", **named}, indent=indent) + "\n").replace("\n", end)

    rules = editor({"m/source.json": saved(), "m/patches/a": "new"}, "m/source.json")
    assert rules.set_patches(["m/patches/a"], 1)
    assert rules.read("m/source.json").decode() == saved(patches={"a": spell(DIGEST, "integrity")}, patch_strip=1)


def test_a_rule_with_a_line_for_each_argument_gets_one_for_its_first_patch_too():
    rules = editor({"WORKSPACE": f'f(\n    name = "xla",\n    # Why.\n    {ARCHIVE}  # Here.\n)\n', "p/BUILD": ""})
    assert rules.set_patches(["p/a"], 1)
    added = '    patches = [\n        "//p:a",\n    ],\n    patch_args = ["-p1"],\n'
    assert rules.read("WORKSPACE").decode().endswith(f"    # Why.\n    {ARCHIVE},  # Here.\n{added})\n")


def test_a_checksum_is_read_as_people_paste_it():
    for text in (DIGEST.hex().upper(), f"{DIGEST.hex()}  -\n", spell(DIGEST, "integrity")):
        assert parse_checksum(text) == DIGEST
    longer = hashlib.sha512(b"new").digest()
    assert parse_checksum(spell(longer, "integrity")) == parse_checksum(longer.hex()) == longer
    with pytest.raises(BadInput, match="not a SHA-256"):
        parse_checksum(DIGEST.hex()[1:])


NAMES = st.lists(st.sampled_from("abcde"), unique=True)


@given(NAMES, NAMES, st.data())
def test_a_list_in_any_layout_can_be_made_any_other_and_keeps_its_own_comments(before, wanted, data):
    gaps = st.sampled_from(["", " ", "\n  ", "\n\n", "\n  # Stays, [.\n\n  "])
    items = [f'{data.draw(gaps)}"//p:{name}"{data.draw(gaps)}' for name in before]
    listed = ",".join(items) + (data.draw(st.sampled_from(["", ","])) if items else "") + data.draw(gaps)
    rules = editor({"WORKSPACE": rule(f"patches = [{listed}]"), "p/BUILD": ""})
    assert rules.set_patches([f"p/{name}" for name in wanted], 1)
    text = rules.read("WORKSPACE").decode()
    assert ast.literal_eval(text[text.index("patches = ") + 10 : -2]) == [f"//p:{name}" for name in wanted]
    assert text.count("# Stays, [.") == listed.count("# Stays, [.")
