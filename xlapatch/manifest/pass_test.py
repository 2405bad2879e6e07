"""Reads a pass test: modules, a pass to run on them, and what stock and patched XLA must make of each."""

import re
from dataclasses import dataclass
from pathlib import Path

from xlapatch.errors import BadInput, Problem
from xlapatch.manifest import nodes
from xlapatch.manifest.nodes import Fields, Node, items_of

_PATH = re.compile(r"\w[\w./+-]*")


@dataclass(frozen=True)
class Expectation:
    has: tuple[str, ...] = ()
    lacks: tuple[str, ...] = ()
    error: str | None = None
    devices: str | None = None
    """`agree` or `differ`."""
    result: str | None = None
    """A pattern for what executing the module gives, on every device."""


@dataclass(frozen=True)
class PassCase:
    name: str
    module: str
    stock: Expectation
    patched: Expectation
    same_numbers: bool

    def executes(self, side: Expectation) -> bool:
        return self.same_numbers or bool(side.devices or side.result)


@dataclass(frozen=True)
class PassTest:
    includes: tuple[str, ...]
    expression: str
    partitions: int
    link: tuple[str, ...]
    """The source files to run in place of the wheel's code. By default, the patch's."""
    cases: tuple[PassCase, ...]


def read_pass_test(path: Path) -> PassTest:
    source, problems = str(path), list[Problem]()
    if not path.is_file():
        raise BadInput("this pass test does not exist", "Give `pass_test` a path relative to the manifest.", source)
    root = nodes.read(path.read_bytes(), source)
    if root is None:
        raise BadInput("the pass test is empty", "Give it `include`, `pass` and `cases`.", source)
    top = Fields(root, "the pass test", ("include", "pass", "partitions", "link", "cases"), source, problems)
    top.require("include", "xla/service/hlo_cse.h")
    top.require("pass", "xla::HloCSE(false)")
    for key in ("include", "link"):
        for name in (name for name in top.texts(key) if not _PATH.fullmatch(name) or ".." in name):
            top.complain(top.line_of(key), f"'{name}' is not a path in XLA", "Start at the checkout's root.")
    cases = tuple(_case(top, node) for node in items_of(top.node("cases")))
    if not problems and all(case.stock == case.patched for case in cases):
        message = "no case expects stock and patched XLA to differ"
        top.complain(top.line_of("cases"), message, "List `cases`, each with `module`, `stock` and `patched`.")
    expression, partitions = top.text("pass") or "", top.number("partitions") or 1
    BadInput.raise_for(problems)
    return PassTest(top.texts("include"), expression, partitions, top.texts("link"), cases)


def _case(top: Fields, node: Node) -> PassCase:
    fields = top.within(node, "a case", ("name", "module", "stock", "patched", "numbers"))
    fields.require("module", "|")
    stock, patched = (_expectation(fields, side) for side in ("stock", "patched"))
    name = fields.text("name") or f"the case at line {node.line}"
    return PassCase(name, fields.text("module") or "", stock, patched, bool(fields.choice("numbers", ("same",))))


def _expectation(case: Fields, side: str) -> Expectation:
    case.require(side, "{has: PATTERN}")
    fields = case.child(side, ("has", "lacks", "error", "devices", "result"))
    if not fields:
        return Expectation()
    for key in ("has", "lacks", "error", "result"):
        for pattern in fields.texts(key):
            try:
                re.compile(pattern)
            except re.error as error:
                hint = "It is a regular expression, so write a bracket as \\( or \\[."
                fields.complain(fields.line_of(key), f"the pattern '{pattern}' is wrong: {error}", hint)
    devices = fields.choice("devices", ("agree", "differ"))
    return Expectation(fields.texts("has"), fields.texts("lacks"), fields.text("error"), devices, fields.text("result"))
