"""What `export` wrote, or found out of date."""

from xlapatch.report import apply
from xlapatch.report.terminal import count, print_json, say
from xlapatch.series.export import SNIPPET_FILE, Export


def show(export: Export) -> None:
    apply.show_patches(export.outcomes)
    print()
    patches = count(sum(bool(outcome.change) for outcome in export.outcomes), "patch")
    if not export.files:
        apply.show_refusal(export.outcomes)
    elif export.stale:
        say(f"The export in {export.out} is out of date: {', '.join(export.stale)}. Export again, without --check.")
    elif export.only_checked:
        say(f"The export in {export.out} is up to date, with {patches}.")
    else:
        say(f"Exported {patches} to {export.out}.")
        if SNIPPET_FILE in export.files:
            say(f"The rule that lists them is in {export.out / SNIPPET_FILE}.")


def show_json(export: Export) -> None:
    written = [] if export.only_checked else list(export.files)
    patches = apply.patches_json(export.outcomes)
    print_json({"out": str(export.out), "written": written, "stale": list(export.stale), "patches": patches})
