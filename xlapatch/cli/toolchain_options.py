"""The options that `check` and `build --quick` share. They stand apart so that other commands import less."""

import argparse
import os
from pathlib import Path

from xlapatch.builds.toolchain.recipes import ToolchainOptions
from xlapatch.cli.options import positive
from xlapatch.errors import BadInput


def add_toolchain(parser: "argparse._ActionsContainer") -> None:
    add = parser.add_argument
    add("--wheel", metavar="SPEC", help="tf-nightly, NAME==VERSION or a .whl file; default: check.wheel")
    include_help = "also look for headers here; adds to $XLAPATCH_INCLUDE"
    add("--include", type=Path, action="append", default=[], metavar="DIR", help=include_help)
    add("--cxx", metavar="PATH", help="the compiler; default: $CXX, clang++ or g++")
    add("--jobs", "-j", type=positive, metavar="N", help="default: one for each core and each 2 GB of memory")


def toolchain(args: argparse.Namespace) -> ToolchainOptions:
    includes = [*args.include, *map(Path, filter(None, os.environ.get("XLAPATCH_INCLUDE", "").split(os.pathsep)))]
    for folder in includes:
        if not folder.is_dir():
            raise BadInput(f"{folder} is not a folder", "Give --include and XLAPATCH_INCLUDE folders of headers.")
    return ToolchainOptions(args.wheel, args.cxx, tuple(folder.resolve() for folder in includes), args.jobs)
