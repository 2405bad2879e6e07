"""Show what xlapatch keeps on the disk, or clear it.

All of it can be made again, although a full build takes hours. Builds prune
the cache as they go, so clearing it is needed only to get space back at once.
What a running command or program is using stays.
"""

import argparse

from xlapatch.builds import disk
from xlapatch.cli import options
from xlapatch.cli.output.tables import Row, table
from xlapatch.cli.output.terminal import print_json, say, tidy_path
from xlapatch.errors import BadInput, did_you_mean
from xlapatch.system.cache import cache_root

EXAMPLE = "xlapatch cache\n  xlapatch cache --clear bazel wheels"


def configure(parser: argparse.ArgumentParser) -> None:
    help_text = f"delete these parts: {', '.join(disk.PARTS)}; or all"
    parser.add_argument("--clear", nargs="+", action="extend", default=[], metavar="PART", help=help_text)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    names = _parts_to_clear(args)
    parts = disk.usage()
    total = sum(part.bytes for part in parts)
    in_use = disk.clear(names)
    freed = None
    if names:
        parts = disk.usage()
        freed = total - sum(part.bytes for part in parts)
        total -= freed
    if args.json:
        sizes = {"folder": str(cache_root()), "bytes": total, "freed": freed}
        print_json({**sizes, "parts": parts, "in_use": list(map(str, in_use))})
        return 0

    rows = [Row(part.name, _size(part.bytes).rjust(8), [part.holds]) for part in parts]
    table(rows, Row("PART", "    SIZE", ["HOLDS"]))
    print()
    for entry in in_use:
        say(f"{tidy_path(entry)} is in use, and stays.", hang=2)
    left = f"{_size(total)} in {tidy_path(cache_root())}."
    if freed is None:
        say(f"{left} `xlapatch cache --clear PART` deletes a part.")
    else:
        say(f"Freed {_size(freed)}. That leaves {left}")
    return 0


def _parts_to_clear(args: argparse.Namespace) -> tuple[str, ...]:
    names = options.names(args.clear)
    known = [*disk.PARTS, "all"]
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known, f"Use one of: {', '.join(known)}.")
            raise BadInput(f"the cache has no part named '{name}'", hint)
    if "all" in names:
        return tuple(disk.PARTS)
    return names


def _size(size: int) -> str:
    if size >= 1e9:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e6:,.0f} MB"
