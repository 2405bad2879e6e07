"""Move the series to a new base: rewrite the patch files and the manifest, all or nothing.

The checkout is not touched. Patches that upstream took are retired. A conflict is written, with markers, under
.xlapatch-rebase/ beside the manifest; edit it there, then run `xlapatch rebase --continue`.
"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from xlapatch.cli import options
from xlapatch.errors import BadInput, Refused

if TYPE_CHECKING:
    from xlapatch.carry.revisions import Revisions
    from xlapatch.series.load import Series
    from xlapatch.series.rebase.session import Session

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
    from xlapatch.flags.audit import drift_lines
    from xlapatch.report import rebase as rebased
    from xlapatch.report.progress import meter
    from xlapatch.report.terminal import print_json, say, tell
    from xlapatch.series.load import load_series
    from xlapatch.series.rebase import session as scratch
    from xlapatch.series.rebase.move import rebase
    from xlapatch.system.lock import locked

    path = options.manifest_path(args)
    with locked(path.parent, tell):
        if args.abort:
            if not (path.parent / scratch.FOLDER).is_dir():
                raise _no_rebase()
            if not args.dry_run:
                scratch.discard(path.parent)
            print_json({"aborted": True}) if args.json else say("Aborted. The manifest and patches are as they were.")
            return 0
        series = load_series(path)
        session, revisions = _session(args, series, scratch.load_session(path.parent))
        with meter("Rebasing", len(series.manifest.patches)) as progress:
            result = rebase(series, revisions, session, progress, dry_run=args.dry_run)
    flags = drift_lines(series, revisions)
    if args.json:
        rebased.show_json(result, flags, dry_run=args.dry_run)
    else:
        rebased.show(result, flags, options.repeated(args), dry_run=args.dry_run)
        if result.finished and series.manifest.jax.ref and not session.jax_ref and result.onto != result.old_base:
            tell(f"jax.ref still says {series.manifest.jax.ref}. Set it to a JAX revision that suits the new base.")
    return 0 if result.finished else 1


def _no_rebase() -> BadInput:
    return BadInput("no rebase is under way", "Start one with `xlapatch rebase --onto REV`.")


def _session(args: argparse.Namespace, series: "Series", earlier: "Session | None") -> tuple["Session", "Revisions"]:
    from dataclasses import replace

    from xlapatch.checkout.open import identify
    from xlapatch.manifest.selection import check_names
    from xlapatch.series.rebase.session import FOLDER, Session, check_unchanged, digest_of
    from xlapatch.series.upstream import revisions_for

    manifest, accepted, to_edit = series.manifest, options.names(args.accept), options.names(args.edit)
    check_names(manifest, (*accepted, *to_edit))
    if args.resume or args.skip:
        if not earlier:
            raise _no_rebase()
        check_unchanged(earlier, series)
        if args.skip and not earlier.stopped_at:
            raise BadInput("the rebase has not stopped at a patch", "To stop at one, use `--continue --edit NAME`.")
    elif earlier:
        hint = "Finish it with `xlapatch rebase --continue`, or drop it with `xlapatch rebase --abort`."
        raise Refused(f"a rebase onto {earlier.onto[:10]} is under way, in {manifest.folder / FOLDER}", hint)

    folder = args.xla or (Path(earlier.xla) if earlier else options.xla_folder(args, manifest))
    target = options.target(args, earlier.onto if earlier else args.onto)
    revisions = revisions_for(target, manifest, identify(folder, may_fetch=args.fetch), None)
    assert revisions.commit  # There is a target, so `revisions_for` has found history.
    session = earlier or Session(revisions.commit, digest_of(series), str(folder.absolute()), args.jax_ref)
    return replace(
        session,
        accept_all=session.accept_all or args.accept_review,
        accepted=session.accepted + accepted,
        to_edit=session.to_edit + to_edit,
        skipped=session.skipped + ((session.stopped_at,) if args.skip and session.stopped_at else ()),
    ), revisions
