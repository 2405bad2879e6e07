"""Brings up the devices that a job asks for."""

import functools
import importlib.metadata
import os
import re
import sys
from typing import Any

import jax
import jaxlib.version
from jax.experimental import topologies

from xlapatch.errors import BadInput, Unavailable
from xlapatch.suite.job import VIRTUAL_DEVICES, Devices, Job
from xlapatch.suite.results import Environment
from xlapatch.suite.sharding.step import Target

_PLUGIN = re.compile(r"jax[-_](cuda|rocm)\d*[-_](pjrt|plugin)")


def connect(job: Job, rank: int) -> Target:
    if job.plugin and _quick_build().get("fingerprint") != job.plugin:
        found = _quick_build().get("version", "stock code")
        hint = "Run `xlapatch build --quick --install` again."
        raise Unavailable(f"JAX runs on {found}, and not on the quick build {job.plugin}", hint)
    target = _target(job, rank)
    if (joined := len({device.process_index for device in jax.devices()})) < job.devices.processes:
        message = f"only {joined} of the {job.devices.processes} processes joined, so each would be tested alone"
        raise Unavailable(message, "Use one process, or a jaxlib whose devices can work across processes.")
    return target


def _quick_build() -> dict[str, str]:
    """Return what the plugin of a quick build has reported, if JAX runs on one."""
    return dict(getattr(sys.modules.get("xlapatch_quick"), "loaded", {}))


def _target(job: Job, rank: int) -> Target:
    wanted = job.devices
    each = max(1, (wanted.count or VIRTUAL_DEVICES) // wanted.processes)
    jax.config.update("jax_num_cpu_devices", each)
    if wanted.target == "gpu-compile":
        return _described_gpus(wanted.gpu_config, each)
    if wanted.processes > 1:
        _join(job, rank)
    if wanted.target != "cpu":
        try:
            return _real_gpus(wanted)
        except RuntimeError as error:
            if wanted.target == "gpu":
                hint = "Run where there is one, with JAX's GPU plugin. --target cpu,gpu-compile needs no GPU."
                raise Unavailable(f"JAX finds no GPU: {error}", hint) from None
    return Target(tuple(jax.devices("cpu")))


def describe(target: Target) -> Environment:
    kind, plugins = "cpu", {}
    if target.gpu:
        kind = "gpu" if target.runs else "gpu-compile"
        plugins = {
            one.name: one.version for one in importlib.metadata.distributions() if _PLUGIN.fullmatch(one.name or "")
        }
    return Environment(
        python=sys.executable,
        jax=jax.__version__,
        jaxlib=jaxlib.version.__version__,
        plugins=plugins,
        target=kind,
        device_kind=target.devices[0].device_kind,
        devices=len(target.devices),
        processes=jax.process_count(),
        xla_flags=os.environ.get("XLA_FLAGS", ""),
        build=_quick_build().get("version"),
        wheel=_quick_build().get("wheel"),
    )


def _join(job: Job, rank: int) -> None:
    wanted = job.devices
    own = wanted.gpus_of(rank, os.environ)
    if wanted.slurm:
        jax.distributed.initialize(local_device_ids=own, cluster_detection_method="slurm")
        return
    # JAX has no setting for this, and CPU collectives would otherwise listen on the host's public address.
    bindings: Any = sys.modules.get("jaxlib._jax")
    if hasattr(bindings, "make_gloo_tcp_collectives"):
        bindings.make_gloo_tcp_collectives = functools.partial(bindings.make_gloo_tcp_collectives, hostname="127.0.0.1")
    elif wanted.target != "gpu":
        raise Unavailable("this JAX's CPU collectives cannot be kept to loopback", "Drop --processes.")
    jax.distributed.initialize(job.coordinator, wanted.processes, rank, own, coordinator_bind_address=job.coordinator)


def _real_gpus(wanted: Devices) -> Target:
    gpus = jax.devices("gpu")
    if len(gpus) < (wanted.count or 0):
        raise Unavailable(f"JAX finds {len(gpus)} of the {wanted.count} GPUs asked for", "Lower --devices, or drop it.")
    return Target(tuple(gpus[: wanted.count]))


def _described_gpus(config: str, count: int) -> Target:
    platform = "rocm" if re.search(r'platform_name:\s*"ROCM"', config) else "cuda"
    try:
        topology = topologies.get_topology_desc("suite", platform, target_config=config, topology=f"1x1x{count}")
    except (RuntimeError, ValueError) as error:
        if "target_config" in str(error):
            hint = "Take it from the XLA revision that this jaxlib was built from."
            raise BadInput(f"this jaxlib cannot read the GPU's description: {error}", hint) from None
        hint = f"Install JAX's {platform} plugin there. For CUDA, xlapatch's extra `gpu-compile` has it."
        if _quick_build():
            hint = "Run `xlapatch build --quick --backend cuda --install`."
        raise Unavailable(f"{sys.executable} has no GPU compiler: {error}", hint) from None
    return Target(tuple(topology.devices), runs=False)
