"""Puts what was found of one patch into words, for every form of the status report and for `apply`."""

from typing import NamedTuple

from xlapatch.carry.verdicts import Method, Verdict
from xlapatch.cli.output.tables import some
from xlapatch.cli.output.terminal import count
from xlapatch.series.status.report import CommitInfo, PatchStatus

_ROLES = {Verdict.CONFLICT: "Broken by", Verdict.UPSTREAMED: "Taken in"}


class FileFinding(NamedTuple):
    path: str
    verdict: Verdict | None
    notes: list[str]


def remarks_on(patch: PatchStatus) -> list[str]:
    """Sum a patch up in a line or two."""
    remarks = [patch.summary] if patch.summary else []
    if patch.suggestion or patch.verdict is Verdict.BLOCKED:
        return remarks
    names = list(dict.fromkeys(stale.name for stale in patch.stale_names))
    if names and not (len(names) == 1 and names[0] in patch.summary):
        remarks.append(f"{count(len(names), 'stale name')}: {some(names)}")
    doubtful = sum(verdict.wants_reading for verdict in patch.file_verdicts.values())
    if doubtful and patch.verdict is Verdict.CONFLICT:
        remarks.append(f"{count(doubtful, 'other file')} to read")
    changes = [event for event in patch.timeline if any(what.startswith("changed") for what in event.what)]
    if changes and patch.verdict.safe:
        remarks.append(f"{count(len(changes), 'commit')} changed code that it edits")
    return remarks


def overall_findings(patch: PatchStatus) -> list[str]:
    """List what is said of the patch as a whole, and not of one file."""
    notes = [note.text for note in patch.notes if not note.path]
    if patch.verdict is Verdict.CONFLICT:
        doubtful = [path for path, verdict in patch.file_verdicts.items() if verdict.wants_reading]
        notes += [f"apart from the conflicts, read the result in {some(doubtful)}"] if doubtful else []
    repeats_a_note = any(note.text == patch.summary for note in patch.notes)
    return notes if repeats_a_note or not patch.summary else [patch.summary, *notes]


def suggestion_for(patch: PatchStatus) -> str | None:
    if not patch.suggestion:
        return None
    kept = ", and then has to be corrected, since it conflicts" if patch.conflicts else ""
    return f"Retire it if upstream's version will do. Otherwise it can be kept with `rebase --keep`{kept}."


def files_of(patch: PatchStatus) -> list[FileFinding]:
    """List each file with its own verdict and its notes. Stale names are listed apart."""
    notes: dict[str, list[str]] = {path: [] for path in patch.file_verdicts or patch.files}
    for note in patch.notes:
        if note.path and note.method is not Method.STALE_NAME:
            notes.setdefault(note.path, []).append(note.text)
    return [FileFinding(path, patch.file_verdicts.get(path), texts) for path, texts in sorted(notes.items())]


def stale_names_of(patch: PatchStatus) -> dict[str, list[str]]:
    """Say what became of each stale name, file by file."""
    found: dict[str, list[str]] = {}
    for note in patch.notes:
        if note.method is Method.STALE_NAME:
            found.setdefault(note.path, []).append(note.text)
    return found


def doubts_of(patch: PatchStatus) -> dict[str, list[str]]:
    """List by file the notes that call for reading. Those on the whole patch have the empty path."""
    found: dict[str, list[str]] = {}
    for note in patch.notes:
        if note.method.verdict.wants_reading:
            found.setdefault(note.path, []).append(note.text)
    return dict(sorted(found.items()))


def commits_of(patch: PatchStatus) -> list[tuple[str, CommitInfo]]:
    """List the commits that explain the verdict, each with what it did."""
    roles: dict[str, tuple[str, CommitInfo]] = {}
    taken = patch.reverted_by or patch.verdict is Verdict.UPSTREAMED
    for role, commit in (
        ("Taken in" if taken else "Compare with", patch.taken_by),
        ("Reverted in", patch.reverted_by),
        (_ROLES.get(patch.verdict, "Since"), patch.responsible),
    ):
        if commit:
            roles.setdefault(commit.commit, (role, commit))
    return list(roles.values())
