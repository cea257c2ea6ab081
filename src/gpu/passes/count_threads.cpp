#include "gpu/passes/count_threads.hpp"

#include <set>

#include "ir/op_table.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::gpu {
namespace {

/// Past so many words that last through an iteration, few blocks fit on a multiprocessor.
constexpr i64 max_lasting_words = 96;

constexpr int elements_per_thread = 32;
/// A multiprocessor then holds two of a cluster's blocks, and one computes while the other waits.
constexpr int elements_per_block = 1 << 14;

/// Of the largest tile that is loaded or stored, as a power of two.
int accessed_elements(const ir::Function& function) {
  i64 largest = 1;
  ir::walk(function.body, [&](const ir::Op& op) {
    if (ir::is_tile_access(op.code))
      largest = std::max(largest, element_count(function.type(ir::accessed_value(op)).shape));
  });
  return next_power_of_two(static_cast<int>(largest));
}

/// For each value, whether it is computed only from smaller ones. Its elements then never need registers all at once.
std::vector<bool> find_expansions(const ir::Function& function) {
  std::vector<bool> is_expansion(function.types.size());
  ir::walk(function.body, [&](const ir::Op& op) {
    const bool passes_on = ir::is_elementwise(op.code) || op.code == OpCode::reshape || op.code == OpCode::permute;
    if (op.code == OpCode::broadcast || op.code == OpCode::iota ||
        (passes_on && std::ranges::all_of(op.operands, [&](ir::Value value) { return is_expansion[value]; }))) {
      is_expansion[op.result()] = true;
    }
  });
  return is_expansion;
}

/// Of what a loop with a reduction carries, loads, and takes from outside.
i64 lasting_words(const ir::Function& function, const ir::Uses& uses, const std::vector<bool>& is_expansion,
                  const ir::Op& loop) {
  const ir::Region& body = loop.regions[0];
  if (std::ranges::none_of(body.ops, [](const ir::Op& op) { return op.code == OpCode::reduce; })) return 0;
  std::set<ir::Value> values;
  for (const ir::Op& op : body.ops) {
    if (op.code == OpCode::load || op.code == OpCode::gather) values.insert(op.result());
    for (const ir::Value operand : op.operands) {
      if (!is_expansion[operand] && (uses.definition(operand) == nullptr || &uses.region(operand) != &body))
        values.insert(operand);
    }
  }
  i64 words = 0;
  for (const ir::Value value : values) words += element_count(function.type(value).shape);
  return words;
}

/// Whether the kernel only maps elements, by much arithmetic. The assembler interleaves the work of all of a thread's
/// elements, so each of them then takes many registers.
bool is_long_map(const ir::Function& function, i64 elements) {
  constexpr int least_operations = 40;
  const auto is_other = [](const ir::Op& op) {
    return ir::is_control(op.code) || (op.code >= OpCode::reduce && op.code <= OpCode::bincount);
  };
  const auto is_work = [&](const ir::Op& op) {
    return ir::is_elementwise(op.code) && element_count(function.type(op.result()).shape) == elements;
  };
  return !holds_within(function.body, is_other) &&
         std::ranges::count_if(function.body.ops, is_work) >= least_operations;
}

}  // namespace

/// Few threads with several loads each in flight beat many, and make reductions cheaper.
int count_threads(const Kernel& kernel) {
  const int warp_size = kernel.target.warp_size;
  // Each warp of a cluster adds to the cost of a barrier.
  if (kernel.program_blocks > 1)
    return std::min(accessed_elements(kernel.main().function) / (2 * elements_per_thread),
                    kernel.program_blocks * kernel.target.max_threads);
  if (kernel.specialization.options.warps > 0)
    return std::min(kernel.specialization.options.warps * warp_size, kernel.target.max_threads);
  const ir::Function& function = kernel.main().function;
  const ir::Uses uses(function);
  const std::vector<bool> is_expansion = find_expansions(function);
  i64 largest = 1, held = 1, lasting = 0, carried = 1, loaded = 1;
  int sorted_bytes = 0;  // for each element
  ir::walk(function.body, [&](const ir::Op& op) {
    for (const ir::Value value : op.results) {
      const i64 count = element_count(function.type(value).shape);
      largest = std::max(largest, count), held = std::max(held, is_expansion[value] ? count / 4 : count);
    }
    if (ir::writes_memory(op.code) && !op.operands.empty())
      held = std::max(held, element_count(function.type(op.operands[0]).shape));
    if (op.code == OpCode::load) loaded = std::max(loaded, element_count(function.type(op.result()).shape));
    if (op.code == OpCode::sort)
      sorted_bytes = std::max({sorted_bytes, size_of(function.type(op.results[0]).dtype), 4});
    if (op.code != OpCode::loop) return;
    lasting = std::max(lasting, lasting_words(function, uses, is_expansion, op));
    for (const ir::Value value : op.results) carried = std::max(carried, element_count(function.type(value).shape));
  });
  const int elements = next_power_of_two(static_cast<int>(held)), spread = next_power_of_two(static_cast<int>(largest));
  // A matmul needs the registers that more threads would take.
  const int most = std::min(holds_within(function.body, is_mma) ? std::clamp(elements / 128, 256, 1024) : 1024,
                            kernel.target.max_threads);
  // Each warp repeats a loop's scalar work. But a program that reduces an expansion to many results is one of few.
  const bool loops = holds_within(function.body, [](const ir::Op& op) { return op.code == OpCode::loop; });
  // It otherwise takes a thread for each vector that it loads, since more would repeat the loads.
  // Each warp also repeats the loading and checking of a gather's indices.
  const bool checks = holds_within(function.body, [](const ir::Op& op) { return op.code == OpCode::check_elements; });
  const int in_loops = spread > elements ? next_power_of_two(static_cast<int>(std::max(carried, loaded / 4)))
                                         : std::max(std::min(elements / 8, checks ? 32 : 64), elements / 16);
  // A sort gains from every step that stays within a thread.
  const int least = sorted_bytes > 0 ? 1 : loops ? std::min(in_loops, 128) : std::min(spread / 8, 128);
  // But a long one crosses warps anyway, and its network then runs short of registers.
  const int each = sorted_bytes > 0 && elements > 1024 ? 64 / sorted_bytes
                   : is_long_map(function, held)       ? 8
                                                       : elements_per_thread;
  const int threads = std::clamp(std::max(elements / each, least), warp_size, most);
  return lasting > max_lasting_words * threads && threads < 512 && threads < most ? 2 * threads : threads;
}

int count_program_blocks(const Kernel& kernel) {
  const ir::Function& function = kernel.main().function;
  const auto moves_elements = [](const ir::Op& op) { return is_mma(op) || op.code == OpCode::sort; };
  if (kernel.specialization.options.warps > 0 || holds_within(function.body, moves_elements)) return 1;
  const int elements = accessed_elements(function);
  if (elements <= kernel.target.max_threads * elements_per_thread) return 1;
  return std::min(elements / elements_per_block, kernel.target.max_cluster_blocks);
}

}  // namespace tegula::detail::gpu
