"""The options that several commands share, and what they name."""

import argparse
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from xlapatch.cli.output.terminal import show_problems
from xlapatch.diffs.read import invisible_characters
from xlapatch.errors import BadInput, XlapatchError
from xlapatch.manifest.load import find_manifest, is_foreign, load_manifest
from xlapatch.manifest.schema import FILE_NAME, OTHER_FILE_NAME, Manifest
from xlapatch.manifest.selection import Selection
from xlapatch.repo.objects import Repo
from xlapatch.repo.worktree import open_repository
from xlapatch.series.load import Request, Series, load_series, settle

if TYPE_CHECKING:
    from xlapatch.automation.steps import WorkFolder
    from xlapatch.builds.toolchain.recipes import ToolchainOptions
    from xlapatch.series.upstream import Upstream

Options = argparse._ActionsContainer
"""A parser, or one of its groups, which is a heading in --help."""
PLACES = "where things are"
SELECTION = "which patches"
OUTPUT = "output"


def add_manifest(parser: Options) -> None:
    help_text = "default: $XLAPATCH_MANIFEST, else the nearest manifest.yaml at or above the current folder"
    parser.add_argument("--manifest", type=Path, metavar="FILE", help=help_text)


def add_xla(parser: Options) -> None:
    help_text = "the XLA checkout; default: $XLAPATCH_XLA, else ../xla from the manifest"
    parser.add_argument("--xla", type=Path, metavar="DIR", help=help_text)


def add_places(parser: argparse.ArgumentParser, *, objects: bool = False) -> Options:
    """Add --manifest, --xla and perhaps --objects. Return their group."""
    group = parser.add_argument_group(PLACES)
    add_manifest(group)
    add_xla(group)
    if objects:
        help_text = "a clone of XLA to read history from, when --xla is an archive or inside TensorFlow"
        group.add_argument("--objects", type=Path, metavar="DIR", help=help_text)
    return group


def add_output(parser: argparse.ArgumentParser) -> Options:
    """Add --json. Return its group."""
    group = parser.add_argument_group(OUTPUT)
    add_json(group)
    return group


def add_json(parser: Options) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_fetch(parser: Options) -> None:
    parser.add_argument("--fetch", action="store_true", help="download what the clone lacks, and update the branch")


def add_jax_ref(parser: Options, group: Options) -> None:
    group.add_argument("--jax-ref", metavar="TAG", help="use the XLA commit that this revision of JAX pins")
    parser.add_argument("--jax", type=Path, metavar="DIR", help="the JAX clone for --jax-ref; default: ../jax")


def add_checksum(parser: Options) -> None:
    help_text = "the SHA-256 of XLA's archive, for the Bazel rule; --fetch downloads the archive to compute it"
    parser.add_argument("--checksum", metavar="SHA256", help=help_text)


def nightly_of(package: str, day: str) -> str:
    """Ask the package index for the nightly wheel of a day."""
    from xlapatch.builds.toolchain import index  # Here, since it would slow `apply` and `status`.

    return index.nightly_of(package, day)


def add_names(parser: Options, flag: str, help_text: str) -> None:
    """A flag that takes patch names: several, separated by commas or spaces, or by repeating it."""
    offer_names(parser.add_argument(flag, nargs="+", action="extend", default=[], metavar="NAME", help=help_text))


def offer_names(argument: argparse.Action) -> None:
    """Have the shell complete this argument with the manifest's patch names."""
    argument.completer = _patch_names  # type: ignore[attr-defined]


def _patch_names(parsed_args: argparse.Namespace, **_: object) -> list[str]:
    try:
        return [entry.name for entry in load_manifest(find_manifest(given_manifest(parsed_args))).patches]
    except (XlapatchError, OSError):
        return []


def add_selection(parser: argparse.ArgumentParser) -> Options:
    """Add --only, --skip and --enable. Return their group."""
    group = parser.add_argument_group(SELECTION)
    add_names(group, "--only", "use just these patches, and those that they require")
    add_names(group, "--skip", "leave these patches out")
    add_names(group, "--enable", "turn on these disabled patches, and those that they require")
    return group


def add_workspace(parser: Options) -> None:
    add_manifest(parser)
    help_text = "a clone to borrow objects from, and only read; default: $XLAPATCH_XLA, else ../xla"
    parser.add_argument("--xla", type=Path, metavar="DIR", help=help_text)
    parser.add_argument("--work", type=Path, metavar="DIR", help="for its own checkouts; default: in the cache folder")


def workspace(args: argparse.Namespace) -> "WorkFolder":
    """Load the series, and make the folder in which `nightly` or `bisect` tries it."""
    from xlapatch.automation.steps import WorkFolder  # These two would slow `apply`.
    from xlapatch.system.cache import CacheFolder, name_for

    loaded = series(args)
    manifest = loaded.manifest
    folder = args.work or CacheFolder.WORK.path / f"{args.command}-{name_for(manifest.path.resolve(), 12)}"
    folder.mkdir(parents=True, exist_ok=True)
    jax = getattr(args, "jax", None) or manifest.sibling("jax")
    return WorkFolder(loaded, folder.resolve(), xla_folder(args, manifest).absolute(), jax.absolute())


def add_toolchain(parser: Options) -> None:
    add = parser.add_argument
    add("--wheel", metavar="SPEC", help="tf-nightly, NAME==VERSION or a .whl file; default: check.wheel")
    include_help = "also look for headers here; adds to $XLAPATCH_INCLUDE"
    add("--include", type=Path, action="append", default=[], metavar="DIR", help=include_help)
    add("--cxx", metavar="PATH", help="the compiler; default: $CXX, clang++ or g++")
    add("--jobs", "-j", type=positive, metavar="N", help="default: one for each core and each 2 GB of memory")


def toolchain(args: argparse.Namespace) -> "ToolchainOptions":
    from xlapatch.builds.toolchain.recipes import ToolchainOptions  # Here, since it would slow `apply`.

    includes = [*args.include, *map(Path, filter(None, os.environ.get("XLAPATCH_INCLUDE", "").split(os.pathsep)))]
    for folder in includes:
        if not folder.is_dir():
            raise BadInput(f"{folder} is not a folder", "Give --include and XLAPATCH_INCLUDE folders of headers.")
    return ToolchainOptions(args.wheel, args.cxx, tuple(folder.resolve() for folder in includes), args.jobs)


def add_program(parser: Options) -> None:
    parser.add_argument("program", nargs=argparse.REMAINDER, metavar="-- COMMAND")


def program(args: argparse.Namespace) -> list[str]:
    words = list(args.program)
    if words[:1] == ["--"]:
        return words[1:]
    return words


def add_profiles(parser: Options) -> None:
    help_text = "a flag profile, by name or path; repeat it to source several in order"
    parser.add_argument("--profile", action="append", default=[], metavar="PROFILE", help=help_text)


def duration(text: str) -> float:
    """Read a length of time, and return its seconds."""
    found = re.fullmatch(r"(\d+\.?\d*)([smh]?)", text)
    if not found or not float(found[1]):
        raise argparse.ArgumentTypeError(f"'{text}' is not a length of time, such as 90s, 20m or 6h")
    return float(found[1]) * {"m": 60, "h": 3600}.get(found[2], 1)


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def names(values: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.strip() for value in values for name in value.split(",")))


def given_manifest(args: argparse.Namespace) -> Path | None:
    return args.manifest or _path_in("XLAPATCH_MANIFEST")


def _path_in(variable: str) -> Path | None:
    if value := os.environ.get(variable):
        return Path(value)
    return None


def manifest_path(args: argparse.Namespace) -> Path:
    read_only = getattr(args, "read_only", False)
    return find_manifest(given_manifest(args), lambda folder: settle(folder, read_only=read_only))


def manifest_to_write(args: argparse.Namespace) -> Path:
    """Find the manifest, or else choose where a new one goes."""
    try:
        return manifest_path(args)
    except BadInput:
        return new_manifest_path(given_manifest(args))


def new_manifest_path(given: Path | None) -> Path:
    """Choose the file of a new manifest. Where another tool has the usual name, it gets the other one."""
    if given and not given.is_dir():
        return given
    usual = (given or Path()) / FILE_NAME
    if is_foreign(usual):
        return usual.with_name(OTHER_FILE_NAME)
    return usual


def manifest_if_any(args: argparse.Namespace) -> Manifest | None:
    try:
        path = manifest_path(args)
    except BadInput:
        if given_manifest(args):
            raise
        return None
    return load_manifest(path)


def check_outputs(args: argparse.Namespace, outputs: Mapping[str, Path]) -> None:
    """Refuse to write over a patch, a manifest or any file of the series. `outputs` has each option's path."""
    own = []
    if manifest := manifest_if_any(args):
        listed = filter(None, (*manifest.files, *manifest.tests, manifest.xla.rule))
        own = [manifest.path, *(manifest.folder / name for name in listed)]
    for option, path in outputs.items():
        is_one_by_name = path.resolve().name.endswith((".patch", ".diff", FILE_NAME, OTHER_FILE_NAME))
        if (is_one_by_name and path.is_file()) or any(_is_same_file(path, file) for file in own):
            message = f"{option} would write over {path}, which is a patch, a manifest or a file of the series"
            raise BadInput(message, "Give it another path.")


def _is_same_file(path: Path, other: Path) -> bool:
    if path.exists() and other.exists():
        return path.is_file() and path.samefile(other)
    return path.resolve() == other.resolve()


def selection(args: argparse.Namespace) -> Selection:
    """Return what the flags ask for; or, when none of them is given, what XLAPATCH_SKIP and XLAPATCH_ENABLE do."""
    if "only" not in args:
        return Selection()
    if args.only or args.skip or args.enable:
        return Selection(*map(names, (args.only, args.skip, args.enable)))
    skip, enable = (os.environ.get(f"XLAPATCH_{name}", "").replace(",", " ").split() for name in ("SKIP", "ENABLE"))
    return Selection((), names(skip), names(enable))


def series(args: argparse.Namespace) -> Series:
    loaded = load_series(manifest_path(args), selection(args))
    patches = (patch for name, patch in loaded.patches.items() if name in loaded.on)
    show_problems([warning for patch in patches for warning in invisible_characters(patch)], "warning")
    return loaded


def given_xla(args: argparse.Namespace) -> Path | None:
    return args.xla or _path_in("XLAPATCH_XLA")


def xla_folder(args: argparse.Namespace, manifest: Manifest) -> Path:
    return given_xla(args) or manifest.sibling("xla")


def objects(args: argparse.Namespace, *, may_fetch: bool) -> Repo | None:
    if not getattr(args, "objects", None):
        return None
    return open_repository(args.objects, may_fetch=may_fetch)


def request(args: argparse.Namespace, manifest: Manifest, *, may_fetch: bool) -> Request:
    """Collect the options that commands share. `may_fetch` lets git download what the clone of --objects lacks."""
    given = vars(args)
    return Request(
        xla_folder(args, manifest),
        objects(args, may_fetch=may_fetch),
        fetch=given.get("fetch", False),
        dry_run=given.get("dry_run", False),
        accept_review=given.get("accept_review", False),
    )


def target(args: argparse.Namespace, revision: str | None) -> "Upstream":
    from xlapatch.series.upstream import Upstream  # Here, since it would slow `apply`.

    return Upstream(revision, args.jax_ref, args.jax)


def repeated(args: argparse.Namespace) -> list[str]:
    """List the options that a suggested next command needs in order to mean the same series and checkout."""
    given = {"--manifest": args.manifest, "--xla": getattr(args, "xla", None)}
    return [word for flag, value in given.items() if value for word in (flag, str(value))]
