"""The Python API, the schema, completion and the pre-commit hook."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import jsonschema
import programs
import pytest
import yaml
from world import git, source, write, xlapatch

from xlapatch import api
from xlapatch.manifest.load import ENTRY_KEYS, TOP_KEYS

ROOT = Path(__file__).parents[2]
A = "xla/a.cc"


@pytest.fixture
def world(world):
    world.start({A: source("Run")})
    world.patch("first", {A: ("Step2", "Ours")})
    world.patch("fourth", {A: ("Step7", "Ours")})
    return world


def test_the_api_loads_applies_and_reports(world):
    series = api.load(world.manifest, skip=["fourth"])
    assert [entry.name for entry in series.manifest.patches] == ["first", "fourth"]
    assert api.apply(series, world.xla).written == (A,) and world.read(A).count("Ours") == 1
    api.unapply(str(world.xla))
    assert not world.dirty()

    culprit = world.upstream("Change it", {A: ("Step2", "Theirs")})
    survey = api.status(series, world.xla)
    assert [(it.verdict, it.commit) for it in survey.patches] == [(api.Verdict.CONFLICT, culprit), ("off", None)]
    assert survey.needs_attention and not api.status(series, world.xla, upstream=world.base).needs_attention
    git(world.xla, "checkout", "-q", "--detach", "main")
    with pytest.raises(api.Refused, match="first: conflict"):
        api.apply(series, world.xla)
    with pytest.raises(api.BadInput):
        api.load(world.root / "none.yaml")


def test_the_schema_has_the_loaders_keys_and_takes_the_shipped_manifest():
    schema = xlapatch("schema").json
    assert tuple(schema["properties"]) == tuple(TOP_KEYS)
    assert set(schema["properties"]["patches"]["items"]["properties"]) == set(ENTRY_KEYS)
    shipped = (ROOT / "manifest.yaml").read_text()
    jsonschema.validate(yaml.safe_load(shipped), schema)
    for old, new in (
        ("caveat:", "caveats:"),
        ("kind: revert", "kind: undo"),
        ("  base:", "  # base:"),
        ("file: ", "#"),
    ):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(shipped.replace(old, new)), schema)


@pytest.mark.parametrize(
    ("line", "offered"),
    [("xlapatch sta", ["status"]), ("xlapatch save f", ["first", "fourth"]), ("xlapatch apply --skip fo", ["fourth"])],
)
def test_bash_completes_commands_and_patch_names(world, line, offered):
    script = f"""eval "$(xlapatch completion bash)"
COMP_LINE={shlex.quote(line)} COMP_POINT={len(line)} COMP_TYPE=9
$(complete -p xlapatch | sed 's/.*-F //; s/ .*//') xlapatch 2>/dev/null
echo ${{COMPREPLY[@]}}"""
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    output = subprocess.check_output([programs.need("bash"), "-c", script], cwd=world.fork, env=env, text=True)
    assert output.split() == offered


def test_the_pre_commit_hooks_command_finds_a_broken_patch(world, monkeypatch):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    monkeypatch.chdir(world.fork)
    xlapatch(*hook["entry"].split()[1:])
    write(world.fork, {"patches/first.patch": "No diff.\n"})
    xlapatch(*hook["entry"].split()[1:], code=2)
