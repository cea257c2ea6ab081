// The suites that time kernels as users write them.
#pragma once

#include "bench/harness/gpu.hpp"
#include "bench/harness/report.hpp"
#include "bench/harness/session.hpp"

namespace bench {

/// Each kernel beside its Triton twin, both at their best tile size.
void general_suite(const Gpu& gpu, Session& session, const std::function<void(Row)>& add);
/// The slowest spelling of each computation beside the fastest.
void spellings_suite(const Gpu& gpu, Session& session, const std::function<void(Row)>& add);
/// For each kernel of `general`, at its middle tile size and on small tensors: from its first call to its result.
std::vector<double> seconds_for_first_calls(const Gpu& gpu);

}  // namespace bench
