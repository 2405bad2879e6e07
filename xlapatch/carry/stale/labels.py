"""Finds the Bazel labels that a patch adds and that name nothing in the target, and what each target became."""

import os
import posixpath
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from xlapatch.carry.history.commit_range import FileVersion
from xlapatch.carry.history.files import FileHistories
from xlapatch.carry.stale.includes import follow_file
from xlapatch.carry.stale.model import CheckedFile, Comparison, Loss
from xlapatch.carry.stale.removal import Removal, changed_with, find_last_mention, find_removal
from xlapatch.carry.stale.snapshot import SourceTree
from xlapatch.carry.stale.source import LOAD
from xlapatch.carry.verdicts import NameKind
from xlapatch.repo.history import CommitStep
from xlapatch.repo.objects import MissingObject
from xlapatch.system.trees import parents

_LABEL = re.compile(rb'"((?:@(\w+))?//([\w/.+-]*)(?::([\w/.+-]+))?|:([\w/.+-]+)|([\w/+-][\w/.+-]*\.\w+))"')
_COMMENT = re.compile(rb"(?:^|\s)#[^\n]*")
_NAME = re.compile(rb'name = "([^"\n]+)"')
_HEADER = re.compile(rb'"([\w/.+-]+\.(?:h|proto))"')
_ACTUAL = re.compile(rb'\bactual = "([^"\n]+)"')
_OWN_REPOSITORIES = (b"", b"xla", b"local_xla")
_MOST_ALIASES = 8


class Label(NamedTuple):
    package: str
    name: str

    @property
    def path(self) -> str:
        return posixpath.join(self.package, self.name)


def stale_labels(file: CheckedFile, comparison: Comparison) -> Iterator[Loss]:
    """Find the labels that name a target or a file of the base, and neither in the target."""
    target = comparison.target
    for name in dict.fromkeys(match[1] for match in _LABEL.finditer(_COMMENT.sub(b"", file.added_text))):
        label, quoted = _parse(name, file.path), b'"%b"' % name
        if not label or quoted in target.stock.text(file.path) or not (origin := comparison.origin(file, name)):
            continue
        old_label = _parse(name, origin.path) or label
        try:
            if _exists(label, target) or target.is_patched(label.path) or not _exists(old_label, comparison.base.stock):
                continue
        except MissingObject:
            continue
        if _repository_root(name) and not target.has_folder(_repository_root(name)):
            continue  # The library is no longer copied into XLA, so the label is now an external one.
        step, heir = _follow(old_label, comparison, comparison.histories) if comparison.histories else (None, None)
        yield Loss(name, NameKind.LABEL, step, _spell(heir, name, file.path) if heir else None)


def stale_loads(file: CheckedFile, comparison: Comparison) -> Iterator[Loss]:
    """Find the symbols that a patch loads from a `.bzl` file which no longer defines them."""
    base, target, histories = comparison.base.stock, comparison.target, comparison.histories
    for arguments in LOAD.findall(file.text) if file.added else ():
        strings = re.findall(rb'"([^"\n]+)"', arguments)
        label = _parse(strings[0], posixpath.join(posixpath.dirname(file.path), "BUILD")) if strings else None
        if not label or not target.has(label.path):
            continue
        for name in (name for name in strings[1:] if name in file.added_names):
            try:
                if target.mentions(label.path, name) or not base.source(label.path).exports(name):
                    continue
                removal = None
                if histories:
                    start = histories.commit_range.version_at(label.path, 0)
                    removal = find_last_mention(histories.commit_range, start, name)
            except MissingObject:
                continue
            step = histories.commit_range.step_to(removal.after.position) if histories and removal else None
            yield Loss(name, NameKind.IDENTIFIER, step)


def _repository_root(text: bytes) -> str:
    """Return the folder in which XLA would keep a copy of the label's repository."""
    repository = text[1:].partition(b"/")[0] if text.startswith(b"@") else b""
    return "" if repository in _OWN_REPOSITORIES else "third_party/" + os.fsdecode(repository).removeprefix("local_")


def _parse(text: bytes, written_in: str) -> Label | None:
    match = _LABEL.fullmatch(b'"%b"' % text)
    if not match or b".." in text:
        return None
    package, name, local, file = (os.fsdecode(part or b"") for part in match.groups()[2:])
    if local or file:
        # In a macro, such a label belongs to the package that calls it.
        return None if written_in.endswith(".bzl") else Label(posixpath.dirname(written_in), local or file)
    root = _repository_root(text)
    if not root and not match[2] and written_in.startswith("third_party/tsl/"):
        root = "third_party/tsl"
    return Label(posixpath.join(root, package).rstrip("/"), name or posixpath.basename(package))


def _spell(label: Label, like: bytes, written_in: str) -> bytes:
    """Write a label as buildifier does, in the repository's name that `like` uses."""
    if label.package == posixpath.dirname(written_in) and not written_in.endswith(".bzl"):
        return os.fsencode(f":{label.name}" if b":" in like or b"//" in like else label.name)
    root, repository = _repository_root(like), os.fsdecode(like.partition(b"//")[0]) if b"//" in like else ""
    package = label.package
    if root and package.startswith(root + "/"):
        package = package.removeprefix(root + "/")
    elif root:
        repository = ""
    name = "" if label.name == posixpath.basename(package) else f":{label.name}"
    return os.fsencode(f"{repository}//{package}{name}")


def _exists(label: Label, tree: SourceTree) -> bool:
    build = tree.build_file(label.package)
    return bool(build) and (tree.has(label.path) or bool(_declared_as(label.name, tree.text(build or ""))))


def _declared_as(name: str, build: bytes) -> str | None:
    """Return the `name` of the call that declares a target. A macro for protocol buffers adds to the name it gets."""
    names = _target_names(build)
    if name in names:
        return name
    stem = name.rpartition("_proto_")[0] + "_proto"
    return stem if stem in names else None


@lru_cache(maxsize=64)
def _target_names(build: bytes) -> frozenset[str]:
    return frozenset(map(os.fsdecode, _NAME.findall(build)))


def _call(build: bytes, name: str) -> bytes:
    """Return the arguments that follow a target's name."""
    start = build.find(b'name = "%b"' % os.fsencode(name))
    return build[start : build.find(b"\n)", start)] if start >= 0 else b""


def _follow(label: Label, comparison: Comparison, histories: FileHistories) -> tuple[CommitStep | None, Label | None]:
    """Return the step at which a label went, and the label in the target that does its job."""
    base, target, commit_range = comparison.base.stock, comparison.target.stock, histories.commit_range
    if base.has(label.path):
        step, path = follow_file(histories, label.path)
        return step, _file_label(path, target) if path else None
    build, step = base.build_file(label.package) or "", None
    try:
        declared = _declared_as(label.name, base.text(build)) or label.name
        suffix, current = label.name.removeprefix(declared), Label(label.package, declared)
        start = commit_range.version_at(build, 0)
        for _ in range(_MOST_ALIASES):
            needle = b'name = "%b"' % os.fsencode(current.name)
            removal = find_removal(commit_range, start, ("has target", needle), lambda text: needle in text)  # noqa: B023
            if not removal:
                break
            step = step or commit_range.step_to(removal.after.position)
            heir = _heir(current, removal, histories, target)
            if not heir:
                break
            if _exists(heir, target):
                return step, heir._replace(name=heir.name + suffix)
            current = heir
            start = commit_range.version_at(posixpath.join(heir.package, "BUILD"), removal.after.position)
    except MissingObject:
        pass
    return step, None


def _heir(label: Label, removal: Removal, histories: FileHistories, target: SourceTree) -> Label | None:
    """Find what a removed target was an alias of, or the target that has its headers, or else its name."""
    commit_range = histories.commit_range
    call = _call(commit_range.text(removal.before), label.name)
    if actual := _ACTUAL.search(call):
        return _parse(actual[1], removal.before.path)
    headers = [posixpath.join(label.package, os.fsdecode(header)) for header in _HEADER.findall(call)]
    for header in headers[:1]:
        last = histories.at(header, len(commit_range.steps))
        file = _file_label(last.path, target) if last.blob and last.sure else None
        if file and (owner := _owner(file, label.name, target)):
            return owner
    needle = b'name = "%b"' % os.fsencode(label.name)
    namesakes = [
        Label(posixpath.dirname(after.path), label.name)
        for before, after in changed_with(commit_range, removal, ("BUILD",))
        if _has(histories, after, needle) and not _has(histories, before, needle)
    ]
    return namesakes[0] if len(namesakes) == 1 else None


def _has(histories: FileHistories, version: FileVersion, needle: bytes) -> bool:
    return needle in histories.commit_range.text(version)


def _file_label(path: str, tree: SourceTree) -> Label | None:
    package = next((folder for folder in (*parents(path), "") if tree.build_file(folder)), None)
    return None if package is None else Label(package, path.removeprefix(package).lstrip("/"))


def _owner(file: Label, old_name: str, tree: SourceTree) -> Label | None:
    """Find the one target that lists a file, or among several the one that has the old name."""
    build, quoted = tree.text(tree.build_file(file.package) or ""), b'"%b"' % os.fsencode(file.name)
    calls = (call for call in build.split(b"\n)") if quoted in call)
    owners = [os.fsdecode(name[1]) for call in calls if (name := _NAME.search(call))]
    if old_name in owners:
        return Label(file.package, old_name)
    return Label(file.package, owners[0]) if len(owners) == 1 else None
