"""Reading and sourcing profiles, against real bash."""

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
from xlapatch.flags import UNKNOWN, join_flags, split_text
from xlapatch.flags.profiles import environment_after, find_profile, listed_profiles, source_argument
from xlapatch.flags.shell_reader import ProfileReader
from xlapatch.manifest.load import load_manifest

ROOT = Path(__file__).parents[2]
START = {"PATH": os.defpath, "A": "from outside", "EMPTY": ""}
BASHS_OWN = ("PWD", "OLDPWD", "SHLVL", "_")


def read_profiles(paths, start):
    reader = ProfileReader(start)
    for path in paths:
        reader.source(source_argument(path))
    return reader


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
            found = read_profiles([path], START).variables.environment
        except BadInput as error:  # It may decline, and must never differ.
            assert f"{path.name}:" in str(error)
            assume(False)
        assume(UNKNOWN not in "".join(found.values()))
        assert found == expected


@pytest.mark.parametrize("profile", listed_profiles(load_manifest(ROOT / "manifest.yaml")), ids=lambda it: it.name)
def test_a_shipped_profile_is_read_as_bash_reads_it_and_prints_what_it_sets(profile, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    environment = read_profiles([profile.path], START).variables.environment
    assert environment == by_bash(profile.path) and not profile.path.is_symlink()
    assert environment == environment_after([str(profile.path)], None, START)
    printed = subprocess.check_output(["bash", "-c", 'source "$1"', "bash", profile.path], env=START, text=True)
    assert all(flag in printed for flag in environment["XLA_FLAGS"].split())


@pytest.fixture
def profile(tmp_path, monkeypatch):
    """Writes p.env in the current folder."""
    monkeypatch.chdir(tmp_path)

    def written(text):
        (tmp_path / "p.env").write_bytes(text.encode(errors="surrogateescape"))
        return Path("p.env")

    return written


@pytest.mark.parametrize(
    "text",
    [
        # tree-sitter-bash misreads these by itself.
        "X=$A:$A/$A.$A=$A,",
        "B=1 X=$B",
        "B=1 C=2\nD=3 E=4 # Note.\nX=$B$E",
        'X=a\\\nb"c"\\\n$A\\ d',
        "export B=a\\\n X=c",
        "X=#\\\n$A#\\ #",
        "# A comment is not continued.\\\nX='nor \\\nis this'",
        "X=$((-2**2)),$((1|2^3)),$((0 ? 1/0 : 010)),$((-7/2)),$((2**63))",
        "X=é\udcff$'a\\tb':~/c",
        'X="a\r\nb" # Note.\r',
        'B=a.b.c; X="${B#*.} ${B##*.} ${B%.*} ${B%%.*} ${B/./-} ${B//"."} ${B%${B#?}}"',
        'if [ -z "$A" ]; then X=1; elif [[ $A == from* ]]; then X=2; else X=3; fi',
        "[ 2 -lt 10 ] && ! test -f absent && X=1 || X=2",
        "X=1; [[ -n $A ]] && return; X=2",
        'X=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")" &> /dev/null && pwd)/$(basename a/b)',
        'echo == a ==; B=a42; X="${B%$((6 * 7))}$(basename -- -b)"',
        "X=${N:-$((2 * (3 + 4)))},$(($(echo 1) + $((2))))",
        "X=$(echo a && echo b >/dev/null)",
        # These step over something that has no bearing on X.
        "B=$(uname); for C in 1 2; do D=$C; done; X=1",
        "X=1; (X=2); X=3 | true; X=4 true; X=5 &",
        "X=1; f() { B=2; }; f; g() { X=3; }",
        "X=1; read -r B <<< 2; cat <<END\nX=it's\nEND",
        "eval B=1; X=2",
    ],
)
def test_what_is_certain_is_read_as_bash_reads_it(text, profile):
    path, start = profile(f"export X HOME=/home\n{text}\n"), {**START, "PWD": os.getcwd()}
    expected = environment_after([str(path)], None, start)["X"]
    assert read_profiles([path], start).variables.environment["X"] == expected


@pytest.mark.parametrize(
    "line",
    [
        "X=$(touch ran)",
        "X=`touch ran`",
        "X=$RANDOM",
        "X=$(<ran)",
        "X=$1`touch ran`$((1))",
        "cd -; X=$PWD",
        "X=$({ echo a; } >/dev/null)",
        "X=${A:1:2}",
        "X=$1",
        "X=(a b)",
        "for X in a; do :; done",
        "while touch ran; do X=1; done",
        "case $A in *) X=1 ;; esac",
        "case ${Y:=1} in *) ;; esac; X=$Y",
        "if touch ran; then X=1; fi",
        "if touch ran; then :; else unset X; fi",
        "touch ran || X=1",
        "[[ a<b ]] && X=1",
        "echo a > ran; [ -f ran ] && X=1",
        "f() { X=1; }; f",
        "read -r X < ran",
        "printf -v X a",
        "((X++))",
        ": $((X = 2))",
        "declare -i X; X=1+1",
        "declare -n Y=X; Y=1",
        "eval X=1",
        'source "$(touch ran)"',
        'export "$(touch ran)"=1',
        "$(touch ran) X=1",
        "cat <<END && X=1\nEND",
        "touch ran && return",
        "exit 1",
        ": ${NEEDED:?}",
        "set -u; : $NEEDED",
        "XLA_FLAGS=--a touch ran",
        "(export XLA_FLAGS=--a; touch ran)",
    ],
)
def test_what_is_not_certain_is_reported_with_its_line_and_is_not_run(line, profile):
    reader = read_profiles([profile(f'X=0\n{line}\nexport XLA_FLAGS="--a=$X"\n')], START)
    assert {unknown.where for unknown in reader.unknowns} == {"p.env:2"}
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "line",
    [
        "Y=$(touch ran)",
        "touch ran",
        "echo a > ran",
        "touch ran || exit 1",
        "cd ran",
        "set -u; [[ -n ${Y:-} && $Y == 1 ]]",
    ],
)
def test_what_has_no_bearing_on_the_flags_is_stepped_over_in_silence(line, profile):
    reader = read_profiles([profile(f'X=0\n{line}\nexport XLA_FLAGS="--a=$X"\n')], START)
    assert reader.variables.environment["XLA_FLAGS"] == "--a=0" and not reader.unknowns
    assert not Path("ran").exists()


def test_flags_stay_known_when_more_may_be_added(profile):
    path = profile('export XLA_FLAGS=--a=1\nif nvidia-smi; then XLA_FLAGS+=" --b"; fi\n')
    assert read_profiles([path], START).variables.environment["XLA_FLAGS"] == f"--a=1 {UNKNOWN}"


@pytest.mark.parametrize(
    "line",
    ["X='", "source absent.env", "X=1\r", "# Why.\rX=1", "X=--xla_a --xla_b", "X=--xla_a --xla_b=1", "export X = 1"],
)
def test_a_mistake_is_an_error_with_its_line(line, profile):
    with pytest.raises(BadInput, match=r"p\.env:2"):
        read_profiles([profile(f"A=1\n{line}\n")], START)


def test_bash_sources_anything_in_order_and_prints_only_to_standard_error(profile, capfd):
    odd = "-it's $(touch ran).env"
    first = "set -aeuC; f() { echo $1; }; for n in 1 2; do X+=$(f $n); done; N=$#; echo hello; unset A; cd /; PATH="
    write(Path.cwd(), {odd: first, "start.sh": "export STARTED=1"})
    path = profile("declare -x Y=$X$'\\n\\xff'; read -r _ || true; exec 3>&-; trap 'echo bye' EXIT; set +e; false")
    own = {"BASH_ENV": "start.sh", "PS1": "$ ", "SHLVL": "7", "odd.name": "1"}
    found = environment_after([odd, str(path)], None, START | own)
    assert {name: value for name, value in found.items() if not name.startswith("BASH_FUNC_f")} == {
        **own, "EMPTY": "", "PATH": "", "n": "2", "N": "0", "X": "12", "Y": "12\n\udcff",
    }  # fmt: skip
    assert capfd.readouterr() == ("", "hello\n") and not Path("ran").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("exit 0", "ended with status 0"),
        ("exec true", "ended with status 0"),
        ("set -e; false; X=1", "ended with status 1"),
        (": ${NEEDED:?}", "ended with status"),
        ("X=1\nif then", "cannot parse the profile: line 2"),
        ("X=1\r\n", "Windows line ends"),
        ('X="a \\\r\nb"\n', "Windows line ends"),
        ("# Why.\rexport X=1\r", "CR line ends"),
        ("A=1\rexport X=1", "CR line ends"),
        ("A=1\n# Why.\rexport X=1\n", "CR line ends"),
        ("\ufeffX=1", "byte order mark"),
    ],
)
def test_a_profile_that_bash_does_not_finish_is_an_error_that_names_it(text, words, profile):
    write(Path.cwd(), {"good.env": "X=0\n"})
    with pytest.raises(BadInput, match=rf"^p\.env.*{words}"):
        environment_after(["good.env", str(profile(text)), "good.env"], None, START)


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
