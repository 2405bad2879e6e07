"""Show what xlapatch keeps on the disk, or clear it.

All of it can be made again, although a full build takes hours. Builds prune
the cache as they go, so clearing it is needed only to get space back at once.
What a running command or program is using stays.
"""

import argparse
from collections.abc import Collection

from xlapatch.builds import disk
from xlapatch.cli import options
from xlapatch.cli.output.tables import Row, table
from xlapatch.cli.output.terminal import print_json, say, tidy_path
from xlapatch.errors import BadInput, did_you_mean
from xlapatch.system.cache import CacheFolder, cache_root

EXAMPLE = "xlapatch cache\n  xlapatch cache --clear bazel wheels"
_HOLDS = {
    "builds": f"wheels, plugins and logs of the last {CacheFolder.BUILDS.most} builds",
    "environments": f"each manifest's installed build, and the last {CacheFolder.ENVIRONMENTS.most} that were used",
    "wheels": f"the last {CacheFolder.WHEELS.most} TensorFlow wheels",
    "bazel": f"Bazel's disk cache, cut to --cache-limit ({disk.BAZEL_GIGABYTES} GB) by each build",
    "compilation": f"JAX's executables for the last {CacheFolder.COMPILATION.most} builds run",
    "clones": "the clones of nightly, bisect and --jax-ref",
    "results": "headers, compiled objects and the answers of status and check",
}


def configure(parser: argparse.ArgumentParser) -> None:
    help_text = f"delete these parts: {', '.join(disk.PARTS)}; or all"
    parser.add_argument("--clear", nargs="+", action="extend", default=[], metavar="PART", help=help_text)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    names = _parts_to_clear(args)
    before = sizes = disk.sizes()
    in_use = disk.clear(names)
    freed = None
    if names:
        sizes = disk.sizes()
        freed = before.total() - sizes.total()
    if args.json:
        parts = [
            {"name": name, "bytes": sizes[name], "holds": _HOLDS[name], "folders": [folder.path for folder in folders]}
            for name, folders in disk.PARTS.items()
        ]
        print_json({"folder": cache_root(), "bytes": sizes.total(), "freed": freed, "parts": parts, "in_use": in_use})
        return 0

    rows = [Row(name, _size(sizes[name]).rjust(8), [holds]) for name, holds in _HOLDS.items()]
    table(rows, Row("PART", "    SIZE", ["HOLDS"]))
    print()
    for entry in in_use:
        say(f"{tidy_path(entry)} is in use, and stays.", hang=2)
    left = f"{_size(sizes.total())} in {tidy_path(cache_root())}."
    if freed is None:
        say(f"{left} `xlapatch cache --clear PART` deletes a part.")
    else:
        say(f"Freed {_size(freed)}. That leaves {left}")
    return 0


def _parts_to_clear(args: argparse.Namespace) -> Collection[str]:
    names = options.names(args.clear)
    known = [*disk.PARTS, "all"]
    for name in names:
        if name not in known:
            raise BadInput(f"the cache has no part named '{name}'", did_you_mean(name, known))
    if "all" in names:
        return disk.PARTS
    return names


def _size(size: int) -> str:
    if size >= 1e9:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e6:,.0f} MB"
