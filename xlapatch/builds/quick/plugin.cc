// The plugin's own code: it gives JAX the wheel's XLA through the PJRT C API. guest/plugin.py calls these functions.
//
// The wheel has a table of that API only for GPUs. All of it but making a client serves any device, so the CPU's table
// is a copy with that one entry changed.
//
// The headers that declare the few functions below reach MLIR and LLVM, which change weekly and which the wheel has only
// in part. So those functions are declared here, and a wheel that lacks one fails to load with that function's name.

#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <memory>
#include <string>

// The client's options hold only pointers to these classes, so their headers are kept out by their guards.
#define XLA_BACKENDS_CPU_COLLECTIVES_CPU_COLLECTIVES_H_
#define XLA_PJRT_PLUGIN_XLA_CPU_CPU_TOPOLOGY_DESCRIPTION_H_
#define XLA_SERVICE_HLO_MODULE_CONFIG_H_
namespace xla {
class CpuTopologyDescription;
class HloModuleConfig;
namespace cpu {
class CpuCollectives;
}
}  // namespace xla

#include "xla/ffi/api/c_api.h"
#include "xla/pjrt/c/pjrt_c_api.h"
#include "xla/pjrt/plugin/xla_cpu/cpu_client_options.h"
#include "xla/service/custom_call_target_registry.h"

namespace xla {
class PjRtClient {  // This file only passes one on.
 public:
  virtual ~PjRtClient();
};
absl::StatusOr<std::unique_ptr<PjRtClient>> GetXlaPjrtCpuClient(CpuClientOptions);
namespace ffi {
const XLA_FFI_Api* GetXlaFfiApi();
}
}  // namespace xla

namespace pjrt {  // A wheel has one of these two, and the loader leaves the other null.
__attribute__((weak)) PJRT_Client* CreateWrapperClient(const PJRT_Api*, std::unique_ptr<xla::PjRtClient>);
__attribute__((weak)) PJRT_Client* CreateWrapperClient(std::unique_ptr<xla::PjRtClient>);
namespace cpu_plugin {  // For a wheel that has no table, XLA's own is compiled and linked in.
__attribute__((weak)) const PJRT_Api* GetCpuPjrtApi();
}
}  // namespace pjrt

extern "C" const char xlapatch_fingerprint[];  // Written for each build.

namespace {

const PJRT_Api* wheel_api;
PJRT_Api cpu_api, gpu_api;
xla::CpuClientOptions& cpu_options = *new xla::CpuClientOptions;

PJRT_Error* CreateCpuClient(PJRT_Client_Create_Args* args) {
  auto client = xla::GetXlaPjrtCpuClient(cpu_options).value();  // If there is none, this ends the program with why.
  PJRT_Client* (*wrap)(const PJRT_Api*, std::unique_ptr<xla::PjRtClient>) = pjrt::CreateWrapperClient;
  args->client = wrap ? wrap(&cpu_api, std::move(client)) : pjrt::CreateWrapperClient(std::move(client));
  return nullptr;
}

// JAX puts a platform's version in the key of its compilation cache, so this also keeps builds apart there.
template <typename Args>
PJRT_Error* AddFingerprint(PJRT_Error* error, Args* args) {
  if (error) return error;
  thread_local std::string version;  // JAX copies it at once.
  version.assign(args->platform_version, args->platform_version_size).append(" xlapatch ").append(xlapatch_fingerprint);
  args->platform_version = version.data();
  args->platform_version_size = version.size();
  return nullptr;
}

// XLA renamed this entry of its table in the summer of 2026. Only the overload whose name exists is compiled.
template <typename Api>
auto MessageReader(const Api* api) -> decltype(api->XLA_FFI_Error_GetMessage) {
  return api->XLA_FFI_Error_GetMessage;
}
template <typename Api>
auto MessageReader(const Api* api) -> decltype(api->XLA_FFI_Error_GetDetails) {
  return api->XLA_FFI_Error_GetDetails;
}

template <typename Args>
const char* ReadMessage(void (*read)(Args*), XLA_FFI_Error* error) {
  Args args = {sizeof(Args), nullptr, error};
  read(&args);
  return args.message;
}

const char* MessageOf(XLA_FFI_Error* error) {
  return error ? ReadMessage(MessageReader(xla::ffi::GetXlaFfiApi()), error) : nullptr;
}

struct sigaction earlier_actions[NSIG];

// Has addr2line print the file and line of each frame that lies in replaced code, and then lets the crash go on.
void ReportCrash(int signal) {
  constexpr int kMost = 64, kOptions = 4;
  static void* frames[kMost];
  static char offsets[kMost][20];
  Dl_info plugin, frame;
  dladdr(xlapatch_fingerprint, &plugin);
  const char* words[kOptions + kMost + 1] = {"addr2line", "-sip", "-e", plugin.dli_fname};
  int found = 0;
  for (int i = 2, count = backtrace(frames, kMost); i < count; ++i) {  // The first two are this handler's.
    if (!dladdr(frames[i], &frame) || frame.dli_fbase != plugin.dli_fbase) continue;
    // A caller's address is that of the instruction after its call, which may be of the next line.
    size_t offset = static_cast<char*>(frames[i]) - static_cast<char*>(plugin.dli_fbase) - (i > 2);
    std::snprintf(offsets[found], sizeof offsets[found], "%zx", offset);
    words[kOptions + found] = offsets[found];
    ++found;
  }
  if (found) {
    dprintf(STDERR_FILENO, "xlapatch: %s in replaced code, the innermost call first:\n", strsignal(signal));
    posix_spawn_file_actions_t to_errors;
    posix_spawn_file_actions_init(&to_errors);
    posix_spawn_file_actions_adddup2(&to_errors, STDERR_FILENO, STDOUT_FILENO);
    pid_t child;
    if (!posix_spawnp(&child, words[0], &to_errors, nullptr, const_cast<char**>(words), environ)) waitpid(child, 0, 0);
  }
  sigaction(signal, &earlier_actions[signal], nullptr);
  raise(signal);
}

}  // namespace

extern "C" {

void xlapatch_start(const PJRT_Api* (*get_wheel_api)()) {
  struct sigaction report = {};
  report.sa_handler = ReportCrash;
  for (int signal : {SIGSEGV, SIGABRT, SIGBUS, SIGFPE, SIGILL}) sigaction(signal, &report, &earlier_actions[signal]);
  wheel_api = get_wheel_api ? get_wheel_api() : pjrt::cpu_plugin::GetCpuPjrtApi();
  gpu_api = *wheel_api;
  gpu_api.PJRT_Client_PlatformVersion = [](PJRT_Client_PlatformVersion_Args* args) {
    return AddFingerprint(wheel_api->PJRT_Client_PlatformVersion(args), args);
  };
  gpu_api.PJRT_TopologyDescription_PlatformVersion = [](PJRT_TopologyDescription_PlatformVersion_Args* args) {
    return AddFingerprint(wheel_api->PJRT_TopologyDescription_PlatformVersion(args), args);
  };
  cpu_api = gpu_api;
  cpu_api.PJRT_Client_Create = CreateCpuClient;
}

const PJRT_Api* xlapatch_api(bool for_gpu) { return for_gpu ? &gpu_api : &cpu_api; }

// A count below 1 leaves it to XLA's flag.
void xlapatch_set_cpu_options(int devices, bool asynchronous) {
  cpu_options.cpu_device_count.reset();
  if (devices > 0) cpu_options.cpu_device_count = devices;
  cpu_options.asynchronous = asynchronous;
}

// `stages` are the four handlers of a bundle. This and the next return an error's message, or null.
const char* xlapatch_register_handler(const char* name, XLA_FFI_Handler** stages, XLA_FFI_Handler_Traits traits) {
  XLA_FFI_Handler_Register_Args args = {XLA_FFI_Handler_Register_Args_STRUCT_SIZE, nullptr, {name, std::strlen(name)},
                                        {"Host", 4}, {stages[0], stages[1], stages[2], stages[3]}, traits};
  return MessageOf(xla::ffi::GetXlaFfiApi()->XLA_FFI_Handler_Register(&args));
}

const char* xlapatch_register_type(const char* name, XLA_FFI_TypeId* id, const XLA_FFI_TypeInfo* info) {
  static const XLA_FFI_TypeInfo no_info = {};
  XLA_FFI_Type_Register_Args args = {XLA_FFI_Type_Register_Args_STRUCT_SIZE, nullptr, {name, std::strlen(name)}, id,
                                     info ? info : &no_info};
  return MessageOf(xla::ffi::GetXlaFfiApi()->XLA_FFI_Type_Register(&args));
}

void xlapatch_register_untyped(const char* name, void* function) {
  xla::CustomCallTargetRegistry::Global()->Register(name, function, "Host");
}
}
