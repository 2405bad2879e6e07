"""Print a patch: its entry, its prose, the patches that need it, and its diff.

The diff is made anew at the base, so it has context even if the file has none.
"""

import argparse
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, field

from xlapatch.carry.rebuild import rebuild_series
from xlapatch.checkout.open import identify
from xlapatch.cli import options
from xlapatch.cli.output.terminal import count, paint, print_json, printable, say, tell
from xlapatch.diffs.mail import Origin, origin_of
from xlapatch.diffs.model import ADDED, REMOVED, FileDiff
from xlapatch.diffs.paths import strip_paths
from xlapatch.diffs.read import parse_patch, read_patch
from xlapatch.diffs.write import FULL_CONTEXT, write_diff, write_file_diff
from xlapatch.errors import Unavailable
from xlapatch.manifest.load import load_manifest, read_patches
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.manifest.selection import check_names
from xlapatch.series.drop import dependents_of, requiring
from xlapatch.series.load import Request
from xlapatch.system.text import spelt_out

EXAMPLE = "xlapatch show replicate-rng --context 10"
_BINARY_PAYLOAD = re.compile(r"^GIT binary patch\n(?:(?:literal|delta) \d+\n(?:.+\n)*\n)+", re.MULTILINE)
_LABEL_WIDTH = 13
_STYLES = {"+": "green", "-": "red", "@": "cyan"}


@dataclass(frozen=True)
class _FileSummary:
    path: str
    old_path: str | None
    """The earlier path of a file that is renamed or copied."""
    status: str
    added: int
    removed: int
    binary: bool


@dataclass
class _Shown:
    entry: Entry
    base: str
    needed_by: Collection[str]
    origin: Origin = field(default_factory=Origin)
    files: Sequence[_FileSummary] = ()
    diff: bytes = b""
    as_written: str | None = None
    """Why the diff has only the context that the file holds, if that is so."""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.offer_names(add("name", metavar="NAME", help="the patch to print"))
    add("--context", type=_lines, default=FULL_CONTEXT, metavar="N", help="lines of it around each change; default: 3")
    add("--stat", action="store_true", help="print the summary, and leave out the diff")
    places = options.add_places(parser, objects=True)
    options.add_fetch(places)
    options.add_output(parser)


def _lines(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a number of lines")
    return int(text)


def run(args: argparse.Namespace) -> int:
    manifest = load_manifest(options.manifest_path(args))
    request = options.request(args, manifest, may_fetch=args.fetch)
    check_names(manifest, [args.name])
    entry = next(entry for entry in manifest.patches if entry.name == args.name)
    shown = _Shown(entry, entry.base or manifest.xla.base, requiring(manifest.patches, [entry.name]))
    if entry.file and (path := manifest.folder / entry.file).is_file():
        patch = read_patch(path, str(path))
        shown.origin = origin_of(patch)
        files = strip_paths(patch, entry.strip_for(patch)).files
        shown.files, shown.diff = list(map(_summary, files)), b"".join(map(write_file_diff, files))
        try:
            shown.as_written = _rebuild(shown, manifest, request, args.context)
        except Unavailable as error:
            shown.as_written = error.problems[0].message
    if args.json:
        _show_json(shown)
        return 0
    _show_summary(shown)
    if shown.diff and not args.stat:
        _show_diff(shown)
    return 0


def _rebuild(shown: _Shown, manifest: Manifest, request: Request, context: int) -> str | None:
    """Give `shown` the diff and the dependents that the patch has at its base, or return why that cannot be done."""
    name = shown.entry.name
    if shown.entry.retired:
        return "it is retired"
    revisions = identify(request.xla, may_fetch=request.fetch).at_base(manifest.xla, request.objects)
    series = rebuild_series(manifest.patches, read_patches(manifest), [name], revisions)
    rebuilt = series[name].rebuilt
    if rebuilt.misfits:
        path, misfit = rebuilt.misfits[0]
        return f"it does not fit {path} at its base: {misfit}"
    shown.needed_by = dependents_of(manifest.patches, series, revisions, [name], accept_review=True)
    shown.diff = write_diff(rebuilt.change, context=context)
    shown.files = list(map(_summary, strip_paths(parse_patch(shown.diff, name), 1).files))
    return None


def _summary(file: FileDiff) -> _FileSummary:
    status, old_path = "changed", None
    if file.renames:
        status, old_path = "renamed", file.old_path
    elif file.copies:
        status, old_path = "copied", file.old_path
    elif not file.old_path:
        status = "new"
    elif not file.new_path:
        status = "deleted"
    tags = [line[0] for hunk in file.hunks for line in hunk.body]
    return _FileSummary(file.path, old_path, status, tags.count(ADDED), tags.count(REMOVED), bool(file.binary))


def _show_summary(shown: _Shown) -> None:
    say(shown.entry.name, style="bold")
    for label, text in _facts(shown):
        if text:
            say(f"{label:<{_LABEL_WIDTH}}{text}", indent=2, hang=_LABEL_WIDTH)
    if prose := f"{shown.origin.subject}\n\n{shown.origin.body}".strip():
        print("", *(f"    {printable(line)}".rstrip() for line in prose.splitlines()), sep="\n")
    if shown.files:
        print()
        for file in shown.files:
            print(printable(f"  {f'+{file.added}':>6} {f'-{file.removed}':>6}  {file.path}{_remark(file)}"))
        added = sum(file.added for file in shown.files)
        removed = sum(file.removed for file in shown.files)
        say(f"{count(len(shown.files), 'file')}, {count(added, 'line')} added, {removed:,} removed.", indent=2)


def _facts(shown: _Shown) -> Iterator[tuple[str, str | None]]:
    entry, origin = shown.entry, shown.origin
    yield "Reason", entry.reason
    if entry.retired:
        yield "Retired", f"{(entry.retired.commit or '')[:10]} {entry.retired.reason or ''}".strip() or "yes"
    if not entry.enabled:
        yield "Enabled", "no"
    yield "Kind", entry.kind
    yield "Author", f"{origin.author} <{origin.address}>".removesuffix(" <>")
    yield "File", entry.file
    yield "Base", shown.base
    yield "Upstream", entry.upstream
    yield "Caveat", entry.caveat
    yield "Alternative", entry.alternative
    yield "Probe", entry.probe
    yield "Pass test", entry.pass_test
    if entry.breaks:
        yield "Breaks", count(len(entry.breaks), "test pattern")
    yield "Requires", ", ".join(entry.requires)
    yield "Conflicts", ", ".join(entry.conflicts)
    yield "Needed by", ", ".join(shown.needed_by)


def _remark(file: _FileSummary) -> str:
    words = []
    if file.old_path:
        words.append(f"{file.status} from {file.old_path}")
    elif file.status != "changed":
        words.append(file.status)
    if file.binary:
        words.append("binary")
    return f" ({', '.join(words)})" if words else ""


def _show_diff(shown: _Shown) -> None:
    """Print the diff whole and not indented, so that a pager can read it as one."""
    print()
    for line in _BINARY_PAYLOAD.sub("(binary)\n", spelt_out(shown.diff)).split("\n")[:-1]:
        style = _STYLES.get(line[:1], "")
        if line.startswith(("diff --git", "+++ ", "--- ")):
            style = "bold"
        print(paint(line.removesuffix("\r"), style))
    if shown.as_written:
        tell(f"This diff has only the context that its file holds, as {shown.as_written}.")


def _show_json(shown: _Shown) -> None:
    entry, origin = asdict(shown.entry), shown.origin
    del entry["line"]
    print_json(
        {
            **entry,
            "base": shown.base,
            "subject": origin.subject,
            "body": origin.body,
            "author": origin.author,
            "address": origin.address,
            "needed_by": list(shown.needed_by),
            "files": shown.files,
            "diff": spelt_out(shown.diff),
            "as_written": shown.as_written,
        }
    )
