// The assembler moves nothing across a branch, and little past many calls of maths functions. If each step were done
// for a whole tile before the next, all its intermediate values would take registers at once.
#include <unordered_map>

#include "gpu/thread/ir.hpp"

namespace tegula::detail::gpu::thread {
namespace {

constexpr int most_unordered_calls = 32;

bool is_exact_function(const Op& op) {
  return op.code == Code::compute && !op.is_approximate && op.arithmetic >= OpCode::pow &&
         op.arithmetic <= OpCode::expm1;
}

/// Puts each of a run of pure operations just before the first that needs it.
void order_depth_first(std::span<Op> run) {
  std::unordered_map<Value, int> sources;
  std::vector<bool> is_operand(run.size()), is_placed(run.size());
  for (int index = 0; index < count_of(run); ++index) {
    for (const Value operand : run[index].operands) {
      if (const auto found = sources.find(operand); found != sources.end()) is_operand[found->second] = true;
    }
    for (const Value result : run[index].results) sources[result] = index;
  }
  Block ordered;
  std::vector<int> pending;
  for (int root = 0; root < count_of(run); ++root) {
    if (!is_operand[root]) pending.push_back(root);
    while (!pending.empty()) {
      Op& op = run[pending.back()];
      const auto missing = std::ranges::find_if(
          op.operands, [&](Value operand) { return sources.contains(operand) && !is_placed[sources.at(operand)]; });
      if (missing != op.operands.end()) {
        pending.push_back(sources.at(*missing));
        continue;
      }
      is_placed[pending.back()] = true;
      pending.pop_back();
      ordered.push_back(std::move(op));
    }
  }
  std::ranges::move(ordered, run.begin());
}

void order_within(Block& block) {
  for (Op& op : block) std::ranges::for_each(op.blocks, order_within);
  for (auto begin = block.begin(); begin != block.end();) {
    const auto end = std::find_if(begin, block.end(), [](const Op& op) { return !is_pure(op.code); });
    if (std::ranges::count(begin, end, Code::divide_group, &Op::code) > 1 ||
        std::count_if(begin, end, is_exact_function) > most_unordered_calls)
      order_depth_first({begin, end});
    begin = end == block.end() ? end : end + 1;
  }
}

}  // namespace

void order_computations(Program& program) { order_within(program.body); }

}  // namespace tegula::detail::gpu::thread
