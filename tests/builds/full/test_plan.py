import re
import shutil

import pytest
from forge import COMBINER, SERIES
from jax.version import _version_as_tuple
from world import Script, git, snapshot, write


def test_a_dry_run_lists_jaxs_patches_first_and_writes_nothing(forge):
    before = snapshot(forge.root)
    plan = forge.run("build", "--dry-run", "--json", "--bazel", "no-such-bazel").json
    assert [patch["name"] for patch in plan["patches"]] == ["jax:fix", *SERIES]
    assert plan["version"] == f"0.10.2.0+xp.{plan['fingerprint']}"
    assert f"--local_xla_path={forge.xla}" in plan["command"]
    assert f"--bazel_options=--repo_env=ML_WHEEL_VERSION_SUFFIX=.0+xp.{plan['fingerprint']}" in plan["command"]
    text = forge.build("--dry-run").out
    assert text.index("jax:fix") < text.index(SERIES[0]) < text.index(plan["version"]) < text.index("build/build.py")
    assert snapshot(forge.root) == before
    assert not (forge.root / "cache").exists()


def test_the_fingerprint_does_not_depend_on_how_the_series_got_there(forge):
    version = forge.plan()["version"]
    for way in ([], ["--jax", forge.jax], ["--jax", forge.jax, "--commit"]):
        forge.run("apply", *way)
        assert forge.plan()["version"] == version
        forge.run("unapply")
    (forge.xla / "README.md").touch()
    shutil.copytree(forge.xla, forge.root / "elsewhere")
    assert forge.plan("--xla", forge.root / "elsewhere")["version"] == version
    assert forge.plan("--remote-cache", "grpc://cache.invalid", "--", "--jobs", "3")["version"] == version


def test_the_fingerprint_changes_with_each_thing_that_changes_a_wheel(forge):
    seen = [forge.plan(*args)["version"] for args in ([], ["--backend", "cuda"], ["--skip", SERIES[0]])]
    seen += [forge.plan(f"--{kind}-option=--copt=-O1")["version"] for kind in ("bazel", "build")]
    git(forge.xla, "update-index", "--assume-unchanged", "WORKSPACE")
    for change in (
        lambda: forge.edit_patch(SERIES[3], "512", "256"),
        lambda: write(forge.xla, {"README.md": "Edited.\n"}),
        lambda: write(forge.xla, {"xla/service/new.cc": "int untracked;\n"}),
        lambda: (forge.xla / "xla/service/new.cc").chmod(0o755),
        lambda: write(forge.xla, {"README.md": None}),
        lambda: write(forge.xla, {"WORKSPACE": "# git was told not to look.\n"}),
        lambda: forge.commit_jax({}),
        lambda: write(forge.jax, {"pack.py": ("import sys", "import sys  # Edited.")}),
        lambda: write(forge.jax, {".bazelrc.user": "build --copt=-g\n"}),
    ):
        change()
        seen.append(forge.plan()["version"])
    assert len(set(seen)) == len(seen)
    assert forge.plan()["xla"]["edits"] == ["README.md", "WORKSPACE", "xla/service/new.cc"]


def test_the_fingerprint_covers_each_compiler_of_this_machine_that_the_build_may_use(forge, monkeypatch):
    clang = forge.root / "compilers/clang"

    def notices_an_upgrade(*args):
        versions = set()
        for release in (18, 19):
            write(clang.parent, {"clang": Script(f"#!/bin/sh\necho clang version {release}\n")})
            versions.add(forge.plan(*args)["version"])
        return len(versions) == 2

    for name in ("CC", "CXX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(clang.parent), prepend=":")
    assert notices_an_upgrade()
    with (forge.jax / ".bazelrc").open("a") as rc_file:  # This JAX downloads its own, unless it is told not to.
        rc_file.write("common:clang_local --@toolchain//common:enable_hermetic_cc=False\n")
    assert not notices_an_upgrade()
    assert notices_an_upgrade("--", "--config=clang_local")
    assert notices_an_upgrade(f"--build-option=--clang_path={clang}")
    monkeypatch.setenv("CXX", "clang")
    assert notices_an_upgrade()


def test_the_fingerprint_covers_a_variable_that_an_option_passes_on(forge, monkeypatch):
    before = forge.plan("--", "--action_env=CPATH")["version"]
    monkeypatch.setenv("CPATH", "elsewhere")
    assert forge.plan("--", "--action_env=CPATH")["version"] != before


def test_an_archive_needs_leave_and_is_fingerprinted_by_its_files(forge):
    archive = forge.root / "archive"
    shutil.copytree(forge.xla, archive, ignore=shutil.ignore_patterns(".git"))
    assert "no history to tell its revision" in forge.build("--xla", archive, code=1).text
    first = forge.build("--xla", archive, "--allow-mismatch", "--json").json
    assert forge.plan("--xla", archive, "--allow-mismatch")["cached"]
    write(archive, {"README.md": "Edited.\n"})
    assert forge.plan("--xla", archive, "--allow-mismatch")["version"] != first["version"]


def test_another_revision_than_jaxs_pin_is_refused_unless_allowed(forge):
    git(forge.xla, "checkout", "-q", "main~5")
    refusal = forge.build(code=1).text
    assert f"pins XLA {forge.base[:12]}" in refusal and "--allow-mismatch" in refusal
    assert not git(forge.xla, "status", "--porcelain")
    assert forge.plan("--allow-mismatch")["xla"]["commit"] != forge.base


def test_a_series_that_does_not_carry_stops_the_build(forge):
    git(forge.xla, "checkout", "-q", "main")
    assert "raise-combine-threshold conflict" in forge.build("--allow-mismatch", code=1).text
    assert not forge.calls() and not git(forge.xla, "status", "--porcelain")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"jax/version.py": '_version = "0.6.2"\n'}, "JAX 0.6.2 is too old"),
        ({"jax/version.py": None}, "is not a checkout of JAX"),
        ({"build/build.py": None}, "has no build/build.py"),
        ({".bazelversion": "8.1.0\n"}, "is Bazel 7.7.1, and JAX 0.10.2 needs 8.1.0"),
        ({".bazelversion": "7.8.0\n"}, "needs 7.8.0"),
        ({".bazelversion": "6.5.0\n"}, "needs 6.5.0"),
    ],
)
def test_a_jax_that_cannot_be_built_here_is_refused_before_anything_changes(forge, files, words):
    forge.commit_jax(files)
    assert words in forge.build(code=3).text
    assert not forge.calls() and not git(forge.xla, "status", "--porcelain")


def test_a_python_that_jax_has_no_lock_file_for_is_refused(forge):
    (lock,) = forge.jax.glob("build/requirements_lock_*")
    lock.rename(lock.with_name("requirements_lock_3_99_ft.txt"))
    assert "one of: 3.99-ft" in forge.build(code=3).text
    assert "no Python at no-python" in forge.build("--python", "no-python", code=3).text


def test_no_bazel_and_no_room_are_reported_together(forge):
    text = forge.build("--bazel", "no-bazel", "--min-free", "1e9", code=3).text
    assert "no-bazel is not a program" in text and "GB free" in text


def test_only_the_oldest_jax_is_asked_for_the_new_wheel_rule(forge):
    assert "--use_new_wheel_build_rule" not in forge.plan()["command"]
    forge.commit_jax({"jax/version.py": '_version = "0.7.0"\n'})
    assert "--use_new_wheel_build_rule" in forge.plan()["command"]


def test_jax_is_cloned_at_the_manifests_ref_but_not_by_a_dry_run(forge):
    git(forge.jax, "tag", "jax-v0.10.2")
    forge.commit_jax({"jax/version.py": '_version = "0.11.0"\n'})
    forge.jax.rename(forge.root / "origin")
    assert "set `jax.ref`" in forge.build(code=3).text
    with forge.manifest.open("a") as manifest:
        manifest.write(f"jax:\n  url: {(forge.root / 'origin').as_uri()}\n  ref: jax-v0.10.2\n")
    forge.build("--dry-run", code=3)
    assert not forge.jax.exists()
    assert forge.build("--json").json["version"].startswith("0.10.2.0+xp.")


def test_apply_with_jax_gives_the_builds_tree_and_unapply_removes_both(forge):
    forge.build()
    built = git(forge.xla, "diff")
    assert b"A fix of JAX's" in built and b"512 * 1024" in built
    forge.run("unapply")
    assert not git(forge.xla, "status", "--porcelain")
    forge.run("apply", "--jax", forge.jax)
    assert git(forge.xla, "diff") == built
    assert forge.run("status", "--json", "--upstream", "HEAD").json["checkout"]["state"] == "applied"


def test_a_patch_that_collides_with_one_of_jaxs_is_the_one_that_conflicts(forge):
    theirs = (forge.manifest.parent / f"patches/{SERIES[3]}.patch").read_text().replace("512", "64")
    forge.commit_jax({"third_party/xla/fix.patch": re.sub("(?m)^index .*\n", "", theirs)})
    verdicts = {it["name"]: it["verdict"] for it in forge.build("--json", code=1).json["patches"]}
    assert (verdicts["jax:fix"], verdicts[SERIES[3]]) == ("clean", "conflict")
    assert "30 * 1024" in (forge.xla / COMBINER).read_text()


def test_edits_that_jax_makes_with_commands_are_not_dropped_in_silence(forge):
    forge.commit_jax({"third_party/xla/workspace.bzl": ("patch_file = [", 'patch_cmds = ["true"], patch_file = [')})
    assert "edits XLA with patch_cmds" in forge.build(code=2).text


def test_jaxs_patches_stay_out_of_a_saved_patch(forge):
    forge.run("apply", "--jax", forge.jax)
    write(forge.xla, {COMBINER: ("512 *", "640 *")})
    forge.run("save", "raise-combine-threshold")
    patch = (forge.manifest.parent / "patches/raise-combine-threshold.patch").read_text()
    assert "+  return 640 *" in patch and "JAX" not in patch
    assert forge.plan()["xla"]["edits"] == []


def bazel_options(plan):
    return [word.removeprefix("--bazel_options=") for word in plan["command"] if word.startswith("--bazel_options=")]


def test_jax_reads_the_whole_release_from_the_version(forge):
    assert _version_as_tuple(forge.plan()["version"]) == (0, 10, 2)


def test_a_remote_executor_gets_the_work_unless_the_user_picks_a_strategy(forge):
    def strategies(*args):
        return [it for it in bazel_options(forge.plan(*args)) if it.startswith("--spawn_strategy")]

    assert strategies("--remote-cache", "grpc://x.invalid") == strategies("--", "--remote_executor=") == []
    assert strategies("--remote-executor", "grpc://x.invalid") == ["--spawn_strategy=remote,worker,local"]
    assert strategies("--", "--remote_executor=grpc://x.invalid", "--spawn_strategy=dynamic")[-1].endswith("dynamic")


def test_rocms_own_rc_file_is_passed_only_where_bazelrc_lacks_its_settings(forge):
    own = "--bazel_startup_options=--bazelrc=build/rocm/rocm.bazelrc"
    forge.commit_jax({"build/rocm/rocm.bazelrc": "common:rocm --a\nbuild:rocm_release_wheel --config=rocm\n"})
    plan = forge.plan("--backend", "rocm")
    assert own in plan["command"] and "--config=rocm_release_wheel" in bazel_options(plan)
    assert own not in forge.plan("--backend", "cuda")["command"]
    forge.commit_jax({".bazelrc": "import %workspace%/build/rocm/rocm.bazelrc\n"})
    assert own not in forge.plan("--backend", "rocm")["command"]


def test_build_apply_and_jax_ref_follow_the_module_where_jax_builds_with_it(forge):
    later = git(forge.xla, "rev-parse", "main~5").decode().strip()
    rule = 'bazel_dep(name = "xla")\narchive_override(module_name = "xla", urls = ["https://x/xla/archive/%s.zip"])\n'
    forge.commit_jax({"MODULE.bazel": rule % later, ".bazelrc": "common --noenable_bzlmod\ncommon:new --enable_bzlmod"})

    def pins(*args):
        plan = forge.plan("--allow-mismatch", *args)
        assert f"--override_module=xla={forge.xla}" in bazel_options(plan)
        return plan["pin"], [patch["name"] for patch in plan["jax_patches"]]

    def asked():
        return forge.run("status", "--json", "--jax-ref", "main", code=None).json["upstream"]

    assert (pins(), asked()) == ((forge.base, ["jax:fix"]), forge.base)
    assert pins("--", "--config", "new") == (later, [])
    forge.commit_jax({"WORKSPACE": None})
    assert (pins(), asked()) == ((later, []), later)
    assert "jax:fix" not in forge.run("apply", "--jax", forge.jax).text
