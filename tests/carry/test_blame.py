import pytest
from world import source

A, B = "xla/a.cc", "xla/b.cc"


def edit(name, old, new):
    return f"{name} = {old}", f"{name} = {new}"


@pytest.fixture
def world(world):
    world.start({A: source("Run", "Stop"), B: source("Other")}).patch("p", {A: edit("run_4", "Step4", "Ours")})
    return world


def noise(world, count):
    return [world.upstream("Noise", {A: ("}  // namespace", f"// {n}\n}}  // namespace")}) for n in range(count)][-1]


def test_the_commit_that_broke_a_patch_is_named_with_the_last_one_that_carries(world):
    noise(world, 3)
    last_good = world.upstream("Adjacent, which still carries", {A: edit("run_3", "Step3", "Near")})
    broke = world.upstream("Break it", {A: edit("run_4", "Step4", "Theirs")})
    world.upstream("Change it again", {A: edit("run_4", "Theirs", "Others")})
    noise(world, 3)
    report = world.status()
    [patch] = report["patches"]
    assert (patch["commit"], patch["responsible"]["subject"], patch["responsible"]["date"]) == (
        broke,
        "Break it",
        "2026-01-02",
    )
    assert report["newest_carrying"]["commit"] == last_good
    [conflict] = patch["conflicts"]
    assert "Step4" in conflict["base"] and "Ours" in conflict["ours"] and "Others" in conflict["theirs"]


def test_a_break_that_was_mended_is_not_blamed(world):
    world.upstream("Break it", {A: edit("run_4", "Step4", "Theirs")})
    noise(world, 8)
    mended = world.upstream("Mend it", {A: edit("run_4", "Theirs", "Step4")})
    broke = world.upstream("Break it for good", {A: edit("run_4", "Step4", "Others")})
    report = world.status()
    assert (report["patches"][0]["commit"], report["newest_carrying"]["commit"]) == (broke, mended)


def test_each_patch_gets_its_own_commit_and_the_series_stops_at_the_first(world):
    world.patch("on-top", {A: edit("run_4", "Ours", "Better")})
    world.patch("apart", {A: edit("stop_4", "Step4", "Ours")})
    world.patch("other", {B: edit("other_4", "Step4", "Ours")})
    world.patch("needs", {B: edit("other_8", "Step8", "Ours")}, requires=["p"])
    last_good = noise(world, 1)
    first = world.upstream("Break other", {B: edit("other_4", "Step4", "Theirs")})
    second = world.upstream("Break p", {A: edit("run_4", "Step4", "Theirs")})
    report = world.status()
    assert [(item["verdict"], item["commit"], item["blocked_by"]) for item in report["patches"]] == [
        ("conflict", second, None),
        ("blocked", None, "p"),
        ("clean", None, None),
        ("conflict", first, None),
        ("blocked", None, "p"),
    ]
    assert report["newest_carrying"]["commit"] == last_good


def test_a_patch_that_needs_an_earlier_one_is_blamed_with_that_one_in_place(world):
    world.patch("on-top", {A: [edit("run_4", "Ours", "Better"), edit("stop_4", "Step4", "Ours")]})
    noise(world, 2)
    broke = world.upstream("Break it", {A: edit("stop_4", "Step4", "Theirs")})
    noise(world, 2)
    assert [item["commit"] for item in world.status()["patches"]] == [None, broke]


def test_a_clean_patch_lists_the_commits_that_changed_its_function(world):
    first = world.upstream("In the function", {A: edit("run_8", "Step8", "Theirs")})
    world.upstream("In another function", {A: edit("stop_4", "Step4", "Theirs")})
    renamed = world.upstream("Rename it", {A: ("int Run(", "int Walk(")})
    last = world.upstream("In it again", {A: edit("run_8", "Theirs", "Others")})
    timeline = world.status()["patches"][0]["timeline"]
    assert [(item["commit"]["commit"], item["what"]) for item in timeline] == [
        (first, ["changed Run"]),
        (renamed, ["changed Run"]),
        (last, ["changed Walk"]),
    ]


def test_upstream_is_not_blamed_for_two_entries_that_were_swapped(world):
    world.patch("on-top", {A: edit("run_4", "Ours", "Better")})
    world.entries.reverse()
    world.save()
    noise(world, 1)
    patch = world.status()["patches"][0]
    assert (patch["verdict"], patch["commit"]) == ("conflict", None)
    assert "check their order" in patch["summary"] and "upstream" not in patch["summary"]
