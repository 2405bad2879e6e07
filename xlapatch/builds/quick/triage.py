"""Sorts the changed files, from their source alone: those to compile, those to leave out, and those to refuse.

A file is left out only if no program could run it on this build. A kind of file that is not known here is refused.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from xlapatch.bazel.files import BUILD_FILES
from xlapatch.builds.quick.includes import CODE_FOLDERS, IncludeGraph, is_test
from xlapatch.builds.quick.settings import BazelMacros, Conditional, changed_flags
from xlapatch.builds.toolchain import units
from xlapatch.diffs.lines import line_edits, lines_of
from xlapatch.diffs.scopes import scope_of
from xlapatch.system.trees import Change, FileChange, Tree

_GPU = re.compile(r"(^|[/_])(gpu|cuda|nccl|nvshmem|triton)[/_.]")
_OTHER_DEVICE = re.compile(r"(^|[/_])(rocm|rccl|amdgpu|sycl|intel_gpu|tpu)[/_.]")
_IN_JAXLIB = ("xla/python/", "xla/pjrt/c_api_client/", "xla/pjrt/distributed/", "xla/ffi/api/")
_LLVM_VARIABLE = re.compile(rb"^ +((?:mlir|llvm)::(?!StringRef)[\w:]+) \w+ ?[=;({]", re.MULTILINE)
_NOT_BUILT = re.compile(
    r"^(docs|build_tools|\.github|\.kokoro)/|\.(md|rst|png|jpg|svg|py|pyi|sh|ya?ml|hlo)$"
    r"|(^|/)(LICENSE|AUTHORS|\.gitignore|\.clang-\w+)$"
)


@dataclass(frozen=True)
class Triage:
    sources: dict[str, list[str]] = field(default_factory=dict)
    """Each file to compile, and the changed files that call for it: itself, or headers that it includes."""
    conditionals: dict[str, list[Conditional]] = field(default_factory=dict)
    """For each source, the places where Bazel's macros decide what it holds."""
    left_out: dict[str, str] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    unlikely: dict[str, str] = field(default_factory=dict)
    """Sources that compiling will all but surely refuse. A patch that may be left out is not worth that time.

    All three give the reason for each changed file, as the end of a sentence about it.
    """


def triage(change: Change, patched: Tree, backend: str, most_includers: int) -> Triage:
    graph, macros, result = IncludeGraph(patched), BazelMacros(patched), Triage()
    for file in change:
        path = file.new_path
        if why := _needless(path, backend, graph) or _not_code(file):
            result.left_out[path] = why
        elif why := _refusal(file) or next(_edits_under_macros(file, macros), None):
            result.refused[path] = why
        elif path.endswith(units.SOURCES):
            result.sources.setdefault(path, []).append(path)
            if held := next(_llvm_objects(file), None):
                result.unlikely[path] = f"is edited in a function that holds a {held}, whose layout depends on LLVM"
        else:
            includers = [it for it in graph.includers(path) if not _needless(it, backend, graph)]
            _add_includers(result, path, [it for it in includers if not it.startswith(_IN_JAXLIB)])
    _keep_to_budget(result, {file.new_path for file in change}, most_includers)
    for source in result.sources:
        result.conditionals[source] = list(macros.conditionals(it.data if (it := patched.get(source)) else b""))
    return result


def _needless(path: str, backend: str, graph: IncludeGraph) -> str | None:
    """Why no program can reach `path` on this backend."""
    if not path.startswith(tuple(f"{folder}/" for folder in CODE_FOLDERS)):
        return None
    if is_test(path) and not graph.serves_cpu(path):
        return "is a test"
    if _OTHER_DEVICE.search(path) and not path.endswith(units.HEADERS) and not graph.serves_cpu(path):
        return "is for a device that the wheel does not support"
    if backend == "cpu" and (_GPU.search(path) or _OTHER_DEVICE.search(path)) and not graph.serves_cpu(path):
        return "is only for GPUs"
    return None


def _not_code(file: FileChange) -> str | None:
    """Why `file` has no part in what is compiled."""
    path = file.new_path
    if file.old and file.new and file.old.data == file.new.data:
        return "changes only its mode"
    if not path.startswith(tuple(f"{folder}/" for folder in CODE_FOLDERS)) and path.startswith("third_party/"):
        return None
    if posixpath.basename(path) in BUILD_FILES:
        same_flags = not (file.old and file.new and changed_flags(file.old.data, file.new.data))
        return "only tells Bazel what to compile" if same_flags else None
    # A new file of data has no effect until one that is refused here embeds it.
    return "is not compiled" if _NOT_BUILT.search(path) or not (file.old or units.is_code(path)) else None


def _refusal(file: FileChange) -> str | None:
    path = file.new_path
    if path.startswith("third_party/") and not path.startswith(units.TSL):
        return "changes one of XLA's dependencies, and the wheel's copy of that cannot be replaced"
    if posixpath.basename(path) in BUILD_FILES and file.old and file.new:
        return f"changes {changed_flags(file.old.data, file.new.data)}, and the wheel was compiled without that"
    if path.endswith(units.GENERATORS):
        return "is the source of generated code, which only a full build makes"
    if path.endswith(units.DEVICE_CODE):
        return "is CUDA code, and the wheel's kernels cannot be replaced"
    if not path.endswith((*units.SOURCES, *units.HEADERS)):
        return "is not C++, so what it does to a build cannot be followed"
    if path.startswith(_IN_JAXLIB):
        return "is compiled into jaxlib itself, which stays stock"
    if not file.new and path.endswith(units.SOURCES):
        return "is deleted or moved, and the wheel still runs its code"
    return None


def _edits_under_macros(file: FileChange, macros: BazelMacros) -> Iterator[str]:
    old, new = (it.data if it else b"" for it in (file.old, file.new))
    edits = line_edits(old, new)
    for text, spans in ((old, [edit[:2] for edit in edits]), (new, [edit[2:] for edit in edits])):
        for conditional in macros.conditionals(text):
            if any(start <= conditional.end and end > conditional.start for start, end in spans):
                yield f"is edited under `#if {conditional.macro}`, and the wheel does not say whether that was set"


def _llvm_objects(file: FileChange) -> Iterator[str]:
    """The classes of MLIR's or LLVM's that an edited function has a variable of."""
    if file.old and file.new:
        for edit in line_edits(file.old.data, file.new.data):
            if scope := scope_of(file.old.data, edit):
                body = b"".join(lines_of(file.old.data)[scope.start : scope.end])
                yield from map(bytes.decode, _LLVM_VARIABLE.findall(body))


def _add_includers(result: Triage, header: str, includers: list[str]) -> None:
    if kernel := next((path for path in includers if path.endswith(units.DEVICE_CODE)), None):
        result.refused[header] = f"is included by {kernel}, and the wheel's CUDA code cannot be replaced"
    elif not includers:
        result.left_out[header] = "is included by no file that is built"
    else:
        for includer in includers:
            result.sources.setdefault(includer, []).append(header)


def _keep_to_budget(result: Triage, changed: set[str], most: int) -> None:
    """Refuse the headers that reach the most files, until the others fit."""
    includers: Mapping[str, list[str]] = {it: causes for it, causes in result.sources.items() if it not in changed}
    while (total := sum(any(it not in result.refused for it in causes) for causes in includers.values())) > most:
        reach = [header for causes in includers.values() for header in causes if header not in result.refused]
        header = max(sorted(set(reach)), key=reach.count)
        result.refused[header] = (
            f"is included by {reach.count(header):,} other files, so {total:,} would be compiled again,"
            f" and --max-includers is {most}"
        )
