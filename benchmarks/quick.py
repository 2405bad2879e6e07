"""Times `xlapatch build --quick` on Alpa's series: cold, and from an edit of one pass to a test's result. Linux only.

python benchmarks/quick.py --xla ../xla

The wheel and the headers are taken from your cache, so run a quick build once before. Your checkout is only read.
"""

import argparse
import tempfile
from pathlib import Path

from harness import alpa_series, cache_of_downloads, measure, run

from xlapatch.builds.quick.wheel_choice import own_checkout
from xlapatch.builds.toolchain import recipes, wheel
from xlapatch.builds.toolchain.compiler import Compiler
from xlapatch.builds.toolchain.headers import recipe_for
from xlapatch.builds.toolchain.views import View
from xlapatch.manifest.load import load_manifest
from xlapatch.system.cache import cache_root
from xlapatch.system.processes import XLAPATCH

PASSES = {
    "xla/hlo/transforms/collectives/all_reduce_combiner.cc": "AllReduceCombiner::RunImpl(",
    "xla/service/sharding_propagation.cc": "ShardingPropagation::RunImpl(",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `xlapatch build`.")
    parser.add_argument("--xla", type=Path, required=True, help="a clone that has the series' base")
    args, more = parser.parse_known_args()
    with tempfile.TemporaryDirectory(dir=cache_root()) as name:
        scratch = Path(name)
        manifest = load_manifest(alpa_series(scratch))
        xla = scratch / "xla"
        run(["cp", "-a", own_checkout(args.xla.resolve(), manifest.xla.url, manifest.xla.base), xla], scratch)
        place = ["--manifest", str(manifest.path), "--xla", str(xla)]
        build = [*XLAPATCH, "build", "--quick", "--no-jax", "--install", *place, *more]
        test = [*XLAPATCH, "test", *place, "-k", "mlp-2d-shardy"]
        environment = cache_of_downloads(scratch / "cache")
        measure("cold, for CPUs", [build], environment)
        measure("unchanged", [build], environment)
        for path, function in PASSES.items():
            measure(f"clang alone on {Path(path).name}", [_clang_alone(xla, path, manifest.check.wheel)], environment)
            for which in ("first", "next"):
                _add_line(xla / path, function)
                measure(f"  its {which} edit, to the result of one case", [build, test], environment)


def _clang_alone(xla: Path, path: str, spec: str | None) -> list[str]:
    found = wheel.obtain(wheel.locate(spec or "", Path()))
    recipe, _ = recipe_for([path], View(xla, xla), found, recipes.ToolchainOptions(), Compiler([]))
    words = [word.replace(recipes.ROOT, str(xla)) for word in recipe.for_source(b"").command]
    return [*words, "-c", str(xla / path), "-o", "/dev/null"]


def _add_line(file: Path, function: str) -> None:
    text = file.read_text()
    body = text.index("{\n", text.index(function)) + 2
    file.write_text(f'{text[:body]}  VLOG(1) << "edited";\n{text[body:]}')


if __name__ == "__main__":
    main()
