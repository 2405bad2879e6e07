"""Take patches out of the series: their entries and their files.

Later patches are fitted to what is left. If one cannot do without a dropped
patch, it is named and nothing changes. A copy of the series is kept first.
"""

import argparse
import shlex
from collections.abc import Sequence

from xlapatch.cli import options
from xlapatch.cli.output.terminal import count, paint, print_json, printable, say, show_rule_update, suggest, tidy_path
from xlapatch.manifest.load import load_manifest
from xlapatch.series.drop import Dropped, drop
from xlapatch.series.write import SeriesEdit
from xlapatch.system.folder import locked

EXAMPLE = "xlapatch drop disable-dot-merger --dry-run"
_STYLES = {"added": "green", "dropped": "red", "disabled": "yellow", "left-behind": "yellow", "retired": "cyan"}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.offer_names(add("names", nargs="+", metavar="NAME", help="the patches to drop"))
    add("--dry-run", action="store_true", help="say what would be dropped, and write nothing")
    add("--with-dependents", action="store_true", help="also drop the patches that depend on these")
    add("--accept-review", action="store_true", help="keep a later patch by a merge that you should read")
    places = options.add_places(parser, objects=True)
    options.add_fetch(places)
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    path = options.manifest_path(args)
    with locked(path.parent):
        manifest = load_manifest(path, needs_files=False)
        request = options.request(args, manifest, may_fetch=args.fetch)
        dropped = drop(manifest, request, options.names(args.names), with_dependents=args.with_dependents)
    if args.json:
        dependents = [{"name": name, "why": need.why} for name, need in dropped.dependents.items()]
        report = {"dropped": dropped.names, "dependents": dependents, "rewritten": dropped.rewritten}
        print_json(report | edit_json(dropped.edit, dropped.notes, dry_run=args.dry_run))
        return 0
    _show(dropped, dry_run=args.dry_run)
    if not args.dry_run:
        suggest("apply", *options.repeated(args))
    return 0


def _show(dropped: Dropped, *, dry_run: bool) -> None:
    why = {name: f"it {need.why}" for name, need in dropped.dependents.items()}
    for name in dropped.names:
        show_row("dropped", name, why.get(name))
    for name in dropped.rewritten:
        show_row("refreshed", name)
    print()
    for note in dropped.notes:
        say(note, hang=2, style="yellow")
    verb = "Would drop" if dry_run else "Dropped"
    summary = f"{verb} {count(len(dropped.names), 'patch')}, leaving {len(dropped.edit.manifest.patches):,}."
    if not dropped.dependents and not dropped.notes:
        summary += " No other patch requires or builds on that."
    say(summary)
    show_edit(dropped.edit, dry_run=dry_run)


def show_row(action: str, name: str, detail: str | None = None) -> None:
    """Print what became of one patch. `sync` prints its rows, its backup and its JSON as `drop` does."""
    if detail:
        name += f" ({detail})"
    print(paint(f"{action:<11}", _STYLES.get(action, "")), paint(name, ""))


def show_edit(edit: SeriesEdit, *, dry_run: bool) -> None:
    if edit.backup and not dry_run:
        folder, original = tidy_path(edit.backup.folder), tidy_path(edit.backup.original)
        say(f"A copy of the series as it was is in {folder}. To undo this, run:")
        print(" ", printable(shlex.join(["cp", "-R", f"{folder}/.", original])))
    show_rule_update(edit.rule, dry_run=dry_run)


def edit_json(edit: SeriesEdit, notes: Sequence[str], *, dry_run: bool) -> dict[str, object]:
    backup = str(edit.backup.manifest) if edit.backup and not dry_run else None
    return {"notes": notes, "backup": backup, "rule": edit.rule.as_json(), "dry_run": dry_run}
