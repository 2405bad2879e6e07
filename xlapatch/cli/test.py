"""Check that a jaxlib still shards models correctly and cheaply.

Each case compiles a training step from a few annotations, and checks its
collectives, the shardings that the compiler derived, and its numbers. Each
patch's probe tells whether the jaxlib has that patch's effect.
"""

import argparse
import os
import sys
from pathlib import Path

from xlapatch.builds import installed
from xlapatch.cli import options
from xlapatch.cli.output import terminal
from xlapatch.cli.output.terminal import print_json, tell
from xlapatch.cli.report import shardings, test
from xlapatch.errors import BadInput, Problem
from xlapatch.flags.profiles import environment_after
from xlapatch.suite import gpus
from xlapatch.suite.job import GPU_TIMEOUT, TARGETS, TIMEOUT, Devices
from xlapatch.suite.launch import slurm_tasks
from xlapatch.suite.plan import SuitePlan, probes_for, tests_for
from xlapatch.suite.runner import dump_failures, run_suite

EXAMPLE = "xlapatch test -k mlp\n  xlapatch test --python patched-venv --patched --baseline stock-venv"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_manifest(parser)
    options.add_xla(parser)
    options.add_json(parser)

    what = parser.add_argument_group("what to test").add_argument
    what(
        "--python",
        metavar="PATH",
        default=os.environ.get(installed.PYTHON) or None,
        help=f"the Python or venv whose jaxlib is tested (default: ${installed.PYTHON}, the installed build, or this)",
    )
    what("--patched", action="store_true", help="it was built with the series: fail if a patch's effect is missing")
    baseline = "also run this Python's jaxlib, and show what changed; with no PATH, a quick build's plugin unpatched"
    what("--baseline", metavar="PATH", nargs="?", const=True, help=baseline)
    options.add_profiles(parser)
    what("-k", metavar="EXPR", default="", help="only the cases that match, as in pytest: 'moe and not gspmd'")

    where = parser.add_argument_group("where").add_argument
    targets = f"one or more of {', '.join(TARGETS)} (default: gpu for a GPU build or where there is one, else cpu)"
    where("--target", type=_targets, default=(), metavar="A,B", help=targets)
    where(
        "--devices", metavar="N", type=options.positive, help="how many in all (default: every GPU, or 8 virtual ones)"
    )
    where("--processes", metavar="N", type=options.positive, help="share the devices among N processes")
    where("--slurm", action="store_true", help="start the processes with srun, in the current allocation")
    where(
        "--gpu",
        metavar="NAME",
        help="for gpu-compile: a GPU that XLA describes (default: h100_sxm), or a .txtpb file",
    )
    where(
        "--timeout",
        metavar="SECONDS",
        type=options.positive,
        help=f"for one case (default: {TIMEOUT}, or {GPU_TIMEOUT} on GPUs)",
    )

    output = parser.add_argument_group("output").add_argument
    output("--out", metavar="DIR", type=Path, help="keep the HLO and the logs here, even if all is well")
    output("--dump-sharding", metavar="DIR", type=Path, help="for failed cases, tell where each sharding came from")
    output("--junit", metavar="FILE", type=Path, help="also write JUnit XML")


def _warn(warning: Problem) -> None:
    terminal.show_problems([warning], "warning")


def _targets(text: str) -> tuple[str, ...]:
    names = options.names([text])
    if unknown := [name for name in names if name not in TARGETS]:
        raise argparse.ArgumentTypeError(f"'{unknown[0]}' is not one of {', '.join(TARGETS)}")
    return tuple(sorted(names, key=lambda name: name != "gpu"))  # If there is none, that shows at once.


def run(args: argparse.Namespace) -> int:
    manifest = options.manifest_if_any(args)
    build = installed.chosen(args.python, manifest)
    environment = environment_after(args.profile, manifest, os.environ, _warn)
    if build:
        tell(f"Testing the build {build.version}. Its record says which patches must show their effect.")
    python = args.python or (str(build.python) if build else sys.executable)
    baseline = installed.unpatched_python(build) if args.baseline is True else args.baseline
    processes = slurm_tasks(args.processes) if args.slurm else args.processes or 1
    backend = build.backend if build else "cpu"
    targets = args.target or (None if backend == "cpu" else "gpu",)
    if args.gpu and not {"gpu", "gpu-compile"}.intersection(targets):
        raise BadInput("--gpu names a GPU to compile for", "Add --target gpu-compile, or drop --gpu.")

    def describe_gpu() -> str:
        gpu = args.gpu or gpus.default_for(backend)
        return gpus.description(gpu, options.given_xla(args), manifest, build.commit if build else None)

    devices, *also = (
        Devices(target, args.devices, processes, args.slurm, describe_gpu() if target == "gpu-compile" else "")
        for target in targets
    )
    plan = SuitePlan(
        python=python,
        baseline=baseline,
        plugins=installed.plugins_in(filter(None, (python, baseline)), processes, on_cpu="cpu" in targets),
        devices=devices,
        also=tuple(also),
        describe_gpu=None if args.devices else describe_gpu,
        keyword=args.k,
        probes=probes_for(manifest, build.patches if build else (), has_series=args.patched),
        tests=tests_for(manifest),
        root=manifest.folder if manifest else Path(),
        variables={name: environment.get(name) for name in {*environment, *os.environ}},
        timeout=args.timeout,
        out=args.out,
    )
    if args.junit:  # A bad path shows now rather than in minutes, and no earlier report can pass for this one.
        args.junit.parent.mkdir(parents=True, exist_ok=True)
        args.junit.write_bytes(b"")
    with test.progress() as progress:
        report = run_suite(plan, progress)
    if args.junit:
        args.junit.write_bytes(test.as_junit(report))
    if args.json:
        print_json(test.as_json(report))
    else:
        test.show(report)
    if args.dump_sharding:
        for folder, functions in dump_failures(plan, report, environment, args.dump_sharding):
            shardings.publish(functions, folder, quietly=args.json)
    return report.exit_code
