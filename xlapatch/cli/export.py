"""Write the series, as full-context patches that other tools take.

quilt  a `series` file and its patches, which strict `git apply` takes too
mbox   series.mbox, for `git am --keep-cr --keep-non-patch`
bazel  the same as quilt, and xla.bzl with the rule that lists the patches
jax    one patch to JAX, which adds the patches to it and lists them in its rule for XLA
"""

import argparse
import shlex
from dataclasses import replace
from pathlib import Path

from xlapatch.cli import apply, options
from xlapatch.cli.output.terminal import count, print_json, say
from xlapatch.errors import BadInput
from xlapatch.project.export import FORMATS, MBOX_FILE, RULES, SNIPPET_FILE, Export, ExportOptions, export_series

EXAMPLE = "xlapatch export --out ../xla-patches\n  xlapatch export --format bazel --out third_party/xla --check"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="an earlier export there is replaced")
    add("--format", choices=FORMATS, default="quilt", help="default: quilt")
    add("--check", action="store_true", help="write nothing, and exit 1 if the export in DIR is out of date")
    add("--accept-review", action="store_true", help="also export `review` and `partial` results")
    options.add_fetch(parser)

    bazel = parser.add_argument_group("for --format bazel")
    bazel.add_argument("--rule", choices=RULES, help="the rule that fetches XLA (default: http_archive)")
    bazel.add_argument(
        "--package", metavar="LABEL", help="where the patches will be (default: --out, in its workspace)"
    )
    options.add_checksum(bazel)

    add = parser.add_argument_group("for --format jax").add_argument
    add("--jax-ref", metavar="TAG", help="the revision to patch (default: HEAD of --jax, else jax.ref)")
    add("--jax", type=Path, metavar="DIR", help="the JAX clone; default: ../jax")
    add("--outer", type=Path, metavar="FILE", help="keep this patch's name, message and other changes to JAX")

    options.add_selection(parser)
    options.add_places(parser, objects=True)
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    if (args.rule or args.package or args.checksum) and args.format != "bazel":
        raise BadInput("--rule, --package and --checksum describe a Bazel rule", "Add --format bazel.")
    if (args.jax_ref or args.jax or args.outer) and args.format != "jax":
        raise BadInput("--jax-ref, --jax and --outer describe a patch to JAX", "Add --format jax.")
    series = options.series(args)
    request = replace(options.request(args, series.manifest, may_fetch=args.fetch), dry_run=args.check)
    rule, jax = args.rule or "http_archive", options.target(args, None)
    asked = ExportOptions(args.out, args.format, rule, args.package, args.checksum, jax, args.outer)
    export = export_series(series, request, asked)
    if args.json:
        files = {"out": str(args.out), "written": [] if args.check else list(export.files), "stale": export.stale}
        print_json({**files, "patches": apply.patches_json(export.outcomes), "notes": export.notes})
    else:
        _show(export, args.out, only_checked=args.check)
    return int(bool(export.stale) or not export.files)


def _show(export: Export, out: Path, *, only_checked: bool) -> None:
    apply.show_patches(export.outcomes)
    print()
    for note in export.notes:
        say(note, hang=2, style="yellow")
    patches = count(sum(bool(outcome.change) for outcome in export.outcomes), "patch")
    if not export.files:
        apply.show_refusal(export.outcomes)
    elif export.stale:
        say(f"The export in {out} is out of date: {', '.join(export.stale)}. Export again, without --check.")
    elif only_checked:
        say(f"The export in {out} is up to date, with {patches}.")
    else:
        place = out.joinpath(*export.files) if len(export.files) == 1 else out
        say(f"Exported {patches} to {place}.")
        if MBOX_FILE in export.files:
            say("Apply it with these options, or git drops carriage returns and a subject's [tags]:")
            say(shlex.join(["git", "am", "--keep-cr", "--keep-non-patch", str(place.absolute())]), indent=2)
        if SNIPPET_FILE in export.files:
            say(f"The rule that lists them is in {out / SNIPPET_FILE}.")
