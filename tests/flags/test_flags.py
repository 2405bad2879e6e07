import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from world import git, write, xlapatch

ROOT = Path(__file__).parents[2]
FILE = "xla/debug_options_flags.cc"
SOURCE = """\
#include "xla/sizes.h"

DebugOptions DefaultDebugOptionsIgnoringFlags() {
  DebugOptions made;
  made.set_xla_fuse(true);
  made.set_xla_bytes(
      kSomeBytes);
#ifdef TOY
  made.set_xla_trace(true);
#endif
  made.add_xla_kinds(DebugOptions::KIND_DOT);
  made.add_xla_kinds(DebugOptions::KIND_SORT);
  made.set_xla_ratio(0.5f);
  return made;
}

void MakeFlags(List* all, DebugOptions* debug_options) {
  auto switch_for = [debug_options](void (DebugOptions::*put)(bool)) { return [](bool on) { return put(on); }; };
  auto count_for = [](void (DebugOptions::*put)(int32_t)) { return [](int32_t n) { return put(n); }; };
  auto take_mode = [debug_options](const std::string& text) {
    if (!DebugOptions::Mode_Parse(text, &mode)) return false;
    return true;
  };
  // Flag("xla_commented_out", a, b, "c")
  all->add(tsl::Flag("xla_fuse", switch_for(&set_xla_fuse), debug_options->xla_fuse(), "Fuses, (mostly;"));
  all->add(tsl::Flag("xla_trace", switch_for(&set_xla_trace), debug_options->xla_trace(), "See " "http://x."));
  all->add(tsl::Flag(
      "xla_level", count_for(&set_xla_level), debug_options->xla_level(), "How hard to try."));
  all->add(tsl::Flag("xla_bytes", [=](int64_t n) { return put(n); }, debug_options->xla_bytes(), "Bytes."));
  all->add(tsl::Flag("xla_ratio", [=](float n) { return put(n); }, debug_options->xla_ratio(), "A ratio."));
  all->add(tsl::Flag("xla_path", [=](absl::string_view s) { return put(s); }, "/tmp", "A path."));
  all->add(tsl::Flag("xla_mode", take_mode, DebugOptions::Mode_Name(debug_options->xla_mode()), "A mode."));
  all->add(tsl::Flag("xla_kinds", SetterForRepeatedEnum<DebugOptions::Kind>("xla_kinds", /*prefix=*/"KIND_"),
                     Join(debug_options->xla_kinds()), "Kinds."));
  all->add(tsl::Flag("xla_idle", noop_flag_setter<bool>, false, "Idle."));
  all->add(tsl::Flag("xla_warns", [](bool) { LOG(WARNING) << "Gone; sorry."; return true; }, true, "Warns."));
  all->add(tsl::Flag("xla_old", switch_for(&set_xla_old), false, "[Deprecated] Use xla_fuse."));
  // More flags.
}
"""
EXTRA = '  all->add(tsl::Flag("xla_extra", count_for(&set), 3, "Extra."));\n'
ADD, REMOVE = {FILE: ("  // More", EXTRA + "  // More")}, {FILE: (EXTRA, "")}


@pytest.fixture
def world(world):
    proto = "enum Mode {\n  SLOW = 0;  // FAKE = 7;\n  FAST = 1;\n}\nenum Kind { KIND_DOT = 0; KIND_SORT = 1; }\n"
    return world.start({FILE: SOURCE, "xla/xla.proto": proto, "xla/sizes.h": "constexpr long kSomeBytes = 3 << 10;\n"})


def listed(world, flags):
    write(world.fork, {"p.env": f"# A profile.\nexport XLA_FLAGS='{flags}'\n"})
    world.save()
    with world.manifest.open("a") as manifest:
        manifest.write("profiles: [p.env]\n")


def findings(world, flags, code=None):
    listed(world, flags)
    return world.run("flags", "--json", code=code).json["profiles"][0]["findings"]


def test_names_types_and_defaults_are_read_from_the_source(world):
    assert {it["name"]: (it["type"], it["default"]) for it in world.run("flags", "--list", "--json").json["flags"]} == {
        "xla_fuse": ("bool", "true"),
        "xla_trace": ("bool", "false"),
        "xla_level": ("int32", "0"),
        "xla_bytes": ("int64", "3072"),
        "xla_ratio": ("float", "0.5"),
        "xla_path": ("string", "/tmp"),
        "xla_mode": ("string", "SLOW"),
        "xla_kinds": ("string", "KIND_DOT,KIND_SORT"),
        "xla_idle": ("bool", "false"),
        "xla_warns": ("bool", "true"),
        "xla_old": ("bool", "false"),
    }


def test_good_values_give_no_finding(world):
    good = '--xla_fuse --xla_trace=FALSE --xla_level=-3 --xla_bytes=9999999999 --xla_ratio=1e-3 --xla_path="a b"'
    assert findings(world, good + " --xla_mode=FAST --xla_kinds=+dot,-KIND_SORT --xla_kinds=", code=0) == []
    assert "--xla_path=a b" in world.run("flags", "p").out


@pytest.mark.parametrize(
    ("flags", "kind", "code", "words"),
    [
        ("--xla_fues=true", "unknown", 1, "Did you mean 'xla_fuse'?"),
        ("--noxla_fuse", "unknown", 1, "Write --xla_fuse=false"),
        ("-xla_fuse", "bad-value", 1, "two dashes"),
        ("--xla_fuse=yes", "bad-value", 1, "true or false"),
        ("--xla_level=3000000000", "bad-value", 1, "fits in int32"),
        ("--xla_level=3\x1d", "bad-value", 1, "fits in int32"),
        ("--xla_level", "bad-value", 1, "joined to it by ="),
        ("--xla_ratio=half", "bad-value", 1, "a number"),
        ("--xla_mode=fast", "bad-value", 1, "one of: SLOW, FAST"),
        ("--xla_kinds=dot,add", "bad-value", 1, "a list of"),
        ("--xla_fuse false --xla_level=4", "misread", 1, "drops --xla_level"),
        ("--xla_level=4 # --xla_fuse", "misread", 1, "XLA has no comments"),
        ("--xla_path=/a,--xla_fuse", "misread", 1, "swallows the flag after it"),
        ("--xla_idle", "no-op", 0, "does nothing"),
        ("--xla_warns=0", "no-op", 0, "does nothing"),
        ("--xla_old", "deprecated", 0, "Use xla_fuse."),
        ("--xla_level=1 --xla_level=2", "duplicate", 0, "the last value wins: 2"),
    ],
)
def test_each_fault_is_reported_at_its_line(world, flags, kind, code, words):
    (found,) = findings(world, flags, code)
    assert (found["kind"], Path(found["where"]).name) == (kind, "p.env:2")
    assert words in world.run("flags", code=code).text


def test_a_file_of_flags_and_a_missing_export_are_checked(world):
    write(world.root, {"flags.txt": "--xla_fuse\n# Why.\n--xla_level=2\n", "q.env": "XLA_FLAGS=--xla_fuse\n"})
    assert findings(world, "flags.txt")[0]["where"] == "flags.txt:2"
    assert "is set but not exported" in world.run("flags", "q.env", code=1).text


def test_a_flag_that_the_series_adds_counts(world):
    world.patch("extra", ADD)
    assert findings(world, "--xla_extra=1") == []
    world.run("flags", "--skip", "extra", code=1)


def test_a_dead_flag_gets_the_commit_that_last_removed_it(world):
    commits = [world.upstream(f"Step {n}", change) for n, change in enumerate((ADD, REMOVE, ADD, REMOVE))]
    world.base = world.upstream("Mention it", {FILE: ("// More flags.", '// More flags, but no "xla_extra".')})
    assert [it["commit"] for it in findings(world, "--xla_extra=1 --xla_never")] == [commits[3], None]
    shallow = world.clone("partial", "--filter=blob:none", "--branch=main")
    assert "Add --fetch" in world.run("flags", xla=shallow, code=1).text
    assert "Step 3" in world.run("flags", "--fetch", xla=shallow, code=1).text


def test_what_upstream_does_to_the_profiles_flags_is_told_by_flags_status_and_rebase(world):
    world.upstream("Before", {FILE: ("A ratio.", "The ratio.")})
    default = world.upstream("Stop fusing", {FILE: ("set_xla_fuse(true)", "set_xla_fuse(false)")})
    removal = world.upstream("Rename", {FILE: [('"xla_level"', '"xla_effort"'), ('"xla_path"', '"xla_dir"')]})
    world.upstream("After", {FILE: ("A mode.", "The mode.")})
    listed(world, "--xla_fuse --xla_level=2 --xla_ratio=2")
    changes = world.run("flags", "--upstream", "main", "--json", code=1).json["changes"]
    assert [(it["flag"], it["kind"], it["commit"]) for it in changes] == [
        ("xla_fuse", "default", default),
        ("xla_level", "removed", removal),
    ]
    world.run("flags", "--upstream", default)
    assert len(world.status()["flags"]) == 2
    for command in (["status"], ["status", "--markdown"], ["rebase", "--onto", "main"]):
        assert "flags that the profiles set: --xla_level." in world.run(*command).text.replace("\\", "")


def test_a_broken_profile_stops_flags_but_not_status(world):
    world.upstream("Later", {FILE: ("A mode.", "The mode.")})
    listed(world, "'\"")
    assert "p.env:2" in world.run("flags", code=2).text
    assert "were not compared" in world.run("status").text


def test_what_could_not_be_known_is_told_by_flags_status_and_rebase(world):
    world.upstream("Later", {FILE: ("A mode.", "The mode.")})
    listed(world, "--xla_fuse --xla_level='$(nproc)'")
    (profile,) = world.run("flags", "--json").json["profiles"]
    assert profile["settings"] == {"xla_fuse": None, "xla_level": "<unknown>"} and profile["findings"] == []
    assert [Path(it["where"]).name for it in profile["unknowns"]] == ["p.env:2"]
    said = world.run("flags").text
    assert "not checked: `$(nproc)`" in said and "Checked only in part: p." in said
    for command in (["status"], ["rebase", "--onto", "main"]):
        assert "Compared only in part" in world.run(*command).text


@pytest.mark.parametrize(
    ("flags", "kinds"),
    [
        ("--xla_gone=$(date)", ["unknown"]),
        ("$(more) --xla_gone", ["unknown"]),
        ("$(more)--xla_level=x", ["bad-value"]),
        ("--xla_path=$(pwd -W)/a stray --xla_fuse", ["misread"]),
        ("--xla_level=1$(more) --xla_$(name)=1 --xla_fuse$(value) $(more)x", []),
        ("/etc/$(hostname).txt", []),
    ],
)
def test_the_known_flags_around_an_unknown_part_are_checked(world, flags, kinds):
    write(world.root, {"launch.sh": f'RUN=$(date)\nexport XLA_FLAGS="{flags}"\npython3 train.py "$RUN"\n'})
    world.save()
    (profile,) = world.run("flags", "launch.sh", "--json", code=1 if kinds else 0).json["profiles"]
    assert [it["kind"] for it in profile["findings"]] == kinds and profile["unknowns"]


def jaxlib_says(flags):
    environment = {**os.environ, "XLA_FLAGS": " ".join(flags), "JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", "import jax; jax.devices()"], env=environment, capture_output=True)
    return done.returncode, done.stderr.decode(errors="replace")


@pytest.mark.skipif("not config.getoption('--xla')", reason="needs --xla with a clone of XLA")
def test_on_real_xla_the_flags_are_exactly_those_that_jaxlib_takes(request):
    """At the base, or at $FLAGS_AT: the XLA commit that the installed jaxlib pins."""
    clone, revision = request.config.getoption("--xla"), os.environ.get("FLAGS_AT")
    if not revision and metadata.version("jaxlib") != "0.10.2":
        pytest.skip("set FLAGS_AT to the XLA commit that this jaxlib pins")
    where = ["--manifest", ROOT, "--xla", clone]
    xlapatch("flags", *where)
    flags = xlapatch("flags", "--list", "--json", *where, *(["--upstream", revision] if revision else [])).json["flags"]
    names = {flag["name"] for flag in flags}

    library = max(Path(metadata.distribution("jaxlib").locate_file("jaxlib")).glob("*.so"), key=os.path.getsize)
    others = {name.decode() for name in re.findall(rb"xla_[a-z0-9_]+", library.read_bytes())}
    others |= set(re.findall(r"xla_\w+", git(clone, "show", "HEAD:xla/xla.proto").decode()))
    asked, refused = sorted(names | others), set()
    for start in range(0, len(asked), 100):
        batch = [name for name in asked[start : start + 100] if name not in names]
        refused.update(re.findall(r"--(\w+)=", jaxlib_says(f"--{name}=1" for name in batch)[1]))
    assert refused == others - names

    def sample(flag):
        plain = re.fullmatch(r"[\w./]*", flag["default"])
        return {"bool": "false", "string": flag["default"] if plain else ""}.get(flag["type"], flag["default"])

    # A text's own parser may want more than is known here, so those are only asked for by name.
    code, said = jaxlib_says(f"--{it['name']}={sample(it)}" for it in flags if it["type"] != "string" or it["choices"])
    assert code == 0, said
    for flag in (it for it in flags if it["type"] == "string" and not it["choices"]):
        assert "Unknown flag" not in jaxlib_says([f"--{flag['name']}={sample(flag)}"])[1]
