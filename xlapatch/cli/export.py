"""Write the series, as it applies to its base, as full-context patches that other tools take.

quilt  a `series` file and its patches, which strict `git apply` takes too
mbox   series.mbox, for `git am`
bazel  the same as quilt, and xla.bzl with the rule that lists the patches
"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from xlapatch.cli import options
from xlapatch.errors import BadInput

if TYPE_CHECKING:
    from collections.abc import Sequence

    from xlapatch.carry.verdicts import CarriedPatch

EXAMPLE = "xlapatch export --out ../xla-patches\n  xlapatch export --format bazel --out third_party/xla --check"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_manifest(parser)
    options.add_xla(parser)
    options.add_objects(parser)
    options.add_selection(parser)
    add = parser.add_argument
    add("--format", choices=["quilt", "mbox", "bazel"], default="quilt", help="default: quilt")
    add("--out", type=Path, required=True, metavar="DIR", help="an earlier export there is replaced")
    rules = ["http_archive", "tf_http_archive", "archive_override"]
    add("--rule", choices=rules, help="for bazel: the rule that fetches XLA (default: http_archive)")
    add("--package", metavar="LABEL", help="for bazel: where the patches will be (default: --out, in its workspace)")
    add("--check", action="store_true", help="write nothing, and exit 1 if the export in DIR is out of date")
    add("--accept-review", action="store_true", help="also export `review` and `partial` results")
    options.add_fetch(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from xlapatch.checkout.open import open_checkout
    from xlapatch.report import export
    from xlapatch.report.terminal import tell
    from xlapatch.series.apply import stops
    from xlapatch.series.export.bazel import ensure_package
    from xlapatch.series.export.formats import differences, write_export

    if (args.rule or args.package) and args.format != "bazel":
        raise BadInput("--rule and --package describe a Bazel rule", "Add --format bazel.")
    series = options.series(args)
    xla = series.manifest.xla
    with open_checkout(options.xla_folder(args, series.manifest), tell, may_fetch=args.fetch) as checkout:
        revisions = checkout.at_base(xla, options.objects(args, may_fetch=args.fetch))
        outcomes = series.carry(revisions)
    base = revisions.commit or xla.base
    files = {} if stops(outcomes, accept_review=args.accept_review) else _files(args, outcomes, xla.url, base)
    stale = sorted(differences(args.out, files)) if files and args.check else []
    if files and not args.check:
        write_export(series, args.out, files)
        if args.format == "bazel":
            ensure_package(args.out)
    result = export.Export(args.out, outcomes, list(files), stale, args.check)
    (export.show_json if args.json else export.show)(result)
    return 0 if files and not stale else 1


def _files(args: argparse.Namespace, outcomes: "Sequence[CarriedPatch]", url: str, base: str) -> dict[str, bytes]:
    from xlapatch.series.export.bazel import bazel_files, package_for
    from xlapatch.series.export.formats import mbox_files, quilt_files

    if args.format == "bazel":
        return bazel_files(outcomes, url, base, args.rule or "http_archive", package_for(args.out, args.package))
    return mbox_files(outcomes) if args.format == "mbox" else quilt_files(outcomes)
