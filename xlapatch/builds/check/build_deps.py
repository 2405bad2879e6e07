"""Finds includes that a patch adds without the BUILD dependency that Bazel's layering check will want."""

import ast
import posixpath
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xlapatch.builds.toolchain.units import HEADERS, SOURCES, TSL, includes_in
from xlapatch.builds.toolchain.views import View
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.system.trees import parents


@dataclass(frozen=True)
class MissingDependency:
    patch: str
    path: str
    include: str
    target: str
    wanted: str
    """A label that would provide it."""


@dataclass(frozen=True)
class _Target:
    package: str
    name: str
    files: frozenset[str]
    headers: frozenset[str]
    deps: frozenset[str]

    @property
    def label(self) -> str:
        return f"//{self.package.removeprefix(TSL)}:{self.name}"


def missing_dependencies(outcomes: Sequence[CarriedPatch], view: View) -> Iterator[MissingDependency]:
    """Where a BUILD file is too clever to read, as with glob(), nothing is said."""
    for outcome in outcomes:
        for file in outcome.change:
            if not file.new or not file.new_path.endswith((*SOURCES, *HEADERS)):
                continue
            added = set(includes_in(file.new.data)) - set(includes_in(file.old.data if file.old else b""))
            added &= set(includes_in(view.read(file.new_path) or b""))
            users = [target for target in _targets_near(file.new_path, view) if file.new_path in target.files]
            for include in sorted(added) if users else ():
                providers = _providers(include, view)
                for user in users:
                    if providers and not {user.label, *user.deps} & set(providers) and include not in user.files:
                        repository = {"absl": "@com_google_absl", "tsl": "@tsl"}.get(include.partition("/")[0], "")
                        wanted = repository + providers[0]
                        yield MissingDependency(outcome.entry.name, file.new_path, include, user.label, wanted)


def _providers(include: str, view: View) -> list[str]:
    folder, name = posixpath.split(posixpath.splitext(include)[0])
    if include.startswith("absl/"):  # Its BUILD files are not at hand. A target is named for its header or its folder.
        return [f"//{folder}:{name}", f"//{folder}:{posixpath.basename(folder)}", f"//{folder}:core_headers"]
    path = TSL + include if include.startswith("tsl/") else include
    return [target.label for target in _targets_near(path, view) if path in target.headers]


def _targets_near(path: str, view: View) -> list[_Target]:
    for package in (*parents(path), ""):
        for name in ("BUILD.bazel", "BUILD"):
            if (text := view.read(posixpath.join(package, name))) is not None:
                return list(_targets(package, text))
    return []


def _targets(package: str, text: bytes) -> Iterator[_Target]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return
    variables = {ast.unparse(it.targets[0]): it.value for it in tree.body if isinstance(it, ast.Assign)}

    def texts(node: ast.AST | None, depth: int = 0) -> Iterator[str]:
        """Every string inside, whatever select() or macro surrounds it."""
        for part in ast.walk(node) if node and depth < 5 else ():
            if isinstance(part, ast.Constant) and isinstance(part.value, str):
                yield part.value
            elif isinstance(part, ast.Name):
                yield from texts(variables.get(part.id), depth + 1)

    for call in (it.value for it in tree.body if isinstance(it, ast.Expr) and isinstance(it.value, ast.Call)):
        given = {keyword.arg or "": list(texts(keyword.value)) for keyword in call.keywords}
        if len(given.get("name", ())) == 1 and ast.unparse(call.func) != "filegroup":
            headers, sources = (
                frozenset(posixpath.join(package, it.lstrip(":")) for key in keys for it in given.get(key, ()))
                for keys in (("hdrs", "textual_hdrs"), ("srcs",))
            )
            deps = (_label(it, package) for key, labels in given.items() if key.endswith("deps") for it in labels)
            yield _Target(package, given["name"][0], headers | sources, headers, frozenset(deps))


def _label(text: str, package: str) -> str:
    """In full, but without its repository."""
    _, absolute, rest = text.partition("//")
    if not absolute:
        return f"//{package.removeprefix(TSL)}:{text.lstrip(':')}"
    return f"//{rest}" if ":" in rest else f"//{rest}:{posixpath.basename(rest)}"
