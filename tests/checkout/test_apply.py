import pytest
from world import Script, git, snapshot, source, write, xlapatch

A, B = "xla/a.cc", "xla/b.cc"
EARLY = ("  int run_2 =", "  Early();\n  int run_2 =")
LATE = ("  int stop_7 =", "  Late();\n  int stop_7 =")


@pytest.fixture
def world(world):
    world.start({A: source("Run", "Stop"), B: source("Run", "Stop"), "tool.sh": "x\n"})
    world.patch("first", {A: EARLY}, caveat="Mind the gap.")
    world.patch("second", {B: EARLY, "xla/new/c.cc": "new\n", "tool.sh": Script("x\n")})
    return world


def stamp(path):
    return path.stat().st_ino, path.stat().st_mtime_ns


def stamps(world):
    return {path: stamp(world.xla / path) for path in (A, B)}


def holds(world, **where):
    return world.status(**where)["checkout"]["state"]


def test_apply_changes_files_and_leaves_git_alone(world):
    def git_state():
        return [
            git(world.xla, "for-each-ref"),
            *((world.xla / ".git" / name).read_bytes() for name in ("HEAD", "index")),
        ]

    before = git_state()
    assert "Caveat for first: Mind the gap." in world.run("apply").out
    assert git_state() == before
    assert snapshot(world.xla) == snapshot(world.root / "desk")


def test_a_second_apply_writes_nothing(world):
    world.run("apply")
    before = stamps(world), stamp(world.xla / ".git/xlapatch/state.zip")
    assert "Nothing to write" in world.run("apply").out
    assert (stamps(world), stamp(world.xla / ".git/xlapatch/state.zip")) == before


def test_apply_moves_from_the_old_series_to_the_new_and_spares_unchanged_files(world):
    world.run("apply")
    before = stamps(world)
    world.patch("second", {B: LATE}, on=world.base)
    assert holds(world) == "out-of-date"
    world.run("apply")
    assert stamps(world)[A] == before[A]
    assert world.dirty() == [f" M {A}", f" M {B}"]
    assert "Late" in world.read(B) and "Early" not in world.read(B)


def test_unapply_restores_bytes_and_permissions_without_a_manifest(world):
    (world.xla / A).chmod(0o444)
    (world.xla / "tool.sh").chmod(0o640)
    before = snapshot(world.xla)
    world.run("apply")
    world.manifest.unlink()
    xlapatch("unapply", "--xla", world.xla)
    assert snapshot(world.xla) == before
    assert "Nothing to do" in xlapatch("unapply", "--xla", world.xla).out


def test_a_dry_run_writes_nothing_anywhere(world):
    before = snapshot(world.xla), snapshot(world.xla / ".git")
    assert world.run("apply", "--dry-run", "--commit", "--json").json["written"] == ["tool.sh", A, B, "xla/new/c.cc"]
    assert (snapshot(world.xla), snapshot(world.xla / ".git")) == before


def test_status_follows_the_checkout_through_its_states(world):
    assert holds(world) == "not-applied"
    world.run("apply", "--skip", "second")
    assert holds(world) == "applied"
    write(world.xla, {A: LATE})
    assert holds(world) == "edited"
    git(world.xla, "checkout", ".")
    assert holds(world) == "not-applied"
    world.run("apply")
    assert "Early" in world.read(A)


def test_off_the_base_it_merges_and_says_so(world):
    git(world.xla, "checkout", "-q", world.upstream("Nearby", {A: ("run_4 = Step4", "run_4 = Leap")}))
    assert "merged three ways" in world.run("apply").text
    assert "Early" in world.read(A) and "Leap" in world.read(A)


def test_every_problem_is_listed_and_nothing_changes(world):
    world.patch("third", {A: ("stop_3 = Step3", "stop_3 = Mine")})
    world.patch("fourth", {B: ("stop_3 = Step3", "stop_3 = Mine")})
    theirs = ("stop_3 = Step3", "stop_3 = Theirs")
    git(world.xla, "checkout", "-q", world.upstream("Clash", {A: theirs, B: theirs}))
    write(world.xla, {"xla/new/c.cc": "mine\n"})
    errors = world.run("apply", code=1).err
    assert "third: upstream changed" in errors and "fourth: upstream changed" in errors and "c.cc: exists" in errors
    assert world.dirty() == ["?? xla/new/"]


def test_a_bold_merge_is_applied_only_when_accepted(world):
    git(world.xla, "checkout", "-q", world.upstream("Adjacent", {A: ("run_2 = Step2", "run_2 = Leap")}))
    assert "--accept-review" in world.run("apply", code=1).text
    assert not world.dirty()
    world.run("apply", "--accept-review")
    assert "  Early();\n  int run_2 = Leap" in world.read(A)


class TestSelection:
    def applied(self, world, *args):
        return [it["name"] for it in world.run("apply", "--json", *args).json["patches"] if it["verdict"] != "off"]

    def test_only_and_skip(self, world):
        assert self.applied(world, "--only", "second") == ["second"]
        assert self.applied(world, "--skip", "second") == ["first"]
        assert world.dirty() == [f" M {A}"]

    def test_a_patch_that_is_asked_for_brings_what_it_requires(self, world):
        world.patch("helper", {A: LATE}, enabled=False)
        world.patch("user", {A: ("Late();", "Later();")}, enabled=False, requires=["helper"])
        assert self.applied(world) == ["first", "second"]
        assert self.applied(world, "--enable", "user") == ["first", "second", "helper", "user"]
        assert "Later();" in world.read(A)
        assert (
            "user requires helper, which is off"
            in world.run("apply", "--enable", "user", "--skip", "helper", code=2).err
        )

    def test_conflicting_patches_are_not_both_on(self, world):
        world.patch("rival", {A: LATE}, on=world.base, enabled=False, conflicts=["first"])
        assert "rival conflicts with first" in world.run("apply", "--enable", "rival", code=2).err
        assert self.applied(world, "--enable", "rival", "--skip", "first,second") == ["rival"]

    def test_a_patch_that_edits_a_skipped_ones_lines_is_blocked(self, world):
        world.patch("third", {A: ("Early();", "Earlier();")})
        assert "builds on first" in world.run("apply", "--skip", "first", code=1).out

    def test_an_unknown_name_gets_a_suggestion(self, world):
        assert "Did you mean 'first'?" in world.run("apply", "--only", "frist", code=2).err

    def test_a_broken_patch_that_is_off_stops_nothing(self, world):
        world.raw_patch("broken", "no patch", enabled=False)
        assert self.applied(world) == ["first", "second"]


class TestUsersEdits:
    def test_one_elsewhere_in_the_file_survives_apply_and_unapply(self, world):
        write(world.xla, {A: LATE})
        before = snapshot(world.xla)
        assert f"{A}: has edits of yours" in world.run("apply").err
        assert "Early" in world.read(A) and "Late" in world.read(A)
        world.run("unapply")
        assert snapshot(world.xla) == before

    def test_one_made_after_apply_survives_unapply(self, world):
        world.run("apply")
        write(world.xla, {A: LATE})
        world.run("unapply")
        assert world.read(A) == source("Run", "Stop").replace(*LATE)

    @pytest.mark.parametrize(
        ("applied_first", "edit", "command"),
        [
            (False, {A: ("  int run_2 =", "  Mine();\n  int run_2 =")}, "apply"),
            (False, {A: None}, "apply"),
            (False, {"xla/new/c.cc": "mine\n"}, "apply"),
            (False, {"xla/new/c.cc/inner": "mine\n"}, "apply"),
            (True, {A: ("Early();", "Mine();")}, "unapply"),
            (True, {"xla/new/c.cc": "new\nmine\n"}, "unapply"),
        ],
    )
    def test_one_in_the_way_stops_the_command_by_name(self, world, applied_first, edit, command):
        if applied_first:
            world.run("apply")
        write(world.xla, edit)
        before = snapshot(world.xla)
        assert next(iter(edit)).removesuffix("/inner") in world.run(command, code=1).err
        assert snapshot(world.xla) == before

    def test_one_that_unapply_would_take_off_with_the_patch_stops_apply(self, world):
        world.patch("third", {A: LATE})
        write(world.xla, {A: LATE})
        assert f"{A}: has edits of yours" in world.run("apply", code=1).err
        assert world.read(A) == source("Run", "Stop").replace(*LATE)

    def test_a_file_that_was_reset_and_then_edited_is_patched_again(self, world):
        world.run("apply")
        git(world.xla, "checkout", A)
        write(world.xla, {A: LATE})
        world.run("apply")
        assert "Early" in world.read(A) and "Late" in world.read(A)

    def test_the_series_can_be_stashed_across_a_pull(self, world):
        world.run("apply")
        git(world.xla, "stash", "-u")
        git(world.xla, "checkout", "-q", world.upstream("Far away", {A: LATE}))
        git(world.xla, "stash", "pop")
        world.run("unapply")
        assert not world.dirty()


def test_the_users_git_setup_changes_nothing(world, monkeypatch):
    world.upstream("Nearby", {A: ("run_4 = Step4", "run_4 = Leap")})
    expected = world.status("--no-cache")["patches"]
    write(
        world.root,
        {
            f"hooks/{name}": Script(f"#!/bin/sh\ntouch {world.root}/hooked\nexit 1\n")
            for name in ("reference-transaction", "post-index-change", "pre-commit")
        },
    )
    settings = f"[core]\nhooksPath={world.root}/hooks\nautocrlf=true\nabbrev=5\n[color]\nui=always\n"
    settings += "[diff]\nnoprefix=true\nrenames=copies\nexternal=false\n[commit]\ngpgSign=true\n"
    write(world.root, {"home/.gitconfig": settings})
    monkeypatch.setenv("HOME", str(world.root / "home"))
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE"):
        monkeypatch.setenv(name, str(world.root / "elsewhere"))
    git(world.xla, "replace", world.base, "main")

    assert world.status("--no-cache")["patches"] == expected
    world.run("apply", "--commit")
    git(world.xla, "replace", "-d", world.base)
    assert git(world.xla, "rev-parse", "HEAD^{tree}") == git(world.xla, "rev-parse", f"{world.tip}^{{tree}}")
    assert not world.dirty()
    assert not (world.root / "hooked").exists() and not (world.root / "elsewhere").exists()


def test_a_damaged_record_is_named_and_can_be_set_aside(world):
    world.run("apply")
    (world.xla / ".git/xlapatch/state.zip").write_bytes(b"PK")
    assert "is damaged" in world.run("unapply", code=3).err
    (world.xla / ".git/xlapatch/state.zip").unlink()
    world.run("apply")
    world.run("unapply")
    assert not world.dirty()
