// The fast way through a launch's checks. What follows from shapes, strides and settings is cached as a plan, and only
// what depends on addresses and numbers is checked each time.
#pragma once

#include "runtime/launch/launch.hpp"
#include "runtime/scheduling/range_map.hpp"

namespace tegula::detail {

struct LaunchPlan {
  PreparedLaunch prepared;  // without arguments and numbers
  std::vector<i64> key;
  std::uint32_t scalars_in_key = 0;
  bool is_kept = false;
  LaunchSettings settings;
  struct Operand {
    int parameter;
    i64 bytes;  // from the first element to past the last
    bool writes;
  };
  std::vector<Operand> tensors;
  /// Whatever the back end has built for it.
  mutable std::atomic<void*> code{nullptr};
};

/// A launch that has passed every check, with its Variables read. It points into the Launch that it came from.
struct BoundLaunch {
  std::shared_ptr<const LaunchPlan> plan;
  std::span<const Argument> arguments;
  std::array<ir::Bits, ir::max_parameters> numbers;
  std::array<Claim, ir::max_parameters> claim_slots;

  /// Throws as `prepare` does.
  explicit BoundLaunch(const Launch& launch);

  /// One for each of the plan's tensors.
  std::span<const Claim> claims() const { return {claim_slots.data(), plan->tensors.size()}; }
  const PreparedLaunch& prepared() const { return plan->prepared; }
  /// With arguments and numbers.
  PreparedLaunch in_full() const;
  bool has_stale_variables() const;
};

}  // namespace tegula::detail
