"""Show what xlapatch keeps on the disk, or clear it.

All of it can be made again, although a full build takes hours. Builds prune
the cache as they go, so clearing it is needed only to get space back at once.
What a running command or program is using stays.
"""

import argparse

from xlapatch.builds import disk
from xlapatch.cli import options
from xlapatch.cli.report import cache as report
from xlapatch.errors import BadInput, did_you_mean

EXAMPLE = "xlapatch cache\n  xlapatch cache --clear bazel wheels"
_ALL = "all"


def configure(parser: argparse.ArgumentParser) -> None:
    help_text = f"delete these parts: {', '.join(disk.PARTS)}; or {_ALL}"
    parser.add_argument("--clear", nargs="+", action="extend", default=[], metavar="PART", help=help_text)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    names, known = options.names(args.clear), [*disk.PARTS, _ALL]
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known, f"Use one of: {', '.join(known)}.")
            raise BadInput(f"the cache has no part named '{name}'", hint)
    before = disk.usage()
    in_use = disk.clear(disk.PARTS if _ALL in names else names)
    after = disk.usage() if names else before
    freed = sum(part.bytes for part in before) - sum(part.bytes for part in after) if names else None
    if args.json:
        report.show_json(after, freed, in_use)
    else:
        report.show(after, freed, in_use)
    return 0
