// Removes the clutter that the rules leave. Unlike `simplify`, it may change the sign of a zero, and how a sum or
// quotient is rounded.
#include "ir/op_table.hpp"
#include "passes/gradients/survey.hpp"
#include "passes/liveness.hpp"
#include "passes/simplify.hpp"

namespace tegula::detail::passes::gradients {
namespace {

class Peepholes {
 public:
  explicit Peepholes(const ir::Function& function)
      : function_(function),
        uses_(function),
        has_mma_(has_matmul(function)),
        decisive_(backward_slice(function, [&](const Op& op) { return has_steps(op); })) {}

  std::optional<Value> rewrite(Writer& write, const Op& op) {
    switch (op.code) {
      case OpCode::add: return ir::is_float(write.type(op.result()).dtype) ? of_sum(write, op) : std::nullopt;
      case OpCode::divide: return of_quotient(write, op);
      case OpCode::cast: return of_cast(write, op);
      case OpCode::permute: return of_permutation(write, op);
      case OpCode::load: return has_mma_ ? std::nullopt : earlier_load(op);
      default: return std::nullopt;
    }
  }

 private:
  bool is_zero(Value value) const { return uses_.constant(value) == 0; }
  const Op* sole_product(Value value) const {
    const Op* mma = uses_.defined_by(value, OpCode::mma);
    return mma != nullptr && uses_.users(value).size() == 1 && is_zero(mma->operands[2]) ? mma : nullptr;
  }

  /// Whether an operand's last bit could change the result by much.
  bool has_steps(const Op& op) const {
    if (op.operands.empty() || op.results.empty() || !ir::is_float(function_.type(op.operands[0]).dtype)) return false;
    if (op.code == OpCode::equal) return !is_zero(op.operands[1]);
    return !ir::is_float(function_.type(op.result()).dtype) ||
           contains(std::array{OpCode::floor, OpCode::ceil, OpCode::rint, OpCode::remainder}, op.code);
  }

  /// Divisions are slow, and the gradient already needs the divisor's reciprocal.
  std::optional<Value> of_quotient(Writer& write, const Op& op) const {
    const ir::Type type = write.type(op.result());
    if (!ir::is_float(type.dtype) || type.is_scalar() || decisive_.has(op)) return std::nullopt;
    const auto inverts = [&](const Op* other) {
      return other->code == OpCode::divide && other->operands[1] == op.operands[1] &&
             other->is_approximate == op.is_approximate &&
             uses_.constant(other->operands[0]) == ir::float_bits(type.dtype, 1);
    };
    if (inverts(&op) || std::ranges::none_of(uses_.users(op.operands[1]), inverts)) return std::nullopt;
    Op inverse = op;
    inverse.operands[0] = write.constant(type.dtype, ir::float_bits(type.dtype, 1), type.shape);
    return write.apply(OpCode::multiply, {op.operands[0], write.append(std::move(inverse), type)});
  }

  std::optional<Value> of_sum(Writer& write, const Op& op) const {
    const Value a = op.operands[0], b = op.operands[1];
    if (is_zero(a) || is_zero(b)) return is_zero(a) ? b : a;
    // The gradients of a tile's parts come together side by side.
    const Op *left = uses_.defined_by(a, OpCode::concatenate), *right = uses_.defined_by(b, OpCode::concatenate);
    if (left != nullptr && right != nullptr && left->axis == right->axis &&
        write.type(left->operands[0]) == write.type(right->operands[0])) {
      const Value first = write.apply(OpCode::add, {left->operands[0], right->operands[0]});
      return write.concatenate(first, write.apply(OpCode::add, {left->operands[1], right->operands[1]}), left->axis);
    }
    // Added one at a time, matmuls can share an accumulator.
    const Op* inner = uses_.defined_by(b, OpCode::add);
    if (inner == nullptr || uses_.users(b).size() > 1 || sole_product(inner->operands[1]) == nullptr)
      return std::nullopt;
    return write.apply(OpCode::add, {write.apply(OpCode::add, {a, inner->operands[0]}), inner->operands[1]});
  }

  /// An output's gradient that goes straight into a matmul is widened and then narrowed.
  std::optional<Value> of_cast(Writer& write, const Op& op) const {
    const Op* reshape = uses_.defined_by(op.operands[0], OpCode::reshape);
    const Op* widening = uses_.defined_by(reshape != nullptr ? reshape->operands[0] : op.operands[0], OpCode::cast);
    const auto [dtype, shape] = write.type(op.result());
    if (widening == nullptr || !ir::is_narrow(dtype) || write.type(widening->operands[0]).dtype != dtype ||
        write.type(widening->result()).dtype != DType::f32) {
      return std::nullopt;
    }
    return write.reshape(widening->operands[0], shape);
  }

  std::optional<Value> of_permutation(Writer& write, const Op& op) const {
    if (const Op* inner = uses_.defined_by(op.operands[0], OpCode::permute)) {
      Shape order;
      for (const i64 axis : op.order) order.push_back(inner->order[static_cast<int>(axis)]);
      return write.permute(inner->operands[0], order);
    }
    // The operands are transposed for nothing, and the result is not.
    const Op* mma = sole_product(op.operands[0]);
    if (mma == nullptr || mma->order.rank() == 0 || op.order[-1] != op.order.rank() - 2 ||
        op.order[-2] != op.order.rank() - 1)
      return std::nullopt;
    const Value first = write.transpose(mma->operands[1]);
    return write.product(first, write.transpose(mma->operands[0]), mma->order);
  }

  std::optional<Value> earlier_load(const Op& op) {
    std::vector<const Op*>& loads = loads_[{&uses_.region(op.result()), op.operands}];
    for (const Op* other : loads) {
      if (other->parameter == op.parameter && other->piece_of == op.piece_of && other->bits == op.bits &&
          function_.type(other->result()) == function_.type(op.result())) {
        return other->result();
      }
    }
    loads.push_back(&op);
    return std::nullopt;
  }

  const ir::Function& function_;
  const ir::Uses uses_;
  bool has_mma_;    // one tile may then be wanted both in registers and in shared memory
  Slice decisive_;  // what must be recomputed to the last bit
  std::map<std::pair<const ir::Region*, std::vector<Value>>, std::vector<const Op*>> loads_;
};

}  // namespace

void tidy(Sweep& sweep) {
  constexpr int max_rounds = 16;
  ir::Function& function = sweep.function;
  bool has_changed = true;
  for (int round = 0;; ++round) {
    simplify(function);
    keep_slice(function, [&](const Op& op) {
      return ir::writes_memory(op.code) ||
             (sweep.reports_bad_indices && op.code == OpCode::check_index && !function.checks[op.check].is_settled());
    });
    if (round == max_rounds || !std::exchange(has_changed, false)) return;
    Peepholes peepholes(function);
    ir::replace_ops(function, [&](const Op& op, ir::OpWriter& out) {
      Writer write(function, op.where);
      const std::optional<Value> result = peepholes.rewrite(write, op);
      out.ops = std::move(write.ops);
      has_changed = has_changed || result;
      return result;
    });
  }
}

void inline_short_loops(Sweep& sweep) {
  const Survey survey(sweep);
  std::vector<Value> replacements(sweep.function.types.size(), -1);
  const Edit edit = [&](Writer& write, const Op& op) {
    const u64 count = op.code == OpCode::loop ? survey.iterations(op).value_or(2) : 2;
    if (count > 1) return false;
    const ir::Region& body = op.regions[0];
    replacements[body.arguments[0]] = op.operands[0];
    for (int position = 0; position < count_of(op.results); ++position) {
      const Value first = replacements[body.arguments[1 + position]] = op.operands[ir::loop_bound_count + position];
      replacements[op.results[position]] = count == 1 ? body.yields[position] : first;
    }
    if (count == 1) std::ranges::move(edited(sweep.function, body, edit).ops, std::back_inserter(write.ops));
    return true;
  };
  sweep.function.body = edited(sweep.function, survey.function.body, edit);
  ir::replace_uses(sweep.function.body, replacements);
  tidy(sweep);
}

}  // namespace tegula::detail::passes::gradients
