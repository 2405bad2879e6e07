"""The series follows whatever real git does to the branch that `apply --commit` made."""

import gzip
import itertools
import random
import shutil

import pytest
import yaml
from checkout.test_faults import kill, with_fault
from world import Link, Moved, Script, World, git, snapshot, source, write, xlapatch

from xlapatch.series.load import settle

A, B = "xla/a.cc", "xla/b.cc"
BRANCH = "xlapatch/series"


def rebase(world, *todo, options=(), check=True):
    """Run `git rebase -i` with these lines. A number stands for the commit at that position."""
    commits = git(world.xla, "rev-list", "--reverse", f"{world.base}..HEAD").decode().split()
    lines = (line if isinstance(line, str) else f"{line[0]} {commits[line[1]]}" for line in todo)
    (world.root / "todo").write_text("".join(f"{line}\n" for line in lines))
    editors = ["-c", f"sequence.editor=cp {world.root / 'todo'}", "-c", "core.editor=true"]
    git(world.xla, *editors, "rebase", "-qi", *options, world.base, check=check)


def picks(*positions):
    return [("pick", position) for position in positions]


def entries(world):
    return {entry["name"]: entry for entry in yaml.safe_load(world.manifest.read_text())["patches"]}


def sync(world, *args, branch=BRANCH):
    result = world.run("sync", branch, "--json", *args).json
    return {patch["name"]: " ".join(patch["actions"]) for patch in result["patches"] if patch["actions"]}


def assert_gives_the_branch(world):
    """Each commit is checked, in a clone that has never seen the branch's files."""
    base, fresh = yaml.safe_load(world.manifest.read_text())["xla"]["base"], world.root / "fresh"
    shutil.rmtree(fresh, ignore_errors=True)
    git(world.root, "init", "-q", fresh)
    git(fresh, "fetch", "-q", world.url, base)
    git(fresh, "checkout", "-q", base)
    world.run("apply", "--commit", xla=fresh)
    assert trees(fresh, base) == trees(world.xla, base)


def trees(folder, base):
    found = git(folder, "log", "--format=%T", f"{base}..{BRANCH}").split()
    below = [*found[1:], git(folder, "rev-parse", f"{base}^{{tree}}").strip()]
    return [tree for tree, parent in zip(found, below, strict=False) if tree != parent]


def test_a_branch_that_was_not_edited_changes_nothing(world):
    world.raw_patch(
        "bare", "--- a/xla/b.cc\r\n+++ b/xla/b.cc\r\n@@ -1,2 +1,3 @@\r\n+// Top.\r\n namespace xla {\r\n \r\n"
    )
    world.raw_patch("prose", "A title\n\nWords.\n\n--- /dev/null\n+++ b/p\n@@ -0,0 +1 @@\n+p\n")
    world.patch("beside", {A: ("run_6 = Step6", "run_6 = Beside")}, on=world.base)
    before = snapshot(world.fork)
    world.run("apply", "--commit")
    assert "already" in world.run("sync", BRANCH).text
    assert snapshot(world.fork) == before


def test_a_reorder_moves_entries_with_their_comments_and_rewrites_only_what_no_longer_fits(world):
    write(world.fork, {"manifest.yaml": ("- name: apart", "# About apart.\n- name: apart")})
    before = {name: world.file_of(name).read_bytes() for name in entries(world)}
    world.run("apply", "--commit")
    rebase(world, *picks(3, 1, 0, 2))
    untouched = snapshot(world.fork)
    assert "would equal" in world.run("sync", BRANCH, "--dry-run").text and snapshot(world.fork) == untouched
    sync(world)
    assert list(entries(world)) == ["apart", "near", "one", "on-one"]
    assert "patches:\n# About apart.\n- name: apart" in world.manifest.read_text()
    assert [name for name in before if world.file_of(name).read_bytes() == before[name]] == ["on-one", "apart"]
    git(world.xla, "switch", "-q", "--detach", world.base)
    for name in entries(world):  # No patch needs a merge, which Bazel could not do.
        git(world.xla, "apply", world.file_of(name))


@pytest.mark.parametrize("verb", ["squash", "fixup"])
def test_a_squash_keeps_the_first_name_and_the_other_entrys_tests_and_links(world, verb):
    world.entries[2] |= {"probe": "a-probe", "requires": ["one"]}
    world.entries[3] |= {"requires": ["on-one"]}
    world.save()
    world.run("apply", "--commit")
    rebase(world, ("pick", 0), (verb, 2), *picks(1, 3))
    assert sync(world)["on-one"] == "squashed"
    after = entries(world)
    assert list(after) == ["one", "near", "apart"] and not world.file_of("on-one").exists()
    assert (after["one"]["kind"], after["one"]["probe"], after["apart"]["requires"]) == (
        "improvement",
        "a-probe",
        ["one"],
    )
    assert b"Xlapatch-Name" not in world.file_of("one").read_bytes()
    assert_gives_the_branch(world)


def test_a_split_keeps_the_name_for_the_larger_part_and_the_context_width_for_both(world):
    edits = {A: [("stop_2 = Step2", "stop_2 = X"), ("stop_7 = Step7", "stop_7 = Y")], B: ("Step7", "Z")}
    world.patch("wide", edits, context=0, subject="Two things")
    world.run("apply", "--commit")
    git(world.xla, "reset", "-q", "HEAD^")
    git(world.xla, "commit", "-qm", "The small thing", B)
    git(world.xla, "commit", "-qam", "The large thing")
    assert sync(world) == {"the-small-thing": "added", "wide": "reworded edited"}
    assert not any(b"Step6" in world.file_of(name).read_bytes() for name in ("wide", "the-small-thing"))
    assert_gives_the_branch(world)


def test_a_reword_changes_only_the_prose_even_without_the_line_that_names_the_patch(world):
    diff = world.file_of("apart").read_bytes().partition(b"diff --git")[2]
    world.run("apply", "--commit")
    git(world.xla, "commit", "-q", "--amend", "-m", "Jump\n\nFarther.")
    assert sync(world) == {"apart": "reworded"}
    assert world.file_of("apart").read_bytes().endswith(diff) and entries(world)["apart"]["caveat"] == "Slow."
    assert sync(world) == {}
    world.run("apply", "--commit")
    assert git(world.xla, "log", "-1", "--format=%B").startswith(b"Jump\n\nFarther.\n")


def test_another_change_does_not_inherit_a_dropped_patchs_entry_which_the_backup_keeps(world):
    dropped = world.file_of("apart").read_bytes()
    world.run("apply", "--commit")
    git(world.xla, "reset", "-q", "--hard", "HEAD^")
    write(world.xla, {B: ("Step7", "Other")})
    git(world.xla, "commit", "-qam", "Something else")
    assert sync(world) == {"something-else": "added", "apart": "dropped"}
    assert (world.fork / ".xlapatch-backup/1/patches/apart.patch").read_bytes() == dropped
    xlapatch("lint", "--strict", "--manifest", world.manifest)


def test_after_a_sync_the_checkout_works_again_and_the_users_commits_stay_reachable(world):
    stock = snapshot(world.xla)
    world.run("apply", "--commit")
    write(world.xla, {B: ("Step7", "Mine")})
    git(world.xla, "commit", "-qam", "Mine")
    assert f"sync {BRANCH}" in world.run("apply", code=1).text
    sync(world, branch="HEAD")
    assert world.status()["checkout"]["state"] == "applied"
    world.run("unapply")
    assert snapshot(world.xla) == stock and b"Mine" in git(world.xla, "log", "--all", "--format=%s")


def test_a_synced_branch_can_be_made_again_from_elsewhere_but_one_edited_since_cannot(world):
    world.run("apply", "--commit")
    rebase(world, *picks(3, 0, 1, 2))
    git(world.xla, "switch", "-q", "--detach", world.base)
    world.run("apply", "--commit", code=1)
    sync(world)
    world.run("apply", "--commit")


def test_patches_that_were_never_on_the_branch_are_not_dropped(world):
    world.entries[1]["enabled"] = False
    world.save()
    world.run("apply", "--commit", "--skip", "apart")
    world.patch("later", {"later": "x\n"})
    assert sync(world) == {"apart": "disabled", "later": "disabled"}
    assert list(entries(world)) == ["one", "near", "on-one", "apart", "later"]
    assert_gives_the_branch(world)


def test_a_disabled_patch_stays_below_those_that_it_may_build_on(world):
    world.entries[2]["enabled"] = False
    world.entries.insert(3, {"name": "old", "reason": "A test.", "retired": "Upstream has it."})
    world.entries[4]["requires"] = ["old"]
    world.save()
    world.run("apply", "--commit")
    rebase(world, *picks(2, 1, 0))
    assert not world.run("sync", BRANCH, "--json").json["notes"]
    assert list(entries(world)) == ["old", "apart", "near", "one", "on-one"]


def test_a_backport_keeps_its_own_base_until_it_is_edited(world):
    parent = world.upstream("Before", {B: ("Step8", "Newer")})
    world.run("import", world.upstream("The fix", {B: ("Step6", "Fixed")}))
    world.run("apply", "--commit")
    rebase(world, *picks(4, 0, 1, 2, 3))
    assert sync(world)["the-fix"] == "moved" and entries(world)["the-fix"]["base"] == parent
    rebase(world, *picks(1, 2, 3, 4, 0), f"exec sed -i.bak s/Fixed/Better/ {B} && rm {B}.bak && git commit -qa --amend")
    assert "edited" in sync(world)["the-fix"] and "base" not in entries(world)["the-fix"]
    assert_gives_the_branch(world)


def test_a_requirement_that_now_comes_later_is_given_up_aloud(world):
    world.entries[3]["requires"] = ["one"]
    world.save()
    world.run("apply", "--commit")
    rebase(world, *picks(3, 0, 1, 2))
    assert "apart no longer requires one" in world.run("sync", BRANCH).text


def test_a_branch_that_was_rebased_moves_the_base_and_retires_what_upstream_took(world):
    world.patch("off", {A: ("stop_5 = Step5", "stop_5 = Off")}, on=world.base, enabled=False)
    taken = world.upstream("Leap", {B: ("Step2", "Leap"), "xla/new.cc": "int made;\n"})
    tip = world.upstream("Move on", {"xla/hlo/a.cc": Moved(A)})
    world.run("apply", "--commit")
    git(world.xla, "rebase", "-q", "main")
    actions = sync(world)
    assert (actions["apart"], actions["off"], actions["one"]) == ("retired", "left-behind", "refreshed")
    assert yaml.safe_load(world.manifest.read_text())["xla"]["base"] == tip
    assert (entries(world)["apart"]["retired"]["commit"], entries(world)["off"]["base"]) == (taken, world.base)
    assert_gives_the_branch(world)


def test_a_commit_under_the_patches_is_a_base_if_it_is_tagged_and_otherwise_a_patch(world):
    release = world.commit_on(world.base, "A release", {"version": "2\n"})
    world.run("apply", "--commit")
    git(world.xla, "rebase", "-q", release)
    assert sync(world, "--dry-run") == {"a-release": "added"}
    assert sync(world, "--dry-run", "--base", release) == {}
    git(world.xla, "tag", "v2", release)
    assert world.run("sync", BRANCH, "--json").json["base"] == release


def test_a_commit_that_somebody_else_put_under_the_patches_is_asked_about(world):
    git(world.xla, "switch", "-q", "--detach", world.commit_on(world.base, "Unknown", {"version": "2\n"}))
    world.run("apply", "--commit")
    assert "--base" in world.run("sync", BRANCH, code=1).text


def test_what_is_no_series_is_refused_and_changes_nothing(world):
    before = snapshot(world.fork)
    world.upstream("Move on", {"other": "x\n"})
    world.run("apply", "--commit")
    assert f"Did you mean '{BRANCH}'" in world.run("sync", "xlapatch/seires", code=3).text
    assert "no commits above" in world.run("sync", "main", code=1).text
    assert "does not stand on" in world.run("sync", BRANCH, "--base", "main", code=2).text
    rebase(world, ("edit", 0), *picks(1, 2, 3))
    assert "still rebasing" in world.run("sync", BRANCH, code=1).text
    git(world.xla, "rebase", "--abort")
    write(world.xla, {B: ("  return walk_8;\n", "<<<<<<< HEAD\n=======\n  return 0;\n>>>>>>> mine\n")})
    git(world.xla, "commit", "-qam", "Unresolved")
    assert "adds conflict markers" in world.run("sync", BRANCH, code=1).text
    git(world.xla, "merge", "-q", "--no-edit", "main")
    assert "has merged upstream" in world.run("sync", BRANCH, code=1).text
    assert snapshot(world.fork) == before


def random_series(world, chance):
    """Patches that crowd one another, in every context width, and of every kind of file."""
    world.start({A: source("Run", "Stop"), B: source("Walk"), "old": "old\n", "tool": "true\n"})
    odd = [{"bin": b"\0\1"}, {"link": Link("tool")}, {"tool": Script("true\n")}, {"moved": Moved("old")}, {"e": ""}]
    for number, kind in enumerate(chance.sample(odd, 5)):
        path, name = chance.choice([(A, "run"), (A, "run"), (B, "walk")])
        line = f"  int {name}_{chance.randint(1, 5)} ="
        files = {path: (line, f"  Patch{number}();\n{line}"), **kind}
        world.patch(f"p{number}", files, context=chance.choice([0, 1, 3]), subject=f"Patch {number}")


def random_todo(chance, length):
    split = "exec git reset -q HEAD^ && git add xla && git commit -q --allow-empty {} && git add -A && git commit -q {}"
    order = list(range(length))
    if chance.random() < 0.7:
        chance.shuffle(order)
    todo = ["exec true"]
    for position in order:
        verb = chance.choice(["pick", "pick", "squash", "fixup", "drop", "split", "reword"])
        if verb in ("squash", "fixup") and not any(line[0] == "pick" for line in todo):
            verb = "pick"
        todo.append(("pick" if verb in ("split", "reword") else verb, position))
        if verb == "split":
            todo.append(split.format(*(f"--allow-empty {chance.choice(['-C ORIG_HEAD', '-m Part'])}" for _ in "12")))
        elif verb == "reword":
            todo.append("exec git commit -q --amend --allow-empty -m 'New words'")
    return todo


@pytest.mark.parametrize("seed", range(6))
def test_after_any_reorder_squash_split_or_drop_the_series_gives_the_branchs_trees(tmp_path, seed):
    world, chance = World(tmp_path), random.Random(seed)
    random_series(world, chance)
    for _ in range(2):
        world.run("apply", "--commit")
        length = int(git(world.xla, "rev-list", "--count", f"{world.base}..HEAD"))
        rebase(world, *random_todo(chance, length), options=["-Xtheirs", "--empty=keep"])
        sync(world)
        assert_gives_the_branch(world)
        assert not world.run("sync", BRANCH, "--json").json["changed"]


def test_a_kill_at_any_write_leaves_the_series_and_the_record_wholly_old_or_wholly_new(tmp_path):
    world = World(tmp_path).start({A: source("Run")})
    world.patch("gone", {A: ("Step2", "Gone")})
    world.run("apply", "--commit")
    git(world.xla, "reset", "-q", "--hard", world.base)
    write(world.xla, {"new": "new\n"})
    git(world.xla, "add", "new")
    git(world.xla, "commit", "-qm", "New")
    tip, record = git(world.xla, "rev-parse", BRANCH), world.xla / ".git/xlapatch/state.zip"

    def look():
        settle(world.fork)  # Every command starts with this.
        return snapshot(world.fork), record.read_bytes()

    before = look()
    for step in itertools.count(1):
        assert with_fault(lambda: world.run("sync", BRANCH), kill, step) == (None, True)
        if look() != before:
            break
    assert step > 20 and look()[1] != before[1] and git(world.xla, "rev-parse", BRANCH) == tip
    assert snapshot(world.fork / ".xlapatch-backup/1") == before[0] and not world.file_of("gone").exists()
    assert sync(world) == {}
    assert_gives_the_branch(world)


def test_an_accepted_suggestion_retires_the_patch_with_its_commit(world, reworked):
    git(world.xla, "checkout", "-q", "--detach", "main")
    world.run("apply", "--commit", "--accept-review")
    assert sync(world)["guard"] == "retired"
    assert entries(world)["guard"]["retired"]["commit"] == reworked and world.file_of("guard").exists()


def test_a_suggestion_decides_nothing_for_a_patch_that_was_kept_off_the_branch(world, reworked):
    git(world.xla, "checkout", "-q", "--detach", "main")
    world.run("apply", "--commit", "--only", "apart")
    assert sync(world)["guard"] == "disabled left-behind"


@pytest.mark.parametrize(
    ("suffix", "saved"), [(".gz", gzip.compress), ("", lambda data: data.decode().encode("utf-16"))], ids=["gz", "16"]
)
def test_a_patch_with_no_prose_can_be_reworded_however_its_file_is_saved(world, suffix, saved):
    commit = world.commit_on(world.base, "Top", {"top": "x\n"})
    world.raw_patch("top", "", file=f"patches/top.diff{suffix}")
    write(world.fork, {f"patches/top.diff{suffix}": saved(git(world.xla, "diff", world.base, commit))})
    world.run("apply", "--commit")
    git(world.xla, "commit", "-q", "--amend", "-m", "New words")
    assert sync(world) == {"top": "reworded"}
    data = (world.fork / f"patches/top.diff{suffix}").read_bytes()
    assert b"New words" in (gzip.decompress(data) if suffix else data)
    assert_gives_the_branch(world)


def test_the_wheel_moves_with_the_base_and_jax_ref_is_pointed_out(world):
    wheel = "tf-nightly==2.20.0.dev20250101"
    world.manifest.write_text(world.manifest.read_text() + f"check:\n  wheel: {wheel}\njax:\n  ref: jax-v0.1\n")
    world.run("apply", "--commit")
    assert "jax.ref" not in world.run("sync", BRANCH).text and wheel in world.manifest.read_text()
    git(world.xla, "rebase", "-q", world.upstream("Move on", {"other": "x\n"}))
    text = world.run("sync", BRANCH).text
    assert "jax.ref still says jax-v0.1" in text and "check.wheel is now tf-nightly" in text
    assert yaml.safe_load(world.manifest.read_text())["check"]["wheel"] == "tf-nightly"


@pytest.mark.parametrize("since", [[], ["unapply"], ["apply", "--commit"]], ids=" ".join)
def test_a_copy_of_the_branch_drops_only_what_it_once_had(world, since):
    world.run("apply", "--commit")
    git(world.xla, "switch", "-qc", "work")
    git(world.xla, "reset", "-q", "--hard", "HEAD^")
    git(world.xla, "switch", "-q", BRANCH)
    world.patch("later", {"later": "x\n"}, subject="Leap")
    world.patch("mode", {A: Script(source("Run", "Stop"))}, on=world.base)
    if since:
        world.run(*since)
    assert sync(world, branch="work") == {"apart": "dropped", "later": "disabled", "mode": "disabled"}


def test_a_patch_that_was_saved_on_the_branch_is_not_dropped(world):
    world.run("apply", "--commit")
    write(world.xla, {B: ("Step7", "Mine")})
    world.run("save", "mine", "--reason", "R")
    assert sync(world) == {"mine": "disabled"}


def test_a_branch_from_elsewhere_drops_nothing(world):
    git(world.xla, "branch", "theirs", f"{world.tip}^")
    assert sync(world, branch="theirs") == {"apart": "disabled"}


@pytest.mark.parametrize(
    ("ref", "is_mine", "result"),
    [
        ("refs/remotes/origin/release", False, "base"),
        ("refs/remotes/origin/review", True, "asks"),
        ("refs/tags/backup", True, "asks"),
        ("refs/remotes/mine/review", True, "patch"),
    ],
)
def test_a_commit_of_the_users_never_becomes_the_base(world, ref, is_mine, result):
    git(world.xla, "remote", "add", "origin", world.url)
    git(world.xla, "config", "user.name", "Me")
    git(world.xla, "config", "user.email", "test@invalid" if is_mine else "me@invalid")
    bottom = world.commit_on(world.base, "Bottom", {"version": "2\n"})
    git(world.xla, "update-ref", ref, bottom)
    world.run("apply", "--commit")
    git(world.xla, "rebase", "-q", bottom)
    report = world.run("sync", BRANCH, "--json", code=None).json
    assert report.get("base") == {"base": bottom, "patch": world.base, "asks": None}[result]
    assert result != "asks" or "--base" in report["errors"][0]["hint"]


def test_a_commit_of_the_users_on_their_forks_main_branch_is_asked_about(world):
    git(world.xla, "remote", "add", "origin", world.root / "my-fork")
    git(world.xla, "config", "user.name", "Test")
    git(world.xla, "config", "user.email", "test@invalid")
    git(world.xla, "update-ref", "refs/remotes/origin/main", world.commit_on(world.base, "Mine", {"version": "2\n"}))
    world.run("apply", "--commit")
    git(world.xla, "rebase", "-q", "origin/main")
    assert "--base" in world.run("sync", BRANCH, code=1).text
