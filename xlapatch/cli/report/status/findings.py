# SHIM: only `apply` uses this, and it belongs in its file.
from xlapatch.series.status.report import PatchStatus


def doubts_of(patch: PatchStatus) -> dict[str, list[str]]:
    """List by file the notes that call for reading. Those on the whole patch have the empty path."""
    found: dict[str, list[str]] = {}
    for note in patch.notes:
        if note.method.verdict.wants_reading:
            found.setdefault(note.path, []).append(note.text)
    return dict(sorted(found.items()))
