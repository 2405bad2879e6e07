"""Checks profiles against the flags at the series' base, and tells what upstream does to the flags that they use."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from xlapatch.carry.revisions import Revisions
from xlapatch.checkout.apply import series_writes
from xlapatch.errors import Problem, XlapatchError, did_you_mean
from xlapatch.flags.arguments import UNKNOWN, VARIABLE, FlagArgument, SplitFlags, split_flags, split_text
from xlapatch.flags.definitions import FLAGS_FILE, PROTO_FILE, FlagChoices, FlagDefinition, read_flags
from xlapatch.flags.profiles import Profile, listed_profiles
from xlapatch.series.load import Series
from xlapatch.series.status.report import CommitInfo
from xlapatch.system.trees import Overlay

_SHOWN_UNKNOWN = "<unknown>"
_HARMLESS = ("no-op", "deprecated", "duplicate")
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(inf(inity)?|nan|0x[0-9a-f.p+-]+)", re.IGNORECASE)


@dataclass(frozen=True)
class FlagFinding:
    """Something that XLA would refuse, ignore or misread in a profile."""

    kind: str
    flag: str | None
    message: str
    hint: str
    where: str
    commit: str | None = None
    """The commit that removed the flag."""
    responsible: CommitInfo | None = None

    @property
    def is_error(self) -> bool:
        return self.kind not in _HARMLESS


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


@dataclass(frozen=True)
class FlagDrift:
    """What upstream does to one flag that profiles set."""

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
    names = tuple(os.path.basename(path) for path in (FLAGS_FILE, PROTO_FILE))
    files = (file for name in series.on if name in series.patches for file in series.patches[name].files)
    writes = series_writes(series.carry(revisions)) if any(file.path.endswith(names) for file in files) else {}
    return read_flags(Overlay(revisions.target, writes))


def audit(series: Series, profiles: Sequence[Profile], base: Revisions, upstream: Revisions | None) -> FlagAudit:
    """Check the profiles at the base and, if `upstream` is given, compare their flags with those defined there."""
    flags = flags_with(series, base)
    checked = tuple(_check(profile, flags) for profile in profiles)
    changes = tuple(_drift(checked, flags, flags_with(series, upstream))) if upstream else ()
    return FlagAudit(base.commit, upstream.commit if upstream else None, checked, changes)


def drift_lines(series: Series, revisions: Revisions) -> tuple[str, ...]:
    """Tell in a few lines, for `status` and `rebase`, what the target revision does to the listed profiles."""
    if not series.manifest.profiles or not revisions.history or revisions.commit == revisions.history.base:
        return ()
    try:
        result = audit(
            series, listed_profiles(series.manifest), revisions.history.onto(revisions.history.base), revisions
        )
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


def _check(profile: Profile, flags: Mapping[str, FlagDefinition]) -> CheckedProfile:
    # Imported late, so that a series with no profiles does not wait for the shell's parser.
    from xlapatch.flags.shell_reader import read_profiles, text_of

    start = {name: value for name, value in os.environ.items() if name != VARIABLE}
    reader = read_profiles([profile.path], start)
    environment, touched = reader.variables.environment, reader.variables.touched
    value = reader.variables.values.get(VARIABLE)
    text = text_of(value or ())
    split = _split_known(text) if UNKNOWN in text else split_flags(text, touched.get(VARIABLE, ""))

    def where(offset: int) -> str:
        if split.file:
            line = split.text.count("\n", 0, offset) + 1
            return f"{split.file}:{line}"
        for piece in value or ():
            if offset < len(piece.text):
                return piece.where or str(profile.path)
            offset -= len(piece.text)
        return str(profile.path)

    findings = list(_findings_in(split, flags, where))
    if value is not None and VARIABLE not in environment and UNKNOWN not in text:
        message = f"{VARIABLE} is set but not exported, so XLA never sees it"
        findings.append(FlagFinding("misread", None, message, f"Add `export {VARIABLE}`.", touched[VARIABLE]))
    names = (name for name in touched if name != VARIABLE and (name in environment or name in start))
    variables = {name: _shown(environment.get(name)) for name in names}
    settings = {name: _shown(setting) for name, setting in split.values.items() if UNKNOWN not in name}
    return CheckedProfile(profile.name, str(profile.path), variables, settings, tuple(findings), reader.unknowns)


def _split_known(text: str) -> SplitFlags:
    """Split flags that have unknown parts. A word that starts with one is left out, up to any flag that follows it."""
    if not text.lstrip().startswith(("-", UNKNOWN)):  # It names a file.
        return split_text("")
    return split_text(re.sub(rf"(?<!\S){UNKNOWN}(?:(?!--)[^\s\"'])*", lambda found: " " * len(found[0]), text))


def _shown(text: str | None) -> str | None:
    return None if text is None else re.sub(f"{UNKNOWN}+", _SHOWN_UNKNOWN, text)


def _drift(
    profiles: Sequence[CheckedProfile], before: Mapping[str, FlagDefinition], after: Mapping[str, FlagDefinition]
) -> Iterator[FlagDrift]:
    for name in dict.fromkeys(name for profile in profiles for name in profile.settings if name in before):
        old, new, users = before[name], after.get(name), tuple(it.name for it in profiles if name in it.settings)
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


def _findings_in(
    split: SplitFlags, flags: Mapping[str, FlagDefinition], where: Callable[[int], str]
) -> Iterator[FlagFinding]:
    """Check each argument against its definition. `where` tells which line wrote the text at an offset."""
    counts, seen = Counter(argument.name for argument in split.arguments), set()
    for argument in split.arguments:
        name, place = argument.name, where(argument.start)
        if UNKNOWN in name:
            continue
        if not (flag := flags.get(name)):
            yield _unknown(argument, flags, place)
            continue
        if found := _misspelt(argument, flag) or _bad_value(argument, flag):
            yield FlagFinding(found[0], name, found[1], found[2], place)
        if flag.no_op:
            yield FlagFinding("no-op", name, f"--{name} is accepted and does nothing", "Remove it.", place)
        elif flag.deprecated:
            yield FlagFinding("deprecated", name, f"--{name} is deprecated", flag.help, place)
        if name in seen and not (flag.choices and flag.choices.is_list):
            last = _shown(split.values[name]) or "true"
            message = f"--{name} is set {counts[name]} times, and the last value wins: {last}"
            yield FlagFinding("duplicate", name, message, "Keep one, unless it is meant to override the other.", place)
        seen.add(name)
    if split.dropped:
        yield _dropped(split, where(split.stop))


def _unknown(argument: FlagArgument, flags: Mapping[str, FlagDefinition], place: str) -> FlagFinding:
    name = argument.name
    hint = did_you_mean(name, flags, "Remove it. `xlapatch flags --list` prints those that exist.")
    if (positive := re.sub("^no[-_]?", "", name)) in flags:
        hint = f"XLA has no such form. Write --{positive}=false."
    return FlagFinding(
        "unknown", name, f"{argument.text.partition('=')[0]} is unknown, so XLA stops at start", hint, place
    )


def _misspelt(argument: FlagArgument, flag: FlagDefinition) -> tuple[str, str, str] | None:
    if not re.match(r"--\w", argument.text):
        return (
            "bad-value",
            f"{_shown(argument.text)} does not start with two dashes, so XLA stops",
            f"Write --{flag.name}.",
        )
    if flag.type == "string" and re.search(r"[,; ]\s*--xla_", argument.value or ""):
        return "misread", f"the value of --{flag.name} swallows the flag after it", "Put only a space between flags."
    return None


def _bad_value(argument: FlagArgument, flag: FlagDefinition) -> tuple[str, str, str] | None:
    value, wanted = argument.value, None
    if value is None:
        wanted = None if flag.type == "bool" else "a value, joined to it by ="
    elif UNKNOWN in value:
        wanted = None
    elif flag.type == "bool":
        wanted = None if value.lower() in ("true", "false", "1", "0") else "true or false"
    elif flag.type.startswith("int"):
        limit = 2 ** (int(flag.type.removeprefix("int")) - 1)
        fits = re.fullmatch(r"\s*[-+]?[0-9]{1,40}\s*", value) and -limit <= int(value) < limit
        wanted = None if fits else f"a whole number that fits in {flag.type}"
    elif flag.type == "float":
        wanted = None if _FLOAT.fullmatch(value.strip()) else "a number"
    elif flag.choices and not _is_among(value, flag.choices):
        wanted = f"{'a list of' if flag.choices.is_list else 'one of'}: {', '.join(flag.choices.names)}"
    return ("bad-value", f"XLA refuses {argument.text}", f"Give it {wanted}.") if wanted else None


def _is_among(value: str, choices: FlagChoices) -> bool:
    value = value.upper() if choices.any_case else value
    if not choices.is_list:
        return value in choices.names
    items = [item.strip().lstrip("+-") for item in value.split(",") if item.strip()]
    return all(item in choices.names or choices.prefix + item in choices.names for item in items)


def _dropped(split: SplitFlags, place: str) -> FlagFinding:
    word, last, flag = split.dropped.split()[0].replace(UNKNOWN, _SHOWN_UNKNOWN), split.arguments[-1:], None
    lost = re.findall(r"--\w+", split.dropped)
    message = f"XLA stops reading at '{word[:60]}' in silence" + (f", and drops {', '.join(lost)}" if lost else "")
    hint = "Start each flag with --, and put quotes only straight after its =."
    if word.startswith("#"):
        hint = "XLA has no comments. Take this one out."
    elif last and last[0].value is None and UNKNOWN not in last[0].name:
        flag = last[0].name
        message += f"; --{flag} gets no value, so a switch is turned on"
        hint = f"Write --{flag}={word}."
    return FlagFinding("misread", flag, message, hint, place)
