"""Tells a file's language from its name. Every list of suffixes is here."""

import posixpath
from enum import Enum, auto

SOURCES = (".cc", ".cpp", ".cxx")
HEADERS = (".h", ".hpp", ".inc")
DEVICE_CODE = (".cu", ".cu.cc", ".cuh", ".cu.h")
GENERATORS = (".proto", ".td")
"""The files from which a build generates headers."""
BUILD_FILES = ("BUILD.bazel", "BUILD")
"""In the order in which Bazel looks for them."""


class Language(Enum):
    CPP = auto()
    PROTO = auto()
    STARLARK = auto()
    PYTHON = auto()
    TEXT = auto()
    """Any other file. Nothing in it is taken for a comment or for layout."""
    COMMENTS = auto()
    """Not a kind of file, but a way to read one: as text whose indentation and blank lines mean nothing."""

    @classmethod
    def of(cls, path: str) -> "Language":
        """Return the language of a file, or of the file that a template makes."""
        name = path.removesuffix(".tpl").removesuffix(".in")
        for language, suffixes in SUFFIXES.items():
            if name.endswith(suffixes):
                return language
        return cls.TEXT

    @property
    def is_like_c(self) -> bool:
        """Whether comments start with `//` and blocks have braces."""
        return self in (Language.CPP, Language.PROTO)


SUFFIXES: dict[Language, tuple[str, ...]] = {
    Language.CPP: (*SOURCES, *HEADERS, *DEVICE_CODE, ".c", ".def"),
    Language.PROTO: (".proto",),
    Language.STARLARK: (".bzl", ".bazel", "BUILD", "WORKSPACE"),
    Language.PYTHON: (".py", ".pyi"),
}


def is_build_file(path: str) -> bool:
    return posixpath.basename(path) in BUILD_FILES
