// Runs one pass on one HLO module, and prints what came of it: `driver MODULE PARTITIONS [execute]`.
// Each section of the output starts with a line of `@@` and its name.

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <memory>
#include <sstream>
#include <string>

#include "xla/hlo/parser/hlo_parser.h"
#include "xla/hlo/pass/hlo_pass_interface.h"
#include "xla/service/hlo_verifier.h"

// Written from the pass test. For stock XLA it gives no pass, if that is new.
std::unique_ptr<xla::HloPassInterface> MakePass();
// In execute.cc, which is linked only when it is needed, since it takes MLIR's and LLVM's headers.
__attribute__((weak)) absl::Status Execute(xla::HloModuleProto program, int partitions);

namespace {

bool Failed(const char* section, const absl::Status& status) {
  if (!status.ok()) std::cout << "\n@@" << section << "\n" << status.message() << std::endl;
  return !status.ok();
}

void Run(const std::string& text, int partitions, bool execute) {
  xla::HloModuleConfig config;
  config.set_num_partitions(partitions);
  config.set_use_spmd_partitioning(partitions > 1);
  auto module = xla::ParseAndReturnUnverifiedModule(text, config);
  if (Failed("unreadable", module.status())) return;
  const xla::HloModuleProto before = (*module)->ToProto();
  const auto pass = MakePass();
  if (pass && Failed("error", pass->Run(module->get()).status())) return;
  std::cout << "\n@@module\n" << (*module)->ToString() << std::flush;
  xla::HloVerifier verifier(/*layout_sensitive=*/false, /*allow_mixed_precision=*/true);
  if (Failed("invalid", verifier.Run(module->get()).status())) return;
  // The compiler insists on partitioning a module itself, so it gets the one from before.
  if (execute) Failed("unexecuted", Execute(partitions > 1 ? before : (*module)->ToProto(), partitions));
}

}  // namespace

int main(int argc, char** argv) {
  std::stringstream text;
  text << std::ifstream(argv[1]).rdbuf();
  Run(text.str(), std::stoi(argv[2]), argc > 3);
  std::cout << "\n@@end" << std::endl;
  std::_Exit(0);  // An object that is linked twice would have its statics destroyed twice.
}
