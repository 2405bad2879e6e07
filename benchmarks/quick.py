"""Times `xlapatch build --quick` on Alpa's series: cold, and from an edit of one pass to a test's result. Linux only.

python benchmarks/quick.py --xla ../xla --jax ../jax

The wheel and the headers are taken from your cache, so run a quick build with `--backend cuda` once before.
"""

import argparse
import tempfile
from pathlib import Path

from harness import alpa_series, cache_of_downloads, edit_patch, measure

from xlapatch.system.cache import cache_root
from xlapatch.system.processes import XLAPATCH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `xlapatch build`.")
    parser.add_argument("--xla", required=True, help="a checkout at the series' base")
    args, more = parser.parse_known_args()
    with tempfile.TemporaryDirectory(dir=cache_root()) as scratch:
        manifest = alpa_series(Path(scratch))
        place = ["--manifest", str(manifest), "--xla", args.xla]
        build = [*XLAPATCH, "build", "--quick", "--install", *place, *more]
        measure("cold, with the GPU compiler", [[*build, "--backend=cuda"]], cache_of_downloads(Path(scratch, "cuda")))
        environment = cache_of_downloads(Path(scratch, "cpu"))
        measure("cold, for CPUs", [build], environment)
        measure("unchanged", [build], environment)
        test = [*XLAPATCH, "test", *place, "-k", "mlp-2d-shardy"]
        for name in ("disable-dot-merger", "disable-windowed-dot"):
            edit_patch(manifest.parent / f"patches/{name}.patch", rb"\+  return", b'+  VLOG(1) << "edited"; return')
            measure(f"an edit of {name}, and a test", [build, test], environment)


if __name__ == "__main__":
    main()
