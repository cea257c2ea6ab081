// Finds a back end for each Device.
#include "backends/vulkan/devices.hpp"

#include <cstdio>
#include <limits>
#include <mutex>
#include <tegula/detail/interop.hpp>

#include "backends/bundles/registry.hpp"
#include "backends/check/check_backend.hpp"
#include "backends/cpu/cpu_backend.hpp"
#include "backends/driver/cuda_backend.hpp"
#include "backends/tileir/assembler.hpp"
#include "dlpack_v1.hpp"
#include "runtime/device/host_backend.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula {

using namespace detail;

namespace {

/// Tile IR's cubins need a driver for CUDA 13.
constexpr int first_tile_ir_driver = 13000;

/// Tile IR is preferred where it alone reaches the tcgen05 instructions, or where a program has no NVRTC. Otherwise our
/// generator is: it is faster where both have been measured, and it compiles what a bundle lacks.
bool prefers_tile_ir(const cuda::Gpu& gpu) {
  if (gpu.driver.version < first_tile_ir_driver) return false;
  if (gpu.target.has_tcgen05() && tileir::Assembler::is_present() && tileir::Assembler::get().knows(gpu.target.name()))
    return true;
  return bundles::has_any(Generator::tile_ir, gpu.target) && why_no_compiler(Generator::own, gpu.target) &&
         (gpu.target.has_tcgen05() || !bundles::has_any(Generator::own, gpu.target));
}

}  // namespace

Device Device::check() { return check::backend().device(); }

Device Device::cpu() { return cpu_backend().device(); }

Device Device::cuda(int ordinal) { return cuda::CudaBackend::get(ordinal).device(); }

Device Device::tileir(int ordinal) {
  cuda::CudaBackend& backend = cuda::CudaBackend::get(ordinal);
  if (const cuda::Driver& driver = backend.gpu().driver; driver.version < first_tile_ir_driver) {
    fail(
        "cannot use tileir:{}: the NVIDIA driver is for CUDA {}; upgrade it to one for CUDA 13 or later, or use "
        "cuda",
        ordinal, driver.version_name());
  }
  return backend.device(Generator::tile_ir);
}

Device Device::vulkan(int ordinal) { return vulkan::open_device(ordinal).device(); }

int Device::vulkan_count() { return vulkan::device_count(); }

int Device::cuda_count() {
  const cuda::Driver* driver = cuda::Driver::find();
  return driver != nullptr ? driver->device_count : 0;
}

Device Device::named(std::string_view name) {
  if (name == "check") return check();
  if (name == "cpu") return cpu();
  const std::string_view kind = name.substr(0, name.find(':'));
  const auto ordinal = kind == name ? 0 : parse_count(name.substr(kind.size() + 1));
  if ((kind == "cuda" || kind == "tileir" || kind == "vulkan") && ordinal &&
      *ordinal <= std::numeric_limits<int>::max())
    return (kind == "cuda" ? cuda : kind == "tileir" ? tileir : vulkan)(static_cast<int>(*ordinal));
  fail("{} is not a device; use cuda, cuda:N, tileir, tileir:N, vulkan, vulkan:N, cpu or check", quote(name));
}

Device Device::best() {
  if (const auto chosen = environment("TEGULA_DEVICE")) {
    try {
      return named(*chosen);
    } catch (const Error& error) {
      fail("TEGULA_DEVICE: {}", error.what());
    }
  }
  std::string obstacle = cuda::Driver::is_installed() ? cuda::Driver::why_absent() : "";
  for (int ordinal = 0; ordinal < cuda_count(); ++ordinal) {
    try {
      cuda(ordinal);
    } catch (const Error& error) {
      obstacle = error.what();
      continue;
    }
    return prefers_tile_ir(cuda::CudaBackend::get(ordinal).gpu()) ? tileir(ordinal) : cuda(ordinal);
  }
  // A software driver is far slower than our own code for the CPU.
  for (int ordinal = 0; ordinal < vulkan_count() && !vulkan::is_software(ordinal); ++ordinal) {
    try {
      return vulkan(ordinal);
    } catch (const Error& error) {
      if (obstacle.empty()) obstacle = error.what();
    }
  }
  // Someone who has a GPU would not expect to run at a CPU's speed.
  static std::once_flag warned;
  if (!obstacle.empty()) {
    std::call_once(warned, [&] { std::fprintf(stderr, "tegula: running on the CPU: %s\n", obstacle.c_str()); });
  }
  return cpu();
}

Device interop::device_for(int device_type, int device_id) {
  const DLPackDevice place{device_type, device_id};
  const auto chosen = environment("TEGULA_DEVICE");
  const std::string kind = chosen ? chosen->substr(0, chosen->find(':')) : "";
  if (chosen && kind != "cuda" && kind != "tileir") Device::best();  // refuses a wrong name
  if (place.is_host()) return kind == "check" ? Device::check() : Device::cpu();
  if (!place.is_gpu()) fail("its device has DLPack's type {}, but Tegula takes only the CPU's and CUDA's", place.type);
  const bool is_tile_ir =
      kind == "tileir" || (kind != "cuda" && prefers_tile_ir(cuda::CudaBackend::get(place.id).gpu()));
  return is_tile_ir ? Device::tileir(place.id) : Device::cuda(place.id);
}

Backend& detail::cpu_backend() { return cpu::CpuBackend::get(); }

}  // namespace tegula
