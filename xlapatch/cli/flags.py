"""Check the XLA flags in profiles, scripts, Dockerfiles, YAML and Python files against the series' base.

Nothing is built, and no file is executed. Flags that the series adds count.
It exits 1 on a flag that XLA would refuse or misread, or that upstream removes.
"""

import argparse

from xlapatch.checkout.open import open_checkout
from xlapatch.cli import options
from xlapatch.cli.report import flags as report
from xlapatch.errors import BadInput
from xlapatch.flags.audit import audit, flags_with
from xlapatch.flags.history import with_commits
from xlapatch.flags.sources import find_sources
from xlapatch.series.upstream import revisions_for

EXAMPLE = "xlapatch flags\n  xlapatch flags transformer --upstream main\n  xlapatch flags launch.sh ../models"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "profiles", nargs="*", metavar="PROFILE", help="names, files or folders; default: the manifest's"
    )
    options.add_manifest(parser)
    options.add_xla(parser)
    options.add_objects(parser)
    against = parser.add_mutually_exclusive_group()
    against.add_argument("--upstream", metavar="REV", help="also tell what this revision does to their flags")
    options.add_jax_ref(parser, against)
    parser.add_argument("--list", action="store_true", help="print every flag instead, with its type and default")
    options.add_fetch(parser)
    options.add_selection(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    series = options.series(args)
    manifest, objects = series.manifest, options.objects(args, may_fetch=args.fetch)
    profiles = find_sources(args.profiles, manifest)
    if not profiles and not args.list:
        raise BadInput("there is no profile to check", "Name a file, or list some under `profiles:` in the manifest.")
    with open_checkout(options.xla_folder(args, manifest), may_fetch=args.fetch) as checkout:
        base, target = checkout.at_base(manifest.xla, objects), options.target(args, args.upstream)
        upstream = revisions_for(target, manifest, checkout, objects) if args.upstream or args.jax_ref else None
        if args.list:
            report.show_list(flags_with(series, upstream or base), json=args.json)
            return 0
        result = with_commits(audit(series, profiles, base, upstream), base, manifest.xla.track)
    if args.json:
        report.show_json(result)
    else:
        report.show(result, in_brief={profile.name for profile in profiles if profile.is_found})
    return int(result.needs_attention)
