// Differentiates an element-wise function in forward mode, from a tape of the operations that it traced.
#include <set>

#include "ir/derivatives.hpp"
#include "ir/op_table.hpp"
#include "support/text.hpp"
#include "trace/builder.hpp"

namespace tegula::detail::trace {
namespace {

class Tangents {
 public:
  Tangents(ir::Function& function, Value x, SourceLocation where) : write(function, where) {
    const auto [dtype, shape] = write.type(x);
    tangents_[x] = write.constant(dtype, ir::float_bits(dtype, 1), shape);
  }

  ir::OpWriter write;

  std::optional<Value> of(Value value) const {
    const auto found = tangents_.find(value);
    return found != tangents_.end() ? std::optional(found->second) : std::nullopt;
  }

  void follow(const ir::Op& op) {
    if (ir::is_control(op.code) || !op.regions.empty())
      fail_at(op.where,
              "derivative: the function has a loop, a branch or a reduction of its own; choose with tg::where");
    if (op.results.empty()) return;
    const DType dtype = write.type(op.result()).dtype;
    const bool varies = std::ranges::any_of(op.operands, [&](Value value) { return tangents_.contains(value); });
    const bool reads_bits = std::ranges::any_of(op.operands, [&](Value value) { return bits_.contains(value); });
    if (varies && !ir::is_elementwise(op.code)) {
      fail_at(op.where, "derivative: the function must be element-wise, but its argument reaches a {}",
              ir::info(op.code).name);
    }
    if (!ir::is_float(dtype)) {
      if (dtype != DType::boolean && (reads_bits || (varies && op.code == OpCode::bitcast))) bits_.insert(op.result());
      return;
    }
    if (reads_bits) {
      fail_at(op.where,
              "derivative: the function makes a float from its argument's bits, as bitcast, copysign and trunc do; use "
              "arithmetic and tg::where");
    }
    write.where = op.where;
    std::optional<Value> total;
    for (int operand = 0; operand < count_of(op.operands); ++operand) {
      const std::optional<Value> tangent = of(op.operands[operand]);
      if (!tangent) continue;
      const std::optional<Value> term = ir::times_partial(write, op, operand, *tangent);
      if (!term) fail_at(op.where, "derivative: {} has no derivative", ir::info(op.code).name);
      total = total ? write.apply(OpCode::add, {*total, *term}) : term;
    }
    if (total) tangents_[op.result()] = *total;
  }

 private:
  std::unordered_map<Value, Value> tangents_;
  std::set<Value> bits_;  // integers that hold some bits of a float that has a tangent
};

}  // namespace

std::array<Variable, 2> differentiate(Variable x, const std::function<Variable(Variable)>& function,
                                      SourceLocation where) {
  const Builder build("derivative", where);
  const Value given = build.read(x);
  // A new value, so that the function's own captures of x count as constants.
  const Value argument = build.tracer().append(build.op(OpCode::reshape, {given}), build.type(given));
  Value result = -1;
  const std::vector<ir::Op> tape =
      build.tracer().record_tape([&] { result = build.read(function(build.declare(argument))); });
  const auto [dtype, shape] = build.type(result);
  if (shape != build.type(given).shape)
    build.refuse(text("the function must keep the shape {}, but returns {}", build.type(given).shape, shape));

  Tangents tangents(build.tracer().function(), argument, where);
  for (const ir::Op& op : tape) tangents.follow(op);
  const std::optional<Value> tangent = tangents.of(result);
  const Value slope = tangent ? tangents.write.cast(*tangent, dtype) : tangents.write.constant(dtype, 0, shape);
  for (ir::Op& op : tangents.write.ops) build.tracer().append(std::move(op));
  return {build.declare(result), build.declare(slope)};
}

}  // namespace tegula::detail::trace
