"""Finds the includes, labels, loads and repositories that a patch adds and the target lacks, and where each went."""

import contextlib
import os
import posixpath
from collections.abc import Iterator
from functools import partial

from xlapatch.carry.checks.comparison import Comparison, MissingName, PatchedFile, StockTree
from xlapatch.carry.checks.history import History, Removal
from xlapatch.carry.verdicts import NameKind
from xlapatch.repo.history import CommitStep
from xlapatch.repo.objects import MissingObject
from xlapatch.source.includes import IncludeGraph, as_included, includes_in
from xlapatch.source.languages import BUILD_FILES, Language
from xlapatch.source.names import Source
from xlapatch.source.targets import (
    Label,
    build_file_of,
    label_of_file,
    labels_in,
    loads_in,
    target_names,
    targets_mentioning,
)

_OWN_REPOSITORIES = ("", "xla", "local_xla")
_TSL = "third_party/tsl"
_MOST_ALIASES = 8


def stale_includes(file: PatchedFile, comparison: Comparison) -> Iterator[MissingName]:
    """Find the includes that name a file of the base and none of the target. Any other is external or generated."""
    base, target = comparison.base, comparison.target
    for include in includes_in(file.added_text, with_angles=True):
        name = os.fsencode(include)
        if target.resolve(include, file.path) or not (origin := comparison.origin(file, name)):
            continue
        header = base.resolve(include, origin.path)
        if not header or header in target.writes or include in target.stock.source(file.path).includes():
            continue
        if not base.stock.has(header):
            if patch := comparison.left_out_with(header):
                yield MissingName(name, kind=NameKind.INCLUDE, only_in=patch)
            continue
        root = header.rsplit("/", include.count("/") + 1)[0]
        if root.startswith("third_party/") and not target.has_folder(root):
            continue  # The library is no longer copied into XLA, so the include is now an external one.
        step = moved = None
        if comparison.history:
            step, moved = comparison.history.follow_file(header)
        yield MissingName(name, step, os.fsencode(as_included(moved, include)) if moved else None, NameKind.INCLUDE)


def stale_loads(file: PatchedFile, comparison: Comparison) -> Iterator[MissingName]:
    """Find the symbols that a patch loads from a `.bzl` file which no longer defines them."""
    for load in loads_in(file.text):
        name = os.fsencode(load.symbol)
        label = locate(load.label, posixpath.join(posixpath.dirname(file.path), "BUILD"))
        if name not in file.added_names or not label or not comparison.target.has(label.path):
            continue
        mentions = partial(Source.mentions, name=name)
        if not mentions(comparison.target.source(label.path)) and comparison.base.stock.source(label.path).exports(
            name
        ):
            removal = comparison.removal(label.path, mentions)
            yield MissingName(name, removal and removal.step)


def stale_labels(file: PatchedFile, comparison: Comparison) -> Iterator[MissingName]:
    """Find the labels that name a target or a file of the base, and neither in the target."""
    base, target = comparison.base, comparison.target
    for name in labels_in(file.added_text):
        text, origin = os.fsdecode(name), comparison.origin(file, name)
        label = locate(text, file.path)
        if not label or not origin or b'"%b"' % name in target.stock.text(file.path) or label.path in target.writes:
            continue
        old_label = locate(text, origin.path) or label
        try:
            if exists(label, target) or not exists(old_label, base):
                continue
        except MissingObject:
            continue
        if not exists(old_label, base.stock):
            build, quoted = build_file_of(old_label.package, base.has), b'"%b"' % os.fsencode(label.name)
            if patch := comparison.left_out_with(old_label.path) or comparison.left_out_with(build, quoted):
                yield MissingName(name, kind=NameKind.LABEL, only_in=patch)
            continue
        root = _copy_of(label.repository)
        if root and not target.has_folder(root):
            continue  # The library is no longer copied into XLA, so the label is now an external one.
        step = successor = None
        if comparison.history:
            step, successor = _follow(old_label, comparison, comparison.history)
        yield MissingName(name, step, successor and os.fsencode(_spell(successor, text, file.path)), NameKind.LABEL)


def stale_repositories(file: PatchedFile, comparison: Comparison) -> Iterator[MissingName]:
    """Find the other repositories that a patch's labels name, which the base knows and the target does not."""
    history, base, target = comparison.history, comparison.base.stock, comparison.target
    names = {text.partition(b"/")[0] for text in labels_in(file.added_text) if text.startswith(b"@")}
    for name in sorted(names):
        spellings = [os.fsdecode(name), f'"{os.fsdecode(name[1:])}"']  # In a label, and where it is defined.
        has = partial(_has_repository, name)
        if not history or has(target.stock.source(file.path)) or not comparison.origin(file, name[1:]):
            continue
        if any(b'name = "%b"' % name[1:] in target.text(path) for path in target.writes):
            continue  # The series defines it.
        if history.files_using(history.commits.end, spellings, Language.STARLARK):
            continue
        for user in history.files_using(history.commits.start, spellings, Language.STARLARK):
            if has(base.source(user)):
                removal = comparison.removal(user, has)
                yield MissingName(name, removal and removal.step, kind=NameKind.LABEL)
                break


def _has_repository(name: bytes, source: Source) -> bool:
    """Tell whether a file uses or defines a repository, whose name is given with its `@`."""
    return any(text in source.data for text in (b'"%b//' % name, b'"%b"' % name, b'name = "%b"' % name[1:]))


def _copy_of(repository: str) -> str:
    """Return the folder in which XLA would keep a copy of another repository."""
    if repository in _OWN_REPOSITORIES:
        return ""
    return "third_party/" + repository.removeprefix("local_")


def locate(text: str, written_in: str) -> Label | None:
    """Read a label, and give its package from XLA's root. Return None if that cannot be told."""
    label = Label.parse(text, posixpath.dirname(written_in))
    if not label or ".." in text:
        return None
    if "//" not in text:
        if written_in.endswith(".bzl") or label.repository:  # In a macro, it belongs to the package that calls it.
            return None
        return label
    root = _copy_of(label.repository)
    if not label.repository and written_in.startswith(_TSL + "/"):
        root = _TSL
    return label._replace(package=posixpath.join(root, label.package).rstrip("/"))


def _spell(label: Label, like: str, written_in: str) -> str:
    """Write a label as buildifier does, in the repository's name that `like` uses."""
    if label.package == posixpath.dirname(written_in) and not written_in.endswith(".bzl"):
        if ":" in like or "//" in like:
            return f":{label.name}"
        return label.name
    repository = like.rpartition("//")[0].lstrip("@")
    root = _copy_of(repository)
    if root and not label.package.startswith(root + "/"):
        repository = ""
    return str(Label(label.package.removeprefix(root + "/"), label.name, repository))


def _build_text(package: str, tree: IncludeGraph) -> bytes:
    if build := build_file_of(package, tree.has):
        return tree.text(build)
    return b""


def exists(label: Label, tree: IncludeGraph) -> bool:
    if not build_file_of(label.package, tree.has):
        return False
    return tree.has(label.path) or bool(_declared_as(label.name, _build_text(label.package, tree)))


def _declared_as(name: str, build: bytes) -> str | None:
    """Return the `name` of the call that declares a target. A macro for protocol buffers adds to the name it gets."""
    stem = name.rpartition("_proto_")[0] + "_proto"
    return next(filter(target_names(build).__contains__, (name, stem)), None)


def _has_target(name: str, build: Source) -> bool:
    return name in target_names(build.data)


def _follow(label: Label, comparison: Comparison, history: History) -> tuple[CommitStep | None, Label | None]:
    """Return the step at which a label went, and the label in the target that does its job."""
    base, target = comparison.base.stock, comparison.target.stock
    if base.has(label.path):
        step, path = history.follow_file(label.path)
        return step, label_of_file(path, target.has) if path else None
    step = None
    with contextlib.suppress(MissingObject):
        declared = _declared_as(label.name, _build_text(label.package, base)) or label.name
        suffix, current = label.name.removeprefix(declared), Label(label.package, declared)
        start = history.at_base(build_file_of(label.package, base.has) or "")
        for _ in range(_MOST_ALIASES):
            versions = [start, *history.commits.versions_after(start)]
            removal = history.removal_among(versions, partial(_has_target, current.name))
            if not removal:
                break
            step = step or removal.step
            if not (successor := _successor(current, removal, history, target)):
                break
            if exists(successor, target):
                return step, successor._replace(name=successor.name + suffix)
            current = successor
            start = history.commits.version_at(posixpath.join(successor.package, "BUILD"), removal.after.position)
    return step, None


def _successor(label: Label, removal: Removal, history: History, target: StockTree) -> Label | None:
    """Find what a removed target was an alias of, or the target that has its first header, or else its name."""
    for removed in targets_mentioning(history.text(removal.before), label.name):
        if removed.texts("name") != [label.name]:
            continue
        for actual in removed.texts("actual"):
            return locate(actual, removal.before.path)
        headers = [name for name in removed.texts(*removed.arguments) if name.endswith((".h", ".proto"))]
        path = headers and history.follow_file(posixpath.join(label.package, headers[0]))[1]
        if path and (owner := _owner(path, label.name, target)):
            return owner
    namesakes = list(history.gainers(removal, BUILD_FILES, partial(_has_target, label.name)))
    if len(namesakes) == 1:
        return Label(posixpath.dirname(namesakes[0].path), label.name)
    return None


def _owner(path: str, old_name: str, tree: StockTree) -> Label | None:
    """Find the one target that lists a file, or among several the one that has the old name."""
    file = label_of_file(path, tree.has)
    if not file:
        return None
    listing = targets_mentioning(_build_text(file.package, tree), file.name)
    owners = [name for owner in listing for name in owner.texts("name")]
    if old_name in owners:
        return Label(file.package, old_name)
    if len(owners) == 1:
        return Label(file.package, owners[0])
    return None
