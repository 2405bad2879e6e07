"""The models. Each is a function from a `Setting` to a `Step`, with sizes that any mesh divides."""

from collections.abc import Callable

from xlapatch.suite.models import conv, mlp, transformer
from xlapatch.suite.sharding.step import Setting, Step

_ALL = ("data", "model", "2d")

MODELS: dict[str, tuple[Callable[[Setting], Step], tuple[str, ...]]] = {
    "mlp": (mlp.mlp, _ALL),
    "transformer": (transformer.transformer, _ALL),
    "remat": (transformer.remat, _ALL),
    "conv": (conv.conv, _ALL),
    "depthwise": (conv.depthwise, _ALL),
    "spatial": (conv.spatial, ("model",)),
    "moe": (transformer.moe, _ALL),
    "embedding_rows": (transformer.rows, _ALL),
    "embedding_columns": (transformer.columns, ("model", "2d")),
    "dropout": (mlp.dropout, _ALL),
    "accumulation": (mlp.accumulation, _ALL),
    "scanned": (mlp.scanned, _ALL),
    "zero2": (mlp.zero2, ("data", "2d")),
    "zero3": (mlp.zero3, ("data", "2d")),
}
"""Each model, and the meshes on which it differs from the others."""
