"""What `flags` found."""

from collections.abc import Mapping
from dataclasses import asdict

from xlapatch.errors import Problem
from xlapatch.flags.audit import Audit, Checked
from xlapatch.flags.findings import Finding
from xlapatch.flags.source import Flag
from xlapatch.report import terminal
from xlapatch.report.tables import commit_line
from xlapatch.report.terminal import count, print_json, printable, say, tidy_path


def show(audit: Audit) -> None:
    for profile in audit.profiles:
        _show_profile(profile)
    # A profile that sources another repeats its findings.
    findings = dict.fromkeys(finding for profile in audit.profiles for finding in profile.findings)
    terminal.show_problems([_problem(finding) for finding in findings if finding.is_error], "error")
    terminal.show_problems([_problem(finding) for finding in findings if not finding.is_error], "warning")
    for change in audit.changes:
        say(f"Upstream: --{change.flag} {change.summary}.", style="red" if change.needs_attention else "yellow", hang=2)
        if change.responsible:
            say(commit_line(change.responsible), indent=2, hang=2)
        say(f"It is set by {', '.join(change.profiles)}.", indent=2)
    for text in audit.missing:
        say(text)
    say(summary(audit), style="bold")


def _show_profile(profile: Checked) -> None:
    say(f"{profile.name} ({tidy_path(profile.path)})", style="bold")
    lines = [f"--{name}" + ("" if value is None else f"={value}") for name, value in profile.settings.items()]
    lines += [f"unset {name}" if value is None else f"{name}={value}" for name, value in profile.variables.items()]
    print(*(f"  {printable(line)}" for line in lines or ["It sets nothing."]), "", sep="\n")


def _problem(finding: Finding) -> Problem:
    hint = f"Removed by {commit_line(finding.responsible)}" if finding.responsible else finding.hint
    return Problem(finding.message, hint, finding.where)


def summary(audit: Audit) -> str:
    findings = {finding for profile in audit.profiles for finding in profile.findings}
    errors = sum(finding.is_error for finding in findings)
    text = f"{count(len(audit.profiles), 'profile')}: {count(errors, 'error')} and "
    text += f"{count(len(findings) - errors, 'warning')} at the base."
    if audit.upstream:
        text += f" Upstream {audit.upstream[:10]} changes {len(audit.changes) or 'none'} of their flags."
    return text


def show_json(audit: Audit) -> None:
    print_json({**asdict(audit), "needs_attention": audit.needs_attention, "summary": summary(audit)})


def show_list(flags: Mapping[str, Flag], *, json: bool) -> None:
    if json:
        print_json({"flags": [asdict(flag) for flag in flags.values()]})
        return
    for name, flag in sorted(flags.items()):
        state = ", no-op" if flag.no_op else ", deprecated" if flag.deprecated else ""
        print(printable(f"--{name}={flag.default}  ({flag.type}{state})"))
