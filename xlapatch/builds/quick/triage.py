"""Sorts the changed files, from their source alone: those to compile, those to leave out, and those to refuse.

A file is left out only if no program could run it on this build. A kind of file that is not known here is refused.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from xlapatch.builds.quick.bazel_macros import BazelMacros, Conditional, changed_flags
from xlapatch.builds.quick.reach import CODE_FOLDERS, Reach, is_test
from xlapatch.builds.toolchain.views import TSL
from xlapatch.diffs.lines import line_edits
from xlapatch.source.languages import DEVICE_CODE, GENERATORS, HEADERS, SOURCES, Language, is_build_file
from xlapatch.source.outline import scope_of, text_of
from xlapatch.system.trees import Change, FileChange, Tree

GPU = re.compile(r"(^|[/_])(gpu|cuda|nccl|nvshmem|triton)[/_.]")
_OTHER_DEVICE = re.compile(r"(^|[/_])(rocm|rccl|amdgpu|sycl|intel_gpu|tpu)[/_.]")
_MAKES_OPTIONS = ("xla/debug_options_flags.", "xla/debug_options_parsers.", "xla/parse_flags_from_env.")
"""jaxlib reads XLA_FLAGS with its own copy of these, and hands the plugin the finished options."""
IN_JAXLIB = (
    *_MAKES_OPTIONS,
    # JAX's bindings, and its side of the PJRT C API and of the FFI.
    *("xla/python/", "xla/tsl/python/", "xla/service/spmd/shardy/integrations/", "xla/ffi/api/"),
    *("xla/pjrt/c_api_client/", "xla/pjrt/pjrt_api.", "xla/hlo/builder/lib/approx_topk_shape."),
    # What joins processes.
    *("xla/pjrt/distributed/", "xla/tsl/distributed_runtime/"),
    # The profiler's session, its server and its tracers of the host.
    *("xla/backends/profiler/cpu/", "xla/backends/profiler/subprocess/", f"{TSL}tsl/profiler/lib/profiler_session."),
    *("xla/tsl/profiler/rpc/", "xla/tsl/profiler/convert/"),
)
"""The wheel has a copy of most of these, but only jaxlib's is ever run."""
_SWITCH = (
    "; to give a patch a switch, read an environment variable, or the entry of"
    " debug_options().xla_backend_extra_options() that XLA_FLAGS=--xla_backend_extra_options=xla_NAME sets"
)
_LLVM_VARIABLE = re.compile(rb"^ +((?:mlir|llvm)::(?!StringRef)[\w:]+) \w+ ?[=;({]", re.MULTILINE)
_NOT_BUILT = re.compile(
    r"^(docs|build_tools|\.github|\.kokoro)/|\.(md|rst|png|jpg|svg|py|pyi|sh|ya?ml|hlo)$"
    r"|(^|/)(LICENSE|AUTHORS|CMakeLists\.txt|\.gitignore|\.clang-\w+)$"
)


@dataclass(frozen=True)
class Triage:
    sources: dict[str, list[str]] = field(default_factory=dict)
    """Each file to compile, and the changed files that call for it: itself, or headers that it includes."""
    conditionals: dict[str, list[Conditional]] = field(default_factory=dict)
    """For each source, the places where Bazel's macros decide what it holds."""
    macros: dict[str, set[str]] = field(default_factory=dict)
    """For each source, those of Bazel's macros that an edited function tests. The wheel has to show their values."""
    left_out: dict[str, str] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    unlikely: dict[str, str] = field(default_factory=dict)
    """Sources that compiling will all but surely refuse. A patch that may be left out is not worth that time.

    All three give the reason for each changed file, as the end of a sentence about it.
    """
    headers: list[str] = field(default_factory=list)
    """The changed headers whose includers were looked for."""


def triage(change: Change, patched: Tree, backend: str, most_includers: int) -> Triage:
    reach = Reach(patched)
    macros = BazelMacros(patched)
    result = Triage()
    for file in change:
        path = file.new_path
        if why := _needless(path, backend, reach) or _not_code(file):
            result.left_out[path] = why
        elif why := _refusal(file, macros):
            result.refused[path] = why
        elif path.endswith(SOURCES):
            result.sources.setdefault(path, []).append(path)
            result.macros[path] = macros.around_edits(file, whole_functions=True)
            if held := next(_llvm_objects(file), None):
                result.unlikely[path] = f"is edited in a function that holds a {held}, whose layout depends on LLVM"
        else:
            _add_includers(result, file, reach, backend)
    _keep_to_budget(result, {file.new_path for file in change}, most_includers)
    for path in result.sources:
        result.conditionals[path] = list(macros.conditionals(getattr(patched.get(path), "data", b"")))
    return result


def is_xlas_own(path: str) -> bool:
    return path.startswith(tuple(f"{folder}/" for folder in CODE_FOLDERS))


def _needless(path: str, backend: str, reach: Reach) -> str | None:
    """Say why no program can reach `path` on this backend."""
    if is_test(path):
        why = "is a test"
    elif _OTHER_DEVICE.search(path) and not path.endswith(HEADERS):
        why = "is for a device that the wheel does not support"
    elif backend == "cpu" and (GPU.search(path) or _OTHER_DEVICE.search(path)):
        why = "is only for GPUs"
    else:
        return None
    if not is_xlas_own(path) or reach.serves_cpu(path):
        return None
    return why


def _not_code(file: FileChange) -> str | None:
    """Say why `file` has no part in what is compiled."""
    path = file.new_path
    if file.old and file.new and file.old.data == file.new.data:
        return "changes only its mode"
    if path.startswith("third_party/") and not is_xlas_own(path):
        return None
    if is_build_file(path):
        if changed_flags(file):
            return None
        return "only tells Bazel what to compile"
    # A new file of data has no effect until one that is refused here embeds it.
    is_new_data = not (file.old or Language.of(path).is_like_c or path.endswith(GENERATORS))
    if is_new_data or _NOT_BUILT.search(path):
        return "is not compiled"
    return None


def _refusal(file: FileChange, macros: BazelMacros) -> str | None:
    path = file.new_path
    if path.startswith("third_party/") and not path.startswith(TSL):
        return "changes one of XLA's dependencies, and the wheel's copy of that cannot be replaced"
    if is_build_file(path):
        return f"changes {changed_flags(file)}, and the wheel was compiled without that"
    if path == "xla/xla.proto":
        return f"is the source of generated code, which only a full build makes{_SWITCH}"
    if path.endswith(GENERATORS):
        return "is the source of generated code, which only a full build makes"
    if path.endswith(DEVICE_CODE):
        return "is CUDA code, and the wheel's kernels cannot be replaced"
    if not path.endswith((*SOURCES, *HEADERS)):
        return "is not C++, so what it does to a build cannot be followed"
    if path.startswith(_MAKES_OPTIONS):
        return f"is compiled into jaxlib itself, whose stock copy makes the options{_SWITCH}"
    if path.startswith(IN_JAXLIB):
        return "is compiled into jaxlib itself, which stays stock"
    if not file.new and path.endswith(SOURCES):
        return "is deleted or moved, and the wheel still runs its code"
    if not (file.old and path.endswith(SOURCES)) and (tested := macros.around_edits(file, whole_functions=False)):
        return f"is edited under `#if {min(tested)}`, and the wheel does not say whether that was set"
    return None


def _llvm_objects(file: FileChange) -> Iterator[str]:
    """Name the classes of MLIR's or LLVM's that an edited function has a variable of."""
    if file.old and file.new:
        for edit in line_edits(file.old.data, file.new.data):
            if scope := scope_of(file.old.data, edit):
                yield from map(bytes.decode, _LLVM_VARIABLE.findall(text_of(file.old.data, scope)))


def _add_includers(result: Triage, file: FileChange, reach: Reach, backend: str) -> None:
    header = file.new_path
    result.headers.append(header)
    includers = [path for path in reach.affected_by(file) if not _needless(path, backend, reach)]
    includers = [path for path in includers if not path.startswith(IN_JAXLIB)]
    if kernel := next((path for path in includers if path.endswith(DEVICE_CODE)), None):
        result.refused[header] = f"is included by {kernel}, and the wheel's CUDA code cannot be replaced"
    elif not includers:
        result.left_out[header] = "changes no file that is built"
    else:
        for includer in includers:
            result.sources.setdefault(includer, []).append(header)


def _keep_to_budget(result: Triage, changed: set[str], most: int) -> None:
    """Refuse the headers that reach the most files, until the others fit."""
    while True:
        reasons = [set(causes) - set(result.refused) for path, causes in result.sources.items() if path not in changed]
        total = sum(map(bool, reasons))
        if total <= most:
            return
        ((header, count),) = Counter(header for causes in reasons for header in sorted(causes)).most_common(1)
        result.refused[header] = (
            f"reaches {count:,} other files, so {total:,} would be compiled again, and the limit is {most}"
            " (a quick build takes another with --max-includers)"
        )
