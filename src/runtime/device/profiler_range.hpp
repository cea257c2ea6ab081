// An NVTX range, for profilers. With none attached, it costs a few nanoseconds.
#pragma once

#include <string>

namespace tegula::detail {

class ProfilerRange {
 public:
  explicit ProfilerRange(const std::string& name);
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange();

  /// False if the library was built without NVTX's header.
  static bool is_built_in();
};

}  // namespace tegula::detail
