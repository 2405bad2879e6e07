"""Tells which build a Python environment holds, without starting that Python."""

import os
from dataclasses import dataclass
from pathlib import Path

from xlapatch.build import places
from xlapatch.build.record import FILE_NAME, LOCAL_PREFIX, read_record
from xlapatch.manifest.schema import Manifest
from xlapatch.processes import find_python

RECORD_NAME = f"xlapatch-{FILE_NAME}"


@dataclass(frozen=True)
class Installed:
    python: Path
    fingerprint: str
    version: str
    patches: tuple[str, ...]
    """The series' patches whose effect it has, counting those that its XLA had already."""


def chosen(python: str | None, manifest: Manifest | None) -> Installed | None:
    """The build in the Python that the user named, or else the manifest's current one."""
    return of_python(python) if python else current(manifest) if manifest else None


def current(manifest: Manifest) -> Installed | None:
    """The environment that `build --install` last made for this manifest, while it still holds a build."""
    link = places.current_link(manifest.path)
    return of_python(link.resolve()) if (link / RECORD_NAME).is_file() and (link / "bin/python").exists() else None


def make_current(manifest: Path, environment: Path) -> None:
    link = places.current_link(manifest)
    link.parent.mkdir(parents=True, exist_ok=True)
    draft = link.with_suffix(f".{os.getpid()}")
    draft.unlink(missing_ok=True)
    draft.symlink_to(environment.absolute())
    draft.replace(link)


def of_python(python: str | Path) -> Installed | None:
    """The installed jaxlib's version decides.

    So wheels that the user installed with pip are recognised while their build is kept, and an environment whose
    jaxlib has been replaced is not.
    """
    interpreter = Path(find_python(str(python)))
    prefix = interpreter.parent.parent
    for metadata in prefix.glob("lib/python*/site-packages/jaxlib-*.dist-info"):
        version = metadata.stem.removeprefix("jaxlib-")
        fingerprint = version.partition(LOCAL_PREFIX)[2]
        for path in (prefix / RECORD_NAME, places.build_folder(fingerprint) / FILE_NAME) if fingerprint else ():
            if (record := read_record(path)) and record.version == version:
                return Installed(interpreter, fingerprint, version, tuple(patch.name for patch in record.patches))
    return None
