"""Checks profiles against the flags at the series' base, and tells what upstream does to the flags that they use."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from xlapatch.carry.revisions import Revisions
from xlapatch.checkout.apply import series_writes
from xlapatch.errors import BadInput, Problem, Unavailable, XlapatchError
from xlapatch.flags.definitions import FLAGS_FILE, PROTO_FILE, FlagDefinition, read_flags
from xlapatch.flags.passes import absent_passes
from xlapatch.flags.profiles import Profile, listed_profiles
from xlapatch.series.load import Series
from xlapatch.series.status.report import CommitInfo
from xlapatch.system.trees import Overlay

if TYPE_CHECKING:
    from xlapatch.flags.findings import FlagFinding, NamedPass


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
    writes = series_writes(series.carry(revisions)) if any(file.path.endswith(endings) for file in files) else {}
    return Overlay(revisions.target, writes)


def audit(
    series: Series, profiles: Sequence[Profile], base: Revisions, upstream: Revisions | None, *, passes: bool = True
) -> FlagAudit:
    """Check the profiles at the base and, if `upstream` is given, compare their flags with those defined there.

    With `passes`, the names of passes are looked up too, which may read all of XLA's source.
    """
    flags = flags_with(series, base)
    results = []
    for profile in profiles:
        found, its_passes = check_file(profile, flags)
        if found.flags or found.findings or found.unknowns or not profile.is_found:
            results.append((found, its_passes))
    checked = tuple(profile for profile, _ in results)
    changes = tuple(_drift(checked, flags, flags_with(series, upstream))) if upstream else ()
    result = FlagAudit(base.commit, upstream.commit if upstream else None, checked, changes)
    named = [its_passes for _, its_passes in results]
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
        return absent_passes(_source_with(series, revisions, (".h", ".cc")), repo, names)

    names = {it.name for its_passes in named for it in its_passes}
    absent, known = look_up(base, names)
    gone = look_up(upstream, names - absent)[0] if upstream else set()
    profiles, users = [], dict[tuple[str, str], dict[str, None]]()
    for profile, its_passes in zip(result.profiles, named, strict=True):
        findings = dict.fromkeys(unknown_pass(it, known) for it in its_passes if it.name in absent)
        profiles.append(replace(profile, findings=(*profile.findings, *findings)))
        for it in its_passes:
            if it.name in gone:
                users.setdefault((it.flag, it.name), {})[profile.name] = None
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
        found = checker.check(written)
        (settings if written.assigned_at and not source.sourced else others).update(found)
    variables = {name: shown(value) for name, value in source.variables.items()}
    findings, unknowns = tuple(dict.fromkeys(checker.findings)), tuple(source.unknowns)
    checked = CheckedProfile(profile.name, str(profile.path), variables, settings, findings, unknowns, others)
    return checked, checker.passes


def _drift(
    profiles: Sequence[CheckedProfile], before: Mapping[str, FlagDefinition], after: Mapping[str, FlagDefinition]
) -> Iterator[FlagDrift]:
    for name in dict.fromkeys(name for profile in profiles for name in profile.flags if name in before):
        old, new, users = before[name], after.get(name), tuple(it.name for it in profiles if name in it.flags)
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
