"""The failures that a user is meant to see. `cli.main` turns each into a message and an exit code."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

NETWORK = "network"


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong, where it is (`file:line`, or a path), and the next step."""

    message: str
    hint: str = ""
    where: str = ""
    network: bool = False
    """Whether the network failed, so that the same command may work a little later."""

    def __str__(self) -> str:
        if self.where:
            return f"{self.where}: {self.message}"
        return self.message


class XlapatchError(Exception):
    """Holds every problem that one run found, so that they can be fixed together."""

    exit_code: int
    cause: str

    def __init__(
        self, message: str, hint: str = "", where: str = "", *, more: Iterable[Problem] = (), network: bool = False
    ) -> None:
        self.problems = (Problem(message, hint, where, network), *more)
        super().__init__("\n".join(map(str, self.problems)))

    @property
    def is_network(self) -> bool:
        return any(problem.network for problem in self.problems)

    @classmethod
    def raise_for(cls, problems: Sequence[Problem]) -> None:
        """Raise one error for all of `problems`, if there are any."""
        if problems:
            first, *more = problems
            raise cls(first.message, first.hint, first.where, more=more, network=first.network)

    @classmethod
    def raise_at(cls, places: Iterable[str], message: str, hint: str) -> None:
        """Raise one error that says the same of each of `places`, if there are any."""
        cls.raise_for([Problem(message, hint, place) for place in places])

    @classmethod
    def json_for(cls, problems: Iterable[Problem]) -> list[dict[str, str]]:
        """Return `problems` as the items of `errors` in a command's JSON."""
        items = []
        for problem in problems:
            cause = NETWORK if problem.network else cls.cause
            items.append({"message": problem.message, "hint": problem.hint, "where": problem.where, "cause": cause})
        return items


class Refused(XlapatchError):
    """The answer is no: a conflict, or an edit that would be lost."""

    exit_code = 1
    cause = "refused"


class BadInput(XlapatchError):
    """The command line, the manifest or a patch file is wrong."""

    exit_code = 2
    cause = "bad-input"


class Unavailable(XlapatchError):
    """The environment lacks something: git, a checkout, a commit, disk space."""

    exit_code = 3
    cause = "unavailable"

    @classmethod
    def from_os_error(cls, error: OSError) -> "Unavailable":
        hint = "Check the path, its permissions and the free disk space, then run the command again."
        return cls(error.strerror or str(error), hint, os.fsdecode(error.filename or ""))


class Internal(XlapatchError):
    """xlapatch itself failed, so the run says nothing about the series."""

    exit_code = 70  # EX_SOFTWARE in sysexits.h.
    cause = "internal"


def did_you_mean(word: str, choices: Iterable[str], otherwise: str | None = None) -> str:
    """Return a hint that names the choice nearest to `word`. If none is near, it is `otherwise`, or lists them all."""
    import difflib

    choices = list(choices)
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean '{nearest[0]}'?"
    if otherwise is None:
        return f"Use one of: {', '.join(choices)}."
    return otherwise
