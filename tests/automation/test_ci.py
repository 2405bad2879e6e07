import json
import os
import subprocess
import sys
from pathlib import Path

import programs
import pytest
import yaml
from world import Script, write

from xlapatch.automation.night import STAGES

ROOT = Path(__file__).parents[2]
WORKFLOWS = sorted(ROOT.glob(".github/workflows/*.yml"))


def test_actionlint_passes():
    subprocess.run([programs.need("actionlint"), *WORKFLOWS], check=True, cwd=ROOT)


def test_shellcheck_passes():
    scripts = [ROOT / ".ci/run", *ROOT.glob("ci/*"), *ROOT.glob("profiles/*.env")]
    subprocess.run([programs.need("shellcheck"), "--external-sources", *scripts], check=True, cwd=ROOT)


@pytest.mark.parametrize("path", WORKFLOWS, ids=lambda path: path.name)
def test_a_workflow_only_calls_scripts_and_interpolates_nothing_into_shell(path):
    workflow = yaml.safe_load(path.read_text())
    assert workflow["permissions"] == {"contents": "read"}
    for line in (step["run"] for job in workflow["jobs"].values() for step in job["steps"] if "run" in step):
        assert os.access(ROOT / line.split()[0], os.X_OK) and not set(line) & set("$\n;|&")


@pytest.mark.parametrize("script", ["nightly.sh", "nightly.sbatch"])
def test_the_scripts_pass_their_settings_on_as_text(tmp_path, script):
    fake = Script(f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))\nsys.exit(1)\n")
    write(tmp_path, {"bin/xlapatch": fake, "bin/make": Script("#!/bin/sh\n"), "a night/summary.md": "# Summary\n"})
    settings = {"NIGHTLY_OUT": str(tmp_path / "a night"), "NIGHTLY_BUILD_ARGS": "$(false)", "NIGHTLY_BACKEND": "cuda"}
    around = {"VENV": str(tmp_path), "SLURM_SUBMIT_DIR": str(ROOT), "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    environment = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", **settings, **around}
    done = subprocess.run([ROOT / "ci" / script, "test,report"], env=environment, cwd=tmp_path, capture_output=True)
    words = json.loads(done.stdout)
    assert words[:3] == ["nightly", "--out", settings["NIGHTLY_OUT"]] and words[-2:] == ["--stages", "test,report"]
    assert {"build=--backend cuda $(false)", "test=--target gpu"} <= set(words)
    assert done.returncode == 1 and (tmp_path / "summary").read_text() == "# Summary\n"


@pytest.mark.parametrize(
    ("status", "issue", "calls"),
    [
        (1, "0 null", ["label create", "issue create"]),
        (3, "7 OPEN", ["issue edit"]),
        (1, "7 CLOSED", ["issue edit", "issue reopen"]),
        (0, "7 OPEN", ["issue close"]),
        (0, "7 CLOSED", []),
        (0, "0 null", []),
    ],
)
def test_one_tracking_issue_is_opened_updated_and_closed(tmp_path, status, issue, calls):
    gh = Script(f'#!/bin/sh\nif [ "$2" = list ]; then echo {issue}; else echo "$1 $2"; fi\n')
    write(tmp_path, {"gh": gh, "night/report.json": json.dumps({"exit": status}), "night/summary.md": "$(touch ran)"})
    environment = {"PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}"}
    output = subprocess.check_output([ROOT / "ci/tracking-issue.sh"], cwd=tmp_path, env=environment, text=True)
    assert output.splitlines() == calls and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("files", "closes"),
    [
        ({}, True),
        ({"report.json": None}, False),
        ({"report.json": "{"}, False),
        ({"nights.json": ('"tonight"', '"later"')}, False),
        ({"nights.json": ('"passed"', '"interrupted"')}, False),
    ],
)
def test_only_a_report_on_the_latest_night_closes_the_issue(tmp_path, files, closes):
    night = {"id": "tonight", "stages": {"test": {"state": "passed"}}}
    texts = {"report.json": json.dumps({**night, "exit": 0}), "nights.json": json.dumps({"nights": [night]})}
    write(tmp_path / "night", texts)
    write(tmp_path / "night", files)
    write(tmp_path, {"gh": Script('#!/bin/sh\nif [ "$2" = list ]; then echo 7 OPEN; else echo "$2"; fi\n')})
    environment = {"PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}"}
    output = subprocess.check_output([ROOT / "ci/tracking-issue.sh"], cwd=tmp_path, env=environment, text=True)
    assert output == ("close\n" if closes else "edit\n")


def test_slurms_example_builds_for_gpus_and_expects_the_rest_of_the_night(tmp_path):
    example = [line[1:] for line in (ROOT / "ci/nightly.sbatch").read_text().splitlines() if line.startswith("#   ")]
    fake, nothing = Script('#!/bin/sh\nprintf "%s\\n" "$@"\n'), Script("#!/bin/sh\n")
    write(tmp_path, {"bin/xlapatch": fake, "bin/make": nothing, "bin/sbatch": nothing})
    environment = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "VENV": str(tmp_path)}
    words = subprocess.check_output(["bash", "-ec", "\n".join(example)], cwd=ROOT, env=environment, text=True).split(
        "\n"
    )
    assert "build=--backend cuda " in words and words[words.index("--expect") + 1] == ",".join(STAGES)
    assert words[words.index("--stages") + 1].endswith("build,install")


@pytest.mark.parametrize("left_behind", [False, True])
def test_make_says_that_python_is_too_old_and_recovers_with_another(tmp_path, left_behind):
    pretend = "import sys; sys.version_info = (3, 9); exec(sys.argv[2])"
    write(tmp_path, {"old": Script(f"#!{sys.executable}\n{pretend}\n"), "venv/bin/mine": "Mine."})
    if left_behind:
        (tmp_path / "venv/bin/python").symlink_to(tmp_path / "old")

    def make(python):
        words = [programs.need("make"), f"{tmp_path}/venv/.usable", f"VENV={tmp_path}/venv", f"PYTHON={python}"]
        return subprocess.run(words, cwd=ROOT, capture_output=True, text=True)

    refused = make(tmp_path / "old")
    assert refused.returncode and "needs Python 3.11 or later" in refused.stderr
    assert make(sys.executable).returncode == 0
    subprocess.run([tmp_path / "venv/bin/python", "-c", "import pip"], check=True)
    assert (tmp_path / "venv/bin/mine").exists()
