"""Move the series to a new base: rewrite the patch files and the manifest, all or nothing.

The checkout is not touched. Patches that upstream took are retired. A conflict is written, with markers, under
.xlapatch-rebase/ beside the manifest; edit it there, then run `xlapatch rebase --continue`.
"""

import argparse

from xlapatch.cli import options
from xlapatch.flags.audit import drift_lines
from xlapatch.manifest.schema import sibling
from xlapatch.report import rebase as rebased
from xlapatch.report.progress import meter
from xlapatch.report.terminal import print_json, say, tell
from xlapatch.series.rebase.move import rebase
from xlapatch.series.rebase.session import RebaseRequest, abort, open_session

EXAMPLE = "xlapatch rebase --jax-ref jax-v0.11.0 --fetch\n  xlapatch rebase --continue"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_manifest(parser)
    options.add_xla(parser)
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--onto", metavar="REV", help="the new base")
    options.add_jax_ref(parser, action)
    action.add_argument("--continue", dest="resume", action="store_true", help="go on with the files as you left them")
    action.add_argument("--skip", action="store_true", help="disable the patch that it stopped at, and go on")
    action.add_argument("--abort", action="store_true", help="forget the rebase and its scratch folder")
    parser.add_argument("--accept-review", action="store_true", help="take every `review` and `partial` result")
    options.add_names(parser, "--accept", "take the `review` or `partial` results of these patches")
    options.add_names(parser, "--edit", "stop at these patches, as at a conflict, so that you can correct them")
    parser.add_argument("--dry-run", action="store_true", help="say what would happen, and change nothing")
    options.add_fetch(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    path = options.manifest_path(args)
    if args.abort:
        abort(path.parent, tell, dry_run=args.dry_run)
        if args.json:
            print_json({"aborted": True})
        else:
            say("Aborted. The manifest and patches are as they were.")
        return 0
    request = RebaseRequest(
        target=options.target(args, args.onto),
        xla=args.xla,
        default_xla=options.given_xla(args) or sibling(path, "xla"),
        resume=args.resume,
        skip=args.skip,
        accept_all=args.accept_review,
        accepted=options.names(args.accept),
        to_edit=options.names(args.edit),
        fetch=args.fetch,
    )
    with (
        open_session(path, request, tell) as (series, revisions, session),
        meter("Rebasing", len(series.manifest.patches)) as progress,
    ):
        result = rebase(series, revisions, session, progress, dry_run=args.dry_run)
    flags = drift_lines(series, revisions)
    if args.json:
        rebased.show_json(result, flags, dry_run=args.dry_run)
    else:
        rebased.show(result, flags, options.repeated(args), dry_run=args.dry_run)
        if result.finished and series.manifest.jax.ref and not session.jax_ref and result.onto != result.old_base:
            tell(f"jax.ref still says {series.manifest.jax.ref}. Set it to a JAX revision that suits the new base.")
    return 0 if result.finished else 1
