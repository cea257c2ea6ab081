// Until a kernel waits for those before it on its stream, it writes nothing and reads only inputs that are not late.
#include "gpu/block/axis_info.hpp"
#include "gpu/block/editor.hpp"
#include "gpu/passes/copies.hpp"
#include "gpu/passes/passes.hpp"
#include "ir/op_table.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::gpu {
namespace {

/// A third of the registers that a thread can have.
constexpr int max_early_bytes_per_thread = 320;

/// Early loads go out in this many round trips. All at once, they fill the memory's queues, and the kernel before waits
/// behind them. Fewer bytes than the least are not worth pacing, and more loads than the most come from a long kernel.
constexpr int round_trips = 4, least_paced_bytes = 64, most_paced_loads = 8;
/// What a thread is taken to need beside its early loads.
constexpr int other_registers = 24;

/// A full GPU then prefetches 17 MB at most, which L2 can keep until it is used.
constexpr i64 prefetched_bytes_per_thread = 64;
constexpr i64 max_prefetched_iterations = 4;
/// Each costs a pass over the kernel.
constexpr int max_prefetches = 16;

bool is_held_up(const Kernel& kernel, const ir::Op& op) {
  if (ir::info(op.code).family != ir::Family::memory) return op.code == OpCode::print;
  return op.parameter < 0 || kernel.main().function.parameters[op.parameter].is_written() ||
         kernel.specialization.is_late(op.parameter);
}

bool can_move_up(const Kernel& kernel, const ir::Op& op) {
  if (!op.regions.empty() || is_held_up(kernel, op)) return false;
  switch (ir::info(op.code).family) {
    case ir::Family::source:
    case ir::Family::elementwise:
    case ir::Family::memory: return true;
    case ir::Family::tile: return op.code <= OpCode::permute;
    default: return op.code == OpCode::check_index || op.code == OpCode::check_elements;
  }
}

/// For each operation of the body, whether it is one of the first loads that can be made early, or feeds one.
std::vector<bool> early_loads(const Kernel& kernel) {
  const Role& role = kernel.main();
  const std::vector<ir::Op>& ops = role.function.body.ops;
  std::vector<bool> is_available(role.function.types.size()), is_needed = is_available;
  int bytes = 0;
  for (const ir::Op& op : ops) {
    if (!can_move_up(kernel, op) ||
        !std::ranges::all_of(op.operands, [&](ir::Value value) { return is_available[value]; }))
      continue;
    if (ir::info(op.code).family == ir::Family::memory) {
      const int own = role.layouts[op.result()].register_count() * size_of(role.function.type(op.result()).dtype);
      if (bytes + own > max_early_bytes_per_thread) continue;
      bytes += own;
      is_needed[op.result()] = true;
    }
    is_available[op.result()] = true;
  }
  std::vector<bool> chosen(ops.size());
  for (std::size_t i = ops.size(); i-- > 0;) {
    chosen[i] = ops[i].results.size() == 1 && is_needed[ops[i].result()];
    for (const ir::Value operand : ops[i].operands) is_needed[operand] = is_needed[operand] || chosen[i];
  }
  return chosen;
}

/// An early load of a tile that differs from program to program, as weights do, is marked to leave the caches first. In
/// the first wave it is also paced: loads that all start at once end with the earlier kernel's last ones, and memory
/// then idles through the hand-over.
void pace_loads(const Kernel& kernel, const AxisAnalysis& axes, std::vector<ir::Op>& early) {
  const Role& role = kernel.main();
  std::vector<bool> is_own(role.function.types.size());  // to the program
  std::vector<std::pair<ir::Op*, int>> paced;
  int vectors = 0, bytes = 0;
  for (ir::Op& op : early) {
    if (op.results.size() != 1) continue;
    is_own[op.result()] = op.code == OpCode::program_id || op.piece_of >= 0 ||
                          std::ranges::any_of(op.operands, [&](ir::Value value) { return is_own[value]; });
    if (op.code != OpCode::load || op.extension || !is_own[op.result()] || is_held_up(kernel, op)) continue;
    const Layout& layout = role.layouts[op.result()];
    const auto [axis, widest] = axes.of_access(op);
    const int vector = std::min(widest, layout.run_along(axis)), size = size_of(role.function.type(op.result()).dtype);
    if (vector * size < 8 || vector * size > kernel.specialization.tensors[op.parameter].unit_alignment ||
        layout.has_copies())
      continue;
    paced.emplace_back(&op, vectors);
    vectors += layout.register_count() / vector;
    bytes += layout.register_count() * size;
  }
  Note note(Note::Kind::streaming);
  note.pace.vectors = vectors;
  if (kernel.specialization.late_inputs != 0 && bytes >= least_paced_bytes && count_of(paced) <= most_paced_loads)
    note.pace.at_once = divide_up(vectors, round_trips);
  note.pace.resident_blocks =
      std::clamp(kernel.target.registers / role.threads / std::max(bytes / 4 + other_registers, 32), 1, 32);
  for (const auto& [op, first] : paced) note.pace.first = first, annotate(*op, note);
}

}  // namespace

void prefetch_before_wait(Kernel& kernel) {
  if (kernel.specialization.late_inputs == 0 || !kernel.pipelines.empty()) return;
  ir::Function& function = kernel.main().function;
  for (const ir::Op& loop : function.body.ops) {
    if (loop.code != OpCode::loop || ir::Uses(function).constant(loop.operands[2]) != 1) continue;
    std::vector<const ir::Op*> loads;
    i64 bytes = 0;
    for (const ir::Op& op : loop.regions[0].ops) {
      if (op.code != OpCode::load || count_of(loads) == max_prefetches) continue;
      const ir::Type& type = function.type(op.result());
      const passes::Slice steps = passes::backward_slice(function, [&](const ir::Op& root) { return &root == &op; });
      const auto is_early = [&](const ir::Op* step) {
        // Hoisted checks stand in a branch, which can move only as a whole.
        const bool is_whole_branch =
            step->code == OpCode::branch &&
            !holds_within(*step, [&](const ir::Op& inner) { return !steps.has(inner); }) &&
            std::ranges::all_of(step->results, [&](ir::Value result) { return steps.has(result); });
        return can_run_ahead(function, *step) && !is_held_up(kernel, *step) &&
               (step == &loop || is_whole_branch || can_move_up(kernel, *step));
      };
      if (element_count(type.shape) < kernel.target.warp_size || !std::ranges::all_of(steps.ops, is_early)) continue;
      loads.push_back(&op);
      bytes += element_count(type.shape) * size_of(type.dtype);
    }
    if (loads.empty()) return;
    const i64 iterations =
        std::clamp<i64>(prefetched_bytes_per_thread * kernel.main().threads / bytes, 1, max_prefetched_iterations);
    const passes::Slice slice =
        passes::backward_slice(function, [&](const ir::Op& op) { return contains(loads, &op); });
    Editor editor(function);
    ir::OpWriter& write = editor.before(loop);
    first_iterations(function, write, loop, slice, iterations);
    auto copy = write.ops.back().regions[0].ops.begin();
    for (const ir::Op& op : loop.regions[0].ops) {
      if (!slice.has(op)) continue;
      if (contains(loads, &op) && !slice.has(op.result())) annotate(*copy, Note(Note::Kind::prefetch));
      ++copy;
    }
    return editor.commit();
  }
}

void place_wait(Kernel& kernel) {
  Role& role = kernel.main();
  // A wait for a stage is bounded, so it must not begin until the earlier kernels have ended.
  role.waits_first = !kernel.pipelines.empty();
  if (role.waits_first) return;
  std::vector<ir::Op>& ops = role.function.body.ops;
  const auto waits = [&](const ir::Op& op) { return is_held_up(kernel, op); };
  std::vector<bool> is_early(ops.size()), prefetches = is_early;
  if (kernel.specialization.late_inputs != 0) {
    is_early = early_loads(kernel);
    const passes::Slice slice =
        passes::backward_slice(role.function, [](const ir::Op& op) { return is(op, Note::Kind::prefetch); });
    for (std::size_t i = 0; i < ops.size(); ++i) prefetches[i] = slice.has(ops[i]);
  } else if (!holds_within(role.function.body, [&](const ir::Op& op) { return waits(op) && !op.results.empty(); })) {
    // Only writes are held up, so all the work before the first can overlap with earlier kernels.
    for (std::size_t i = 0; i < ops.size() && !holds_within(ops[i], waits); ++i) is_early[i] = true;
  }
  const AxisAnalysis axes(role.function, kernel.specialization);
  std::vector<ir::Op> first, early, late;
  for (std::size_t i = 0; i < ops.size(); ++i)
    (prefetches[i] ? first : is_early[i] ? early : late).push_back(std::move(ops[i]));
  ops = std::move(first);
  std::ranges::move(early, std::back_inserter(ops));
  if (kernel.specialization.late_inputs != 0) pace_loads(kernel, axes, ops);
  ops.push_back(block_op(Note(Note::Kind::wait_for_earlier_kernels), {}, role.function.where));
  std::ranges::move(late, std::back_inserter(ops));
  // A program's own tiles would also push the targets of atomics out of L2.
  const bool updates = holds_within(role.function.body, [](const ir::Op& op) { return op.code == OpCode::atomic; });
  if (kernel.specialization.late_inputs == 0 && kernel.specialization.grid_rank == 1 && updates)
    pace_loads(kernel, axes, ops);
}

}  // namespace tegula::detail::gpu
