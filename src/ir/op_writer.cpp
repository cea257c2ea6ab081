#include "ir/op_writer.hpp"

#include <unordered_map>

#include "ir/op_table.hpp"

namespace tegula::detail::ir {
namespace {

void splice(Region& region, std::unordered_map<const Op*, std::vector<Op>>& substitutes) {
  std::vector<Op> ops;
  for (Op& op : region.ops) {
    for (Region& inner : op.regions) splice(inner, substitutes);
    if (auto found = substitutes.extract(&op)) {
      std::ranges::move(found.mapped(), std::back_inserter(ops));
    } else {
      ops.push_back(std::move(op));
    }
  }
  region.ops = std::move(ops);
}

}  // namespace

Op OpWriter::op(OpCode code, std::vector<Value> operands) const {
  Op op;
  op.code = code;
  op.operands = std::move(operands);
  op.where = where;
  return op;
}

Value OpWriter::append(Op op, Type result) {
  op.results = {function_.new_value(result)};
  return ops.emplace_back(std::move(op)).result();
}

Value OpWriter::constant(DType dtype, Bits bits, const Shape& shape) {
  Op constant = op(OpCode::constant, {});
  constant.bits = bits;
  return broadcast(append(std::move(constant), {dtype, {}}), shape);
}

Value OpWriter::iota(DType dtype, const Shape& shape, int axis) {
  Op iota = op(OpCode::iota, {});
  iota.axis = axis;
  return append(std::move(iota), {dtype, shape});
}

Value OpWriter::apply(OpCode code, std::vector<Value> operands) {
  Type result = type(operands.back());
  if (is_comparison(code)) result.dtype = DType::boolean;
  return append(op(code, std::move(operands)), result);
}

Value OpWriter::apply(OpCode code, Value value, Bits constant) {
  const auto [dtype, shape] = type(value);
  return apply(code, {value, this->constant(dtype, constant, shape)});
}

Value OpWriter::convert(OpCode code, Value value, const Type& result) {
  return type(value) == result ? value : append(op(code, {value}), result);
}

void replace_ops(Function& function, const std::function<std::optional<Value>(const Op&, OpWriter&)>& replace) {
  std::unordered_map<const Op*, std::vector<Op>> substitutes;
  std::vector<Value> replacements(function.types.size(), -1);
  walk(std::as_const(function.body), [&](const Op& op) {
    OpWriter write(function, op.where);
    const std::optional<Value> result = replace(op, write);
    if (!result) return;
    replacements[op.result()] = *result;
    substitutes[&op] = std::move(write.ops);
  });
  if (substitutes.empty()) return;
  splice(function.body, substitutes);
  replace_uses(function.body, replacements);
}

}  // namespace tegula::detail::ir
