// Writes new operations, for passes that replace some by others.
#pragma once

#include <functional>

#include "ir/ir.hpp"

namespace tegula::detail::ir {

/// A conversion that would change nothing writes nothing.
class OpWriter {
 public:
  explicit OpWriter(Function& function, SourceLocation location = {}) : where(location), function_(function) {}

  std::vector<Op> ops;
  SourceLocation where;

  Type type(Value value) const { return function_.type(value); }
  Op op(OpCode code, std::vector<Value> operands) const;
  /// Gives the operation one result.
  Value append(Op op, Type result);

  Value constant(DType dtype, Bits bits, const Shape& shape = {});
  Value iota(DType dtype, const Shape& shape, int axis);
  /// An element-wise operation.
  Value apply(OpCode code, std::vector<Value> operands);
  /// The same, with a constant as its second operand.
  Value apply(OpCode code, Value value, Bits constant);
  Value cast(Value value, DType dtype) { return convert(OpCode::cast, value, {dtype, type(value).shape}); }
  Value bitcast(Value value, DType dtype) { return convert(OpCode::bitcast, value, {dtype, type(value).shape}); }
  Value broadcast(Value value, const Shape& shape) {
    return convert(OpCode::broadcast, value, {type(value).dtype, shape});
  }
  Value reshape(Value value, const Shape& shape) { return convert(OpCode::reshape, value, {type(value).dtype, shape}); }
  Value reduce(OpCode combiner, Value value, int axis);
  /// Part `index` of those of `extent` along one axis. The index is not checked.
  Value part(Value value, int axis, i64 extent, Value index);
  Value concatenate(Value first, Value second, int axis);
  /// Runs `body`, which takes the index and the carried value and gives the next, `count` times.
  Value loop(i64 count, Value first, const std::function<Value(OpWriter&, Value, Value)>& body);
  using Arm = std::function<Value(OpWriter&)>;
  /// Runs one of the arms, and gives its value.
  Value branch(Value condition, const Arm& then, const Arm& otherwise);

 private:
  Value convert(OpCode code, Value value, const Type& result);

  Function& function_;
};

/// Adds a bool tile to those that a reduce or scan combines. Of two elements, its function then takes those for which
/// that is true. A reduce still needs its identities afterwards.
void combine_only(Function& function, Op& combination, Value counts);

/// Offers each operation to `replace`, which either writes others and returns the new result, or returns nothing.
/// What it writes may take over the results. The operations keep their addresses until it has seen them all.
void replace_ops(Function& function, const std::function<std::optional<Value>(const Op&, OpWriter&)>& replace);

}  // namespace tegula::detail::ir
