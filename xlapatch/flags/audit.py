"""Checks profiles against the flags at the series' base, and tells what upstream does to them, and in which commit."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from xlapatch.carry.revisions import CommitInfo, Revisions, UpstreamHistory
from xlapatch.checkout.apply import series_writes
from xlapatch.errors import Unavailable, XlapatchError, did_you_mean
from xlapatch.flags.definitions import (
    FLAGS_FILE,
    PASS_SOURCES,
    PROTO_FILE,
    FlagDefinition,
    absent_passes,
    defines,
    read_flags,
)
from xlapatch.flags.profiles import Profile, listed_profiles
from xlapatch.repo import remote
from xlapatch.repo.history import first_true, versions_of
from xlapatch.repo.objects import Repo
from xlapatch.series.load import Series
from xlapatch.system.trees import Overlay

if TYPE_CHECKING:
    from xlapatch.flags.findings import CheckedProfile, FlagFinding, NamedPass

_BATCH = 100
_NOT_DEFINED = ("unknown", "foreign")


@dataclass
class FlagDrift:
    """What upstream does to one flag that profiles set."""

    flag: str
    kind: str
    """removed, default, type, no-op, deprecated or pass."""
    summary: str
    before: str
    after: str | None
    profiles: list[str]
    needs_attention: bool = True
    commit: str | None = None
    responsible: CommitInfo | None = None


@dataclass
class FlagAudit:
    base: str | None
    upstream: str | None = None
    profiles: list[CheckedProfile] = field(default_factory=list)
    changes: list[FlagDrift] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    """What the clone lacks for a whole answer."""

    @property
    def findings(self) -> list[FlagFinding]:
        """Each finding once, though a profile that sources another repeats its findings."""
        return list(dict.fromkeys(finding for profile in self.profiles for finding in profile.findings))

    @property
    def needs_attention(self) -> bool:
        errors = any(finding.is_error for finding in self.findings)
        return errors or any(change.needs_attention for change in self.changes)

    @property
    def checked_in_part(self) -> list[str]:
        return [profile.name for profile in self.profiles if profile.unknowns]


def flags_with(series: Series, revisions: Revisions) -> dict[str, FlagDefinition]:
    """Read the flags at the target revision, with those that the series adds."""
    return read_flags(_source_with(series, revisions, (os.path.basename(FLAGS_FILE), os.path.basename(PROTO_FILE))))


def _source_with(series: Series, revisions: Revisions, endings: tuple[str, ...]) -> Overlay:
    """Return the target revision, with the series on it if that changes a file whose path has one of `endings`."""
    files = (file for name in series.on if name in series.patches for file in series.patches[name].files)
    if any(file.path.endswith(endings) for file in files):
        return Overlay(revisions.target, series_writes(series.carry(revisions)))
    return Overlay(revisions.target, {})


def audit(series: Series, profiles: Sequence[Profile], base: Revisions, upstream: Revisions | None) -> FlagAudit:
    """Check the profiles and their passes at the base and against `upstream`, and name the commits responsible."""
    result, named = _compare(series, profiles, base, upstream)
    try:
        _check_passes(result, named, series, base, upstream)
    except Unavailable:
        result.missing.append("The clone lacks some of XLA's source. Add --fetch to check pass names.")
    try:
        if base.history:
            _explain_findings(result, base.history, series.manifest.xla.track)
            _explain_changes(result, base.history)
    except Unavailable:
        result.missing.append(f"The clone lacks older versions of {FLAGS_FILE}. Add --fetch to name commits.")
    return result


def drift_lines(series: Series, revisions: Revisions) -> tuple[str, ...]:
    """Tell in a few lines, for `status` and `rebase`, what the target revision does to the listed profiles."""
    if not series.manifest.profiles or not revisions.history or revisions.commit == revisions.history.base:
        return ()
    try:
        base = revisions.history.onto(revisions.history.base)
        result, _ = _compare(series, listed_profiles(series.manifest), base, revisions)
    except XlapatchError as error:
        return (f"The profiles' flags were not compared: {error.problems[0]}.",)
    broken = [f"--{change.flag}" for change in result.changes if change.needs_attention]
    changed = [f"--{change.flag}" for change in result.changes if not change.needs_attention]
    groups = {
        "Upstream removes or breaks flags that the profiles set": broken,
        "Upstream changes the default of, or deprecates": changed,
        "Compared only in part, since some of their flags are not known until they run": result.checked_in_part,
    }
    return tuple(f"{lead}: {', '.join(names)}." for lead, names in groups.items() if names)


def _compare(
    series: Series, profiles: Sequence[Profile], base: Revisions, upstream: Revisions | None
) -> tuple[FlagAudit, list[NamedPass]]:
    """Make the part of the audit that needs only the flags' definitions, and list the passes that are named."""
    # Imported late, so that a series with no profiles does not wait for the parsers.
    from xlapatch.flags.findings import check_file

    flags, result, named = flags_with(series, base), FlagAudit(base.commit), []
    for profile in profiles:
        checked, passes = check_file(profile, flags)
        if checked.flags or checked.findings or checked.unknowns or not profile.is_found:
            result.profiles.append(checked)
            named += passes
    if upstream:
        result.upstream = upstream.commit
        result.changes += _drift(result.profiles, flags, flags_with(series, upstream))
    return result, named


def _drift(
    profiles: Sequence[CheckedProfile], before: Mapping[str, FlagDefinition], after: Mapping[str, FlagDefinition]
) -> Iterator[FlagDrift]:
    for name in dict.fromkeys(name for profile in profiles for name in profile.flags if name in before):
        old, new = before[name], after.get(name)
        users = [profile.name for profile in profiles if name in profile.flags]
        if not new:
            yield FlagDrift(name, "removed", "is removed", old.default, None, users)
        elif new.type != old.type:
            yield FlagDrift(name, "type", f"becomes {new.type}, from {old.type}", old.type, new.type, users)
        elif new.no_op and not old.no_op:
            yield FlagDrift(name, "no-op", "no longer does anything", old.default, new.default, users)
        elif new.default != old.default:
            summary = f"has the default {new.default or repr('')}, from {old.default or repr('')}"
            yield FlagDrift(name, "default", summary, old.default, new.default, users, needs_attention=False)
        elif new.deprecated and not old.deprecated:
            yield FlagDrift(name, "deprecated", "is deprecated", old.default, new.default, users, needs_attention=False)


def _check_passes(
    result: FlagAudit, named: Sequence[NamedPass], series: Series, base: Revisions, upstream: Revisions | None
) -> None:
    """Add a finding for each pass that the base lacks, and a change for each that only upstream lacks."""

    def look_up(revisions: Revisions | None, names: set[str]) -> tuple[set[str], list[str]]:
        if not revisions or not names:
            return set(), []
        repo = revisions.history.repo if revisions.history else None
        return absent_passes(_source_with(series, revisions, PASS_SOURCES), repo, names)

    names = {use.name for use in named}
    absent, known = look_up(base, names)
    gone, _ = look_up(upstream, names - absent)
    users: dict[tuple[str, str], list[str]] = {}
    for name, flag, where, profile in dict.fromkeys(named):
        if name in absent:
            message = f"XLA has no pass '{name}', and --{flag} takes the name in silence"
            hint = did_you_mean(name, known, "Use the text that the pass's name() returns.")
            profile.report("unknown-pass", flag, message, hint, where)
        elif name in gone and profile.name not in users.setdefault((flag, name), []):
            users[flag, name].append(profile.name)
    for (flag, name), files in users.items():
        result.changes.append(FlagDrift(flag, "pass", f"names the pass {name}, which is gone", name, None, files))


def _explain_findings(result: FlagAudit, history: UpstreamHistory, track: str) -> None:
    """Give each flag that the base lacks the commit that removed it, or else the one on `track` that adds it."""
    repo = history.repo
    unknown = {finding.flag for finding in result.findings if finding.kind in _NOT_DEFINED and finding.flag}
    gone = _removals(repo, history.base, unknown)
    tip = unknown - gone.keys() and (result.upstream or remote.tracked(repo, history.url, track))

    def has(name: str, commit: str) -> bool:
        file = repo.tree(commit).get(FLAGS_FILE)
        return bool(file and defines(file.data, name))

    def explained(finding: FlagFinding) -> FlagFinding:
        name = finding.flag or ""
        if finding.kind in _NOT_DEFINED and (commit := gone.get(name)):
            message = f"--{name} was removed, so XLA stops at start"
            finding = replace(finding, kind="unknown", message=message, hint="Remove it.")
            return replace(finding, commit=commit, responsible=history.commit_info(commit))
        if finding.kind == "unknown" and tip and (commit := _first_edit(history, tip, partial(has, name))):
            when = f"{commit[:10]} ({repo.commit(commit).date})"
            hint = f"It is newer than the base: upstream adds it in {when}. Rebase, or remove it."
            return replace(finding, hint=hint)
        return finding

    better = {finding: explained(finding) for finding in result.findings}
    for profile in result.profiles:
        profile.findings = [better[finding] for finding in profile.findings]


def _explain_changes(result: FlagAudit, history: UpstreamHistory) -> None:
    """Give each change the upstream commit that made it, if that was an edit of the flags' own file."""
    if not result.upstream:
        return
    repo = history.repo
    removals = _removals(repo, result.upstream, [change.flag for change in result.changes if change.kind == "removed"])

    def has(change: FlagDrift, commit: str) -> bool:
        flag = read_flags(repo.tree(commit)).get(change.flag)
        if not flag:
            return False
        signs = {"type": flag.type == change.after, "default": flag.default == change.after, "no-op": flag.no_op}
        return signs.get(change.kind, flag.deprecated)

    for change in result.changes:
        if change.kind == "removed":
            change.commit = removals.get(change.flag)
        elif change.kind != "pass":
            change.commit = _first_edit(history, result.upstream, partial(has, change))
        if change.commit:
            change.responsible = history.commit_info(change.commit)


def _removals(repo: Repo, revision: str, names: Collection[str]) -> dict[str, str]:
    """Find the last commit that removed each of `names` that existed before `revision`."""
    if not names:
        return {}
    found: dict[str, str] = {}
    versions = versions_of(repo, FLAGS_FILE, revision)
    for index, (commit, before) in enumerate(versions):
        if len(found) == len(names):
            break
        if index % _BATCH == 0:
            repo.want([blob.oid for _, blob in versions[index : index + _BATCH] if blob])
        if before:
            source = repo.file(before, FLAGS_FILE).data
            found |= {name: commit for name in names if name not in found and defines(source, name)}
    return found


def _first_edit(history: UpstreamHistory, tip: str, holds: Callable[[str], bool]) -> str | None:
    """Find the edit of the flags' file, between the base and `tip`, that made something true of a commit."""
    if not holds(tip):
        return None
    commits = [commit for commit, _ in reversed(versions_of(history.repo, FLAGS_FILE, tip, history.base))]
    first = first_true(commits, holds)
    if first == len(commits) or holds(history.repo.resolve(f"{commits[first]}^") or history.base):
        return None
    return commits[first]
