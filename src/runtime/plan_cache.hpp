// One kernel's launch plans.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "support/integers.hpp"

namespace tegula::detail {

struct LaunchPlan;

struct PlanCache {
  /// Shapes may never repeat, so it is emptied when it has this many.
  static constexpr std::size_t max_plans = 512;

  std::mutex mutex;
  std::unordered_multimap<u64, std::shared_ptr<const LaunchPlan>> plans;
  std::shared_ptr<const LaunchPlan> last;  // most launches are like the one before
  /// A bit for each Scalar that some trace's launch checks read. Those are part of a plan's key.
  std::uint32_t checked_scalars = 0;
};

}  // namespace tegula::detail
