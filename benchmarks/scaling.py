"""Shows how time grows with the size of a patch, and how much memory the largest patches need.

    python benchmarks/scaling.py [PART-OF-A-NAME]

Each shape of input is run at one size and at ten times that. The time is the least CPU time of three runs, with git's,
less that of the same command on the smallest input, so that start-up does not hide the growth. It exits 1 if ten times
the input costs more than fifteen times the time, or if a patch within the limits needs more than 1 GB. It needs no
clone of XLA.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness import ENVIRONMENT, run

from xlapatch.system import limits
from xlapatch.system.processes import XLAPATCH

MOST_GROWTH = 15
MOST_BYTES = 10**9
RUNS = 3
LEAST_SECONDS = 0.05  # A shorter time is noise.
FUNCTIONS = 200
HEADER = b"--- a/xla/a.cc\n+++ b/xla/a.cc\n"
Files = Mapping[str, bytes]


class Case(NamedTuple):
    """The files at the base, what the patch makes of them or else the patches themselves, and what upstream does."""

    base: Files
    patch: Files | list[bytes]
    upstream: Files


def functions(count: int, ours: int = 0, theirs: int = 0, gap: bytes = b"") -> Files:
    text = b"int F%d(int a) {\n  int b = a + %d;\n  Use%d(b);\n  More(a);\n  Other(a);\n  Last(a, %d);\n}\n\n%s"
    return {"xla/a.cc": b"".join(text % (n, ours, n, theirs, gap) for n in range(count))}


def hunks(count: int) -> Case:
    return Case(functions(count), functions(count, ours=1), functions(count, theirs=1))


def hunks_in_one_function(count: int) -> Case:
    def version(ours: int, theirs: int) -> Files:
        step = b"  Set%d(x%d, v%d);\n  Use%d();\n  More%d();\n  Last%d(%d);\n  Done%d();\n  Next%d();\n"
        steps = (step % (n, n, n + ours * count, n, n, n, theirs, n, n) for n in range(count))
        return {"xla/a.cc": b"void F() {\n" + b"".join(steps) + b"}\n"}

    return Case(version(0, 0), version(1, 0), version(0, 1))


def edit_of(function: int) -> bytes:
    hunk = b"@@ -%d,3 +%d,3 @@\n int F%d(int a) {\n-  int b = a + 0;\n+  int b = a + 1;\n   Use%d(b);\n"
    return hunk % (8 * function + 1, 8 * function + 1, function, function)


def shifted_hunks(count: int) -> Case:
    """Each hunk is one line further from its stated place than the one before it."""
    patch = HEADER + b"".join(map(edit_of, range(count)))
    return Case(functions(count, gap=b"\n"), [patch], functions(count, theirs=1, gap=b"\n"))


def long_line(unit: bytes) -> Callable[[int], Case]:
    def case(count: int) -> Case:
        line = b'const char* k = R"(' + unit * count + b'\n)";\n'
        return Case({"xla/a.cc": line}, {"xla/a.cc": b"static " + line}, {"xla/a.cc": line.replace(b" k ", b" kk ")})

    return case


def files(count: int) -> Case:
    def version(ours: int, theirs: int) -> Files:
        return {f"xla/d{n % 50}/f{n}.cc": b"// %d\n" % n + functions(1, ours, theirs)["xla/a.cc"] for n in range(count)}

    return Case(version(0, 0), version(1, 0), version(0, 1))


def mail(number: int, diff: bytes) -> bytes:
    return b"From 1 Mon Sep 17 00:00:00 2001\nSubject: [PATCH] Step %d\n\n---\n%s-- \n2.39.5\n\n" % (number, diff)


def mails_that_make_files(count: int) -> Case:
    made = b"--- /dev/null\n+++ b/xla/n%d.cc\n@@ -0,0 +1 @@\n+int n%d;\n"
    return Case(functions(1), [b"".join(mail(n, made % (n, n)) for n in range(count))], functions(1, theirs=1))


def patches_of_one_file(count: int) -> Case:
    """Each patch changes another function of a source whose size stays the same."""
    patches = [mail(n, HEADER + edit_of(n)) for n in range(count)]
    return Case(functions(FUNCTIONS), patches, functions(FUNCTIONS, theirs=1))


def mails_of_one_file(count: int) -> Case:
    patches = [b"".join(mail(n, HEADER + edit_of(n)) for n in range(count))]
    return Case(functions(30 * FUNCTIONS), patches, functions(30 * FUNCTIONS, theirs=1))


SHAPES: dict[str, tuple[Callable[[int], Case], int]] = {
    "hunks in one file": (hunks, 1000),
    "hunks in one function": (hunks_in_one_function, 300),
    "hunks away from their lines": (shifted_hunks, 1000),
    "a line of escaped quotes": (long_line(b'\\"'), 50_000),
    "a line of words": (long_line(b"word, "), 50_000),
    "a line of spaces": (long_line(b" "), 200_000),
    "files in one patch": (files, 300),
    "mails that each make a file": (mails_that_make_files, 1500),
    "mails that change one file": (mails_of_one_file, 3 * FUNCTIONS),
    "patches that change one file": (patches_of_one_file, FUNCTIONS // 10),
}


def largest_patches() -> Iterator[tuple[str, Callable[[], Case]]]:
    base, count = functions(1), limits.PATCH_LINES - 10
    width = limits.PATCH_BYTES // limits.PATCH_LINES - len("+;\n")

    def new_file(data: Callable[[], bytes]) -> Callable[[], Case]:
        return lambda: Case(base, {"xla/new.cc": data()}, functions(1, theirs=1))

    yield "the most lines and bytes", new_file(lambda: b"".join(b"%0*d;\n" % (width, n) for n in range(count)))
    yield "the longest line", new_file(lambda: b"word, " * ((limits.PATCH_BYTES - 1000) // 6) + b"\n")
    yield "the largest binary file", new_file(lambda: bytes(limits.BINARY_FILE_BYTES))
    yield "the most hunks", lambda: hunks(limits.PATCH_HUNKS)


def commit(clone: Path, content: Files) -> str:
    for name, data in content.items():
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        (clone / name).write_bytes(data)
    run(["git", "add", "--all"], clone)
    run(["git", "commit", "--quiet", "--allow-empty", "--message", "Step"], clone)
    return run(["git", "rev-parse", "HEAD"], clone).stdout.strip()


def prepare(case: Case, folder: Path) -> None:
    clone = folder / "xla"
    run(["git", "init", "--object-format=sha1", "--quiet", "--initial-branch", "main", clone], folder)
    base = commit(clone, case.base)
    commit(clone, case.upstream)
    run(["git", "checkout", "--quiet", "--detach", base], clone)
    if isinstance(case.patch, list):
        for number, patch in enumerate(case.patch):
            (folder / f"p{number}.patch").write_bytes(patch)
    else:
        run(["git", "diff", "--binary", "-U1", f"--output={folder}/p0.patch", base, commit(clone, case.patch)], clone)
        run(["git", "checkout", "--quiet", "--detach", base], clone)
    count = len(case.patch) if isinstance(case.patch, list) else 1
    entries = [{"name": f"p{number}", "file": f"p{number}.patch", "reason": "Benchmark."} for number in range(count)]
    (folder / "manifest.yaml").write_text(json.dumps({"version": 1, "xla": {"base": base}, "patches": entries}))


def measure(make: Callable[[], Case]) -> dict[str, tuple[float, int]]:
    """Return the CPU seconds and the peak bytes of the largest process, for `status` and for `apply`."""
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        # A child's peak starts at its parent's, so the input is made in a process of its own.
        if not (maker := os.fork()):
            prepare(make(), Path(scratch))
            os._exit(0)
        if os.waitpid(maker, 0)[1]:
            raise SystemExit("the input could not be made")
        for command, *options in (("status", "--upstream", "main", "--no-cache"), ("apply",)):
            environment = {**ENVIRONMENT, "XDG_CACHE_HOME": f"{scratch}/cache"}
            words = [*XLAPATCH, command, *options, "--xla", "xla"]
            process = subprocess.Popen(words, cwd=scratch, env=environment, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode not in ((0, 1) if command == "status" else (0,)):
                raise SystemExit(f"{command} exited {process.returncode}")
            results[command] = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
    return results


def least_seconds(make: Callable[[], Case]) -> dict[str, float]:
    runs = [measure(make) for _ in range(RUNS)]
    return {command: min(results[command][0] for results in runs) for command in runs[0]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="?", default="", metavar="PART-OF-A-NAME")
    only, holds = parser.parse_args().only, True
    for name, (shape, size) in SHAPES.items():
        if only in name:
            floor, small, large = (least_seconds(partial(shape, count)) for count in (1, size, 10 * size))
            for command in floor:
                once, tenfold = (max(cost[command] - floor[command], LEAST_SECONDS) for cost in (small, large))
                holds &= tenfold <= MOST_GROWTH * once
                print(
                    f"{name:30} {command:6} {size:7,}: {once:5.2f} s, tenfold: {tenfold:6.2f} s, x{tenfold / once:.1f}"
                )
    for name, make in largest_patches():
        if only in name:
            for command, (seconds, peak) in measure(make).items():
                holds &= peak <= MOST_BYTES
                print(f"{name:30} {command:6} {peak / 1e6:5.0f} MB, {seconds:.1f} s")
    return int(not holds)


if __name__ == "__main__":
    raise SystemExit(main())
