"""Checks profiles against the flags at the series' base, and tells what upstream does to the flags that they use."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from xlapatch.carry.revisions import Revisions
from xlapatch.checkout.apply import series_writes
from xlapatch.flags.findings import Finding, findings_in
from xlapatch.flags.source import FLAGS_FILE, PROTO_FILE, Flag, read_flags
from xlapatch.profiles.find import Profile
from xlapatch.profiles.read import read_profiles
from xlapatch.profiles.state import Value, text_of
from xlapatch.profiles.xla_flags import VARIABLE, Split, split_flags
from xlapatch.series.load import Series
from xlapatch.series.status.report import CommitInfo
from xlapatch.system.trees import Overlay


@dataclass(frozen=True)
class Checked:
    name: str
    path: str
    variables: dict[str, str | None]
    """What it exports, but for XLA_FLAGS. None for one that it unsets."""
    settings: dict[str, str | None]
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class Drift:
    flag: str
    kind: str
    """removed, default, type, no-op or deprecated."""
    summary: str
    before: str
    after: str | None
    profiles: tuple[str, ...]
    needs_attention: bool
    commit: str | None = None
    responsible: CommitInfo | None = None


@dataclass(frozen=True)
class Audit:
    base: str | None
    upstream: str | None
    profiles: tuple[Checked, ...]
    changes: tuple[Drift, ...] = ()
    missing: tuple[str, ...] = ()

    @property
    def needs_attention(self) -> bool:
        errors = any(finding.is_error for profile in self.profiles for finding in profile.findings)
        return errors or any(change.needs_attention for change in self.changes)


def flags_with(series: Series, revisions: Revisions) -> dict[str, Flag]:
    """At the ground's target, with those that the series adds."""
    names = tuple(os.path.basename(path) for path in (FLAGS_FILE, PROTO_FILE))
    files = (file for name in series.on if name in series.patches for file in series.patches[name].files)
    writes = series_writes(series.carry(revisions)) if any(file.path.endswith(names) for file in files) else {}
    return read_flags(Overlay(revisions.target, writes))


def audit(series: Series, profiles: Sequence[Profile], base: Revisions, upstream: Revisions | None) -> Audit:
    flags = flags_with(series, base)
    checked = tuple(_check(profile, flags) for profile in profiles)
    changes = tuple(_drift(checked, flags, flags_with(series, upstream))) if upstream else ()
    return Audit(base.commit, upstream.commit if upstream else None, checked, changes)


def _check(profile: Profile, flags: Mapping[str, Flag]) -> Checked:
    start = {name: value for name, value in os.environ.items() if name != VARIABLE}
    reading = read_profiles([profile.path], start)
    environment, value = reading.environment, reading.values.get(VARIABLE, ())
    split = split_flags(text_of(value), reading.touched.get(VARIABLE, ""))
    findings = list(findings_in(split, flags, lambda offset: _where(split, value, offset) or str(profile.path)))
    if VARIABLE in reading.values and VARIABLE not in environment:
        message = f"{VARIABLE} is set but not exported, so XLA never sees it"
        findings.append(Finding("misread", None, message, f"Add `export {VARIABLE}`.", reading.touched[VARIABLE]))
    names = (name for name in reading.touched if name != VARIABLE and (name in environment or name in start))
    variables = {name: environment.get(name) for name in names}
    return Checked(profile.name, str(profile.path), variables, split.values, tuple(findings))


def _where(split: Split, value: Value, offset: int) -> str:
    if split.file:
        return f"{split.file}:{split.text.count(chr(10), 0, offset) + 1}"
    ends = itertools.accumulate(len(piece.text) for piece in value)
    return next((piece.where for piece, end in zip(value, ends, strict=True) if offset < end), "")


def _drift(profiles: Sequence[Checked], before: Mapping[str, Flag], after: Mapping[str, Flag]) -> Iterator[Drift]:
    for name in dict.fromkeys(name for profile in profiles for name in profile.settings if name in before):
        old, new, users = before[name], after.get(name), tuple(it.name for it in profiles if name in it.settings)
        if not new:
            yield Drift(name, "removed", "is removed", old.default, None, users, True)
        elif new.type != old.type:
            yield Drift(name, "type", f"becomes {new.type}, from {old.type}", old.type, new.type, users, True)
        elif new.no_op and not old.no_op:
            yield Drift(name, "no-op", "no longer does anything", old.default, new.default, users, True)
        elif new.default != old.default:
            summary = f"has the default {new.default or repr('')}, from {old.default or repr('')}"
            yield Drift(name, "default", summary, old.default, new.default, users, False)
        elif new.deprecated and not old.deprecated:
            yield Drift(name, "deprecated", "is deprecated", old.default, new.default, users, False)
