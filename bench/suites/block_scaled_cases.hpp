// NVFP4 matvecs beside the library's bf16 matvec, on the same numbers.
#pragma once

#include "bench/harness/gpu.hpp"
#include "bench/harness/report.hpp"

namespace bench {

void add_block_scaled_cases(const Gpu& gpu, const std::function<void(Row)>& add);

}  // namespace bench
