"""What a manifest holds, once it is read. load.py says how each key is checked, and docs/manifest.md what it means."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from xlapatch.diffs.model import Patch
from xlapatch.diffs.paths import detect_strip
from xlapatch.system.trees import Tree

FILE_NAME = "manifest.yaml"
OTHER_FILE_NAME = "xlapatch.yaml"
"""The manifest's name in a folder where another tool has the usual one."""
VERSION = 1
NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9._+-]{0,199}"
KINDS = ("incompatible", "improvement", "backport", "revert")
PROFILERS = ("off", "trace", "signal", "server")
XLA_URL = "https://github.com/openxla/xla"
JAX_URL = "https://github.com/jax-ml/jax"
TRACK = "main"
NO_REASON = "TODO: say why this patch is needed."
"""The reason of a new entry whose source gives none."""
# Release 1 wrote "Imported from FILE." where a patch had no prose.
_NO_REASON = re.compile(r"(?i:TODO|FIXME|TBD)?\W*|Imported from (\S+|standard input|commit \w+)\.")


@dataclass(frozen=True)
class Retired:
    commit: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Entry:
    """One patch of the series."""

    name: str
    reason: str
    line: int = 0
    file: str | None = None
    kind: str | None = None
    strip: int | None = None
    enabled: bool = True
    requires: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    caveat: str | None = None
    alternative: str | None = None
    upstream: str | None = None
    probe: str | None = None
    pass_test: str | None = None
    breaks: tuple[str, ...] = ()
    """Patterns of the tests that the patch is meant to break, such as `DotMergerTest.*` or `mlp-*`."""
    base: str | None = None
    retired: Retired | None = None

    @property
    def on(self) -> bool:
        return self.enabled and not self.retired

    @property
    def lacks_reason(self) -> bool:
        return self.reason == NO_REASON or bool(_NO_REASON.fullmatch(self.reason))

    def strip_for(self, patch: Patch, tree: Tree | None = None) -> int:
        """Return the entry's strip level, or else the one that its patch shows."""
        return detect_strip(patch, tree) if self.strip is None else self.strip


@dataclass(frozen=True)
class Xla:
    base: str
    url: str = XLA_URL
    track: str = TRACK
    rule: str | None = None


@dataclass(frozen=True)
class Jax:
    url: str = JAX_URL
    ref: str | None = None


@dataclass(frozen=True)
class CheckSection:
    wheel: str | None = None


@dataclass(frozen=True)
class RunSection:
    profiler: str = "off"
    cache_variables: tuple[str, ...] = ()


@dataclass(frozen=True)
class Manifest:
    path: Path
    raw: bytes
    xla: Xla
    jax: Jax = Jax()
    patches: tuple[Entry, ...] = ()
    tests: tuple[str, ...] = ()
    profiles: tuple[str, ...] = ()
    check: CheckSection = CheckSection()
    run: RunSection = RunSection()
    strict: bool = False

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def files(self) -> tuple[str, ...]:
        """The patches, pass tests and profiles that it names."""
        of_patches = (file for entry in self.patches for file in (entry.file, entry.pass_test) if file)
        return (*of_patches, *self.profiles)

    def sibling(self, name: str) -> Path:
        return sibling(self.path, name)


def sibling(manifest: Path, name: str) -> Path:
    """Return `../name` from a manifest, where the XLA and JAX checkouts are by default."""
    folder = manifest.parent.resolve().parent / name
    return folder if manifest.is_absolute() else Path(os.path.relpath(folder))
