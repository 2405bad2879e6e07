"""Times `xlapatch check` on Alpa's series: cold, unchanged, and after an edit to each patch. Linux only.

python benchmarks/check.py --xla ../xla --wheel tf_nightly-2.22.0.dev20260615-*.whl --include LLVM --include RIEGELI
"""

import argparse
import contextlib
import os
import subprocess
import tempfile
import time
from pathlib import Path

from xlapatch.manifest.load import load_manifest
from xlapatch.processes import XLAPATCH


def resident_bytes(pid: int) -> int:
    """Of a process and all below it."""
    with contextlib.suppress(OSError):
        children = [
            int(child) for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
        ]
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return own + sum(map(resident_bytes, children))
    return 0


def measure(label: str, command: list[str], env: dict[str, str]) -> None:
    started, peak = time.monotonic(), 0
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, resident_bytes(process.pid))
            time.sleep(0.1)
    print(f"{label:40} {time.monotonic() - started:6.1f} s {peak / 1e9:5.2f} GB  exit {process.returncode}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `xlapatch check`.")
    parser.add_argument("--xla", required=True, help="a checkout at the series' base")
    args, more = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        manifest, env = Path(scratch, "manifest.yaml"), {**os.environ, "XDG_CACHE_HOME": scratch}
        subprocess.run([*XLAPATCH, "init", "--alpa", "--manifest", manifest], check=True, stdout=subprocess.DEVNULL)
        check = [*XLAPATCH, "check", "--manifest", str(manifest), "--xla", args.xla, *more]
        measure("getting the wheel, and one small file", [*check, "--only", "randomize-file-names"], env)
        measure("cold", check, env)
        measure("unchanged", check, env)
        for entry in load_manifest(manifest).patches:
            if entry.on and entry.file:
                patch = manifest.parent / entry.file
                patch.write_bytes(patch.read_bytes().replace(b"// xlapatch:", b"// xlapatch, edited:"))
                measure(f"after an edit to {entry.name}", check, env)


if __name__ == "__main__":
    main()
