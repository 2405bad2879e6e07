"""Exports a series for Bazel's own patcher, and refuses what that would get wrong."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from xlapatch.bazel.files import workspace_root
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.diffs.paths import quote
from xlapatch.errors import BadInput, Problem, Refused
from xlapatch.repo import remote
from xlapatch.series.export.formats import SERIES_FILE, SNIPPET_FILE, SNIPPET_MARK, quilt_files
from xlapatch.system.trees import SYMLINK, FileChange

_BUILD_FILES = ("BUILD", "BUILD.bazel")
# For each rule: what names XLA, what lists the patches, and what gives the strip level. tf_http_archive strips 1.
RULES = {
    "http_archive": ("name", "patches", '    patch_args = ["-p1"],\n'),
    "tf_http_archive": ("name", "patch_file", ""),
    "archive_override": ("module_name", "patches", "    patch_strip = 1,\n"),
}


def bazel_files(outcomes: Sequence[CarriedPatch], url: str, base: str, rule: str, package: str) -> dict[str, bytes]:
    hint = "Export with --format quilt, and have the rule apply it with GNU patch or git; or change the patch."
    Refused.raise_for(
        [
            Problem(f"Bazel's patcher {trouble}, as {outcome.entry.name} does", hint, file.new_path)
            for outcome in outcomes
            for file in outcome.change
            for trouble in _troubles(file)
        ]
    )
    files = quilt_files(outcomes)
    labels = [f"{package}:{name}" for name in files if name != SERIES_FILE]
    return files | {SNIPPET_FILE: SNIPPET_MARK + _snippet(url, base, rule, labels).encode()}


def _troubles(file: FileChange) -> Iterator[str]:
    sides = [side for side in (file.old, file.new) if side]
    if any(side.mode == SYMLINK for side in sides):
        yield "cannot change a symbolic link"
    elif any(side.binary for side in sides):
        yield "cannot change a binary file"
    elif any(not side.data for side in sides):
        yield "cannot make or change an empty file"
    elif any(b"\r" in side.data for side in sides):
        yield "drops the carriage returns when it changes a file that has them"
    elif any(not side.data.endswith(b"\n") for side in sides):
        yield "adds a final newline when it changes a file without one"
    elif any(side.data.decode(errors="ignore").encode() != side.data for side in sides):
        yield "garbles a file that is not UTF-8 when it changes it"
    if any(" " in path or quote(path).startswith(b'"') for path in (file.old_path, file.new_path)):
        yield "cannot read a path with a space or an unusual character"


def _snippet(url: str, base: str, rule: str, labels: Sequence[str]) -> str:
    name_key, list_key, strip = RULES[rule]
    project = remote.web_page(url) or remote.public(url).removesuffix(".git")
    archive = json.dumps(f"{project}/archive/{base}.tar.gz")
    listing = "".join(f"        {json.dumps(label)},\n" for label in labels)
    return (
        " Copy this rule, or just its patches, to where you fetch XLA.\n"
        "# Add the archive's checksum, which Bazel prints when it first downloads it.\n"
        f'{rule}(\n    {name_key} = "xla",\n'
        f"    urls = {f'tf_mirror_urls({archive})' if rule == 'tf_http_archive' else f'[{archive}]'},\n"
        f"    strip_prefix = {json.dumps(project.rpartition('/')[2] + '-' + base)},\n"
        f"    {list_key} = [\n{listing}    ],\n{strip})\n"
    )


def package_for(folder: Path, given: str | None) -> str:
    """The label of the package that the patches will be in: by default, their folder's."""
    folder = folder.resolve()
    inside = str(folder.relative_to(workspace_root(folder / SNIPPET_FILE) or folder))
    package = given or f"//{'' if inside == '.' else inside}"
    if not re.fullmatch(r"(@@?[\w.+~-]*)?//[\w./+-]*", package):
        raise BadInput(f"'{package}' is not the label of a package", "Pass --package, as in //third_party/xla.")
    return package


def ensure_package(folder: Path) -> None:
    """A label needs a BUILD file, though an empty one will do."""
    if not any((folder / name).exists() for name in _BUILD_FILES):
        (folder / _BUILD_FILES[0]).touch()
