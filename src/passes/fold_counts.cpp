#include "ir/op_writer.hpp"
#include "passes/expand.hpp"

namespace tegula::detail::passes {

void fold_counts(ir::Function& function) {
  const ir::Uses uses(function);
  std::vector<std::optional<ir::Bits>> counts(function.types.size());
  ir::replace_ops(function, [&](const ir::Op& op, ir::OpWriter& write) -> std::optional<ir::Value> {
    if (op.results.size() != 1 || !op.regions.empty() || write.type(op.result()).dtype != DType::i32)
      return std::nullopt;
    std::optional<ir::Bits>& count = counts[op.result()];
    if (op.code == OpCode::select && op.operands[1] == op.operands[2]) count = uses.constant(op.operands[1]);
    if (op.code == OpCode::reduce && op.combiner == OpCode::add && counts[op.operands[0]])
      count = ir::wrap(DType::i32, counts[op.operands[0]].value() * write.type(op.operands[0]).shape[op.axis]);
    return count ? std::optional(write.constant(DType::i32, *count, write.type(op.result()).shape)) : std::nullopt;
  });
}

}  // namespace tegula::detail::passes
