"""Finds a profile by name or by path."""

import os
from dataclasses import dataclass
from pathlib import Path

from xlapatch.errors import BadInput, did_you_mean
from xlapatch.manifest.schema import Manifest

SUFFIX = ".env"


@dataclass(frozen=True)
class Profile:
    name: str
    path: Path


def listed_profiles(manifest: Manifest) -> list[Profile]:
    """A profile is named after its file, with as many folders in front as tell it from the others."""
    files = list(dict.fromkeys(os.path.normpath(file) for file in manifest.profiles))
    names = [file.removesuffix(SUFFIX) for file in files]

    def shortest(name: str) -> str:
        parts = name.split("/")
        endings = ("/".join(parts[start:]) for start in reversed(range(len(parts))))
        return next((end for end in endings if sum(f"/{other}".endswith(f"/{end}") for other in names) == 1), name)

    return [Profile(shortest(name), manifest.folder / file) for name, file in zip(names, files, strict=True)]


def find_profile(given: str, manifest: Manifest | None) -> Profile:
    """A name that the manifest lists, else a path, else a listed file's name or its path from the manifest."""
    listed = listed_profiles(manifest) if manifest else []
    if named := [profile for profile in listed if profile.name == given]:
        return named[0]
    if os.path.isfile(given):
        same = (profile for profile in listed if os.path.realpath(profile.path) == os.path.realpath(given))
        return next(same, Profile(given, Path(given)))
    ending = f"/{given.removesuffix(SUFFIX)}"
    found = [profile for profile in listed if f"/{profile.path}".removesuffix(SUFFIX).endswith(ending)]
    if len(found) == 1:
        return found[0]
    if found:
        raise BadInput(f"several profiles are named '{given}'", f"Give one of {', '.join(p.name for p in found)}.")
    names = [profile.name for profile in listed]
    hint = f"Give a file's path, or one of {', '.join(names)}."
    if not names:
        hint = "Give a file's path, or list the file under `profiles:` in the manifest."
    if manifest and os.path.isfile(manifest.folder / "profiles" / f"{given}{SUFFIX}"):
        raise BadInput(f"the manifest does not list '{given}'", f"Add profiles/{given}{SUFFIX} under `profiles:`.")
    raise BadInput(f"there is no profile '{given}'", did_you_mean(given, names, hint))
