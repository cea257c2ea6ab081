// Writes what the compiler makes of each kernel to the folder that TEGULA_DUMP_DIR names.
#pragma once

#include "runtime/launch/launch.hpp"

namespace tegula::detail {

/// `target` is the device's own architecture, or empty for a CPU. TEGULA_DUMP_TARGET overrides it.
void dump_if_asked(const PreparedLaunch& launch, const std::string& target);
/// Adds a file that another back end has generated, if a dump is asked for.
void dump_file(const PreparedLaunch& launch, const std::string& suffix, std::string_view contents);

}  // namespace tegula::detail
