"""What `import` did."""

from collections.abc import Sequence

from xlapatch.cli.output.terminal import count, print_json, say, suggest
from xlapatch.project.importing.enter import Imported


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
