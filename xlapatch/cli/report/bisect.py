"""What `bisect` found."""

from dataclasses import asdict

from xlapatch.automation.bisect.search import BisectResult
from xlapatch.automation.bisect.trial import Result
from xlapatch.cli.output.tables import commit_line
from xlapatch.cli.output.terminal import count, print_json, say, tidy_path

_MOST_SHOWN = 10


def show(answer: BisectResult) -> None:
    candidates = answer.candidates
    if len(candidates) == 1:
        say("The first bad commit:", style="bold")
    else:
        span = f"{answer.good[:10]}..{answer.bad[:10]}"
        say(f"The first bad commit is one of {count(len(candidates), 'commit')}, in {span}:", style="bold")
    for commit in candidates[:_MOST_SHOWN]:
        say(commit_line(commit), indent=2, hang=2)
    if len(candidates) > _MOST_SHOWN:
        say(f"and {len(candidates) - _MOST_SHOWN:,} more", indent=2)
    elif len(candidates) == 1 and candidates[0].link:
        say(candidates[0].link, indent=2)
    print()
    for note in answer.notes:
        say(note)
    if answer.patches is None:
        say("Whether the failure needs our patches cannot be told, since an end of the range was not tested.")
    elif answer.patches:
        say(f"The failure needs {' and '.join(answer.patches)}.", style="bold")
    else:
        say("The failure needs none of our patches: stock XLA has it too.", style="bold")
    failed = {it.commit: it.log for it in reversed(answer.trials) if it.result is Result.BAD}
    if log := next(filter(None, (failed.get(it.commit) for it in reversed(candidates))), None):
        say(f"Its output is in {tidy_path(log)}")


def show_json(answer: BisectResult) -> None:
    commit = answer.bad if len(answer.candidates) == 1 else None
    needs = None if answer.patches is None else bool(answer.patches)
    print_json({"commit": commit, "needs_patches": needs, **asdict(answer)})
