"""Flags in the files where they live: launch scripts, Dockerfiles, YAML, Python, notebooks and BUILD files."""

import json
import os
from pathlib import Path

import pytest
from world import write

from xlapatch.flags.definitions import FLAGS_FILE, read_flags
from xlapatch.flags.findings import check_file
from xlapatch.flags.profiles import Profile, environment_after
from xlapatch.system.trees import File, Overlay

SOURCE = """\
void MakeFlags(List* all, DebugOptions* debug_options) {
  auto skip = [=](std::string text) { for (auto it : absl::StrSplit(text, ',')) options->add_xla_skip(it); };
  auto only = [=](std::string text) { options->clear_xla_only(); options->add_xla_only(text); };
  all->add(tsl::Flag("xla_disable_hlo_passes", skip, "", "Passes."));
  all->add(tsl::Flag("xla_only", only, "", "Starts again."));
  all->add(tsl::Flag("xla_fuse", [=](bool on) { return put(on); }, true, "Fuses."));
  all->add(tsl::Flag("xla_level", [=](int32_t n) { return put(n); }, 0, "How hard to try."));
  all->add(tsl::Flag("xla_path", [=](std::string s) { return put(s); }, "/tmp", "A path."));
  // More flags.
}
"""
FLAGS = read_flags(Overlay(None, {FLAGS_FILE: File(SOURCE.encode())}))
PASSES = "--xla_disable_hlo_passes"


@pytest.fixture
def checked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(name, text):
        write(tmp_path, {name: text})
        return check_file(Profile(name, Path(name)), FLAGS)[0]

    return check


def lines_of(profile):
    return sorted((it.kind, int(it.where.rpartition(":")[2])) for it in profile.findings)


# Each has @FLAG on its third line.
FILES = {
    "a prefix of a command": ("run.sh", 'set -e\nXLA_FLAGS="--xla_fuse \\\n @FLAG" python train.py\n'),
    "a branch that is not taken": ("run.sh", 'if false; then\n  :\n  export XLA_FLAGS="@FLAG"\nfi\n'),
    "a function": ("run.sh", "go() {\n  local n=1\n  export XLA_FLAGS=@FLAG\n}\n"),
    "a value that is replaced": ("run.sh", "\n\nexport XLA_FLAGS=@FLAG\na\nexport XLA_FLAGS=--xla_fuse\nb\n"),
    "an array": ("run.sh", 'F=(\n  --xla_fuse\n  @FLAG\n)\nexport XLA_FLAGS="${F[*]}"\n'),
    "an option of docker": ("run.sh", '\ndocker run \\\n  -e XLA_FLAGS="@FLAG --xla_path=$(pwd)/a" image\n'),
    "a command in a string": ("run.sh", '\n\nssh host "export XLA_FLAGS=\\"@FLAG\\" && train"\n'),
    "a here-document": ("job.sbatch", "cat > job <<END\n#!/bin/sh\nexport XLA_FLAGS='@FLAG'\nEND\n"),
    "a default": ("run.sh", 'A=1\nB=${B:---xla_fuse\n  @FLAG}\nrun "$B"\n'),
    "after a file of another machine": ("run.sh", "source /absent/env.sh\n\nexport XLA_FLAGS=@FLAG\n"),
    "ENV": ("Dockerfile", 'FROM x\nENV A=1 XLA_FLAGS="--xla_fuse \\\n    @FLAG" B=2\n'),
    "the old ENV": ("gpu.Dockerfile", "FROM x\n# Why.\nENV XLA_FLAGS --xla_fuse @FLAG\n"),
    "ENV that adds": ("Dockerfile.gpu", 'FROM x\nENV XLA_FLAGS=""\nENV XLA_FLAGS="${XLA_FLAGS} @FLAG"\n'),
    "ARG": ("Dockerfile", 'FROM x\n\nARG MORE="@FLAG"\nRUN XLA_FLAGS=$MORE train\n'),
    "a workflow": ("ci.yml", "env:\n  XLA_FLAGS: >-\n    @FLAG\n    --xla_path=${{ runner.temp }}/a\n"),
    "Kubernetes": ("job.yaml", "env:\n  - name: XLA_FLAGS\n    value: '--xla_fuse @FLAG'\n---\na: &a [*a]\n"),
    "Compose": ("compose.yaml", "environment:\n  - A=1\n  - XLA_FLAGS=--xla_fuse @FLAG\n"),
    "a step": ("ci.yml", 'run: |\n  # --xla_gpu_old\n  XLA_FLAGS="@FLAG" pytest\n'),
    "a template": ("job.yaml", '{{- if .on }}\nenv:\n  XLA_FLAGS: "@FLAG"\n{{- end }}\n'),
    "os.environ": ("a.py", 'os.environ["XLA_FLAGS"] = (\n    "--xla_fuse "\n    "@FLAG"\n)\n'),
    "an f-string": ("a.py", 'os.environ.setdefault(\n"XLA_FLAGS",\nf"--xla_level={n} @FLAG")\n'),
    "a list": ("a.py", 'flags = [\n  "--xla_fuse",\n  "@FLAG",\n]\nenv = dict(XLA_FLAGS=" ".join(flags))\n'),
    "an addition": ("a.py", '"""--xla_gpu_old"""\n\nenv["XLA_FLAGS"] = env.get("XLA_FLAGS", "") + " @FLAG"\n'),
    "a format": ("A.PY", '\n\nrun(env={"XLA_FLAGS": "--xla_level=%d @FLAG" % n})\n'),
    "a command in Python": ("a.py", "\n# --xla_gpu_old\nos.system(\"XLA_FLAGS='@FLAG' train\")\n"),
    "a Python script": ("train", '#!/usr/bin/env python3\nif a:\n    os.environ["XLA_FLAGS"] = "@FLAG"\n'),
    "a BUILD file": (
        "BUILD",
        'py_test(\n  name = "t",\n  env = {"XLA_FLAGS": "--xla_path=$(location :a) @FLAG"},\n)\n',
    ),
    "a test's arguments": ("BUILD.bazel", 'xla_test(\n  # "--xla_gpu_old",\n  args = select({":a": ["@FLAG"]}),\n)\n'),
    "a macro": ("defs.bzl", 'def test(env):\n  if env:\n    env["XLA_FLAGS"] += " @FLAG"\n'),
    "a .bazelrc": (".bazelrc", '# --xla_gpu_old\n\ntest:gpu --test_env=XLA_FLAGS="@FLAG"\n'),
}


@pytest.mark.parametrize("form", FILES)
def test_a_flag_is_checked_once_at_its_line(checked, form):
    name, text = FILES[form]
    assert lines_of(checked(name, text.replace("@FLAG", "--xla_gpu_gone=1"))) == [("unknown", 3)]
    good = checked(name, text.replace("@FLAG", f"{PASSES}=a,b"))
    assert not good.findings and good.flags["xla_disable_hlo_passes"] == "a,b"


@pytest.mark.parametrize("form", ["ENV", "a workflow", "os.environ"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_saved_gives_the_same(checked, form, encoding):
    name, text = FILES[form]
    saved = text.replace("@FLAG", "--xla_level=x").replace("\n", "\r\n")
    assert lines_of(checked(name, saved.encode(encoding))) == [("bad-value", 3)]


@pytest.mark.parametrize(
    ("name", "text", "kind", "words"),
    [
        ("p.env", 'export XLA_FLAGS="--xla_path=a"\nXLA_FLAGS+="--xla_fuse"\n', "misread", "glued to --xla_path"),
        ("p.env", 'A=--xla_fuse\nexport XLA_FLAGS="$A--xla_level=1"\n', "bad-value", "glued to --xla_fuse"),
        ("p.env", '\nexport XLA_FLAGS="--xla_path=a\u00a0--xla_fuse"\n', "misread", "U+00A0 NO-BREAK SPACE"),
        ("p.env", '\nexport XLA_FLAGS="--xla_fuse \u00a0"\n', "misread", "stops reading"),
        ("p.env", '\nexport XLA_FLAGS="--xla_fuse \u2014xla_level=1"\n', "misread", "stops reading"),
        ("p.env", '\nexport XLA_FLAGS+="--xla_fuse"\n', "no-space", "whenever XLA_FLAGS is set already"),
        ("Dockerfile", 'ENV XLA_FLAGS=--xla_level=1\nENV XLA_FLAGS="${XLA_FLAGS}--xla_fuse"\n', "bad-value", "glued"),
        ("a.py", 'flags = ["--xla_path=a"\n  "--xla_fuse"]\n', "misread", "glued"),
        ("a.py", 'e["XLA_FLAGS"] = "--xla_path=a"\ne["XLA_FLAGS"] += "--xla_fuse"\n', "misread", "glued"),
        ("a.py", 'f = "--xla_path=a"\nf += "--xla_fuse"\n', "misread", "glued"),
        ("a.py", '\ne["XLA_FLAGS"] = os.getenv("XLA_FLAGS", "") + "--xla_fuse"\n', "no-space", "no space before"),
        ("p.env", f'\nexport XLA_FLAGS="{PASSES}=a, b"\n', "misread", "has a space in it"),
        ("p.env", f'\nexport XLA_FLAGS="{PASSES}=a ,b"\n', "misread", "has a space in it"),
        ("p.env", f"\nexport XLA_FLAGS=\"{PASSES}='a, b'\"\n", "misread", "keeps as part of ' b'"),
        ("a.yml", f"\nflags: {PASSES}=a, b\n", "misread", "has a space in it"),
        ("a.yml", "\nXLA_FLAGS: --xla_fuse false\n", "misread", "gets no value"),
        ("a.yml", "\nXLA_FLAGS: fast --xla_fuse\n", "misread", "the name of a file"),
        ("a.py", '\ne["XLA_FLAGS"] = "--xla_tpu_fast=1"\n', "unknown", "is unknown"),
        ("a.py", '\nflags = "--xla_other=1"\n', "foreign", "not one of XLA's"),
        ("p.env", '\nexport XLA_FLAGS="--xla_only=a --xla_only=b"\n', "duplicate", "the last value wins"),
        ("p.env", '\nexport XLA_FLAGS="--xla_path=a --xla_path="\n', "duplicate", "the last value wins: ''"),
    ],
)
def test_a_slip_is_reported_once_at_its_line(checked, name, text, kind, words):
    profile = checked(name, text)
    assert lines_of(profile) == [(kind, 2)] and words in profile.findings[0].message


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.env", 'export XLA_FLAGS="--xla_path=a "\nXLA_FLAGS+="--xla_fuse"\n'),
        ("p.env", 'export XLA_FLAGS="${XLA_FLAGS:+$XLA_FLAGS }--xla_fuse --xla_path=a--b"  # --xla_gpu_old\n'),
        ("run.sh", 'export LIBTPU_INIT_ARGS="--xla_async=1 \\\n --xla_gpu_other"\n'),
        ("run.sh", 'XLA_FLAGS="--xla_tpu_fast=1 --xla_async=1"\nlaunch --server-args="$XLA_FLAGS"\n'),
        ("run.sh", "if a; then XLA_FLAGS=--xla_level=1 a; else XLA_FLAGS=--xla_level=2 a; fi\n"),
        ("a.py", 'if a:\n  e["XLA_FLAGS"] += " --xla_level=1"\nelse:\n  e["XLA_FLAGS"] += " --xla_level=2"\n'),
        ("a.py", 'if a:\n  e["XLA_FLAGS"] += " --xla_level=1 "\ne["XLA_FLAGS"] += " --xla_fuse"\n'),
        ("a.py", 'p.add_argument("--xla_flags")\nprint("Set --xla_level, or --xla_fuse=false.")\n'),
        ("a.py", 'e["LIBTPU_INIT_ARGS"] = " ".join(["--xla_async=1"])\nt = "--xla_level={n}"\n'),
        ("a.yml", "XLA_FLAGS: /etc/flags.txt\nother: '--xla_level=$(N)'\n"),
    ],
)
def test_what_only_looks_like_a_slip_is_not_reported(checked, name, text):
    assert checked(name, text).findings == []


START = 'e["XLA_FLAGS"] = "--xla_fuse "\n'
ADD = 'e["XLA_FLAGS"] += "--xla_level=1"'
APART = {
    "if and else": f"if a:\n  {ADD}\nelif b:\n  {ADD}\nelse:\n  {ADD}\n",
    "two ifs": f"if a == 1:\n  {ADD}\nif a == 2:\n  {ADD}\n",
    "an early return": f"def f():\n  if a:\n    {ADD}\n    return\n  {ADD}\n",
    "match": f"match a:\n  case 1:\n    {ADD}\n  case _:\n    {ADD}\n",
    "try": f"try:\n  {ADD}\nexcept A:\n  {ADD}\n",
    "functions": f"def f():\n  {ADD}\nasync def g():\n  {ADD}\n{ADD}\n",
    "classes": "".join(f"class {name}(Job):\n  def f(self):\n    e = super().f()\n    {ADD}\n" for name in "AB"),
    "two dictionaries": f"{ADD}\nother_{ADD}\n",
    "a new dictionary": f"{ADD}\ne = common()\n{ADD}\n",
    "a parameter": 'f = "--xla_path=a"\ndef g(f):\n  f += "--xla_fuse"\n',
    "two variables": 'p = q = ""\nif a:\n  p = "--xla_path=a"\nif not a:\n  q = "--xla_fuse"\nrun(p + q)\n',
}


@pytest.mark.parametrize("form", APART)
def test_strings_that_no_run_need_come_to_together_are_not_added(checked, form):
    assert checked("a.py", START + APART[form]).findings == []


@pytest.mark.parametrize(
    "text",
    [
        f"{ADD}\n\n{ADD}\n",
        f"{ADD}\nif a:\n  {ADD}\n",
        f"if a:\n  {ADD}\n{ADD}\n",
        f"def f():\n  {ADD}\n  {ADD}\n",
        f'{ADD}\n\ne["XLA_FLAGS"] = e.get("XLA_FLAGS", "") + "--xla_level=1"\n',
    ],
)
def test_strings_that_a_run_comes_to_together_are_added(checked, text):
    assert ("bad-value", 4) in lines_of(checked("a.py", START + text))


def test_an_addition_in_a_function_gets_a_warning_if_nothing_leaves_it_a_space(checked):
    text = f'def f():\n  e["XLA_FLAGS"] = "--xla_fuse"\ndef g():\n  {ADD}\n'
    assert lines_of(checked("a.py", text)) == [("no-space", 4)]


@pytest.mark.parametrize(
    ("body", "is_glued"),
    [
        ("if a; then\n@\nelse\n@\nfi", False),
        ("if a; then\n@\nfi\nif b; then\n@\nfi", False),
        ("case $1 in\na) @ ;;\nb) @ ;;\nesac", False),
        ("f() {\n@\n}\ng() {\n@\n}", False),
        ("if a; then\n@\n@\nfi", True),
    ],
)
def test_a_scripts_branches_are_not_added_together(checked, body, is_glued):
    text = 'export XLA_FLAGS="--xla_fuse "\n' + body.replace("@", 'XLA_FLAGS+="--xla_level=1"') + "\n"
    kinds = {finding.kind for finding in checked("run.sh", text).findings}
    assert kinds - {"duplicate"} == ({"bad-value"} if is_glued else set())


def notebook(*sources, output="--xla_gpu_old"):
    cells = [{"cell_type": "markdown", "source": "Set --xla_gpu_old."}]
    cells += [{"cell_type": "code", "source": text.splitlines(True), "outputs": [{"text": output}]} for text in sources]
    return json.dumps({"cells": cells}, indent=1)


@pytest.mark.parametrize(
    "cell",
    [
        '!pip install jax\nos.environ["XLA_FLAGS"] = first + "@FLAG"',
        "if a:\n  %env XLA_FLAGS=--xla_level=$n @FLAG",
        "%%time\n%env XLA_FLAGS @FLAG",
        '!XLA_FLAGS="--xla_fuse \\\n@FLAG" python a.py',
        "%%bash\nXLA_FLAGS=@FLAG",
        'len?\nos.system("XLA_FLAGS=@FLAG train")',
    ],
)
def test_a_notebooks_flag_is_checked_at_its_cell_and_line(checked, cell):
    text = notebook('first = "--xla_fuse "', cell)
    (finding,) = checked("a.ipynb", text.replace("@FLAG", "--xla_other=1")).findings
    assert (finding.kind, finding.where) == ("unknown", "a.ipynb:cell 3:2")
    assert not checked("a.ipynb", text.replace("@FLAG", "--xla_path=a")).findings


def test_a_notebook_is_read_past_its_pictures_and_searched_if_it_is_damaged(checked):
    text = notebook("plot()", "%env XLA_FLAGS=--xla_level=x", output="A" * 2**20)
    assert lines_of(checked("a.ipynb", text)) == [("bad-value", 1)]
    assert "cannot be parsed as a notebook" in checked("a.ipynb", notebook("a")[:-3]).unknowns[0].message


def test_a_list_that_is_given_twice_adds_up(checked):
    profile = checked("p.env", f'export XLA_FLAGS="{PASSES}=a {PASSES}=b"\n')
    assert (profile.findings, profile.settings) == ([], {"xla_disable_hlo_passes": "a,b"})


def test_a_dead_flag_is_found_behind_the_word_at_which_xla_stops(checked):
    profile = checked("p.env", 'export XLA_FLAGS="--xla_fuse stray\n--xla_gpu_gone"\n')
    assert lines_of(profile) == [("misread", 1), ("unknown", 2)]


def a_pass(name):
    return f'class Pass {{\n  absl::string_view name() const override {{ return "{name}"; }}\n}};\n'


def test_a_pass_is_looked_for_in_the_base_in_the_series_and_upstream(world):
    files = {
        "xla/a.h": a_pass("folder"),
        "xla/b.cc": 'HloPassPipeline all("tidy up");\nP() : name_("cast-" + type) {}\n',
        FLAGS_FILE: SOURCE,
    }
    world.start(files | {"xla/c_test.cc": a_pass("foldr")}).patch("p", {"xla/ours.h": a_pass("ours")})
    world.upstream("Rename", {"xla/a.h": a_pass("merger")})
    write(world.root, {"p.env": f"export XLA_FLAGS=\"{PASSES}='folder,tidy up,ours,cast-f8,foldr'\"\n"})
    report = world.run("flags", "p.env", "--upstream", "main", "--json", code=1).json
    (finding,) = report["profiles"][0]["findings"]
    assert (finding["kind"], finding["hint"]) == ("unknown-pass", "Did you mean 'folder'?")
    assert [(it["kind"], it["before"]) for it in report["changes"]] == [("pass", "folder")]


def test_a_folder_is_searched_and_each_flag_gets_its_commit(world):
    flag = '  all->add(tsl::Flag("{}", put, "", "Help."));\n'.format
    world.start({FLAGS_FILE: SOURCE + flag("xla_old")})
    world.base = removal = world.upstream("Remove it", {FLAGS_FILE: SOURCE})
    addition = world.upstream("Add it", {FLAGS_FILE: SOURCE + flag("xla_gpu_new")})
    world.save()
    files = {
        "jobs/.ci/a.yml": "flags: --xla_old=1\n",
        "jobs/launch": "#!/bin/sh\nexport XLA_FLAGS=--xla_gpu_new=$(date)\n",
        "jobs/docker.env": "XLA_FLAGS=--xla_fuse --xla_level=2\n",
        "jobs/far.sh": "export XLA_FLAGS=/absent/flags.txt\n",
        "jobs/tpu.sh": "export LIBTPU_INIT_ARGS=--xla_old\n",
        "jobs/BUILD": 'sh_test(env = {"XLA_FLAGS": "--xla_fuse"})\n',
        "jobs/tour.ipynb": notebook("%env XLA_FLAGS=--xla_fuse"),
        "jobs/.ipynb_checkpoints/tour.ipynb": notebook("%env XLA_FLAGS=--xla_old"),
        "jobs/notes.md": "--xla_old\n",
        "jobs/venv/pyvenv.cfg": "",
        "jobs/venv/lib/a.py": "'--xla_old'.strip()\n",
        "empty/a.py": "pass\n",
    }
    write(world.root, files)
    profiles = {it["name"]: it for it in world.run("flags", "jobs", "--json", code=1).json["profiles"]}
    assert sorted(profiles) == [
        f"jobs/{name}" for name in (".ci/a.yml", "BUILD", "docker.env", "far.sh", "launch", "tour.ipynb")
    ]
    assert [(it["kind"], it["commit"]) for it in profiles["jobs/.ci/a.yml"]["findings"]] == [("unknown", removal)]
    assert f"upstream adds it in {addition[:10]}" in profiles["jobs/launch"]["findings"][0]["hint"]
    assert "6 files: 2 errors" in world.run("flags", "jobs", code=1).text
    assert "no file in empty" in world.run("flags", "empty", code=2).text


@pytest.mark.parametrize(
    ("second", "lost"),
    [
        ("--xla_fuse", f"--xla_level=1 {PASSES}=a"),
        (f"--xla_level=2 {PASSES}=b", f"{PASSES}=a"),
        (f"--xla_level=2 {PASSES}=b,a", None),
        ("$XLA_FLAGS --xla_fuse", None),
    ],
)
def test_a_profile_that_discards_flags_is_named_with_them(tmp_path, monkeypatch, second, lost):
    monkeypatch.chdir(tmp_path)
    first = f'export XLA_FLAGS="--xla_level=1 {PASSES}=a"'
    write(tmp_path, {"one.env": first, "two.env": f'export XLA_FLAGS="{second}"'})
    warnings = []
    environment_after(["one.env", "two.env"], None, {"PATH": os.defpath, "XLA_FLAGS": "--xla_path=p"}, warnings.append)
    expected = ["one.env: this profile discards flags that the environment set: --xla_path=p"]
    if lost:
        expected.append(f"two.env: this profile discards flags that one.env set: {lost}")
    assert list(map(str, warnings)) == expected
