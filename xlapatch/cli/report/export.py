"""What `export` wrote, or found out of date."""

import shlex

from xlapatch.cli.output.terminal import count, print_json, say
from xlapatch.cli.report import apply
from xlapatch.project.export.bazel import SNIPPET_FILE
from xlapatch.project.export.export import Export
from xlapatch.project.export.patches import MBOX_FILE


def show(export: Export) -> None:
    apply.show_patches(export.outcomes)
    print()
    for note in export.notes:
        say(note, hang=2, style="yellow")
    patches = count(sum(bool(outcome.change) for outcome in export.outcomes), "patch")
    if not export.files:
        apply.show_refusal(export.outcomes)
    elif export.stale:
        say(f"The export in {export.out} is out of date: {', '.join(export.stale)}. Export again, without --check.")
    elif export.only_checked:
        say(f"The export in {export.out} is up to date, with {patches}.")
    else:
        place = export.out / export.files[0] if len(export.files) == 1 else export.out
        say(f"Exported {patches} to {place}.")
        if MBOX_FILE in export.files:
            say("Apply it with these options, or git drops carriage returns and a subject's [tags]:")
            say(shlex.join(["git", "am", "--keep-cr", "--keep-non-patch", str(place.absolute())]), indent=2)
        if SNIPPET_FILE in export.files:
            say(f"The rule that lists them is in {export.out / SNIPPET_FILE}.")


def show_json(export: Export) -> None:
    written = [] if export.only_checked else list(export.files)
    patches = apply.patches_json(export.outcomes)
    files = {"out": str(export.out), "written": written, "stale": list(export.stale)}
    print_json({**files, "patches": patches, "notes": list(export.notes)})
