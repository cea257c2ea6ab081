// The instructions that a launch runs.
#pragma once

#include <string>
#include <tegula/launch.hpp>

#include "backends/cuda/target.hpp"

namespace bench {

/// The bytes of the cubin's code sections, without the names and line tables that differ between any two kernels.
std::string machine_code(const tegula::Launch& launch, tegula::detail::cuda::Target target);

}  // namespace bench
