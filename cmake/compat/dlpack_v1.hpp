// Upstream's dlpack.h, for the library, the Python module and the tests.
//
// Debian 12 ships version 0.6, so this adds what Tegula needs of version 1.0. Fetching a newer header there would end
// offline builds.
#pragma once

#include <dlpack/dlpack.h>

#include <bit>
#include <cstdint>

#ifndef DLPACK_MAJOR_VERSION
struct DLPackVersion {
  std::uint32_t major;
  std::uint32_t minor;
};

struct DLManagedTensorVersioned {
  DLPackVersion version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned* self);
  std::uint64_t flags;
  DLTensor dl_tensor;
};

#define DLPACK_FLAG_BITMASK_READ_ONLY 1UL
#define DLPACK_FLAG_BITMASK_IS_COPIED 2UL
#endif

namespace tegula::detail {

/// A DLDevice with a plain integer for its type. Another library may send a type that is newer than the header, and
/// that would be out of the enum's range.
struct DLPackDevice {
  std::int32_t type;
  std::int32_t id;

  static DLPackDevice of(const DLTensor& tensor) { return std::bit_cast<DLPackDevice>(tensor.device); }
  bool is_host() const { return type == kDLCPU || type == kDLCUDAHost; }
  bool is_gpu() const { return type == kDLCUDA || type == kDLCUDAManaged; }
};

}  // namespace tegula::detail
