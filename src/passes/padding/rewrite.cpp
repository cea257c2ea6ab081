#include "passes/padding/rewrite.hpp"

#include "ir/op_table.hpp"
#include "ir/op_writer.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::passes::padding {
namespace {

using ir::Op;
using ir::Value;

Value count_along(ir::OpWriter& write, Value mask, int axis) {
  return write.reduce(OpCode::add, write.cast(mask, DType::i32), axis);
}

/// The first `extent` elements of each line of `mask`, with the true ones moved to the front.
Value true_first(ir::OpWriter& write, Value mask, int axis, i64 extent) {
  const Shape shape = with_extent(write.type(mask).shape, axis, extent);
  const Value count = count_along(write, mask, axis);
  return write.apply(OpCode::less, {write.iota(DType::i32, shape, axis), write.broadcast(count, shape)});
}

/// The last element that exists in each line, where those come first. The clamps prove that its position is in range.
Value last_of(ir::OpWriter& write, Value tile, Value exists, int axis) {
  const auto [dtype, shape] = write.type(tile);
  const Value some = write.apply(OpCode::maximum, count_along(write, exists, axis), 1);
  const Value position = write.apply(OpCode::subtract, write.apply(OpCode::minimum, some, shape[axis]), 1);
  Op take = write.op(OpCode::take, {tile, position});
  take.axis = axis;
  return write.append(std::move(take), {dtype, with_extent(shape, axis, 1)});
}

class Rewriter {
 public:
  Rewriter(const ir::Function& function, const ir::Uses& uses, const Analysis& analysis)
      : result(function), uses_(uses), analysis_(analysis), is_in_scope_(function.types.size()) {}

  ir::Function result;

  ir::Region rewrite(const ir::Region& region) {
    ir::OpWriter write(result);
    const auto computed_outside = computed_;
    for (const Value argument : region.arguments) is_in_scope_[argument] = true;
    for (const Op& original : region.ops) {
      Op op = original;
      for (int inner = 0; inner < count_of(op.regions); ++inner) op.regions[inner] = rewrite(original.regions[inner]);
      write.where = op.where;
      const auto found = analysis_.repairs.find(&original);
      const Value exists = found != analysis_.repairs.end() ? apply_repairs(write, op, found->second) : -1;
      write.ops.push_back(std::move(op));
      if (original.code == OpCode::sort && exists >= 0) fill_after_sort(write, exists);
      for (const Value value : original.results) is_in_scope_[value] = true;
    }
    for (const Op& op : region.ops) {
      for (const Value value : op.results) is_in_scope_[value] = false;
    }
    computed_ = computed_outside;
    return {region.arguments, std::move(write.ops), region.yields};
  }

 private:
  /// Gives the last mask that it applied, if any.
  Value apply_repairs(ir::OpWriter& write, Op& op, const std::vector<Repair>& repairs) {
    const bool has_no_identity = op.code == OpCode::scan && !op.regions.empty();
    std::map<std::tuple<int, ir::Bits, Value, int>, std::vector<Mask>> by_operand;
    for (const Repair& repair : repairs) {
      if (!analysis_.masks[repair.mask].is_known) continue;
      std::vector<Mask>& masks =
          by_operand[{has_no_identity ? 0 : repair.operand, repair.neutral, repair.earlier, repair.last_along}];
      if (!contains(masks, repair.mask)) masks.push_back(repair.mask);
    }
    Value exists = -1;
    for (const auto& [target, masks] : by_operand) {
      const auto [index, bits, earlier, last_along] = target;
      const Value operand = op.operands[index];
      const auto [dtype, shape] = result.type(operand);
      exists = -1;
      for (const Mask mask : masks) {
        const Value own = write.broadcast(compute(write, mask), shape);
        exists = exists < 0 ? own : write.apply(OpCode::bit_and, {exists, own});
      }
      if (has_no_identity) {
        ir::combine_only(result, op, exists);
        break;
      }
      Value neutral = last_along >= 0 ? last_of(write, operand, exists, last_along) : earlier;
      neutral = write.broadcast(neutral >= 0 ? neutral : write.constant(dtype, bits), shape);
      op.operands[index] = write.apply(OpCode::select, {exists, operand, neutral});
    }
    return exists;
  }

  /// The results of a sort that lie past the number of elements that exist get its `bits`.
  void fill_after_sort(ir::OpWriter& write, Value exists) {
    const Op sort = write.ops.back();
    const auto [dtype, shape] = result.type(sort.result());
    const Value sorted = write.ops.back().results[0] = result.new_value({dtype, shape});
    const Value is_kept = true_first(write, exists, sort.axis, shape[sort.axis]);
    write.apply(OpCode::select, {is_kept, sorted, write.constant(dtype, sort.bits, shape)});
    write.ops.back().results = sort.results;
  }

  /// A bool tile of the formula's shape.
  Value compute(ir::OpWriter& write, Mask mask) {
    if (const auto found = computed_.find({true, mask}); found != computed_.end()) return found->second;
    const Formula& formula = analysis_.masks[mask];
    std::vector<Value> operands;
    for (const Value value : formula.values) operands.push_back(obtain(write, value));
    for (int index = 0; index < count_of(formula.parts); ++index)
      operands.push_back(write.broadcast(compute(write, formula.parts[index]), formula.part_shapes[index]));
    Value value = -1;
    if (formula.kind == Formula::Kind::inequality) {
      value = compare(write, formula);
    } else if (formula.kind == Formula::Kind::value) {
      value = operands[0];
    } else if (formula.code == OpCode::reduce) {
      value = write.reduce(OpCode::maximum, operands[0], formula.axis);
    } else if (formula.code == OpCode::sort) {
      value = true_first(write, operands[0], formula.axis, formula.shape.rank() > 0 ? formula.shape[formula.axis] : 1);
    } else if (ir::is_elementwise(formula.code)) {
      value = write.apply(formula.code, operands);
    } else {
      if (formula.code == OpCode::take) operands = {operands[1], write.broadcast(operands[0], formula.shape)};
      Op op = write.op(formula.code, operands);
      op.order = formula.order;
      op.axis = formula.axis;
      value = write.append(std::move(op), {DType::boolean, formula.shape});
    }
    return computed_[{true, mask}] = write.reshape(value, formula.shape);
  }

  /// Compares the coordinates' terms with the rest. Clamped to their range, that fits in 32 bits, as they mostly do.
  Value compare(ir::OpWriter& write, const Formula& formula) {
    const auto number = [&](i128 value, DType dtype = DType::i64) {
      return write.constant(dtype, ir::wrap(dtype, static_cast<u64>(value)));
    };
    Value limit = number(-formula.linear.constant);
    i128 reach = 1;
    for (const auto& [symbol, factor] : formula.linear.terms) {
      if (is_coordinate(symbol)) {
        reach += std::max(factor, -factor) * formula.shape[coordinate(symbol)];
        continue;
      }
      Op source = symbol < 0 ? source_of(symbol) : Op();
      source.where = write.where;
      const Value value = symbol < 0 ? write.append(std::move(source), {DType::i64, {}})
                                     : write.cast(obtain(write, symbol), DType::i64);
      limit = write.apply(OpCode::subtract, {limit, write.apply(OpCode::multiply, {value, number(factor)})});
    }
    const DType dtype = reach <= INT32_MAX ? DType::i32 : DType::i64;
    limit = write.apply(OpCode::maximum, {write.apply(OpCode::minimum, {limit, number(reach)}), number(-reach)});
    Value sum = -1;
    for (const auto& [symbol, factor] : formula.linear.terms) {
      if (!is_coordinate(symbol)) continue;
      Value term = write.iota(dtype, formula.shape, coordinate(symbol));
      if (factor != 1)
        term = write.apply(OpCode::multiply, {term, write.broadcast(number(factor, dtype), formula.shape)});
      sum = sum < 0 ? term : write.apply(OpCode::add, {sum, term});
    }
    return write.apply(OpCode::less_equal,
                       {sum < 0 ? number(0, dtype) : sum, write.broadcast(write.cast(limit, dtype), formula.shape)});
  }

  /// A value that is defined further in, or later, is computed again.
  Value obtain(ir::OpWriter& write, Value wanted) {
    const auto find = [&](Value value) {
      const auto found = computed_.find({false, value});
      return is_in_scope_[value] ? value : found != computed_.end() ? found->second : -1;
    };
    for (std::vector pending{wanted}; !pending.empty();) {
      const Value value = pending.back();
      if (find(value) >= 0) {
        pending.pop_back();
        continue;
      }
      Op op = *uses_.definition(value);
      if (const auto lacking = std::ranges::find(op.operands, -1, find); lacking != op.operands.end()) {
        pending.push_back(*lacking);
        continue;
      }
      for (Value& operand : op.operands) operand = find(operand);
      const bool is_check = op.code == OpCode::check_index;
      const Value copy = is_check ? op.operands[0] : write.append(std::move(op), result.type(value));
      computed_[{false, value}] = copy;
    }
    return find(wanted);
  }

  const ir::Uses& uses_;
  const Analysis& analysis_;
  std::vector<bool> is_in_scope_;
  std::map<std::pair<bool, int>, Value> computed_;  // by true and a mask, or by false and a value
};

}  // namespace

ir::Function rewrite(const ir::Function& function, const ir::Uses& uses, const Analysis& analysis) {
  Rewriter rewriter(function, uses, analysis);
  rewriter.result.body = rewriter.rewrite(function.body);
  return std::move(rewriter.result);
}

}  // namespace tegula::detail::passes::padding
