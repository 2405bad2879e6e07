"""Tell what upstream did to every patch, and name the commits responsible.

This changes neither the series nor the checkout, and uses the network only with --fetch. It exits 1 when a patch
needs a person.
"""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

from xlapatch.carry.verdicts import Verdict
from xlapatch.cli import options
from xlapatch.cli.output.terminal import meter, print_json, show_problems, tell
from xlapatch.cli.status.documents import render_markdown, render_page
from xlapatch.cli.status.report import RebaseUnderWay, Status
from xlapatch.cli.status.terminal import show_all, show_one
from xlapatch.errors import BadInput
from xlapatch.flags.audit import drift_lines
from xlapatch.manifest.selection import check_names
from xlapatch.rebase.session import under_way
from xlapatch.series import rule
from xlapatch.series.status.ask import find_status
from xlapatch.system.store import plain

EXAMPLE = """xlapatch status --fetch
  xlapatch status --verdict conflict review
  xlapatch status disable-dot-merger --jax-ref jax-v0.11.0"""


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
