"""What `test` prints: its progress, and its report for a terminal, as JSON and as JUnit XML."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict

from xlapatch.cli.output import junit
from xlapatch.cli.output.progress import can_draw_bar, gauge
from xlapatch.cli.output.tables import colour_of, table_line
from xlapatch.cli.output.terminal import count, heading, paint, say, tell, tidy_path
from xlapatch.suite.probes import Shows
from xlapatch.suite.results import NOISE, Case, Environment, Measures, Outcome, Pair, Run, SuiteReport, pairs
from xlapatch.suite.runner import Progress

_IN_FULL = 10
"""One fault in the compiler can fail most cases alike. Those after the first few are only named."""
_NAMED = 4
_TAGS = {Outcome.FAILED: "failure", Outcome.SKIPPED: "skipped"}
_COLUMNS = ("<40", ">14", ">14", ">10")
_FIGURES: dict[str, tuple[str, Callable[[Measures], float | None], Callable[[float], str]]] = {
    "count": ("collectives", lambda one: sum(kind.count for kind in one.collectives), "{:,}".format),
    "bytes": ("bytes in collectives", lambda one: sum(kind.bytes for kind in one.collectives), "{:,}".format),
    "peak_bytes": ("peak memory, bytes", lambda one: one.peak_bytes, "{:,}".format),
    "compile_seconds": ("compile time", lambda one: one.compile_seconds, "{:.2f} s".format),
    "step_seconds": ("step time", lambda one: one.step_seconds, lambda seconds: f"{seconds * 1000:.2f} ms"),
}
_Cells = tuple[str, str, str, str]


@contextmanager
def progress() -> Iterator[Progress]:
    """Show a bar on a terminal, and a line for each failed case. A log gets a line for every case."""
    done, draws = Counter[str](), can_draw_bar()

    def on_case(run: str, case: Case, left: int) -> None:
        done[run] += 1
        total = done[run] + left
        label = run.removesuffix("tested").strip()
        text = f"[{done[run]}/{total}] {f'{label}: ' if label else ''}{case.name} {case.outcome}"
        if draws:
            show_bar(done[run], total, text)
        if case.outcome == Outcome.FAILED or not draws:
            tell(text)

    with gauge("Testing", patience=0) as show_bar:
        show_bar(0, 1, "starting JAX")
        yield on_case


def show(report: SuiteReport) -> None:
    for part in report.parts:
        if part is not report:
            print()
        _show_target(part, report.state)
    if report.unproven:
        heading("Not proven" if report.exit_code else "The result is partial")
        for line in report.unproven:
            say(line, indent=2, hang=2, style="yellow")


def _show_target(report: SuiteReport, state: str) -> None:
    run = report.run
    _environment("Tested", run.environment)
    if report.baseline:
        _environment("Baseline", report.baseline.environment)
    _grouped("Known differences from the formulas", [(why, one) for one in run.cases for why in one.differences])
    _grouped("Skipped", [(case.message, case) for case in run.having(Outcome.SKIPPED) if not case.probe])
    _probes(run)
    if report.baseline:
        _show_baseline(report.baseline, run)
    _failures(run.having(Outcome.FAILED))
    _summary(report, state)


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


def _grouped(title: str, reasons: Sequence[tuple[str, Case]]) -> None:
    if reasons:
        heading(title)
    for reason, total in Counter(reason for reason, _ in reasons).items():
        names = ", ".join(case.name for why, case in reasons if why == reason)
        say(reason, indent=2, hang=2)
        say(names if total <= _NAMED else count(total, "case"), indent=4, style="dim")


def _probes(run: Run) -> None:
    probes = [case.probe for case in run.cases if case.probe]
    if probes:
        heading("Probes")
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
        heading(f"{len(rest)} more failed. See why with -k NAME, --json or --junit.")
        say(", ".join(case.name for case in rest), indent=2)


def _summary(report: SuiteReport, state: str) -> None:
    run = report.run
    print()
    if run.environment.target == "gpu-compile":
        say("The programs were compiled and not run, so no numbers were checked.")
    if run.tally[Outcome.SKIPPED] == len(run.cases):
        say("Every case was skipped, so nothing was shown. Try another -k or --target.", style="yellow")
    if report.folder:
        say(f"HLO and logs: {tidy_path(report.folder)}", hang=2)
    tally = ", ".join(f"{number} {outcome}" for outcome, number in run.tally.items())
    print(paint(f"{tally} in {report.seconds:.0f} s", colour_of(state)))


def _show_baseline(baseline: Run, tested: Run) -> None:
    both = pairs(baseline, tested)
    measured = [(one.before.measures, one.after.measures) for one in both if one.before.measures and one.after.measures]
    changed = [pair for pair in both if pair.changed]
    print()
    print(paint(table_line(("Against the baseline", "baseline", "tested", "change"), _COLUMNS, gap=""), "bold"))
    for pair in changed:
        _block(pair.after.name, list(_rows(pair)))
    if measured:
        sums = [row for name in _FIGURES for row in _figure(name, measured)]
        _block(f"Sum over {count(len(measured), 'case')}", sums)
    say(f"{len(changed)} of {len(both)} changed. Times within a factor of {NOISE} count as noise.", indent=2)
    if failed := [pair.after.name for pair in both if pair.before.outcome == pair.after.outcome == Outcome.FAILED]:
        say(f"Failing on the baseline too: {', '.join(failed)}", indent=2, hang=2)


def _block(title: str, rows: Sequence[_Cells]) -> None:
    say(title, indent=2)
    for label, *figures in rows:
        print(table_line((f"    {label}", *figures), _COLUMNS, gap=""))


def _rows(pair: Pair) -> Iterator[_Cells]:
    before, after = pair.before, pair.after
    for name in pair.changed:
        if name == "outcome":
            yield name, before.outcome, after.outcome, ""
        elif before.probe and after.probe:
            yield "shows", before.probe.shows, after.probe.shows, ""
        elif before.measures and after.measures:
            sides = before.measures, after.measures
            if name == "collectives":
                yield from _collectives(*sides)
            else:
                yield from _figure(name, [sides])


def _collectives(*sides: Measures) -> Iterator[_Cells]:
    before, after = ({(one.kind, one.in_loop): (one.count, one.bytes) for one in side.collectives} for side in sides)
    for key in sorted({*before, *after}):
        label = key[0] + (" in a loop" if key[1] else "")
        for unit, old, new in zip(("", ", bytes"), before.get(key, (0, 0)), after.get(key, (0, 0)), strict=True):
            if old != new:
                yield label + unit, f"{old:,}", f"{new:,}", _change(old, new)


def _figure(name: str, measured: Sequence[tuple[Measures, Measures]]) -> Iterator[_Cells]:
    label, read, write = _FIGURES[name]
    if all(read(side) is not None for sides in measured for side in sides):
        old, new = (sum(read(one) or 0 for one in column) for column in zip(*measured, strict=True))
        yield label, write(old), write(new), _change(old, new)


def _change(old: float, new: float) -> str:
    return f"{new / old - 1:+.1%}" if old and old != new else ""


def as_json(report: SuiteReport) -> dict[str, object]:
    probes = [case.probe for part in report.parts for case in part.run.cases if case.probe]
    return {
        "exit": report.exit_code,
        "state": report.state,
        "unproven": report.unproven,
        **_target_json(report),
        "may_retire": list(dict.fromkeys(probe.patch for probe in probes if probe.may_retire)),
        "also": [_target_json(part) for part in report.also],
    }


def _target_json(report: SuiteReport) -> dict[str, object]:
    baseline = None
    if report.baseline:
        changed = {pair.after.name: pair.changed for pair in pairs(report.baseline, report.run) if pair.changed}
        baseline = _run(report.baseline) | {"changed": changed}
    return {
        "seconds": report.seconds,
        "folder": report.folder and str(report.folder),
        **_run(report.run),
        "baseline": baseline,
    }


def _run(run: Run) -> dict[str, object]:
    return {"summary": run.tally, **asdict(run)}


def as_junit(report: SuiteReport) -> bytes:
    suites = []
    for part in report.parts:
        run = part.run
        cases = [junit.JunitCase(case.name, _TAGS.get(case.outcome), _text(case), case.seconds) for case in run.cases]
        properties = {**asdict(run.environment), "state": report.state}
        suites.append(junit.suite(f"xlapatch.{run.environment.target}", cases, properties, part.seconds))
    if report.unproven:
        gaps = [junit.JunitCase(line, "skipped", f"partial: {line}") for line in report.unproven]
        suites.append(junit.suite("xlapatch.unproven", gaps, {}))
    return junit.render(*suites)


def _text(case: Case) -> str:
    if case.outcome in _TAGS or not case.probe:
        return case.message
    advice = ". If this jaxlib is stock, the patch may be retired" if case.probe.may_retire else ""
    return f"{case.probe.shows}: {case.probe.evidence}{advice}"
