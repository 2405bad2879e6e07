"""Runs xlapatch and its peers side by side on one series: the commits of a range in your own clone of XLA.

    python benchmarks/series.py --xla ../xla BASE..TIP --upstream REV

Your clone is only read. The work happens in a scratch clone that borrows its objects. A peer that is not installed is
reported as such.
"""

import argparse
import collections
import compileall
import json
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness import ENVIRONMENT, Command, edit_patch, median_seconds, peak_megabytes, run

import xlapatch
from xlapatch.system.processes import XLAPATCH

_NEW_COMMITS = 30
_ADDED_STATEMENT = rb"(?m)^\+ +\w.*;$"


class Bench:
    def __init__(self, scratch: Path, clone: Path, base: str, runs: int) -> None:
        self.scratch, self.tree, self.base, self.runs = scratch, scratch / "xla", base, runs
        run(["git", "clone", "--quiet", "--shared", "--no-checkout", clone, self.tree], scratch)
        self.git("config", "gc.auto", "0")  # It would repack in the background, on a core that is being timed.
        sparse = run(["git", "sparse-checkout", "list"], clone, allow=(0, 128)).stdout.splitlines()
        if sparse:  # It may lack the files that it leaves out.
            self.git("config", "remote.origin.promisor", "true")
            self.git("sparse-checkout", "set", "--no-cone", *sparse)
        self.reset()

    def git(self, *args: str | Path, allow: tuple[int, ...] = (0,)) -> str:
        return run(["git", *args], self.tree, allow).stdout.strip()

    def reset(self) -> None:
        self.git("checkout", "--quiet", "--force", "-B", "benchmark", self.base)
        self.git("clean", "-fdxq")
        self.git("update-ref", "-d", "refs/stacks/benchmark")
        for state in ("xlapatch", "patches"):
            shutil.rmtree(self.tree / ".git" / state, ignore_errors=True)

    def write_series(self, name: str, tip: str) -> Path:
        folder = self.scratch / name
        files = [Path(line).name for line in self.git("format-patch", "-o", folder, f"{self.base}..{tip}").splitlines()]
        files = [file for file in files if (folder / file).stat().st_size]
        (folder / "series").write_text("".join(f"{file}\n" for file in files))
        entries = [{"name": f"p{number}", "file": file, "reason": "Benchmark."} for number, file in enumerate(files)]
        (folder / "manifest.yaml").write_text(
            json.dumps({"version": 1, "xla": {"base": self.base}, "patches": entries})
        )
        return folder

    def xlapatch(self, series: Path, *args: str) -> Command:
        return [*XLAPATCH, *args, "--manifest", series, "--xla", self.tree]

    def time(self, label: str, work: Callable[[], object], reset: Callable[[], object] | None = None) -> float:
        seconds = median_seconds(work, reset or self.reset, self.runs)
        print(f"  {label:<44}{seconds:7.2f} s", flush=True)
        return seconds

    def time_command(self, label: str, command: Command) -> float:
        return self.time(label, lambda: run(command, self.tree))


def bench_apply(bench: Bench, series: Path, tip: str) -> None:
    files = [series / name for name in (series / "series").read_text().split()]
    print(f"Apply {len(files)} patches ({bench.git('diff', '--shortstat', bench.base, tip)})")
    command = bench.xlapatch(series, "apply")
    ours = bench.time_command("xlapatch apply", command)
    bench.git("add", "--all", "--force", "--sparse")
    if bench.git("diff", "--cached", "--name-only", tip):
        raise SystemExit("xlapatch's result is not the tip's tree")

    peers = [bench.time_command("git am", ["git", "am", "--quiet", *files])]
    if shutil.which("quilt"):
        peers.append(bench.time_command("quilt push -a", ["env", f"QUILT_PATCHES={series}", "quilt", "push", "-aq"]))
    if shutil.which("stg"):
        bench.time_command("stg import", ["sh", "-c", 'stg init && stg import --series "$0"', series / "series"])
    for tool in ("quilt", "stg"):
        if not shutil.which(tool):
            print(f"  {tool} is not installed")
    bench.time_command("git apply (keeps no series)", ["git", "apply", "--whitespace=nowarn", *files])
    bench.reset()
    megabytes = peak_megabytes(command, bench.tree)
    print(f"  xlapatch: {ours / min(peers):.2f} of the faster of am and quilt, {megabytes:.0f} MB")


def bench_growth(bench: Bench, tip: str, size: int) -> None:
    """Made-up series over the real series' files. Each patch adds a line to three of them."""
    print("Growth with the length of the series")
    paths = bench.git("diff", "--name-only", "--diff-filter=M", bench.base, tip).splitlines()
    bench.reset()
    commits = []
    for number in range(10 * size):
        chosen = [paths[(3 * number + offset) % len(paths)] for offset in range(3)]
        for path in chosen:
            lines = (bench.tree / path).read_bytes().splitlines(keepends=True)
            lines.insert(number * 7 % max(len(lines), 1), b"// Line %d.\n" % number)
            (bench.tree / path).write_bytes(b"".join(lines))
        bench.git("commit", "--quiet", "-m", f"Patch {number}", "--", *chosen)
        commits.append(bench.git("rev-parse", "HEAD"))
    short, long = (
        bench.time_command(
            f"xlapatch apply, {count} patches",
            bench.xlapatch(bench.write_series(f"s{count}", commits[count - 1]), "apply"),
        )
        for count in (size, 10 * size)
    )
    print(f"  ten times the patches: {long / short:.1f} times the time")


def bench_status(bench: Bench, series: Path, tip: str, upstream: str) -> None:
    commits = bench.git("rev-list", "--reverse", f"{bench.base}..{tip}").split()
    command = bench.xlapatch(series, "status", "--json", "--upstream", upstream)
    cache = bench.scratch / "cache"
    ENVIRONMENT["XDG_CACHE_HOME"] = str(cache)

    def cherry_pick() -> None:
        for commit in commits:
            if run(["git", "cherry-pick", commit], bench.tree, allow=(0, 1)).returncode:
                bench.git("cherry-pick", "--abort")

    def status() -> str:
        return run(command, bench.tree, allow=(0, 1)).stdout

    def forget() -> None:
        shutil.rmtree(cache, ignore_errors=True)

    def after_older_upstream() -> None:
        forget()
        run(bench.xlapatch(series, "status", "--json", "--upstream", f"{upstream}~{_NEW_COMMITS}"), bench.tree, (0, 1))

    def after_an_edit() -> None:
        """Run on the series as it was, and then add a word to a line that its middle patch adds."""
        forget()
        edited.write_bytes(unedited)
        status()
        edit_patch(edited, _ADDED_STATEMENT, rb"\g<0>  // Edited.")

    def time_warm(label: str, prepare: Callable[[], None]) -> float:
        seconds, report = bench.time(label, status, prepare), status()
        forget()
        if report != status():
            raise SystemExit(f"{label}: the report is not that of a cold run")
        return seconds

    files = [series / name for name in (series / "series").read_text().split()]
    edited = next(path for path in files[len(files) // 2 :] if re.search(_ADDED_STATEMENT, path.read_bytes()))
    unedited = edited.read_bytes()
    print(f"Status against upstream {bench.git('rev-list', '--count', f'{bench.base}..{upstream}')} commits later")
    loop = bench.time(
        "git cherry-pick, skipping failures", cherry_pick, lambda: bench.git("checkout", "-qf", "--detach", upstream)
    )
    bench.reset()
    cold = bench.time("xlapatch status, cold", status, forget)
    bench.time("xlapatch status, repeated", status, lambda: None)
    newer = time_warm(f"xlapatch status, after {_NEW_COMMITS} more commits", after_older_upstream)
    changed = time_warm("xlapatch status, after an edit to a patch", after_an_edit)
    edited.write_bytes(unedited)
    forget()
    print(f"  cold: {cold / loop:.2f} of the loop, {peak_megabytes(command, bench.tree):.0f} MB")
    print(f"  after more commits: {newer / cold:.2f} of a cold run; after an edit: {changed / cold:.2f}")
    patches = json.loads(status())["patches"]
    named = collections.Counter(patch["verdict"] for patch in patches if patch["commit"])
    for verdict, count in collections.Counter(patch["verdict"] for patch in patches).most_common():
        print(f"  {count:3} {verdict}, {named[verdict]} with a commit named")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("range", metavar="BASE..TIP")
    parser.add_argument("--xla", type=Path, required=True, metavar="DIR")
    parser.add_argument("--upstream", metavar="REV", help="also time status against this revision")
    parser.add_argument("--runs", type=int, default=5, help="the median of this many is reported")
    parser.add_argument("--only", choices=["apply", "growth", "status"])
    args = parser.parse_args()
    compileall.compile_dir(Path(xlapatch.__file__).parent, quiet=1)  # As pip does when it installs a package.
    clone = args.xla.resolve()
    names = [*args.range.split("..", 1), args.upstream or "HEAD"]
    base, tip, upstream = (
        run(["git", "rev-parse", "--verify", "--end-of-options", name], clone).stdout.strip() for name in names
    )

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), clone, base, args.runs)
        series = bench.write_series("series", tip)
        if args.only in (None, "apply"):
            bench_apply(bench, series, tip)
        if args.only in (None, "growth"):
            bench_growth(bench, tip, len((series / "series").read_text().split()))
        if args.only in (None, "status") and args.upstream:
            bench_status(bench, series, tip, upstream)


if __name__ == "__main__":
    main()
