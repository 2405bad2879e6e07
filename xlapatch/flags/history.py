"""Names the upstream commits that removed or changed the flags in an audit."""

import bisect
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from xlapatch.carry.revisions import Revisions
from xlapatch.errors import Unavailable
from xlapatch.flags.audit import FlagAudit, FlagDrift
from xlapatch.flags.definitions import FLAGS_FILE, defines, read_flags
from xlapatch.flags.findings import FlagFinding
from xlapatch.repo import remote
from xlapatch.repo.history import versions_of
from xlapatch.repo.objects import Repo
from xlapatch.series.status.report import CommitInfo
from xlapatch.series.status.survey import commit_info

_BATCH = 100
_NOT_DEFINED = ("unknown", "foreign")


def with_commits(result: FlagAudit, base: Revisions, track: str) -> FlagAudit:
    """Return the audit with the commit behind each removed or changed flag, as far as the clone can tell.

    A flag that the base never had is looked for on `track`, the branch that the series follows.
    """
    try:
        return _blamed(result, base, track)
    except Unavailable:
        lack = f"The clone lacks older versions of {FLAGS_FILE}. Add --fetch to name commits."
        return replace(result, missing=(*result.missing, lack))


def _blamed(result: FlagAudit, base: Revisions, track: str) -> FlagAudit:
    if not base.history or not result.base:
        return result
    known, start = base.history, result.base

    def info(commit: str | None) -> CommitInfo | None:
        return commit_info(known, commit) if commit else None

    findings = (finding for profile in result.profiles for finding in profile.findings)
    unknown = {it.flag for it in findings if it.kind in _NOT_DEFINED and it.flag}
    gone = _removals(known.repo, start, unknown)
    tip = (result.upstream or remote.tracked(known.repo, known.url, track)) if unknown - gone.keys() else None
    coming = _additions(known.repo, start, tip, unknown - gone.keys()) if tip else {}

    def explained(finding: FlagFinding) -> FlagFinding:
        if finding.kind == "unknown" and finding.flag in coming:
            added = known.repo.commit(coming[finding.flag])
            hint = (
                f"It is newer than the base: upstream adds it in {added.oid[:10]} ({added.date}). Rebase, or remove it."
            )
            return replace(finding, hint=hint)
        if finding.kind not in _NOT_DEFINED or finding.flag not in gone:
            return finding
        message, commit = f"--{finding.flag} was removed, so XLA stops at start", gone[finding.flag]
        return replace(
            finding, kind="unknown", message=message, hint="Remove it.", commit=commit, responsible=info(commit)
        )

    changes = []
    if upstream := result.upstream:
        removed = _removals(known.repo, upstream, [it.flag for it in result.changes if it.kind == "removed"])
        for it in result.changes:
            commit = removed.get(it.flag) if it.kind == "removed" else _changer(known.repo, start, upstream, it)
            changes.append(replace(it, commit=commit, responsible=info(commit)))
    profiles = tuple(replace(it, findings=tuple(map(explained, it.findings))) for it in result.profiles)
    return replace(result, profiles=profiles, changes=tuple(changes))


def _removals(repo: Repo, revision: str, names: Collection[str]) -> dict[str, str]:
    """Find the last commit that removed each of `names` that existed before `revision`."""
    found, left = dict[str, str](), set(names)
    versions = versions_of(repo, FLAGS_FILE, revision) if left else []
    for index, (commit, before) in enumerate(versions):
        if not left:
            break
        if index % _BATCH == 0:
            repo.want([blob.oid for _, blob in versions[index : index + _BATCH] if blob])
        source = repo.file(before, FLAGS_FILE).data if before else b""
        found |= {name: commit for name in left if defines(source, name)}
        left -= found.keys()
    return found


def _additions(repo: Repo, base: str, tip: str, names: Collection[str]) -> dict[str, str]:
    """Find the commit after `base` that added each of `names` that `tip` defines."""

    def has(commit: str, name: str) -> bool:
        file = repo.tree(commit).get(FLAGS_FILE)
        return bool(file and defines(file.data, name))

    defined = [name for name in names if has(tip, name)]
    commits = [commit for commit, _ in reversed(versions_of(repo, FLAGS_FILE, tip, base))] if defined else []
    firsts = {name: bisect.bisect_left(commits, True, key=partial(has, name=name)) for name in defined}
    return {name: commits[first] for name, first in firsts.items() if first < len(commits)}


def _changer(repo: Repo, base: str, upstream: str, drift: FlagDrift) -> str | None:
    """Find the commit from which a flag has its new form, if that came with an edit of the flags' own file."""

    def has_changed(commit: str) -> bool:
        flag = read_flags(repo.tree(commit)).get(drift.flag)
        if not flag:
            return False
        if drift.kind in ("type", "default"):
            return drift.after == (flag.type if drift.kind == "type" else flag.default)
        return flag.no_op if drift.kind == "no-op" else flag.deprecated

    if drift.kind == "pass":
        return None
    commits = [commit for commit, _ in reversed(versions_of(repo, FLAGS_FILE, upstream, base))]
    first = bisect.bisect_left(commits, True, key=has_changed)
    if first == len(commits) or has_changed(repo.resolve(f"{commits[first]}^") or base):
        return None
    return commits[first]
