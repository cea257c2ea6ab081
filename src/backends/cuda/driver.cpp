#include "backends/cuda/driver.hpp"

#include <pthread.h>

#include <array>

#include "support/integers.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula::detail::cuda {
namespace {

/// Those that need the driver to have started. `if_there` gets the ones that only later drivers have.
template <class Each, class IfThere>
void for_each_function(Driver& driver, Each each, IfThere if_there) {
  each(driver.device_get, "cuDeviceGet");
  each(driver.device_get_name, "cuDeviceGetName");
  each(driver.device_get_attribute, "cuDeviceGetAttribute");
  each(driver.primary_context_retain, "cuDevicePrimaryCtxRetain");
  each(driver.primary_context_release, "cuDevicePrimaryCtxRelease_v2");
  each(driver.primary_context_state, "cuDevicePrimaryCtxGetState");
  each(driver.context_current, "cuCtxGetCurrent");
  each(driver.context_push, "cuCtxPushCurrent_v2");
  each(driver.context_pop, "cuCtxPopCurrent_v2");
  each(driver.context_device, "cuCtxGetDevice");
  each(driver.context_id, "cuCtxGetId");
  each(driver.context_synchronize, "cuCtxSynchronize");
  each(driver.stream_create, "cuStreamCreate");
  each(driver.stream_destroy, "cuStreamDestroy_v2");
  each(driver.stream_context, "cuStreamGetCtx");
  each(driver.stream_query, "cuStreamQuery");
  each(driver.stream_synchronize, "cuStreamSynchronize");
  each(driver.stream_wait, "cuStreamWaitEvent");
  each(driver.stream_is_capturing, "cuStreamIsCapturing");
  each(driver.swap_capture_mode, "cuThreadExchangeStreamCaptureMode");
  each(driver.capture_begin, "cuStreamBeginCapture_v2");
  if_there(driver.capture_into, "cuStreamBeginCaptureToGraph");
  each(driver.capture_end, "cuStreamEndCapture");
  each(driver.capture_info, "cuStreamGetCaptureInfo_v2");
  each(driver.event_create, "cuEventCreate");
  each(driver.event_record, "cuEventRecord");
  each(driver.event_query, "cuEventQuery");
  each(driver.event_synchronize, "cuEventSynchronize");
  each(driver.event_milliseconds, "cuEventElapsedTime");
  each(driver.event_destroy, "cuEventDestroy_v2");
  each(driver.memory_get_info, "cuMemGetInfo_v2");
  each(driver.memory_allocate, "cuMemAlloc_v2");
  each(driver.memory_free, "cuMemFree_v2");
  each(driver.memory_range, "cuMemGetAddressRange_v2");
  each(driver.pinned_allocate, "cuMemHostAlloc");
  each(driver.pinned_free, "cuMemFreeHost");
  each(driver.memory_set, "cuMemsetD8Async");
  each(driver.memory_set_16, "cuMemsetD16Async");
  each(driver.memory_set_32, "cuMemsetD32Async");
  each(driver.copy, "cuMemcpyAsync");
  each(driver.graph_create, "cuGraphCreate");
  each(driver.graph_destroy, "cuGraphDestroy");
  each(driver.graph_add_kernel, "cuGraphAddKernelNode_v2");
  each(driver.graph_add_empty, "cuGraphAddEmptyNode");
  each(driver.graph_add_child, "cuGraphAddChildGraphNode");
  if_there(driver.graph_add_edges, "cuGraphAddDependencies_v2");
  each(driver.graph_instantiate, "cuGraphInstantiateWithFlags");
  each(driver.graph_update_kernel, "cuGraphExecKernelNodeSetParams_v2");
  each(driver.graph_launch, "cuGraphLaunch");
  each(driver.graph_exec_destroy, "cuGraphExecDestroy");
  each(driver.user_object_create, "cuUserObjectCreate");
  each(driver.graph_retain_user_object, "cuGraphRetainUserObject");
  each(driver.module_load, "cuModuleLoadDataEx");
  each(driver.module_unload, "cuModuleUnload");
  if_there(driver.entry_parameter, "cuFuncGetParamInfo");
  each(driver.module_get_entry, "cuModuleGetFunction");
  each(driver.entry_get_attribute, "cuFuncGetAttribute");
  each(driver.entry_set_attribute, "cuFuncSetAttribute");
  each(driver.resident_blocks, "cuOccupancyMaxActiveBlocksPerMultiprocessor");
  each(driver.launch, "cuLaunchKernelEx");
  each(driver.tensor_map_encode, "cuTensorMapEncodeTiled");
}

/// The driver's state does not survive a fork, so a child's calls never reach it. This costs the parent nothing.
void disconnect(Driver& driver) {
  const auto refuse = [](auto& function, const char*) {
    if (function != nullptr) function = [](auto...) { return error_forked; };
  };
  for_each_function(driver, refuse, refuse);
  driver.is_disconnected = true;
}

Driver load_driver(const SharedLibrary& library) {
  Driver driver{};
  Result (*get_version)(int*) = nullptr;
  Result (*initialise)(unsigned) = nullptr;
  Result (*get_count)(int*) = nullptr;
  library.load(get_version, "cuDriverGetVersion");
  library.load(initialise, "cuInit");
  library.load(get_count, "cuDeviceGetCount");
  library.load(driver.get_error_name, "cuGetErrorName");
  library.load(driver.get_error_string, "cuGetErrorString");
  driver.check(get_version(&driver.version), "ask the NVIDIA driver for its version");
  if (driver.version < 12000)
    fail("the NVIDIA driver is for CUDA {}; upgrade it to one for CUDA 12 or later", driver.version_name());
  if (const Result started = initialise(0); started != error_no_device) {
    driver.check(started, "start the NVIDIA driver");
    driver.check(get_count(&driver.device_count), "count the GPUs");
  }
  for_each_function(
      driver, [&](auto& function, const char* name) { library.load(function, name); },
      [&](auto& function, const char* name) { library.load_if_there(function, name); });
  return driver;
}

constexpr std::string_view instead_of_fork =
    "fork before anything uses CUDA, or start a new process instead, as multiprocessing's \"spawn\" method does";

std::string advice_on(Result result) {
  // Another library may have started the driver in the parent.
  if (result == error_not_initialised)
    return text("; a process made by fork cannot use its parent's CUDA, so {}", instead_of_fork);
  // cuda.h says of each of these that the process must be relaunched.
  constexpr std::array sticky{226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
  if (contains(sticky, result)) return "; the GPU's context is lost, and its tensors with it, so restart the process";
  return result == error_out_of_memory ? "; free some tensors, or stop other programs that use this GPU" : "";
}

struct Attempt {
  Attempt() {
    const auto library = SharedLibrary::open("libcuda.so.1", reason);
    is_installed = library.has_value();
    try {
      if (!library) fail("no NVIDIA driver was found ({}); install one for CUDA 12 or later", reason);
      driver = load_driver(*library);
    } catch (const Error& error) {
      reason = error.what();
    }
  }

  std::optional<Driver> driver;
  std::string reason;
  bool is_installed = false;
};

const Attempt& attempt() {
  static auto* const outcome = new Attempt;  // never destroyed, so that a global tensor can still free itself
  [[maybe_unused]] static const int watches_forks = pthread_atfork(nullptr, nullptr, [] {
    if (outcome->driver) disconnect(*outcome->driver);
  });
  return *outcome;
}

}  // namespace

const Driver* Driver::find() {
  const std::optional<Driver>& driver = attempt().driver;
  return driver ? &*driver : nullptr;
}

const std::string& Driver::why_absent() { return attempt().reason; }

bool Driver::is_installed() { return attempt().is_installed; }

std::string Driver::version_name() const { return text("{}.{}", version / 1000, version % 1000 / 10); }

void Driver::check(Result result, std::string_view doing) const {
  if (result == success) return;
  if (result == error_forked) {
    fail("cannot {}: this process was made by fork after its parent had started CUDA, which a child cannot use; {}",
         doing, instead_of_fork);
  }
  const char* name = nullptr;
  const char* meaning = nullptr;
  get_error_name(result, &name);
  get_error_string(result, &meaning);
  fail("cannot {}: {} ({}){}", doing, meaning != nullptr ? meaning : "unknown error",
       name != nullptr ? name : std::to_string(result), advice_on(result));
}

}  // namespace tegula::detail::cuda
