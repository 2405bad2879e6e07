"""Renders a page. Each template sits beside the code that uses it, and extends `output/layout.html`."""

import jinja2

from xlapatch.cli.output.tables import colour_of
from xlapatch.cli.output.terminal import printable


def render(template: str, **values: object) -> str:
    """Fill in a template. Every value is escaped, and its control characters are spelt out."""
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
