// Decides where each check is made: nowhere, at launch, or in the kernel.
#pragma once

#include "passes/intervals.hpp"

namespace tegula::detail::passes {

/// Sets each check's place. Throws an Error for a check that every program reaches and that always fails.
void place_checks(ir::Function& function);

/// The checks placed at launch, ready to be tried on one launch's sizes. It points into the function.
class LaunchChecks {
 public:
  explicit LaunchChecks(const ir::Function& function);

  /// For each of the function's checks, whether the kernel must make it. A check that these sizes leave in doubt
  /// goes back into the kernel, since its access may never be reached: so no correct launch is refused.
  std::vector<bool> remaining(const LaunchSizes& sizes) const;

 private:
  const ir::Function& function_;
  std::vector<const ir::Op*> steps_;
};

}  // namespace tegula::detail::passes
