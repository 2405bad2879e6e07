"""Find the upstream commit that broke COMMAND, and the patches that it takes to break it.

COMMAND runs in a checkout of xlapatch's own, with the series carried onto each
commit. Exit 0 means good, 125 means that the commit cannot be tested, and any
other means bad. Without a command, `xlapatch check` decides. Run the same
bisect again to go on after an interruption.

With --quick, only commits that have a TensorFlow wheel are tried. COMMAND runs
on a quick build of each, and is `xlapatch test` unless you give another.
"""

import argparse

from xlapatch.automation.bisect import BisectOptions, BisectResult, Result, bisect_series
from xlapatch.cli import options
from xlapatch.cli.output.tables import commit_line
from xlapatch.cli.output.terminal import count, print_json, say, tidy_path
from xlapatch.errors import BadInput
from xlapatch.system.store import plain

EXAMPLE = """xlapatch bisect --good 5a9e73cbd9 --bad main
  xlapatch bisect --good v1 --bad v2 --quick -- xlapatch test -k mlp"""
_MOST_SHOWN = 10


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--good", required=True, metavar="REV", help="a commit at which it works")
    add("--bad", required=True, metavar="REV", help="a later one at which it does not")
    add("--timeout", type=options.duration, metavar="T", help="a run that takes longer is bad: 90s, 2h")
    add("--restart", action="store_true", help="forget the results of an earlier try")
    options.add_json(parser)
    options.add_program(parser)

    add = parser.add_argument_group("on quick builds").add_argument
    add("--quick", action="store_true", help="run it on a quick build, at commits that have a wheel")
    add("--backend", choices=["cpu", "cuda"], help="what to build for (default: cpu)")
    add("--wheel", metavar="SPEC", help="the package of nightlies; default: check.wheel's")

    options.add_selection(parser)
    options.add_workspace(parser.add_argument_group(options.PLACES))


def run(args: argparse.Namespace) -> int:
    backend = None
    if args.quick:
        backend = args.backend or "cpu"
    elif args.backend or args.wheel:
        raise BadInput("--backend and --wheel are only for a quick build", "Add --quick, or leave them out.")
    chosen = BisectOptions(args.good, args.bad, options.program(args), args.timeout, args.restart, backend, args.wheel)
    result = bisect_series(options.workspace(args), chosen)
    is_exact = len(result.candidates) == 1
    if args.json:
        needs_patches = None if result.patches is None else bool(result.patches)
        print_json({"commit": result.bad if is_exact else None, "needs_patches": needs_patches, **plain(result)})
    else:
        _show_commits(result)
        _show_cause(result)
    return int(not is_exact)


def _show_commits(result: BisectResult) -> None:
    commits = result.candidates
    if len(commits) == 1:
        say("The first bad commit:", style="bold")
    else:
        span = f"{result.good[:10]}..{result.bad[:10]}"
        say(f"The first bad commit is one of {count(len(commits), 'commit')}, in {span}:", style="bold")
    for commit in commits[:_MOST_SHOWN]:
        say(commit_line(commit), indent=2, hang=2)
    if more := commits[_MOST_SHOWN:]:
        say(f"and {len(more):,} more", indent=2)
    elif len(commits) == 1 and commits[0].link:
        say(commits[0].link, indent=2)
    print()


def _show_cause(result: BisectResult) -> None:
    for note in result.notes:
        say(note)
    if result.patches is None:
        say("Whether the failure needs our patches cannot be told, since an end of the range was not tested.")
    elif result.patches:
        say(f"The failure needs {' and '.join(result.patches)}.", style="bold")
    else:
        say("The failure needs none of our patches: stock XLA has it too.", style="bold")
    logs = {trial.commit: trial.log for trial in reversed(result.trials) if trial.result is Result.BAD}
    for commit in reversed(result.candidates):
        if log := logs.get(commit.commit):
            say(f"Its output is in {tidy_path(log)}")
            break
