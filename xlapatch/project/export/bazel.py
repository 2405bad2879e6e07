"""Makes the rule that fetches and patches XLA, and refuses the patches that Bazel's own patcher would get wrong."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from xlapatch.bazel.checksums import parse_checksum, spell
from xlapatch.bazel.files import workspace_root
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.diffs.paths import quote
from xlapatch.errors import BadInput, Problem, Refused
from xlapatch.repo import remote
from xlapatch.system.text import decode
from xlapatch.system.trees import SYMLINK, FileChange

SNIPPET_FILE = "xla.bzl"
# For each rule: the arguments for XLA's name, the checksum and the patches, and the line that gives the strip level.
RULES = {
    "http_archive": ("name", "sha256", "patches", '    patch_args = ["-p1"],\n'),
    "tf_http_archive": ("name", "sha256", "patch_file", ""),
    "archive_override": ("module_name", "integrity", "patches", "    patch_strip = 1,\n"),
}
_HEAD = "# Written by `xlapatch export`. Copy this rule, or just its patches, to where you fetch XLA.\n"
_ADD_CHECKSUM = "# Add the archive's checksum, which Bazel prints when it first downloads it.\n"
_CHECKSUM = re.compile(r' *(?:sha256|integrity) = "(.*)",\n')
_SNIPPET = re.compile(
    rf"{re.escape(_HEAD)}(?:{re.escape(_ADD_CHECKSUM)})?(?:{'|'.join(RULES)})\(\n"
    r'    (?:module_)?name = "xla",\n    urls = .*\n    strip_prefix = .*\n'
    r'    patch(?:es|_file) = \[\n(?:        ".*:\d{4,}-[\w.+-]+\.patch",\n)*    \],\n'
    r'(?:    patch_args = \["-p1"\],\n|    patch_strip = 1,\n)?\)\n'
)


def check_for_bazel(outcomes: Sequence[CarriedPatch]) -> None:
    hint = "Export with --format quilt, and have the rule apply it with GNU patch or git; or change the patch."
    Refused.raise_for(
        [
            Problem(f"Bazel's patcher {trouble}, as {outcome.entry.name} does", hint, file.new_path)
            for outcome in outcomes
            for file in outcome.change
            for trouble in _troubles(file)
        ]
    )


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


def archive_of(url: str, commit: str) -> str:
    """Return the address of a commit's archive, in the form that GitHub and Gitea share."""
    project = remote.public(url) if re.match("https?://", url) else remote.web_page(url) or url
    return f"{project.rstrip('/').removesuffix('.git')}/archive/{commit}.tar.gz"


def snippet(rule: str, archive: str, labels: Sequence[str], digest: bytes | None) -> bytes:
    name_key, checksum_key, list_key, strip = RULES[rule]
    project, _, file = archive.rpartition("/archive/")
    checksum = spell(digest, checksum_key) if digest else ""
    # tf_http_archive must be given a checksum, though an empty one will do.
    checksum_line = f'    {checksum_key} = "{checksum}",\n' if digest or rule == "tf_http_archive" else ""
    listing = "".join(f"        {json.dumps(label)},\n" for label in labels)
    return (
        f"{_HEAD}{'' if digest else _ADD_CHECKSUM}"
        f'{rule}(\n    {name_key} = "xla",\n{checksum_line}'
        f"    urls = {_addresses(rule, archive)},\n"
        f"    strip_prefix = {json.dumps(project.rpartition('/')[2] + '-' + file.removesuffix('.tar.gz'))},\n"
        f"    {list_key} = [\n{listing}    ],\n{strip})\n"
    ).encode()


def _addresses(rule: str, archive: str) -> str:
    if rule != "tf_http_archive":
        return json.dumps([archive])
    if archive.startswith("https://"):
        return f"tf_mirror_urls({json.dumps(archive)})"
    # The rule wants two addresses, and a mirror's name in the first. Only an https address can be mirrored.
    return json.dumps([f"{archive}#mirror.tensorflow.org", archive])


def without_checksum(data: bytes) -> str:
    """Return a snippet's text as it is before the checksum that it asks for is added."""
    return _CHECKSUM.sub("", decode(data, "replace").replace("\r\n", "\n").replace(_ADD_CHECKSUM, ""))


def is_snippet(data: bytes) -> bool:
    """Tell whether `data` has nothing but the lines of a snippet."""
    return bool(_SNIPPET.fullmatch(without_checksum(data)))


def checksum_in(data: bytes, archive: str) -> bytes | None:
    """Read the checksum that an earlier snippet has for this very archive."""
    text = decode(data, "replace").replace("\r\n", "\n")
    found = _CHECKSUM.search(text) if json.dumps(archive) in text else None
    try:
        return parse_checksum(found[1]) if found else None
    except BadInput:
        return None


def package_for(folder: Path, given: str | None) -> str:
    """Return the label of the package that the patches will be in: by default, their folder's."""
    folder = folder.resolve()
    inside = str(folder.relative_to(workspace_root(folder / SNIPPET_FILE) or folder))
    package = given or f"//{'' if inside == '.' else inside}"
    if not re.fullmatch(r"(@@?[\w.+~-]*)?//[\w./+-]*", package):
        raise BadInput(f"'{package}' is not the label of a package", "Pass --package, as in //third_party/xla.")
    return package
