"""Counts how many of upstream's own changes the quick build can build, and tabulates the refusals.

python benchmarks/reach.py --xla ../xla --seed 1

The checkout must be clean, and at a commit that has a wheel. The changes are drawn from the commits around that one
which edit C++ that the plugin runs and still apply to it: a later commit as it is, and an earlier one reverted.
"""

import argparse
import json
import random
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from harness import run

from xlapatch.builds.quick.libraries import Libraries
from xlapatch.builds.quick.reach import is_test
from xlapatch.builds.quick.triage import IN_JAXLIB
from xlapatch.builds.toolchain import wheel
from xlapatch.system.processes import XLAPATCH

MANIFEST = """\
version: 1
xla: {{url: "https://github.com/openxla/xla", base: "{base}"}}
patches: [{{name: change, file: change.patch, reason: It is upstream's.}}]
"""
KINDS = {
    "a proto or TableGen": "generated code",
    "a header with too many includers": "--max-includers",
    "LLVM's layouts": "layout",
    "a macro of Bazel's": "#if",
    "a local symbol": "is local",
    "a symbol or a file that the wheel lacks": "does not have it|not among the files|neither the wheel",
    "a function that nothing calls": "nothing in the wheel calls",
    "a static initialiser": "static initialisers",
    "jaxlib's own copy": "into jaxlib",
    "CUDA code": "CUDA code",
    "a deleted or moved file": "deleted or moved",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `xlapatch build`.")
    parser.add_argument("--xla", type=Path, required=True)
    parser.add_argument("--wheel", default="tf-nightly==2.22.0.dev20260615", help="the wheel of that checkout")
    parser.add_argument("--upstream", default="origin/main")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--window", type=int, default=150, help="how many commits each way to draw from")
    args, more = parser.parse_known_args()
    xla = args.xla.resolve()
    base = run(["git", "rev-parse", "HEAD"], xla).stdout.strip()
    tally: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "manifest.yaml").write_text(MANIFEST.format(base=base))
        build = [*XLAPATCH, "build", "--quick", "--no-jax", "--backend=cuda", "--json", "--wheel", args.wheel, *more]
        for commit in _draw(args, xla, folder / "change.patch"):
            kind, why = _judge(json.loads(run([*build, "--xla", str(xla)], folder, allow=(0, 1, 3)).stdout))
            print(f"{commit[:10]}  {kind}  {why}", flush=True)
            tally[kind] += 1
            if tally.total() == args.count:
                break
    print()
    for kind, count in tally.most_common():
        print(f"{count:3}  {kind}")


def _draw(args: argparse.Namespace, xla: Path, patch: Path) -> Iterator[str]:
    """Write one change after another to `patch`, and give its commit."""
    held = Libraries(wheel.obtain(wheel.locate(args.wheel, Path())).libraries).source_names()
    listing = ["git", "rev-list", "--first-parent"]
    earlier = run([*listing, f"-{args.window}", "HEAD"], xla).stdout.split()
    later = run([*listing, "--reverse", f"HEAD..{args.upstream}"], xla).stdout.split()[: args.window]
    for commit in random.Random(args.seed).sample(earlier + later, len(earlier + later)):
        ends = [f"{commit}^", commit]
        if commit in earlier:
            ends.reverse()
        paths = run(["git", "diff", "--name-only", "--no-renames", *ends], xla).stdout.split()
        code = [Path(path) for path in paths if path.endswith((".cc", ".h")) and not is_test(path)]
        if any(path.with_suffix(".cc").name in held and not str(path).startswith(IN_JAXLIB) for path in code):
            run(["git", "diff", "--binary", f"--output={patch}", *ends], xla)
            if run(["git", "apply", "--check", patch], xla, allow=(0, 1)).returncode == 0:
                yield commit


def _judge(report: dict[str, object]) -> tuple[str, str]:
    if report.get("built"):
        changed = report["changed"]
        assert isinstance(changed, dict)
        return "built" if any(changed.values()) else "built, with no change in the code that the plugin runs", ""
    if report.get("dry_run"):
        return "not refused from the source", ""
    if failure := report.get("failure"):
        assert isinstance(failure, dict)
        return "does not compile", failure["text"].partition("\n")[0]
    errors = report.get("errors")
    why = "the patch does not carry"
    if isinstance(errors, list):
        why = errors[0]["message"]
    return next((kind for kind, pattern in KINDS.items() if re.search(pattern, why)), "other"), why


if __name__ == "__main__":
    main()
