"""Finds what XLA would refuse, ignore or misread in a value of XLA_FLAGS."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from xlapatch.errors import did_you_mean
from xlapatch.flags.source import Choices, Flag
from xlapatch.profiles.xla_flags import Argument, Split
from xlapatch.series.status.report import CommitInfo

_HARMLESS = ("no-op", "deprecated", "duplicate")
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(inf(inity)?|nan|0x[0-9a-f.p+-]+)", re.IGNORECASE)


@dataclass(frozen=True)
class Finding:
    kind: str
    flag: str | None
    message: str
    hint: str
    where: str
    commit: str | None = None
    """The one that removed the flag."""
    responsible: CommitInfo | None = None

    @property
    def is_error(self) -> bool:
        return self.kind not in _HARMLESS


def findings_in(split: Split, flags: Mapping[str, Flag], where: Callable[[int], str]) -> Iterator[Finding]:
    """`where` tells which line wrote the text at an offset."""
    counts, seen = Counter(argument.name for argument in split.arguments), set()
    for argument in split.arguments:
        name, place = argument.name, where(argument.start)
        if not (flag := flags.get(name)):
            yield _unknown(argument, flags, place)
            continue
        if found := _misspelt(argument, flag) or _bad_value(argument, flag):
            yield Finding(found[0], name, found[1], found[2], place)
        if flag.no_op:
            yield Finding("no-op", name, f"--{name} is accepted and does nothing", "Remove it.", place)
        elif flag.deprecated:
            yield Finding("deprecated", name, f"--{name} is deprecated", flag.help, place)
        if name in seen and not (flag.choices and flag.choices.is_list):
            message = f"--{name} is set {counts[name]} times, and the last value wins: {split.values[name] or 'true'}"
            yield Finding("duplicate", name, message, "Keep one, unless it is meant to override the other.", place)
        seen.add(name)
    if split.dropped:
        yield _dropped(split, where(split.stop))


def _unknown(argument: Argument, flags: Mapping[str, Flag], place: str) -> Finding:
    name = argument.name
    hint = did_you_mean(name, flags, "Remove it. `xlapatch flags --list` prints those that exist.")
    if (positive := re.sub("^no[-_]?", "", name)) in flags:
        hint = f"XLA has no such form. Write --{positive}=false."
    return Finding("unknown", name, f"{argument.text.partition('=')[0]} is unknown, so XLA stops at start", hint, place)


def _misspelt(argument: Argument, flag: Flag) -> tuple[str, str, str] | None:
    if not re.match(r"--\w", argument.text):
        return "bad-value", f"{argument.text} does not start with two dashes, so XLA stops", f"Write --{flag.name}."
    if flag.type == "string" and re.search(r"[,; ]\s*--xla_", argument.value or ""):
        return "misread", f"the value of --{flag.name} swallows the flag after it", "Put only a space between flags."
    return None


def _bad_value(argument: Argument, flag: Flag) -> tuple[str, str, str] | None:
    value, wanted = argument.value, None
    if value is None:
        wanted = None if flag.type == "bool" else "a value, joined to it by ="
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


def _is_among(value: str, choices: Choices) -> bool:
    value = value.upper() if choices.any_case else value
    if not choices.is_list:
        return value in choices.names
    items = [item.strip().lstrip("+-") for item in value.split(",") if item.strip()]
    return all(item in choices.names or choices.prefix + item in choices.names for item in items)


def _dropped(split: Split, place: str) -> Finding:
    word, last = split.dropped.split()[0], split.arguments[-1] if split.arguments else None
    lost = re.findall(r"--\w+", split.dropped)
    message = f"XLA stops reading at '{word[:60]}' in silence" + (f", and drops {', '.join(lost)}" if lost else "")
    hint = "Start each flag with --, and put quotes only straight after its =."
    if word.startswith("#"):
        hint = "XLA has no comments. Take this one out."
    elif last and last.value is None:
        message += f"; --{last.name} gets no value, so a switch is turned on"
        hint = f"Write --{last.name}={word}."
    return Finding("misread", last.name if last and last.value is None else None, message, hint, place)
