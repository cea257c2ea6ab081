// Decides where each check is made: nowhere, at launch, or in the kernel.
#pragma once

#include <functional>

#include "passes/intervals.hpp"

namespace tegula::detail::passes {

/// Places each check that is not yet settled. Throws an Error for one that every program reaches and that always fails,
/// and for a precondition that a launch could not evaluate.
void place_checks(ir::Function& function);

/// A function's open checks, ready to be tried on one launch's sizes. It points into the function.
class LaunchChecks {
 public:
  explicit LaunchChecks(const ir::Function& function);

  /// For each of the function's checks, whether these sizes leave it in doubt. The kernel must then make it, since its
  /// access may never be reached: so no correct launch is refused. A precondition in doubt has failed.
  std::vector<bool> remaining(const LaunchSizes& sizes) const;

  /// Shows each open check to `judge`, with the intervals that hold where it stands.
  void follow(Intervals& intervals, const std::function<void(const ir::Op&)>& judge) const;

 private:
  struct Step {
    enum class Kind : std::uint8_t { visit, enter, leave } kind;
    const ir::Op* op;
    int region;
  };

  const ir::Function& function_;
  std::vector<Step> steps_;
};

}  // namespace tegula::detail::passes
