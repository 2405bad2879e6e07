"""Probes tell whether a jaxlib behaves as stock XLA does, or as a patch makes it.

A probe is a function from a `Target` to one of `stock(...)`, `patched(...)` and `cannot_tell(...)`. This module
imports no JAX, so that the names of the shipped probes can be checked anywhere.
"""

from dataclasses import dataclass
from enum import StrEnum

SHIPPED = {
    "disable-dot-merger": "dot_merger",
    "disable-windowed-dot": "windowed_dot",
    "replicate-rng": "replicated_rng",
    "allow-shared-fusions": "shared_fusions",
    "seed-rng-at-run-time": "seeded_rng",
    "partition-all-reduce": "tiled_all_reduce",
    "barrier-to-bitcast": "barrier_bitcast",
    "gather-on-leading-dimension": "leading_gather",
}
"""Each is named for its patch, and is this function of `worker/patches.py`."""
ON_BY_DEFAULT = ("disable-dot-merger", "disable-windowed-dot")
"""Those whose patches Alpa's series has on. They run when there is no manifest."""


class Shows(StrEnum):
    STOCK = "stock"
    PATCHED = "patched"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Observation:
    shows: Shows
    evidence: str


def stock(evidence: str) -> Observation:
    return Observation(Shows.STOCK, evidence)


def patched(evidence: str) -> Observation:
    return Observation(Shows.PATCHED, evidence)


def cannot_tell(why: str) -> Observation:
    return Observation(Shows.UNKNOWN, why)
