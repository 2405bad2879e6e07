// The plugin's own code: it gives JAX the wheel's XLA through the PJRT C API. guest/plugin.py calls these functions.
//
// The wheel has a table of that API only for GPUs. All of it but making a client serves any device, so the CPU's table
// is a copy with that one entry changed.

#include <cstring>
#include <string>

#include "xla/ffi/api/c_api.h"
#include "xla/pjrt/c/pjrt_c_api.h"
#include "xla/pjrt/c/pjrt_c_api_status_utils.h"
#include "xla/pjrt/c/pjrt_c_api_wrapper_impl.h"
#include "xla/pjrt/plugin/xla_cpu/xla_cpu_pjrt_client.h"
#include "xla/service/custom_call_target_registry.h"

namespace xla::ffi {
const XLA_FFI_Api* GetXlaFfiApi();  // Its header takes longer to compile than all the rest.
}

extern "C" const char xlapatch_fingerprint[];  // Written for each build.

namespace {

const PJRT_Api* wheel_api;
PJRT_Api cpu_api, gpu_api;
xla::CpuClientOptions& cpu_options = *new xla::CpuClientOptions;

PJRT_Error* CreateCpuClient(PJRT_Client_Create_Args* args) {
  auto client = xla::GetXlaPjrtCpuClient(cpu_options);
  if (!client.ok()) return pjrt::StatusToPjRtError(client.status());
  args->client = pjrt::CreateWrapperClient(&cpu_api, std::move(*client));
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

}  // namespace

extern "C" {

void xlapatch_start(const PJRT_Api* (*get_wheel_api)()) {
  wheel_api = get_wheel_api();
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
