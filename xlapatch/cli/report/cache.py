"""What `cache` found on the disk, and what it cleared."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from xlapatch.builds.disk import Usage
from xlapatch.cli.output.tables import Row, table
from xlapatch.cli.output.terminal import print_json, say, tidy_path
from xlapatch.system.cache import cache_root


def show(parts: Sequence[Usage], freed: int | None, in_use: Sequence[Path]) -> None:
    rows = [Row(part.name, f"{_size(part.bytes):>8}", [part.holds]) for part in parts]
    table(rows, Row("PART", f"{'SIZE':>8}", ["HOLDS"]))
    print()
    for entry in in_use:
        say(f"{tidy_path(entry)} is in use, and stays.", hang=2)
    total = f"{_size(sum(part.bytes for part in parts))} in {tidy_path(cache_root())}."
    if freed is None:
        say(f"{total} `xlapatch cache --clear PART` deletes a part.")
    else:
        say(f"Freed {_size(freed)}. That leaves {total}")


def show_json(parts: Sequence[Usage], freed: int | None, in_use: Sequence[Path]) -> None:
    totals = {"folder": str(cache_root()), "bytes": sum(part.bytes for part in parts), "freed": freed}
    print_json({**totals, "parts": [asdict(part) for part in parts], "in_use": list(map(str, in_use))})


def _size(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 10**9 else f"{size / 1e6:,.0f} MB"
