"""Checks profiles against the flags at the series' base, and tells what upstream does to them, and in which commit."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from xlapatch.carry.revisions import CommitInfo, Revisions
from xlapatch.checkout.apply import series_writes
from xlapatch.errors import BadInput, Problem, Unavailable, XlapatchError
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
    from xlapatch.flags.findings import FlagFinding, NamedPass

_BATCH = 100
_NOT_DEFINED = ("unknown", "foreign")


@dataclass(frozen=True)
class CheckedProfile:
    """What one profile sets, and what is wrong with it at the base."""

    name: str
    path: str
    variables: dict[str, str | None]
    """What it exports, but for XLA_FLAGS. None for one that it unsets."""
    settings: dict[str, str | None]
    findings: tuple[FlagFinding, ...]
    unknowns: tuple[Problem, ...]
    """What its XLA_FLAGS depend on that cannot be known without running it."""
    other_flags: dict[str, str | None] = field(default_factory=dict)
    """The flags elsewhere in the file: in another branch, another variable or a command."""

    @property
    def flags(self) -> dict[str, str | None]:
        return self.other_flags | self.settings


@dataclass(frozen=True)
class FlagDrift:
    """What upstream does to one flag that profiles set."""

    flag: str
    kind: str
    """removed, default, type, no-op, deprecated or pass."""
    summary: str
    before: str
    after: str | None
    profiles: tuple[str, ...]
    needs_attention: bool
    commit: str | None = None
    responsible: CommitInfo | None = None


@dataclass(frozen=True)
class FlagAudit:
    base: str | None
    upstream: str | None
    profiles: tuple[CheckedProfile, ...]
    changes: tuple[FlagDrift, ...] = ()
    missing: tuple[str, ...] = ()

    @property
    def needs_attention(self) -> bool:
        errors = any(finding.is_error for profile in self.profiles for finding in profile.findings)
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


def audit(
    series: Series, profiles: Sequence[Profile], base: Revisions, upstream: Revisions | None, *, passes: bool = True
) -> FlagAudit:
    """Check the profiles at the base and, if `upstream` is given, compare their flags with those defined there.

    With `passes`, the names of passes are looked up too, which may read all of XLA's source.
    """
    flags = flags_with(series, base)
    checked, named = [], []
    for profile in profiles:
        found, its_passes = check_file(profile, flags)
        if found.flags or found.findings or found.unknowns or not profile.is_found:
            checked.append(found)
            named.append(its_passes)
    result = FlagAudit(base.commit, None, tuple(checked))
    if upstream:
        changes = tuple(_drift(checked, flags, flags_with(series, upstream)))
        result = replace(result, upstream=upstream.commit, changes=changes)
    if not (passes and any(named)):
        return result
    try:
        return _with_passes(result, named, series, base, upstream)
    except Unavailable:
        return replace(result, missing=("The clone lacks some of XLA's source. Add --fetch to check pass names.",))


def _with_passes(
    result: FlagAudit, named: Sequence[Sequence[NamedPass]], series: Series, base: Revisions, upstream: Revisions | None
) -> FlagAudit:
    """Add a finding for each pass that the base lacks, and a change for each that only upstream lacks."""
    from xlapatch.flags.findings import unknown_pass

    def look_up(revisions: Revisions, names: set[str]) -> tuple[set[str], list[str]]:
        repo = revisions.history.repo if revisions.history else None
        return absent_passes(_source_with(series, revisions, PASS_SOURCES), repo, names)

    names = {use.name for uses in named for use in uses}
    absent, known = look_up(base, names)
    gone = look_up(upstream, names - absent)[0] if upstream else set()
    profiles = []
    users: dict[tuple[str, str], list[str]] = {}
    for profile, uses in zip(result.profiles, named, strict=True):
        findings = dict.fromkeys(unknown_pass(use, known) for use in uses if use.name in absent)
        profiles.append(replace(profile, findings=(*profile.findings, *findings)))
        for flag_and_pass in dict.fromkeys((use.flag, use.name) for use in uses if use.name in gone):
            users.setdefault(flag_and_pass, []).append(profile.name)
    changes = (
        FlagDrift(flag, "pass", f"names the pass {name}, which is gone", name, None, tuple(files), True)
        for (flag, name), files in users.items()
    )
    return replace(result, profiles=tuple(profiles), changes=(*result.changes, *changes))


def drift_lines(series: Series, revisions: Revisions) -> tuple[str, ...]:
    """Tell in a few lines, for `status` and `rebase`, what the target revision does to the listed profiles."""
    if not series.manifest.profiles or not revisions.history or revisions.commit == revisions.history.base:
        return ()
    try:
        base = revisions.history.onto(revisions.history.base)
        result = audit(series, listed_profiles(series.manifest), base, revisions, passes=False)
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


def check_file(profile: Profile, flags: Mapping[str, FlagDefinition]) -> tuple[CheckedProfile, list[NamedPass]]:
    """Check the flags in one file, and list the passes that they name."""
    # Imported late, so that a series with no profiles does not wait for the parsers.
    from xlapatch.flags.findings import FlagChecker, shown
    from xlapatch.flags.sources import read_source

    source, checker = read_source(profile), FlagChecker(flags)
    settings: dict[str, str | None] = {}
    others: dict[str, str | None] = {}
    if source.sourced:
        try:
            settings = checker.check_sourced(source.sourced, is_exported=source.is_exported)
        except BadInput as error:  # It names a file of flags that this machine lacks.
            if not profile.is_found:
                raise
            source = replace(source, unknowns=(*source.unknowns, *error.problems))
    for written in source.written:
        if written.assigned_at and not source.sourced:
            settings |= checker.check(written)
        else:
            others |= checker.check(written)
    variables = {name: shown(value) for name, value in source.variables.items()}
    findings, unknowns = tuple(dict.fromkeys(checker.findings)), tuple(source.unknowns)
    checked = CheckedProfile(profile.name, str(profile.path), variables, settings, findings, unknowns, others)
    return checked, checker.passes


def _drift(
    profiles: Sequence[CheckedProfile], before: Mapping[str, FlagDefinition], after: Mapping[str, FlagDefinition]
) -> Iterator[FlagDrift]:
    for name in dict.fromkeys(name for profile in profiles for name in profile.flags if name in before):
        old, new = before[name], after.get(name)
        users = tuple(profile.name for profile in profiles if name in profile.flags)
        if not new:
            yield FlagDrift(name, "removed", "is removed", old.default, None, users, True)
        elif new.type != old.type:
            yield FlagDrift(name, "type", f"becomes {new.type}, from {old.type}", old.type, new.type, users, True)
        elif new.no_op and not old.no_op:
            yield FlagDrift(name, "no-op", "no longer does anything", old.default, new.default, users, True)
        elif new.default != old.default:
            summary = f"has the default {new.default or repr('')}, from {old.default or repr('')}"
            yield FlagDrift(name, "default", summary, old.default, new.default, users, False)
        elif new.deprecated and not old.deprecated:
            yield FlagDrift(name, "deprecated", "is deprecated", old.default, new.default, users, False)


def with_commits(result: FlagAudit, base: Revisions, track: str) -> FlagAudit:
    """Return the audit with the commit behind each removed or changed flag, as far as the clone can tell.

    A flag that the base never had is looked for on `track`, the branch that the series follows.
    """
    if not base.history or not base.commit:
        return result
    try:
        profiles = _explain_findings(result, base, track)
        changes = tuple(_explain_changes(result, base))
    except Unavailable:
        lack = f"The clone lacks older versions of {FLAGS_FILE}. Add --fetch to name commits."
        return replace(result, missing=(*result.missing, lack))
    return replace(result, profiles=profiles, changes=changes)


def _explain_findings(result: FlagAudit, base: Revisions, track: str) -> tuple[CheckedProfile, ...]:
    """Give each flag that the base lacks the commit that removed it, or the later one that adds it."""
    history = base.history
    assert history and base.commit
    findings = (finding for profile in result.profiles for finding in profile.findings)
    unknown = {finding.flag for finding in findings if finding.kind in _NOT_DEFINED and finding.flag}
    gone = _removals(history.repo, base.commit, unknown)
    coming = {}
    if (never := unknown - gone.keys()) and (
        tip := result.upstream or remote.tracked(history.repo, history.url, track)
    ):
        coming = _additions(history.repo, base.commit, tip, never)

    def explained(finding: FlagFinding) -> FlagFinding:
        if finding.kind == "unknown" and finding.flag in coming:
            added = history.repo.commit(coming[finding.flag])
            when = f"{added.oid[:10]} ({added.date})"
            return replace(
                finding, hint=f"It is newer than the base: upstream adds it in {when}. Rebase, or remove it."
            )
        if finding.kind in _NOT_DEFINED and finding.flag in gone:
            commit = gone[finding.flag]
            message = f"--{finding.flag} was removed, so XLA stops at start"
            finding = replace(finding, kind="unknown", message=message, hint="Remove it.")
            return replace(finding, commit=commit, responsible=history.commit_info(commit))
        return finding

    return tuple(replace(profile, findings=tuple(map(explained, profile.findings))) for profile in result.profiles)


def _explain_changes(result: FlagAudit, base: Revisions) -> Iterator[FlagDrift]:
    """Give each change the upstream commit that made it."""
    if not result.upstream:
        return
    history = base.history
    assert history and base.commit
    names = [change.flag for change in result.changes if change.kind == "removed"]
    removals = _removals(history.repo, result.upstream, names)
    for change in result.changes:
        commit = None
        if change.kind == "removed":
            commit = removals.get(change.flag)
        elif change.kind != "pass":
            commit = _changer(history.repo, base.commit, result.upstream, change)
        yield replace(change, commit=commit, responsible=history.commit_info(commit)) if commit else change


def _removals(repo: Repo, revision: str, names: Collection[str]) -> dict[str, str]:
    """Find the last commit that removed each of `names` that existed before `revision`."""
    if not names:
        return {}
    found, left = dict[str, str](), set(names)
    versions = versions_of(repo, FLAGS_FILE, revision)
    for index, (commit, before) in enumerate(versions):
        if not left:
            break
        if index % _BATCH == 0:
            repo.want([blob.oid for _, blob in versions[index : index + _BATCH] if blob])
        if before:
            source = repo.file(before, FLAGS_FILE).data
            found |= {name: commit for name in left if defines(source, name)}
            left -= found.keys()
    return found


def _additions(repo: Repo, base: str, tip: str, names: Collection[str]) -> dict[str, str]:
    """Find the commit after `base` that added each of `names` that `tip` defines."""

    def has(commit: str, name: str) -> bool:
        file = repo.tree(commit).get(FLAGS_FILE)
        return bool(file and defines(file.data, name))

    defined = [name for name in names if has(tip, name)]
    if not defined:
        return {}
    commits = [commit for commit, _ in reversed(versions_of(repo, FLAGS_FILE, tip, base))]
    firsts = {name: first_true(commits, partial(has, name=name)) for name in defined}
    return {name: commits[first] for name, first in firsts.items() if first < len(commits)}


def _changer(repo: Repo, base: str, upstream: str, drift: FlagDrift) -> str | None:
    """Find the commit from which a flag has its new form, if that came with an edit of the flags' own file."""

    def has_changed(commit: str) -> bool:
        flag = read_flags(repo.tree(commit)).get(drift.flag)
        if not flag:
            return False
        signs = {"type": flag.type == drift.after, "default": flag.default == drift.after, "no-op": flag.no_op}
        return signs.get(drift.kind, flag.deprecated)

    commits = [commit for commit, _ in reversed(versions_of(repo, FLAGS_FILE, upstream, base))]
    first = first_true(commits, has_changed)
    if first == len(commits) or has_changed(repo.resolve(f"{commits[first]}^") or base):
        return None
    return commits[first]
