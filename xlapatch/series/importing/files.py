"""Sources that are files: a patch or an mbox, a quilt series, and a Bazel rule."""

import http.client
import os
import re
import shlex
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import replace
from pathlib import Path

from xlapatch.bazel.files import ROOT_MARKS, workspace_root
from xlapatch.bazel.pins import MODULE_SOURCE, read_pin, reader_of
from xlapatch.diffs.mail import origin_of
from xlapatch.diffs.model import Patch
from xlapatch.diffs.read import parse_patch, read_patch, split_messages
from xlapatch.errors import BadInput, Problem, Unavailable, is_network_error
from xlapatch.series.importing.enter import Found, Incoming, name_from_file, name_from_subject
from xlapatch.system import limits

_IN_A_FOLDER = ("series", "patches/series", "series.mbox", *ROOT_MARKS[:3])


def lists_in(folder: Path) -> list[Path]:
    return [folder / name for name in _IN_A_FOLDER if (folder / name).is_file()]


def from_path(path: Path) -> Found:
    if path.is_dir():
        lists = lists_in(path)
        if not lists:
            raise BadInput(f"has none of {', '.join(_IN_A_FOLDER)}", "Name the file to import.", str(path))
        for other in lists[:-1]:  # A project that is moving to Bzlmod has both files, and XLA in one.
            try:
                return from_path(other)
            except BadInput:
                if other.name not in ROOT_MARKS:
                    raise
        return from_path(lists[-1])
    if path.name.startswith("WORKSPACE") or path.name.endswith((".bzl", ".bazel")) or path.name == MODULE_SOURCE:
        return _from_bazel(path)
    if path.name == "series" or path.suffix == ".series":
        return _from_quilt(path)
    return from_patch(read_patch(path, str(path)), path.name)


def from_patch(patch: Patch, file_name: str | None) -> Found:
    """An mbox gives a patch for each mail."""
    messages = split_messages(patch)
    names = file_name if len(messages) == 1 else None
    return Found(patch.source, [_incoming(message, names) for message in messages])


def _incoming(patch: Patch, file_name: str | None) -> Incoming:
    origin = origin_of(patch)
    subject = origin.subject.strip("#*/-= \t")
    name = name_from_file(given) if (given := origin.name or file_name) else name_from_subject(subject)
    return Incoming(patch, name, subject or f"Imported from {file_name or patch.source}.")


def _listed(paths: list[tuple[Path, int]]) -> list[Incoming]:
    patches, problems = [], list[Problem]()
    for path, strip in paths:
        try:
            patches.append(replace(_incoming(read_patch(path, str(path)), path.name), strip=strip, listed_at=path))
        except BadInput as error:
            problems += error.problems
    BadInput.raise_for(problems)
    return patches


def _from_quilt(path: Path) -> Found:
    listed = []
    for number, line in enumerate(os.fsdecode(path.read_bytes()).splitlines(), 1):
        if not (words := re.sub(r"(^|\s)#.*", "", line).split()):
            continue
        name, *options = words
        if not (level := re.fullmatch(r"(?:-p ?(\d\d?))?", " ".join(options))):
            hint = "Only -pN is understood. Save a patch that is applied with -R the right way round."
            raise BadInput(f"cannot import {name} with {shlex.join(options)}", hint, f"{path}:{number}")
        places = (path.parent / name, path.parent / "patches" / name)
        listed.append((next(filter(Path.is_file, places), places[0]), int(level[1] or 1)))
    return Found(f"the quilt series {path}", _listed(listed))


def _from_bazel(path: Path) -> Found:
    file = Path(os.path.abspath(path))
    root = workspace_root(file) or file.parent
    pin = read_pin(str(file.relative_to(root)), reader_of(root))
    notes = [f"Not imported, from patch_cmds: {command}" for command in pin.patch_cmds]
    notes += [f"Not imported: the edits that {name} makes." for name in pin.other_edits]
    patches = _listed([(Path(os.path.relpath(root / it)), pin.strip) for it in pin.patches])
    return Found(f"the {pin.rule} at {pin.where}", patches, pin.revision, pin.url, notes)


_SECONDS = 60


def shown(url: str) -> str:
    """Without the parts that may hold a token."""
    parts = urllib.parse.urlsplit(url)
    return urllib.parse.urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def download(url: str) -> Patch:
    if "@" in urllib.parse.urlsplit(url).netloc:
        raise BadInput(f"{shown(url)} is given with a user name", "Download it yourself, and pipe it to `import -`.")
    try:
        with urllib.request.urlopen(url, timeout=_SECONDS) as response:
            data = response.read(limits.PATCH_BYTES + 1)
            if response.length and len(data) <= limits.PATCH_BYTES:  # What is left could well read as a whole patch.
                raise http.client.HTTPException("the connection closed early")
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = f"HTTP {error.code}" if isinstance(error, urllib.error.HTTPError) else getattr(error, "reason", error)
        hint = "Check the address and the network. For a private one, download it yourself and pipe it to `import -`."
        raise Unavailable(f"cannot download {shown(url)}: {cause}", hint, network=is_network_error(error)) from None
    return parse_patch(data, shown(url))
