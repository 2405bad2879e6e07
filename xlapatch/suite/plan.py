"""What to test, and on which devices."""

import os
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch.checkout.open import identify
from xlapatch.errors import BadInput, Problem, Unavailable, did_you_mean
from xlapatch.manifest.breaks import Breaks
from xlapatch.manifest.schema import FILE_NAME, Manifest, sibling
from xlapatch.suite.job import Devices, Probe
from xlapatch.suite.probes import ON_BY_DEFAULT, SHIPPED
from xlapatch.system.folder import FolderTree
from xlapatch.system.text import decode
from xlapatch.system.trees import Tree

_WHERE = "Name an XLA checkout with --xla DIR, or one description with --gpu FILE.txtpb."
_SUFFIX = ".txtpb"
_FOLDERS = ("xla/backends/gpu/target_config/specs", "xla/tools/hlo_opt/gpu_specs")
"""Where XLA keeps its descriptions of GPUs, and where it used to."""


@dataclass(frozen=True)
class SuitePlan:
    python: str
    baseline: str | None
    """A second Python, whose jaxlib is taken to be stock. Its results are shown, and never fail the run."""
    plugins: Mapping[str, str]
    """For each of those two that holds a quick build, the fingerprint that its plugin must report."""
    devices: Devices
    also: Sequence[Devices]
    """More targets, which are run in turn."""
    describe_gpu: Callable[[], str] | None
    """If it is given and a single GPU is found, `cpu` is run too, and `gpu-compile` for the GPU that this describes."""
    keyword: str
    probes: tuple[Probe, ...]
    breaks: Breaks
    """The cases that the jaxlib's patches are meant to break."""
    commit: str | None
    distance: int
    """The commit of XLA that the jaxlib's record names, and how many commits that is after the series' base."""
    tests: tuple[str, ...]
    """The absolute paths of the user's pytest files and folders."""
    root: Path
    """The folder from which the user's tests are named."""
    variables: Mapping[str, str]
    """The workers' environment."""
    timeout: float | None
    """For one case. By default it depends on the target."""
    out: Path | None
    """Where the HLO and the logs go. By default a new folder, which is kept only if something fails."""


def probes_for(manifest: Manifest | None, built: Collection[str], *, has_series: bool) -> tuple[Probe, ...]:
    """List a probe for each patch that is on, or that the jaxlib's record has in `built`. With no manifest, Alpa's.

    `has_series` says that the jaxlib has the patches that are on, whatever its record says.
    """
    if manifest is None:
        names = [name for name in SHIPPED if name in (*ON_BY_DEFAULT, *built)]
        return tuple(Probe(name, name, has_series or name in built) for name in names)
    probes, problems = [], []
    for entry in manifest.patches:
        if not entry.on and entry.name not in built:
            continue
        source, where = entry.probe, f"{manifest.path}:{entry.line}"
        if source and ":" in source:
            file, _, function = source.rpartition(":")
            source = f"{os.path.abspath(manifest.folder / file)}:{function}"
            if not (manifest.folder / file).is_file():
                hint = "Give a path relative to the manifest."
                problems.append(Problem(f"the probe's file {file} does not exist", hint, where))
        elif source and source not in SHIPPED:
            hint = did_you_mean(source, SHIPPED, f"Use FILE.py:FUNCTION, or one of: {', '.join(SHIPPED)}.")
            problems.append(Problem(f"no shipped probe is named '{source}'", hint, where))
        probes.append(Probe(entry.name, source, has_series or entry.name in built))
    BadInput.raise_for(problems)
    return tuple(probes)


def tests_for(manifest: Manifest | None) -> tuple[str, ...]:
    if manifest is None:
        return ()
    hint = "Give a pytest file or folder, relative to the manifest."
    missing = [test for test in manifest.tests if not (manifest.folder / test).exists()]
    BadInput.raise_for([Problem(f"{test}, in 'tests', does not exist", hint, str(manifest.path)) for test in missing])
    return tuple(os.path.abspath(manifest.folder / test) for test in manifest.tests)


def slurm_tasks(wanted: int | None) -> int:
    """Return how many processes to start in the current Slurm allocation."""
    if "SLURM_JOB_ID" not in os.environ:
        raise Unavailable("--slurm needs an allocation", "Run this from an sbatch script, or under salloc.")
    if os.environ.get("SLURM_PROCID", "0") != "0":
        raise BadInput("--slurm starts its own tasks", "Run it once, without srun in front.")
    return int(wanted or os.environ.get("SLURM_NTASKS") or os.environ.get("SLURM_JOB_NUM_NODES", 1))


def check_devices(devices: Devices) -> None:
    """Raise if the suite cannot be started on these devices."""
    if devices.target == "gpu-compile" and (devices.processes > 1 or devices.slurm):
        raise BadInput("gpu-compile runs nothing, so it has no use for more processes", "Give --devices alone.")
    if devices.target == "gpu-compile" and not devices.gpu_config.strip():
        raise BadInput("the GPU's description is empty", "Give --gpu one of XLA's .txtpb files.")
    if devices.count and devices.count % devices.processes:
        message = f"{devices.count} devices cannot be shared equally among {devices.processes} processes"
        raise BadInput(message, "Make --devices a multiple of --processes.")
    if devices.slurm and not shutil.which("srun"):
        raise Unavailable("srun is not on the PATH", "Use --slurm on a Slurm cluster, from sbatch or salloc.")


def default_gpu(backend: str) -> str:
    """Name the GPU that is compiled for unless the user names another."""
    return "mi200" if backend == "rocm" else "h100_sxm"


def gpu_description(gpu: str, xla: Path | None, manifest: Manifest | None, built_from: str | None) -> str:
    """Return XLA's description of `gpu`, which is a file or a name in the checkout `xla`.

    `built_from` is the commit of the compiler under test, if that is known.
    """
    if gpu.endswith(_SUFFIX) or "/" in gpu:
        if not Path(gpu).is_file():
            raise BadInput(f"there is no file at {Path(gpu)}", f"Give --gpu a {_SUFFIX} file from XLA's {_FOLDERS[0]}.")
        return decode(Path(gpu).read_bytes(), "replace")
    folder = xla or sibling(manifest.path if manifest else Path(FILE_NAME), "xla")
    if not folder.is_dir():
        raise Unavailable(f"there is no XLA checkout at {folder} to describe the GPU", _WHERE)
    checkout = identify(folder)
    # Another revision than the compiler's own may describe a GPU with fields that it cannot parse.
    revisions = [built_from, manifest.xla.base if manifest else None, "HEAD"]
    if checkout.prefix:  # XLA is a folder of another repository, which has none of its commits.
        revisions = ["HEAD"]
    for revision in filter(None, revisions):
        if checkout.repo and (commit := checkout.repo.resolve(revision)):
            return _described_in(gpu, checkout.repo.tree(commit, checkout.prefix))
    return _described_in(gpu, FolderTree(checkout.root))


def _described_in(gpu: str, xla: Tree) -> str:
    known = {Path(path).stem: path for folder in _FOLDERS for path in xla.files_under(folder) if path.endswith(_SUFFIX)}
    if not known:
        raise Unavailable(f"the XLA checkout has no descriptions of GPUs in {_FOLDERS[0]}", _WHERE)
    if gpu not in known or not (file := xla.get(known[gpu])):
        hint = did_you_mean(gpu, known, f"It has: {', '.join(sorted(known))}.")
        raise BadInput(f"XLA describes no GPU named '{gpu}'", hint)
    return decode(file.data, "replace")
