"""Move the series to a new base: rewrite the patch files and the manifest, all or nothing.

The checkout is not touched. Patches that upstream took are retired. A conflict is written, with markers, under
.xlapatch-rebase/ beside the manifest; edit it there, then run `xlapatch rebase --continue`. Each resolution is
remembered, and reused when the same conflict comes up again.
"""

import argparse
import contextlib
import copy
from collections.abc import Sequence
from pathlib import Path

from xlapatch.bazel.checksums import parse_checksum
from xlapatch.checkout.open import identify
from xlapatch.cli import options
from xlapatch.cli.main import main
from xlapatch.cli.output.terminal import meter, print_json, tell, tidy_path
from xlapatch.cli.rebase import summary
from xlapatch.cli.rebase.stop import StopReport
from xlapatch.errors import BadInput, Refused, XlapatchError
from xlapatch.flags.audit import drift_lines
from xlapatch.manifest.schema import FILE_NAME
from xlapatch.rebase import whole_tree
from xlapatch.rebase.conflicts import ConflictSide
from xlapatch.rebase.move import Rebase
from xlapatch.rebase.resolutions import default_folder
from xlapatch.rebase.scratch import SERIES_SO_FAR, ScratchFolder
from xlapatch.rebase.session import FOLDER, BumpOptions, Choices, Session, read_session, under_way
from xlapatch.series.load import load_series
from xlapatch.series.survey import stored_memo
from xlapatch.series.upstream import Upstream, revisions_for
from xlapatch.system.folder import locked

EXAMPLE = (
    "xlapatch rebase --jax-ref jax-v0.11.0 --fetch\n"
    "  xlapatch rebase --take upstream xla/service/BUILD --continue\n"
    "  xlapatch rebase --accept-review"
)
_NO_REBASE = ("no rebase is under way", "Start one with `xlapatch rebase --onto REV`.")
_NAMING = ("accept", "edit", "redo", "keep", "retire", "squash")
_SETTINGS = ("accept_review", "tree", "merge_driver", "resolutions", "checksum", "pr_text", "delete_retired")
_ACTIONS = (*_NAMING, *_SETTINGS, "resume", "skip", "back", "take")
_ACTIONS_THAT_MAY_BE_EMPTY = ("onto", "jax_ref", "drop", "mergetool", "check")


def configure(parser: argparse.ArgumentParser) -> None:
    conflict = parser.add_argument_group("at a conflict")
    review = parser.add_argument_group("results to review")
    bump = parser.add_argument_group("for a pin bump")
    output = parser.add_argument_group(options.OUTPUT)
    places = options.add_places(parser)

    action = parser.add_mutually_exclusive_group()
    action.add_argument("--onto", metavar="REV", help="start a rebase onto this commit")
    options.add_jax_ref(places, action)
    action.add_argument("--continue", dest="resume", action="store_true", help="go on with the files as you left them")
    action.add_argument("--show", action="store_true", help="show the stop again")
    action.add_argument("--skip", action="store_true", help="disable the patch and those that build on it, and go on")
    action.add_argument("--back", action="store_true", help="return to the stop before this one")
    action.add_argument("--abort", action="store_true", help="end the rebase; your resolutions are remembered")
    parser.add_argument("--dry-run", action="store_true", help="say what would happen, and change nothing")

    tool = conflict.add_mutually_exclusive_group()
    help_text = "take the side `patch` or `upstream` of each conflict, in these files or in all"
    tool.add_argument("--take", nargs="+", metavar=("SIDE", "PATH"), help=help_text)
    options.add_names(conflict, "--retire", "retire these patches, as taken by upstream")
    help_text = "take these patches out of the series, or else the one that it stopped at"
    options.offer_names(conflict.add_argument("--drop", nargs="*", action="extend", metavar="NAME", help=help_text))
    options.add_names(conflict, "--squash", "fold these reverts or fix-ups into the patches that they are for")
    conflict.add_argument("--tree", type=Path, metavar="DIR", help="keep a whole checkout there, to search and edit")
    conflict.add_argument("--check", nargs="?", const="", metavar="WHEEL", help="compile the series so far there")
    tool.add_argument("--mergetool", nargs="?", const="", metavar="TOOL", help="open the conflicts in `git mergetool`")
    conflict.add_argument("--merge-driver", metavar="NAME", help="try this git merge driver, or mergiraf, first")
    options.add_names(conflict, "--redo", "stop at these patches, without the resolutions made for them")

    review.add_argument("--accept-review", action="store_true", help="take every `review` and `partial` result")
    options.add_names(review, "--accept", "take the results of these patches")
    options.add_names(review, "--edit", "stop at these patches, as at a conflict, so that you can correct them")
    options.add_names(review, "--keep", "carry these patches, although upstream seems to have taken them")

    options.add_fetch(bump)
    options.add_checksum(bump)
    bump.add_argument("--pr-text", type=Path, metavar="FILE", help="write the pull request's text, in Markdown")
    bump.add_argument("--delete-retired", action="store_true", help="delete the files of retired patches")

    output.add_argument("--interdiff", action="store_true", help="show how the patches changed, now or last time")
    output.add_argument("--full", action="store_true", help="list every patch, and cut no conflict or diff short")
    options.add_json(output)
    help_text = "where resolutions are remembered; default: in the XLA clone's git folder"
    places.add_argument("--resolutions", type=Path, metavar="DIR", help=help_text)


def run(args: argparse.Namespace) -> int:
    args.read_only = args.dry_run or args.show
    args.starts = args.onto is not None or args.jax_ref is not None
    args.checks = args.check is not None
    path = options.manifest_path(args)
    if args.abort:
        with locked(path.parent):
            _abort(path.parent, args)
        return 0
    if args.interdiff and not (args.starts or args.resume or under_way(path.parent)):
        summary.show_last_interdiffs(path, json=args.json)
        return 0

    with locked(path.parent):
        earlier = read_session(path.parent)
        _check_options(args, earlier, path.parent)
        rebase = _open(path, earlier, args)
        with stored_memo(rebase.history):  # Every command carries the whole series again.
            _go_on(rebase, args)
        flags = drift_lines(rebase.series, rebase.revisions) if rebase.edit or args.json else ()
        _write(rebase, flags, args)
    return _report(rebase, StopReport(rebase, earlier, args), flags, args)


def _report(rebase: Rebase, report: StopReport, flags: Sequence[str], args: argparse.Namespace) -> int:
    if rebase.stop and (args.checks or (args.resume and report.is_where_it_was)):
        rebase.stop.require_resolved(rebase.scratch.root)
    if args.checks and rebase.is_under_way:
        return _compile(rebase, args)

    if args.json:
        summary.show_json(rebase, flags)
    if not rebase.edit:
        if not args.json:
            report.show()
        return 1
    summary.finish(rebase, rebase.edit, flags, args)
    if rebase.session.bump.pr_text:
        tell(f"The text of the pull request is in {tidy_path(rebase.session.bump.pr_text)}.")
    if args.checks:
        tell("Nothing was compiled, as the rebase has finished. Run `xlapatch check` on the new base.")
    return 0


def _check_options(args: argparse.Namespace, earlier: Session | None, folder: Path) -> None:
    if args.take and args.take[0] not in (ConflictSide.PATCH, ConflictSide.UPSTREAM):
        raise BadInput(f"'{args.take[0]}' is not a side", "Write `--take patch` or `--take upstream`, then any paths.")
    if args.checks and (args.resume or args.read_only):
        raise BadInput("--check looks at the stop where the rebase is", "Leave out --continue, --show and --dry-run.")
    if args.mergetool is not None and args.read_only:
        raise BadInput("a merge tool changes files, so it cannot be part of a dry run", "Leave out one of the two.")
    if not args.starts and not earlier:
        raise BadInput(*_NO_REBASE)
    if args.starts and earlier:
        hint = "Finish it with `xlapatch rebase --continue`, or drop it with `xlapatch rebase --abort`."
        raise Refused(f"a rebase onto {earlier.onto[:10]} is under way, in {folder / FOLDER}", hint)
    if args.checks and not (earlier and (earlier.tree or args.tree)):
        raise BadInput("--check needs a rebase that has stopped, and its whole tree", "At a stop, add --tree DIR.")


def _open(path: Path, earlier: Session | None, args: argparse.Namespace) -> Rebase:
    """Find the target, and give the session the settings of this command."""
    series = load_series(path)
    if earlier:
        xla, target = args.xla or Path(earlier.xla), Upstream(earlier.onto)
    else:
        xla, target = options.xla_folder(args, series.manifest), options.target(args, args.onto)
    revisions = revisions_for(target, series.manifest, identify(xla, may_fetch=args.fetch), None)
    assert revisions.commit
    session = copy.deepcopy(earlier) or Session(revisions.commit, xla=str(xla.absolute()), jax_ref=args.jax_ref)
    given = vars(args)
    acts = any(map(given.get, _ACTIONS)) or any(given[name] is not None for name in _ACTIONS_THAT_MAY_BE_EMPTY)
    rebase = Rebase(series, revisions, session, dry_run=args.read_only or not acts)

    _add_bump_options(session.bump, args)
    session.accept_all |= args.accept_review
    if args.resolutions or not session.resolutions:
        session.resolutions = str((args.resolutions or default_folder(rebase.repo, path.parent)).absolute())
    if args.merge_driver == "none":
        session.merge_driver = None
    elif args.merge_driver:
        session.merge_driver = args.merge_driver
    if args.tree:
        whole_tree.choose_folder(rebase.scratch, args.tree)
    return rebase


def _add_bump_options(bump: BumpOptions, args: argparse.Namespace) -> None:
    bump.fetch |= args.fetch
    bump.delete_retired |= args.delete_retired
    if args.checksum is not None:
        bump.checksum = parse_checksum(args.checksum).hex()
    if args.pr_text:
        if args.pr_text.is_dir() or not args.pr_text.parent.is_dir():
            raise BadInput(f"cannot write a file at {args.pr_text}", "Give --pr-text a file in a folder that exists.")
        bump.pr_text = str(args.pr_text.absolute())


def _go_on(rebase: Rebase, args: argparse.Namespace) -> None:
    """Do at the current stop what the options ask for, and then carry the series as far as it goes."""
    session, scratch = rebase.session, rebase.scratch
    whole_tree.collect_edits(scratch, dry_run=rebase.dry_run)
    choices = _choices(rebase, args)
    session.choose(choices, rebase.series)
    if choices.squash:
        rebase.squash(choices.squash)
    if args.take:
        side, *paths = args.take
        stop = rebase.reopen()
        scratch.write(stop.name, stop.taking(ConflictSide(side), paths))
    elif args.mergetool is not None:
        rebase.reopen().open_mergetool(scratch.root, rebase.repo, args.mergetool)
    settled_otherwise = choices.edit | choices.redo | choices.retire | choices.squash | choices.drop
    if args.resume and session.stopped_at and session.stopped_at not in settled_otherwise:
        session.confirm(session.stopped_at)

    with meter("Rebasing", len(rebase.manifest.patches)) as progress:
        rebase.run(progress, options.nightly_of)


def _write(rebase: Rebase, flags: Sequence[str], args: argparse.Namespace) -> None:
    """Write the pull request's text first, since it cannot be made again once the series has moved."""
    session = rebase.session
    if rebase.edit and session.bump.pr_text:  # Even in a dry run, as it is no part of the project.
        path = Path(session.bump.pr_text)
        options.check_outputs(args, {"--pr-text": path})  # An earlier command may have given it.
        summary.write_pull_request(path, rebase, rebase.edit, flags)
    if not rebase.dry_run:
        rebase.commit()
        if session.tree and (rebase.is_under_way or not args.starts):
            whole_tree.refresh(rebase, session.tree)


def _choices(rebase: Rebase, args: argparse.Namespace) -> Choices:
    """Collect the patches that the options name, or that they mean by the stop."""
    session = rebase.session
    names = {option: set(options.names(getattr(args, option) or [])) for option in (*_NAMING, "drop")}
    choices = Choices(**names, skip=set())
    if args.skip:
        choices.skip.add(session.current_stop())
    if args.drop == []:
        choices.drop.add(session.current_stop())
    if args.back:
        choices.edit.add(session.previous_stop(rebase.series))
    return choices


def _compile(rebase: Rebase, args: argparse.Namespace) -> int:
    """Run `check` on the series so far, which the rebase has just written out and applied to its tree."""
    words = ["check", f"--manifest={rebase.scratch.root}/{SERIES_SO_FAR}/{FILE_NAME}", f"--xla={rebase.session.tree}"]
    if args.check:
        words.append(f"--wheel={args.check}")
    if args.json:
        words.append("--json")
    return main(words)


def _abort(folder: Path, args: argparse.Namespace) -> None:
    """End the rebase beside the manifest in `folder`. This needs neither the manifest nor a readable session."""
    if not (folder / FOLDER).is_dir():
        raise BadInput(*_NO_REBASE)
    session = under_way(folder) or Session("")
    scratch = ScratchFolder(folder, session)
    resolutions = {}
    with contextlib.suppress(XlapatchError):  # What cannot be remembered is kept as files.
        if session.resolutions and (repo := identify(args.xla or Path(session.xla)).repo):
            with contextlib.suppress(XlapatchError):  # Those edits stay in the tree.
                whole_tree.collect_edits(scratch, dry_run=args.dry_run)
            resolutions = scratch.resolutions(repo.tree(session.onto))
    if not args.dry_run:
        scratch.remember(resolutions)
        scratch.close(resolutions, {})
    remembered = [name for name, resolution in resolutions.items() if resolution.edited]
    if args.json:
        print_json({"aborted": True, "remembered": remembered, "kept": list(map(str, scratch.kept))})
    else:
        summary.show_aborted(scratch, remembered, dry_run=args.dry_run)
