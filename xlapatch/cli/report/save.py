"""What `save` did."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from xlapatch.cli.output.terminal import count, print_json, say, show_problems, suggest
from xlapatch.cli.report import rule
from xlapatch.errors import Problem
from xlapatch.series.save import Saved

_MOST_WARNINGS = 5


def show(saved: Saved, repeated: Sequence[str], *, dry_run: bool) -> None:
    _warn(saved.left_out, "was left out, as an editor's or a tool's leftover", "To save such a file, name it.")
    hint = "`xlapatch apply` puts the series back. To take a file out of a patch, name the file."
    _warn(saved.reset, "no longer has the series' change, which was not saved as an edit", hint)
    for path in saved.paths:
        say(path, indent=2)
    into = f"as the new patch {saved.name}" if saved.created else f"into {saved.name}"
    say(f"{'Would save' if dry_run else 'Saved'} the edits of {count(len(saved.paths), 'file')} {into}: {saved.file}")
    if saved.carried:
        say(f"Later patches that {'would be' if dry_run else 'were'} rewritten to fit: {', '.join(saved.carried)}.")
    rule.show(saved.rule, dry_run=dry_run)
    if not dry_run:
        suggest("check", *repeated)


def show_json(saved: Saved, *, dry_run: bool) -> None:
    print_json({**asdict(saved), "rule": rule.as_json(saved.rule), "dry_run": dry_run})


def _warn(paths: Sequence[str], message: str, hint: str) -> None:
    """Warn of a few of `paths`, since after `git stash` there is one for each file of the series."""
    problems = [Problem(message, "", path) for path in paths[:_MOST_WARNINGS]]
    if len(paths) > _MOST_WARNINGS:
        problems.append(Problem(f"the same holds for {len(paths) - _MOST_WARNINGS} more"))
    if problems:
        show_problems([*problems[:-1], replace(problems[-1], hint=hint)], "warning")
