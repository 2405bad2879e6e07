"""Splits XLA_FLAGS as XLA does, which is not as a shell does. The modules here find flags in files, and check them.

XLA takes quotes only straight after a flag's `=`. At the first word that does not start with `-` it stops, in silence,
and drops the rest. A value that does not start with `-` at all is the name of a file that holds the flags.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from xlapatch.errors import BadInput
from xlapatch.system.limits import MIB

VARIABLE = "XLA_FLAGS"
FILE_BYTES = MIB
PASS_LISTS = ("xla_disable_hlo_passes", "xla_enable_hlo_passes_only")
UNKNOWN = "\0"
"""Stands for text that is only known when a profile runs. No real variable can hold this character."""
_BLANKS = " \t\r\n"
_ARGUMENT = re.compile(
    r"[ \t\r\n]*"
    r"""(?P<argument>(?P<start>-[-\w]*=)(?:'(?P<single>[^']*)'?|"(?P<double>(?>\\.|[^"])*+)"?)|-[^ \t\r\n]*)""",
    re.ASCII | re.DOTALL,
)


@dataclass(frozen=True)
class FlagArgument:
    """One argument, without its quotes. `start` and `end` place it in the text."""

    text: str
    start: int
    end: int

    @property
    def name(self) -> str:
        return self.text.partition("=")[0].lstrip("-")

    @property
    def value(self) -> str | None:
        _, equals, value = self.text.partition("=")
        return value if equals else None

    @property
    def items(self) -> list[str]:
        """The value as a list."""
        return self.text.partition("=")[2].split(",")


@dataclass(frozen=True)
class SplitFlags:
    """The arguments in `text`, which is the variable's value or the contents of `file`. XLA stops at `stop`."""

    text: str
    arguments: list[FlagArgument]
    stop: int
    file: str | None = None

    @property
    def dropped(self) -> str:
        return self.text[self.stop :]

    @property
    def values(self) -> dict[str, str | None]:
        """The values by name, without dashes. The last duplicate wins, and a bare `--flag` has None."""
        return {argument.name: argument.value for argument in self.arguments}


def split_flags(value: str, where: str = "") -> SplitFlags:
    """Split a value of XLA_FLAGS, or the file that it names. Raise BadInput if XLA could not open that file."""
    if not value or value.lstrip(_BLANKS).startswith("-"):
        return split_text(value)
    try:
        with open(value, "rb") as stream:  # Not `decode`: XLA does not skip a byte order mark.
            return split_text(os.fsdecode(stream.read(FILE_BYTES)), file=value)
    except OSError as error:
        message = f"XLA takes {VARIABLE}={value[:80]!r} for a file name, and cannot open it: {error.strerror}"
        hint = "Start it with `--`, or name a file of flags." if value.strip() else "Leave it empty, with no spaces."
        raise BadInput(message, hint, where) from None


def split_text(text: str, file: str | None = None) -> SplitFlags:
    arguments, at = [], 0
    while found := _ARGUMENT.match(text, at):
        argument, at = found["argument"], found.end()
        if found["start"]:
            unquoted = found["single"] or re.sub(r"\\(.)", r"\1", found["double"] or "", flags=re.DOTALL)
            argument = found["start"] + unquoted
        arguments.append(FlagArgument(argument, *found.span("argument")))
    return SplitFlags(text, arguments, len(text) - len(text[at:].lstrip(_BLANKS)), file)


def join_flags(arguments: Iterable[str]) -> str:
    """Return a value for XLA_FLAGS that XLA splits into these `--name=value` arguments, whatever the values hold."""

    def quote(argument: str) -> str:
        name, _, value = argument.partition("=")
        if not re.search(r"""^['"]|[ \t\r\n]""", value):
            return argument
        return name + '="' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'

    return " ".join(map(quote, arguments))
