"""The reader of profiles, against real bash."""

import os
import subprocess
import tempfile
from pathlib import Path

import programs
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from world import write

from xlapatch.errors import BadInput
from xlapatch.manifest.load import load_manifest
from xlapatch.profiles.find import find_profile, listed_profiles
from xlapatch.profiles.read import read_profiles
from xlapatch.profiles.xla_flags import join_flags, split_text

ROOT = Path(__file__).parents[2]
START = {"PATH": os.defpath, "A": "from outside", "EMPTY": ""}
BASHS_OWN = ("PWD", "OLDPWD", "SHLVL", "_")


def by_bash(path):
    """What it exports, or None if bash complains."""
    command = [programs.need("bash"), "--norc", "-c", 'source "$1" >/dev/null; /usr/bin/env -0', "bash", path]
    done = subprocess.run(command, env=START, capture_output=True, text=True)
    pairs = (item.split("=", 1) for item in done.stdout.split("\0") if item)
    return None if done.stderr or done.returncode else {name: value for name, value in pairs if name not in BASHS_OWN}


names = st.sampled_from(["A", "B", "C", "EMPTY"])
plain = st.text("ab-=,./:1", min_size=1, max_size=4)
numbers = st.recursive(
    st.integers(0, 99).map(str) | st.just("N"),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from(["+", "-", "*", "/", "%", "<<", "<"]), inner),
    max_leaves=4,
)
expansions = st.one_of(
    names.map("${}".format),
    names.map("${{{}}}".format),
    st.builds("${{{}{}{}}}".format, names, st.sampled_from([":-", "-", ":+", "+", ":=", "#", "%%"]), plain),
    numbers.map("$(({}))".format),
)
quoted = st.lists(plain | expansions | st.sampled_from([" ", "'", '\\"', "\\$", "\\a", "\\\n", "\n", "#"]), max_size=4)
words = st.lists(
    st.one_of(
        plain,
        expansions,
        st.sampled_from(["\\ ", "\\\n", "#", "''"]),
        st.text('a $"\\#\n', max_size=4).map("'{}'".format),
        quoted.map(lambda parts: '"{}"'.format("".join(parts))),
    ),
    max_size=3,
).map("".join)
lines = st.one_of(
    st.builds("{}{}{}{}".format, st.sampled_from(["", "export "]), names, st.sampled_from(["=", "+="]), words),
    st.builds("{} {}".format, st.sampled_from(["export", "unset"]), names),
    words.map("echo {}".format),
    st.sampled_from(["", "# It's a comment", "set -a", "set +a", "N=7"]),
)


@settings(max_examples=400)
@given(st.lists(lines, min_size=1, max_size=6), st.sampled_from(["\n", "  # Note.\n"]))
def test_a_profile_gives_what_bash_gives(script, ending):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "p.env")
        path.write_text("".join(line + ending for line in [*script, "export B C"]))
        expected = by_bash(path)
        assume(expected is not None)
        try:
            found = read_profiles([path], START).environment
        except BadInput as error:  # It may decline, and must never differ.
            assert f"{path.name}:" in str(error)
            assume(False)
        assert found == expected


@pytest.mark.parametrize("profile", listed_profiles(load_manifest(ROOT / "manifest.yaml")), ids=lambda it: it.name)
def test_a_shipped_profile_is_read_as_bash_reads_it_and_prints_what_it_sets(profile, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    environment = read_profiles([profile.path], START).environment
    assert environment == by_bash(profile.path) and not profile.path.is_symlink()
    printed = subprocess.check_output(["bash", "-c", 'source "$1"', "bash", profile.path], env=START, text=True)
    assert all(flag in printed for flag in environment["XLA_FLAGS"].split())


@pytest.mark.parametrize(
    "line",
    ["X=$(touch ran)", "X=`touch ran`", "touch ran", "echo a > ran", "for x in a; do :; done", "X=$RANDOM", "X='"],
)
def test_shell_that_is_not_understood_is_an_error_with_its_line_and_is_not_run(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"p.env": f"A=1\n{line}\n"})
    with pytest.raises(BadInput, match=r"p\.env:2"):
        read_profiles([Path("p.env")], START)
    assert not (tmp_path / "ran").exists()


def test_a_cycle_is_an_error_with_its_line(tmp_path):
    sources = 'A=1\nsource "$(dirname "${{BASH_SOURCE[0]}}")/{}.env"\n'.format
    write(tmp_path, {"a.env": sources("b"), "b.env": sources("a")})
    with pytest.raises(BadInput, match=r"b\.env:2"):
        read_profiles([tmp_path / "a.env"], START)


def test_a_profile_is_found_by_name_or_path():
    manifest = load_manifest(ROOT / "manifest.yaml")
    assert find_profile("moe", manifest) == find_profile(str(ROOT / "profiles/moe.env"), manifest)
    with pytest.raises(BadInput, match="no profile 'mow'"):
        find_profile("mow", manifest)


@given(st.lists(st.text(" a'\"\\\n=#", max_size=5)))
def test_joined_flags_are_split_into_the_same_values(values):
    arguments = [f"--flag={value}" for value in values]
    assert [argument.text for argument in split_text(join_flags(arguments)).arguments] == arguments
