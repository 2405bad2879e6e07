"""Asks BUILD files two things: whether an added include has its dependency, and which tests belong to a file.

They are read as text, so nothing is known of a file that only a glob() lists.
"""

import contextlib
import functools
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from xlapatch.builds.toolchain.views import TSL, View
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.errors import BadInput
from xlapatch.source.includes import includes_in
from xlapatch.source.languages import HEADERS, SOURCES
from xlapatch.source.targets import Label, build_file_of, label_of_file, read_targets

TEST_SUFFIXES = tuple(f"_test{suffix}" for suffix in SOURCES)
_REPOSITORIES = {"absl": "@com_google_absl", "tsl": "@tsl"}


@dataclass(frozen=True)
class MissingDependency:
    """An include that Bazel's layering check will refuse."""

    patch: str
    path: str
    include: str
    target: str
    wanted: str
    """A label that would provide it."""


@dataclass(frozen=True)
class _Target:
    label: str
    """Its label in full, but without the repository. So are its `deps`."""
    rule: str
    files: frozenset[str]
    headers: frozenset[str]
    deps: frozenset[str]
    tags: list[str]


def missing_dependencies(outcomes: Sequence[CarriedPatch], view: View) -> Iterator[MissingDependency]:
    for outcome in outcomes:
        for file in outcome.change:
            path = file.new_path
            if not file.new or not path.endswith((*SOURCES, *HEADERS)):
                continue
            # A later patch may take the include out again.
            added = set(includes_in(file.new.data)) & set(includes_in(view.read(path) or b""))
            if file.old:
                added -= set(includes_in(file.old.data))
            for include in sorted(added):
                providers = _providers(include, view)
                for user in _owners(path, view):
                    if providers and {user.label, *user.deps}.isdisjoint(providers) and include not in user.files:
                        wanted = _REPOSITORIES.get(include.partition("/")[0], "") + providers[0]
                        yield MissingDependency(outcome.entry.name, path, include, user.label, wanted)


def _providers(include: str, view: View) -> list[str]:
    folder, name = posixpath.split(posixpath.splitext(include)[0])
    if include.startswith("absl/"):  # Its BUILD files are not at hand. A target is named for its header or its folder.
        return [f"//{folder}:{name}", f"//{folder}:{posixpath.basename(folder)}", f"//{folder}:core_headers"]
    if include.startswith("tsl/"):
        include = TSL + include
    return [target.label for target in _owners(include, view) if include in target.headers]


def tests_of(path: str, view: View) -> list[str]:
    """List the tests that are named for a file or for its target; or else those of its package that use the target.

    A test is its own test.
    """
    if path.endswith(TEST_SUFFIXES):
        return [path]
    stem = posixpath.splitext(path)[0]
    found = [stem + suffix for suffix in TEST_SUFFIXES if view.read(stem + suffix) is not None]
    labels = {target.label for target in _owners(path, view)}
    package = _package_of(path, view)
    found += _test_files(test for test in package if test.label.removesuffix("_test") in labels)
    return found or _test_files(test for test in package if test.deps & labels)


def _test_files(targets: Iterable[_Target]) -> list[str]:
    return [path for target in targets for path in sorted(target.files) if path.endswith(TEST_SUFFIXES)]


def needs_device(test: str, view: View) -> bool:
    """Return True if Bazel runs a test with a backend, as it does each `xla_test`, or only where there is a GPU."""
    targets = _owners(test, view)
    return bool(targets) and all(
        target.rule.endswith("xla_test") or any(tag.startswith("requires-gpu") for tag in target.tags)
        for target in targets
    )


def _owners(path: str, view: View) -> list[_Target]:
    return [target for target in _package_of(path, view) if path in target.files]


def _package_of(path: str, view: View) -> list[_Target]:
    """List the targets of the package that a file belongs to."""

    def exists(name: str) -> bool:
        return (view.root / name).is_file()

    label = label_of_file(path, exists)
    if not label:
        return []
    return _read_package(label.package, view.read(build_file_of(label.package, exists) or ""))


@functools.cache
def _read_package(package: str, text: bytes) -> list[_Target]:
    targets = []
    with contextlib.suppress(BadInput, RecursionError):
        for call in read_targets(text):
            names = call.texts("name")
            if call.is_top_level and len(names) == 1 and call.rule != "filegroup":
                headers = frozenset(label.path for label in _labels(call.texts("hdrs", "textual_hdrs"), package))
                files = headers.union(label.path for label in _labels(call.texts("srcs"), package))
                used = call.texts(*(key for key in call.arguments if key.endswith("deps")))
                deps = frozenset(map(_spelt, _labels(used, package)))
                own = _spelt(Label(package, names[0]))
                targets.append(_Target(own, call.rule, files, headers, deps, call.texts("tags")))
    return targets


def _labels(texts: Iterable[str], package: str) -> Iterator[Label]:
    return filter(None, (Label.parse(text, package) for text in texts))


def _spelt(label: Label) -> str:
    return f"//{label.package.removeprefix(TSL)}:{label.name}"
