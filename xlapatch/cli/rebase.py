"""Move the series to a new base: rewrite the patch files and the manifest, all or nothing.

The checkout is not touched. Patches that upstream took are retired. A conflict is written, with markers, under
.xlapatch-rebase/ beside the manifest; edit it there, then run `xlapatch rebase --continue`. Each resolution is
remembered, and reused when the same conflict comes up again.
"""

import argparse
from dataclasses import asdict
from functools import partial
from pathlib import Path

from xlapatch.cli import options
from xlapatch.cli.main import main
from xlapatch.cli.output.progress import meter
from xlapatch.cli.output.terminal import print_json, tell
from xlapatch.cli.report import pull_request
from xlapatch.cli.report.rebase import data, summary
from xlapatch.cli.report.rebase.common import RebaseView
from xlapatch.cli.report.rebase.stop import show_stop
from xlapatch.errors import BadInput
from xlapatch.flags.audit import drift_lines
from xlapatch.manifest.schema import FILE_NAME, sibling
from xlapatch.project.bump import stale_jax_ref
from xlapatch.rebase import interdiff
from xlapatch.rebase.choices import Choices
from xlapatch.rebase.markers import ConflictSide
from xlapatch.rebase.request import RebaseRequest, RebaseRun, abort, run_rebase
from xlapatch.rebase.scratch import INTERIM_SERIES
from xlapatch.rebase.session import FOLDER, under_way

EXAMPLE = (
    "xlapatch rebase --jax-ref jax-v0.11.0 --fetch\n"
    "  xlapatch rebase --take upstream xla/service/BUILD\n"
    "  xlapatch rebase --continue"
)


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_manifest(parser)
    options.add_xla(parser)
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--onto", metavar="REV", help="the new base")
    options.add_jax_ref(parser, action)
    action.add_argument("--continue", dest="resume", action="store_true", help="go on with the files as you left them")
    action.add_argument("--skip", action="store_true", help="disable the patch and those that build on it, and go on")
    action.add_argument("--back", action="store_true", help="return to the stop before this one")
    action.add_argument("--show", action="store_true", help="show the stop again")
    action.add_argument("--abort", action="store_true", help="end the rebase; your resolutions are remembered")

    helper = parser.add_mutually_exclusive_group()
    help_text = "take the side `patch` or `upstream` of each conflict, in these files or in all"
    helper.add_argument("--take", nargs="+", metavar=("SIDE", "PATH"), help=help_text)
    helper.add_argument(
        "--mergetool", nargs="?", const="", metavar="TOOL", help="open the conflicts in `git mergetool`"
    )
    parser.add_argument(
        "--tree", type=Path, metavar="DIR", help="keep a whole checkout there, to search, edit and check"
    )
    help_text = "run `xlapatch check` on the series so far, in that checkout"
    parser.add_argument("--check", nargs="?", const="", metavar="WHEEL", help=help_text)
    parser.add_argument("--merge-driver", metavar="NAME", help="try this git merge driver, or mergiraf, on conflicts")

    parser.add_argument("--accept-review", action="store_true", help="take every `review` and `partial` result")
    options.add_names(parser, "--accept", "take the `review` or `partial` results of these patches")
    options.add_names(parser, "--edit", "stop at these patches, as at a conflict, so that you can correct them")
    options.add_names(parser, "--redo", "stop at these patches, without the resolutions made for them")
    options.add_names(parser, "--keep", "carry these patches, although upstream seems to have taken them")
    options.add_names(parser, "--retire", "retire these patches, as taken by upstream")
    options.add_names(parser, "--squash", "fold these reverts or fix-ups into the patches that they are for")
    help_text = "take these patches out of the series, or else the one that it stopped at"
    options.offer_names(parser.add_argument("--drop", nargs="*", action="extend", metavar="NAME", help=help_text))

    help_text = "where resolutions are remembered; default: in the XLA clone's git folder"
    parser.add_argument("--resolutions", type=Path, metavar="DIR", help=help_text)
    options.add_bump(parser)
    parser.add_argument("--dry-run", action="store_true", help="say what would happen, and change nothing")
    parser.add_argument("--full", action="store_true", help="list every patch, and cut no conflict or diff short")
    parser.add_argument(
        "--interdiff", action="store_true", help="show how the patches changed, here or in the last rebase"
    )
    options.add_fetch(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    args.read_only = args.dry_run or args.show
    path = options.manifest_path(args)
    if args.abort:
        aborted = abort(path.parent, args.xla, dry_run=args.dry_run)
        if args.json:
            data.show_aborted_json(aborted)
        else:
            summary.show_aborted(aborted, dry_run=args.dry_run)
        return 0
    request = _request(args, path)
    if args.interdiff and not request.target and not args.resume and not under_way(path.parent):
        if args.json:
            print_json(asdict(interdiff.last(path)))
        else:
            summary.show_interdiffs(interdiff.last(path))
        return 0
    rebased = run_rebase(path, request, partial(meter, "Rebasing"))
    if args.check is not None and rebased.result.is_under_way:
        return _check(rebased, args)
    _show(rebased, args, dry_run=request.dry_run)
    if args.check is not None:
        tell("Nothing was compiled, as the rebase has finished. Run `xlapatch check` on the new base.")
    return 0 if rebased.result.finished else 1


def _check(rebased: RebaseRun, args: argparse.Namespace) -> int:
    """Run `check` on the series so far, which the rebase has just written out and applied to its tree."""
    manifest = rebased.series.manifest.folder / FOLDER / INTERIM_SERIES / FILE_NAME
    words = ["check", "--manifest", str(manifest), "--xla", rebased.result.session.tree or ""]
    if args.check:
        words += ["--wheel", args.check]
    if args.json:
        words.append("--json")
    return main(words)


def _request(args: argparse.Namespace, path: Path) -> RebaseRequest:
    side, *paths = args.take or [None]
    if args.take and side not in (ConflictSide.PATCH, ConflictSide.UPSTREAM):
        raise BadInput(f"'{side}' is not a side", "Write `--take patch` or `--take upstream`, and then any paths.")
    choices = Choices(
        skip=args.skip,
        back=args.back,
        accept_all=args.accept_review,
        accept=options.names(args.accept),
        edit=options.names(args.edit),
        redo=options.names(args.redo),
        keep=options.names(args.keep),
        retire=options.names(args.retire),
        squash=options.names(args.squash),
        drop=None if args.drop is None else options.names(args.drop),
    )
    if args.check is not None and (args.resume or args.show or args.dry_run):
        raise BadInput("--check looks at the stop where the rebase is", "Leave out --continue, --show and --dry-run.")
    starts = args.onto is not None or args.jax_ref is not None
    acts = starts or args.resume or choices != Choices() or args.take or args.mergetool is not None
    only_looks = args.show or not (acts or args.tree or args.merge_driver or args.check is not None)
    return RebaseRequest(
        target=options.target(args, args.onto) if starts else None,
        xla=args.xla,
        default_xla=options.given_xla(args) or sibling(path, "xla"),
        resume=args.resume,
        choices=choices,
        side=ConflictSide(side) if side else None,
        side_paths=tuple(paths),
        mergetool=args.mergetool,
        merge_driver=args.merge_driver,
        tree=args.tree,
        for_check=args.check is not None,
        resolutions=args.resolutions,
        bump=options.bump(args),
        nightly_of=options.nightly_of,
        fetch=args.fetch,
        dry_run=args.dry_run or only_looks,
    )


def _show(rebased: RebaseRun, args: argparse.Namespace, *, dry_run: bool) -> None:
    result, manifest = rebased.result, rebased.series.manifest
    view = RebaseView(options.repeated(args), dry_run, args.full, again=dry_run or args.full or bool(args.redo))
    flags = drift_lines(rebased.series, rebased.revisions) if result.finished or args.json else ()
    interdiffs = interdiff.interdiffs_of(result) if result.finished else None
    if interdiffs and not dry_run:
        interdiff.save(manifest.path, interdiffs)
    if args.json:
        data.show_json(result, flags, dry_run=dry_run)
    elif interdiffs:
        summary.show_summary(result, flags, interdiffs, view, in_full=args.interdiff)
        if manifest.jax.ref and not result.session.jax_ref and result.onto != result.old_base:
            tell(stale_jax_ref(manifest))
    else:
        as_before = rebased.earlier is not None and rebased.earlier.stopped_at == result.session.stopped_at
        show_stop(rebased, view, is_written=not dry_run or (as_before and not args.dry_run))
    if result.bump:
        pull_request.write(result, flags)
