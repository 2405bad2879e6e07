"""Markdown and HTML, in which text from patches and commits is never markup."""

import re

from xlapatch.carry.revisions import CommitInfo
from xlapatch.cli.output.tables import colour_of
from xlapatch.cli.output.terminal import printable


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


def page(template: str, **values: object) -> str:
    """Fill in a template that extends `output/layout.html`. Every value is escaped, control characters too."""
    import jinja2  # Here, since it would slow every command that can print Markdown.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("xlapatch.cli", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_finalize,
    )
    return environment.get_template(template).render(colour_of=colour_of, **values)


def _finalize(value: object) -> object:
    if value is None:
        return ""
    if type(value) is str:  # A macro's markup is of a subclass, and stays as it is.
        return printable(value.replace("\r\n", "\n"))
    return value
