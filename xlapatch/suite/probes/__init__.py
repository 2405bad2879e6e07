"""Probes tell whether a jaxlib behaves as stock XLA does, or as a patch makes it.

A probe is a function from a `Target` to one of `stock(...)`, `patched(...)` and `cannot_tell(...)`. This module
imports no JAX, so that the names of the shipped probes can be checked anywhere.
"""

from dataclasses import dataclass
from enum import StrEnum

SHIPPED = {
    "disable-dot-merger": "dots:merger",
    "disable-windowed-dot": "dots:windowed",
    "replicate-rng": "rng:replicated",
    "allow-shared-fusions": "fusions:shared",
    "seed-rng-at-run-time": "rng:seeded",
    "partition-all-reduce": "collectives:tiled_all_reduce",
    "barrier-to-bitcast": "barriers:bitcast",
    "gather-on-leading-dimension": "collectives:leading_gather",
}
"""Each is named for its patch, and lives at `module:function` in this package."""
ON_BY_DEFAULT = ("disable-dot-merger", "disable-windowed-dot", "replicate-rng", "allow-shared-fusions")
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
