"""Prints a rebase as JSON."""

from collections.abc import Sequence
from dataclasses import asdict

from xlapatch.cli.output.terminal import print_json
from xlapatch.cli.report import rule
from xlapatch.rebase.fates import Moved, Rebase
from xlapatch.rebase.interdiff import interdiff
from xlapatch.rebase.request import Aborted
from xlapatch.series.status.report import describe


def show_json(result: Rebase, flags: Sequence[str], *, dry_run: bool) -> None:
    print_json(
        {
            "base": result.old_base,
            "onto": result.onto,
            "flags": list(flags),
            "finished": result.finished,
            "dry_run": dry_run,
            "stopped_at": result.stop.name if result.stop else None,
            "patches": [_patch(moved) for moved in result.patches],
            "to_edit": [str(path) for path in result.to_edit],
            "fixups": [asdict(fixup) for fixup in result.fixups],
            "tree": result.session.tree,
            "kept": [str(path) for path in result.kept],
            "rule": rule.as_json(result.bump.rule) if result.bump else None,
        }
    )


def _patch(moved: Moved) -> dict[str, object]:
    status, taken_by = describe(moved.outcome), moved.outcome.taken_by
    return {
        "name": status.name,
        "verdict": status.verdict,
        "commit": moved.commit.commit if moved.commit else None,
        "result": moved.fate,
        "by_hand": moved.by_hand,
        "reused": bool(moved.reused),
        "follows": moved.follows,
        "suggestion": status.suggestion,
        "difference": status.difference,
        "reverted_by": taken_by.reverted_by if taken_by else None,
        "stale_names": [asdict(name) for name in status.stale_names],
        "file_verdicts": status.file_verdicts,
        "doubts": moved.doubts,
        "conflicts": [asdict(conflict) for conflict in status.conflicts],
        "diff": status.diff,
        "interdiff": interdiff(moved),
    }


def show_aborted_json(aborted: Aborted) -> None:
    print_json({"aborted": True, "remembered": aborted.remembered, "kept": [str(path) for path in aborted.kept]})
