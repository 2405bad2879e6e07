"""Finds what XLA would refuse, ignore or misread in the flags of one file."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from xlapatch.carry.revisions import CommitInfo
from xlapatch.errors import BadInput, Problem, did_you_mean
from xlapatch.flags import PASS_LISTS, UNKNOWN, VARIABLE, FlagArgument, SplitFlags, split_flags, split_text
from xlapatch.flags.definitions import FlagChoices, FlagDefinition
from xlapatch.flags.profiles import Profile
from xlapatch.flags.sources import read_source
from xlapatch.flags.written import WrittenFlags, WrittenText, flags_in_commands, is_libtpus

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


@dataclass(eq=False)
class CheckedProfile:
    """What one file sets, and what is wrong with it at the base."""

    name: str
    path: str
    variables: dict[str, str | None]
    """What it exports, but for XLA_FLAGS. None for one that it unsets."""
    settings: dict[str, str | None] = field(default_factory=dict)
    findings: list[FlagFinding] = field(default_factory=list)
    unknowns: list[Problem] = field(default_factory=list)
    """What its XLA_FLAGS depend on that cannot be known without running it."""
    other_flags: dict[str, str | None] = field(default_factory=dict)
    """The flags elsewhere in the file: in another branch, another variable or a command."""

    @property
    def flags(self) -> dict[str, str | None]:
        return self.other_flags | self.settings

    def report(self, kind: str, flag: str | None, message: str, hint: str, where: str) -> None:
        self.findings.append(FlagFinding(kind, flag, message, hint, where))


class NamedPass(NamedTuple):
    name: str
    flag: str
    where: str
    profile: CheckedProfile


def check_file(profile: Profile, flags: Mapping[str, FlagDefinition]) -> tuple[CheckedProfile, list[NamedPass]]:
    """Check the flags in one file, and list the passes that they name."""
    source = read_source(profile)
    variables = {name: _shown(value) for name, value in source.variables.items()}
    checked = CheckedProfile(profile.name, str(profile.path), variables, unknowns=source.unknowns)
    checker = _Checker(checked, flags)
    if source.sourced:
        try:
            checked.settings = checker.check_sourced(source.sourced, is_exported=source.is_exported)
        except BadInput as error:  # It names a file of flags that this machine lacks.
            if not profile.is_found:
                raise
            checked.unknowns += error.problems
    for written in source.written:
        if written.assigned_at and not source.sourced:
            checked.settings |= checker.check(written)
        else:
            checked.other_flags |= checker.check(written)
    checked.findings = list(dict.fromkeys(checked.findings))
    return checked, checker.passes


class _Checker:
    """Checks the runs of flags in one file. A flag that is in several runs is checked only in the first."""

    def __init__(self, profile: CheckedProfile, flags: Mapping[str, FlagDefinition]) -> None:
        self.passes: list[NamedPass] = []
        self._profile = profile
        self._report = profile.report
        self._flags = flags
        self._checked: set[tuple[str, str]] = set()  # Each flag's name and place.
        self._glued_at: set[str] = set()

    def check_sourced(self, flags: WrittenFlags, *, is_exported: bool) -> dict[str, str | None]:
        """Check the whole value of XLA_FLAGS that a profile leaves, which may name a file. Return its settings."""
        value, where = flags.value, flags.assigned_at
        split = _split_known(value.text) if UNKNOWN in value.text else split_flags(value.text, where)
        if split.file:
            value = WrittenText.of_file(split.text, split.file)
        settings = self._check(split, value, goes_to_xla=True)
        if not is_exported:
            message = f"{VARIABLE} is set but not exported, so XLA never sees it"
            self._report("misread", None, message, f"Add `export {VARIABLE}`.", where)
        return settings

    def check(self, flags: WrittenFlags) -> dict[str, str | None]:
        """Check a run of flags, and return the settings of those that were not checked before."""
        value, where = flags.value, flags.assigned_at
        split = _split_known(value.text)
        settings = self._check(split, value, goes_to_xla=bool(where))
        if not split.text and where:  # It starts with no flag, so XLA takes all of it for a file's name.
            for run in flags_in_commands(value):
                if not run.assigned_at and (found := self.check(run)):
                    message = f"{VARIABLE} does not start with a flag, so XLA takes it for the name of a file"
                    self._report("misread", None, message, "Start it with --.", where)
                    settings |= found
        if flags.is_appended and split.arguments and value.where() not in self._glued_at:
            name = _shown(split.arguments[0].name)
            message = f"--{name} has no space before it, so it is lost whenever {VARIABLE} is set already"
            self._report("no-space", name, message, "Put a space before it.", value.where())
        return settings

    def _check(self, split: SplitFlags, value: WrittenText, *, goes_to_xla: bool) -> dict[str, str | None]:
        known = [argument for argument in split.arguments if UNKNOWN not in argument.name]
        names = {argument: set(_names_in(value[argument.start : argument.end])) for argument in known}
        fresh = [argument for argument in known if not names[argument] <= self._checked]
        self._checked.update(*names.values())
        for argument in fresh:
            self._check_argument(argument, value[argument.start : argument.end], goes_to_xla=goes_to_xla)
        settings = self._settings(fresh, value)
        if split.dropped and (not known or known[-1] in fresh[-1:]):
            self._check_stop(split, value.where(split.stop), goes_to_xla=goes_to_xla)
        if not split.file:  # What XLA never reads today is read once that is mended.
            for run in flags_in_commands(value[split.stop : len(split.text)]):
                for argument in _split_known(run.value.text).arguments:
                    self.check(WrittenFlags(run.value[argument.start : argument.end]))
        return settings

    def _settings(self, arguments: Collection[FlagArgument], value: WrittenText) -> dict[str, str | None]:
        """Return the value that XLA ends up with for each flag, and report those that override another."""
        by_name: dict[str, list[FlagArgument]] = {}
        for argument in arguments:
            by_name.setdefault(argument.name, []).append(argument)
        settings = {}
        for name, same in by_name.items():
            flag = self._flags.get(name)
            last = settings[name] = _shown(same[-1].value)
            if flag and flag.adds_up:
                settings[name] = _shown(",".join(argument.value for argument in same if argument.value)) or last
            elif flag and not (flag.choices and flag.choices.is_list):
                winner = {None: "true", "": "''"}.get(last, last)
                message = f"--{name} is set {len(same)} times, and the last value wins: {winner}"
                hint = "Keep one, unless it is meant to override the other."
                for argument in same[1:]:
                    self._report("duplicate", name, message, hint, value.where(argument.start))
        return settings

    def _check_argument(self, argument: FlagArgument, written: WrittenText, *, goes_to_xla: bool) -> None:
        name, where, flag = argument.name, written.where(), self._flags.get(argument.name)
        if glued := _GLUED.search(written.text, 1):
            self._report_glued(written.text[: glued.start()], glued[0], flag, written.where(glued.start()))
            return
        if not flag:
            self._report_unknown(argument, where, goes_to_xla=goes_to_xla)
            return
        # Outside XLA_FLAGS, a flag with no value may only be mentioned, or be followed by its value.
        if goes_to_xla or argument.value:
            self._check_value(argument, flag, where)
        if flag.no_op:
            self._report("no-op", name, f"--{name} is accepted and does nothing", "Remove it.", where)
        elif flag.deprecated:
            self._report("deprecated", name, f"--{name} is deprecated", flag.help, where)
        if name in PASS_LISTS:
            for item in map(str.strip, argument.items):
                if item and not re.search("[\0{%]", item):
                    self.passes.append(NamedPass(item, name, where, self._profile))

    def _check_value(self, argument: FlagArgument, flag: FlagDefinition, where: str) -> None:
        name = flag.name
        spaced = [item for item in argument.items if item != item.strip()]
        if not re.match(r"--\w", argument.text):
            message = f"{_shown(argument.text)} does not start with two dashes, so XLA stops"
            self._report("bad-value", name, message, f"Write --{name}.", where)
        elif spaced and flag.splits_at_commas and flag.adds_up:  # XLA trims only the names of an enumeration.
            message = f"the list of --{name} has a space in it, which XLA keeps as part of '{_shown(spaced[0])}'"
            self._report("misread", name, message, _ONLY_A_COMMA, where)
        elif wanted := _wanted_instead(argument.value, flag):
            self._report("bad-value", name, f"XLA refuses {argument.text}", f"Give it {wanted}.", where)

    def _report_unknown(self, argument: FlagArgument, where: str, *, goes_to_xla: bool) -> None:
        name, written = argument.name, argument.text.partition("=")[0]
        if not goes_to_xla and not name.startswith(_SURELY_XLAS):
            hint = "That is in order if it is for libtpu or for another program."
            self._report("foreign", name, f"{written} is not one of XLA's flags", hint, where)
            return
        hint = did_you_mean(name, self._flags, "Remove it. `xlapatch flags --list` prints those that exist.")
        if (positive := re.sub("^no[-_]?", "", name)) in self._flags:
            hint = f"XLA has no such form. Write --{positive}=false."
        elif is_libtpus(written):
            hint = "It is libtpu's. Put it into LIBTPU_INIT_ARGS."
        self._report("unknown", name, f"{written} is unknown, so XLA stops at start", hint, where)

    def _report_glued(self, before: str, glued: str, flag: FlagDefinition | None, where: str) -> None:
        self._glued_at.add(where)
        name = _first_name(before)
        message = f"{glued} is glued to --{name}"
        if not before[-1].isascii():
            message += f" by {_character(before[-1])}"
        kind, effect = "bad-value", "so XLA stops at start"
        if flag and flag.type == "string":
            kind, effect = "misread", "whose value swallows the flag after it"
        self._report(kind, name, f"{message}, {effect}", "Put a plain space, and only that, between flags.", where)

    def _check_stop(self, split: SplitFlags, where: str, *, goes_to_xla: bool) -> None:
        """Report the word at which XLA stops reading. Outside XLA_FLAGS, only a space at a list's comma is a fault."""
        last = next(reversed(split.arguments), None)
        flag = last and self._flags.get(last.name)
        in_list = last and flag and flag.splits_at_commas and "," in (split.dropped[0], last.text[-1])
        if not (goes_to_xla or in_list):
            return
        name, word = None, re.split(r"[ \t\r\n]", split.dropped)[0]
        message = f"XLA stops reading at '{_shown(word[:60])}' in silence"
        if lost := re.findall(r"--\w+", split.dropped):
            message += f", and drops {', '.join(lost)}"
        hint = "Start each flag with --, and put quotes only straight after its =."
        if word.startswith("#"):
            hint = "XLA has no comments. Take this one out."
        elif not word[0].isascii():
            hint = f"It starts with {_character(word[0])}. Type plain spaces and dashes."
        elif last and in_list:
            name, hint = last.name, _ONLY_A_COMMA
            message = f"the list of --{name} has a space in it, so {message}"
        elif last and last.value is None and UNKNOWN not in last.name:
            name = last.name
            message += f"; --{name} gets no value, so a switch is turned on"
            hint = f"Write --{name}={_shown(word)}."
        self._report("misread", name, message, hint, where)


def _shown(text: str | None) -> str | None:
    """Spell out the unknown parts of a value, for a message."""
    return text and re.sub(f"{UNKNOWN}+", "<unknown>", text)


def _character(character: str) -> str:
    return f"U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()


def _split_known(text: str) -> SplitFlags:
    """Split flags that have unknown parts. A word that starts with one is left out, up to any flag that follows it."""
    if not text.lstrip(" \t\r\n").startswith(("-", UNKNOWN)):  # It names a file.
        return split_text("")
    return split_text(re.sub(rf"(?<!\S){UNKNOWN}(?:(?!--)[^\s\"'])*", lambda found: " " * len(found[0]), text))


def _first_name(written: str) -> str:
    return re.split(r"\W", written.lstrip("-"))[0]


def _names_in(argument: WrittenText) -> Iterator[tuple[str, str]]:
    """Give the name and the place of an argument, and of each flag that is glued to it."""
    yield _first_name(argument.text), argument.where()
    for glued in _GLUED.finditer(argument.text, 1):
        yield glued[0][2:], argument.where(glued.start())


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
