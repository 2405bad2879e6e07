"""A stopped rebase and its remembered resolutions, as release 459403a wrote them, still open whole.

`version_2.json` holds the files that it left at the third stop. Their objects are compressed here.
"""

import json
import shutil
import zlib
from pathlib import Path

import pytest
from rebase.stops import A, B, C, begin, edit, kept, rebase, scratch, start, two_conflicts
from world import write


@pytest.fixture
def world(world):
    start(world).patch("corrected", {C: edit("third_4", "Ours")})
    two_conflicts(world)
    for path, text in json.loads(Path(__file__).with_name("version_2.json").read_text()).items():
        data = text.replace("ROOT", str(world.root)).encode()
        write(world.root, {path: zlib.compress(data) if "objects/" in path else data})
    return world


def test_the_session_is_continued_with_every_resolution(world):
    rebase(world, "--continue", code=0)
    assert "First();" in world.carried(A) and "Second();" in world.read(B) and "Corrected" in world.read(C)
    assert not scratch(world).exists() and not kept(world)


def test_a_new_rebase_reuses_the_resolution_of_a_conflict_and_the_correction(world):
    shutil.rmtree(scratch(world))
    assert begin(world, "--json").json["stopped_at"] == "second"
    rebase(world, "--skip", code=0)
    assert "First();" in world.carried(A) and "Corrected" in world.read(C)
