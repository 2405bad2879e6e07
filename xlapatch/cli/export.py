"""Write the series, as it applies to its base, as full-context patches that other tools take.

The quilt format is a `series` file and one patch for each entry that is on. Strict `git apply` takes them too.
"""

import argparse
from pathlib import Path

from xlapatch.cli import options

EXAMPLE = "xlapatch export --format quilt --out ../xla-patches"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_manifest(parser)
    options.add_xla(parser)
    options.add_objects(parser)
    options.add_selection(parser)
    parser.add_argument("--format", choices=["quilt"], default="quilt", help="default: quilt")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="an earlier export there is replaced")
    parser.add_argument("--accept-review", action="store_true", help="also export `review` and `partial` results")
    options.add_fetch(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from xlapatch.checkout.place import open_checkout
    from xlapatch.report import applied
    from xlapatch.report.output import count, print_json, say, tell
    from xlapatch.series.apply import stops
    from xlapatch.series.export import quilt_files, write_export

    series = options.series(args)
    with open_checkout(options.xla_folder(args, series.manifest), tell, may_fetch=args.fetch) as checkout:
        outcomes = series.carry(checkout.at_base(series.manifest.xla, options.objects(args, may_fetch=args.fetch)))
    files = {} if stops(outcomes, accept_review=args.accept_review) else quilt_files(outcomes)
    if files:
        write_export(series, args.out, files)
    if args.json:
        print_json({"out": str(args.out), "written": list(files), "patches": applied.patches_json(outcomes)})
    else:
        applied.show_patches(outcomes)
        print()
        if files:
            say(f"Exported {count(len(files) - 1, 'patch')} to {args.out}.")
        else:
            applied.show_refusal(outcomes)
    return 0 if files else 1
