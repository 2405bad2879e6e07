"""A toy XLA, just large enough for the pass test driver to compile against, and a wheel built from it."""

import subprocess
import zipfile

from world import write

FOLDER = "xla/hlo/pass/folder.cc"
FILES = {
    "xla/toy.h": """\
#pragma once
#include <memory>
#include <string>
#include "absl/status/status.h"
namespace xla {
struct HloModuleProto { std::string text; };
struct HloModule {
  std::string text;
  std::string ToString() const { return text; }
  HloModuleProto ToProto() const { return {text}; }
};
struct HloModuleConfig {
  void set_num_partitions(int) {}
  void set_use_spmd_partitioning(bool) {}
};
inline absl::StatusOr<std::unique_ptr<HloModule>> ParseAndReturnUnverifiedModule(std::string text, HloModuleConfig) {
  return {{text.rfind("HloModule", 0) ? "expects HloModule" : ""}, std::make_unique<HloModule>(HloModule{text})};
}
struct HloPassInterface {
  virtual ~HloPassInterface() = default;
  virtual absl::StatusOr<bool> Run(HloModule* module) = 0;
};
struct HloVerifier {
  HloVerifier(bool, bool) {}
  absl::StatusOr<bool> Run(HloModule* module) { return {{module->text.empty() ? "no entry" : ""}, false}; }
};
}
""",
    "xla/hlo/parser/hlo_parser.h": '#include "xla/toy.h"\n',
    "xla/hlo/pass/hlo_pass_interface.h": '#include "xla/toy.h"\n',
    "xla/service/hlo_verifier.h": '#include "xla/toy.h"\n',
    "xla/hlo/pass/folder.h": """\
#include "xla/toy.h"
namespace xla {
struct Folder : HloPassInterface {
  absl::StatusOr<bool> Run(HloModule* module) override;
};
int FoldLimit();
}
""",
    FOLDER: """\
#include "xla/hlo/pass/folder.h"

namespace xla {

int FoldLimit() { return 9; }

absl::StatusOr<bool> Folder::Run(HloModule* module) {
  const auto at = module->text.find("1 + 1");
  if (at != std::string::npos) module->text.replace(at, 5, "2");
  return {{""}, true};
}

}
""",
    "xla/hlo/pass/BUILD": """\
COMMON = ["//xla:toy"]

cc_library(
    name = "folder",
    srcs = ["folder.cc"],
    hdrs = ["folder.h"],
    deps = COMMON + if_cuda(["@com_google_absl//absl/status"]),
)
""",
    "xla/BUILD": 'cc_library(name = "toy", hdrs = ["toy.h"])\ncc_library(name = "limits", hdrs = ["limits.h"])\n',
    "xla/limits.h": "constexpr int kLimit = 4;\n",
    "xla/service/user.cc": '#include "xla/limits.h"\n\nint Twice() {\n  return 2 * kLimit;\n}\n',
    "xla/service/gpu.cc": '#include "cuda/runtime.h"\n\nint Launch() {\n  return kStreams;\n}\n',
}
STATUS = """\
#pragma once
#include <string>
namespace absl {
struct Status {
  std::string text;
  bool ok() const { return text.empty(); }
  std::string message() const { return text; }
};
template <typename T> struct StatusOr {
  Status state;
  T value;
  const Status& status() const { return state; }
  T& operator*() { return value; }
  T* operator->() { return &value; }
};
}
"""


def make_wheel(folder, compiler):
    headers = {path: text for path, text in FILES.items() if path.endswith(".h")}
    root = folder / "tensorflow"
    write(root / "include", {**headers, "absl/status/status.h": STATUS})
    write(folder, {"folder.cc": FILES[FOLDER]})
    library = root / "libtensorflow_cc.so.2"
    options = ["-std=c++17", "-shared", "-fPIC", f"-I{root / 'include'}", f"-Wl,-soname,{library.name}"]
    subprocess.run([compiler, *options, folder / "folder.cc", "-o", library], check=True)
    wheel = folder / "toy_flow-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path in root.rglob("*"):
            archive.write(path, path.relative_to(folder))
        archive.writestr("toy_flow-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: toy-flow\nVersion: 1.0\n")
        archive.writestr("toy_flow-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return wheel
