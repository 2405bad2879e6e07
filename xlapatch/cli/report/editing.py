"""What `drop` and `sync` did to the series."""

from collections.abc import Sequence
from dataclasses import asdict

from xlapatch.cli.output.terminal import count, paint, print_json, say, suggest, tidy_path
from xlapatch.cli.report import rule
from xlapatch.series.editing.drop import Dropped
from xlapatch.series.editing.sync.plan import Action, SyncedPatch
from xlapatch.series.editing.sync.sync import Synced
from xlapatch.series.editing.write import SeriesEdit

_STYLES = {"added": "green", "dropped": "red", "disabled": "yellow", "left-behind": "yellow", "retired": "cyan"}
_WHY = {
    Action.ENABLED: "turned on, as the branch has it",
    Action.DISABLED: "it was never on the branch",
    Action.LEFT_BEHIND: "it is disabled, and stays on the old base",
}


def show_dropped(dropped: Dropped, repeated: Sequence[str], *, dry_run: bool) -> None:
    why = {it.name: f"it {it.why}" for it in dropped.dependents}
    for entry in dropped.entries:
        _row("dropped", entry.name, why.get(entry.name, ""))
    for name in dropped.rewritten:
        _row("refreshed", name, "")
    print()
    _show_notes(dropped.notes)
    left = len(dropped.edit.manifest.patches)
    summary = f"{'Would drop' if dry_run else 'Dropped'} {count(len(dropped.entries), 'patch')}, leaving {left:,}."
    say(summary if dropped.dependents or dropped.notes else f"{summary} No other patch requires or builds on that.")
    _finish(dropped.edit, dry_run=dry_run)
    if not dry_run:
        suggest("apply", *repeated)


def show_dropped_json(dropped: Dropped, *, dry_run: bool) -> None:
    print_json(
        {
            "dropped": [entry.name for entry in dropped.entries],
            "dependents": [{"name": it.name, "why": it.why} for it in dropped.dependents],
            "rewritten": dropped.rewritten,
            "notes": dropped.notes,
            **_edit_json(dropped.edit, dry_run=dry_run),
        }
    )


def show_synced(synced: Synced, branch: str, repeated: Sequence[str], *, dry_run: bool) -> None:
    changed = [patch for patch in synced.patches if patch.actions]
    refreshed = [patch for patch in changed if patch.actions == (Action.REFRESHED,)]
    for patch in changed:
        if patch not in refreshed:
            _row(patch.actions[0], patch.name, _detail(patch))
    if len(changed) > len(refreshed):
        print()
    _show_notes(synced.notes)
    if not synced.edit.writes:
        say(f"The series equals {branch} already.")
        return
    if synced.base != synced.old_base:
        say(f"The base {'would move' if dry_run else 'moved'} from {synced.old_base[:10]} to {synced.base[:10]}.")
    on_branch = sum(entry.on for entry in synced.edit.manifest.patches)
    same = sum(bool(patch.commit) for patch in synced.patches if not patch.actions)
    counts = f"{count(on_branch, 'patch')}, {same:,} of them unchanged"
    if refreshed:
        counts += f" and {len(refreshed):,} only refreshed to fit"
    say(f"The series {'would equal' if dry_run else 'now equals'} {branch}: {counts}.")
    _finish(synced.edit, dry_run=dry_run)
    if not dry_run:
        suggest("check", *repeated)


def _detail(patch: SyncedPatch) -> str:
    words = [] if patch.actions[0] not in _WHY else [_WHY[patch.actions[0]]]
    if patch.other:
        words.append(f"{'into' if Action.SQUASHED in patch.actions else 'split from'} {patch.other}")
    if Action.RETIRED in patch.actions:
        words.append(f"upstream took it in {patch.commit[:10]}" if patch.commit else "the base has it")
    return ", ".join((*words, *(_WHY.get(action, f"also {action}") for action in patch.actions[1:])))


def show_synced_json(synced: Synced, branch: str, *, dry_run: bool) -> None:
    print_json(
        {
            "branch": branch,
            "tip": synced.tip,
            "old_base": synced.old_base,
            "base": synced.base,
            "changed": bool(synced.edit.writes),
            "patches": [asdict(patch) for patch in synced.patches],
            "notes": synced.notes,
            **_edit_json(synced.edit, dry_run=dry_run),
        }
    )


def _row(word: str, name: str, detail: str) -> None:
    print(paint(f"{word:<11}", _STYLES.get(word, "")), paint(f"{name} ({detail})" if detail else name, ""))


def _show_notes(notes: Sequence[str]) -> None:
    for note in notes:
        say(note, hang=2, style="yellow")


def _finish(edit: SeriesEdit, *, dry_run: bool) -> None:
    if edit.backup and not dry_run:
        say(f"A copy of the series as it was is in {tidy_path(edit.backup.parent)}.")
    rule.show(edit.rule, dry_run=dry_run)


def _edit_json(edit: SeriesEdit, *, dry_run: bool) -> dict[str, object]:
    backup = str(edit.backup) if edit.backup and not dry_run else None
    return {"backup": backup, "rule": rule.as_json(edit.rule), "dry_run": dry_run}
