"""A series of two patches that both conflict, and short ways to rebase it and to work in its scratch folder."""

import re

import yaml
from world import source

A, B, C = "xla/a.cc", "xla/b.cc", "xla/c.cc"
CONFLICT = re.compile(r"<<<<<<< patch\n.*?>>>>>>> upstream\n", re.DOTALL)


def edit(name, new):
    return f"{name} = Step{name[-1]}", f"{name} = {new}"


def start(world):
    return world.start({A: source("Run", "Stop"), B: source("Other", "More"), C: source("Third")})


def two_conflicts(world):
    world.patch("first", {A: edit("run_4", "Ours")})
    world.patch("second", {B: edit("other_4", "Ours")})
    world.onto = world.upstream("Clash", {A: edit("run_4", "Theirs"), B: edit("other_4", "Theirs")})


def rebase(world, *words, code=1):
    return world.run("rebase", *words, code=code)


def begin(world, *words, code=1):
    return rebase(world, "--onto", "main", *words, code=code)


def results(result):
    return {it["name"]: it["result"] for it in result.json["patches"]}


def scratch(world, name="", path=""):
    return world.fork / ".xlapatch-rebase" / name / path


def resolve(world, name, path, *lines):
    """Put a line in place of each of the file's first conflicts."""
    text = scratch(world, name, path).read_text()
    for line in lines:
        text, found = CONFLICT.subn(f"  {line}\n", text, count=1)
        assert found
    scratch(world, name, path).write_text(text)


def entries(world):
    return {it["name"]: it for it in yaml.safe_load(world.manifest.read_text())["patches"]}


def kept(world):
    files = (path for path in (world.fork / ".xlapatch-backup").glob("*/stops/**/*") if not path.is_dir())
    return {path.name: path for path in files}
