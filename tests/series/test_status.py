import os
import shutil
from pathlib import Path

import pytest
from series.awkward import LONG_NAME, A, start
from world import git, snapshot, source, write

import xlapatch
from xlapatch.repo.objects import Repo
from xlapatch.series import survey

code_hash = survey._code.__wrapped__


@pytest.fixture
def world(world):
    return start(world)


def test_json_has_the_promised_fields(world):
    report = world.run("status", "--json", code=1).json
    assert (report["schema"], report["base"], report["upstream"]) == (1, world.base, world.tip_of_main)
    assert [(item["name"], item["verdict"], item["commit"]) for item in report["patches"]] == [
        ("broken", "conflict", world.broke),
        (LONG_NAME, "review", world.broke),
        ("disabled", "off", None),
    ]
    world.run("status", "--upstream", world.base, code=0)


def test_status_writes_nothing_in_the_checkout_or_the_series(world):
    before = [snapshot(folder) for folder in (world.xla, world.xla / ".git", world.fork)]
    world.status()
    assert [snapshot(folder) for folder in (world.xla, world.xla / ".git", world.fork)] == before


class TestCache:
    def test_a_repeat_gives_the_same_answer_without_reading_history(self, world, monkeypatch):
        first = world.status()
        monkeypatch.setattr("xlapatch.series.survey.survey", None)
        assert world.status() == first

    def test_it_never_outlives_a_patch_or_a_branch(self, world):
        world.status()
        world.patch("broken", {A: ("run_1 = Step1", "run_1 = Ours")}, on=world.base)
        assert world.verdicts()["broken"] == "merged"
        world.upstream("Delete", {A + ".moved": None})
        assert world.verdicts()["broken"] == "conflict"

    def test_what_was_learnt_of_older_commits_gives_the_same_report_without_reading_them(self, world, monkeypatch):
        commits = [world.upstream("Edit", {A + ".moved": ("int Stop(", f"// {n}\nint Stop(")}) for n in range(9)]
        older = {git(world.xla, "rev-parse", f"{commit}:{A}.moved").decode().strip() for commit in commits[:-1]}
        world.status()
        world.upstream("Edit again", {A + ".moved": ("stop_2 = Step2", "stop_2 = X")})
        asked, read = set(), Repo.read
        monkeypatch.setattr(Repo, "read", lambda repo, oid, what: asked.add(oid) or read(repo, oid, what))
        warm = world.status()
        assert not older & asked
        assert warm == world.status("--no-cache")
        assert older <= asked

    def test_a_report_that_needed_a_blob_of_one_clone_is_not_given_for_another(self, world):
        other = world.clone("other", "--no-local")
        fork = world.commit_on(world.base, "Fork", {A: ("namespace xla {", "// One.\nnamespace xla {")})
        world.entries.clear()
        world.patch("p", {A: ("  int run_8 =", "  Ours();\n  int run_8 =")}, on=fork, context=0)
        assert world.verdicts("--upstream", world.base) == {"p": "merged"}
        assert world.verdicts("--upstream", world.base, xla=other) == {"p": "conflict"}

    def test_a_partial_clone_is_not_given_what_a_whole_one_learnt(self, world):
        world.status()
        world.run("status", code=3, xla=world.clone("partial", "--filter=blob:none"))

    def test_installing_the_same_code_again_keeps_it(self, world, monkeypatch, tmp_path):
        copy = shutil.copytree(Path(xlapatch.__file__).parent, tmp_path / "again", copy_function=shutil.copy)
        installed = code_hash()
        monkeypatch.setattr(xlapatch, "__file__", str(copy / "__init__.py"))
        assert code_hash() == installed
        (copy / "errors.py").write_text("")
        assert code_hash() != installed

    def test_a_damaged_memo_is_ignored(self, world):
        world.status()
        [memo] = (world.root / "cache/xlapatch/memos").glob("*/*")
        memo.write_bytes(memo.read_bytes()[:-9])
        world.upstream("More", {"other": "x\n"})
        assert world.status() == world.status("--no-cache")

    def test_a_damaged_entry_is_ignored(self, world):
        first = world.status()
        [entry] = (world.root / "cache").rglob("*.json")
        entry.write_text('{"patches": 3')
        assert world.status() == first


class TestRevisions:
    def test_the_network_is_used_only_with_fetch(self, world):
        folder = world.clone("clone")
        newer = world.upstream("Newer", {"other": "x\n"})
        assert world.status(xla=folder)["upstream"] == world.tip_of_main
        assert "--fetch" in world.run("status", "--upstream", newer, code=3, xla=folder).err
        assert world.status("--fetch", xla=folder)["upstream"] == newer
        assert world.status(xla=folder)["upstream"] == newer

    def test_a_partial_clone_downloads_nothing_unasked(self, world):
        folder = world.clone("partial", "--filter=blob:none")
        before = snapshot(folder / ".git")
        assert "--fetch" in world.run("status", code=3, xla=folder).err
        assert snapshot(folder / ".git") == before
        assert world.status("--fetch", xla=folder)["patches"] == world.status("--no-cache")["patches"]

    def test_a_revision_is_never_an_option(self, world):
        for flag in ("--upstream", "--jax-ref"):
            git(world.root, "init", "-q", "jax")
            assert "starts with `-`" in world.run("status", f"{flag}=--output=x", "--fetch", code=2).err

    @pytest.mark.parametrize("file", ["revision.bzl", "workspace.bzl"])
    def test_a_jax_release_names_the_commit_that_it_pins(self, world, file):
        jax = world.root / "jax-upstream"
        write(jax, {f"third_party/xla/{file}": f'# XLA_COMMIT = "{world.base}"\nXLA_COMMIT = "{world.broke}"\n'})
        for command in ("init -q", "add -A", "commit -qm Release", "tag jax-v9", "config uploadpack.allowFilter true"):
            git(jax, *command.split())
        assert world.status("--jax-ref", "jax-v9", "--jax", jax)["upstream"] == world.broke
        assert world.status("--jax-ref", "HEAD", "--jax", jax, "--fetch")["upstream"] == world.broke
        world.manifest.write_text(world.manifest.read_text() + "jax:\n  url: ../jax-upstream\n")
        assert "--fetch" in world.run("status", "--jax-ref", "jax-v9", code=3).err
        assert world.status("--jax-ref", "jax-v9", "--fetch")["upstream"] == world.broke
        assert world.status("--jax-ref", "jax-v9")["upstream"] == world.broke


def test_several_cores_give_the_report_that_one_does(world, monkeypatch):
    files = {f"xla/f{n}.cc": source(f"F{n}") for n in range(14)}
    world.base = world.tip = world.upstream("More files", files)
    world.entries.clear()
    for n, path in enumerate(files):
        world.patch(f"p{n}", {path: ("Step4", "Ours")})
    world.upstream(
        "Change",
        {path: [("Step4", "Ours"), ("Step4", "Theirs"), ("Step2", "Near")][n % 3] for n, path in enumerate(files)},
    )
    forks, fork, reports = [], os.fork, []
    monkeypatch.setattr(os, "fork", lambda: forks.append(1) or fork())
    for cores in (1, 2):
        monkeypatch.setattr("xlapatch.system.workers.cores", lambda cores=cores: cores)
        reports.append(world.status("--no-cache"))
        assert bool(forks) == (cores == 2)
    assert reports[0] == reports[1]
    assert [item["verdict"] for item in reports[1]["patches"][:3]] == ["upstreamed", "conflict", "merged"]
