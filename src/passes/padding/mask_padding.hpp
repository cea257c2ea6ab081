// Keeps a padding that the kernel did not state out of its results. Elements past an edge, and all that is computed
// from them, do not exist: reductions, scans, matmuls, accumulations and atomics leave them out.
#pragma once

#include "passes/intervals.hpp"

namespace tegula::detail::passes {

class PaddingMasks {
 public:
  /// The function is optimised, and its checks are not yet placed.
  explicit PaddingMasks(ir::Function function);
  PaddingMasks(const PaddingMasks&) = delete;
  PaddingMasks& operator=(const PaddingMasks&) = delete;

  const ir::Function& unmasked() const { return function_; }
  /// The function with every mask that some launch may need, if there are any.
  const std::optional<ir::Function>& masked() const { return masked_; }

  struct Need {
    bool is_needed = false;
    std::uint32_t scalars = 0;  // a bit for each Scalar whose value decided that
  };
  /// Whether this launch needs those masks. Throws an Error if it needs one that cannot be made.
  Need need_of(LaunchSizes launch) const;

 private:
  ir::Function function_;
  ir::Uses uses_;
  std::optional<ir::Function> masked_;
  std::vector<const ir::Op*> beyond_repair_;
  std::uint32_t scalars_in_masks_ = 0;
};

}  // namespace tegula::detail::passes
