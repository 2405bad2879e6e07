"""Times `xlapatch check` on Alpa's series: cold, unchanged, and after an edit to each patch. Linux only.

python benchmarks/check.py --xla ../xla

The wheel and the headers are taken from your cache, so run `xlapatch check` once before.
"""

import argparse
import tempfile
from pathlib import Path

from harness import alpa_series, cache_of_downloads, edit_patch, measure

from xlapatch.manifest.load import load_manifest
from xlapatch.system.cache import cache_root
from xlapatch.system.processes import XLAPATCH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `xlapatch check`.")
    parser.add_argument("--xla", required=True, help="a checkout at the series' base")
    args, more = parser.parse_known_args()
    with tempfile.TemporaryDirectory(dir=cache_root()) as scratch:
        manifest, env = alpa_series(Path(scratch)), cache_of_downloads(Path(scratch, "cache"))
        check = [*XLAPATCH, "check", "--manifest", str(manifest), "--xla", args.xla, *more]
        measure("cold", [check], env)
        measure("unchanged", [check], env)
        for entry in load_manifest(manifest).patches:
            if entry.on and entry.file:
                edit_patch(manifest.parent / entry.file, b"// xlapatch:", b"// xlapatch, edited:")
                measure(f"after an edit to {entry.name}", [check], env)


if __name__ == "__main__":
    main()
