"""Apply the series to an XLA checkout, all or nothing.

Only work tree files change. A series that was applied earlier is replaced, and your own edits are kept. If the
folder does not exist, XLA is cloned there at the series' base.
"""

import argparse
from pathlib import Path

from xlapatch.cli import options
from xlapatch.cli.report import apply as applied
from xlapatch.series.apply import apply
from xlapatch.series.jax_patches import ensure_jax, read_jax_patches

EXAMPLE = "xlapatch apply --xla ../xla --skip replicate-rng"
BRANCH = "xlapatch/series"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_manifest(parser)
    options.add_xla(parser)
    options.add_objects(parser)
    options.add_selection(parser)
    parser.add_argument("--jax", type=Path, metavar="DIR", help="put this JAX's own patches to XLA under the series")
    parser.add_argument("--dry-run", action="store_true", help="say what would happen, and change nothing")
    review_help = "also apply `review` and `partial` results; leave out a patch that upstream seems to have taken"
    parser.add_argument("--accept-review", action="store_true", help=review_help)
    parser.add_argument("--commit", action="store_true", help="make one commit a patch on a branch, and switch to it")
    parser.add_argument("--branch", metavar="NAME", help=f"implies --commit; default: {BRANCH}")
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    series = options.series(args)
    under = None
    if args.jax:
        ensure_jax(series.manifest, args.jax, dry_run=args.dry_run)
        under = read_jax_patches(args.jax)
    branch = args.branch
    if args.commit and not branch:
        branch = BRANCH
    request = options.request(args, series.manifest, may_fetch=not args.dry_run)
    application = apply(series, request, onto_branch=branch, under=under)
    applied.show_as(application, options.repeated(args), json=args.json, dry_run=args.dry_run)
    return 0
