"""What a checkout of JAX says of its own build: its version, its Bazel and its Pythons."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from xlapatch.bazel.jax import MODULE
from xlapatch.errors import Unavailable
from xlapatch.series.jax_patches import JaxPatches, read_jax_patches
from xlapatch.system.text import decode

OLDEST = Version("0.7.0")
SCRIPT = "build/build.py"
_VERSION = re.compile(r"""^_{1,2}version_{0,2}\s*=\s*["']([^"']+)["']""", re.MULTILINE)
_LOCK = re.compile(r"requirements_lock_(\d+)_(\d+)(_ft)?\.txt")


@dataclass(frozen=True)
class JaxCheckout:
    root: Path
    version: Version
    bazel: str | None
    pythons: tuple[str, ...]
    """Those that it has locked requirements for, as build.py spells them."""
    patches: JaxPatches

    @property
    def uses_bzlmod(self) -> bool:
        return self.patches.rule_file == MODULE


def open_jax(folder: Path, options: Sequence[str] = (), startup_options: Sequence[str] = ()) -> JaxCheckout:
    """Read a checkout of JAX. Bazel's options may decide which of its rules fetches XLA."""
    root = folder.resolve()
    version = _version(root)
    if version < OLDEST:
        hint = f"Check out jax-v{OLDEST} or newer there, or pass another --jax DIR."
        raise Unavailable(f"JAX {version} is too old: xlapatch builds {OLDEST} and newer", hint, str(folder))
    if not (root / SCRIPT).is_file():
        raise Unavailable(f"{folder} has no {SCRIPT}", "Pass --jax with a full checkout of JAX's repository.")
    pinned = root / ".bazelversion"
    bazel = decode(pinned.read_bytes()).split() if pinned.is_file() else []
    locks = filter(None, (_LOCK.fullmatch(path.name) for path in sorted((root / "build").iterdir())))
    pythons = tuple(f"{lock[1]}.{lock[2]}{'-ft' if lock[3] else ''}" for lock in locks)
    patches = read_jax_patches(root, options, startup_options)
    return JaxCheckout(root, version, bazel[0] if bazel else None, pythons, patches)


def _version(root: Path) -> Version:
    path = root / "jax" / "version.py"
    found = _VERSION.search(decode(path.read_bytes())) if path.is_file() else None
    try:
        return Version(found[1] if found else "")
    except InvalidVersion:
        hint = "Pass --jax with the top folder of a JAX checkout."
        raise Unavailable(f"{root} is not a checkout of JAX: no version is in jax/version.py", hint) from None
