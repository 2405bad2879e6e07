"""Finds XLA's description of a GPU, which is all that its compiler needs in place of one."""

from pathlib import Path

from xlapatch.errors import BadInput, Unavailable, did_you_mean

DEFAULT = "h100_sxm"
_SUFFIX = ".txtpb"
_FOLDERS = ("xla/backends/gpu/target_config/specs", "xla/tools/hlo_opt/gpu_specs")
"""Where XLA keeps them, and where it used to."""


def is_file_name(gpu: str) -> bool:
    return gpu.endswith(_SUFFIX) or "/" in gpu


def read_config(file: Path) -> str:
    if not file.is_file():
        raise BadInput(f"there is no file at {file}", f"Give --gpu a {_SUFFIX} file from XLA's {_FOLDERS[0]}.")
    return file.read_text(encoding="utf-8", errors="replace")


def find_config(gpu: str, checkout: Path) -> Path:
    known = {file.stem: file for folder in _FOLDERS for file in sorted((checkout / folder).glob(f"*{_SUFFIX}"))}
    if not known:
        hint = f"Name an XLA work tree with --xla DIR, or one such file with --gpu FILE{_SUFFIX}."
        raise Unavailable(f"there are no descriptions of GPUs in {checkout / _FOLDERS[0]}", hint)
    if gpu not in known:
        raise BadInput(f"XLA describes no GPU named '{gpu}'", did_you_mean(gpu, known, f"It has: {', '.join(known)}."))
    return known[gpu]
