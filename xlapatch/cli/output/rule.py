"""What a command did to the project's own rule, and what it left for the user to do."""

from xlapatch.cli.output.terminal import say
from xlapatch.errors import BadInput
from xlapatch.series.rule import RuleUpdate


def show(update: RuleUpdate, *, dry_run: bool) -> None:
    if update.done:
        print()
        say("These would change too:" if dry_run else "These changed too:")
    for line in update.done:
        say(line, indent=2, hang=2)
    if update.left:
        print()
        say("That would leave this to do:" if dry_run else "Left to do:", style="yellow")
    for problem in update.left:
        say(f"{problem}.", indent=2, hang=2, style="yellow")
        say(problem.hint, indent=4)


def as_json(update: RuleUpdate) -> dict[str, object]:
    return {"files": list(update.writes), "done": list(update.done), "left": BadInput.json_for(update.left)}
