"""Splits a patch into one for each file or folder. The source is not needed, since no hunk changes."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace

from xlapatch.diffs.mail import origin_of, write_mail
from xlapatch.diffs.model import FileDiff, Patch
from xlapatch.diffs.paths import detect_strip, strip_paths
from xlapatch.diffs.read import parse_patch
from xlapatch.diffs.write import write_file_diff
from xlapatch.manifest.schema import NO_REASON
from xlapatch.project.importing.found import Incoming
from xlapatch.series.rewrite import plain_prose
from xlapatch.system.trees import parents

_LONGEST_NAME = 190
_TOP = "the top folder"


def split(incoming: Incoming, by: str, depth: int | None) -> list[Incoming]:
    """Split by `file` or by `folder`. With `depth`, a folder takes in everything more than that many levels down."""
    patch = strip_paths(incoming.patch, detect_strip(incoming.patch) if incoming.strip is None else incoming.strip)
    places: dict[FileDiff, str] = {}
    for group in _inseparable(patch.files):
        path = group[0].path
        place = path if by == "file" else "/".join(path.split("/")[:-1][:depth])
        places |= dict.fromkeys(group, place)
    pieces = list(dict.fromkeys(places[file] for file in patch.files))
    if len(pieces) == 1:
        return [incoming]
    common = posixpath.commonpath([posixpath.dirname(place) for place in pieces])
    result = []
    for place in pieces:
        label = place or _TOP
        suffix = re.sub(r"[^A-Za-z0-9._+]+", "-", place.removeprefix(common)).strip("-.") or "top"
        piece = _piece(patch, [file for file in patch.files if places[file] == place], label)
        reason = incoming.reason if incoming.reason == NO_REASON else f"{incoming.reason} ({label})"
        name = f"{incoming.name}-{suffix}"[:_LONGEST_NAME]
        result.append(replace(incoming, patch=piece, name=name, reason=reason, strip=1, listed_at=None))
    return result


def _inseparable(files: Sequence[FileDiff]) -> list[list[FileDiff]]:
    """Group the sections that name one path, as a rename and an edit may, or a file and the folder that replaces it."""
    leaders: dict[str, str] = {path: path for file in files for path in (file.old_path, file.new_path) if path}

    def leader(path: str) -> str:
        while leaders[path] != path:
            path = leaders[path]
        return path

    for file in files:
        paths = [path for path in (file.old_path, file.new_path) if path]
        for other in (*paths, *(folder for path in paths for folder in parents(path) if folder in leaders)):
            leaders[leader(other)] = leader(file.path)
    groups: dict[str, list[FileDiff]] = {}
    for file in files:
        groups.setdefault(leader(file.path), []).append(file)
    return list(groups.values())


def _piece(patch: Patch, files: Sequence[FileDiff], label: str) -> Patch:
    """Write some of a patch's sections under its prose. Those of each mail of an mbox stay a mail of their own."""
    data = b""
    for part in patch.parts:
        if sections := b"".join(_section(file) for file in part.files if file in files):
            origin = origin_of(replace(patch, parts=(part,)))
            subject = f"{origin.subject} ({label})" if origin.subject else ""
            if origin.address or data:
                data += write_mail(replace(origin, subject=subject, name=""))
            else:
                data += plain_prose(subject, origin.body)
            data += sections
    return parse_patch(data, patch.source)


def _section(file: FileDiff) -> bytes:
    text = write_file_diff(file)
    # A diff that is not git's may create a file without saying so, which git's header would rule out.
    return text if file.from_git else text[text.index(b"\n--- ") + 1 :]
