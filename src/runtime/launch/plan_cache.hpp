// One kernel's launch plans.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "support/integers.hpp"

namespace tegula::detail {

struct LaunchPlan;

struct PlanCache {
  /// Shapes may never repeat, so it is emptied when it has this many.
  static constexpr std::size_t max_plans = 512;

  /// The first so many are kept for good, so that they can be used with no lock and no count of references.
  static constexpr std::size_t max_kept = 64;

  std::atomic<const LaunchPlan*> last_kept{nullptr};  // most launches are like the one before
  std::mutex mutex;
  std::vector<std::shared_ptr<const LaunchPlan>> kept;
  std::unordered_multimap<u64, std::shared_ptr<const LaunchPlan>> plans;

  /// A bit for each Scalar that some trace's launch checks read. Those are part of a plan's key.
  std::uint32_t checked_scalars = 0;
};

}  // namespace tegula::detail
