"""The record of what xlapatch has done to a checkout. docs/checkout.md gives the format.

It holds each touched file as it was and as it was patched, so `unapply` needs neither the manifest nor git's objects.
"""

import io
import json
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path

from xlapatch.errors import Unavailable
from xlapatch.manifest.selection import Selection
from xlapatch.system.store import from_json
from xlapatch.system.trees import File

VERSION = 1
FILE_NAME = "state.zip"
_INDEX = "state.json"


@dataclass(frozen=True)
class Touched:
    stock: File | None
    patched: File | None
    permissions: int | None = None
    """Those that the file had before it was first written."""
    sparse: bool = False
    """Whether a sparse checkout had left the file out."""


@dataclass(frozen=True)
class Branch:
    """What `apply --commit` made, and where HEAD was before."""

    ref: str
    tip: str
    paths: tuple[str, ...]
    origin: str
    origin_ref: str | None


@dataclass(frozen=True)
class AppliedSeries:
    digest: str
    """Of the series, as `Series.digest` gives it."""
    patches: tuple[str, ...]
    selection: Selection
    branch: Branch | None = None


@dataclass(frozen=True)
class CheckoutState:
    applied: AppliedSeries | None = None
    files: dict[str, Touched] = field(default_factory=dict)


def dump_state(state: CheckoutState) -> File:
    contents: dict[str, bytes] = {}

    def store(file: File | None) -> list[object] | None:
        if file:
            contents[file.oid] = file.data
        return [file.oid, file.mode] if file else None

    files = {
        path: {
            "stock": store(it.stock),
            "patched": store(it.patched),
            "permissions": it.permissions,
            "sparse": it.sparse,
        }
        for path, it in sorted(state.files.items())
    }
    index = {"version": VERSION, "applied": asdict(state.applied) if state.applied else None, "files": files}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in {_INDEX: json.dumps(index, indent=1).encode(), **contents}.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return File(buffer.getvalue())


def load_state(path: Path) -> CheckoutState:
    if not path.exists():
        return CheckoutState()
    try:
        with zipfile.ZipFile(path) as archive:
            index = json.loads(archive.read(_INDEX))
            if index["version"] > VERSION:
                raise Unavailable("was written by a newer xlapatch", "Upgrade xlapatch.", str(path))

            def fetch(stored: tuple[str, int] | None) -> File | None:
                return File(archive.read(stored[0]), stored[1]) if stored else None

            files = {
                name: Touched(fetch(it["stock"]), fetch(it["patched"]), it["permissions"], it["sparse"])
                for name, it in index["files"].items()
            }
            return CheckoutState(from_json(AppliedSeries, index["applied"]) if index["applied"] else None, files)
    except (zipfile.BadZipFile, ValueError, LookupError, TypeError, AttributeError, EOFError, NotImplementedError):
        hint = "Move it away. In a git checkout, `xlapatch apply` then takes over the files that are already patched."
        raise Unavailable("the record of the applied series is damaged", hint, str(path)) from None
