"""Finds includes that a patch adds without the BUILD dependency that Bazel's layering check will want."""

import contextlib
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xlapatch.builds.toolchain.views import TSL, View
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.errors import BadInput
from xlapatch.source.includes import includes_in
from xlapatch.source.languages import HEADERS, SOURCES
from xlapatch.source.targets import read_targets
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
    """Find each added include that its target has no dependency for. A file that only a glob() lists is skipped."""
    for outcome in outcomes:
        for file in outcome.change:
            if not file.new or not file.new_path.endswith((*SOURCES, *HEADERS)):
                continue
            added = set(includes_in(file.new.data)) - set(includes_in(file.old.data if file.old else b""))
            added &= set(includes_in(view.read(file.new_path) or b""))
            users = [target for target in _targets_near(file.new_path, view) if file.new_path in target.files]
            if not users:
                continue
            for include in sorted(added):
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
    with contextlib.suppress(BadInput, RecursionError):
        for target in read_targets(text):
            names = target.texts("name")
            if target.is_top_level and len(names) == 1 and target.rule != "filegroup":
                headers, sources = (
                    frozenset(posixpath.join(package, it.lstrip(":")) for it in texts)
                    for texts in (target.texts("hdrs", "textual_hdrs"), target.texts("srcs"))
                )
                labels = target.texts(*(key for key in target.arguments if key.endswith("deps")))
                deps = frozenset(_label(label, package) for label in labels)
                yield _Target(package, names[0], headers | sources, headers, deps)


def _label(text: str, package: str) -> str:
    """Write a label in full, but without its repository."""
    _, absolute, rest = text.partition("//")
    if not absolute:
        return f"//{package.removeprefix(TSL)}:{text.lstrip(':')}"
    return f"//{rest}" if ":" in rest else f"//{rest}:{posixpath.basename(rest)}"
