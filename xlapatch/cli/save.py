"""Turn your edits of the checkout into a new patch, or add them to the patch NAME.

New files count, unless git ignores them or they are an editor's leftovers. The
patch is written against the series' base, and later patches are carried over
it. The checkout's files stay as they are, and from now on `unapply` takes these
edits off too.
"""

import argparse
from collections.abc import Sequence

from xlapatch.cli import options
from xlapatch.cli.output.terminal import count, print_json, say, show_problems, show_rule_update, suggest
from xlapatch.errors import Problem
from xlapatch.manifest.schema import KINDS
from xlapatch.series.load import load_series
from xlapatch.series.save import entry_to_save, save
from xlapatch.system.folder import locked
from xlapatch.system.trees import writes_of

EXAMPLE = "xlapatch save faster-cse --reason 'CSE is quadratic on our models.'\n  xlapatch save faster-cse xla/service"
_MOST_WARNINGS = 5


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.offer_names(add("name", metavar="NAME", help="the patch to add the edits to, or a new name"))
    add("paths", nargs="*", metavar="PATH", help="save only these files or folders")
    add("--reason", default="", metavar="TEXT", help="why the patch exists; needed for a new one")
    add("--kind", choices=KINDS, metavar="KIND", help=f"the entry's kind: {', '.join(KINDS)}")
    add("--context", type=int, choices=range(10), default=3, metavar="N", help="lines of it in a new patch; default: 3")
    add("--dry-run", action="store_true", help="say what would be saved, and write nothing")
    options.add_places(parser, objects=True)
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    path = options.manifest_path(args)
    with locked(path.parent):
        series = load_series(path)
        request = options.request(args, series.manifest, may_fetch=not args.dry_run)
        entry = entry_to_save(series.manifest, args.name, args.reason, args.kind)
        saved = save(series, request, entry, args.paths, args.context)
    edits, paths = saved.edits, list(writes_of(saved.edits.change))
    if args.json:
        report = {
            "name": entry.name,
            "file": entry.file,
            "created": saved.created,
            "paths": paths,
            "carried": saved.carried,
            "left_out": edits.leftovers,
            "reset": edits.reset,
            "rule": saved.edit.rule.as_json(),
            "dry_run": args.dry_run,
        }
        print_json(report)
        return 0

    _warn(edits.leftovers, "was left out, as an editor's or a tool's leftover", "To save such a file, name it.")
    hint = "`xlapatch apply` puts the series back. To take a file out of a patch, name the file."
    _warn(edits.reset, "no longer has the series' change, which was not saved as an edit", hint)
    for edited in paths:
        say(edited, indent=2)
    verb, were = ("Would save", "would be") if args.dry_run else ("Saved", "were")
    into = "as the new patch" if saved.created else "into"
    say(f"{verb} the edits of {count(len(paths), 'file')} {into} {entry.name}: {entry.file}")
    if saved.carried:
        say(f"Later patches that {were} rewritten to fit: {', '.join(saved.carried)}.")
    show_rule_update(saved.edit.rule, dry_run=args.dry_run)
    if not args.dry_run:
        suggest("check", *options.repeated(args))
    return 0


def _warn(paths: Sequence[str], message: str, hint: str) -> None:
    """Warn of a few of `paths`, since after `git stash` there is one for each file of the series."""
    lines = [f"{path}: {message}" for path in paths[:_MOST_WARNINGS]]
    if len(paths) > _MOST_WARNINGS:
        lines.append(f"the same holds for {len(paths) - _MOST_WARNINGS} more")
    if lines:
        show_problems([*map(Problem, lines[:-1]), Problem(lines[-1], hint)], "warning")
