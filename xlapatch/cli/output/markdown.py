"""Pieces of Markdown. Text from patches and commits is never markup."""

import re

from xlapatch.cli.output.terminal import printable
from xlapatch.series.status.report import CommitInfo


def text(words: str) -> str:
    # A joiner after @ and # keeps GitHub from notifying people, and from linking our issues to upstream's numbers.
    escaped = re.sub(r"([\\`*_\[\]|~$!])", r"\\\1", printable(" ".join(words.split())))
    escaped = escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([@#])(?=\w)", r"\1&zwj;", escaped)


def commit(info: CommitInfo) -> str:
    name = f"`{info.commit[:10]}`"
    if info.link:
        name = f"[{name}]({info.link})"
    if info.undone:
        name = f"lacks {name}"
    return f"{name} {info.date} {text(info.subject)}"


def block(content: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
    body = printable(content.replace("\r", "")).rstrip("\n")
    return f"{fence}{language}\n{body}\n{fence}\n"
