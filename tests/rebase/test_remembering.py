"""A resolution is made once: it outlives any change of the rebase, and only what depends on a change is asked again."""

import hashlib
import itertools
import json
import shutil

import pytest
from checkout.test_faults import kill, with_fault
from rebase.stops import (
    CONFLICT,
    A,
    B,
    C,
    begin,
    edit,
    entries,
    kept,
    rebase,
    resolve,
    results,
    scratch,
    start,
    two_conflicts,
)
from world import Moved, git, snapshot, source, write, xlapatch

from xlapatch.series.load import settle
from xlapatch.system.trees import File


@pytest.fixture
def world(world):
    return start(world)


def at_second_stop(world):
    two_conflicts(world)
    begin(world)
    resolve(world, "first", A, "First();")
    assert rebase(world, "--continue", "--json").json["stopped_at"] == "second"


def test_a_resolution_survives_an_abort_and_the_next_rebase_says_that_it_is_reused(world):
    at_second_stop(world)
    assert "reuse your work on first" in rebase(world, "--abort", code=0).text
    assert not scratch(world).exists() and not kept(world)
    stop = begin(world).text
    assert "first: reused the remembered resolution" in stop and "Stopped at second" in stop
    rebase(world, "--take", "patch", "--continue", code=0)
    assert "First();" in world.carried(A)


def test_work_that_was_never_continued_comes_back_but_is_not_taken_unseen(world):
    two_conflicts(world)
    begin(world)
    resolve(world, "first", A, "HalfDone();")
    rebase(world, "--abort", code=0)
    stop = begin(world).text
    assert "Stopped at first" in stop and "brought back the unfinished resolution" in stop
    assert "HalfDone();" in scratch(world, "first", A).read_text()
    assert rebase(world, "--continue", "--json").json["stopped_at"] == "second"


def test_another_release_line_reuses_it_under_another_name_and_in_a_moved_file(world):
    world.patch("first", {A: edit("run_4", "Ours")})
    shutil.copytree(world.fork, other := world.root / "other-line")
    (other / "manifest.yaml").write_text(world.manifest.read_text().replace("name: first", "name: renamed"))
    world.upstream("Clash", {A: edit("run_4", "Theirs")})
    begin(world)
    resolve(world, "first", A, "First();")
    write(scratch(world, "first"), {A: edit("stop_7", "Adapted"), C: source("Third").replace(*edit("third_2", "Too"))})
    rebase(world, "--continue", code=0)

    world.upstream("Go on", {A: edit("stop_1", "Later"), C: edit("third_7", "Later")})
    world.upstream("Move", {"xla/hlo/a.cc": Moved(A)})
    done = xlapatch("rebase", "--manifest", other, "--xla", world.xla, "--onto", "main")
    assert "renamed: reused the remembered resolution of first" in done.text
    world.manifest = other / "manifest.yaml"
    assert all(word in world.carried("xla/hlo/a.cc") for word in ("First();", "Adapted", "Later"))
    assert "Too" in world.read(C) and "Later" in world.read(C)


def test_a_conflict_with_another_side_is_asked_again(world):
    at_second_stop(world)
    rebase(world, "--abort", code=0)
    world.upstream("Change it again", {A: ("Theirs", "Newer")})
    assert begin(world, "--json").json["stopped_at"] == "first"
    assert "First();" not in scratch(world, "first", A).read_text()


def test_another_patchs_edits_to_other_files_are_not_replayed_for_a_shared_conflict(world):
    two_conflicts(world)
    begin(world)
    resolve(world, "first", A, "First();")
    write(scratch(world, "first"), {"xla/only_for_first.cc": "int x;\n"})
    rebase(world, "--continue")
    rebase(world, "--abort", code=0)
    world.entries = []
    world.patch("unrelated", {A: edit("run_4", "Ours"), C: edit("third_4", "Ours")}, on=world.base)
    assert begin(world, "--json").json["stopped_at"] == "unrelated"
    rebase(world, "--continue", code=0)
    assert "First();" in world.carried(A) and not (world.xla / "xla/only_for_first.cc").exists()


def test_correcting_an_earlier_resolution_asks_again_only_for_the_conflict_that_it_changes(world):
    world.patch("first", {A: edit("run_4", "Ours")})
    world.patch("second", {A: [("Ours(input)", "Ours(input, 2)"), edit("stop_4", "Ours")]})
    world.patch("third", {B: edit("other_4", "Ours")})
    world.upstream("Clash", {A: [edit("run_4", "Theirs"), edit("stop_4", "Theirs")], B: edit("other_4", "Theirs")})
    begin(world)
    resolve(world, "first", A, "First();")
    rebase(world, "--continue")
    resolve(world, "second", A, "Second();", "Apart();")
    rebase(world, "--continue")
    resolve(world, "third", B, "Third();")

    write(scratch(world, "first"), {A: ("First();", "Corrected();")})
    stop = rebase(world, "--continue")
    text = scratch(world, "second", A).read_text()
    assert "Stopped at second" in stop.text and "Apart();" in text
    assert ["Corrected();" in it for it in CONFLICT.findall(text)] == [True]
    assert "Second();" in kept(world)["a.cc"].read_text() and ".xlapatch-backup" in stop.text
    resolve(world, "second", A, "Again();")
    rebase(world, "--continue", code=0)
    assert "Again();" in world.carried(A) and "Apart();" in world.read(A) and "Third();" in world.read(B)


def test_a_file_that_was_brought_in_does_not_undo_a_correction_of_an_earlier_patch(world):
    at_second_stop(world)
    resolve(world, "second", B, "Second();")
    write(scratch(world, "second"), {A: scratch(world, "first", A).read_text().replace(*edit("stop_6", "Moved"))})
    write(scratch(world, "first"), {A: ("First();", "Corrected();")})
    rebase(world, "--continue", code=0)
    assert "Corrected();" in world.carried(A) and "Moved" in world.read(A)


def test_the_series_can_be_reordered_and_renamed_at_a_stop(world):
    at_second_stop(world)
    resolve(world, "second", B, "Second();")
    world.entries.reverse()
    world.entries[1]["name"] = "renamed"
    world.save()
    rebase(world, "--continue", code=0)
    assert "First();" in world.carried(A) and "Second();" in world.read(B) and not kept(world)


def test_a_correction_with_no_conflict_is_remembered_for_that_target_alone(world):
    world.patch("first", {A: edit("run_4", "Ours")})
    world.patch("second", {B: edit("other_4", "Ours")})
    world.upstream("Clash", {B: edit("other_4", "Theirs")})
    begin(world, "--edit", "first")
    write(scratch(world, "first"), {A: ("Ours", "Corrected")})
    rebase(world, "--continue")
    rebase(world, "--abort", code=0)
    assert results(begin(world, "--dry-run", "--json"))["first"] == "rewritten"
    world.upstream("Later", {C: edit("third_4", "Later")})
    assert results(begin(world, "--dry-run", "--json"))["first"] == "unchanged"


def test_redo_gives_the_markers_back_and_the_new_resolution_replaces_the_old(world):
    at_second_stop(world)
    rebase(world, "--redo", "first")
    assert "First();" in kept(world)["a.cc"].read_text()
    assert "still has conflict markers" in rebase(world, "--continue").err
    resolve(world, "first", A, "Better();")
    rebase(world, "--continue")
    rebase(world, "--abort", code=0)
    begin(world)
    rebase(world, "--skip", code=0)
    assert "Better();" in world.carried(A)


def test_a_team_can_share_resolutions_through_a_folder_and_a_damaged_one_is_passed_over(world):
    two_conflicts(world)
    shared = ("--resolutions", world.root / "shared")
    begin(world, *shared)
    rebase(world, "--take", "patch", "--continue")
    rebase(world, "--abort", code=0)
    assert begin(world, "--dry-run", "--json").json["stopped_at"] == "first"
    assert begin(world, "--dry-run", "--json", *shared).json["stopped_at"] == "second"
    next((world.root / "shared/objects").iterdir()).write_bytes(b"damaged")
    assert begin(world, "--dry-run", "--json", *shared).json["stopped_at"] == "first"
    begin(world, *shared)
    rebase(world, "--take", "patch", "--continue")
    rebase(world, "--abort", code=0)
    assert begin(world, "--dry-run", "--json", *shared).json["stopped_at"] == "second"


class TestScratchFolder:
    def test_files_that_are_not_remembered_are_kept_when_the_rebase_ends(self, world):
        at_second_stop(world)
        write(scratch(world), {"notes.txt": "mine\n", "first/xla/a.cc.orig": "older\n"})
        assert ".xlapatch-backup" in rebase(world, "--skip", code=0).text
        assert {name: path.read_text() for name, path in kept(world).items()} == {
            "notes.txt": "mine\n",
            "a.cc.orig": "older\n",
        }
        assert not scratch(world).exists() and ".orig" not in world.file_of("first").read_text()

    def test_a_folder_without_a_session_is_not_ours_to_delete(self, world):
        two_conflicts(world)
        write(scratch(world), {f"first/{A}": "mine\n", "first/other": "also mine\n"})
        begin(world)
        assert [kept(world)[name].read_text() for name in ("a.cc", "other")] == ["mine\n", "also mine\n"]
        assert not scratch(world, "first", "other").exists()

    @pytest.mark.parametrize("damage", ["{", "[]", '{"onto": 7}', "escape", "objects"])
    def test_a_damaged_session_is_named_and_can_be_aborted_with_nothing_lost(self, world, damage):
        at_second_stop(world)
        resolve(world, "second", B, "Second();")
        record = scratch(world, ".session.json")
        if damage == "objects":
            shutil.rmtree(scratch(world, ".objects"))
        else:
            record.write_text(record.read_text().replace(B, "../../b") if damage == "escape" else damage)
        error = rebase(world, "--continue", code=3).text
        assert "the record of the rebase is damaged" in error and "--abort" in error
        rebase(world, "--abort", code=0)
        assert "Second();" in kept(world)["b.cc"].read_text()
        assert begin(world, "--json").json["stopped_at"] == "second"

    def test_a_stop_whose_folder_was_deleted_is_handed_out_again(self, world):
        at_second_stop(world)
        shutil.rmtree(scratch(world, "second"))
        rebase(world, "--continue")
        assert CONFLICT.search(scratch(world, "second", B).read_text())

    @pytest.mark.parametrize("words", [["--continue"], ["--abort"], ["--take", "patch", "--continue"]])
    def test_a_kill_at_any_write_loses_nothing(self, world, words):
        """The three commands go on to another stop, end the rebase, and finish it."""
        two_conflicts(world)
        begin(world)
        resolve(world, "first", A, "First();")
        write(scratch(world), {"notes.txt": "mine\n"})
        if "--take" in words:
            rebase(world, "--continue")
        memory, saved = world.xla / ".git/xlapatch-resolutions", world.root / "saved"
        memory.mkdir(exist_ok=True)
        for folder in (world.fork, memory):
            shutil.copytree(folder, saved / folder.name)
        outcomes = []
        for step in itertools.count(1):
            _, struck = with_fault(lambda: rebase(world, *words, code=None), kill, step)
            if not struck:
                break
            settle(world.fork)
            if (outcome := (snapshot(world.fork), snapshot(memory).keys())) not in outcomes:
                outcomes.append(outcome)
                self.nothing_is_lost(world, words)
            for folder in (world.fork, memory):
                shutil.rmtree(folder)
                shutil.copytree(saved / folder.name, folder)
        assert step > 15

    @staticmethod
    def nothing_is_lost(world, words):
        assert [path.read_text() for path in world.fork.rglob("notes.txt")] == ["mine\n"]
        again = rebase(world, *words, code=None)
        assert again.code < 2 or "no rebase is under way" in again.err
        if "--take" in words:
            assert "+  First();" in world.file_of("first").read_text()
            assert "-  int other_4 = Theirs" in world.file_of("second").read_text()
            assert world.onto in world.manifest.read_text()
            return
        if "--abort" in words:
            begin(world)
        assert "First();" in scratch(world, "first", A).read_text() and world.base in world.manifest.read_text()


class TestVersion1:
    """A session as the first release wrote it, stopped at the second patch with the first one resolved."""

    @pytest.fixture(autouse=True)
    def _stopped(self, world):
        two_conflicts(world)
        upstream = {path: git(world.xla, "show", f"main:{path}") for path in (A, B)}
        contents = (world.manifest, world.file_of("first"), world.file_of("second"))
        session = {
            "version": 1,
            "onto": world.onto,
            "series": hashlib.sha256(b"".join(hashlib.sha256(it.read_bytes()).digest() for it in contents)).hexdigest(),
            "xla": str(world.xla),
            "jax_ref": None,
            "accept_all": False,
            "accepted": [],
            "to_edit": ["first"],
            "skipped": [],
            "stopped_at": "second",
            "opened": {"first": {A: File(upstream[A]).oid}, "second": {B: File(upstream[B]).oid}},
        }
        files = {f"first/{A}": upstream[A], f"second/{B}": upstream[B]}
        files = {path: data.replace(b"Theirs", b"ByHand") for path, data in files.items()}
        write(scratch(world), files | {".session.json": json.dumps(session), ".gitignore": "*\n"})

    def test_it_is_continued_with_both_resolutions(self, world):
        rebase(world, "--continue", code=0)
        assert "ByHand" in world.carried(A) and "ByHand" in world.read(B)
        assert not scratch(world).exists() and not kept(world)

    def test_if_the_series_has_changed_each_resolution_is_shown_before_it_is_taken(self, world):
        world.manifest.write_text(world.manifest.read_text().replace("A test.", "Reworded."))
        assert rebase(world, "--continue", "--json").json["stopped_at"] == "first"
        assert rebase(world, "--continue", "--json").json["stopped_at"] == "second"
        rebase(world, "--continue", code=0)
        assert "ByHand" in world.carried(A) and entries(world)["first"]["reason"] == "Reworded."

    def test_an_abort_keeps_its_files(self, world):
        before = snapshot(scratch(world, "first"))
        rebase(world, "--abort", code=0)
        assert snapshot(world.fork / ".xlapatch-backup/1/stops/first") == before
