// The same kernels through our own generator and through NVIDIA's Tile IR, each tuned.
#pragma once

#include "bench/harness/gpu.hpp"
#include "bench/harness/report.hpp"

namespace bench {

/// Whether there is an assembler, or a bundle that may stand in for one.
bool can_run_tile_ir();
void tileir_suite(const Gpu& gpu, const std::function<void(Row)>& add);

}  // namespace bench
