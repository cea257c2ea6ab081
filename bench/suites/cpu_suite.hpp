// The library's kernels on the `cpu` device, beside peers that get the same threads.
#pragma once

#include <functional>

#include "bench/harness/report.hpp"

namespace bench {

/// Whether to time the kernel of this name.
using Wanted = std::function<bool(const std::string&)>;

/// A case whose peer is missing says why, and gives a row whose peer's rate is NaN.
void cpu_suite(const Wanted& is_wanted, const std::function<void(Row)>& add);

/// The rest of the library, and graphs of small kernels.
void cpu_library_suite(const Wanted& is_wanted, const std::function<void(Row)>& add);

}  // namespace bench
