"""Finds what XLA would refuse, ignore or misread in the flags of one file."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xlapatch.carry.revisions import CommitInfo
from xlapatch.errors import did_you_mean
from xlapatch.flags.arguments import PASS_LISTS, UNKNOWN, VARIABLE, FlagArgument, SplitFlags, split_flags, split_text
from xlapatch.flags.definitions import FlagChoices, FlagDefinition
from xlapatch.flags.written import WrittenFlags, WrittenText, flags_in_commands, is_libtpus

_SHOWN_UNKNOWN = "<unknown>"
_HARMLESS = ("no-op", "deprecated", "duplicate", "foreign", "no-space")
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(inf(inity)?|nan|0x[0-9a-f.p+-]+)", re.IGNORECASE)
_INTEGER_LIMITS = {"int32": 2**31, "int64": 2**63}
_ONLY_A_COMMA = "Put nothing but a comma between the items."
_GLUED = re.compile(r"(?<=[^-\0])--xla_\w*")  # After an unknown part there may be a space.
_SURELY_XLAS = ("xla_gpu_", "xla_cpu_", "xla_dump_", "xla_llvm_")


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


class NamedPass(NamedTuple):
    name: str
    flag: str
    where: str


class FlagChecker:
    """Checks the runs of flags in one file. A flag that is in several runs is checked only in the first."""

    def __init__(self, flags: Mapping[str, FlagDefinition]) -> None:
        self.findings: list[FlagFinding] = []
        self.passes: list[NamedPass] = []
        self._flags = flags
        self._checked: set[tuple[str, str]] = set()  # Each flag's name and place.
        self._glued_at: set[str] = set()

    def check_sourced(self, flags: WrittenFlags, *, is_exported: bool) -> dict[str, str | None]:
        """Check the whole value of XLA_FLAGS that a profile leaves, which may name a file. Return its settings."""
        if UNKNOWN in flags.value.text:
            split = _split_known(flags.value.text)
        else:
            split = split_flags(flags.value.text, flags.assigned_at)
        if split.file:
            flags = WrittenFlags(WrittenText.of_file(split.text, split.file), flags.assigned_at)
        settings = self._check(split, flags)
        if not is_exported:
            message = f"{VARIABLE} is set but not exported, so XLA never sees it"
            self.findings.append(FlagFinding("misread", None, message, f"Add `export {VARIABLE}`.", flags.assigned_at))
        return settings

    def check(self, flags: WrittenFlags) -> dict[str, str | None]:
        """Check a run of flags, and return the settings of those that were not checked before."""
        split = _split_known(flags.value.text)
        settings = self._check(split, flags)
        if not split.text and flags.assigned_at:  # It starts with no flag, so XLA takes all of it for a file's name.
            for run in flags_in_commands(flags.value):
                if not run.assigned_at and (found := self.check(run)):
                    message = f"{VARIABLE} does not start with a flag, so XLA takes it for the name of a file"
                    self.findings.append(FlagFinding("misread", None, message, "Start it with --.", flags.assigned_at))
                    settings |= found
        if flags.is_appended and split.arguments and flags.value.places[0] not in self._glued_at:
            name, place = shown(split.arguments[0].name), flags.value.places[0]
            message = f"--{name} has no space before it, so it is lost whenever {VARIABLE} is set already"
            self.findings.append(FlagFinding("no-space", name, message, "Put a space before it.", place))
        return settings

    def _check(self, split: SplitFlags, flags: WrittenFlags) -> dict[str, str | None]:
        places = flags.value.places
        known = [argument for argument in split.arguments if UNKNOWN not in argument.name]
        names = {argument: set(_names_in(split, argument, places)) for argument in known}
        fresh = [argument for argument in known if not names[argument] <= self._checked]
        self._checked.update(*names.values())
        for argument in fresh:
            self.findings += self._faults(argument, split, places, goes_to_xla=bool(flags.assigned_at))
        self.findings += self._duplicates(fresh, places)
        if split.dropped and (not known or known[-1] in fresh[-1:]):
            in_list = self._stops_in_a_list(split)
            if flags.assigned_at or in_list:
                self.findings.append(_dropped(split, places[split.stop], in_list=in_list))
        settings = self._settings(fresh)
        if split.dropped and not split.file:  # What XLA never reads today is read once that is mended.
            for run in flags_in_commands(flags.value[split.stop :]):
                for argument in _split_known(run.value.text).arguments:
                    self.check(WrittenFlags(run.value[argument.start : argument.end]))
        return settings

    def _settings(self, arguments: Collection[FlagArgument]) -> dict[str, str | None]:
        settings: dict[str, str | None] = {}
        for argument in arguments:
            flag, earlier = self._flags.get(argument.name), settings.get(argument.name)
            value = shown(argument.value)
            if flag and flag.adds_up and earlier and value:
                value = f"{earlier},{value}"
            settings[argument.name] = value
        return settings

    def _stops_in_a_list(self, split: SplitFlags) -> bool:
        """Tell whether XLA stops at a space before or after a list's comma."""
        if not split.arguments:
            return False
        last = split.arguments[-1]
        flag = self._flags.get(last.name)
        return bool(flag and flag.splits_at_commas and (split.dropped.startswith(",") or last.text.endswith(",")))

    def _faults(
        self, argument: FlagArgument, split: SplitFlags, places: Sequence[str], *, goes_to_xla: bool
    ) -> Iterator[FlagFinding]:
        name, place, flag = argument.name, places[argument.start], self._flags.get(argument.name)
        if glued := _GLUED.search(split.text, argument.start + 1, argument.end):
            self._glued_at.add(places[glued.start()])
            yield _glued(split.text[argument.start : glued.start()], glued[0], flag, places[glued.start()])
            return
        if not flag:
            yield self._unknown(argument, place, goes_to_xla=goes_to_xla)
            return
        # Outside XLA_FLAGS, a flag with no value may only be mentioned, or be followed by its value.
        if (goes_to_xla or argument.value) and (finding := _bad_argument(argument, flag, place)):
            yield finding
        if flag.no_op:
            yield FlagFinding("no-op", name, f"--{name} is accepted and does nothing", "Remove it.", place)
        elif flag.deprecated:
            yield FlagFinding("deprecated", name, f"--{name} is deprecated", flag.help, place)
        if name in PASS_LISTS:
            items = (item.strip() for item in (argument.value or "").split(","))
            self.passes += [NamedPass(item, name, place) for item in items if item and not re.search("[\0{%]", item)]

    def _unknown(self, argument: FlagArgument, place: str, *, goes_to_xla: bool) -> FlagFinding:
        name, written = argument.name, argument.text.partition("=")[0]
        if not goes_to_xla and not name.startswith(_SURELY_XLAS):
            hint = "That is in order if it is for libtpu or for another program."
            return FlagFinding("foreign", name, f"{written} is not one of XLA's flags", hint, place)
        hint = did_you_mean(name, self._flags, "Remove it. `xlapatch flags --list` prints those that exist.")
        if (positive := re.sub("^no[-_]?", "", name)) in self._flags:
            hint = f"XLA has no such form. Write --{positive}=false."
        elif is_libtpus(written):
            hint = "It is libtpu's. Put it into LIBTPU_INIT_ARGS."
        return FlagFinding("unknown", name, f"{written} is unknown, so XLA stops at start", hint, place)

    def _duplicates(self, arguments: Collection[FlagArgument], places: Sequence[str]) -> Iterator[FlagFinding]:
        counts = Counter(argument.name for argument in arguments)
        values = {argument.name: argument.value for argument in arguments}
        seen = set()
        for argument in arguments:
            name, flag = argument.name, self._flags.get(argument.name)
            if flag and name in seen and not (flag.adds_up or (flag.choices and flag.choices.is_list)):
                message = (
                    f"--{name} is set {counts[name]} times, and the last value wins: {shown(values[name]) or 'true'}"
                )
                hint = "Keep one, unless it is meant to override the other."
                yield FlagFinding("duplicate", name, message, hint, places[argument.start])
            seen.add(name)


def unknown_pass(named: NamedPass, known: Collection[str]) -> FlagFinding:
    message = f"XLA has no pass '{named.name}', and --{named.flag} takes the name in silence"
    hint = did_you_mean(named.name, known, "Use the text that the pass's name() returns.")
    return FlagFinding("unknown-pass", named.flag, message, hint, named.where)


def shown(text: str | None) -> str | None:
    """Spell out the unknown parts of a value, for a message."""
    return text and re.sub(f"{UNKNOWN}+", _SHOWN_UNKNOWN, text)


def _split_known(text: str) -> SplitFlags:
    """Split flags that have unknown parts. A word that starts with one is left out, up to any flag that follows it."""
    if not text.lstrip(" \t\r\n").startswith(("-", UNKNOWN)):  # It names a file.
        return split_text("")
    return split_text(re.sub(rf"(?<!\S){UNKNOWN}(?:(?!--)[^\s\"'])*", lambda found: " " * len(found[0]), text))


def _names_in(split: SplitFlags, argument: FlagArgument, places: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Give the name and the place of an argument, and of each flag that is glued to it."""
    yield re.split(r"\W", argument.name)[0], places[argument.start]
    for glued in _GLUED.finditer(split.text, argument.start + 1, argument.end):
        yield glued[0][2:], places[glued.start()]


def _glued(before: str, glued: str, flag: FlagDefinition | None, place: str) -> FlagFinding:
    name, last = re.split(r"\W", before.lstrip("-"))[0], before[-1]
    message = f"{glued} is glued to --{name}"
    if not last.isascii():
        message += f" by U+{ord(last):04X} {unicodedata.name(last, '')}".rstrip()
    if flag and flag.type == "string":
        kind, message = "misread", f"{message}, whose value swallows the flag after it"
    else:
        kind, message = "bad-value", f"{message}, so XLA stops at start"
    return FlagFinding(kind, name, message, "Put a plain space, and only that, between flags.", place)


def _bad_argument(argument: FlagArgument, flag: FlagDefinition, place: str) -> FlagFinding | None:
    if not re.match(r"--\w", argument.text):
        message = f"{shown(argument.text)} does not start with two dashes, so XLA stops"
        return FlagFinding("bad-value", flag.name, message, f"Write --{flag.name}.", place)
    if flag.splits_at_commas and flag.adds_up:  # XLA trims the items of a list of enumeration names, and of no other.
        for item in (argument.value or "").split(","):
            if item != item.strip():
                message = f"the list of --{flag.name} has a space in it, which XLA keeps as part of '{shown(item)}'"
                return FlagFinding("misread", flag.name, message, _ONLY_A_COMMA, place)
    if wanted := _wanted_instead(argument.value, flag):
        return FlagFinding("bad-value", flag.name, f"XLA refuses {argument.text}", f"Give it {wanted}.", place)
    return None


def _wanted_instead(value: str | None, flag: FlagDefinition) -> str | None:
    """Say what the flag takes, if XLA would refuse `value`."""
    if value is None and flag.type != "bool":
        return "a value, joined to it by ="
    if value is None or UNKNOWN in value:
        return None
    if flag.type == "bool" and value.lower() not in ("true", "false", "1", "0"):
        return "true or false"
    if flag.type == "float" and not _FLOAT.fullmatch(value.strip()):
        return "a number"
    if limit := _INTEGER_LIMITS.get(flag.type):
        if not (re.fullmatch(r"\s*[-+]?[0-9]{1,40}\s*", value, re.ASCII) and -limit <= int(value) < limit):
            return f"a whole number that fits in {flag.type}"
    elif flag.type == "string" and flag.choices and not _is_among(value, flag.choices):
        lead = "a list of" if flag.choices.is_list else "one of"
        return f"{lead}: {', '.join(flag.choices.names)}"
    return None


def _is_among(value: str, choices: FlagChoices) -> bool:
    if choices.any_case:
        value = value.upper()
    if not choices.is_list:
        return value in choices.names
    items = [item.strip().lstrip("+-") for item in value.split(",") if item.strip()]
    return all(item in choices.names or choices.prefix + item in choices.names for item in items)


def _dropped(split: SplitFlags, place: str, *, in_list: bool) -> FlagFinding:
    """Describe the word at which XLA stops reading."""
    word = shown(re.split(r"[ \t\r\n]", split.dropped)[0]) or ""
    last, flag = split.arguments[-1:], None
    message = f"XLA stops reading at '{word[:60]}' in silence"
    if lost := re.findall(r"--\w+", split.dropped):
        message += f", and drops {', '.join(lost)}"
    hint = "Start each flag with --, and put quotes only straight after its =."
    if word.startswith("#"):
        hint = "XLA has no comments. Take this one out."
    elif not word[0].isascii():
        hint = f"It starts with U+{ord(word[0]):04X} {unicodedata.name(word[0], '')}. Type plain spaces and dashes."
    elif in_list:
        flag, hint = last[0].name, _ONLY_A_COMMA
        message = f"the list of --{flag} has a space in it, so {message}"
    elif last and last[0].value is None and UNKNOWN not in last[0].name:
        flag = last[0].name
        message += f"; --{flag} gets no value, so a switch is turned on"
        hint = f"Write --{flag}={word}."
    return FlagFinding("misread", flag, message, hint, place)
