// Activity analysis: which values vary with the inputs whose gradients are wanted.
#pragma once

#include "ir/ir.hpp"

namespace tegula::detail::passes::gradients {

/// An integer varies only if it holds bits of a float that does. A comparison, a cast to an integer, a rounding to a
/// whole number and an index have no slope, so their results do not.
class Activity {
 public:
  /// `inputs` has a bit for each of those parameters.
  Activity(const ir::Function& function, std::uint32_t inputs);

  bool varies(ir::Value value) const { return values_[value] != 0; }
  /// By some other way than through an argument of a function with a rule.
  bool varies_directly(ir::Value value) const { return (values_[value] & direct) != 0; }

 private:
  using Ways = std::uint8_t;
  static constexpr Ways direct = 1, through_rule = 2;

  void visit(const ir::Region& region);
  void visit_control(const ir::Op& op);
  Ways of_operation(const ir::Op& op) const;
  void widen(Ways& ways, Ways more);

  const ir::Function& function_;
  std::vector<Ways> values_, tensors_;
  int changes_ = 0;
};

}  // namespace tegula::detail::passes::gradients
