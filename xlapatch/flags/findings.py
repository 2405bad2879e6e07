"""Finds what XLA would refuse, ignore or misread in the flags of one file."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from xlapatch.errors import did_you_mean
from xlapatch.flags.arguments import PASS_LISTS, UNKNOWN, VARIABLE, FlagArgument, SplitFlags, split_flags, split_text
from xlapatch.flags.definitions import FlagChoices, FlagDefinition
from xlapatch.flags.written import WrittenFlags, flags_in_commands, is_libtpus
from xlapatch.series.status.report import CommitInfo

_SHOWN_UNKNOWN = "<unknown>"
_HARMLESS = ("no-op", "deprecated", "duplicate", "foreign", "no-space")
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(inf(inity)?|nan|0x[0-9a-f.p+-]+)", re.IGNORECASE)
_GLUED = re.compile(r"(?<=[^-\0])--xla_\w*")  # After an unknown part there may be a space.
_SURELY_XLAS = ("xla_gpu_", "xla_cpu_", "xla_dump_", "xla_llvm_")
Fault = tuple[str, str, str]
"""A finding's kind, message and hint."""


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
        text = flags.value.text
        split = _split_known(text) if UNKNOWN in text else split_flags(text, flags.assigned_at)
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
        def where(offset: int) -> str:
            if split.file:
                line = split.text.count("\n", 0, offset) + 1
                return f"{split.file}:{line}"
            return flags.value.places[offset]

        known = [argument for argument in split.arguments if UNKNOWN not in argument.name]
        names = {it: set(_names_in(split, it, where)) for it in known}
        fresh = [argument for argument in known if not names[argument] <= self._checked]
        self._checked.update(*names.values())
        for argument in fresh:
            self.findings += self._faults(argument, split, where, goes_to_xla=bool(flags.assigned_at))
        self.findings += self._duplicates(fresh, where)
        if split.dropped and (not known or known[-1] in fresh[-1:]):
            last = self._flags.get(split.arguments[-1].name) if split.arguments else None
            if flags.assigned_at or _ends_in_a_list(split, last):
                self.findings.append(_dropped(split, last, where(split.stop)))
        settings = self._settings(fresh)
        if split.dropped and not split.file:  # What XLA never reads today is read once that is mended.
            for run in flags_in_commands(flags.value[split.stop :]):
                for argument in _split_known(run.value.text).arguments:
                    self.check(WrittenFlags(run.value[argument.start : argument.end]))
        return settings

    def _settings(self, arguments: Collection[FlagArgument]) -> dict[str, str | None]:
        settings: dict[str, str | None] = {}
        for argument in arguments:
            flag, earlier, value = self._flags.get(argument.name), settings.get(argument.name), shown(argument.value)
            settings[argument.name] = f"{earlier},{value}" if flag and flag.adds_up and earlier and value else value
        return settings

    def _faults(
        self, argument: FlagArgument, split: SplitFlags, where: Callable[[int], str], *, goes_to_xla: bool
    ) -> Iterator[FlagFinding]:
        name, place, flag = argument.name, where(argument.start), self._flags.get(argument.name)
        if glued := _GLUED.search(split.text, argument.start + 1, argument.end):
            self._glued_at.add(where(glued.start()))
            yield _glued(split.text[argument.start : glued.start()], glued[0], flag, where(glued.start()))
            return
        if not flag:
            yield self._unknown(argument, place, goes_to_xla=goes_to_xla)
            return
        # Outside XLA_FLAGS, a flag with no value may only be mentioned, or be followed by its value.
        if (goes_to_xla or argument.value) and (found := _misspelt(argument, flag) or _bad_value(argument, flag)):
            yield FlagFinding(found[0], name, found[1], found[2], place)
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

    def _duplicates(self, arguments: Collection[FlagArgument], where: Callable[[int], str]) -> Iterator[FlagFinding]:
        counts, values, seen = Counter(it.name for it in arguments), {it.name: it.value for it in arguments}, set()
        for argument in arguments:
            name, flag = argument.name, self._flags.get(argument.name)
            if flag and name in seen and not (flag.adds_up or (flag.choices and flag.choices.is_list)):
                message = (
                    f"--{name} is set {counts[name]} times, and the last value wins: {shown(values[name]) or 'true'}"
                )
                hint = "Keep one, unless it is meant to override the other."
                yield FlagFinding("duplicate", name, message, hint, where(argument.start))
            seen.add(name)


def unknown_pass(named: NamedPass, known: Collection[str]) -> FlagFinding:
    message = f"XLA has no pass '{named.name}', and --{named.flag} takes the name in silence"
    hint = did_you_mean(named.name, known, "Use the text that the pass's name() returns.")
    return FlagFinding("unknown-pass", named.flag, message, hint, named.where)


def shown(text: str | None) -> str | None:
    return None if text is None else re.sub(f"{UNKNOWN}+", _SHOWN_UNKNOWN, text)


def _split_known(text: str) -> SplitFlags:
    """Split flags that have unknown parts. A word that starts with one is left out, up to any flag that follows it."""
    if not text.lstrip(" \t\r\n").startswith(("-", UNKNOWN)):  # It names a file.
        return split_text("")
    return split_text(re.sub(rf"(?<!\S){UNKNOWN}(?:(?!--)[^\s\"'])*", lambda found: " " * len(found[0]), text))


def _names_in(split: SplitFlags, argument: FlagArgument, where: Callable[[int], str]) -> Iterator[tuple[str, str]]:
    """Give the name and the place of an argument, and of each flag that is glued to it."""
    yield re.split(r"\W", argument.name)[0], where(argument.start)
    for glued in _GLUED.finditer(split.text, argument.start + 1, argument.end):
        yield glued[0][2:], where(glued.start())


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


def _misspelt(argument: FlagArgument, flag: FlagDefinition) -> Fault | None:
    if not re.match(r"--\w", argument.text):
        message = f"{shown(argument.text)} does not start with two dashes, so XLA stops"
        return "bad-value", message, f"Write --{flag.name}."
    # XLA trims the items of a list of enumeration names, and those of no other list.
    if flag.splits_at_commas and flag.adds_up:
        items = (argument.value or "").split(",")
        if spaced := next((item for item in items if item != item.strip()), None):
            message = f"the list of --{flag.name} has a space in it, which XLA keeps as part of '{shown(spaced)}'"
            return "misread", message, "Put nothing but a comma between the items."
    return None


def _bad_value(argument: FlagArgument, flag: FlagDefinition) -> Fault | None:
    value, wanted = argument.value, None
    if value is None:
        wanted = None if flag.type == "bool" else "a value, joined to it by ="
    elif UNKNOWN in value:
        wanted = None
    elif flag.type == "bool":
        wanted = None if value.lower() in ("true", "false", "1", "0") else "true or false"
    elif flag.type.startswith("int"):
        limit = 2 ** (int(flag.type.removeprefix("int")) - 1)
        fits = re.fullmatch(r"\s*[-+]?[0-9]{1,40}\s*", value, re.ASCII) and -limit <= int(value) < limit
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


def _ends_in_a_list(split: SplitFlags, last: FlagDefinition | None) -> bool:
    """Tell whether XLA stops at a space before or after a list's comma."""
    has_comma = split.dropped.startswith(",") or (split.arguments and split.arguments[-1].text.endswith(","))
    return bool(last and last.splits_at_commas and has_comma)


def _dropped(split: SplitFlags, last_flag: FlagDefinition | None, place: str) -> FlagFinding:
    word, last, flag = shown(re.split(r"[ \t\r\n]", split.dropped)[0]) or "", split.arguments[-1:], None
    lost = re.findall(r"--\w+", split.dropped)
    message = f"XLA stops reading at '{word[:60]}' in silence" + (f", and drops {', '.join(lost)}" if lost else "")
    hint = "Start each flag with --, and put quotes only straight after its =."
    if word.startswith("#"):
        hint = "XLA has no comments. Take this one out."
    elif not word[0].isascii():
        hint = f"It starts with U+{ord(word[0]):04X} {unicodedata.name(word[0], '')}. Type plain spaces and dashes."
    elif _ends_in_a_list(split, last_flag):
        flag, hint = last[0].name, "Put nothing but a comma between the items."
        message = f"the list of --{flag} has a space in it, so {message}"
    elif last and last[0].value is None and UNKNOWN not in last[0].name:
        flag = last[0].name
        message += f"; --{flag} gets no value, so a switch is turned on"
        hint = f"Write --{flag}={word}."
    return FlagFinding("misread", flag, message, hint, place)
