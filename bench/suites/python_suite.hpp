// The host's time for one call from Python, beside a launch of a Triton kernel.
#pragma once

#include "bench/harness/gpu.hpp"
#include "bench/harness/report.hpp"

namespace bench {

/// Whether the python3 on the PATH has the `tegula` package.
bool has_python_package();
void python_suite(const Gpu& gpu, const std::function<void(Row)>& add);

}  // namespace bench
