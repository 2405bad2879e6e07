"""The Jinja environment of every page. Templates sit beside this file, and share `layout.html` and `macros.html`."""

import jinja2

from xlapatch.report.tables import colour_of
from xlapatch.report.terminal import printable


def environment() -> jinja2.Environment:
    """Every value is escaped, and its control characters are spelt out."""
    made = jinja2.Environment(
        loader=jinja2.PackageLoader("xlapatch.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_finalize,
    )
    made.globals["colour_of"] = colour_of
    return made


def _finalize(value: object) -> object:
    return printable(value.replace("\r\n", "\n")) if type(value) is str else "" if value is None else value
