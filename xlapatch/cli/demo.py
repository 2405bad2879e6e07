"""Try xlapatch with no network: write a small upstream in XLA's layout, and run the real commands on it.

In its history one patch stays clean, one's file moves, one is absorbed and one conflicts. The folder is left for
you to play in.
"""

import argparse
import contextlib
import os
import shlex
from pathlib import Path

from xlapatch.checkout.open import is_absent
from xlapatch.cli.main import main
from xlapatch.cli.output.terminal import say
from xlapatch.demo import write_sample
from xlapatch.errors import Refused

EXAMPLE = "xlapatch demo --dir /tmp/xlapatch-demo"
# Each step: what to say first, the command, and the exit code that shows it did what is said.
_TOUR = (
    ("The series applies to its base. Only work tree files change.", ["apply"], 0),
    ("Upstream has moved on. One run tells what it did to each patch.", ["status"], 1),
    ("One patch in full: the commit that broke it, and the two sides.", ["status", "raise-combine-threshold"], 1),
    (
        "A rebase would retire one patch, follow the move, and stop at the conflict.",
        ["rebase", "--onto", "main", "--dry-run"],
        1,
    ),
    ("The checkout goes back to its exact bytes.", ["unapply"], 0),
)


def configure(parser: argparse.ArgumentParser) -> None:
    help_text = "a new or empty folder; default: xlapatch-demo, or the first free name like it"
    parser.add_argument("--dir", type=Path, metavar="DIR", help=help_text)


def run(args: argparse.Namespace) -> int:
    folder = args.dir or _free_folder()
    if not is_absent(folder):
        raise Refused(f"{folder} is not empty", "Give a new or empty folder with --dir.")
    fork = write_sample(folder)
    say(f"Wrote a small upstream in {folder / 'xla'}, and a series of four patches in {fork}.")
    # These name the user's real series and checkout.
    set_aside = {name: os.environ.pop(name) for name in sorted(os.environ) if name.startswith("XLAPATCH_")}
    try:
        with contextlib.chdir(fork):
            for remark, command, expected in _TOUR:
                print()
                say(remark, style="cyan")
                say(f"$ xlapatch {shlex.join(command)}", style="bold")
                if (code := main(command)) != expected:
                    hint = "The output above says why."
                    raise Refused(f"the demo expected exit code {expected}, and got {code}", hint)
    finally:
        os.environ.update(set_aside)
    print()
    say("The folder is yours to play in. To resolve the conflict:", style="cyan")
    print("  cd", shlex.quote(str(fork)))
    if set_aside:
        print("  unset", shlex.join(set_aside))
    print("  xlapatch rebase --onto main")
    return 0


def _free_folder() -> Path:
    folder = Path("xlapatch-demo")
    number = 1
    while not is_absent(folder):
        number += 1
        folder = Path(f"xlapatch-demo-{number}")
    return folder
