import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from world import Link, Script, World, git, snapshot

from xlapatch.carry.rebuild import rebuild
from xlapatch.diffs.lines import diff
from xlapatch.diffs.mail import origin_of
from xlapatch.diffs.paths import detect_strip, strip_paths
from xlapatch.diffs.read import parse_patch
from xlapatch.diffs.write import write_diff
from xlapatch.errors import BadInput
from xlapatch.manifest.load import parse_manifest
from xlapatch.system import limits
from xlapatch.system.trees import EXECUTABLE, REGULAR, SYMLINK, File, Overlay, change_between, parents, writes_of

# Lines that look like a patch's own syntax are the ones that trip a reader.
LINES = st.sampled_from(
    [
        b"a\n",
        b"b\n",
        b"\n",
        b"}\n",
        b"- \n",
        b"--\n",
        b"-- a/x\n",
        b"++ b/x\n",
        b"@@ -1 +1 @@\n",
        b"\\ x\n",
        b"c\r\n",
        b"\xff\n",
    ]
)
TEXT = st.builds(lambda lines, end: b"".join(lines) + end, st.lists(LINES, max_size=12), st.sampled_from([b"", b"end"]))
FILES = st.one_of(
    st.builds(File, TEXT, st.sampled_from([REGULAR, REGULAR, EXECUTABLE])),
    st.builds(File, st.binary(max_size=40).map(lambda data: b"\0" + data)),
    st.builds(File, st.sampled_from([b"x", b"../y"]), st.just(SYMLINK)),
)
PATHS = st.sampled_from(["f", "g", "d", "d/f", "d/e/f", "a b/c", "b/x y ", 'q"\\', "é\t"])
TREES = st.dictionaries(PATHS, FILES, max_size=4).map(
    lambda files: {path: file for path, file in files.items() if files.keys().isdisjoint(parents(path))}
)


class Nothing:
    def get(self, path):
        return None

    def files_under(self, folder):
        return iter(())


def applied(data, files):
    tree = Overlay(Nothing(), files)
    patch = parse_patch(data, "p")
    rebuilt = rebuild(strip_paths(patch, detect_strip(patch, tree)), [tree], lambda oid: None)
    return rebuilt, {path: file for path, file in (files | writes_of(rebuilt.change)).items() if file}


def on_disk(files):
    kinds = {SYMLINK: lambda data: Link(data.decode()), EXECUTABLE: Script, REGULAR: bytes}
    return {path: kinds[file.mode](file.data) for path, file in files.items()}


@settings(max_examples=500)
@given(TREES, TREES, st.sampled_from([0, 1, 3]))
def test_our_diff_of_two_trees_read_and_applied_gives_the_second(first, second, context):
    if change := change_between(Overlay(Nothing(), first), dict.fromkeys(first) | second):
        rebuilt, result = applied(write_diff(change, context=context), first)
        assert (result, rebuilt.misfits, rebuilt.leniencies) == (second, (), frozenset())


@settings(max_examples=40)
@given(TREES, TREES)
def test_gits_diff_applies_exports_and_unapplies_exactly(first, second):
    if first == second:
        return
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder)).start(on_disk(first))
        tip = world.patch("p", dict.fromkeys(first.keys() - second.keys()) | on_disk(second))
        before = snapshot(world.xla)
        world.run("apply")
        assert snapshot(world.xla) == snapshot(world.root / "desk")
        world.run("unapply")
        assert snapshot(world.xla) == before
        world.run("export", "--out", world.root / "out")
        git(world.xla, "apply", "--cached", world.root / "out" / "0001-p.patch")
        assert git(world.xla, "write-tree") == git(world.xla, "rev-parse", f"{tip}^{{tree}}")


@given(st.lists(LINES, max_size=30), st.lists(LINES, max_size=30))
def test_the_edits_between_two_sequences_lead_from_one_to_the_other(old, new):
    result, done = [], 0
    for edit in diff(old, new):
        assert edit.start >= done
        result += old[done : edit.start] + new[edit.new_start : edit.new_end]
        done = edit.end
    assert result + old[done:] == new


def damaged(draw, data):
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(data)))
        data = data[:start] + draw(st.binary(max_size=6) | LINES) + data[start + draw(st.integers(0, 12)) :]
    return data


@settings(max_examples=800)
@given(st.data(), TREES, TREES)
def test_a_damaged_patch_never_ends_in_a_traceback(data, first, second):
    mail = b"From 1 Mon Sep 17 00:00:00 2001\nFrom: =?utf-8?q?A?= <a@b>\nDate: 1 Jan 2020 1:1 +0100\nSubject: x\n\n"
    whole = mail + write_diff(change_between(Overlay(Nothing(), first), dict.fromkeys(first) | second))
    text = damaged(data.draw, whole)
    try:
        origin_of(parse_patch(text, "p"))
        rebuilt, _ = applied(text, first)
    except BadInput as error:
        assert all(problem.where.startswith("p") and problem.hint for problem in error.problems)
    else:
        assert rebuilt.change or rebuilt.misfits


MANIFEST = b"""version: 1
xla: {base: abc, url: u}
patches:
  - &one {name: a, reason: b, retired: {commit: c}, requires: [], strip: 1, enabled: no, kind: revert}
  - <<: *one
    name: "b"
    file: |
      x
"""


@settings(max_examples=800)
@given(st.data())
def test_a_damaged_manifest_never_ends_in_a_traceback(data):
    try:
        manifest = parse_manifest(damaged(data.draw, MANIFEST), Path("m"))
    except BadInput as error:
        assert all(problem.where.startswith("m:") and problem.hint for problem in error.problems)
    else:
        assert manifest.xla.base


@given(st.binary(max_size=300))
def test_arbitrary_bytes_are_neither_a_patch_nor_a_manifest(data):
    for read in (lambda: parse_patch(data, "p"), lambda: parse_manifest(data, Path("m"))):
        with pytest.raises(BadInput):
            read()


def test_a_patch_past_the_size_limit_is_refused_unread(world):
    world.start({"f": "x\n"}).raw_patch("p", "")
    with world.file_of("p").open("wb") as stream:
        stream.truncate(100 * limits.PATCH_BYTES)
    assert "larger than the limit of 64 MiB" in world.run("apply", code=2).err
