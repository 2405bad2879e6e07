"""What `build` would do, and what it did."""

import posixpath
import shlex
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from xlapatch.builds.built import LOG_NAME, Built
from xlapatch.builds.failure import Failure
from xlapatch.builds.full.plan import FullPlan
from xlapatch.builds.quick.plan import QuickPlan
from xlapatch.builds.record import BuiltSource, Kind, Record
from xlapatch.cli.output.terminal import count, print_json, printable, quote, say, suggest, tidy_path
from xlapatch.cli.report.apply import show_patches

_MOST_EDITS = 5
_MOST_NAMES = 3


def show_plan_as(plan: FullPlan | QuickPlan, *, json: bool, cached: bool) -> None:
    """Print what will be built. As JSON, only a dry run prints its plan."""
    if json:
        if plan.request.dry_run:
            _show_plan_json(plan, cached=cached)
        return
    record = plan.record
    if plan.outcomes:
        show_patches(plan.outcomes)
        print()
    _line("XLA", f"{tidy_path(plan.xla)} {_source(record.xla)}")
    if record.pin and record.xla.commit != record.pin:
        _line("", f"JAX pins {record.pin[:12]} instead")
    if plan.jax:
        _line("JAX", f"{tidy_path(plan.jax.root)} {_source(record.jax)}")
    if record.tensorflow:
        _line("Wheel", record.tensorflow)
    _line("Version", f"{record.version}, for {record.options.backend} and Python {record.options.python}")
    if isinstance(plan, FullPlan):
        _line("Wheels", tidy_path(plan.folder) + (", where they are built already" if cached else ""))
    print()
    if isinstance(plan, FullPlan) and plan.request.dry_run:
        _show_command(plan)
    elif isinstance(plan, QuickPlan) and plan.request.dry_run:
        _show_sources(plan, cached=cached)


def _show_command(plan: FullPlan) -> None:
    say(f"Would run, in {tidy_path(plan.jax.root)}:")
    words = [printable(shlex.quote(word)) for word in _command(plan)]
    print(" \\\n    ".join(["  " + " ".join(words[:4]), *words[4:]]))


def _show_sources(plan: QuickPlan, *, cached: bool) -> None:
    sources = plan.files.sources
    say(f"{'Already compiled' if cached else 'Would compile'} {count(len(sources), 'file')}:", style="bold")
    for path, causes in sorted(sources.items()):
        say(path if path in causes else f"{path}, which includes {', '.join(causes)}", indent=2, hang=4)
    print()
    _show_left_out(plan.record)
    if not cached:
        say("Only compiling them shows whether the wheel will call each changed function.")


def _show_left_out(record: Record) -> None:
    if record.left_out:
        say("Left out:", style="bold")
        for it in record.left_out:
            whose = ", ".join(it.patches) or "your edit"
            say(f"{whose}: {it.path} {it.why}" if it.path else f"{whose}: {it.why}", indent=2, hang=4)
        print()


def _show_changed(record: Record) -> None:
    if record.changed:
        say("Changed:", style="bold")
        for path, names in sorted(record.changed.items()):
            more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
            listed = ", ".join(names[:_MOST_NAMES]) + more or "no code differs from stock"
            say(f"{posixpath.basename(path)}: {listed}", indent=2, hang=4)
        print()


def _command(plan: FullPlan) -> list[str]:
    return [plan.request.choices.redact(word) for word in plan.command]


def _line(label: str, text: str) -> None:
    say(f"{label:8} {text}", hang=9)


def _source(source: BuiltSource) -> str:
    edits = ", ".join(source.edits[:_MOST_EDITS]) + (", ..." if len(source.edits) > _MOST_EDITS else "")
    place = f"at {source.commit[:12]}" if source.commit else "with no history"
    return place + (f", with your edits of {edits}" if edits else "")


def _show_plan_json(plan: FullPlan | QuickPlan, *, cached: bool) -> None:
    how = {"cwd": str(plan.jax.root), "command": _command(plan)} if isinstance(plan, FullPlan) else {}
    what = {"sources": sorted(plan.files.sources)} if isinstance(plan, QuickPlan) else {}
    state = {"dry_run": True, "built": False, "cached": cached}
    print_json({**state, **_record_json(plan.record), "folder": str(plan.folder), **how, **what})


def _record_json(record: Record) -> dict[str, object]:
    """Return the record as JSON, where `patches` is the order in which they go on, as `apply --jax` lists it."""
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
    is_quick = record.kind is Kind.QUICK
    if is_quick:
        _show_changed(record)
        _show_left_out(record)
        say(f"{did} a plugin on {record.tensorflow}, in {tidy_path(built.folder)}")
    else:
        say(f"{did} {count(len(record.wheels), 'wheel')} in {tidy_path(built.folder)}")
        for wheel in record.wheels:
            say(wheel.file, indent=2)
    if environment:
        say(f"Installed and {'run' if is_quick else 'imported'} in {tidy_path(environment)}")
        suggest("test", *repeated)
    else:
        say(f"Add --install to put {'it' if is_quick else 'them'} in an environment for `xlapatch test` and `run`.")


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
