"""Apply the series to an XLA checkout, all or nothing.

Only work tree files change. A series that was applied earlier is replaced, and
your own edits are kept. If the folder does not exist, XLA is cloned there at
the series' base.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from xlapatch.carry.verdicts import CarriedPatch, TakenBy, Verdict
from xlapatch.checkout.apply import Done
from xlapatch.cli import options
from xlapatch.cli.output import terminal
from xlapatch.cli.output.tables import Row, place_of, show_diff, table
from xlapatch.cli.output.terminal import count, print_json, say, suggest, tidy_path
from xlapatch.diffs.model import Leniency, describe_leniencies
from xlapatch.errors import Problem, Refused
from xlapatch.series.apply import Application, apply
from xlapatch.series.jax_patches import ensure_jax, read_jax_patches
from xlapatch.series.status import describe, summary_of
from xlapatch.system.text import some

EXAMPLE = "xlapatch apply --xla ../xla --skip disable-dot-merger"
BRANCH = "xlapatch/series"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--dry-run", action="store_true", help="say what would happen, and change nothing")
    review_help = "also apply `review` and `partial` results; leave out a patch that upstream seems to have taken"
    add("--accept-review", action="store_true", help=review_help)
    add("--commit", action="store_true", help="make one commit a patch on a branch, and switch to it")
    add("--branch", metavar="NAME", help=f"implies --commit; default: {BRANCH}")
    selection = options.add_selection(parser)
    selection.add_argument("--jax", type=Path, metavar="DIR", help="put this JAX's own patches to XLA under the series")
    options.add_places(parser, objects=True)
    options.add_output(parser)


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
    show_as(application, options.repeated(args), json=args.json, dry_run=args.dry_run)
    return 0


def show_as(application: Application, repeated: Sequence[str], *, json: bool, dry_run: bool) -> None:
    """Print what `apply` did. Every command that meets a series which does not carry prints that here too."""
    if json:
        _show_json(application, dry_run=dry_run)
        return
    base, onto = application.base, application.onto
    if base and onto != base:
        where = f"HEAD is {onto[:10]}, not the base {base[:10]}" if onto else f"This folder may not be at {base[:10]}"
        say(f"{where}, so the patches are merged three ways.")
        print()
    if application.outcomes:
        show_patches(application.outcomes)
        print()
    if application.done:
        _show_applied(application, application.done, dry_run=dry_run)
        return
    show_refusal(application.outcomes)
    terminal.show_problems(application.problems, "error")
    if onto:
        suggest("status", "--upstream", onto[:12], *repeated)


def _show_applied(application: Application, done: Done, *, dry_run: bool) -> None:
    carried = [outcome for outcome in application.outcomes if outcome.change]
    if with_caveat := [outcome.entry for outcome in carried if outcome.entry.caveat]:
        for entry in with_caveat:
            say(f"Caveat for {entry.name}: {entry.caveat}", hang=2, style="yellow")
        print()
    for outcome in carried:
        if left := [stale.name for stale in outcome.attempt.stale_names if not stale.replacement]:
            names = some(list(dict.fromkeys(left)))
            say(f"{outcome.entry.name} will probably not build, because it still uses {names}.", hang=2, style="yellow")
    warn_of_edits(done)
    applied, switched = ("Would apply", "Would switch") if dry_run else ("Applied", "Switched")
    patches, root = count(len(carried), "patch"), tidy_path(application.root)
    if done.written or done.deleted:
        say(f"{applied} {patches} to {root}: {count_files(done)}.")
    else:
        say(f"Nothing to write: {root} already has the series ({patches}).")
    if done.branch:
        say(f"{switched} to the branch {done.branch}, with one commit a patch.")


def count_files(done: Done) -> str:
    words = f"{count(len(done.written), 'file')} written"
    if done.deleted:
        words += f", {len(done.deleted)} deleted"
    return words


def warn_of_edits(done: Done) -> None:
    kept = [Problem("has edits of yours, which were kept", "", path) for path in done.edited]
    terminal.show_problems(kept, "warning")


def show_patches(outcomes: Sequence[CarriedPatch]) -> None:
    table([Row(outcome.entry.name, outcome.verdict, list(_remarks(outcome))) for outcome in outcomes])


def _remarks(outcome: CarriedPatch) -> Iterator[str]:
    taken_by = outcome.taken_by or TakenBy(None, ())
    if outcome.verdict is Verdict.UPSTREAMED:
        why = f"upstream took it in {taken_by.commit[:10]}" if taken_by.commit else "the source has it already"
        yield f"left out: {why}"
        return
    if outcome.verdict is not Verdict.CONFLICT:
        yield summary_of(outcome)
    if outcome.suggestion:
        remark = "accepting this leaves it out"
        if outcome.leftover.paths:
            remark = f"accepting this leaves out all but its edits in {some(sorted(outcome.leftover.paths))}"
        if taken_by.commit:
            remark += f"; compare with {taken_by.commit[:10]}"
        yield remark
    if taken_by.reverted_by:
        yield f"reverted in {taken_by.reverted_by[:10]}"
    # A rebase leaves a patch's bytes alone when only its line numbers have changed, so that is not worth a remark.
    if outcome.written and outcome.change and (forgiven := outcome.written.rebuilt.leniencies - {Leniency.OFFSET}):
        yield describe_leniencies(forgiven)


def show_refusal(outcomes: Sequence[CarriedPatch]) -> None:
    for outcome in outcomes:
        if outcome.verdict is Verdict.CONFLICT or outcome.verdict.wants_reading:
            _show_doubts(outcome)
    for outcome in outcomes:
        if outcome.verdict is Verdict.CONFLICT:
            for conflict in outcome.attempt.conflicts:
                why = f"{conflict.why}, in {conflict.function}" if conflict.function else conflict.why
                terminal.show_problems([Problem(f"{outcome.entry.name}: {why}", "", place_of(conflict))], "error")
    sentences = ["Nothing was changed."]
    if failed := sum(outcome.verdict.fails for outcome in outcomes):
        sentences.append(f"{count(failed, 'patch')} cannot be carried: rebase, correct or --skip each.")
    if doubtful := sum(outcome.verdict.wants_reading for outcome in outcomes):
        sentences.append(f"{count(doubtful, 'patch')} must be read first, and then taken with --accept-review.")
    say(" ".join(sentences))


def _show_doubts(outcome: CarriedPatch) -> None:
    """Show what accepting a patch would take on trust, also in the files of a patch that conflicts elsewhere."""
    patch = describe(outcome)
    if patch.suggestion:
        if patch.difference:
            say(f"{patch.name} differs from what upstream took:", hang=2, style="bold")
            show_diff(patch.difference)
            print()
    elif doubts := [note for note in patch.notes if note.method.verdict.wants_reading]:
        say(f"To read in {patch.name}:", hang=2, style="bold")
        for path in sorted({note.path for note in doubts}):
            say(path or "The whole patch", indent=2)
            for note in doubts:
                if note.path == path:
                    say(note.text, indent=4, hang=2)
        print()


def patches_json(outcomes: Sequence[CarriedPatch]) -> list[dict[str, object]]:
    keys: tuple[str, ...] = ("name", "verdict", "summary", "caveat", "blocked_by", "notes", "conflicts", "leniencies")
    keys += ("suggestion", "difference", "stale_names", "file_verdicts")
    return [{key: found[key] for key in keys} for found in (asdict(describe(outcome)) for outcome in outcomes)]


def _show_json(application: Application, *, dry_run: bool) -> None:
    print_json(
        {
            "path": str(application.root),
            "base": application.base,
            "onto": application.onto,
            "applied": application.done is not None and not dry_run,
            "dry_run": dry_run,
            "patches": patches_json(application.outcomes),
            **asdict(application.done or Done()),
            "errors": Refused.json_for(application.problems),
        }
    )
