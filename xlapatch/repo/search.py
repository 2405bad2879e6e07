"""Searches the files of a commit, with no work tree."""

from collections.abc import Iterable

from xlapatch.repo.objects import Repo


def is_used(repo: Repo, commit: str, word: str, suffixes: Iterable[str]) -> bool:
    """Whether a file with one of these suffixes has `word` on a line that has no `//` comment.

    This stops at the first such line, and otherwise reads every file. Those that a partial clone lacks do not count.
    """
    patterns = [f"*{suffix}" for suffix in suffixes]
    search = (
        "--no-literal-pathspecs",
        "grep",
        "--quiet",
        "--word-regexp",
        "--fixed-strings",
        "--no-recurse-submodules",
    )
    line = ("-e", word, "--and", "--not", "-e", "//")

    def answer() -> bool:
        return repo.git.ask(*search, *line, commit, "--", *patterns) is not None

    return repo.memo.recall(("is used", commit, word, *patterns), answer)
