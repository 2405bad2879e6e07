"""Check that a jaxlib still shards models correctly and cheaply.

Each case compiles a training step from a few annotations, and checks its
collectives, the shardings that the compiler derived, and its numbers. Each
patch's probe tells whether the jaxlib has that patch's effect.
"""

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from xlapatch.errors import BadInput, Unavailable
from xlapatch.suite.job import TARGETS, TIMEOUT, Devices

if TYPE_CHECKING:
    from xlapatch.manifest.schema import Manifest

EXAMPLE = "xlapatch test --python patched/bin/python --patched --baseline stock/bin/python"


def configure(parser: argparse.ArgumentParser) -> None:
    what = parser.add_argument_group("what to test").add_argument
    what("--python", metavar="PATH", help="the Python whose jaxlib is tested (default: this one)")
    what("--patched", action="store_true", help="it was built with the series: fail if a patch's effect is missing")
    what("--baseline", metavar="PATH", help="also run this Python's jaxlib, and show what changed")
    what("-k", metavar="EXPR", default="", help="only the cases that match, as in pytest: 'moe and not gspmd'")
    what("--manifest", metavar="FILE", type=Path, help="for its probes and tests (default: the nearest, if any)")

    where = parser.add_argument_group("where").add_argument
    where("--target", choices=TARGETS, help="default: gpu if there is one, else cpu")
    where("--devices", metavar="N", type=_positive, help="how many in all (default: every GPU, or 8 virtual ones)")
    where("--processes", metavar="N", type=_positive, help="share the devices among N processes")
    where("--slurm", action="store_true", help="start the processes with srun, in the current allocation")
    where("--gpu", metavar="NAME", help="for gpu-compile: XLA's name for it, or a .txtpb file (default: h100_sxm)")
    where("--xla", metavar="DIR", type=Path, help="the XLA checkout that describes that GPU")
    where("--timeout", metavar="SECONDS", type=_positive, default=TIMEOUT, help="for one case (default: %(default)s)")

    output = parser.add_argument_group("output").add_argument
    output("--out", metavar="DIR", type=Path, help="keep the HLO and the logs here, even if all is well")
    output("--junit", metavar="FILE", type=Path, help="also write JUnit XML")
    output("--json", action="store_true", help="print the report as JSON")


def run(args: argparse.Namespace) -> int:
    from xlapatch.report import suite, suite_json, suite_junit, suite_progress
    from xlapatch.report.output import print_json
    from xlapatch.suite.plan import Plan, probes_for, tests_for
    from xlapatch.suite.probes import SHIPPED
    from xlapatch.suite.runner import run_suite

    manifest = _manifest(args.manifest)
    series = [entry.name for entry in manifest.patches if entry.on] if manifest else list(SHIPPED)
    plan = Plan(
        python=args.python or sys.executable,
        baseline=args.baseline,
        devices=Devices(args.target, args.devices, _processes(args), args.slurm, _gpu_config(args, manifest)),
        keyword=args.k,
        probes=probes_for(manifest, series if args.patched else ()),
        tests=tests_for(manifest),
        root=manifest.folder if manifest else Path(),
        timeout=args.timeout,
        out=args.out,
    )
    if args.junit:  # A bad path shows now rather than in minutes, and no earlier report can pass for this one.
        args.junit.parent.mkdir(parents=True, exist_ok=True)
        args.junit.write_bytes(b"")
    with suite_progress.showing() as progress:
        report = run_suite(plan, progress)
    if args.junit:
        args.junit.write_bytes(suite_junit.render(report))
    if args.json:
        print_json(suite_json.render(report))
    else:
        suite.show(report)
    return report.exit_code


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _manifest(given: Path | None) -> "Manifest | None":
    from xlapatch.manifest.load import find_manifest, load_manifest

    try:
        path = find_manifest(given)
    except BadInput:
        if given:
            raise
        return None
    return load_manifest(path)


def _processes(args: argparse.Namespace) -> int:
    if not args.slurm:
        return int(args.processes or 1)
    if "SLURM_JOB_ID" not in os.environ:
        raise Unavailable("--slurm needs an allocation", "Run this from an sbatch script, or under salloc.")
    if os.environ.get("SLURM_PROCID", "0") != "0":
        raise BadInput("--slurm starts its own tasks", "Run it once, without srun in front.")
    return int(args.processes or os.environ.get("SLURM_NTASKS") or os.environ.get("SLURM_JOB_NUM_NODES", 1))


def _gpu_config(args: argparse.Namespace, manifest: "Manifest | None") -> str:
    from xlapatch.suite import gpus

    if args.target != "gpu-compile":
        if args.gpu:
            raise BadInput("--gpu names a GPU to compile for", "Add --target gpu-compile, or drop --gpu.")
        return ""
    gpu = args.gpu or gpus.DEFAULT
    if gpus.is_file_name(gpu):
        return gpus.read_config(Path(gpu))
    checkout = args.xla or os.environ.get("XLAPATCH_XLA") or (manifest.folder if manifest else Path()) / ".." / "xla"
    return gpus.read_config(gpus.find_config(gpu, Path(checkout)))
