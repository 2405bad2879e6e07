"""Finds XLA's description of a GPU, which is all that its compiler needs in place of one."""

from pathlib import Path

from xlapatch.errors import BadInput, Unavailable, did_you_mean
from xlapatch.system.trees import Tree

DEFAULT = "h100_sxm"
WHERE = "Name an XLA checkout with --xla DIR, or one description with --gpu FILE.txtpb."
_SUFFIX = ".txtpb"
_FOLDERS = ("xla/backends/gpu/target_config/specs", "xla/tools/hlo_opt/gpu_specs")
"""Where XLA keeps them, and where it used to."""


def is_file_name(gpu: str) -> bool:
    return gpu.endswith(_SUFFIX) or "/" in gpu


def from_file(file: Path) -> str:
    if not file.is_file():
        raise BadInput(f"there is no file at {file}", f"Give --gpu a {_SUFFIX} file from XLA's {_FOLDERS[0]}.")
    return file.read_text(encoding="utf-8", errors="replace")


def from_tree(gpu: str, xla: Tree) -> str:
    known = {Path(path).stem: path for folder in _FOLDERS for path in xla.files_under(folder) if path.endswith(_SUFFIX)}
    if not known:
        raise Unavailable(f"the XLA checkout has no descriptions of GPUs in {_FOLDERS[0]}", WHERE)
    file = xla.get(known[gpu]) if gpu in known else None
    if not file:
        hint = did_you_mean(gpu, known, f"It has: {', '.join(sorted(known))}.")
        raise BadInput(f"XLA describes no GPU named '{gpu}'", hint)
    return file.data.decode(errors="replace")
