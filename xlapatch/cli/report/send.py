"""What `send` made."""

import shlex
from dataclasses import asdict

from xlapatch.cli.output.tables import Row, table
from xlapatch.cli.output.terminal import count, paint, print_json, say, tidy_path
from xlapatch.series.editing.send import Sent


def show(sent: Sent, *, dry_run: bool) -> None:
    table([Row(patch.name, patch.verdict, [patch.subject]) for patch in sent.patches])
    print()
    onto = f"upstream's {sent.onto.oid[:10]} of {sent.onto.date}"
    commits = f"{count(len(sent.patches), 'commit')} by {sent.author}"
    say(f"The branch {sent.branch} {'would have' if dry_run else 'has'} {commits}, on {onto}.")
    if not dry_run:
        print(
            paint(f"Next: {shlex.join(['git', '-C', tidy_path(sent.root), 'push', 'YOUR-FORK', sent.branch])}", "bold")
        )


def show_json(sent: Sent, *, dry_run: bool) -> None:
    print_json(
        {
            "path": str(sent.root),
            "branch": sent.branch,
            "onto": sent.onto.oid,
            "author": sent.author,
            "patches": [asdict(patch) for patch in sent.patches],
            "dry_run": dry_run,
        }
    )
