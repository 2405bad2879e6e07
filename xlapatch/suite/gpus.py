"""Finds XLA's description of a GPU, which is all that its compiler needs in place of one."""

from pathlib import Path

from xlapatch.checkout.open import identify
from xlapatch.errors import BadInput, Unavailable, did_you_mean
from xlapatch.manifest.schema import FILE_NAME, Manifest, sibling
from xlapatch.system.folder import FolderTree
from xlapatch.system.text import decode
from xlapatch.system.trees import Tree

_DEFAULTS = {"rocm": "mi200"}
_DEFAULT = "h100_sxm"
_WHERE = "Name an XLA checkout with --xla DIR, or one description with --gpu FILE.txtpb."
_SUFFIX = ".txtpb"
_FOLDERS = ("xla/backends/gpu/target_config/specs", "xla/tools/hlo_opt/gpu_specs")
"""Where XLA keeps them, and where it used to."""


def default_for(backend: str) -> str:
    """Name the GPU that is compiled for unless the user names another."""
    return _DEFAULTS.get(backend, _DEFAULT)


def description(gpu: str, xla: Path | None, manifest: Manifest | None, built_from: str | None = None) -> str:
    """Return the text that describes `gpu`, which is a file or a name in the checkout `xla`.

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
            return _from_tree(gpu, checkout.repo.tree(commit, checkout.prefix))
    return _from_tree(gpu, FolderTree(checkout.root))


def _from_tree(gpu: str, xla: Tree) -> str:
    known = {Path(path).stem: path for folder in _FOLDERS for path in xla.files_under(folder) if path.endswith(_SUFFIX)}
    if not known:
        raise Unavailable(f"the XLA checkout has no descriptions of GPUs in {_FOLDERS[0]}", _WHERE)
    if gpu not in known or not (file := xla.get(known[gpu])):
        hint = did_you_mean(gpu, known, f"It has: {', '.join(sorted(known))}.")
        raise BadInput(f"XLA describes no GPU named '{gpu}'", hint)
    return decode(file.data, "replace")
