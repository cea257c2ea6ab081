// Reverse-mode differentiation of one program. It copies a region's operations, and then goes through them backwards.
#pragma once

#include "passes/gradients/activity.hpp"
#include "passes/gradients/survey.hpp"

namespace tegula::detail::passes::gradients {

/// The gradient of a forward value. That of a narrow float is f32.
struct Adjoint {
  Value value = -1;
  /// Some elements may be zero since nothing uses them. They must stay zero, though a slope there is infinite or NaN.
  bool has_unused = false;
};

class Reverser {
 public:
  Reverser(Sweep& sweep, const Request& request);
  void reverse();

 private:
  /// A region of the backward pass, as it is being written.
  struct Scope {
    Writer write;
    std::map<Value, Adjoint> adjoints{};  // by forward value
  };

  // reverse.cpp
  void refuse_overwrites() const;
  bool may_meet_padding() const;
  bool copy_specially(Writer& write, const Op& op);
  void copy_all(Writer& write, std::span<const Op> ops);
  void reverse_all(Scope& scope, const ir::Region& region);
  bool has_gradient(const Scope& scope, const Op& control) const;
  void reverse_branch(Scope& scope, const Op& branch);
  bool reverse_sum_loop(Scope& scope, const Op& loop);
  void reverse_loop(Scope& scope, const Op& loop);
  void finish_loop(Scope& scope, Scope& body, const Op& loop, Op reversed);
  void reverse_write(Scope& scope, const Op& op);
  void reverse_read(Scope& scope, const Op& op, Adjoint above) const;
  void reverse_rule(Scope& scope, std::span<const Op> ops, Adjoint above);
  /// Adds to the gradient of a forward value, if that varies.
  void send(Scope& scope, Value to, Adjoint adjoint) const;
  bool is_differentiated(const Op& write) const;
  ir::Type adjoint_type(Value value) const;

  // rules.cpp
  void pull_back(Scope& scope, const Op& op, Adjoint above);
  Adjoint of_elementwise(Writer& write, const Op& op, int operand, Adjoint above) const;
  Adjoint scaled(Writer& write, Adjoint above, Value factor, Value origin = -1) const;
  Value of_reshape(Writer& write, const Op& op, Value above);
  Value of_extract(Writer& write, const Op& op, Value above) const;
  Value of_take(Writer& write, const Op& op, Value above) const;
  std::optional<Value> of_linear_take(Writer& write, const Op& op, Value position, Value above) const;
  void pull_back_extreme(Scope& scope, const Op& op, Adjoint above) const;
  Adjoint of_product(Writer& write, const Op& op, Adjoint above) const;
  Adjoint of_mma(Writer& write, const Op& op, int operand, Adjoint above) const;

  Sweep& sweep_;
  const Request& request_;
  const Survey forward_;
  const Activity activity_;
  /// Elements that do not exist then have unused gradients anywhere.
  const bool meets_padding_;
  Copier primal_;
  std::unordered_map<Value, Value> reshaped_from_;
};

}  // namespace tegula::detail::passes::gradients
