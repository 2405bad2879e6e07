"""What `apply` and `unapply` did."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from xlapatch.carry.verdicts import CarriedPatch, Verdict
from xlapatch.checkout.apply import Done
from xlapatch.cli.output import terminal
from xlapatch.cli.output.tables import Row, place_of, show_diff, some, table
from xlapatch.cli.output.terminal import count, print_json, say, suggest, tidy_path
from xlapatch.cli.report.status.findings import doubts_of
from xlapatch.diffs.model import describe_leniencies
from xlapatch.errors import Problem, Refused
from xlapatch.series.prepare import Application
from xlapatch.series.status.report import describe, summary_of

_NOTHING = Done((), (), ())


def show_as(application: Application, repeated: Sequence[str], *, json: bool, dry_run: bool) -> None:
    if json:
        _show_json(application, dry_run=dry_run)
        return
    outcomes, done, base, onto = application.outcomes, application.done, application.base, application.onto
    if base and onto != base:
        where = f"HEAD is {onto[:10]}, not the base {base[:10]}" if onto else f"This folder may not be at {base[:10]}"
        say(f"{where}, so the patches are merged three ways.")
        print()
    if outcomes:
        show_patches(outcomes)
        print()
    if not done:
        show_refusal(outcomes)
        terminal.show_problems(application.problems, "error")
        if onto:
            suggest("status", "--upstream", onto[:12], *repeated)
        return

    carried = [outcome for outcome in outcomes if outcome.change]
    if with_caveat := [outcome.entry for outcome in carried if outcome.entry.caveat]:
        for entry in with_caveat:
            say(f"Caveat for {entry.name}: {entry.caveat}", hang=2, style="yellow")
        print()
    for outcome in carried:
        if left := [stale.name for stale in outcome.attempt.stale_names if not stale.replacement]:
            names = some(list(dict.fromkeys(left)))
            say(f"{outcome.entry.name} will probably not build, because it still uses {names}.", hang=2, style="yellow")
    _show_edited(done)
    patches, root = count(len(carried), "patch"), tidy_path(application.root)
    if done.written or done.deleted:
        say(f"{'Would apply' if dry_run else 'Applied'} {patches} to {root}: {_files(done)}.")
    else:
        say(f"Nothing to write: {root} already has the series ({patches}).")
    if done.branch:
        say(f"{'Would switch' if dry_run else 'Switched'} to the branch {done.branch}, with one commit a patch.")


def show_patches(outcomes: Sequence[CarriedPatch]) -> None:
    table([Row(outcome.entry.name, outcome.verdict, _remarks(outcome)) for outcome in outcomes])


def _remarks(outcome: CarriedPatch) -> list[str]:
    remarks = [summary_of(outcome)] if outcome.verdict is not Verdict.CONFLICT else []
    commit = outcome.taken_by.commit if outcome.taken_by else None
    if outcome.suggestion:
        remarks.append("accepting this leaves it out" + (f"; compare with {commit[:10]}" if commit else ""))
    if outcome.taken_by and outcome.taken_by.reverted_by:
        remarks.append(f"reverted in {outcome.taken_by.reverted_by[:10]}")
    if outcome.verdict is Verdict.UPSTREAMED:
        remarks = [f"left out: {f'upstream took it in {commit[:10]}' if commit else 'the source has it already'}"]
    if outcome.written and outcome.change and outcome.written.rebuilt.leniencies:
        remarks.append(describe_leniencies(outcome.written.rebuilt.leniencies))
    return remarks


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
    elif doubts := doubts_of(patch):
        say(f"To read in {patch.name}:", hang=2, style="bold")
        for path, texts in doubts.items():
            say(path or "The whole patch", indent=2)
            for text in texts:
                say(text, indent=4, hang=2)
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
            **asdict(application.done or _NOTHING),
            "errors": Refused.json_for(application.problems),
        }
    )


def show_unapplied(root: Path, patches: Sequence[str], done: Done, dry_run: bool) -> None:
    if not (patches or done.written or done.deleted or done.branch):
        say(f"Nothing to do: no series is applied to {tidy_path(root)}.")
        return
    _show_edited(done)
    say(f"{'Would take' if dry_run else 'Took'} {count(len(patches), 'patch')} off {tidy_path(root)}: {_files(done)}.")
    if done.branch:
        say(f"{'Would switch back and delete' if dry_run else 'Switched back, and deleted'} the branch {done.branch}.")


def show_unapplied_json(root: Path, patches: Sequence[str], done: Done, dry_run: bool) -> None:
    print_json({"path": str(root), "dry_run": dry_run, "patches": [{"name": name} for name in patches], **asdict(done)})


def _files(done: Done) -> str:
    return f"{count(len(done.written), 'file')} written" + (f", {len(done.deleted)} deleted" if done.deleted else "")


def _show_edited(done: Done) -> None:
    kept = [Problem("has edits of yours, which were kept", "", path) for path in done.edited]
    terminal.show_problems(kept, "warning")
