"""A toy XLA with a PJRT table, and an optimised wheel of it: just enough for a quick build to link and load.

Each case is a file with a function of its own name, which the wheel calls from elsewhere as `toy_NAME()`.
"""

import json
import subprocess
import sys
import zipfile

from world import write

PJRT = """\
#ifndef TOY_PJRT_H
#define TOY_PJRT_H
#include <cstddef>
#include <memory>
struct PJRT_Error;
struct PJRT_Client;
struct PJRT_Client_Create_Args { PJRT_Client* client; };
struct PJRT_Client_PlatformVersion_Args { const char* platform_version; size_t platform_version_size; };
struct PJRT_TopologyDescription_PlatformVersion_Args : PJRT_Client_PlatformVersion_Args {};
struct PJRT_Api {
  char zeros[4096];  // Real JAX reads a version here, and turns the table down.
  PJRT_Error* (*PJRT_Client_Create)(PJRT_Client_Create_Args*);
  PJRT_Error* (*PJRT_Client_PlatformVersion)(PJRT_Client_PlatformVersion_Args*);
  PJRT_Error* (*PJRT_TopologyDescription_PlatformVersion)(PJRT_TopologyDescription_PlatformVersion_Args*);
};
struct XLA_FFI_Error; struct XLA_FFI_Handler; struct XLA_FFI_TypeId; struct XLA_FFI_TypeInfo {};
using XLA_FFI_Handler_Traits = unsigned;
struct Span { const char* text; size_t size; };
enum { XLA_FFI_Error_GetMessage_Args_STRUCT_SIZE, XLA_FFI_Handler_Register_Args_STRUCT_SIZE,
       XLA_FFI_Type_Register_Args_STRUCT_SIZE };
struct XLA_FFI_Error_GetMessage_Args { size_t size; void* more; XLA_FFI_Error* error; const char* message; };
struct XLA_FFI_Handler_Register_Args {
  size_t size; void* more; Span name, platform; XLA_FFI_Handler* stages[4]; XLA_FFI_Handler_Traits traits;
};
struct XLA_FFI_Type_Register_Args { size_t size; void* more; Span name; void* id; const XLA_FFI_TypeInfo* info; };
struct XLA_FFI_Api {
  void (*XLA_FFI_Error_GetMessage)(XLA_FFI_Error_GetMessage_Args*);
  XLA_FFI_Error* (*XLA_FFI_Handler_Register)(XLA_FFI_Handler_Register_Args*);
  XLA_FFI_Error* (*XLA_FFI_Type_Register)(XLA_FFI_Type_Register_Args*);
};
namespace xla {
struct Count { void reset() {} void operator=(int) {} };
struct CpuClientOptions { Count cpu_device_count; bool asynchronous; };
struct CustomCallTargetRegistry {
  static CustomCallTargetRegistry* Global() { return nullptr; }
  void Register(const char*, void*, const char*) {}
};
}
template <typename T> int& Calls() { static int calls = 1; return calls; }
template int& Calls<int>();  // So the plugin's glue has a copy of this variable too.
namespace absl {
template <typename T> struct StatusOr { T value() { return {}; } };
}
#endif
"""
RUNTIME = """\
#include <cstdio>
#include <cstdlib>
#include "xla/toy_pjrt.h"
__attribute__((visibility("hidden"), used)) int Secret() { return 1; }
const char* llvm_version = "LLVM version 99.0.0git";
namespace pjrt::gpu_plugin {
__attribute__((visibility("hidden"), used)) const PJRT_Api* GetGpuPjrtApi() { static PJRT_Api api; return &api; }
}
namespace xla {
struct PjRtClient {};
absl::StatusOr<std::unique_ptr<PjRtClient>> GetXlaPjrtCpuClient(CpuClientOptions) { return {}; }
}
namespace xla::ffi {
const XLA_FFI_Api* GetXlaFfiApi() {
  static XLA_FFI_Api api = {nullptr, [](XLA_FFI_Handler_Register_Args* args) -> XLA_FFI_Error* {
    if (std::getenv("TOY_TELLS")) std::printf("handler %s\\n", args->name.text);
    return nullptr;
  }, [](XLA_FFI_Type_Register_Args*) -> XLA_FFI_Error* { return nullptr; }};
  return &api;
}
}
"""
LLVM = {
    "llvm/ADT/StringRef.h": 'namespace llvm { struct StringRef { const char* p; StringRef() : p("") {} }; }\n',
    "llvm/IR/Layout.h": "#pragma once\nnamespace llvm { struct Layout { int a; int Size() const { return a; } }; }\n",
}
_LAYOUT = '#include "llvm/IR/Layout.h"\n'
_REGISTRY = '#include "xla/registry.h"\n'
_BACKEND = (
    _LAYOUT + "struct NAMEBackend {\n  NAMEBackend();\n  virtual int Run();\n  int size;\n};\n"
    "NAMEBackend::NAMEBackend() {\n  size = llvm::Layout{0}.Size()%s;\n}\n"
    "int NAMEBackend::Run() {\n  return 1;\n}\n"
)
CASES = {
    "plain": "int plain() { return 1; }\n",
    "helper": "static int Help() { return 1; }\nint helper() { return Help(); }\n",
    "inlined": "int Public() { return 1; }\nint inlined() { return Public(); }\n",
    "constant": "constexpr double kFactor = 1.5;\nint constant() { volatile double one = 1; return one * kFactor; }\n",
    "macro": "#define ANSWER \\\n  1\nint macro() { return ANSWER; }\n",
    "text": "int text() { const char* volatile digits = \"1\"; return *digits - '0'; }\n",
    "virtuals": "struct Pass { virtual int Run(); };\nint Pass::Run() { return 1; }\n"
    "int virtuals() { Pass pass; Pass* unknown = &pass; return unknown->Run(); }\n",
    "state": "static int count;\nvoid Bump() { ++count; }\nint state() { return count + 0; }\n",
    "caught": "int caught() { try { throw 7; } catch (int) { return 1; } }\n",
    "set_up": '#include <cstdlib>\nstatic int value = std::atoi("1");\nint set_up() { return value; }\n',
    "computed": "int Double(int);\nstatic int two = Double(1);\nint computed() { return two - 1; }\n",
    "counted": "int Count(int);\nstatic int one = Count(1);\nint counted() { return one + 0; }\n",
    "passed_on": "int PassOn(int);\nstatic int one = PassOn(1);\nint passed_on() { return one + 0; }\n",
    "beside_registration": _REGISTRY + "static bool done = Register([] { return 100; });\n"
    "int beside_registration() { return 1; }\n",
    "registered": _REGISTRY + "static int Made() { return 10; }\nstatic bool done = Register(Made);\n"
    "int registered() { return Total(); }\n",
    "lines": _LAYOUT + "int lines() {\n  int a = 1;\n  a += 0;\n  return a;\n}\n\n"
    "int Below() { return __LINE__ + llvm::Layout{}.Size(); }\n",
    "string_ref": '#include "llvm/ADT/StringRef.h"\nint string_ref() { return llvm::StringRef().p[0] + 1; }\n',
    "llvm_value": _LAYOUT + "int llvm_value() { return llvm::Layout{1}.Size(); }\n",
    "llvm_variable": _LAYOUT + "int llvm_variable() {\n  llvm::Layout layout;\n  return 1;\n}\n",
    "llvm_member": _LAYOUT + "struct Holder { llvm::Layout layout; int last; int Last(); };\n"
    "int Holder::Last() { return last; }\nint llvm_member() { Holder it; it.last = 1; return it.Last(); }\n",
    "constructor": _BACKEND.replace("NAME", "Quiet") % "",
    "calling_constructor": _BACKEND.replace("NAME", "Calling") % " + Run()",
    "beside_macro": "int WithCuda() {\n#if TOY_CUDA\n  return 8;\n#endif\n  return 0;\n}\n\n"
    "int beside_macro() {\n  return 1;\n}\n",
    "under_macro": "int under_macro() {\n  int answer = 0;\n#if TOY_CUDA\n  ++answer;\n#endif\n  return answer;\n}\n",
    "far_caller": _LAYOUT
    + "int Far(int n) __attribute__((noinline));\nint Far(int n) {\n  if (n < 0) return -n;\n  return n;\n}\n"
    "int far_caller() { volatile int one = 1; return Far(one) + llvm::Layout{0}.Size(); }\n",
    "near_caller": _LAYOUT + "int Near(int n) {\n  if (n < 0) return -n;\n  return n;\n}\n"
    "int near_caller() { volatile int one = 1; return Near(one) + llvm::Layout{0}.Size(); }\n",
    "macro_on": "int WithCuda();\nint macro_on() {\n  int answer = 0;\n"
    "#if TOY_CUDA\n  answer += WithCuda() / 8;\n#endif\n"
    "  return answer;\n}\n",
    "macro_off": "int WithRocm();\nint macro_off() {\n  int answer = 1;\n"
    "#if TOY_ROCM\n  answer += WithRocm();\n#endif\n"
    "  return answer;\n}\n",
    "inline_state": '#include "xla/toy_pjrt.h"\nint inline_state() { return Calls<int>() + 0; }\n',
    "hidden": '__attribute__((visibility("hidden"))) int Hidden() { return 1; }\nint hidden() { return Hidden(); }\n',
    "calls_hidden": "int calls_hidden() { return 1; }\n",
    "calls_absent": "int calls_absent() { return 1; }\n",
    "uncalled": "int Uncalled() { return 5; }\nint uncalled() { return 1; }\n",
    "foreign": "int foreign() { return 1; }\n",
    "maker": '#include "xla/box.h"\nBox* MakeBox() { return new Box; }\nint maker() { return Inline(); }\n',
    "reader": '#include "xla/wrapper.h"\nint reader() { return MakeBox()->value; }\n',
}
_CALLS = {
    "state": 'void Bump();\nint state();\nextern "C" int toy_state() { Bump(); return state(); }\n',
    "constructor": "struct QuietBackend { QuietBackend(); virtual int Run(); int size; };\n"
    'extern "C" int toy_constructor() { return (new QuietBackend)->Run(); }\n',
    "calling_constructor": "",
}


def path_of(case):
    return f"xla/service/{case}.cc"


GPU, SHARED = "xla/service/gpu/emitter.cc", "xla/service/gpu/shared.cc"
_PJRT_HEADERS = ("ffi/api/c_api.h", "pjrt/plugin/xla_cpu/cpu_client_options.h", "service/custom_call_target_registry.h")
VERSIONS = "xla/pjrt/c/pjrt_c_api.h"


def versions(pjrt=9999, ffi=9999):
    """The header that says which JAX the toy can serve. By default, that is any."""
    macros = {"PJRT_API_MAJOR": 0, "PJRT_API_MINOR": pjrt, "XLA_FFI_API_MAJOR": 0, "XLA_FFI_API_MINOR": ffi}
    return {VERSIONS: "".join(f"#define {name} {value}\n" for name, value in macros.items())}


COMPILED = {
    **{path_of(case): text for case, text in CASES.items()},
    GPU: "int emitter() { return 1; }\n",
    SHARED: '#include "xla/service/gpu/shared.h"\nint shared() { return 1; }\n',
    "xla/service/cpu/compiler.cc": '#include "xla/service/gpu/shared.h"\nint Compile() { return shared(); }\n',
    "xla/registry.cc": _REGISTRY + "static int total;\nbool Register(int (*make)()) { return total += make(); }\n"
    "int Total() { return total; }\nint Double(int n) { return 2 * n; }\n"
    "__attribute__((noinline)) int Count(int n) { static int count; return count += n; }\n"
    "int PassOn(int n) { return Count(n); }\n",
}
FILES = {
    **COMPILED,
    **{f"xla/{path}": '#include "xla/toy_pjrt.h"\n' for path in _PJRT_HEADERS},
    **versions(),
    "xla/toy_pjrt.h": PJRT,
    "xla/registry.h": "bool Register(int (*make)());\nint Total();\n",
    "xla/box.h": "struct Box {\n  int value = 1;\n};\nBox* MakeBox();\ninline int Inline() { return 1; }\n",
    "xla/wrapper.h": '#include "xla/box.h"\n',
    "xla/service/gpu/shared.h": "int shared();\n",
    "xla/service/gpu/kernel.cu.cc": '#include "xla/launch.h"\n',
    "xla/launch.h": "int launch;\n",
    "xla/service/box_test.cc": '#include "xla/box.h"\n#include "gtest/gtest.h"\n',
    "xla/tools/not_in_wheel.cc": '#include "xla/box.h"\nint Tool() { return 1; }\n',
    "xla/python/client.cc": "int Client() { return 1; }\n",
    "xla/xla.proto": "message Options {}\n",
    "xla/rules.bzl": "WARNINGS = []\n",
    "xla/service/BUILD": 'FLAGS = ["-O2"]\n\ncc_library(\n    name = "service",\n    copts = FLAGS,\n'
    '    local_defines = ["TOY_CUDA=1", "TOY_ROCM=1"],\n    deps = [],\n)\n',
    "third_party/llvm/workspace.bzl": 'COMMIT = "a"\n',
    "README.md": "A toy.\n",
    "xla/CMakeLists.txt": "project(toy)\n",
}
_NAMES = [*CASES, "emitter", "shared"]
_CALL = 'int NAME();\nextern "C" int toy_NAME() { return NAME(); }\n'
_DRIVER = "".join(_CALLS.get(name, _CALL.replace("NAME", name)) for name in _NAMES)


def make_wheel(folder, compiler):
    """Returns the `tensorflow` folder of an installed wheel. Its objects stay beside it, for `link`."""
    write(folder / "source", {**FILES, **LLVM, "runtime.cc": RUNTIME, "driver.cc": _DRIVER})
    write(folder / "tensorflow/include", {path: text for path, text in FILES.items() if path.endswith(".h")})
    sources = [*COMPILED, "runtime.cc", "driver.cc"]
    options = ["-std=c++17", "-O2", "-fPIC", "-DTOY_CUDA=1", "-I.", "-w", "-c"]
    subprocess.run([compiler, *options, *sources], cwd=folder / "source", check=True)
    link(folder, folder / "tensorflow", compiler)
    return folder / "tensorflow"


def link(folder, root, compiler, *options):
    library = root / "libtensorflow_cc.so.2"
    objects = sorted((folder / "source").glob("*.o"))
    subprocess.run([compiler, "-shared", f"-Wl,-soname,{library.name}", *options, *objects, "-o", library], check=True)


_ASK = """
import ctypes, json, pathlib, sys
from xlapatch_quick.plugin import Plugin
folder = pathlib.Path("xlapatch_quick").absolute()
Plugin(folder, json.loads((folder / "plugin.json").read_text()), sys.argv[1])
wheel = ctypes.CDLL("libtensorflow_cc.so.2")
print(json.dumps({name: getattr(wheel, f"toy_{name}")() for name in sys.argv[2:]}))
"""


def answers(report, wheel, folder, *cases, plugin="patched"):
    """What each case gives when the wheel calls it, with the plugin of the build in `report` loaded."""
    with zipfile.ZipFile(f"{report['folder']}/{report['wheels'][0]['file']}") as archive:
        archive.extractall(folder)
    (folder / "xlapatch_quick/lib").unlink(missing_ok=True)
    (folder / "xlapatch_quick/lib").symlink_to(wheel)
    done = subprocess.run([sys.executable, "-c", _ASK, plugin, *cases], cwd=folder, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)
