"""Gives each touched file its answer. A patch is blamed only for what compiles without it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from xlapatch.builds.check import units
from xlapatch.builds.diagnostics import Diagnostic, errors_in
from xlapatch.builds.toolchain.compiler import GENERATED, Compiled, Compiler, would_be_here
from xlapatch.builds.toolchain.recipes import Recipe
from xlapatch.builds.toolchain.views import TSL, View
from xlapatch.carry.blame import owner_of, touching
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.source.languages import GENERATORS

_TAIL = 600


class FileAnswer(StrEnum):
    COMPILES = "compiles"
    FAILS = "fails"
    UNCHECKED = "unchecked"


@dataclass(frozen=True)
class FileResult:
    path: str
    answer: FileAnswer
    patches: tuple[str, ...]
    """Those that change it."""
    compiled: str | None = None
    """What the compiler was given."""
    why: str = ""
    missing: str | None = None
    """A header that is not at hand."""
    error: str = ""
    where: str | None = None
    patch: str | None = None
    """The one that wrote the line in error."""


@dataclass(frozen=True)
class Bench:
    """What every compilation of one run shares."""

    compiler: Compiler
    stock: View
    patched: View
    outcomes: Sequence[CarriedPatch]
    touched: frozenset[str]
    day: str | None
    """The date of the checkout's commit."""


def check_file(bench: Bench, path: str, recipe_for: Callable[[str], Recipe]) -> FileResult:
    result = FileResult(path, FileAnswer.UNCHECKED, touching(bench.outcomes, path))
    if why := units.obstacle(path):
        return replace(result, why=why)
    unit = units.unit_for(path, bench.patched, bench.touched)
    recipe = recipe_for(unit)
    patched = bench.compiler.compile(recipe, bench.patched, unit)
    if patched.ok and path not in patched.read:  # It is included only under an #if.
        unit, patched = path, bench.compiler.compile(recipe, bench.patched, path)
    result = replace(result, compiled=unit)
    if patched.ok:
        return replace(result, answer=FileAnswer.COMPILES)

    if bench.stock.read(unit) is not None:
        stock = bench.compiler.compile(recipe, bench.stock, unit)
        if not stock.ok:
            return _unchecked(result, stock, "it does not compile without the series either")
    error = _first_error(patched)
    if not error:
        return _unchecked(result, patched, "the compiler stopped without naming a line")
    if patched.missing and not would_be_here(patched.missing, recipe, bench.patched):
        return _unchecked(result, patched, "")
    if stale := _stale_generated(bench, patched):
        return _unchecked(result, patched, f"it may need the header that a full build generates from {stale}")
    if bench.stock.read(unit) is None and error.place.path not in bench.touched:
        return _unchecked(result, patched, "it is new, and the error is in a header that the series leaves alone")
    return _blamed(bench, result, error)


def _first_error(compiled: Compiled) -> Diagnostic | None:
    return next(errors_in(compiled.output.split("\n")), None)


def lack_of(compiled: Compiled, otherwise: str) -> str:
    return f"the header {compiled.missing} is missing" if compiled.missing else otherwise


def error_text(compiled: Compiled) -> str:
    return error.text if (error := _first_error(compiled)) else compiled.output[-_TAIL:]


def _unchecked(result: FileResult, compiled: Compiled, why: str) -> FileResult:
    return replace(result, why=lack_of(compiled, why), missing=compiled.missing, error=error_text(compiled))


def _stale_generated(bench: Bench, compiled: Compiled) -> str | None:
    """A .proto or .td file that the series changes, and whose stock output the compiler read."""
    for path in sorted(path for path in bench.touched if path.endswith(GENERATORS)):
        stem = "/" + os.path.splitext(path)[0].removeprefix(TSL) + "."
        if any(stem in "/" + name and name.endswith(GENERATED) for name in compiled.read):
            return path
    return None


def _blamed(bench: Bench, result: FileResult, error: Diagnostic) -> FileResult:
    result = replace(result, answer=FileAnswer.FAILS, why=error.message, error=error.text)
    for place in (error.place, *error.related):
        path = os.path.normpath(place.path)
        if path in bench.touched and (patch := owner_of(bench.outcomes, path, place.line, bench.patched.read(path))):
            return replace(result, where=f"{path}:{place.line}", patch=patch)
    return replace(result, where=f"{error.place.path}:{error.place.line}")
