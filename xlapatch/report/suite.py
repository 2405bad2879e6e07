"""The regression suite's report, for a terminal."""

from collections import Counter
from collections.abc import Sequence

from xlapatch.report import suite_baseline
from xlapatch.report.output import count, paint, say, tidy_path
from xlapatch.suite.probes import Shows
from xlapatch.suite.results import Case, Environment, Outcome, Report, Run

_IN_FULL = 10
"""One fault in the compiler can fail most cases alike. Those after the first few are only named."""
_NAMED = 4


def show(report: Report) -> None:
    run = report.run
    _environment("Tested", run.environment)
    if report.baseline:
        _environment("Baseline", report.baseline.environment)
    _grouped("Known differences from the formulas", [(why, one) for one in run.cases for why in one.differences])
    _grouped("Skipped", [(case.message, case) for case in run.having(Outcome.SKIPPED) if not case.probe])
    _probes(run)
    if report.baseline:
        suite_baseline.show(report.baseline, run)
    _failures(run.having(Outcome.FAILED))
    _summary(report)


def _environment(title: str, one: Environment) -> None:
    devices = f"{one.devices} x {one.device_kind}" if one.target != "cpu" else count(one.devices, "virtual device")
    processes = f" in {one.processes} processes" if one.processes > 1 else ""
    compiler = f"the quick build {one.build}" if one.build else f"jaxlib {one.jaxlib}"
    say(f"{title}: {compiler} on {one.target}, {devices}{processes}", hang=2, style="bold")
    packages = [f"jax {one.jax}", *(f"{name} {version}" for name, version in sorted(one.plugins.items()))]
    if one.wheel:
        packages[:0] = [f"the XLA of {one.wheel}", f"jaxlib {one.jaxlib}"]
    say(f"{', '.join(packages)}, in {one.python}", indent=2, hang=2)
    if one.xla_flags:
        say(f"XLA_FLAGS={one.xla_flags}", indent=2, hang=2)


def _heading(text: str) -> None:
    print()
    say(text, style="bold")


def _grouped(title: str, reasons: Sequence[tuple[str, Case]]) -> None:
    if reasons:
        _heading(title)
    for reason, total in Counter(reason for reason, _ in reasons).items():
        names = ", ".join(case.name for why, case in reasons if why == reason)
        say(reason, indent=2, hang=2)
        say(names if total <= _NAMED else count(total, "case"), indent=4, style="dim")


def _probes(run: Run) -> None:
    probes = [case.probe for case in run.cases if case.probe]
    if probes:
        _heading("Probes")
    for probe in probes:
        shows = "cannot tell" if probe.shows is Shows.UNKNOWN else probe.shows
        say(f"{probe.patch}: {shows}", indent=2, style="red" if probe.missing else "yellow" if probe.may_retire else "")
        say(probe.evidence, indent=4, style="dim")
        if probe.may_retire:
            unless = "it is patched (pass --patched)" + (" or XLA_FLAGS did this" if run.environment.xla_flags else "")
            say(f"This jaxlib already has the effect. Unless {unless}, the patch may be retired.", indent=4)


def _failures(failed: Sequence[Case]) -> None:
    for case in failed[:_IN_FULL]:
        print()
        say(f"FAILED {case.name}", style="red")
        for line in case.message.splitlines():
            text = line.lstrip()
            if text.strip("^~"):  # A traceback's underlining would point astray once lines are wrapped.
                say(text, indent=min(2 + len(line) - len(text), 20), hang=4)
    if rest := failed[_IN_FULL:]:
        _heading(f"{len(rest)} more failed. See why with -k NAME, --json or --junit.")
        say(", ".join(case.name for case in rest), indent=2)


def _summary(report: Report) -> None:
    run = report.run
    print()
    if run.environment.target == "gpu-compile":
        say("The programs were compiled and not run, so no numbers were checked.")
    elif run.environment.devices == 1:
        say("One device shards nothing: this shows only that the models compile and run.", style="yellow")
    if run.tally[Outcome.SKIPPED] == len(run.cases):
        say("Every case was skipped, so nothing was shown. Try another -k or --target.", style="yellow")
    if report.folder:
        say(f"HLO and logs: {tidy_path(report.folder)}", hang=2)
    tally = ", ".join(f"{number} {outcome}" for outcome, number in run.tally.items())
    print(paint(f"{tally} in {report.seconds:.0f} s", "red" if report.exit_code else "green"))
