// Copies and fills of views with any strides, within one device.
#pragma once

#include <tegula/launch.hpp>

#include "support/integers.hpp"

namespace tegula::detail {

// The views are not empty, and the destination does not overlap itself.
Launch copy_by_kernel(const TensorData& to, const TensorData& from);
Launch fill_by_kernel(const TensorData& to, u64 bits);
/// Both views are in the host's memory.
void copy_on_host(const TensorData& to, const TensorData& from);

}  // namespace tegula::detail
