#include "passes/padding/linear.hpp"

#include "ir/op_table.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::passes::padding {
namespace {

/// Larger numbers suggest arithmetic that is meant to wrap, as a hash's does.
bool is_modest(const Linear& form) {
  const auto is_within = [](i128 number, i128 limit) { return number >= -limit && number <= limit; };
  return form.terms.size() <= 16 && is_within(form.constant, max_tensor_size) &&
         std::ranges::all_of(form.terms, [&](const auto& term) { return is_within(term.second, INT32_MAX); });
}

/// A coordinate along `axis` of `from` in those of `to`, if the reshape only splits that axis.
std::optional<Linear> split_coordinate(int axis, const Shape& from, const Shape& to) {
  const i64 stride = row_major_strides(from)[axis];
  const Shape strides = row_major_strides(to);
  Linear form;
  i64 covered = 1;
  for (int part = to.rank() - 1; part >= 0 && covered < from[axis]; --part) {
    if (to[part] == 1 || strides[part] != stride * covered) continue;
    form.terms[coordinate(part)] = covered;
    covered *= to[part];
  }
  return covered == from[axis] ? std::optional(form) : std::nullopt;
}

}  // namespace

ir::Op source_of(Symbol symbol) {
  const int number = position_in_grid(0) - symbol;
  ir::Op op;
  op.parameter = number / max_rank - 1;
  op.code = op.parameter < 0 ? OpCode::program_id : OpCode::extent;
  op.axis = number % max_rank;
  if (op.parameter >= ir::max_parameters)
    op.parameter -= ir::max_parameters, op.code = OpCode::tile_count, op.tile_extent = 1;
  return op;
}

i128 Linear::factor_of(Symbol symbol) const {
  const auto found = terms.find(symbol);
  return found != terms.end() ? found->second : 0;
}

Linear Linear::with(Symbol symbol, const Linear& replacement) const {
  return *this + (replacement - of(symbol)) * factor_of(symbol);
}

Linear operator+(Linear a, const Linear& b) {
  a.constant += b.constant;
  for (const auto& [symbol, factor] : b.terms) {
    a.terms[symbol] += factor;
    if (a.terms[symbol] == 0) a.terms.erase(symbol);
  }
  return a;
}

Linear operator*(Linear a, i128 factor) {
  if (factor == 0) return {};
  a.constant *= factor;
  for (auto& term : a.terms) term.second *= factor;
  return a;
}

LinearForms::LinearForms(const ir::Function& function, const ir::Uses& uses, const LaunchSizes* launch)
    : function_(function), uses_(uses), launch_(launch), intervals_(function, launch), forms_(function.types.size()) {
  for (ir::Value value = 0; value < count_of(forms_); ++value) {
    const ir::Type& type = function.type(value);
    if (type.is_scalar() && ir::is_integer(type.dtype)) forms_[value] = Linear::of(value);
  }
  // The conditions of branches are left out, so that a proof holds wherever its values are in scope.
  ir::walk(function.body, [&](const ir::Op& op) {
    if (op.code != OpCode::assume) intervals_.visit(op);
    if (op.results.size() != 1 || !op.regions.empty() || !ir::is_integer(function.type(op.result()).dtype)) return;
    const ir::Type& type = function.type(op.result());
    const std::optional<Linear> form = derive(op);
    if (!form || !is_modest(*form)) return;
    // With modest factors, an i64 wraps only far outside every tensor.
    const auto [low, high] = bounds(*form, type.shape);
    if (type.dtype == DType::i64 || (low >= ir::lowest_integer(type.dtype) && high <= ir::highest_integer(type.dtype)))
      forms_[op.result()] = form;
  });
}

bool LinearForms::is_exact(ir::Value value, i64 programs) const {
  const ir::Type& type = function_.type(value);
  if (!forms_[value]) return false;
  Linear rest = *forms_[value];
  i128 spread = 0;
  for (int axis = 0; axis < max_rank; ++axis) {
    const i128 factor = rest.factor_of(position_in_grid(axis));
    spread += std::max(factor, -factor) * programs;
    rest.terms.erase(position_in_grid(axis));
  }
  auto [low, high] = bounds(rest, type.shape);
  low -= spread, high += spread;
  return low >= ir::lowest_integer(type.dtype) && high <= ir::highest_integer(type.dtype);
}

std::optional<Linear> LinearForms::derive(const ir::Op& op) const {
  const ir::Type& type = function_.type(op.result());
  switch (op.code) {
    case OpCode::constant: return Linear::number(ir::integer_value(type.dtype, op.bits));
    case OpCode::program_id: return Linear::of(position_in_grid(op.axis));
    case OpCode::extent: return Linear::of(tensor_extent(op.parameter, op.axis));
    case OpCode::tile_count:
      if (op.tile_extent > 1 || op.axis != function_.parameters[op.parameter].ragged_axis) return std::nullopt;
      return Linear::of(piece_length(op.parameter, op.axis));
    case OpCode::iota: return type.shape[op.axis] == 1 ? Linear() : Linear::of(coordinate(op.axis));
    default: break;
  }
  if (op.operands.empty()) return std::nullopt;
  const std::optional<Linear>&first = forms_[op.operands.front()], &last = forms_[op.operands.back()];
  if (!first || !last) return std::nullopt;
  switch (op.code) {
    case OpCode::check_index:  // after a failed check, no result is specified
    case OpCode::cast: return first;
    case OpCode::negate: return *first * -1;
    case OpCode::add: return *first + *last;
    case OpCode::subtract: return *first - *last;
    case OpCode::multiply:
      if (first->terms.empty()) return *last * first->constant;
      return last->terms.empty() ? std::optional(*first * last->constant) : std::nullopt;
    default: return ir::is_rearrangement(op.code) ? rearranged(*first, op) : std::nullopt;
  }
}

std::optional<Linear> LinearForms::rearranged(const Linear& form, const ir::Op& op) const {
  const Shape &from = function_.type(op.operands[0]).shape, &to = function_.type(op.result()).shape;
  Linear result = Linear::number(form.constant);
  for (const auto& [symbol, factor] : form.terms) {
    std::optional<Linear> term = Linear::of(symbol);
    const int axis = coordinate(symbol);
    if (is_coordinate(symbol) && op.code == OpCode::permute) {
      term = Linear::of(coordinate(static_cast<int>(inverse_permutation(op.order)[axis])));
    } else if (is_coordinate(symbol) && op.code == OpCode::reshape) {
      term = split_coordinate(axis, from, to);
    } else if (is_coordinate(symbol) && op.code == OpCode::extract) {
      term = forms_[op.operands[1 + axis]].value() * to[axis] + (to[axis] == 1 ? Linear() : Linear::of(symbol));
    }
    if (!term) return std::nullopt;
    result = result + *term * factor;
  }
  return is_modest(result) ? std::optional(result) : std::nullopt;
}

Interval LinearForms::bounds(Symbol symbol, const Shape& shape) const {
  if (symbol >= 0) return intervals_.of(symbol);
  if (is_coordinate(symbol)) return {0, shape[coordinate(symbol)] - 1};
  const ir::Op source = source_of(symbol);
  if (launch_ == nullptr || source.code == OpCode::tile_count) return {0, max_tensor_size};
  if (source.code == OpCode::program_id) return {0, launch_->grid[source.axis] - 1};
  const i64 extent = launch_->arguments[source.parameter].tensor.shape[source.axis];
  return {extent, extent};
}

Interval LinearForms::bounds(const Linear& form, const Shape& shape) const {
  Interval sum{form.constant, form.constant};
  for (const auto& [symbol, factor] : form.terms) {
    const Interval range = bounds(symbol, shape);
    if (range.is_empty()) return {1, 0};  // code that never runs, of which every claim holds
    sum.low += factor * (factor > 0 ? range.low : range.high);
    sum.high += factor * (factor > 0 ? range.high : range.low);
  }
  return sum;
}

bool LinearForms::follows(const Linear& premise, const Linear& goal, const Shape& shape, int splits) const {
  if (bounds(premise, shape).low > 0 || holds(goal - premise, shape)) return true;
  for (const auto& [symbol, factor] : premise.terms) {
    const ir::Op* op = symbol >= 0 && splits > 0 && goal.factor_of(symbol) == 0 ? uses_.definition(symbol) : nullptr;
    if (op == nullptr || (op->code != OpCode::minimum && op->code != OpCode::maximum)) continue;
    const auto by = [&, clamp = symbol](ir::Value operand) {
      return follows(premise.with(clamp, forms_[operand].value()), goal, shape, splits - 1);
    };
    // The premise then holds with each of the operands, or else only with one of them.
    const bool has_both = (op->code == OpCode::maximum) == (factor > 0);
    return has_both ? std::ranges::any_of(op->operands, by) : std::ranges::all_of(op->operands, by);
  }
  return false;
}

}  // namespace tegula::detail::passes::padding
