"""What a checkout of JAX says of its own build: its version, its Bazel and its Pythons."""

import os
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
_LOCK = re.compile(r"requirements_lock_(\d+_\d+(_ft)?)\.txt")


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
    bazel = _text(root / ".bazelversion").split()
    locks = filter(None, map(_LOCK.fullmatch, sorted(os.listdir(root / "build"))))
    pythons = tuple(lock[1].replace("_", ".", 1).replace("_", "-") for lock in locks)
    return JaxCheckout(
        root, version, next(iter(bazel), None), pythons, read_jax_patches(root, options, startup_options)
    )


def _text(path: Path) -> str:
    if path.is_file():
        return decode(path.read_bytes())
    return ""


def _version(root: Path) -> Version:
    try:
        return Version(_VERSION.findall(_text(root / "jax/version.py"))[0])
    except (IndexError, InvalidVersion):
        hint = "Pass --jax with the top folder of a JAX checkout."
        raise Unavailable(f"{root} is not a checkout of JAX: no version is in jax/version.py", hint) from None
