// The host's time for one call from Python, beside a launch of a Triton kernel.
#pragma once

#include "bench/harness/gpu.hpp"
#include "bench/harness/report.hpp"
#include "bench/harness/session.hpp"

namespace bench {

/// Whether the python3 on the PATH has the `tegula` package.
bool has_python_package();
void python_suite(const Gpu& gpu, const std::function<void(Row)>& add);

/// One of the suites in bench/library, where Python calls both Tegula and its peers. `device` is PyTorch's name for it.
void python_library_suite(const std::string& suite, const std::string& device, Session& session,
                          const std::function<void(Row)>& add);

}  // namespace bench
