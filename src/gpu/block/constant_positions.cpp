#include "gpu/block/constant_positions.hpp"

#include <map>

#include "gpu/block/kernel.hpp"
#include "ir/evaluate.hpp"
#include "ir/op_table.hpp"

namespace tegula::detail::gpu {
namespace {

/// A tile's elements along one axis. One entry stands for all.
using ConstantLine = std::optional<std::vector<ir::Bits>>;

class LineEvaluator {
 public:
  LineEvaluator(const ir::Function& function, const ir::Uses& uses, int axis)
      : function_(function), uses_(uses), axis_(axis) {}

  const ConstantLine& of(ir::Value value, int depth = 0) {
    constexpr int max_depth = 32;
    if (const auto found = lines_.find(value); found != lines_.end()) return found->second;
    const ir::Op* op = uses_.definition(value);
    const bool may_be_constant = op != nullptr && depth < max_depth && !ir::is_float(function_.type(value).dtype);
    return lines_[value] = may_be_constant ? evaluate(*op, depth) : std::nullopt;
  }

 private:
  ConstantLine evaluate(const ir::Op& op, int depth) {
    const auto& [dtype, shape] = function_.type(op.result());
    if (op.code == OpCode::constant) return std::vector{op.bits};
    if (op.code == OpCode::broadcast || is(op, Note::Kind::convert)) return of(op.operands[0], depth + 1);
    if (op.code == OpCode::iota ? op.axis != axis_ : !ir::is_elementwise(op.code) || op.code == OpCode::inline_ptx)
      return std::nullopt;
    std::vector<ir::Bits> line(shape.rank() > 0 ? shape[axis_] : 1);
    for (std::size_t place = 0; place < line.size(); ++place) {
      std::array<ir::Bits, 3> operands{};
      for (std::size_t index = 0; index < op.operands.size(); ++index) {
        const ConstantLine& operand = of(op.operands[index], depth + 1);
        if (!operand) return std::nullopt;
        operands.at(index) = (*operand)[place % operand->size()];
      }
      line[place] = op.code == OpCode::iota
                        ? place
                        : ir::evaluate(op.code, function_.type(op.operands.back()).dtype, dtype, operands);
    }
    return line;
  }

  const ir::Function& function_;
  const ir::Uses& uses_;
  int axis_;
  std::map<ir::Value, ConstantLine> lines_;
};

}  // namespace

std::optional<std::vector<i64>> constant_positions(const ir::Function& function, const ir::Uses& uses,
                                                   const ir::Op& take) {
  const ConstantLine line = LineEvaluator(function, uses, take.axis).of(take.operands[1]);
  if (!line) return std::nullopt;
  std::vector<i64> positions(function.type(take.result()).shape[take.axis]);
  const i64 last = function.type(take.operands[0]).shape[take.axis] - 1;
  for (std::size_t place = 0; place < positions.size(); ++place)
    positions[place] = std::min<i64>(static_cast<std::uint32_t>((*line)[place % line->size()]), last);
  return positions;
}

}  // namespace tegula::detail::gpu
