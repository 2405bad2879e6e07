"""Plants each bug of planted/ in XLA with a quick build, and tells whether the regression suite catches it.

python benchmarks/planted.py --xla ../xla

A bug is caught when a case fails with it, and that same case passes on the unpatched plugin.
"""

import argparse
import json
import re
import subprocess
from pathlib import Path

from harness import run

from xlapatch.manifest.load import load_manifest
from xlapatch.system.processes import XLAPATCH

MANIFEST = Path(__file__).parent / "planted/manifest.yaml"
_FAILED = re.compile(r"\[\d+/\d+\] (\S+) failed")


def first_failure(test: list[str]) -> str | None:
    """Name the first case that fails. The rest are not waited for."""
    with subprocess.Popen(test, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        for line in process.stderr:
            if failed := _FAILED.match(line):
                process.terminate()
                return failed[1]
    if process.returncode != 0:
        raise SystemExit(f"{' '.join(test)} exited {process.returncode}")
    return None


def diagnosis(test: list[str], name: str) -> str | None:
    """Return the first line of what the case says of the bug, if it passes without it."""
    with_baseline = run([*test, "-k", name, "--baseline", "--json"], Path.cwd(), allow=(0, 1))
    report = json.loads(with_baseline.stdout)
    tested, stock = ({case["name"]: case for case in side["cases"]}[name] for side in (report, report["baseline"]))
    if (tested["outcome"], stock["outcome"]) != ("failed", "passed"):
        return None
    return str(tested["message"]).partition("\n")[0]


def switch(bug: str) -> str:
    """Name the variable that turns a bug on, if its patch has one."""
    return "PLANTED_" + bug.upper().replace("-", "_")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `xlapatch build`.")
    parser.add_argument("--xla", required=True, help="a clone at the base that planted/manifest.yaml names")
    parser.add_argument("--bug", action="append", help="plant only this one")
    args, more = parser.parse_known_args()
    place, caught = ["--manifest", str(MANIFEST), "--xla", args.xla], 0
    entries = load_manifest(MANIFEST).patches
    switched = [
        entry.name for entry in entries if switch(entry.name) in (MANIFEST.parent / f"{entry.file}").read_text()
    ]
    bugs = args.bug or [entry.name for entry in entries]
    for bug in bugs:
        planted = switched if bug in switched else [bug]
        build = [*XLAPATCH, "build", "--quick", "--install", *place, "--only", *planted, *more]
        left_out = json.loads(run([*build, "--dry-run", "--json"], Path.cwd()).stdout)["left_out"]
        backend, target = "cpu", "cpu"
        if any(bug in item["patches"] for item in left_out):
            backend, target = "cuda", "gpu-compile"
        run([*build, "--backend", backend], Path.cwd())
        test = ["env", f"{switch(bug)}=1", *XLAPATCH, "test", *place, "--target", target]
        name = first_failure(test)
        why = diagnosis(test, name) if name else None
        caught += bool(why)
        print(f"{bug:32} " + (f"caught by {name} on {target}: {why[:70]}" if why else "MISSED"), flush=True)
    print(f"The suite caught {caught} of {len(bugs)}.")


if __name__ == "__main__":
    main()
