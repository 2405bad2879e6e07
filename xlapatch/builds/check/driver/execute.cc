// Runs a module on CPU devices. The wheel's own compiler does it, with the linked objects in place of its code.

#include <iostream>
#include <vector>

#include "xla/hlo/builder/xla_computation.h"
#include "xla/pjrt/plugin/xla_cpu/xla_cpu_pjrt_client.h"

absl::Status Execute(xla::HloModuleProto program, int partitions) {
  program.clear_schedule();  // The compiler makes its own, and its early passes break one that is there.
  xla::CpuClientOptions client_options;
  client_options.cpu_device_count = partitions;
  auto client = xla::GetXlaPjrtCpuClient(client_options);
  if (!client.ok()) return client.status();
  xla::CompileOptions options;
  options.executable_build_options.set_num_partitions(partitions);
  options.executable_build_options.set_use_spmd_partitioning(partitions > 1);
  auto executable = (*client)->CompileAndLoad(xla::XlaComputation(program), options);
  if (!executable.ok()) return executable.status();
  std::vector<std::vector<xla::PjRtBuffer*>> no_arguments(partitions);
  auto results = (*executable)->Execute(no_arguments, xla::ExecuteOptions());
  if (!results.ok()) return results.status();
  for (const auto& buffers : *results) {
    std::cout << "\n@@device\n";
    for (const auto& buffer : buffers) {
      auto literal = buffer->ToLiteral().Await();
      if (!literal.ok()) return literal.status();
      std::cout << (*literal)->ToStringOneline() << std::endl;
    }
  }
  return absl::OkStatus();
}
