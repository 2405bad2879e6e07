"""Adds to an audit the commits that are responsible for what it found."""

from dataclasses import replace

from xlapatch.carry.revisions import Revisions
from xlapatch.errors import Unavailable
from xlapatch.flags import history
from xlapatch.flags.audit import Audit, Drift
from xlapatch.flags.findings import Finding
from xlapatch.flags.source import FLAGS_FILE, Flag
from xlapatch.repo.objects import Repo
from xlapatch.series.status.report import CommitInfo
from xlapatch.series.status.survey import commit_info


def with_commits(result: Audit, base: Revisions) -> Audit:
    try:
        return _blamed(result, base)
    except Unavailable:
        lack = f"The clone lacks older versions of {FLAGS_FILE}. Add --fetch to name commits."
        return replace(result, missing=(lack,))


def _blamed(result: Audit, base: Revisions) -> Audit:
    if not base.history or not result.base:
        return result
    known, start = base.history, result.base

    def info(commit: str | None) -> CommitInfo | None:
        return commit_info(known, commit) if commit else None

    unknown = {it.flag for profile in result.profiles for it in profile.findings if it.kind == "unknown" and it.flag}
    gone = history.removals(known.repo, start, unknown)

    def explained(finding: Finding) -> Finding:
        if finding.kind != "unknown" or finding.flag not in gone:
            return finding
        message, commit = f"--{finding.flag} was removed, so XLA stops at start", gone[finding.flag]
        return replace(finding, message=message, hint="Remove it.", commit=commit, responsible=info(commit))

    changes = []
    if upstream := result.upstream:
        removed = history.removals(known.repo, upstream, [it.flag for it in result.changes if it.kind == "removed"])
        for it in result.changes:
            commit = removed.get(it.flag) if it.kind == "removed" else _changer(known.repo, start, upstream, it)
            changes.append(replace(it, commit=commit, responsible=info(commit)))
    profiles = tuple(replace(it, findings=tuple(map(explained, it.findings))) for it in result.profiles)
    return replace(result, profiles=profiles, changes=tuple(changes))


def _changer(repo: Repo, base: str, upstream: str, drift: Drift) -> str | None:
    def has_changed(flag: Flag | None) -> bool:
        facts = {"type": flag.type == drift.after, "default": flag.default == drift.after} if flag else {}
        return bool(flag and (facts | {"no-op": flag.no_op, "deprecated": flag.deprecated})[drift.kind])

    return history.changer(repo, base, upstream, drift.flag, has_changed)
