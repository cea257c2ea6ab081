// The assembler moves nothing across a branch, and little past many calls of maths functions. If each step were done
// for a whole tile before the next, all its intermediate values would take registers at once.
#include <unordered_map>

#include "gpu/thread/ir.hpp"
#include "ir/op_table.hpp"

namespace tegula::detail::gpu::thread {
namespace {

constexpr int most_unordered_calls = 32;
constexpr std::size_t loads_in_flight = 16;

bool is_exact_function(const Op& op) {
  return op.code == Code::compute && !op.is_approximate && ir::is_maths_function(op.arithmetic);
}

bool can_move(const Op& op) { return is_pure(op.code) || (op.code == Code::load && op.is_constant && !has_effect(op)); }

/// Orders a run of operations that can move. All that follows from one group of divisions comes before the next group,
/// and any other operation just before the first that needs it. Loads come in the order given, ahead of their uses.
class Orderer {
 public:
  Orderer(std::span<const Op> run, std::vector<int> loads)
      : run_(run), loads_(std::move(loads)), sources_(run.size()), is_placed_(run.size()) {
    std::unordered_map<Value, int> definitions;
    std::vector<int> last_groups(run.size(), -1);
    std::vector<bool> is_used(run.size());
    for (int index = 0; index < count_of(run); ++index) {
      if (run[index].code == Code::divide_group) last_groups[index] = run[index].index;
      for (const Value operand : run[index].operands) {
        const auto found = definitions.find(operand);
        if (found == definitions.end()) continue;
        sources_[index].push_back(found->second);
        is_used[found->second] = true;
        last_groups[index] = std::max(last_groups[index], last_groups[found->second]);
      }
      for (const Value result : run[index].results) definitions[result] = index;
    }
    for (int index = 0; index < count_of(run); ++index) {
      if (last_groups[index] >= 0 || !is_used[index]) roots_.push_back(index);
    }
    std::ranges::stable_sort(roots_, {}, [&](int index) { return static_cast<unsigned>(last_groups[index]); });
  }

  std::vector<int> order() && {
    for (const int root : roots_) demand(root);
    return std::move(order_);
  }

 private:
  void demand(int root) {
    for (std::vector pending{root}; !pending.empty();) {
      const int index = pending.back();
      const auto missing = std::ranges::find_if(sources_[index], [&](int source) { return !is_placed_[source]; });
      if (missing != sources_[index].end()) {
        pending.push_back(*missing);
        continue;
      }
      pending.pop_back();
      if (is_placed_[index]) continue;
      is_placed_[index] = true;
      order_.push_back(index);
      for (const int source : sources_[index]) {
        if (run_[source].code != Code::load) continue;
        const auto own = static_cast<std::size_t>(std::ranges::find(loads_, source) - loads_.begin());
        for (; next_load_ < std::min(own + loads_in_flight, loads_.size()); ++next_load_)
          pending.push_back(loads_[next_load_]);
      }
    }
  }

  std::span<const Op> run_;
  std::vector<int> loads_;
  std::vector<int> roots_;
  std::vector<std::vector<int>> sources_;
  std::vector<bool> is_placed_;
  std::vector<int> order_;
  std::size_t next_load_ = 0;
};

void reorder(std::span<Op> run) {
  std::vector<int> loads = Orderer(run, {}).order();
  std::erase_if(loads, [&](int index) { return run[index].code != Code::load; });
  Block ordered;
  for (const int index : Orderer(run, std::move(loads)).order()) ordered.push_back(std::move(run[index]));
  std::ranges::move(ordered, run.begin());
}

void order_within(Block& block) {
  for (Op& op : block) std::ranges::for_each(op.blocks, order_within);
  for (auto begin = block.begin(); begin != block.end();) {
    const auto end = std::find_if_not(begin, block.end(), can_move);
    if (std::ranges::count(begin, end, Code::divide_group, &Op::code) > 1 ||
        std::count_if(begin, end, is_exact_function) > most_unordered_calls)
      reorder({begin, end});
    begin = end == block.end() ? end : end + 1;
  }
}

}  // namespace

void order_computations(Program& program) { order_within(program.body); }

}  // namespace tegula::detail::gpu::thread
