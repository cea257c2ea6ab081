#include "passes/intervals.hpp"

#include "ir/evaluate.hpp"
#include "ir/op_table.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::passes {
namespace {

using namespace ir;

Interval point(i128 value) { return {value, value}; }
Interval range_of(DType dtype) { return {lowest_integer(dtype), highest_integer(dtype)}; }
Interval hull(const Interval& a, const Interval& b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }
Interval truth(bool always, bool never) { return {always ? 1 : 0, never ? 0 : 1}; }

/// For a function that is monotonic in each operand.
template <class Function>
Interval corners(const Interval& a, const Interval& b, Function f) {
  const auto [low, high] = std::minmax({f(a.low, b.low), f(a.low, b.high), f(a.high, b.low), f(a.high, b.high)});
  return {low, high};
}

std::optional<Interval> of_quotient(OpCode code, DType dtype, const Interval& a, const Interval& b) {
  if (b.low <= 0) return std::nullopt;
  return corners(a, b, [&](i128 x, i128 y) {
    return integer_value(dtype, evaluate(code, dtype, dtype, {static_cast<Bits>(x), static_cast<Bits>(y)}));
  });
}

}  // namespace

std::optional<Interval> interval_of(OpCode code, DType dtype, const Interval& a, const Interval& b) {
  const bool natural = a.low >= 0 && b.low >= 0;
  const bool apart = a.high < b.low || b.high < a.low;
  const bool same = a.low == a.high && b.low == b.high && !apart;
  switch (code) {
    case OpCode::add: return Interval{a.low + b.low, a.high + b.high};
    case OpCode::subtract: return Interval{a.low - b.high, a.high - b.low};
    case OpCode::multiply:
      if (std::max(a.high, b.high) > highest_integer(DType::i64)) return std::nullopt;  // past 128 bits
      return corners(a, b, std::multiplies());
    case OpCode::divide:
    case OpCode::floor_divide:
    case OpCode::ceil_divide: return of_quotient(code, dtype, a, b);
    case OpCode::remainder: {
      const i128 most = std::max<i128>(std::max(b.high, -b.low) - 1, 0);
      return Interval{std::clamp<i128>(a.low, -most, 0), std::clamp<i128>(a.high, 0, most)};
    }
    case OpCode::minimum: return Interval{std::min(a.low, b.low), std::min(a.high, b.high)};
    case OpCode::maximum: return Interval{std::max(a.low, b.low), std::max(a.high, b.high)};
    case OpCode::bit_and:
      if (natural) return Interval{0, std::min(a.high, b.high)};
      if (a.low < 0 && b.low < 0) return std::nullopt;
      return Interval{0, a.low >= 0 ? a.high : b.high};
    case OpCode::shift_right:
      if (!natural || b.high >= 64) return std::nullopt;
      return Interval{a.low >> b.high, a.high >> b.low};
    case OpCode::shift_left:
      if (!natural || b.high >= std::min(8 * size_of(dtype), 62)) return std::nullopt;
      return Interval{a.low << b.low, a.high << b.high};
    case OpCode::equal: return truth(same, apart);
    case OpCode::not_equal: return truth(apart, same);
    case OpCode::less: return truth(a.high < b.low, a.low >= b.high);
    case OpCode::less_equal: return truth(a.high <= b.low, a.low > b.high);
    default: return std::nullopt;
  }
}

namespace {

/// In an Out, within the piece of the program at `position`, which ends where the tensor does.
i64 tile_count(const Parameter& tensor, int axis, i64 extent, i64 tile_extent, i64 position) {
  if (tensor.is_split_along(axis)) extent = std::min(tensor.piece[axis], extent - position * tensor.piece[axis]);
  return divide_up(extent, tile_extent);
}

}  // namespace

Intervals::Intervals(const Function& function, const LaunchSizes* launch)
    : function_(function), launch_(launch), known_(function.types.size()), definitions_(function.types.size()) {}

Interval Intervals::of(Value value) const {
  const Interval limits = range_of(function_.type(value).dtype);
  const Interval known = known_[value].value_or(limits);
  const Op* cast = definitions_[value];
  if (cast == nullptr || cast->code != OpCode::cast) return known;
  // A widening keeps the number, so what a condition has since told of its operand holds for it too.
  const DType from = function_.type(cast->operands[0]).dtype;
  if (is_float(from) || lowest_integer(from) < limits.low || highest_integer(from) > limits.high) return known;
  const Interval source = of(cast->operands[0]);
  return {std::max(known.low, source.low), std::min(known.high, source.high)};
}

void Intervals::visit(const Op& op) {
  if (op.code == OpCode::loop) known_[op.regions[0].arguments[0]] = of_loop_index(op);
  if (op.code == OpCode::assume) learn(op.operands[0], true, 0);
  if (op.results.size() != 1 || !op.regions.empty()) return;
  const Type& type = function_.type(op.result());
  if (is_float(type.dtype)) return;
  definitions_[op.result()] = &op;

  std::optional<Interval> result;
  if (op.code == OpCode::check_index) {
    result = cannot_fail(op) ? of(op.operands[0]) : Interval{0, of(op.operands[1]).high};
  } else if (info(op.code).family == Family::source) {
    result = of_source(op);
  } else if (op.code == OpCode::bincount) {
    result = Interval{0, element_count(function_.type(op.operands[0]).shape)};
  } else if (is_rearrangement(op.code) || op.code == OpCode::take) {
    result = of(op.operands[0]);
  } else if (is_elementwise(op.code) && op.code != OpCode::inline_ptx &&
             !is_float(function_.type(op.operands.back()).dtype)) {
    result = of_elementwise(op);
  }
  const Interval limits = range_of(type.dtype);
  if (result && (result->is_empty() || (result->low >= limits.low && result->high <= limits.high))) {
    known_[op.result()] = result;
  }
}

void Intervals::enter(const Op& owner, int region) {
  marks_.push_back(overridden_.size());
  if (owner.code == OpCode::branch) learn(owner.operands[0], region == 0, 0);
}

void Intervals::leave() {
  for (; overridden_.size() > marks_.back(); overridden_.pop_back())
    known_[overridden_.back().first] = overridden_.back().second;
  marks_.pop_back();
}

void Intervals::narrow(Value value, const Interval& limits) {
  const Interval before = of(value);
  overridden_.emplace_back(value, known_[value]);
  known_[value] = {std::max(before.low, limits.low), std::min(before.high, limits.high)};
}

void Intervals::learn(Value condition, bool holds, int depth) {
  constexpr int max_depth = 6;
  const Op* op = definitions_[condition];
  if (op == nullptr || depth > max_depth) return;
  if (op->code == OpCode::bit_not) return learn(op->operands[0], !holds, depth + 1);
  if (op->code == (holds ? OpCode::bit_and : OpCode::bit_or)) {
    for (const Value part : op->operands) learn(part, holds, depth + 1);
  }
  if (!is_comparison(op->code) || is_float(function_.type(op->operands[0]).dtype)) return;
  // Where `a < b` fails, `b <= a` holds.
  const Value lesser = op->operands[holds ? 0 : 1];
  const Value greater = op->operands[holds ? 1 : 0];
  const Interval low = of(lesser);
  const Interval high = of(greater);
  if (op->code == OpCode::less || op->code == OpCode::less_equal) {
    const int gap = (op->code == OpCode::less) == holds ? 1 : 0;
    narrow(lesser, {low.low, high.high - gap});
    narrow(greater, {low.low + gap, high.high});
  } else if ((op->code == OpCode::equal) == holds) {
    narrow(lesser, high);
    narrow(greater, low);
  }
}

std::optional<Interval> Intervals::of_source(const Op& op) const {
  const DType dtype = function_.type(op.result()).dtype;
  switch (op.code) {
    case OpCode::constant: return point(integer_value(dtype, op.bits));
    case OpCode::program_id: return Interval{0, (launch_ != nullptr ? launch_->grid[op.axis] : max_tensor_size) - 1};
    case OpCode::grid_extent: return launch_ != nullptr ? point(launch_->grid[op.axis]) : Interval{0, max_tensor_size};
    case OpCode::iota: return Interval{0, function_.type(op.result()).shape[op.axis] - 1};
    case OpCode::argument: {
      if (launch_ == nullptr || (launch_->known_scalars >> op.parameter & 1) == 0) return std::nullopt;
      const Literal& number = launch_->arguments[op.parameter].number;
      return point(integer_value(number.dtype, number.bits));
    }
    case OpCode::extent:
      return launch_ != nullptr ? point(launch_->arguments[op.parameter].tensor.shape[op.axis])
                                : Interval{0, max_tensor_size};
    case OpCode::segment: {
      if (launch_ == nullptr) return Interval{0, max_tensor_size};
      const Shape &offsets = launch_->arguments[function_.segment_table() - 1].tensor.shape,
                  &tensor = launch_->arguments[op.parameter].tensor.shape;
      return Interval{
          0, op.axis == static_cast<int>(SegmentField::index) ? offsets[0] - 2 : tensor[function_.ragged_axis()]};
    }
    case OpCode::tile_count: {
      const Parameter& tensor = function_.parameters[op.parameter];
      if (op.axis == tensor.ragged_axis) {
        const bool is_whole = tensor.piece[op.axis] == whole;  // only then may a piece be empty
        return Interval{is_whole ? 0 : 1,
                        divide_up(is_whole ? max_tensor_size : tensor.piece[op.axis], op.tile_extent)};
      }
      const auto count = [&](i64 extent, i64 position) {
        return tile_count(tensor, op.axis, extent, op.tile_extent, position);
      };
      // A program's piece is never empty along an axis that is split, and only the last can be short.
      if (launch_ == nullptr) return Interval{tensor.is_split_along(op.axis) ? 1 : 0, count(max_tensor_size, 0)};
      const i64 extent = launch_->arguments[op.parameter].tensor.shape[op.axis];
      return Interval{count(extent, std::max<i64>(launch_->grid[op.axis] - 1, 0)), count(extent, 0)};
    }
    default: return std::nullopt;
  }
}

std::optional<Interval> Intervals::of_elementwise(const Op& op) const {
  const DType from = function_.type(op.operands.back()).dtype;
  const DType to = function_.type(op.result()).dtype;
  std::array<Interval, 3> operands;
  std::array<Bits, 3> lows{};
  bool exact = true;
  for (std::size_t i = 0; i < op.operands.size(); ++i) {
    operands.at(i) = of(op.operands[i]);
    if (operands[i].is_empty()) return Interval{};
    lows[i] = static_cast<Bits>(operands[i].low);
    exact = exact && operands[i].low == operands[i].high;
  }
  if (exact) return point(integer_value(to, evaluate(op.code, from, to, lows)));
  const auto& [a, b, c] = operands;
  switch (op.code) {
    case OpCode::cast: return a;
    case OpCode::negate: return Interval{-a.high, -a.low};
    case OpCode::abs: return Interval{std::max<i128>({a.low, -a.high, 0}), std::max(a.high, -a.low)};
    case OpCode::popcount:
    case OpCode::countl_zero: return Interval{0, i128{8} * size_of(from)};
    case OpCode::select: return a.low == 1 ? b : a.high == 0 ? c : hull(b, c);
    default: return op.operands.size() == 2 ? interval_of(op.code, from, a, b) : std::nullopt;
  }
}

Interval Intervals::of_loop_index(const Op& loop) const {
  const Interval begin = of(loop.operands[0]);
  const Interval end = of(loop.operands[1]);
  const Interval step = of(loop.operands[2]);
  if (begin.is_empty() || end.is_empty() || step.is_empty()) return {};
  Interval upwards{begin.low, end.high - 1};
  Interval downwards{end.low + 1, begin.high};
  if (begin.low == begin.high && step.low == step.high) {
    // The last index lies a whole number of steps from the first.
    if (step.low > 0 && !upwards.is_empty()) upwards.high -= (upwards.high - begin.low) % step.low;
    if (step.low < 0 && !downwards.is_empty()) downwards.low += (begin.low - downwards.low) % -step.low;
  }
  if (step.low >= 0) return upwards;
  return step.high <= 0 ? downwards : hull(upwards, downwards);
}

bool Intervals::cannot_fail(const Op& check) const {
  const Interval subject = of(check.operands[0]);
  if (subject.is_empty()) return true;
  return check.code == OpCode::check ? subject.low == 1 : subject.low >= 0 && subject.high < of(check.operands[1]).low;
}

bool Intervals::must_fail(const Op& check) const {
  const Interval subject = of(check.operands[0]);
  if (subject.is_empty() || check.code == OpCode::check_elements) return false;  // every element may be off
  return check.code == OpCode::check ? subject.high == 0
                                     : subject.high < 0 || subject.low >= of(check.operands[1]).high;
}

}  // namespace tegula::detail::passes
