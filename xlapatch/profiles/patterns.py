"""Shell patterns with `*` and `?`, for `${a%b}`, `${a/b/c}` and `[[ a == b ]]`."""

import re

from xlapatch.profiles.state import Value, check_length
from xlapatch.profiles.syntax import not_understood


class Pattern:
    def __init__(self, value: Value, where: str) -> None:
        self._where = where
        self._runs: list[list[str]] = [[]]  # The characters between stars, each as a regular expression.
        for piece in value:
            for character in piece.text:
                if not piece.quoted and character in "[(\\":
                    raise not_understood(f"`{character}` in a pattern", where, "Use only * and ?, or quote it.")
                if not piece.quoted and character == "*":
                    self._runs.append([])
                else:
                    self._runs[-1].append("." if character == "?" and not piece.quoted else re.escape(character))

    def matches(self, text: str) -> bool:
        return bool(_prefix(self._runs).fullmatch(text))

    def trim(self, text: str, operator: str) -> str:
        """`#` and `##` cut from the start, `%` and `%%` from the end."""
        step = 1 if "#" in operator else -1
        runs = [run[::step] for run in self._runs[::step]]
        found = _prefix(runs, longest=len(operator) == 2).match(text[::step])
        return text[::step][found.end() :][::step] if found else text

    def replace(self, text: str, replacement: str, *, everywhere: bool) -> str:
        if self._runs == [[]]:
            return text
        found = [match for match in _prefix(self._runs, longest=True).finditer(text) if match[0] or not text]
        check_length(len(found) * len(replacement), self._where)
        parts, at = [], 0
        for match in found if everywhere else found[:1]:
            parts += [text[at : match.start()], replacement]
            at = match.end()
        return "".join(parts) + text[at:]


def _prefix(runs: list[list[str]], *, longest: bool = False) -> re.Pattern[str]:
    """Each run between two stars is best taken at its first place, so there is no backtracking over those."""
    first, *rest = ("".join(run) for run in runs)
    middle = "".join(f"(?>.*?{run})" for run in rest[:-1])
    return re.compile(first + middle + ((".*" if longest else ".*?") + rest[-1] if rest else ""), re.DOTALL)
