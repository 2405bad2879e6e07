"""Make the series equal to a branch, with one patch for each commit.

Make the branch with `apply --commit`, and edit it with any tool: squash, split,
reorder, reword, drop, or rebase it onto a new base. Entries keep their names,
keys and comments, and a patch that did not change keeps its bytes.
"""

import argparse

from xlapatch.cli import options
from xlapatch.cli.drop import edit_json, show_edit, show_row
from xlapatch.cli.output.terminal import count, print_json, say, suggest
from xlapatch.manifest.load import load_manifest
from xlapatch.series.sync import Action, Synced, SyncedPatch, sync
from xlapatch.system.folder import locked

EXAMPLE = "xlapatch apply --commit\n  git -C ../xla rebase -i HEAD~6\n  xlapatch sync xlapatch/series"
_WHY = {
    Action.ENABLED: "turned on, as the branch has it",
    Action.DISABLED: "it was never on the branch",
    Action.LEFT_BEHIND: "it is disabled, and stays on the old base",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("branch", metavar="BRANCH", help="the branch that holds the patches")
    add("--dry-run", action="store_true", help="say what would change, and write nothing")
    add("--base", metavar="REV", help="the commit that the patches stand on; default: detected")
    places = options.add_places(parser)
    options.add_fetch(places)
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    path = options.manifest_path(args)
    with locked(path.parent):
        manifest = load_manifest(path, needs_files=False)
        synced = sync(manifest, options.request(args, manifest, may_fetch=args.fetch), args.branch, args.base)
    if args.json:
        report = {
            "branch": args.branch,
            "tip": synced.tip,
            "old_base": synced.old_base,
            "base": synced.base,
            "changed": bool(synced.edit.writes),
            "patches": synced.patches,
        }
        print_json(report | edit_json(synced.edit, synced.notes, dry_run=args.dry_run))
        return 0
    _show(synced, args.branch, dry_run=args.dry_run)
    if synced.edit.writes and not args.dry_run:
        suggest("check", *options.repeated(args))
    return 0


def _show(synced: Synced, branch: str, *, dry_run: bool) -> None:
    changed = [patch for patch in synced.patches if patch.actions not in ((), (Action.REFRESHED,))]
    for patch in changed:
        show_row(patch.actions[0], patch.name, _detail(patch))
    if changed:
        print()
    for note in synced.notes:
        say(note, hang=2, style="yellow")
    if not synced.edit.writes:
        say(f"The series equals {branch} already.")
        return
    moved, equals = ("would move", "would equal") if dry_run else ("moved", "now equals")
    if synced.base != synced.old_base:
        say(f"The base {moved} from {synced.old_base[:10]} to {synced.base[:10]}.")
    actions = [patch.actions for patch in synced.patches if patch.commit]
    enabled = sum(entry.on for entry in synced.edit.manifest.patches)
    counts = f"{count(enabled, 'patch')}, {actions.count(()):,} of them unchanged"
    if refreshed := actions.count((Action.REFRESHED,)):
        counts += f" and {refreshed:,} only refreshed to fit"
    say(f"The series {equals} {branch}: {counts}.")
    show_edit(synced.edit, dry_run=dry_run)


def _detail(patch: SyncedPatch) -> str:
    first, *later = patch.actions
    words = [_WHY.get(first)]
    if first is Action.SQUASHED:
        words.append(f"into {patch.other}")
    elif patch.other:
        words.append(f"split from {patch.other}")
    elif first is Action.RETIRED:
        words.append(f"upstream took it in {patch.commit[:10]}" if patch.commit else "the base has it")
    words += [_WHY.get(action, f"also {action}") for action in later]
    return ", ".join(filter(None, words))
