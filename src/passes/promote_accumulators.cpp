#include "passes/promote_accumulators.hpp"

#include "ir/op_writer.hpp"

namespace tegula::detail::passes {
namespace {

using namespace ir;

constexpr i64 max_terms = 128;

bool needs_promotion(const Function& function, const Uses& uses, const Op& op) {
  if (op.code != OpCode::mma || op.is_approximate) return false;
  const Type& a = function.type(op.operands[0]);
  return is_8_bit_float(a.dtype) && (a.shape[-1] > max_terms || uses.constant(op.operands[2]) != 0);
}

/// Part `index` of a factor that is cut along K, which `k_axis` counts from the end.
Value slice_of(OpWriter& write, Value factor, int k_axis, i64 depth, i64 index) {
  Type part = write.type(factor);
  if (std::exchange(part.shape[k_axis], depth) == depth) return factor;
  Op extract = write.op(OpCode::extract, {factor});
  for (int axis = -part.shape.rank(); axis < 0; ++axis)
    extract.operands.push_back(write.constant(DType::i64, axis == k_axis ? index : 0));
  return write.append(std::move(extract), part);
}

Value promoted(OpWriter& write, const Op& op) {
  const Value a = op.operands[0], b = op.operands[1];
  const Type result = write.type(op.result());
  const auto multiply = [&](std::vector<Value> operands) {
    return write.append(write.op(OpCode::mma, std::move(operands)), result);
  };
  const i64 terms = write.type(a).shape[-1];
  i64 depth = std::min(terms, max_terms);
  while (terms % depth != 0) --depth;
  // f16 holds both 8-bit floats exactly, and its sums lose nothing.
  if (depth < terms && depth < max_terms / 4)
    return multiply({write.cast(a, DType::f16), write.cast(b, DType::f16), op.operands[2]});
  Value sum = op.operands[2];
  for (i64 index = 0; index < terms / depth; ++index) {
    const Value part = multiply({slice_of(write, a, -1, depth, index), slice_of(write, b, -2, depth, index),
                                 write.constant(result.dtype, 0, result.shape)});
    sum = write.apply(OpCode::add, {sum, part});
  }
  return sum;
}

}  // namespace

void promote_accumulators(Function& function) {
  const Uses uses(function);
  replace_ops(function, [&](const Op& op, OpWriter& write) {
    return needs_promotion(function, uses, op) ? std::optional(promoted(write, op)) : std::nullopt;
  });
}

bool has_accumulators_to_promote(const Function& function) {
  const Uses uses(function);
  bool found = false;
  walk(function.body, [&](const Op& op) { found = found || needs_promotion(function, uses, op); });
  return found;
}

}  // namespace tegula::detail::passes
