import json

import pytest

from xlapatch.bazel.pins import read_pin
from xlapatch.bazel.starlark import path_of
from xlapatch.errors import BadInput

PIN = "1234567890abcdef1234567890abcdef12345678"
URL = "https://github.com/someone/xla"
ARCHIVE = f'urls = ["{URL}/archive/{PIN}.tar.gz"]'


def pin(files, start="WORKSPACE"):
    files = {"WORKSPACE": files} if isinstance(files, str) else files
    return read_pin(start, lambda path: files[path].encode() if path in files else None)


@pytest.mark.parametrize(
    "arguments",
    [
        f'urls = ["{URL}/archive/" + REV + ".tar.gz"]',
        f'url = "{URL}/archive/%s.zip" % REV',
        f'urls = mirrored("{URL}/archive/{{rev}}.tar.gz".format(rev = REV))',
        'urls = ["https://mirror.example/github.com/someone/xla/archive/{}.tar.gz".format(REV)]',
        'url = "https://api.github.com/repos/someone/xla/tarball/" + REV, strip_prefix = "xla-" + REV[:7]',
        f'remote = "{URL}", commit = PINS["xla"]',
    ],
)
def test_the_pin_is_found_however_it_is_spelt(arguments):
    found = pin(f'REV = "{PIN}"\nPINS = {{"xla": REV}}\nfetch(name = "xla", {arguments})')
    assert (found.revision, found.url, found.where) == (PIN, URL, "WORKSPACE:3")


def test_loads_are_followed_to_the_rule_and_to_its_variables():
    files = {
        "WORKSPACE": 'workspace(name = "me")\nload("//deps:all.bzl", go = "repo", "other")\nload("//:bad.bzl", "x")',
        "bad.bzl": "not ( starlark",
        "deps/all.bzl": """load(":pin.bzl", REV = "COMMIT")
def repo():
    fixes = ["//deps:%s.patch" % name for name in ("b", "a")]
    fixes.append(Label("@me//:top.diff"))
    maybe(archive, name = "xla", strip_prefix = "xla-" + REV, urls = elsewhere(), patch_file = fixes + [
        # "//deps:unclosed.patch
        ":more/c.patch",
    ], patch_cmds = ["rm x"])
""",
        "deps/pin.bzl": f'load(":all.bzl", "repo")\nCOMMIT = "{PIN}"',
    }
    found = pin(files)
    assert found.patches == ("deps/b.patch", "deps/a.patch", "top.diff", "deps/more/c.patch")
    assert (found.revision, found.url, found.strip, found.patch_cmds) == (PIN, None, 1, ["rm x"])


@pytest.mark.parametrize(
    ("arguments", "strip"),
    [("", 0), ('patch_args = ["-l", "-p1"]', 1), ('patch_args = ["-p", "2"]', 2), ("patch_strip = 3", 3)],
)
def test_the_strip_level(arguments, strip):
    assert pin(f'archive_override(module_name = "xla", {ARCHIVE}, {arguments})').strip == strip


def test_a_registry_inside_the_workspace_is_read():
    module = {"url": f"{URL}/archive/{PIN}.tar.gz", "patches": {"1.patch": ""}, "patch_strip": 1, "overlay": {"x": ""}}
    files = {
        "MODULE.bazel": 'bazel_dep(name = "xla", version = "7")',
        ".bazelrc": "common --registry=file://%workspace%/deps\n",
        "deps/modules/xla/7/source.json": json.dumps(module),
    }
    found = pin(files, "MODULE.bazel")
    assert (found.patches, found.other_edits) == (("deps/modules/xla/7/patches/1.patch",), ["overlay"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'f(name = "xla", {ARCHIVE}, patches = glob(["*.patch"]))', "depends on `glob"),
        (f'def f(x):\n  p = []\n  if x:\n    p.append("a")\n  g(name = "xla", {ARCHIVE}, patches = p)', "on `p`"),
        (f'def f(**more):\n  g(name = "xla", {ARCHIVE}, **more)', "on `more`"),
        (f'f(name = "xla", {ARCHIVE}, patches = ["@other//:a.patch"])', "not a file of this workspace"),
        (f'f(name = "xla", {ARCHIVE})\nf(name = "xla", {ARCHIVE}, patches = ["a"])', "differently"),
        ('f(name = "xla", urls = [somewhere()])', "which commit"),
        ('local_repository(name = "xla", path = "/x")', "no rule here"),
        ("f(name = ", "not valid Starlark"),
    ],
)
def test_what_reading_alone_cannot_tell_is_refused(text, cause):
    with pytest.raises(BadInput, match=cause):
        pin(text)


@pytest.mark.parametrize(
    ("files", "found"),
    [
        ({"MODULE.bazel": 'bazel_dep(name = "xla", version = "7")'}, "MODULE.bazel:1: XLA comes from a Bazel registry"),
        (
            {
                "MODULE.bazel": 'local_path_override(module_name = "core", path = "lib")',
                "lib/MODULE.bazel": '\nbazel_dep(name = "xla", version = "7")',
            },
            "lib/MODULE.bazel:2: XLA comes from a Bazel registry, as version 7",
        ),
        (
            {"WORKSPACE": 'load("@engine//deps/xla:fetch.bzl", "repo")'},
            "another repository, as @engine//deps/xla:fetch",
        ),
        ({"WORKSPACE": 'fetch(name = "org_tensorflow", commit = "c")'}, "brings in TensorFlow"),
        ({"WORKSPACE": 'local_repository(name = "xla", path = "vendor/xla")'}, "XLA is the folder vendor/xla"),
        ({"WORKSPACE": 'load("@xla//xla:defs.bzl", "a")\nload("@other//:exlam.bzl", "b")'}, None),
    ],
)
def test_a_project_without_a_rule_is_told_how_it_gets_xla(files, found):
    with pytest.raises(BadInput, match="no rule here") as error:
        pin(files, next(iter(files)))
    assert [found in str(problem) for problem in error.value.problems[1:]] == [True] * bool(found)


def test_an_override_beside_a_local_registry_is_not_passed_over_in_silence():
    files = {
        "MODULE.bazel": 'bazel_dep(name = "xla", version = "7")\n'
        'single_version_override(module_name = "xla", version = "8", patches = ["//:a.patch"])',
        ".bazelrc": "common --registry=file://%workspace%/deps\n",
        "deps/modules/xla/7/source.json": "{}",
        "deps/modules/xla/8/source.json": json.dumps({"url": f"{URL}/archive/{PIN}.tar.gz"}),
    }
    assert pin(files, "MODULE.bazel").other_edits == ["single_version_override"]


@pytest.mark.parametrize(
    ("label", "path"),
    [("//a/b", "a/b/b"), ("@@//a:c/d", "a/c/d"), ("x", "pkg/x"), ("//:../x", None), ("//:/x", None), ("@r", None)],
)
def test_labels(label, path):
    assert path_of(label, "pkg") == path
