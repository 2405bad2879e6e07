"""Check the XLA flags in profiles, or in any other files, against the series' base.

A folder is searched for scripts, Dockerfiles, YAML, Python, notebooks and Bazel's files. Nothing is built or executed.
Flags that the series adds count. It exits 1 on a flag that XLA would refuse or misread, or that upstream removes.
"""

import argparse
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace

from xlapatch.checkout.open import open_checkout
from xlapatch.cli import options
from xlapatch.cli.output.tables import commit_line
from xlapatch.cli.output.terminal import count, print_json, printable, say, show_problems, tidy_path
from xlapatch.errors import BadInput, Problem
from xlapatch.flags.audit import FlagAudit, audit, flags_with
from xlapatch.flags.definitions import FlagDefinition
from xlapatch.flags.findings import CheckedProfile, FlagFinding
from xlapatch.flags.profiles import SUFFIX
from xlapatch.flags.sources import find_sources
from xlapatch.series.upstream import revisions_for
from xlapatch.system.text import some

EXAMPLE = "xlapatch flags\n  xlapatch flags transformer --upstream main\n  xlapatch flags launch.sh ../models"
_MOST_NAMED = 5


def configure(parser: argparse.ArgumentParser) -> None:
    help_text = "a profile's name, a file or a folder; default: the manifest's profiles"
    parser.add_argument("profiles", nargs="*", metavar="PROFILE", help=help_text)
    parser.add_argument("--list", action="store_true", help="print every flag instead, with its type and default")

    upstream = parser.add_argument_group("compare with upstream")
    against = upstream.add_mutually_exclusive_group()
    against.add_argument("--upstream", metavar="REV", help="also tell what this revision does to the flags")
    options.add_jax_ref(upstream, against)
    options.add_fetch(upstream)

    options.add_selection(parser)
    options.add_places(parser, objects=True)
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    series = options.series(args)
    manifest, objects = series.manifest, options.objects(args, may_fetch=args.fetch)
    profiles = find_sources(args.profiles, manifest)
    if not profiles and not args.list:
        raise BadInput("there is no profile to check", "Name a file, or list some under `profiles:` in the manifest.")
    with open_checkout(options.xla_folder(args, manifest), may_fetch=args.fetch) as checkout:
        base = checkout.at_base(manifest.xla, objects)
        upstream = None
        if args.upstream or args.jax_ref:
            upstream = revisions_for(options.target(args, args.upstream), manifest, checkout, objects)
        if args.list:
            _show_list(flags_with(series, upstream or base), json=args.json)
            return 0
        result = audit(series, profiles, base, upstream)
    if args.json:
        print_json({**asdict(result), "needs_attention": result.needs_attention, "summary": _summary(result)})
    else:
        _show(result, in_brief={profile.name for profile in profiles if profile.is_found})
    return int(result.needs_attention)


def _show(audit: FlagAudit, in_brief: Collection[str]) -> None:
    """Print the audit. Of the files named `in_brief`, only the number of flags is given, and not each setting."""
    for profile in audit.profiles:
        if profile.name not in in_brief:
            _show_profile(profile)
        elif profile.flags:
            print(printable(f"{profile.name}: {count(len(profile.flags), 'flag')}"))
    show_problems([_problem(finding) for finding in audit.findings if finding.is_error], "error")
    show_problems([_problem(finding) for finding in audit.findings if not finding.is_error], "warning")
    unknowns = dict.fromkeys(unknown for profile in audit.profiles for unknown in profile.unknowns)
    show_problems([replace(unknown, message=f"not checked: {unknown.message}") for unknown in unknowns], "warning")
    for change in audit.changes:
        say(f"Upstream: --{change.flag} {change.summary}.", style="red" if change.needs_attention else "yellow", hang=2)
        if change.responsible:
            say(commit_line(change.responsible), indent=2, hang=2)
        say(f"It is set by {', '.join(change.profiles)}.", indent=2)
    for text in audit.missing:
        say(text)
    say(_summary(audit), style="bold")


def _show_profile(profile: CheckedProfile) -> None:
    say(f"{profile.name} ({tidy_path(profile.path)})", style="bold")
    lines = [_setting(name, value) for name, value in profile.settings.items()]
    lines += [f"{_setting(name, value)}  (elsewhere in the file)" for name, value in profile.other_flags.items()]
    lines += [f"unset {name}" if value is None else f"{name}={value}" for name, value in profile.variables.items()]
    if not lines:
        lines = ["It sets nothing that is known." if profile.unknowns else "It sets nothing."]
    print(*(f"  {printable(line)}" for line in lines), "", sep="\n")


def _setting(name: str, value: str | None) -> str:
    return f"--{name}" if value is None else f"--{name}={value}"


def _problem(finding: FlagFinding) -> Problem:
    hint = f"Removed by {commit_line(finding.responsible)}" if finding.responsible else finding.hint
    return Problem(finding.message, hint, finding.where)


def _summary(audit: FlagAudit) -> str:
    errors = sum(finding.is_error for finding in audit.findings)
    noun = "profile" if all(profile.path.endswith(SUFFIX) for profile in audit.profiles) else "file"
    text = f"{count(len(audit.profiles), noun)}: {count(errors, 'error')} and "
    text += f"{count(len(audit.findings) - errors, 'warning')} at the base."
    if audit.checked_in_part:
        text += f" Checked only in part: {some(audit.checked_in_part, _MOST_NAMED)}."
    if audit.upstream:
        text += f" Upstream {audit.upstream[:10]} changes {len(audit.changes) or 'none'} of their flags."
    return text


def _show_list(flags: Mapping[str, FlagDefinition], *, json: bool) -> None:
    if json:
        print_json({"flags": list(flags.values())})
        return
    for name, flag in sorted(flags.items()):
        state = ""
        if flag.no_op:
            state = ", no-op"
        elif flag.deprecated:
            state = ", deprecated"
        elif flag.adds_up:
            state = ", adds up"
        print(printable(f"--{name}={flag.default}  ({flag.type}{state})"))
