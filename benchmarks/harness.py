"""Times commands, and measures their memory."""

import os
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from xlapatch.system.cache import cache_root
from xlapatch.system.processes import XLAPATCH

Command = Sequence[str | Path]
_DOWNLOADS = ("check/wheels", "check/headers", "packages")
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


def alpa_series(folder: Path) -> Path:
    """Write a copy of the shipped series into `folder`, and return its manifest."""
    run([*XLAPATCH, "init", "--alpa", "--manifest", folder / "manifest.yaml"], folder)
    return folder / "manifest.yaml"


def cache_of_downloads(folder: Path) -> dict[str, str]:
    """An environment whose cache has the user's downloads, and nothing that was compiled or worked out."""
    for name in _DOWNLOADS:
        if (cache_root() / name).is_dir():
            (folder / "xlapatch" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "xlapatch" / name).symlink_to(cache_root() / name)
    return {**os.environ, "XDG_CACHE_HOME": str(folder)}


def edit_patch(path: Path, pattern: bytes, replacement: bytes) -> None:
    """Edit the first match in a patch file, and take out its `index` lines, whose hashes would no longer be true."""
    text, count = re.subn(pattern, replacement, re.sub(rb"(?m)^index .*\n", b"", path.read_bytes()), count=1)
    if not count:
        raise SystemExit(f"{path} has nothing to edit")
    path.write_bytes(text)


def measure(label: str, commands: Sequence[Command], environment: Mapping[str, str]) -> None:
    """Run `commands` one after the other, and print their time, their peak memory and their exit statuses."""
    started = time.monotonic()
    runs = [_watch(command, Path.cwd(), environment, 0.1) for command in commands]
    peak, statuses = max(megabytes for megabytes, _ in runs), ", ".join(str(status) for _, status in runs)
    print(f"{label:46} {time.monotonic() - started:6.1f} s {peak / 1e3:5.2f} GB  exit {statuses}", flush=True)


def peak_megabytes(command: Command, folder: Path) -> float:
    return _watch(command, folder, ENVIRONMENT, 0.02)[0]


def _watch(command: Command, folder: Path, environment: Mapping[str, str], interval: float) -> tuple[float, int]:
    """The most megabytes that a command and its children held together, sampled from /proc; and its exit status."""
    quiet = subprocess.DEVNULL
    process, peak = subprocess.Popen(command, cwd=folder, env=environment, stdout=quiet, stderr=quiet), 0
    while process.poll() is None:
        peak = max(peak, _kibibytes(process.pid))
        time.sleep(interval)
    return peak * 1024 / 1e6, process.returncode


def _kibibytes(pid: int, parents_layout: Sequence[str] = ()) -> int:
    """Add up the proportional set sizes of a process and those below it, so that a shared page counts once."""
    try:
        # Between vfork and exec, a child has the very memory of its parent, and so the same sizes to the page.
        layout = Path(f"/proc/{pid}/statm").read_text().split()
        children = Path(f"/proc/{pid}/task").glob("*/children")
        below = [int(child) for listing in children for child in listing.read_text().split()]
        own = re.search(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)
    except OSError:
        return 0
    if not own or layout == parents_layout:
        return 0
    return int(own[1]) + sum(_kibibytes(child, layout) for child in below)
