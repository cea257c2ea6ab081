// Writes and copies the operations of derived kernels, with the checks that the verifier asks for.
#pragma once

#include <unordered_map>

#include "ir/op_writer.hpp"
#include "passes/padding/linear.hpp"

namespace tegula::detail::passes::gradients {

using ir::Op;
using ir::Value;
using padding::Linear;

class Writer : public ir::OpWriter {
 public:
  Writer(ir::Function& written, SourceLocation location) : OpWriter(written, location), function(written) {}

  ir::Function& function;

  Value index(i64 number) { return constant(DType::i64, static_cast<ir::Bits>(number)); }
  Value zeros(const ir::Type& like) { return constant(like.dtype, 0, like.shape); }
  /// One of the sources that give an i64.
  Value query(OpCode code, int parameter, int axis, i64 tile_extent = 0);
  /// An i64 tile. The form's symbols must be scalars that are in scope.
  Value evaluate(const Linear& form, const Shape& shape = {});
  std::vector<Value> evaluate(const std::vector<Linear>& forms);
  Value clamp(Value value, i64 low, i64 high);
  Value both(Value a, Value b) { return apply(OpCode::bit_and, {a, b}); }
  /// Whether each element of an i64 tile is from 0 up to, but without, the scalar `end`.
  Value is_below(Value value, Value end);
  /// The same for `start` plus the positions along one axis of a tile. The result has extent 1 on its other axes.
  Value is_within(Value start, Value end, const Shape& tile, int axis);
  /// Zero where `mask`, which broadcasts, is false.
  Value masked(Value mask, Value value);

  Value permute(Value value, const Shape& order);
  /// Swaps the last two axes.
  Value transpose(Value value);
  /// Moves each axis of several elements to its place among `rank` axes. The others have extent 1.
  Value spread(Value value, const std::vector<int>& places, int rank);
  /// The positions along one axis, with extent 1 on the others.
  Value positions(DType dtype, const Shape& tile, int axis);
  /// `position` broadcasts on the other axes.
  Value take(Value value, Value position, int axis);
  Value flip(Value value, int axis);
  /// As `part`, with the index under a check.
  Value checked_part(Value value, int axis, i64 extent, Value which);
  Value slice(Value value, int axis, i64 first, i64 count);
  /// Sums along the axes that a broadcast from `shape` would stretch.
  Value sum_to(Value value, const Shape& shape);
  /// A matmul whose accumulator is zero. Its `order` holds the forward matmul's M, N and K, until the kernel is
  /// finished.
  Value product(Value a, Value b, const Shape& preferred_tile);

  Value check_index(Value position, Value count);
  /// At an element offset, with zeros outside.
  Value load(int parameter, const ir::Type& tile, std::vector<Value> start);
  /// A gather, scatter or atomic addition. Its mask passes through a check of each index.
  Op indexed(OpCode code, int parameter, Value mask, const std::vector<Value>& indices);
  void contribute(int target, Value value, const std::vector<Value>& start);
  /// Defines `result` as the first operand, with its gradient going to the second or nowhere.
  void stop(Value result, std::vector<Value> operands);
  /// Has a loop carry one more value, and gives its argument. The yields must be added in the same order.
  Value add_carried(Op& loop, Value first);
  /// As `loop`, from 0 up to the scalar `count`. With -1 as `first`, it carries nothing.
  Value repeat(Value count, Value first, const std::function<Value(Writer&, Value, Value)>& body);

 private:
  int add_check(ir::CheckKind kind);
};

/// Writes something in place of an operation and returns true, or else returns false.
using Edit = std::function<bool(Writer&, const Op&)>;

/// The region with the same values, after each operation has been offered to `edit`.
ir::Region edited(ir::Function& function, const ir::Region& region, const Edit& edit);

/// Copies operations, with new values and checks for all that they define.
class Copier {
 public:
  /// Each operation is first offered to `edit`, which must then map its results.
  explicit Copier(Edit edit = {}) : edit_(std::move(edit)) {}

  void map(Value value, Value to) { copies_[value] = to; }
  /// The latest copy of a value, or else the value itself.
  Value operator()(Value value) const;
  std::vector<Value> operator()(std::span<const Value> values) const;
  Linear operator()(const Linear& form) const;
  void copy(Writer& write, const Op& op);

 private:
  Edit edit_;
  std::unordered_map<Value, Value> copies_;
};

/// Whether the operation only moves or repeats all its operand's elements.
inline bool is_view(const Op& op) {
  return op.code == OpCode::broadcast || op.code == OpCode::reshape || op.code == OpCode::permute;
}
bool has_matmul(const ir::Function& function);
/// What `value` is a view of, or else `value`.
Value beneath_views(const ir::Uses& uses, Value value);
/// The axis of a view's operand that becomes `axis` of its result whole, if there is one. That axis has several
/// elements.
std::optional<int> axis_before(const ir::Function& function, const Op& view, int axis);

}  // namespace tegula::detail::passes::gradients
