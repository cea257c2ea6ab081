// A program that walks its data twice finds it in L2 the second time, but only if the programs around it have not
// filled L2 with what they are done with.
#include "gpu/passes/passes.hpp"
#include "ir/op_table.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::gpu {
namespace {

/// Smaller tiles are found again without help.
constexpr i64 least_bytes = 8 << 10;

/// Whether the load's place differs between programs.
bool is_private(const Kernel& kernel, const ir::Op& load) {
  const ir::Function& function = kernel.main().function;
  const passes::Slice steps = passes::backward_slice(function, [&](const ir::Op& root) { return &root == &load; });
  const auto is_position = [](const ir::Op* step) { return step->code == OpCode::program_id; };
  return load.piece_of >= 0 || std::ranges::any_of(steps.ops, is_position);
}

/// The loops that every program runs, or that stand in the first arm of a branch.
void list_loops(ir::Region& region, std::vector<ir::Op*>& loops) {
  for (ir::Op& op : region.ops) {
    if (op.code == OpCode::loop) loops.push_back(&op);
    if (op.code == OpCode::branch) list_loops(op.regions[0], loops);
  }
}

}  // namespace

void evict_last_reads(Kernel& kernel) {
  ir::Function& function = kernel.main().function;
  if (holds_within(function.body, is_mma)) return;
  std::vector<ir::Op*> loops;
  list_loops(function.body, loops);
  for (auto loop = loops.begin(); loop != loops.end(); ++loop) {
    for (ir::Op& load : (*loop)->regions[0].ops) {
      if (load.code != OpCode::load || load.extension || function.parameters[load.parameter].is_written()) continue;
      const auto reads_it = [&](const ir::Op* other) {
        return holds_within(
            *other, [&](const ir::Op& op) { return op.parameter == load.parameter && ir::is_tile_access(op.code); });
      };
      const auto& [dtype, shape] = function.type(load.result());
      if (element_count(shape) * size_of(dtype) >= least_bytes && std::any_of(loops.begin(), loop, reads_it) &&
          std::none_of(loop + 1, loops.end(), reads_it) && is_private(kernel, load))
        annotate(load, Note(Note::Kind::streaming));
    }
  }
}

}  // namespace tegula::detail::gpu
