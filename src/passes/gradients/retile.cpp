#include "passes/gradients/retile.hpp"

#include "ir/op_table.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::passes::gradients {

bool Retiler::is_fixed(const Linear& form) const {
  return retiling_.grid_axis < 0 || !survey_.depends_on_position(form, retiling_.grid_axis);
}

/// `form` must grow by `step` with each position, from one program to the next too.
std::optional<Linear> Retiler::moved(const Linear& form, i128 step) const {
  const Linear program =
      retiling_.grid_axis < 0 ? Linear() : Linear::of(padding::position_in_grid(retiling_.grid_axis));
  const Linear rest = form - program * (step * retiling_.extent);
  if (!is_fixed(rest)) return std::nullopt;
  return rest + (program * retiling_.new_extent - retiling_.shift) * step;
}

/// `axes` has the axis that changes in each operand, or -1 if the operand must be fixed.
std::optional<Value> Retiler::copy(Op op, const std::vector<int>& axes, const Shape& shape, int depth) {
  for (int index = 0; index < count_of(axes); ++index) {
    Value& operand = op.operands[index];
    const auto own = axes[index] >= 0                ? along(operand, axes[index], depth + 1)
                     : is_fixed(Linear::of(operand)) ? std::optional(operand)
                                                     : std::nullopt;
    if (!own) return std::nullopt;
    operand = *own;
  }
  const DType dtype = write_.type(op.result()).dtype;
  return write_.append(std::move(op), {dtype, shape});
}

std::optional<Value> Retiler::along(Value value, int axis, int depth) {
  constexpr int max_depth = 256;
  if (const auto found = known_.find({value, axis}); found != known_.end()) return found->second;
  const std::optional<Value> result = depth < max_depth ? compute(value, axis, depth) : std::nullopt;
  return known_[{value, axis}] = result;
}

std::optional<Value> Retiler::compute(Value value, int axis, int depth) {
  const auto [dtype, from] = write_.type(value);
  const Shape shape = with_extent(from, axis, retiling_.new_extent);
  const Op* op = survey_.uses.definition(value);
  if (op == nullptr || !op->regions.empty()) return std::nullopt;
  if (const std::optional<Linear>& form = survey_.forms.of(value); form && op->code != OpCode::broadcast) {
    const auto own = moved(*form, form->factor_of(padding::coordinate(axis)));
    return own ? std::optional(write_.cast(write_.evaluate(*own, shape), dtype)) : std::nullopt;
  }
  if (ir::is_elementwise(op->code)) return copy(*op, std::vector(op->operands.size(), axis), shape, depth);
  if (is_view(*op)) {
    const std::optional<int> before = axis_before(survey_.function, *op, axis);
    return before || op->code == OpCode::broadcast ? copy(*op, {before.value_or(-1)}, shape, depth) : std::nullopt;
  }
  if (op->code == OpCode::reduce) return copy(*op, {axis}, shape, depth);
  if (op->code == OpCode::mma) {
    const int rank = shape.rank();
    return copy(*op, {axis == rank - 1 ? -1 : axis, axis == rank - 2 ? -1 : axis, axis}, shape, depth);
  }
  if (op->code != OpCode::load) return std::nullopt;
  Op load = *op;
  for (int own = 0; own < shape.rank(); ++own) {
    const auto start = moved(survey_.form_of(op->operands[own]), own == axis ? 1 : 0);
    if (!start) return std::nullopt;
    load.operands[own] = write_.evaluate(*start);
  }
  return write_.append(std::move(load), {dtype, shape});
}

std::optional<Value> Retiler::across(Value value) {
  const Op* op = survey_.uses.definition(value);
  if (op == nullptr) return std::nullopt;
  const Shape shape = write_.type(value).shape;
  if (op->code == OpCode::mma) {
    const bool is_plain = survey_.uses.constant(op->operands[2]) == 0;
    if (!is_plain || write_.type(op->operands[0]).shape[-1] != retiling_.extent) return std::nullopt;
    return copy(*op, {shape.rank() - 1, shape.rank() - 2, -1}, shape, 0);
  }
  if (op->code != OpCode::add && !is_view(*op)) return std::nullopt;
  Op copied = *op;
  for (Value& operand : copied.operands) {
    const auto own = across(operand);
    if (!own) return std::nullopt;
    operand = *own;
  }
  return write_.append(std::move(copied), write_.type(value));
}

}  // namespace tegula::detail::passes::gradients
