"""A rebase changes only the series and the patch that the user meant, and takes no damaged file for a resolution."""

import shutil

import pytest
from rebase.stops import A, B, C, begin, edit, rebase, resolve, results, scratch, start, two_conflicts
from world import snapshot, source, write, xlapatch

from xlapatch.cli.rebase import summary


@pytest.fixture
def world(world):
    return start(world)


class TestAnotherManifest:
    @pytest.fixture(autouse=True)
    def _stopped(self, world):
        two_conflicts(world)
        begin(world)
        resolve(world, "first", A, "First();")

    @pytest.mark.parametrize("words", [["--continue"], ["--skip"], ["--take", "patch"], ["--show"]])
    def test_a_second_file_in_the_folder_is_refused_even_with_the_same_patches(self, world, words):
        other = shutil.copy(world.manifest, world.fork / "next.yaml")
        before = snapshot(world.fork)
        assert f"--manifest {world.manifest}" in xlapatch("rebase", "--manifest", other, *words, code=1).err
        assert snapshot(world.fork) == before

    @pytest.mark.parametrize("other", ["base", "patches"])
    def test_so_is_the_same_file_from_another_branch_of_the_project(self, world, other):
        text = world.manifest.read_text()
        if other == "base":
            world.base = world.commit_on(world.base, "Release", {C: edit("third_4", "Release")})
        else:
            world.entries = []
            world.patch("third", {C: edit("third_4", "Ours")}, on=world.base)
        world.save()
        assert "than when the rebase began" in rebase(world, "--continue").err
        world.manifest.write_text(text)
        assert rebase(world, "--continue", "--json").json["stopped_at"] == "second"

    def test_the_same_series_is_continued_in_a_moved_folder_with_its_patches_renamed(self, world):
        world.base = world.base[:12]
        for entry in world.entries:
            entry["name"] += "-renamed"
        world.save()
        world.manifest = world.fork.rename(world.root / "moved") / "manifest.yaml"
        assert rebase(world, "--continue", "--json").json["stopped_at"]


class TestADamagedFile:
    @pytest.fixture(autouse=True)
    def _stopped(self, world):
        world.patch("p", {A: edit("run_4", "Ours"), B: edit("other_4", "Ours")})
        world.upstream("Clash", {A: edit("run_4", "Theirs")})
        begin(world)
        resolve(world, "p", A, "ByHand();")

    @pytest.mark.parametrize(("path", "left"), [(A, b""), (B, b""), (A, b"\n"), (A, b"\0" * 300), (C, b"")])
    def test_one_that_was_cut_to_nothing_is_refused_whatever_is_accepted(self, world, path, left):
        write(scratch(world, "p"), {path: left})
        assert f"{path} was cut to nothing" in rebase(world, "--continue", "--accept-review").err
        rebase(world, "--abort", code=0)
        assert begin(world, "--accept-review", "--json").json["stopped_at"] == "p"

    def test_one_that_was_cut_short_is_put_to_review(self, world):
        text = scratch(world, "p", A).read_text()
        write(scratch(world, "p"), {A: text[: text.index("stop_3") + 4]})
        assert "as if it were cut short" in rebase(world, "--continue").text

    def test_a_new_empty_file_a_deleted_one_and_a_new_last_line_are_taken(self, world):
        write(scratch(world, "p"), {"xla/__init__.py": "", B: None, A: ("}  // namespace xla", "}")})
        rebase(world, "--continue", code=0)
        assert world.carried("xla/__init__.py") == "" and not (world.xla / B).exists()


def test_the_side_of_a_patch_that_empties_a_file_can_be_taken(world):
    world.patch("p", {A: ""})
    world.upstream("Clash", {A: edit("run_4", "Theirs")})
    begin(world)
    rebase(world, "--take", "patch", "--continue", code=0)
    assert world.carried(A) == ""


class TestTwoPatchesWithTheSameLines:
    CPU, GPU = "xla/cpu/a.cc", "xla/gpu/a.cc"

    @pytest.fixture(autouse=True)
    def _twins(self, world):
        world.tip = world.base = world.upstream("Add", {self.CPU: source("Run"), self.GPU: source("Run")})
        world.patch("cpu", {self.CPU: edit("run_4", "Ours")})
        world.patch("gpu", {self.GPU: edit("run_4", "Ours")})

    def correct_cpu(self, world, files):
        world.upstream("Later", {B: edit("other_4", "Later")})
        begin(world, "--edit", "cpu")
        write(scratch(world, "cpu"), files)

    @pytest.mark.parametrize("files", [{CPU: ("Ours", "ForCpu")}, {"xla/cpu/new.h": "int made;\n"}])
    def test_a_correction_of_one_leaves_the_other_alone(self, world, files):
        self.correct_cpu(world, files)
        patches = rebase(world, "--continue", "--json", code=0).json["patches"]
        assert [(patch["result"], patch["by_hand"]) for patch in patches] == [("rewritten", True), ("unchanged", False)]

    @pytest.mark.parametrize(("kept", "name", "result"), [(1, "cpu", "unchanged"), (0, "renamed", "rewritten")])
    def test_a_remembered_one_follows_the_file_and_not_the_name(self, world, kept, name, result):
        self.correct_cpu(world, {self.CPU: ("Ours", "ForCpu")})
        rebase(world, "--continue", code=0)
        world.entries = []
        world.patch(name, {(self.CPU, self.GPU)[kept]: edit("run_4", "Ours")}, on=world.base)
        assert results(begin(world, "--json", code=0)) == {name: result}

    def test_with_the_same_conflict_the_other_does_not_get_the_edits_of_other_files(self, world):
        world.upstream("Clash", {self.CPU: edit("run_4", "Theirs"), self.GPU: edit("run_4", "Theirs")})
        begin(world)
        resolve(world, "cpu", self.CPU, "ByHand();")
        write(scratch(world, "cpu"), {"xla/cpu/new.h": "int made;\n"})
        assert rebase(world, "--continue", "--json").json["stopped_at"] == "gpu"


class TestThePullRequestsText:
    @pytest.fixture(autouse=True)
    def _stopped(self, world):
        world.patch("p", {A: edit("run_4", "Ours")})
        world.upstream("Clash", {A: edit("run_4", "Theirs")})
        world.text = world.root / "out/pr.md"
        world.text.parent.mkdir()
        begin(world, "--pr-text", world.text)
        resolve(world, "p", A, "ByHand();")

    def test_if_it_cannot_be_written_the_series_stays_so_that_it_can_be_made_again(self, world, monkeypatch):
        def full_disk(path, data):
            raise OSError(28, "No space left on device")

        before = snapshot(world.fork)
        with monkeypatch.context() as patch:
            patch.setattr(summary, "replace_file", full_disk)
            assert "No space left" in rebase(world, "--continue", code=3).err
        assert snapshot(world.fork) == before
        rebase(world, "--continue", code=0)
        assert world.base in world.text.read_text() and "Resolved by hand" in world.text.read_text()

    def test_a_path_that_has_become_a_patch_since_it_was_given_is_refused(self, world):
        world.text.symlink_to(world.file_of("p"))
        assert "would write over" in rebase(world, "--continue", code=2).err
        assert "diff --git" in world.file_of("p").read_text()
