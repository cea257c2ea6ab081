// The library's kernels on the `cpu` device, beside peers that get the same threads.
#pragma once

#include <functional>

#include "bench/report.hpp"

namespace bench {

/// A case whose peer is missing says why, and gives a row whose peer's rate is NaN.
void cpu_suite(const std::function<void(Row)>& add);

}  // namespace bench
