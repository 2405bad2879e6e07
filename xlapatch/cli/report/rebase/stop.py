"""Shows where a rebase has stopped, and what the user can do there."""

from collections.abc import Sequence
from pathlib import Path

from xlapatch.cli.output.terminal import command_line, count, heading, say, suggest, tidy_path
from xlapatch.cli.report.rebase.common import RebaseView, kept_line, remarks_on, show_fates
from xlapatch.cli.report.rebase.conflicts import show_files, show_progress
from xlapatch.cli.report.rebase.review import show_change, show_context, show_review
from xlapatch.rebase.fates import Fate, Moved, Rebase
from xlapatch.rebase.request import RebaseRun
from xlapatch.rebase.session import FOLDER
from xlapatch.rebase.stop import Stop


def show_stop(run: RebaseRun, view: RebaseView, *, is_written: bool) -> None:
    """Print a rebase that is not finished. `is_written` says that the scratch folder holds this stop."""
    result, root = run.result, Path(tidy_path(run.series.manifest.folder / FOLDER))
    step = f"from {result.old_base[:10]} onto {result.onto[:10]}"
    if not run.earlier or view.full:
        say(f"Rebasing {count(len(result.patches), 'patch')} {step}:")
        show_fates(result.patches, view)
    for line in remarks_on(_since_last_stop(run)):
        say(line, hang=2, style="yellow")
    if result.stop and run.is_where_it_was and not view.again:
        say(f"Still at {result.stop.name}:", style="bold")
        show_progress(result.stop, root / result.stop.name)
        cut = False
    else:
        cut = _show_patch(result, result.stop, root, view) if result.stop else _show_reviews(run, view)
        print()
        for fixup in result.fixups:
            here = result.stop and result.stop.name
            later, earlier = ("this patch" if name == here else name for name in (fixup.name, fixup.target))
            say(f"To make one patch of two, since {later} {fixup.relation} {earlier}:")
            print(" ", command_line("rebase", *_again(result), "--squash", fixup.name, *view.repeated))
    if result.kept:
        say(kept_line(result.kept), style="yellow")
    if cut:
        how = "`xlapatch rebase --show --full`" if result.is_under_way and is_written else "--full"
        say(f"Some lines are left out; {how} prints them.")
    if not is_written:
        say(f"The rebase {step} would stop here. Nothing was changed.")
        return
    is_new_tree = view.again or not run.earlier or run.earlier.tree != result.session.tree
    if result.session.tree and result.is_under_way and is_new_tree:
        edits = ", where edits count too" if result.stop else ""
        say(f"The whole tree is in {tidy_path(result.session.tree)}{edits}. --check compiles it.")
    if result.stop:
        _advise(run, result.stop, root, view)
    else:
        _advise_on_reviews(result, view)


def _since_last_stop(run: RebaseRun) -> Sequence[Moved]:
    names, stop = [it.name for it in run.result.patches], run.result.stop
    last = run.earlier.stopped_at if run.earlier else None
    start = names.index(last) if last in names else len(names) if run.earlier else 0
    return run.result.patches[start : names.index(stop.name) if stop else None]


def _show_patch(result: Rebase, stop: Stop, root: Path, view: RebaseView) -> bool:
    number, moved = next((number, it) for number, it in enumerate(result.patches, 1) if it.name == stop.name)
    heading(f"Stopped at {stop.name} ({number} of {len(result.patches)}):")
    show_context(moved, result.patches)
    cut = show_files(stop, root / stop.name, full=view.full)
    if not stop.outcome.attempt.conflicts and not stop.replay.used:
        cut |= show_change(moved, full=view.full)
    return cut


def _show_reviews(run: RebaseRun, view: RebaseView) -> bool:
    unread = [it for it in run.result.patches if it.fate is Fate.NEEDS_REVIEW]
    earlier = run.earlier.shown if run.earlier and not view.again else {}
    seen = [it.name for it in unread if earlier.get(it.name) == run.result.session.shown[it.name]]
    cuts = [show_review(it, run.result.patches, full=view.full) for it in unread if it.name not in seen]
    if seen:
        heading("These were shown before, and still wait for review:")
        say(", ".join(seen), indent=2)
    return any(cuts)


def _advise(run: RebaseRun, stop: Stop, root: Path, view: RebaseView) -> None:
    if stop.is_resolved:
        say("No conflict is left. You can still correct the files in")
        say(str(root / stop.name), indent=2)
    elif not any(map(stop.marker_in, stop.files)):
        say(
            f"Correct the patch file, or put the files as they should be in {root / stop.name}; or --skip or --drop it."
        )
    elif not run.earlier:
        say(
            "Edit the files to what they should become, or use --take patch, --take upstream or --mergetool. "
            "--skip disables the patch, --drop removes it, and --tree DIR gives you the whole tree."
        )
    else:
        say("Edit the files, or use --take, --mergetool, --skip, --drop or --back.")
    suggest("rebase", "--continue", *view.repeated)


def _advise_on_reviews(result: Rebase, view: RebaseView) -> None:
    advice = "Take these with --accept-review or --accept NAME, or correct one with --edit NAME."
    if any(it.outcome.suggestion for it in result.patches if it.fate is Fate.NEEDS_REVIEW):
        advice += " --keep NAME carries a patch instead of retiring it."
    say(advice)
    suggest("rebase", *(_again(result) or ["--continue"]), "--accept-review", *view.repeated)


def _again(result: Rebase) -> list[str]:
    """List the options that repeat the target and the choices, for a rebase that has no session to hold them."""
    if result.is_under_way:
        return []
    session, bump = result.session, result.session.bump
    words = ["--jax-ref", session.jax_ref] if session.jax_ref else ["--onto", session.onto[:12]]
    values = {
        "--keep": ",".join(session.kept),
        "--retire": ",".join(session.retired),
        "--drop": ",".join(session.dropped),
        "--squash": ",".join(session.squashed),
        "--merge-driver": session.merge_driver,
        "--checksum": bump.checksum,
        "--pr-text": bump.pr_text and tidy_path(bump.pr_text),
    }
    words += [word for flag, value in values.items() if value for word in (flag, value)]
    return words + [flag for flag, on in {"--fetch": bump.fetch, "--delete-retired": bump.delete_retired}.items() if on]
