"""What `build` would do, and what it did."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from xlapatch.build.failure import Failure
from xlapatch.build.plan import Plan
from xlapatch.build.record import Record, Source
from xlapatch.build.run import LOG_NAME, Built
from xlapatch.report.applied import show_patches
from xlapatch.report.output import count, print_json, printable, quote, say, suggest, tidy_path

_MOST_EDITS = 5


def show_plan(plan: Plan, *, cached: bool) -> None:
    record = plan.record
    if plan.outcomes:
        show_patches(plan.outcomes)
        print()
    _line("XLA", f"{tidy_path(plan.xla)} {_source(record.xla)}")
    if record.xla.commit != record.pin:
        _line("", f"JAX pins {record.pin[:12]} instead")
    _line("JAX", f"{tidy_path(plan.jax.root)} {_source(record.jax)}")
    _line("Version", f"{record.version}, for {record.options.backend} and Python {record.options.python}")
    _line("Wheels", tidy_path(plan.folder) + (", where they are built already" if cached else ""))
    print()


def show_command(plan: Plan) -> None:
    say(f"Would run, in {tidy_path(plan.jax.root)}:")
    words = [printable(shlex.quote(word)) for word in _command(plan)]
    print(" \\\n    ".join(["  " + " ".join(words[:4]), *words[4:]]))


def _command(plan: Plan) -> list[str]:
    return [plan.request.choices.redact(word) for word in plan.command]


def _line(label: str, text: str) -> None:
    say(f"{label:8} {text}", hang=9)


def _source(source: Source) -> str:
    edits = ", ".join(source.edits[:_MOST_EDITS]) + (", ..." if len(source.edits) > _MOST_EDITS else "")
    place = f"at {source.commit[:12]}" if source.commit else "with no history"
    return place + (f", with your edits of {edits}" if edits else "")


def show_plan_json(plan: Plan, *, cached: bool) -> None:
    where = {"folder": str(plan.folder), "cwd": str(plan.jax.root), "command": _command(plan)}
    print_json({"dry_run": True, "built": False, "cached": cached, **_record_json(plan.record), **where})


def _record_json(record: Record) -> dict[str, object]:
    """Here `patches` is the order in which they go on, as `apply --jax` lists it."""
    fields = asdict(record)
    return {**fields, "patches": [*fields["jax_patches"], *fields["patches"]]}


def show_json(built: Built, environment: Path | None) -> None:
    log = built.folder / LOG_NAME
    print_json(
        {
            "dry_run": False,
            "built": not built.failure,
            "cached": built.cached,
            **_record_json(built.record),
            "folder": str(built.folder.absolute()),
            "log": str(log.absolute()) if log.is_file() else None,
            "environment": str(environment) if environment else None,
            "failure": asdict(built.failure) if built.failure else None,
        }
    )


def show(built: Built, environment: Path | None, repeated: Sequence[str]) -> None:
    record = built.record
    if built.failure:
        _show_failure(built.failure)
        say(f"The full log is {tidy_path(built.folder / LOG_NAME)}")
        return
    did = "Already built:" if built.cached else f"Built in {_duration(record.seconds or 0)}:"
    say(f"{did} {count(len(record.wheels), 'wheel')} in {tidy_path(built.folder)}")
    for wheel in record.wheels:
        say(wheel.file, indent=2)
    if environment:
        say(f"Installed and imported in {tidy_path(environment)}")
        suggest("test", *repeated)
    else:
        say("Add --install to put them in an environment for `xlapatch test` and `run`.")


def _duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60} h {minutes % 60} min" if minutes >= 60 else f"{minutes} min {seconds} s"


def _show_failure(failure: Failure) -> None:
    say(f"Failed: {failure.message}.", style="red")
    if failure.text.strip():
        quote(failure.text)
    place = f"{failure.path}:{failure.line}"
    if failure.patch:
        say(f"The patch {failure.patch} wrote {place}.", style="bold")
    elif failure.touched_by:
        say(f"No patch wrote {place}, but the file is changed by {', '.join(failure.touched_by)}.")
    elif failure.path:
        say(f"No patch changes {failure.path}.")
