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

from xlapatch.cli import options
from xlapatch.errors import BadInput, Unavailable
from xlapatch.suite.job import TARGETS, TIMEOUT, Devices

if TYPE_CHECKING:
    from xlapatch.builds.installed import Installed
    from xlapatch.manifest.schema import Manifest

EXAMPLE = "xlapatch test -k mlp\n  xlapatch test --python patched-venv --patched --baseline stock-venv"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_manifest(parser)
    options.add_xla(parser)
    options.add_json(parser)

    what = parser.add_argument_group("what to test").add_argument
    what(
        "--python",
        metavar="PATH",
        help="the Python or venv whose jaxlib is tested (default: the installed build, else this one)",
    )
    what("--patched", action="store_true", help="it was built with the series: fail if a patch's effect is missing")
    baseline = "also run this Python's jaxlib, and show what changed; with no PATH, a quick build's plugin unpatched"
    what("--baseline", metavar="PATH", nargs="?", const=True, help=baseline)
    options.add_profiles(parser)
    what("-k", metavar="EXPR", default="", help="only the cases that match, as in pytest: 'moe and not gspmd'")

    where = parser.add_argument_group("where").add_argument
    where("--target", choices=TARGETS, help="default: gpu if there is one, else cpu")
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
        default=TIMEOUT,
        help="for one case (default: %(default)s)",
    )

    output = parser.add_argument_group("output").add_argument
    output("--out", metavar="DIR", type=Path, help="keep the HLO and the logs here, even if all is well")
    output("--dump-sharding", metavar="DIR", type=Path, help="for failed cases, tell where each sharding came from")
    output("--junit", metavar="FILE", type=Path, help="also write JUnit XML")


def run(args: argparse.Namespace) -> int:
    from xlapatch.builds import installed
    from xlapatch.flags.profiles import environment_after
    from xlapatch.report import shardings, suite, suite_json, suite_junit, suite_progress
    from xlapatch.report.output import print_json, tell
    from xlapatch.suite.plan import Plan, probes_for, tests_for
    from xlapatch.suite.probes import ON_BY_DEFAULT
    from xlapatch.suite.redump import dump_failures
    from xlapatch.suite.runner import run_suite

    manifest = options.manifest_if_any(args)
    build = installed.chosen(args.python, manifest)
    environment = environment_after(args.profile, manifest, os.environ)
    series = [entry.name for entry in manifest.patches if entry.on] if manifest else list(ON_BY_DEFAULT)
    if build:
        tell(f"Testing the build {build.version}. Its record says which patches must show their effect.")
    python = args.python or (str(build.python) if build else sys.executable)
    baseline = _unpatched(build) if args.baseline is True else args.baseline
    builds = {python: build, baseline: installed.of_python(baseline) if baseline else None}
    plugins = {name: it.fingerprint for name, it in builds.items() if it and it.package}
    has_gpus = args.target != "cpu" and all(it.backend == "cuda" for it in builds.values() if it and it.package)
    if plugins and _processes(args) > 1 and not has_gpus:
        message = "several CPU processes cannot join on a quick build, since its wheel has no CPU collectives"
        raise Unavailable(message, "Drop --processes and --slurm, or test a full build.")
    plan = Plan(
        python=python,
        baseline=baseline,
        plugins=plugins,
        devices=Devices(args.target, args.devices, _processes(args), args.slurm, _gpu_config(args, manifest)),
        keyword=args.k,
        probes=probes_for(manifest, [*(series if args.patched else ()), *(build.patches if build else ())]),
        tests=tests_for(manifest),
        root=manifest.folder if manifest else Path(),
        variables={name: environment.get(name) for name in {*environment, *os.environ}},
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
    if args.dump_sharding:
        for folder, functions in dump_failures(plan, report, environment, args.dump_sharding, tell):
            shardings.publish(functions, folder, quietly=args.json)
    return report.exit_code


def _unpatched(build: "Installed | None") -> str:
    if not build or not build.unpatched:
        raise BadInput("--baseline needs a PATH, unless a quick build is tested", "Give it a Python with stock JAX.")
    return str(build.unpatched)


def _processes(args: argparse.Namespace) -> int:
    if not args.slurm:
        return int(args.processes or 1)
    if "SLURM_JOB_ID" not in os.environ:
        raise Unavailable("--slurm needs an allocation", "Run this from an sbatch script, or under salloc.")
    if os.environ.get("SLURM_PROCID", "0") != "0":
        raise BadInput("--slurm starts its own tasks", "Run it once, without srun in front.")
    return int(args.processes or os.environ.get("SLURM_NTASKS") or os.environ.get("SLURM_JOB_NUM_NODES", 1))


def _gpu_config(args: argparse.Namespace, manifest: "Manifest | None") -> str:
    from xlapatch.checkout.place import identify
    from xlapatch.disk.folder import FolderTree
    from xlapatch.manifest.schema import FILE_NAME, sibling
    from xlapatch.suite import gpus

    if args.target != "gpu-compile":
        if args.gpu:
            raise BadInput("--gpu names a GPU to compile for", "Add --target gpu-compile, or drop --gpu.")
        return ""
    gpu = args.gpu or gpus.DEFAULT
    if gpus.is_file_name(gpu):
        return gpus.from_file(Path(gpu))
    folder = options.given_xla(args) or sibling(manifest.path if manifest else Path(FILE_NAME), "xla")
    if not folder.is_dir():
        raise Unavailable(f"there is no XLA checkout at {folder} to describe the GPU", gpus.WHERE)
    checkout = identify(folder)
    # The base comes first: a later revision may describe a GPU with fields that the jaxlib cannot parse.
    for revision in (manifest.xla.base, "HEAD") if manifest and not checkout.prefix else ("HEAD",):
        if checkout.repo and (commit := checkout.repo.resolve(revision)):
            return gpus.from_tree(gpu, checkout.repo.tree(commit, checkout.prefix))
    return gpus.from_tree(gpu, FolderTree(checkout.root))
