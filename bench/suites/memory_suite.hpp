// The library's kernels that are bound by memory, each checked and then timed beside a device copy.
#pragma once

#include "bench/harness/gpu.hpp"
#include "bench/harness/report.hpp"

namespace bench {

void memory_suite(const Gpu& gpu, const std::function<void(Row)>& add);
/// More kernels and shapes.
void library_suite(const Gpu& gpu, const std::function<void(Row)>& add);

}  // namespace bench
