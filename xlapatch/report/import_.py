"""What `import` and `save` did."""

from collections.abc import Sequence
from dataclasses import asdict

from xlapatch.report.terminal import count, print_json, say, suggest
from xlapatch.series.importing.enter import Imported
from xlapatch.series.save import Saved


def show_imported(result: Imported, what: str, repeated: Sequence[str], *, created: bool, dry_run: bool) -> None:
    manifest, patches = result.manifest, count(len(result.entries), "patch")
    for entry in result.entries:
        say(f"{entry.name}  {entry.file}" if entry.file != f"patches/{entry.name}.patch" else entry.name, hang=4)
    if result.entries:
        print()
    for note in (*(f"Left out, as XLA has no such file: {path}" for path in result.left_out), *result.notes):
        say(note, hang=2, style="yellow")
    where = f"a new {manifest.path}, based on {manifest.xla.base[:12]}" if created else manifest.path
    say(f"{'Would import' if dry_run else 'Imported'} {patches} from {what} into {where}.")
    if not dry_run:
        suggest("status", *repeated)


def show_imported_json(result: Imported, *, created: bool, dry_run: bool) -> None:
    keys = ("name", "file", "reason", "kind", "strip", "upstream", "base")
    print_json(
        {
            "manifest": str(result.manifest.path),
            "created": created,
            "dry_run": dry_run,
            "base": result.manifest.xla.base,
            "patches": [{key: getattr(entry, key) for key in keys} for entry in result.entries],
            "left_out": result.left_out,
            "notes": result.notes,
        }
    )


def show_saved(saved: Saved, repeated: Sequence[str], *, dry_run: bool) -> None:
    for path in saved.paths:
        say(path, indent=2)
    into = f"as the new patch {saved.name}" if saved.created else f"into {saved.name}"
    say(f"{'Would save' if dry_run else 'Saved'} the edits of {count(len(saved.paths), 'file')} {into}: {saved.file}")
    if saved.carried:
        say(f"Later patches that {'would be' if dry_run else 'were'} rewritten to fit: {', '.join(saved.carried)}.")
    if not dry_run:
        suggest("check", *repeated)


def show_saved_json(saved: Saved, *, dry_run: bool) -> None:
    print_json({**asdict(saved), "dry_run": dry_run})
