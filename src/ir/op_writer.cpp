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

Value OpWriter::reduce(OpCode combiner, Value value, int axis) {
  Op reduction = op(OpCode::reduce, {value});
  reduction.combiner = combiner;
  reduction.axis = axis;
  Type result = type(value);
  result.shape[axis] = 1;
  return append(std::move(reduction), result);
}

Value OpWriter::part(Value value, int axis, i64 extent, Value index) {
  Type result = type(value);
  if (result.shape[axis] == extent) return value;
  result.shape[axis] = extent;
  std::vector<Value> operands(1 + result.shape.rank(), constant(DType::i64, 0));
  operands[0] = value, operands[1 + axis] = index;
  return append(op(OpCode::extract, operands), result);
}

Value OpWriter::concatenate(Value first, Value second, int axis) {
  Op both = op(OpCode::concatenate, {first, second});
  both.axis = axis;
  Type result = type(first);
  result.shape[axis] += type(second).shape[axis];
  return append(std::move(both), result);
}

Value OpWriter::loop(i64 count, Value first, const std::function<Value(OpWriter&, Value, Value)>& body) {
  Op counted = op(OpCode::loop, {constant(DType::i64, 0), constant(DType::i64, count), constant(DType::i64, 1), first});
  const Value index = function_.new_value({DType::i64, {}}), carried = function_.new_value(type(first));
  OpWriter inside(function_, where);
  const Value next = body(inside, index, carried);
  counted.regions.push_back({{index, carried}, std::move(inside.ops), {next}});
  return append(std::move(counted), type(first));
}

Value OpWriter::branch(Value condition, const Arm& then, const Arm& otherwise) {
  Op choice = op(OpCode::branch, {condition});
  for (const Arm& arm : {then, otherwise}) {
    OpWriter inside(function_, where);
    const Value result = arm(inside);
    choice.regions.push_back({{}, std::move(inside.ops), {result}});
  }
  const Type result = type(choice.regions[0].yields[0]);
  return append(std::move(choice), result);
}

Value OpWriter::convert(OpCode code, Value value, const Type& result) {
  return type(value) == result ? value : append(op(code, {value}), result);
}

void combine_only(Function& function, Op& combination, Value counts) {
  Region& region = combination.regions[0];
  const int count = count_of(combination.results);
  const Value has_first = function.new_value({DType::boolean, {}}),
              has_second = function.new_value({DType::boolean, {}});
  OpWriter write(function, combination.where);
  for (int index = 0; index < count; ++index) {
    const Value with_second =
        write.apply(OpCode::select, {has_first, region.yields[index], region.arguments[count + index]});
    region.yields[index] = write.apply(OpCode::select, {has_second, with_second, region.arguments[index]});
  }
  region.yields.push_back(write.apply(OpCode::bit_or, {has_first, has_second}));
  region.ops.insert(region.ops.end(), write.ops.begin(), write.ops.end());
  region.arguments.insert(region.arguments.begin() + count, has_first);
  region.arguments.push_back(has_second);
  combination.operands.push_back(counts);
  combination.results.push_back(function.new_value({DType::boolean, function.type(combination.result()).shape}));
}

void replace_ops(Function& function, const std::function<std::optional<Value>(const Op&, OpWriter&)>& replace) {
  std::unordered_map<const Op*, std::vector<Op>> substitutes;
  std::vector<Value> replacements(function.types.size(), -1);
  walk(std::as_const(function.body), [&](const Op& op) {
    OpWriter write(function, op.where);
    const std::optional<Value> result = replace(op, write);
    if (!result) return;
    if (*result != op.result()) replacements[op.result()] = *result;
    substitutes[&op] = std::move(write.ops);
  });
  if (substitutes.empty()) return;
  splice(function.body, substitutes);
  replace_uses(function.body, replacements);
}

}  // namespace tegula::detail::ir
