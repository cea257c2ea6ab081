// Producer warps, the stages that they fill, and the clusters in which they share copies.
#include "gpu/passes/passes.hpp"
#include "ir/op_table.hpp"
#include "passes/liveness.hpp"
#include "passes/padding/masks.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::gpu {
namespace {

constexpr int barrier_bytes_per_stage = 16;

/// Beside three warpgroups, a producer leaves each thread 128 registers at the start, and one instruction must fit
/// there.
bool can_have_producers(const Kernel& kernel) {
  if (kernel.pipelines.empty() || !kernel.target.moves_registers || !kernel.specialization.options.producer_warps)
    return false;
  if (!holds_within(kernel.main().function.body, is_mma)) return false;
  const int group = kernel.target.warpgroup_size(), threads = kernel.main().threads;
  if (threads <= 2 * group) return threads % group == 0;
  return threads == 3 * group && !holds_within(kernel.main().function.body, [](const ir::Op& op) {
           return is_mma(op) && note_of(op)->matmul.accumulator.register_count() > 96;
         });
}

/// A copy of the function with only these copies, and what leads to them.
ir::Function producer_of(const ir::Function& whole_function, const std::vector<int>& buffers, const Kernel& kernel) {
  ir::Function function = whole_function;
  const auto fills = [&](int pipeline) {
    return std::ranges::any_of(buffers, [&](int buffer) { return kernel.buffers[buffer].pipeline == pipeline; });
  };
  passes::keep_slice(function, [&](const ir::Op& op) {
    if (is(op, Note::Kind::copy)) return contains(buffers, note_of(op)->buffer);
    return (is(op, Note::Kind::acquire) || is(op, Note::Kind::commit)) && fills(note_of(op)->pipeline);
  });
  return function;
}

bool reads_late_input(const Kernel& kernel, const ir::Function& function) {
  return holds_within(function.body, [&](const ir::Op& op) {
    return ir::info(op.code).family == ir::Family::memory && kernel.specialization.is_late(op.parameter);
  });
}

/// Whether the roots, or the loops and branches around them, can differ between programs along `axis`.
bool vary_along(const ir::Function& function, int axis, const std::function<bool(const ir::Op&)>& is_root) {
  return std::ranges::any_of(passes::backward_slice(function, is_root).ops, [&](const ir::Op* op) {
    if (op->code == OpCode::program_id) return op->axis == axis;
    if (op->code == OpCode::tile_count)
      return op->axis == axis && function.parameters[op->parameter].is_split_along(axis);
    return op->piece_of >= 0;
  });
}

}  // namespace

void count_stages(Kernel& kernel) {
  const bool has_producers = can_have_producers(kernel);
  int deepest = 0;
  for (const Pipeline& pipeline : kernel.pipelines) deepest = std::max(deepest, pipeline.depth);
  const auto bytes_with = [&](int stages, int outer_stages) {
    int bytes = 0;
    for (Pipeline& pipeline : kernel.pipelines) {
      pipeline.stages = pipeline.depth == deepest && (deepest > 0 || has_producers) ? stages : outer_stages;
      bytes = round_up(bytes, kernel.buffers[pipeline.buffers[0]].alignment()) +
              pipeline.stages * (pipeline.stage_bytes + barrier_bytes_per_stage);
    }
    return bytes + kernel.reserved_shared_bytes;
  };
  int room = kernel.target.max_shared_bytes;
  // A second stage for what a program loads once lets the next program start without waiting for it. But a loop's third
  // stage is worth more.
  const auto count_outer = [&] {
    return has_producers && bytes_with(bytes_with(3, 1) <= room ? 3 : 2, 2) <= room ? 2 : 1;
  };
  // A lone warpgroup cannot keep the tensor cores busy, so it leaves room for a second block.
  // Beside a producer of as many threads, the registers of a large accumulator rule that out.
  const bool is_large = holds_within(kernel.main().function.body, [](const ir::Op& op) {
    return is_mma(op) && note_of(op)->matmul.accumulator.register_count() > 64;
  });
  const bool is_alone = kernel.main().threads <= kernel.target.warpgroup_size() &&
                        !(has_producers && is_large && !std::ranges::all_of(kernel.buffers, &Buffer::is_bulk));
  int stages = has_producers && !is_alone ? 8 : holds_within(kernel.main().function.body, is_mma) ? 4 : 3;
  if (kernel.specialization.options.stages > 0) {
    stages = kernel.specialization.options.stages;
  } else if (is_alone && bytes_with(2, count_outer()) <= room / 2 - 1024) {
    room = room / 2 - 1024;
  }
  const int outer_stages = count_outer();
  kernel.shared_budget = kernel.pipelines.empty() ? kernel.target.max_shared_bytes : room;
  while (bytes_with(stages, outer_stages) > room && stages > 1) --stages;
}

void specialise_warps(Kernel& kernel) {
  if (!can_have_producers(kernel)) return;
  const ir::Function original = kernel.main().function;
  std::array<std::vector<int>, 2> by_lateness;
  bool needs_many_threads = false;
  for (int index = 0; index < count_of(kernel.buffers); ++index) {
    const ir::Function alone = producer_of(original, {index}, kernel);
    by_lateness[reads_late_input(kernel, alone) ? 1 : 0].push_back(index);
    needs_many_threads =
        needs_many_threads || !kernel.buffers[index].is_bulk || holds_within(alone.body, [&](const ir::Op& op) {
          return !op.extension && std::ranges::any_of(op.results, [&](ir::Value value) {
            return element_count(alone.type(value).shape) > 1;
          });
        });
  }
  // Otherwise there is a thread for each kind, so that the copies that no earlier kernel holds up start at once.
  if (needs_many_threads) std::ranges::move(std::exchange(by_lateness[1], {}), std::back_inserter(by_lateness[0]));
  std::vector<bool> is_checked(original.checks.size());
  for (const std::vector<int>& buffers : by_lateness) {
    if (buffers.empty()) continue;
    Role& producer = kernel.roles.emplace_back(
        Role{producer_of(original, buffers, kernel), needs_many_threads ? kernel.target.warpgroup_size() : 1});
    producer.waits_first = reads_late_input(kernel, producer.function);
    ir::walk(producer.function.body, [&](const ir::Op& op) {
      if (op.check >= 0) is_checked[op.check] = true;
    });
  }
  ir::Function& function = kernel.main().function;
  // A while loop must hear of every failure. Elsewhere it is enough that some thread reports it.
  const bool needs_checks = holds_within(function.body, [](const ir::Op& op) { return op.is_while; });
  passes::keep_slice(function, [&](const ir::Op& op) {
    if (is(op, Note::Kind::acquire) || is(op, Note::Kind::copy) || is(op, Note::Kind::commit)) return false;
    return op.check >= 0 ? needs_checks || !is_checked[op.check] : passes::has_effect(function, op);
  });
}

/// A persistent block's programs are dealt out in advance, so they must add up to equal work. Folding sees to that
/// where the work follows from the position along one axis. Elsewhere the hardware deals better.
void schedule_programs(Kernel& kernel) {
  const LaunchOptions& options = kernel.specialization.options;
  const bool is_automatic = options.schedule == Schedule::automatic;
  const bool shares_inputs =
      kernel.target.has_async_copies ? !kernel.pipelines.empty() : holds_within(kernel.main().function.body, is_mma);
  kernel.schedule = !is_automatic ? options.schedule : shares_inputs ? Schedule::banded : Schedule::row_major;
  if (!kernel.has_producers()) return;
  kernel.is_persistent = options.persistent || !kernel.specialization.is_small_grid;
  if (!is_automatic || options.clustered || !kernel.specialization.is_small_grid) return;
  const ir::Function& function = kernel.main().function;
  const ir::Uses uses(function);
  const passes::padding::Masks masks(function, uses, nullptr);
  // Programs that share out one sum, in turn or in equal parts, have equal work.
  const auto multiplies = [&](const ir::Op& op) {
    if (!ir::is_control(op.code) || !holds_within(op, is_mma)) return false;
    if (op.code == OpCode::branch || op.is_while) return true;
    const auto &begin = masks.forms().of(op.operands[0]), &end = masks.forms().of(op.operands[1]);
    return uses.constant(op.operands[2]).has_value() && !(begin && end && (*end - *begin).terms.empty());
  };
  const passes::Slice steering = passes::backward_slice(function, multiplies);
  std::vector<int> axes;
  for (int axis = 0; axis < kernel.specialization.grid_rank; ++axis) {
    const auto is_position = [&](const ir::Op* op) { return op->code == OpCode::program_id && op->axis == axis; };
    if (std::ranges::any_of(steering.ops, is_position)) axes.push_back(axis);
  }
  if (axes.empty()) return;
  const auto reads = [](const ir::Op* op) { return ir::info(op->code).family == ir::Family::memory; };
  if (axes.size() > 1 || std::ranges::any_of(steering.ops, reads)) {
    kernel.is_persistent = false;
  } else {
    kernel.schedule = Schedule::folded, kernel.folded_axis = axes[0];
  }
}

void form_clusters(Kernel& kernel) {
  if (kernel.target.max_cluster_blocks < 2 || !kernel.specialization.options.clustered || !kernel.has_producers())
    return;
  const int axis = kernel.specialization.grid_rank - 2;
  const std::span producers = std::span(kernel.roles).subspan(1);
  const auto is_control = [](const ir::Op& op) { return ir::is_control(op.code); };
  if (std::ranges::any_of(producers, [&](const Role& role) { return vary_along(role.function, axis, is_control); }))
    return;
  for (const Role& role : producers) {
    ir::walk(role.function.body, [&](const ir::Op& op) {
      if (!is(op, Note::Kind::copy)) return;
      Buffer& buffer = kernel.buffers[note_of(op)->buffer];
      const Shape rows = without_axis(role.function.type(op.result()).shape, buffer.contiguous_axis);
      // Each half must be one box, of whole groups of 8 rows.
      buffer.is_multicast = buffer.is_bulk && long_axes(rows).rank() == 1 && element_count(rows) % 16 == 0 &&
                            element_count(rows) <= 512 &&
                            !vary_along(role.function, axis, [&](const ir::Op& root) { return &root == &op; });
      if (buffer.is_multicast) kernel.cluster_blocks = 2;
    });
  }
}

}  // namespace tegula::detail::gpu
