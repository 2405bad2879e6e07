"""One patch, as `show` prints it."""

import re
from collections.abc import Iterator
from dataclasses import asdict

from xlapatch.cli.output.terminal import count, paint, print_json, printable, say, tell
from xlapatch.series.editing.show import FileSummary, Shown
from xlapatch.system.text import spelt_out

_BINARY_PAYLOAD = re.compile(r"^GIT binary patch\n(?:(?:literal|delta) \d+\n(?:.+\n)*\n)+", re.MULTILINE)
_LABEL_WIDTH = 13
_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def show(shown: Shown, *, with_diff: bool) -> None:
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
        added, removed = sum(file.added for file in shown.files), sum(file.removed for file in shown.files)
        say(f"{count(len(shown.files), 'file')}, {count(added, 'line')} added, {removed:,} removed.", indent=2)
    if with_diff and shown.diff:
        print()
        _show_diff(shown.diff)
        if shown.as_written:
            tell(f"This diff has only the context that its file holds, as {shown.as_written}.")


def _show_diff(diff: bytes) -> None:
    """Print the diff whole and not indented, so that a pager can read it as one."""
    for line in _BINARY_PAYLOAD.sub("(binary)\n", spelt_out(diff)).split("\n")[:-1]:
        style = "bold" if line.startswith(("diff --git", "+++ ", "--- ")) else _STYLES.get(line[:1], "")
        print(paint(line.removesuffix("\r"), style))


def _facts(shown: Shown) -> Iterator[tuple[str, str | None]]:
    entry, origin = shown.entry, shown.origin
    yield "Reason", entry.reason
    if entry.retired:
        yield "Retired", " ".join(filter(None, ((entry.retired.commit or "")[:10], entry.retired.reason))) or "yes"
    yield "Enabled", None if entry.enabled else "no"
    yield "Kind", entry.kind
    yield "Author", f"{origin.author} <{origin.address}>" if origin.address else origin.author
    yield "File", entry.file
    yield "Base", shown.base
    yield "Upstream", entry.upstream
    yield "Caveat", entry.caveat
    yield "Alternative", entry.alternative
    yield "Probe", entry.probe
    yield "Pass test", entry.pass_test
    yield "Requires", ", ".join(entry.requires)
    yield "Conflicts", ", ".join(entry.conflicts)
    yield "Needed by", ", ".join(it.name for it in shown.dependents)


def _remark(file: FileSummary) -> str:
    words = (
        [f"{file.status} from {file.old_path}" if file.old_path else file.status] if file.status != "changed" else []
    )
    if file.binary:
        words.append("binary")
    return f" ({', '.join(words)})" if words else ""


def show_json(shown: Shown) -> None:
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
            "needed_by": [it.name for it in shown.dependents],
            "files": [asdict(file) for file in shown.files],
            "diff": spelt_out(shown.diff),
            "as_written": shown.as_written,
        }
    )
