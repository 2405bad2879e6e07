import pytest
import yaml
from world import Moved, function, git, snapshot, source, write

A, B, MOVED = "xla/a.cc", "xla/b.cc", "xla/hlo/a.cc"


def edit(name, new):
    return f"{name} = Step{name[-1]}", f"{name} = {new}"


@pytest.fixture
def world(world):
    world.start({A: source("Run", "Stop"), B: source("Other", "More")})
    world.patch("first", {A: edit("run_4", "Ours")}, subject="Use ours\n\nIt is faster.")
    world.patch("second", {B: edit("other_4", "Ours")})
    return world


def manifest(world):
    return yaml.safe_load(world.manifest.read_text())


def scratch(world, name, path):
    return world.fork / ".xlapatch-rebase" / name / path


def results(result):
    return {it["name"]: it["result"] for it in result.json["patches"]}


def test_a_rebase_rewrites_what_moved_retires_what_was_taken_and_leaves_the_rest(world):
    world.patch("third", {B: edit("more_4", "Ours")})
    world.manifest.write_text("# Keep me.\n" + world.manifest.read_text().replace("A test.", "A test.  # And me."))
    taken = world.upstream(
        "Take the third", {B: [edit("more_4", "Ours"), ("namespace xla {\n", "// Shift.\nnamespace xla {\n")]}
    )
    onto = world.upstream("Move", {MOVED: Moved(A)})
    checkout, second = snapshot(world.xla), world.file_of("second").read_bytes()

    result = world.run("rebase", "--onto", "main", "--json")
    assert results(result) == {"first": "rewritten", "second": "unchanged", "third": "retired"}
    assert (manifest(world)["xla"]["base"], manifest(world)["patches"][2]["retired"]["commit"]) == (onto, taken)
    assert world.manifest.read_text().count("me.") == 4
    assert world.file_of("second").read_bytes() == second
    assert (
        "It is faster." in world.file_of("first").read_text() and f"+++ b/{MOVED}" in world.file_of("first").read_text()
    )
    assert snapshot(world.xla) == checkout
    assert world.verdicts() == {"first": "clean", "second": "clean", "third": "off"}
    after = snapshot(world.fork)
    world.run("rebase", "--onto", "main")
    assert snapshot(world.fork) == after


@pytest.mark.parametrize("context", [0, 1, 5])
def test_a_rewritten_patch_keeps_its_context_width(world, context):
    world.patch("first", {A: ("  int stop_4", "  Ours();\n  int stop_4")}, on=world.base, context=context)
    world.upstream("Move", {A: None, MOVED: "// Shift.\n" + source("Run", "Stop")})
    world.run("rebase", "--onto", "main")
    hunk = world.file_of("first").read_text().partition("\n@@ ")[2].splitlines()
    assert hunk[0].endswith("@@ Stop") and sum(line.startswith(" ") for line in hunk) == 2 * context
    assert "  Ours();\n  int stop_4" in world.carried(MOVED)


def test_patches_without_context_stay_independent_of_each_other(world):
    world.entries = []
    for name in ("run", "stop"):
        world.patch(name, {A: (f"  int {name}_4", f"  Ours();\n  int {name}_4")}, on=world.base, context=0)
    world.base = world.upstream("Shift", {A: "// Shift.\n" + source("Run", "Stop")})
    world.run("rebase", "--onto", "main")
    del world.entries[0]
    world.save()
    assert "  Ours();\n  int stop_4" in world.carried(A)


def test_a_patch_with_no_prefixes_keeps_its_strip_level(world):
    world.raw_patch("first", world.file_of("first").read_text().replace(" a/", " ").replace(" b/", " "), strip=0)
    world.upstream("Move", {MOVED: Moved(A)})
    world.run("rebase", "--onto", "main")
    assert "run_4 = Ours" in world.carried(MOVED)


class TestReview:
    @pytest.fixture(autouse=True)
    def _adjacent(self, world):
        world.upstream("Adjacent", {A: edit("run_5", "Theirs"), B: edit("other_5", "Theirs")})

    def test_results_are_shown_and_not_taken_unasked(self, world):
        before = snapshot(world.fork)
        assert "+  int run_4 = Ours(input);" in world.run("rebase", "--onto", "main", code=1).out
        world.run("rebase", "--onto", "main", "--accept", "first", code=1)
        assert snapshot(world.fork) == before

    @pytest.mark.parametrize("flags", [["--accept-review"], ["--accept", "first", "second"]])
    def test_they_are_taken_all_together_or_by_name(self, world, flags):
        world.run("rebase", "--onto", "main", *flags)
        assert set(world.verdicts().values()) == {"clean"}

    def test_one_can_be_corrected_by_hand(self, world):
        world.run("rebase", "--onto", "main", "--accept", "second", "--edit", "first", code=1)
        write(scratch(world, "first", ""), {A: ("Ours", "Corrected")})
        assert "+  int run_4 = Corrected" in world.run("rebase", "--continue").out.replace("++", "+")
        assert "Corrected" in world.carried(A)


class TestConflict:
    @pytest.fixture(autouse=True)
    def _stopped(self, world):
        world.patch("on-top", {A: ("run_4 = Ours(input)", "run_4 = Ours(input, 1)")})
        world.onto = world.upstream("Clash", {A: edit("run_4", "Theirs")})
        world.before = snapshot(world.fork)
        result = world.run("rebase", "--onto", "main", "--json", code=1)
        assert results(result) == {"first": "needs-editing", "second": "unchanged", "on-top": "waiting"}
        assert result.json["to_edit"] == [str(scratch(world, "first", A))]

    def resolve(self, world):
        scratch(world, "first", A).write_text(
            source("Run", "Stop").replace(*edit("run_4", "Ours")).replace("run_8;", "0;")
        )

    def test_markers_must_be_resolved_first(self, world):
        assert "<<<<<<< patch\n  int run_4 = Ours" in scratch(world, "first", A).read_text()
        assert "a.cc:7: still has conflict markers" in world.run("rebase", "--continue", code=1).err
        assert "under way" in world.run("rebase", "--onto", "main", code=1).err

    def test_continue_takes_the_resolution_and_carries_the_later_patches(self, world):
        self.resolve(world)
        world.upstream("The branch moves meanwhile", {"other": "x\n"})
        assert "How first changed" in world.run("rebase", "--continue").out
        assert manifest(world)["xla"]["base"] == world.onto
        assert not scratch(world, "", "").exists()
        assert "Ours(input, 1)" in world.carried(A) and "return 0;" in world.read(A)

    def test_abort_leaves_everything_as_it_was(self, world):
        world.run("rebase", "--abort")
        assert snapshot(world.fork) == world.before
        assert "no rebase is under way" in world.run("rebase", "--continue", code=2).err

    def test_skip_disables_a_patch_and_keeps_it_usable_at_its_old_base(self, world):
        world.run("rebase", "--skip")
        first, _, on_top = manifest(world)["patches"]
        assert [(it["enabled"], it["base"]) for it in (first, on_top)] == [(False, world.base)] * 2
        assert world.verdicts("--enable", "first,on-top", "--upstream", world.base)["on-top"] == "clean"

    def test_a_series_edited_meanwhile_is_rebased_as_it_is_now(self, world):
        self.resolve(world)
        world.patch("new", {"new": "x\n"})
        assert results(world.run("rebase", "--continue", "--json"))["new"] == "unchanged"
        assert "return 0;" in world.carried(A) and world.read("new") == "x\n"

    def test_a_resolution_that_leaves_nothing_retires_the_patch(self, world):
        scratch(world, "first", A).write_bytes(git(world.xla, "show", f"main:{A}"))
        world.run("rebase", "--continue", code=1)
        assert "has not stopped at a patch" in world.run("rebase", "--skip", code=2).err
        world.run("rebase", "--continue", "--accept-review")
        assert "Nothing was left" in manifest(world)["patches"][0]["retired"]["reason"]


def test_a_deleted_file_is_resolved_by_putting_the_edit_elsewhere(world):
    world.upstream("Merge the files", {A: None, B: (function("More"), function("Fresh"))})
    world.run("rebase", "--onto", "main", code=1)
    write(scratch(world, "first", ""), {A: None, B: source("Other", "Fresh").replace(*edit("fresh_4", "Ours"))})
    world.run("rebase", "--continue")
    assert world.carried(B).count("Ours") == 2 and not (world.xla / A).exists()


def test_disabled_patches_come_along_or_stay_behind_but_never_stop_a_rebase(world):
    world.patch("carries", {A: edit("stop_2", "Ours")}, enabled=False)
    world.patch("stays", {A: edit("stop_7", "Ours")}, enabled=False)
    world.upstream("Clash and move", {A: None, MOVED: source("Run", "Stop").replace(*edit("stop_7", "Theirs"))})
    assert list(results(world.run("rebase", "--onto", "main", "--json")).values())[2:] == ["rewritten", "left-behind"]
    assert list(world.verdicts("--enable", "carries", "stays").values())[2:] == ["clean", "conflict"]


def test_a_dry_run_writes_nothing(world):
    world.upstream("Clash", {A: edit("run_4", "Theirs")})
    before = snapshot(world.fork)
    world.run("rebase", "--onto", "main", "--dry-run", code=1)
    assert snapshot(world.fork) == before
