"""What the first release left on disk still opens. The content is written out, so that no change can follow it."""

import zipfile

import pytest
from world import git, snapshot, write

OLD, NEW = "3367afdbbf91e638efe983616377c60477cc6612", "3e757656cf36eca53338e520d134963a44f793f8"
STATE = """{"version": 1,
 "applied": {"digest": "d", "patches": ["p"], "selection": {"only": [], "skip": [], "enable": []}, "branch": null},
 "files": {"f": {"stock": ["OLD", 33188], "patched": ["NEW", 33188], "permissions": 420, "sparse": false},
           "g": {"stock": null, "patched": ["NEW", 33188], "permissions": null, "sparse": false}}}"""
HEAD_MOVE = '{"leaves": "BASE", "commit": "BASE", "ref": "refs/heads/back", "index_entries": "", "deletes": null}'
JOURNAL = '{"inode": INODE, "aside": ".git/xlapatch", "paths": ["f"], "new_oids": ["NEW"], "new_folders": []}'
SESSION = """{"onto": "ONTO", "series": "s", "xla": "/xla", "jax_ref": null, "accept_all": false, "accepted": [],
 "to_edit": [], "skipped": [], "stopped_at": "p", "opened": {"p": {"f": "OLD", "g": null}}, "version": 1}"""


def filled(text, **values):
    for name, value in {"OLD": OLD, "NEW": NEW, **values}.items():
        text = text.replace(name, str(value))
    return text


@pytest.fixture
def world(world):
    return world.start({"f": "old\n"})


def write_state(world, index):
    (world.xla / ".git/xlapatch").mkdir()
    with zipfile.ZipFile(world.xla / ".git/xlapatch/state.zip", "w") as archive:
        for name, text in {"state.json": filled(index), OLD: "old\n", NEW: "new\n"}.items():
            archive.writestr(name, text)


def test_an_applied_series_comes_off(world):
    before = snapshot(world.xla)
    write(world.xla, {"f": "new\n", "g": "new\n"})
    write_state(world, STATE)
    assert world.run("unapply", "--json").json["patches"] == [{"name": "p"}]
    assert snapshot(world.xla) == before


def test_the_state_of_a_later_release_is_refused(world):
    write_state(world, STATE.replace('"version": 1', '"version": 2'))
    assert "newer xlapatch" in world.run("unapply", code=3).text


def test_an_interrupted_change_of_branch_is_finished(world):
    write(world.xla, {".git/xlapatch/head.json": filled(HEAD_MOVE, BASE=world.base)})
    assert "change of branch was finished" in world.run("unapply").text
    assert git(world.xla, "symbolic-ref", "HEAD") == b"refs/heads/back\n"


@pytest.mark.parametrize("copied", [False, True])
def test_an_interrupted_transaction_is_rolled_back(world, copied):
    scratch = world.xla / ".xlapatch-transaction"
    write(world.xla, {"f": "new\n", f"{scratch.name}/0.old": "old\n"})
    write(scratch, {"journal.json": filled(JOURNAL, INODE=0 if copied else scratch.stat().st_ino)})
    assert "rolled back" in world.run("unapply").text
    assert not world.dirty()


def test_a_stopped_rebase_is_still_under_way(world):
    write(world.fork, {".xlapatch-rebase/.session.json": filled(SESSION, ONTO=world.base)})
    assert f"a rebase onto {world.base[:10]} is under way" in world.run("rebase", "--onto", "main", code=1).text
