// The cost of launching, against the driver's own API running the very same code.
#pragma once

#include "bench/harness/gpu.hpp"
#include "bench/harness/report.hpp"

namespace bench {

void launch_suite(const Gpu& gpu, const std::function<void(Row)>& add);

/// What dependent launch gains on a graph of matvecs.
Row time_dependent_launch(const Gpu& gpu, int width, bool is_librarys);

}  // namespace bench
