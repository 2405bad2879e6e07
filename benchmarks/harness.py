"""Times commands, and measures their memory."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

Command = Sequence[str | Path]
ENVIRONMENT = {
    **os.environ,
    "GIT_CONFIG_GLOBAL": os.devnull,
    **{f"GIT_{role}_NAME": "benchmark" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "benchmark@invalid" for role in ("AUTHOR", "COMMITTER")},
}


def run(command: Command, folder: Path, allow: Collection[int] = (0,)) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, errors="replace")
    if done.returncode not in allow:
        raise SystemExit(f"{' '.join(map(str, command))[:200]} exited {done.returncode}:\n{done.stderr[-2000:]}")
    return done


def median_seconds(work: Callable[[], object], reset: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        reset()
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def peak_megabytes(command: Command, folder: Path) -> float:
    """The most resident memory that a command and its children held together, sampled from Linux's /proc."""
    process = subprocess.Popen(
        command, cwd=folder, env=ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    peak = 0
    while process.poll() is None:
        peak = max(peak, _resident_pages(process.pid))
        time.sleep(0.005)
    return peak * os.sysconf("SC_PAGE_SIZE") / 1e6


def _resident_pages(pid: int, parents_program: str = "") -> int:
    try:
        program = os.readlink(f"/proc/{pid}/exe")
        children = Path(f"/proc/{pid}/task").glob("*/children")
        below = [int(child) for listing in children for child in listing.read_text().split()]
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    except OSError:
        return 0
    if program == parents_program and "python" in program:
        return 0  # Between vfork and exec, a child reports its parent's memory as its own.
    return pages + sum(_resident_pages(child, program) for child in below)
