// The derivatives of the element-wise operations, and the marks with which a kernel steers its backward pass.
#pragma once

#include "ir/op_writer.hpp"

namespace tegula::detail::ir {

/// `factor` times the partial derivative of an element-wise `op` by one of its operands. That operand and the result
/// are floats, and `factor` has their shape. Nothing is returned if the operation has no rule.
std::optional<Value> times_partial(OpWriter& write, const Op& op, int operand, Value factor);
/// That derivative by itself, for a smooth function that is not linear in the operand. It is f32 for a narrow float.
std::optional<Value> partial_of(OpWriter& write, const Op& op, int operand);

/// Only a trace that is made for differentiation has these.
struct GradientMark final : Extension {
  enum class Kind : std::uint8_t {
    // On a cast that gives its first operand unchanged.
    stop,      // no gradient goes there; it goes to a second operand, if there is one
    argument,  // of a function with a rule
    // On an extended operation, whose operands are a Rule's.
    rule,
  };
  GradientMark(Kind own_kind, int own_number) : kind(own_kind), number(own_number) {}

  Kind kind;
  int number;  // unlike any other's, so that no two are merged

  std::string describe() const override { return "mark " + std::to_string(number); }
  bool has_effect() const override { return kind == Kind::rule; }
};

Op marked(const Function& function, GradientMark::Kind kind, std::vector<Value> operands, SourceLocation where);
bool is_marked(const Op& op, GradientMark::Kind kind);

/// The rule's own operations stand between the one that defines `seed` and the one that defines `result`.
struct Rule {
  explicit Rule(const Op& op);

  Value computed;  // by the function
  Value result;    // the same, as the rest of the kernel sees it
  Value seed;      // stands for the gradient of `result`
  std::span<const Value> arguments, gradients;
  std::span<const Value> masked_gradients;  // the last operands: the same, with zeros where elements do not exist
};

}  // namespace tegula::detail::ir
