"""Tell what upstream did to every patch, and name the commits responsible.

This changes neither the series nor the checkout, and uses the network only with --fetch. It exits 1 when a patch
needs a person.
"""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

from xlapatch.carry.revisions import CommitInfo
from xlapatch.carry.verdicts import Verdict
from xlapatch.cli import options
from xlapatch.cli.output.tables import colour_of, commit_line, shortened, show_conflict, show_diff, table_line
from xlapatch.cli.output.terminal import (
    heading,
    meter,
    paint,
    print_json,
    printable,
    say,
    show_problems,
    suggest,
    tell,
    width,
)
from xlapatch.cli.status import report
from xlapatch.cli.status.documents import render_markdown, render_page
from xlapatch.cli.status.report import Group, RebaseUnderWay, Status
from xlapatch.errors import BadInput
from xlapatch.flags.audit import drift_lines
from xlapatch.manifest.selection import check_names
from xlapatch.rebase.session import under_way
from xlapatch.series import rule
from xlapatch.series.status import PatchStatus
from xlapatch.series.survey import find_status
from xlapatch.system.store import plain
from xlapatch.system.text import some

EXAMPLE = """xlapatch status --fetch
  xlapatch status --verdict conflict review
  xlapatch status disable-dot-merger --jax-ref jax-v0.11.0"""
_LABEL = 12
_HASH = 10
_LEAST_SUBJECT = 20
_FOLDED_LINES = 2


def configure(parser: argparse.ArgumentParser) -> None:
    options.offer_names(parser.add_argument("name", nargs="?", metavar="NAME", help="show this one patch in full"))
    options.add_fetch(parser)
    against = parser.add_mutually_exclusive_group()
    against.add_argument("--upstream", metavar="REV", help="the revision to try; default: the tracked branch")
    places = options.add_places(parser, objects=True)
    options.add_jax_ref(places, against)

    which = options.add_selection(parser).add_mutually_exclusive_group()
    help_text = f"list only the patches with these verdicts: {', '.join(Verdict)}"
    which.add_argument("--verdict", nargs="+", action="extend", default=[], metavar="VERDICT", help=help_text)
    which.add_argument("--all", action="store_true", help="list every patch, even in a long series")

    output = parser.add_argument_group(options.OUTPUT)
    form = output.add_mutually_exclusive_group()
    options.add_json(form)
    form.add_argument("--markdown", action="store_true", help="print the result as Markdown")
    output.add_argument("--html", type=Path, metavar="FILE", help="also write one self-contained page")
    output.add_argument("--no-cache", action="store_true", help="do not reuse or keep the result")


def run(args: argparse.Namespace) -> int:
    status = _find(args)
    if args.html:
        args.html.parent.mkdir(parents=True, exist_ok=True)
        args.html.write_text(render_page(status), encoding="utf-8", errors="backslashreplace")
        tell(f"Wrote {args.html}")
    if args.json:
        _show_json(status)
    elif args.markdown:
        print(render_markdown(status), end="")
    else:
        show_problems(status.rule_warnings, "warning")
        if args.name:
            show_one(status)
        else:
            show_all(status)
    return int(status.survey.needs_attention)


def _show_json(status: Status) -> None:
    print_json(
        {
            **plain(replace(status.survey, patches=tuple(status.shown))),
            "checkout": status.checkout and asdict(status.checkout),
            "rebase": status.rebase,
            "rule_warnings": BadInput.json_for(status.rule_warnings),
            "flags": status.flags,
            "next": ["xlapatch", *status.next_command()],
        }
    )


def _find(args: argparse.Namespace) -> Status:
    verdicts = _verdicts(args)
    series, target = options.series(args), options.target(args, args.upstream)
    manifest = series.manifest
    if args.name:
        check_names(manifest, [args.name])
    request = options.request(args, manifest, may_fetch=args.fetch)
    with meter("Reading upstream", 2 * len(manifest.patches)) as progress:
        answer = find_status(series, request, target, progress, use_cache=not args.no_cache)
    found, flags = answer.survey, tuple[str, ...]()
    if args.name:
        found = replace(found, patches=tuple(patch for patch in found.patches if patch.name == args.name))
    else:
        flags = drift_lines(series, answer.revisions)
    rebase = None
    if session := under_way(manifest.folder):
        rebase = RebaseUnderWay(session.onto or None, session.stopped_at or None)
    label, warnings = target.label(manifest), rule.disagreements(manifest)
    return Status(found, answer.condition, target, label, options.repeated(args), flags, verdicts, rebase, warnings)


def _verdicts(args: argparse.Namespace) -> frozenset[Verdict]:
    words = options.names(args.verdict)
    for word in words:
        if word not in tuple(Verdict):
            raise BadInput(f"'{word}' is not a verdict", f"The verdicts are {', '.join(Verdict)}.")
    if words and args.name:
        raise BadInput("--verdict chooses among all the patches, so it takes no NAME", "Give one or the other.")
    return frozenset(Verdict if args.all else map(Verdict, words))


def show_all(status: Status) -> None:
    survey, groups = status.survey, status.groups
    for label, text in status.facts:
        say(f"{label:<9} {text}", hang=10)
    for group in groups:
        _show_group(group)
    print()
    if status.verdicts and survey.patches and not groups:
        say(f"No patch is {' or '.join(sorted(status.verdicts))}.")
    say(status.tally)
    if any(group.folded for group in groups):
        say("Add --all to list every patch, or --verdict to choose among them.")
    if newest := survey.newest_carrying:
        where = "its base" if newest.commit == survey.base else f"{newest.commit[:10]} ({newest.date})"
        say(f"The whole series carries as far as {where}.")
    for line in status.flags:
        say(line, hang=2, style="yellow")
    _finish(status, detailed=False)


def _show_group(group: Group) -> None:
    heading(f"{group.title} ({len(group.patches):,})")
    room = width() - len(group.verdict) - _HASH - 6
    names = max((len(patch.name) for patch in group.listed if len(patch.name) <= room), default=0)
    for patch in group.listed:
        _show_row(patch, names)
    if folded := [patch.name for patch in group.folded]:
        most = max(_FOLDED_LINES * (width() - 16) // (max(map(len, folded)) + 2), 1)
        say(f"{group.verdict}: {some(folded, most)}", indent=2, hang=2)


def _show_row(patch: PatchStatus, names: int) -> None:
    """Print a patch's name, verdict and commit on one line, and below them what the group's title does not say."""
    room = width() - max(names, len(patch.name)) - len(patch.verdict) - 6
    remarks, beside, style = report.remarks_on(patch), "", ""
    if commit := patch.responsible:
        if patch.verdict is Verdict.UPSTREAMED or (patch.suggestion and not patch.leftover):
            remarks = []
        if beside := _as_much_as_fits(commit, room):
            style = "dim"
        else:
            remarks.append(_as_much_as_fits(commit, width() - 6))
    elif remarks and len(printable(remarks[0])) <= room:
        beside = remarks.pop(0)
    cells, styles = (patch.name, patch.verdict, beside), ("", colour_of(patch.verdict), style)
    print("  " + table_line(cells, (f"<{names}", "", ""), styles))
    for remark in remarks:
        say(remark, indent=6)


def _as_much_as_fits(commit: CommitInfo, room: int) -> str:
    """Name a commit by its hash, then its date, then the start of its subject."""
    dated = commit_line(replace(commit, subject="")).strip()
    if room >= len(dated) + _LEAST_SUBJECT:
        return shortened(commit_line(commit), room)
    return next((text for text in (dated, dated.rpartition(" ")[0]) if len(text) <= room), "")


def show_one(status: Status) -> None:
    [patch] = status.survey.patches
    print(f"{paint(patch.name, 'bold')}: {paint(patch.verdict, colour_of(patch.verdict))}")
    print()
    for label, text in status.facts:
        _field(label, text)
    for label, values in report.fields_of(patch).items():
        _field(label, *values)
    if patch.difference:
        heading("What upstream did differently")
        show_diff(patch.difference)
    if_kept = ", if it is kept" if patch.suggestion else ""
    _show_files(patch, f"Files{if_kept}")
    if patch.conflicts:
        heading(f"Conflicts{if_kept}")
    for conflict in patch.conflicts:
        show_conflict(conflict)
    if patch.diff:
        heading(report.title_of_diff(patch))
        show_diff(patch.diff)
    if patch.timeline:
        heading("Upstream commits that touched it")
    for event in patch.timeline:
        print("  " + shortened(commit_line(event.commit), width() - 2))
        say("; ".join(event.what), indent=13, style="dim")
    print()
    _finish(status, detailed=True)


def _show_files(patch: PatchStatus, title: str) -> None:
    if files := report.files_of(patch):
        heading(title)
    column = max((len(file.verdict or "") for file in files), default=0)
    for path, verdict, notes in files:
        word = ""
        if column:
            word = paint((verdict or "").ljust(column), colour_of(verdict or "")) + "  "
        print(f"  {word}{printable(path)}")
        for note in notes:
            say(note, indent=column + 6, hang=2)
    if stale := report.stale_names_of(patch):
        heading("Stale names")
    for path, notes in stale.items():
        say(path, indent=2)
        for note in notes:
            say(note, indent=4, hang=2, style="yellow")


def _field(label: str, *values: str | CommitInfo) -> None:
    for value in values:
        if isinstance(value, str):
            say(f"{label:<{_LABEL}} {value}", hang=_LABEL + 1)
        else:
            _field(label, commit_line(value), f"by {value.author}")
            if value.link:
                print(printable(value.link).rjust(min(width(), _LABEL + 1 + len(value.link))))
        label = ""


def _finish(status: Status, *, detailed: bool) -> None:
    for note in status.survey.missing:
        say(note, style="yellow")
    suggest(*status.next_command(detailed=detailed))
