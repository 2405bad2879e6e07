"""The failures that a user is meant to see. `cli.main` turns each into a message and an exit code."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    """One cause, where it is (`file:line`, or a path), and the next step."""

    message: str
    hint: str = ""
    where: str = ""

    def __str__(self) -> str:
        return f"{self.where}: {self.message}" if self.where else self.message


class XlapatchError(Exception):
    """Holds every problem that one run found, so that they can be fixed together."""

    exit_code: int

    def __init__(self, message: str, hint: str = "", where: str = "", *, more: Iterable[Problem] = ()) -> None:
        self.problems = (Problem(message, hint, where), *more)
        super().__init__("\n".join(map(str, self.problems)))

    @classmethod
    def raise_for(cls, problems: Sequence[Problem]) -> None:
        """Raise one error for all of `problems`, if there are any."""
        if problems:
            first, *more = problems
            raise cls(first.message, first.hint, first.where, more=more)


class Refused(XlapatchError):
    """The answer is no: a conflict, or an edit that would be lost."""

    exit_code = 1


class BadInput(XlapatchError):
    """The command line, the manifest or a patch file is wrong."""

    exit_code = 2


class Unavailable(XlapatchError):
    """The environment lacks something: git, a checkout, a commit, disk space."""

    exit_code = 3


def did_you_mean(word: str, choices: Iterable[str], otherwise: str) -> str:
    """A hint that names the choice nearest to `word`."""
    import difflib

    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else otherwise
