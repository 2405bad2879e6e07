"""Check that a jaxlib still shards models correctly and cheaply.

The models' cases check a training step's collectives, the shardings that the
compiler derived, and its numbers. The sweep holds single operations, under many
shardings, to NumPy. Each patch's probe tells whether the jaxlib has its effect.
"""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from xlapatch.builds import installed
from xlapatch.builds.built import distance_text
from xlapatch.cli import options
from xlapatch.cli.output import junit
from xlapatch.cli.output.tables import colour_of, table_line
from xlapatch.cli.output.terminal import (
    can_draw_bar,
    count,
    gauge,
    heading,
    paint,
    print_json,
    printable,
    say,
    tell,
    tidy_path,
)
from xlapatch.cli.run import add_python, report_shardings, warn
from xlapatch.errors import BadInput
from xlapatch.flags.profiles import environment_after
from xlapatch.manifest.breaks import Breaks
from xlapatch.manifest.schema import Manifest
from xlapatch.suite.job import (
    GPU_TIMEOUT,
    REPRODUCE,
    TARGETS,
    TIMEOUT,
    Case,
    Devices,
    Environment,
    Measures,
    Outcome,
    Run,
)
from xlapatch.suite.plan import SuitePlan, default_gpu, gpu_description, probes_for, slurm_tasks, tests_for
from xlapatch.suite.probes import Shows
from xlapatch.suite.runner import NOISE, Pair, Progress, SuiteReport, dump_failures, run_suite

EXAMPLE = "xlapatch test -k mlp --baseline\n  xlapatch test --python patched-venv --patched --baseline stock-venv"
_IN_FULL = 10
"""One fault in the compiler can fail most cases alike. Those after the first few are only named."""
_NAMED = 4
_TAGS = {Outcome.FAILED: "failure", Outcome.SKIPPED: "skipped"}
_COLUMNS = ("<40", ">14", ">14", ">10")
_FIGURES = {
    "count": "collectives",
    "bytes": "bytes in collectives",
    "peak_bytes": "peak memory, bytes",
    "compile_seconds": "compile time",
    "step_seconds": "step time",
}
_Cells = tuple[str, str, str, str]


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-k", metavar="EXPR", default="", help="only the cases that match, as in pytest: 'moe and not gspmd'")
    baseline = "also run this Python's jaxlib, and show what changed; with no PATH, a quick build's plugin unpatched"
    add("--baseline", metavar="PATH", nargs="?", const=True, help=baseline)
    options.add_profiles(parser)
    targets = f"one or more of {', '.join(TARGETS)} (default: gpu for a GPU build or where there is one, else cpu)"
    add("--target", type=_targets, default=(), metavar="A,B", help=targets)

    other = parser.add_argument_group("another jaxlib than the installed build")
    add_python(other, "whose jaxlib is tested")
    other.add_argument("--patched", action="store_true", help="it has the series: fail if a patch's effect is missing")

    add = parser.add_argument_group("devices").add_argument
    add("--devices", metavar="N", type=options.positive, help="how many in all (default: every GPU, or 8 virtual ones)")
    add("--processes", metavar="N", type=options.positive, help="share the devices among N processes")
    add("--slurm", action="store_true", help="start the processes with srun, in the current allocation")
    add("--gpu", metavar="NAME", help="for gpu-compile: a GPU that XLA describes (default: h100_sxm), or a .txtpb file")
    timeout = f"for one case (default: {TIMEOUT}, or {GPU_TIMEOUT} on GPUs)"
    add("--timeout", metavar="SECONDS", type=options.positive, help=timeout)

    output = parser.add_argument_group(options.OUTPUT)
    add = output.add_argument
    add("--out", metavar="DIR", type=Path, help="keep the HLO and the logs here, even if all is well")
    add("--dump-sharding", metavar="DIR", type=Path, help="for failed cases, tell where each sharding came from")
    add("--junit", metavar="FILE", type=Path, help="also write JUnit XML")
    options.add_json(output)

    options.add_places(parser)


def _targets(text: str) -> tuple[str, ...]:
    names = options.names([text])
    if unknown := [name for name in names if name not in TARGETS]:
        raise argparse.ArgumentTypeError(f"'{unknown[0]}' is not one of {', '.join(TARGETS)}")
    return tuple(sorted(names, key=lambda name: name != "gpu"))  # If there is none, that shows at once.


def run(args: argparse.Namespace) -> int:
    manifest = options.manifest_if_any(args)
    environment = environment_after(args.profile, manifest, os.environ, warn)
    plan = _plan(args, manifest, environment)
    if args.junit:  # A bad path shows now rather than in minutes, and no earlier report can pass for this one.
        args.junit.parent.mkdir(parents=True, exist_ok=True)
        args.junit.write_bytes(b"")
    with _progress() as progress:
        report = run_suite(plan, progress)
    if args.junit:
        args.junit.write_bytes(_as_junit(report))
    if args.json:
        print_json(_as_json(report))
    else:
        _show(report)
    if args.dump_sharding:
        for folder, functions in dump_failures(plan, report, args.dump_sharding):
            report_shardings(functions, folder, quietly=args.json)
    return report.exit_code


def _plan(args: argparse.Namespace, manifest: Manifest | None, environment: dict[str, str]) -> SuitePlan:
    build = installed.chosen(args.python, manifest)
    tested = build or installed.Installed(Path(sys.executable), "", "", ())
    if build:
        tell(f"Testing the build {build.version}. Its record says which patches must show their effect.")
    python = args.python or str(tested.python)
    baseline = args.baseline
    if baseline is True:
        baseline = installed.unpatched_python(build)
    processes = args.processes or 1
    if args.slurm:
        processes = slurm_tasks(args.processes)
    targets = args.target or (None if tested.backend == "cpu" else "gpu",)
    if args.gpu and not {"gpu", "gpu-compile"}.intersection(targets):
        raise BadInput("--gpu names a GPU to compile for", "Add --target gpu-compile, or drop --gpu.")

    def describe_gpu() -> str:
        gpu = args.gpu or default_gpu(tested.backend)
        return gpu_description(gpu, options.given_xla(args), manifest, tested.commit)

    devices, *also = (
        Devices(target, args.devices, processes, args.slurm, describe_gpu() if target == "gpu-compile" else "")
        for target in targets
    )
    probes = probes_for(manifest, tested.patches, has_series=args.patched)
    breaks, root = Breaks(), Path()
    if manifest:
        breaks = Breaks.of(manifest, [probe.patch for probe in probes if probe.patched], for_xla=False)
        root = manifest.folder
    return SuitePlan(
        python=python,
        baseline=baseline,
        plugins=installed.plugins_in(filter(None, (python, baseline)), processes, on_cpu="cpu" in targets),
        devices=devices,
        also=also,
        describe_gpu=None if args.devices else describe_gpu,
        keyword=args.k,
        probes=probes,
        breaks=breaks,
        commit=tested.commit,
        distance=tested.distance,
        tests=tests_for(manifest),
        root=root,
        variables=environment,
        timeout=args.timeout,
        out=args.out,
    )


@contextmanager
def _progress() -> Iterator[Progress]:
    """Show a bar on a terminal, and a line for each failed case. A log gets a line for every case."""
    done, draws = Counter[str](), can_draw_bar()

    def on_case(label: str, case: Case, left: int) -> None:
        done[label] += 1
        total = done[label] + left
        text = f"[{done[label]}/{total}] " + f"{label}: {case.name} {case.outcome}".removeprefix(": ")
        if draws:
            show_bar(done[label], total, text)
        if case.outcome == Outcome.FAILED or not draws:
            tell(text)

    with gauge("Testing", patience=0) as show_bar:
        show_bar(0, 1, "starting JAX")
        yield on_case


def _show(report: SuiteReport) -> None:
    for part in report.parts:
        if part is not report:
            print()
        _show_target(part, report.state)
    _warnings("Take these out of `breaks` in the manifest, or correct them", report.stale_breaks)
    _warnings("Not proven" if report.exit_code else "The result is partial", report.unproven)


def _warnings(title: str, lines: Sequence[str]) -> None:
    if lines:
        heading(title)
    for line in lines:
        say(line, indent=2, hang=2, style="yellow")


def _show_target(report: SuiteReport, state: str) -> None:
    run = report.run
    _environment("Tested", run.environment)
    if report.baseline:
        _environment("Baseline", report.baseline.environment)
    _grouped("Known differences", [(why, case) for case in run.cases for why in case.differences])
    skipped = [case for case in run.having(Outcome.SKIPPED) if not case.probe]
    _grouped("Skipped", [(case.message, case) for case in skipped if not case.broken_by])
    _grouped(
        "Broken on purpose, and counted as skipped", [(f"by {one.broken_by}", one) for one in skipped if one.broken_by]
    )
    _probes(run)
    if report.baseline:
        _show_baseline(report.pairs)
    _failures(run.having(Outcome.FAILED))
    _summary(report, state)


def _environment(title: str, one: Environment) -> None:
    compiler = f"jaxlib {one.jaxlib}"
    packages = [f"jax {one.jax}", *(f"{name} {version}" for name, version in sorted(one.plugins.items()))]
    if one.build:
        packages[:0] = [f"the XLA of {one.wheel}", compiler]
        compiler = f"the quick build {one.build}"
    devices = f"{one.devices} x {one.device_kind}"
    if one.target == "cpu":
        devices = count(one.devices, "virtual device")
    if one.processes > 1:
        devices += f" in {one.processes} processes"
    say(f"{title}: {compiler} on {one.target}, {devices}", hang=2, style="bold")
    say(f"{', '.join(packages)}, in {one.python}", indent=2, hang=2)
    if one.distance:
        say(f"built at XLA's {one.commit}, {distance_text(one.distance)}", indent=2, hang=2, style="yellow")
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
    if run.probes:
        heading("Probes")
    for probe in run.probes:
        style = ""
        if probe.missing:
            style = "red"
        elif probe.may_retire:
            style = "yellow"
        say(f"{probe.patch}: {probe.shows.replace(Shows.UNKNOWN, 'cannot tell')}", indent=2, style=style)
        say(probe.evidence, indent=4, style="dim")
        if probe.may_retire:
            unless = "it is patched (pass --patched)"
            if run.environment.xla_flags:
                unless += " or XLA_FLAGS did this"
            say(f"This jaxlib already has the effect. Unless {unless}, the patch may be retired.", indent=4)


def _failures(failed: Sequence[Case]) -> None:
    for case in failed[:_IN_FULL]:
        print()
        say(f"FAILED {case.name}", style="red")
        diagnosis, _, script = case.message.partition(f"\n{REPRODUCE}\n")
        for line in diagnosis.splitlines():
            text = line.lstrip()
            if text.strip("^~"):  # A traceback's underlining would point astray once lines are wrapped.
                say(text, indent=min(2 + len(line) - len(text), 20), hang=4)
        if script:  # It is not wrapped, so that it can be pasted.
            say(REPRODUCE, indent=2)
            print(f"\n{printable(script)}")
    if rest := failed[_IN_FULL:]:
        heading(f"{len(rest)} more failed. See why with -k NAME, --json or --junit.")
        say(", ".join(case.name for case in rest), indent=2)


def _summary(report: SuiteReport, state: str) -> None:
    run = report.run
    print()
    if run.environment.target == "gpu-compile":
        say("The programs were compiled and not run, so no numbers were checked.")
    if not run.shows_something:
        say("Every case was skipped, so nothing was shown. Try another -k or --target.", style="yellow")
    if report.folder:
        say(f"HLO and logs: {tidy_path(report.folder)}", hang=2)
    tally = ", ".join(f"{number} {outcome}" for outcome, number in run.tally.items())
    print(paint(f"{tally} in {report.seconds:.0f} s", colour_of(state)))


def _show_baseline(both: Sequence[Pair]) -> None:
    changed = [pair for pair in both if pair.changed]
    print()
    print(paint(table_line(("Against the baseline", "baseline", "tested", "change"), _COLUMNS, gap=""), "bold"))
    for pair in changed:
        _block(pair.after.name, _rows(pair))
        if pair.after.hlo_diff:
            say(f"the HLO differs: {tidy_path(pair.after.hlo_diff)}", indent=4)
    if measured := [pair for pair in both if pair.before.measures and pair.after.measures]:
        sums = [row for name in _FIGURES for row in _sum_of(name, measured)]
        _block(f"Sum over {count(len(measured), 'case')}", sums)
    say(f"{len(changed)} of {len(both)} changed. Times within a factor of {NOISE} count as noise.", indent=2)
    if failed := [pair.after.name for pair in both if pair.before.outcome == pair.after.outcome == Outcome.FAILED]:
        say(f"Failing on the baseline too: {', '.join(failed)}", indent=2, hang=2)


def _block(title: str, rows: Iterable[_Cells]) -> None:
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
        elif name in _FIGURES:
            yield from _sum_of(name, [pair])
        elif name == "collectives" and before.measures and after.measures:
            old, new = _traffic(before.measures), _traffic(after.measures)
            yield from (_row(label, old[label], new[label]) for label in sorted(old | new) if old[label] != new[label])


def _traffic(measures: Measures) -> Counter[str]:
    """Give the count and the bytes of each kind of collective, by their labels."""
    figures = Counter[str]()
    for one in measures.collectives:
        label = one.kind
        if one.in_loop:
            label += " in a loop"
        figures[label], figures[f"{label}, bytes"] = one.count, one.bytes
    return figures


def _sum_of(name: str, measured: Sequence[Pair]) -> Iterator[_Cells]:
    """Add up one of the measures on each side, over the cases for which both have it."""
    figures = ((getattr(pair.before.measures, name), getattr(pair.after.measures, name)) for pair in measured)
    if known := [sides for sides in figures if None not in sides]:
        yield _row(_FIGURES[name], *map(sum, zip(*known, strict=True)))


def _row(label: str, old: float, new: float) -> _Cells:
    change = ""
    if old not in (0, new):
        change = f"{new / old - 1:+.1%}"
    if label == "step time":
        return label, f"{old * 1000:.2f} ms", f"{new * 1000:.2f} ms", change
    if label == "compile time":
        return label, f"{old:.2f} s", f"{new:.2f} s", change
    return label, f"{old:,}", f"{new:,}", change


def _as_json(report: SuiteReport) -> dict[str, object]:
    return {
        "exit": report.exit_code,
        "state": report.state,
        "unproven": report.unproven,
        "stale_breaks": report.stale_breaks,
        **_target_json(report),
        "may_retire": list(dict.fromkeys(probe.patch for probe in report.probes if probe.may_retire)),
        "also": [_target_json(part) for part in report.also],
    }


def _target_json(report: SuiteReport) -> dict[str, object]:
    baseline = None
    if report.baseline:
        changed = {pair.after.name: pair.changed for pair in report.pairs if pair.changed}
        baseline = _run_json(report.baseline) | {"changed": changed}
    return {
        "seconds": report.seconds,
        "folder": report.folder and str(report.folder),
        **_run_json(report.run),
        "baseline": baseline,
    }


def _run_json(run: Run) -> dict[str, object]:
    return {"summary": run.tally, **asdict(run)}


def _as_junit(report: SuiteReport) -> bytes:
    suites = []
    for part in report.parts:
        run = part.run
        cases = [
            junit.JunitCase(case.name, _TAGS.get(case.outcome), _junit_text(case), case.seconds) for case in run.cases
        ]
        properties = {**asdict(run.environment), "state": report.state}
        suites.append(junit.suite(f"xlapatch.{run.environment.target}", cases, properties, part.seconds))
    if report.unproven:
        gaps = [junit.JunitCase(line, "skipped", f"partial: {line}") for line in report.unproven]
        suites.append(junit.suite("xlapatch.unproven", gaps, {}))
    if report.stale_breaks:
        stale = [junit.JunitCase(line, "skipped", line) for line in report.stale_breaks]
        suites.append(junit.suite("xlapatch.breaks", stale, {}))
    return junit.render(*suites)


def _junit_text(case: Case) -> str:
    if case.outcome in _TAGS or not case.probe:
        return case.message
    text = f"{case.probe.shows}: {case.probe.evidence}"
    if case.probe.may_retire:
        text += ". If this jaxlib is stock, the patch may be retired"
    return text
