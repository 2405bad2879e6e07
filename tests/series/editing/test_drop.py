import pytest
import yaml
from world import World, git, snapshot, write, xlapatch

A = "xla/a.cc"


def names(world):
    return [entry["name"] for entry in yaml.safe_load(world.manifest.read_text())["patches"] or ()]


def test_a_patch_that_shares_no_file_is_dropped_without_a_checkout_and_kept_in_a_backup(world):
    world.entries[0]["conflicts"] = ["broken"]
    world.raw_patch("broken", "<html>", enabled=False)
    before = snapshot(world.fork)
    world.run("drop", "apart", "--dry-run")
    assert snapshot(world.fork) == before
    world.run("drop", "apart,broken", xla=world.root / "nowhere")
    assert names(world) == ["one", "near", "on-one"]
    xlapatch("lint", "--strict", "--manifest", world.manifest)
    assert snapshot(world.fork / ".xlapatch-backup/1") == before


def test_what_builds_on_a_patch_or_requires_it_is_named_and_nothing_changes(world):
    world.entries[3]["requires"] = ["on-one"]
    world.save()
    before = snapshot(world.fork)
    text = world.run("drop", "one", code=1).text
    assert "on-one builds on one" in text and "apart requires on-one" in text and "near" not in text
    assert snapshot(world.fork) == before
    result = world.run("drop", "one", "--with-dependents", "--json").json
    assert (result["dropped"], names(world)) == (["one", "on-one", "apart"], ["near"])


@pytest.mark.parametrize("enabled", [True, False])
def test_a_patch_that_had_the_dropped_lines_as_context_is_fitted_to_what_is_left(world, enabled):
    world.entries[1]["enabled"] = enabled
    world.save()
    assert world.run("drop", "one", "on-one", "--json").json["rewritten"] == ["near"]
    git(world.xla, "apply", world.file_of("near"))
    assert "Near" in world.read(A) and "One" not in world.read(A)


def test_a_disabled_patch_that_builds_on_it_is_a_dependent_too(world):
    world.entries[2]["enabled"] = False
    world.save()
    assert "on-one builds on one" in world.run("drop", "one", code=1).text


def test_a_file_outside_the_manifests_folder_is_not_deleted(world):
    outside = world.file_of("apart").rename(world.root / "outside.patch")
    world.entries[3]["file"] = "../outside.patch"
    world.save()
    world.run("drop", "apart")
    assert outside.exists()
    xlapatch("lint", "--manifest", world.fork / ".xlapatch-backup/1")


def test_a_misspelt_name_is_bad_input(world):
    assert "Did you mean 'apart'" in world.run("drop", "appart", code=2).text


def test_a_patch_that_uses_a_name_or_a_header_of_the_dropped_one_gets_a_warning(tmp_path):
    world = World(tmp_path).start({"xla/old.h": "int OldHelper();\n"})
    world.patch("maker", {"xla/made.h": "int NewHelper() { return OldHelper(); }\n"})
    world.patch("calls", {"xla/calls.cc": "int x = NewHelper();\n"})
    world.patch("includes", {"xla/includes.cc": '#include "xla/made.h"\n'})
    world.patch("innocent", {"xla/innocent.cc": "int y = OldHelper();  // Not NewHelper.\n"})
    assert world.run("drop", "maker", "--json").json["notes"] == [
        "calls may no longer compile: it uses NewHelper, which came with maker.",
        "includes may no longer compile: it uses made.h, which came with maker.",
    ]


def test_drop_and_sync_keep_a_quilt_series_true(world):
    write(world.fork, {"patches/series": "".join(f"{name}.patch\n" for name in names(world))})
    write(world.fork, {"manifest.yaml": ("xla:\n", "xla:\n  rule: patches/series\n")})
    world.run("drop", "near")
    world.run("apply", "--commit")
    git(world.xla, "reset", "-q", "--hard", "HEAD^")
    write(world.xla, {A: ("stop_7 = Step7", "stop_7 = Mine")})
    git(world.xla, "commit", "-qam", "Mine")
    world.run("sync", "xlapatch/series")
    assert (world.fork / "patches/series").read_text().split() == ["one.patch", "on-one.patch", "mine.patch"]


def test_a_file_that_another_entry_links_to_is_not_deleted(world):
    (world.fork / "link.patch").symlink_to("patches/apart.patch")
    world.entries.append({"name": "again", "file": "link.patch", "reason": "A test.", "enabled": False})
    world.save()
    world.run("drop", "apart")
    assert "again" in names(world) and (world.fork / "link.patch").exists()


def test_a_patch_comes_back_from_the_backup_with_its_probe(world):
    write(world.fork, {"probes/mine.py": "def leap(): ...\n"})
    world.entries[3]["probe"] = "probes/mine.py:leap"
    world.save()
    world.run("drop", "apart")
    world.run("import", world.fork / ".xlapatch-backup/1/manifest.yaml", "--only", "apart")
    assert yaml.safe_load(world.manifest.read_text())["patches"][3]["probe"] == "probes/mine.py:leap"
