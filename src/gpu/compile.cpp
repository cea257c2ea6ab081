// Every pass of the GPU compiler, in order. Those that come before are in passes/pipeline.cpp.
#include "gpu/compile.hpp"

#include "gpu/lower/lowering.hpp"
#include "gpu/passes/count_threads.hpp"
#include "gpu/passes/passes.hpp"
#include "support/text.hpp"

namespace tegula::detail::gpu {
namespace {

struct Pass {
  std::string_view name;
  void (*run)(Kernel&);
};

constexpr auto block_passes = std::to_array<Pass>({
    {"canonicalise", canonicalise},
    {"plan_matmuls", plan_matmuls},
    {"stage_loads", stage_loads},
    {"count_stages", count_stages},
    {"specialise_warps", specialise_warps},
    {"schedule_programs", schedule_programs},
    {"pipeline_loops", pipeline_loops},
    {"prefetch_into_registers", prefetch_into_registers},
    {"form_clusters", form_clusters},
    {"prefetch_before_wait", prefetch_before_wait},
    {"prefetch_later_programs", prefetch_later_programs},
    {"evict_last_reads", evict_last_reads},
    {"assign_layouts", assign_layouts},
    {"defer_reductions", defer_reductions},
    {"overlap_matmuls", overlap_matmuls},
    {"stagger_warpgroups", stagger_warpgroups},
    {"place_wait", place_wait},
});

thread::Program run_passes(Kernel& kernel, const Observer& observe) {
  for (const auto& [name, run] : block_passes) {
    run(kernel);
    verify(kernel, name);
    if (observe) observe(name, print(kernel));
  }
  thread::Program program = lower_to_threads(kernel);
  const auto after = [&](std::string_view name) {
    verify(program, name);
    if (observe) observe(name, print(program));
  };
  remove_dead_code(program), after("lower_to_threads");
  order_computations(program), after("order_computations");
  copy_invariant_operands(program), after("copy_invariant_operands");
  copy_narrowed_accumulators(program), after("copy_narrowed_accumulators");
  batch_exchanges(program), after("batch_exchanges");
  if (!kernel.target.has_async_copies) rotate_stores(program), after("rotate_stores");
  allocate_shared_memory(program, kernel.target.max_shared_bytes);
  insert_barriers(program), after("insert_barriers");
  return program;
}

/// A store to shared memory is repeated for each block, so a cluster pays only where little passes through there.
bool suits_a_cluster(const thread::Program& program) {
  using thread::Code;
  constexpr int most_shared_bytes = 16 << 10;
  bool suits = program.shared_bytes <= most_shared_bytes;
  thread::walk(program.body, [&](const thread::Op& op) {
    suits = suits && !contains(std::array{Code::add_shared, Code::store_matrices, Code::barrier_any}, op.code);
  });
  return suits;
}

}  // namespace

Compiled compile(const ir::Function& function, const Specialization& specialization, const Target& target,
                 const Observer& observe) {
  Kernel spread{specialization, target, Ambition::plain, 0, {Role{function}}};
  spread.program_blocks = count_program_blocks(spread);
  if (spread.program_blocks > 1) {
    thread::Program program = run_passes(spread, observe);
    if (suits_a_cluster(program)) return {std::move(program), std::move(spread.remarks)};
  }
  const int most_bytes = target.max_shared_bytes + target.max_spilled_bytes;
  int bytes = 0;
  for (const Ambition ambition : {Ambition::overlapped, Ambition::staged, Ambition::plain}) {
    // How much shared memory the rest needs is known only at the end. If the pipelines have left too little, it starts
    // again.
    for (int reserved = 0;;) {
      Kernel kernel{specialization, target, ambition, reserved, {Role{function}}};
      thread::Program program = run_passes(kernel, observe);
      bytes = program.shared_bytes;
      int rest = bytes;
      for (const Pipeline& pipeline : kernel.pipelines) rest -= pipeline.stages * (pipeline.stage_bytes + 16);
      const auto is_starved = [&](const Pipeline& pipeline) {
        return pipeline.stages == 1 && pipeline.depth > 0 && specialization.options.stages != 1;
      };
      const bool has_spent_too_much =
          ambition == Ambition::overlapped && rest > 0 && std::ranges::any_of(kernel.pipelines, is_starved);
      if (bytes <= kernel.shared_budget && !has_spent_too_much) return {std::move(program), std::move(kernel.remarks)};
      if (kernel.pipelines.empty() || rest <= reserved) {
        if (bytes <= most_bytes && !has_spent_too_much) return {std::move(program), std::move(kernel.remarks)};
        break;
      }
      reserved = rest;
    }
  }
  fail_at(
      function.where,
      "kernel {}: its tiles are too large for {}: they need {} bytes of shared memory, and a block can have {}; use "
      "smaller tiles",
      quote(function.name), target.name, bytes, most_bytes);
}

}  // namespace tegula::detail::gpu
