#include "ir/op_table.hpp"
#include "passes/skip_choices.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::passes {
namespace {

using namespace ir;

constexpr int max_depth = 8;
/// Testing the corners costs about as much as masking a few elements a thread.
constexpr i64 min_elements = 1024;

/// The ends of an integer tile's values, each wrapped as the tile's own arithmetic is. They are `width` apart, which is
/// less than the type's range, so unless `high < low`, no element has wrapped past another.
struct Ends {
  Value low;
  Value high;
  i64 width = 0;
};

/// Writes scalar operations that bound a tile's elements.
class Corners {
 public:
  Corners(Function& function, const Uses& uses, SourceLocation where)
      : function_(function), uses_(uses), where_(where) {}

  std::vector<Op> ops;

  /// A scalar that, if true, shows every element of `mask` to equal `wanted`.
  std::optional<Value> is_uniformly(Value mask, bool wanted, int depth = 0) {
    mask = unarranged(mask);
    if (function_.type(mask).is_scalar()) return wanted ? mask : test(OpCode::bit_not, {mask});
    const Op* op = uses_.definition(mask);
    if (op == nullptr || depth == max_depth) return std::nullopt;
    if (op->code == OpCode::bit_not) return is_uniformly(op->operands[0], !wanted, depth + 1);
    if (op->code == OpCode::bit_and || op->code == OpCode::bit_or) {
      const auto a = is_uniformly(op->operands[0], wanted, depth + 1);
      const auto b = is_uniformly(op->operands[1], wanted, depth + 1);
      const bool needs_both = (op->code == OpCode::bit_and) == wanted;
      if (a && b) return test(needs_both ? OpCode::bit_and : OpCode::bit_or, {*a, *b});
      return needs_both ? std::nullopt : a ? a : b;
    }
    if (op->code != OpCode::less && op->code != OpCode::less_equal) return std::nullopt;
    // Where `a < b` fails, `b <= a` holds.
    const auto lesser = ends_of(op->operands[wanted ? 0 : 1], depth + 1);
    const auto greater = ends_of(op->operands[wanted ? 1 : 0], depth + 1);
    if (!lesser || !greater) return std::nullopt;
    Value holds =
        test((op->code == OpCode::less) == wanted ? OpCode::less : OpCode::less_equal, {lesser->high, greater->low});
    for (const Ends& ends : {*lesser, *greater}) {
      if (ends.width > 0) holds = test(OpCode::bit_and, {holds, test(OpCode::less_equal, {ends.low, ends.high})});
    }
    return holds;
  }

 private:
  Value append(OpCode code, std::vector<Value> operands, DType dtype) {
    Op& op = ops.emplace_back();
    op.code = code;
    op.operands = std::move(operands);
    op.results = {function_.new_value({dtype, {}})};
    op.where = where_;
    return op.result();
  }
  Value test(OpCode code, std::vector<Value> operands) { return append(code, std::move(operands), DType::boolean); }
  Value constant(i64 number, DType dtype) {
    const Value value = append(OpCode::constant, {}, dtype);
    ops.back().bits = number;
    return value;
  }

  /// The value whose elements these are, repeated or moved.
  Value unarranged(Value value) const {
    const Op* op = uses_.definition(value);
    const bool rearranges = op != nullptr && op->code >= OpCode::broadcast && op->code <= OpCode::permute;
    return rearranges ? unarranged(op->operands[0]) : value;
  }

  std::optional<Ends> ends_of(Value value, int depth) {
    value = unarranged(value);
    const Type type = function_.type(value);
    // Each level of sums at most doubles the width, so it stays below 2^32.
    if (!is_integer(type.dtype) || size_of(type.dtype) < 4) return std::nullopt;
    if (type.is_scalar()) return Ends{value, value};
    const Op* op = uses_.definition(value);
    if (op == nullptr || depth == max_depth) return std::nullopt;
    if (op->code == OpCode::iota) {
      const i64 last = type.shape[op->axis] - 1;
      return Ends{constant(0, type.dtype), constant(last, type.dtype), last};
    }
    if (op->code != OpCode::add && op->code != OpCode::subtract) return std::nullopt;
    const auto a = ends_of(op->operands[0], depth + 1);
    const auto b = ends_of(op->operands[1], depth + 1);
    if (!a || !b) return std::nullopt;
    const bool adds = op->code == OpCode::add;
    return Ends{append(op->code, {a->low, adds ? b->low : b->high}, type.dtype),
                append(op->code, {a->high, adds ? b->high : b->low}, type.dtype), a->width + b->width};
  }

  Function& function_;
  const Uses& uses_;
  SourceLocation where_;
};

}  // namespace

void skip_masks(Function& function) {
  const Function original = function;
  const Uses uses(original);
  for_each_loop_with_products(function.body, [&](Region& body) {
    std::vector<Op> ops;
    for (Op& op : body.ops) {
      Corners corners(function, uses, op.where);
      const bool is_large =
          op.code == OpCode::select && element_count(function.type(op.result()).shape) >= min_elements;
      // A mask puts a number in place of the elements that it cuts, and keeps those of its other operand.
      const int kept = is_large && uses.constant(op.operands[1]) ? 2 : 1;
      const auto is_idle = is_large ? corners.is_uniformly(op.operands[0], kept == 1) : std::nullopt;
      if (!is_idle) {
        ops.push_back(std::move(op));
        continue;
      }
      ops.insert(ops.end(), corners.ops.begin(), corners.ops.end());
      Op& branch = ops.emplace_back();
      branch.code = OpCode::branch;
      branch.operands = {*is_idle};
      branch.results = op.results;
      branch.where = op.where;
      op.results = {function.new_value(original.type(op.result()))};
      branch.regions = {{{}, {}, {op.operands[kept]}}, {{}, {op}, op.results}};
    }
    body.ops = std::move(ops);
  });
}

}  // namespace tegula::detail::passes
