// Writes what the compiler makes of each kernel to the folder that TEGULA_DUMP_DIR names.
#pragma once

#include "runtime/launch/launch.hpp"

namespace tegula::detail {

/// `target` is the device's own architecture, or empty for a CPU. TEGULA_DUMP_TARGET overrides it.
void dump_if_asked(const PreparedLaunch& launch, const std::string& target);
/// Adds the C++ that the `cpu` device has generated for `target`.
void dump_host_source(const PreparedLaunch& launch, std::string_view target, std::string_view source);

}  // namespace tegula::detail
