"""Write the series, as full-context patches that other tools take.

quilt  a `series` file and its patches, which strict `git apply` takes too
mbox   series.mbox, for `git am --keep-cr --keep-non-patch`
bazel  the same as quilt, and xla.bzl with the rule that lists the patches
jax    one patch to JAX, which adds the patches to it and lists them in its rule for XLA
"""

import argparse
from pathlib import Path

from xlapatch.cli import options
from xlapatch.cli.report import export
from xlapatch.errors import BadInput
from xlapatch.project.export.bazel import RULES
from xlapatch.project.export.export import FORMATS, ExportRequest, export_series

EXAMPLE = "xlapatch export --out ../xla-patches\n  xlapatch export --format bazel --out third_party/xla --check"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_manifest(parser)
    options.add_xla(parser)
    options.add_objects(parser)
    options.add_selection(parser)
    add = parser.add_argument
    add("--format", choices=FORMATS, default="quilt", help="default: quilt")
    add("--out", type=Path, required=True, metavar="DIR", help="an earlier export there is replaced")
    add("--rule", choices=RULES, help="for bazel: the rule that fetches XLA (default: http_archive)")
    add("--package", metavar="LABEL", help="for bazel: where the patches will be (default: --out, in its workspace)")
    options.add_checksum(parser)
    add("--jax-ref", metavar="TAG", help="for jax: the revision to patch (default: HEAD of --jax, else jax.ref)")
    add("--jax", type=Path, metavar="DIR", help="for jax: the JAX clone; default: ../jax")
    add("--outer", type=Path, metavar="FILE", help="for jax: keep this patch's name, message and other changes to JAX")
    add("--check", action="store_true", help="write nothing, and exit 1 if the export in DIR is out of date")
    add("--accept-review", action="store_true", help="also export `review` and `partial` results")
    options.add_fetch(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    if (args.rule or args.package or args.checksum) and args.format != "bazel":
        raise BadInput("--rule, --package and --checksum describe a Bazel rule", "Add --format bazel.")
    if (args.jax_ref or args.jax or args.outer) and args.format != "jax":
        raise BadInput("--jax-ref, --jax and --outer describe a patch to JAX", "Add --format jax.")
    series = options.series(args)
    request = ExportRequest(
        xla=options.xla_folder(args, series.manifest),
        out=args.out,
        format=args.format,
        rule=args.rule or "http_archive",
        package=args.package,
        objects=options.objects(args, may_fetch=args.fetch),
        accept_review=args.accept_review,
        only_check=args.check,
        fetch=args.fetch,
        checksum=args.checksum,
        jax=options.target(args, None),
        outer=args.outer,
    )
    result = export_series(series, request)
    show = export.show_json if args.json else export.show
    show(result)
    return 0 if result.files and not result.stale else 1
