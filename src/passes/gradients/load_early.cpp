// An output's gradient is first needed after the recomputed reductions, and no later compiler moves a load across their
// barriers. So a program would wait for memory twice.
#include <set>

#include "ir/op_table.hpp"
#include "passes/gradients/sweep.hpp"

namespace tegula::detail::passes::gradients {
namespace {

/// More would take the registers that the reductions need.
constexpr int max_early_loads = 4;

void move_loads_up(const ir::Function& function, ir::Region& region) {
  std::vector<Op> ops, later;  // `later` starts with the first reduction since the last loop or branch
  std::set<Value> late;
  int moved = 0;
  const auto flush = [&] {
    std::ranges::move(std::exchange(later, {}), std::back_inserter(ops));
    late.clear(), moved = 0;
  };
  for (Op& op : region.ops) {
    for (ir::Region& inner : op.regions) move_loads_up(function, inner);
    if (!op.regions.empty()) flush();
    const bool is_input = op.code == OpCode::load && op.piece_of < 0;
    const bool is_index = op.results.size() == 1 && function.type(op.result()) == ir::Type{DType::i64, {}} &&
                          ir::info(op.code).family != ir::Family::memory;
    const bool is_ready = std::ranges::none_of(op.operands, [&](Value operand) { return late.contains(operand); });
    const bool combines = op.regions.empty() && (op.code == OpCode::reduce || op.code == OpCode::scan);
    const bool stays_early =
        later.empty() ? !combines : is_ready && (is_index || (is_input && moved++ < max_early_loads));
    if (!stays_early) late.insert(op.results.begin(), op.results.end());
    (stays_early ? ops : later).push_back(std::move(op));
  }
  flush();
  region.ops = std::move(ops);
}

}  // namespace

void load_early(ir::Function& function) {
  if (!has_matmul(function)) move_loads_up(function, function.body);
}

}  // namespace tegula::detail::passes::gradients
