#include "passes/widen_narrow_floats.hpp"

#include "ir/op_table.hpp"
#include "ir/type_rules.hpp"

namespace tegula::detail::passes {
namespace {

using namespace ir;

Op cast(Value from, Value to, SourceLocation where) {
  Op op;
  op.code = OpCode::cast;
  op.operands = {from};
  op.results = {to};
  op.where = where;
  return op;
}

bool must_widen(const Function& function, const Op& op) {
  if (op.code == OpCode::iota) return true;
  if (!is_elementwise(op.code) || contains(std::array{OpCode::select, OpCode::bitcast, OpCode::inline_ptx}, op.code))
    return false;
  return op.code != OpCode::cast ||
         (function.type(op.operands[0]).dtype != DType::f32 && function.type(op.result()).dtype != DType::f32);
}

void widen(Function& function, Region& region) {
  std::vector<Op> ops;
  const auto in_f32 = [&](Value value) { return function.new_value({DType::f32, function.type(value).shape}); };
  for (Op& op : region.ops) {
    for (Region& inner : op.regions) widen(function, inner);
    if (!must_widen(function, op)) {
      ops.push_back(std::move(op));
      continue;
    }
    for (Value& operand : op.operands) {
      if (!is_narrow(function.type(operand).dtype)) continue;
      ops.push_back(cast(operand, in_f32(operand), op.where));
      operand = ops.back().result();
    }
    const Value result = op.result();
    if (!is_narrow(function.type(result).dtype)) {
      ops.push_back(std::move(op));
    } else if (op.code == OpCode::cast && function.type(op.operands[0]).dtype == DType::f32) {
      ops.push_back(std::move(op));
    } else {
      op.results = {in_f32(result)};
      Op rounding = cast(op.result(), result, op.where);
      ops.push_back(std::move(op));
      ops.push_back(std::move(rounding));
    }
  }
  region.ops = std::move(ops);
}

void widen_operands(Function& function, Region& region, bool keeps_bf16) {
  std::vector<Op> ops;
  for (Op& op : region.ops) {
    for (Region& inner : op.regions) widen_operands(function, inner, keeps_bf16);
    for (int index = 0; op.code == OpCode::mma && index < 2; ++index) {
      const auto [dtype, shape] = function.type(op.operands[index]);
      const DType wide = accumulator_of(dtype);
      if (dtype == wide || (dtype == DType::bf16 && keeps_bf16)) continue;
      ops.push_back(cast(op.operands[index], function.new_value({wide, shape}), op.where));
      op.operands[index] = ops.back().result();
    }
    ops.push_back(std::move(op));
  }
  region.ops = std::move(ops);
}

}  // namespace

void widen_matmul_operands(Function& function, bool keeps_bf16) { widen_operands(function, function.body, keeps_bf16); }

void widen_narrow_floats(Function& function) { widen(function, function.body); }

}  // namespace tegula::detail::passes
