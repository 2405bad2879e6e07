"""Tells which build a Python environment holds, without starting that Python."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from xlapatch.builds.built import FILE_NAME, LOCAL_PREFIX, QUICK_PACKAGE, Kind, Record, read_record
from xlapatch.builds.quick import guest
from xlapatch.errors import BadInput, Unavailable
from xlapatch.manifest.schema import Manifest
from xlapatch.system.cache import CacheFolder, hold, name_for
from xlapatch.system.folder import drafting
from xlapatch.system.processes import find_python

RECORD_NAME = f"xlapatch-{FILE_NAME}"
PYTHON = "XLAPATCH_PYTHON"
"""The variable that stands for --python in `test` and `run`."""


@dataclass(frozen=True)
class Installed:
    python: Path
    fingerprint: str
    version: str
    patches: tuple[str, ...]
    """The series' patches whose effect it has, counting those that its XLA had already."""
    package: Path | None = None
    """For a quick build, the package that loads its plugin."""
    backend: str = "cpu"
    commit: str | None = None
    """The commit of XLA that it was built from."""
    distance: int = 0
    """As in the build's record."""

    @property
    def unpatched(self) -> Path | None:
        """For a quick build, the environment of the same plugin without any patch."""
        twin = self.python.parent.parent / guest.UNPATCHED
        if self.package and twin.is_dir():
            return twin
        return None


def chosen(python: str | None, manifest: Manifest | None) -> Installed | None:
    """Return the build in the Python that the user named, or else the manifest's current one, and keep it on disk."""
    build = None
    if python:
        build = of_python(python)
    elif manifest:
        build = current(manifest)
    if build and build.python.parent.parent.parent.resolve() == CacheFolder.ENVIRONMENTS.path.resolve():
        hold(build.python.parent.parent)
    return build


def current(manifest: Manifest) -> Installed | None:
    """Find the environment that `build --install` last made for this manifest, while it still holds a build."""
    link = _current_link(manifest.path)
    if (link / RECORD_NAME).is_file() and (link / "bin/python").exists():
        return of_python(link.resolve())
    return None


def _current_link(manifest: Path) -> Path:
    """Return the symbolic link to the environment that was last installed for this manifest."""
    return CacheFolder.CURRENT.path / name_for(manifest.resolve(), 16)


def make_current(manifest: Path, environment: Path) -> None:
    with drafting(_current_link(manifest)) as draft:
        draft.symlink_to(environment.absolute())


def of_python(python: str | Path) -> Installed | None:
    """Find the build in `python`. For a full one, the installed jaxlib's version decides.

    So wheels that the user installed with pip are recognised while their build is kept, and an environment whose
    jaxlib has been replaced is not.
    """
    interpreter = Path(find_python(str(python)))
    prefix = interpreter.parent.parent
    if (record := read_record(prefix / RECORD_NAME)) and record.kind is Kind.QUICK:
        # Even if the package has gone: then the program is to stop, and not to run on stock code.
        return _installed(interpreter, record, quick_package(prefix) or prefix / QUICK_PACKAGE)
    for metadata in prefix.glob("lib/python*/site-packages/jaxlib-*.dist-info"):
        version = metadata.stem.removeprefix("jaxlib-")
        fingerprint = version.partition(LOCAL_PREFIX)[2]
        for path in (prefix / RECORD_NAME, CacheFolder.BUILDS.path / fingerprint / FILE_NAME):
            if fingerprint and (record := read_record(path)) and record.version == version:
                return _installed(interpreter, record, None)
    return None


def unpatched_python(build: Installed | None) -> str:
    """Return the environment of a quick build's plugin without any patch."""
    if not build or not build.unpatched:
        raise BadInput("--baseline needs a PATH, unless a quick build is tested", "Give it a Python with stock JAX.")
    return str(build.unpatched)


def plugins_in(pythons: Iterable[str], processes: int, *, on_cpu: bool) -> dict[str, str]:
    """Give the fingerprint of each quick build among `pythons`. Raise if one cannot run that many processes."""
    builds = {python: build for python in pythons if (build := of_python(python)) and build.package}
    if processes > 1 and any(on_cpu or build.backend == "cpu" for build in builds.values()):
        message = "several CPU processes cannot join on a quick build, since its wheel has no CPU collectives"
        raise Unavailable(message, "Drop --processes and --slurm, or test a full build.")
    return {python: build.fingerprint for python, build in builds.items()}


def quick_package(environment: Path) -> Path | None:
    return next(environment.glob(f"lib/python*/site-packages/{QUICK_PACKAGE}"), None)


def _installed(python: Path, record: Record, package: Path | None) -> Installed:
    patches = tuple(patch.name for patch in record.patches)
    return Installed(
        python,
        record.fingerprint,
        record.version,
        patches,
        package,
        record.options.backend,
        record.xla.commit,
        record.distance,
    )
