#include "runtime/device/profiler_range.hpp"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>

namespace tegula::detail {

[[gnu::hot]] ProfilerRange::ProfilerRange(const std::string& name) {
  // NVTX starts itself at the first call, in a way that ThreadSanitizer cannot follow.
  [[maybe_unused]] static const bool is_started = (nvtxInitialize(nullptr), true);
  nvtxRangePushA(name.c_str());
}
[[gnu::hot]] ProfilerRange::~ProfilerRange() { nvtxRangePop(); }
bool ProfilerRange::is_built_in() { return true; }

}  // namespace tegula::detail
#else
namespace tegula::detail {

ProfilerRange::ProfilerRange(const std::string&) {}
ProfilerRange::~ProfilerRange() = default;  // NOLINT(performance-trivially-destructible)
bool ProfilerRange::is_built_in() { return false; }

}  // namespace tegula::detail
#endif
