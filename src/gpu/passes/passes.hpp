// The passes on the block IR. gpu/compile.cpp gives their order.
#pragma once

#include "gpu/block/kernel.hpp"

namespace tegula::detail::gpu {

/// Gives one form to what can be spelt in several: an affine gather becomes a load, `sum + mma(a, b)` an accumulation,
/// and `a * b + c` an fma. It drops the checks that the launch has settled, and expands what no GPU has.
void canonicalise(Kernel& kernel);
/// A part of that. If a kernel multiplies batches of large matrices, and never mixes their members, it loops over them.
void loop_over_batches(ir::Function& function);

/// Chooses each matmul's instruction, sides and accumulator layout, and with them the number of threads.
void plan_matmuls(Kernel& kernel);

/// Turns the loads that feed matmuls, and the others in their loops, into copies to pipelines in shared memory.
void stage_loads(Kernel& kernel);

/// Lets asynchronous matmuls run on until their results are needed, even into a loop's next iteration.
void overlap_matmuls(Kernel& kernel);

/// Shares out shared memory among the pipelines.
void count_stages(Kernel& kernel);

/// Moves the copies to producer warps, which run ahead of the others, and into their next program.
void specialise_warps(Kernel& kernel);
/// Chooses the order of the programs, and whether each block runs several.
void schedule_programs(Kernel& kernel);
/// Without producers, has each loop issue the copies of a later iteration.
void pipeline_loops(Kernel& kernel);
/// Has a loop load into registers, an iteration ahead, what it would otherwise wait for.
void prefetch_into_registers(Kernel& kernel);

/// Has a program that reduces very large tiles prefetch the tiles of the one that will take its place.
void prefetch_later_programs(Kernel& kernel);

/// If several loops read one input, has what the last of them loads leave L2 first.
void evict_last_reads(Kernel& kernel);

/// Pairs programs that need the same tiles.
void form_clusters(Kernel& kernel);
/// Has two or three warpgroups keep out of step, so that one's arithmetic runs under another's matmuls.
void stagger_warpgroups(Kernel& kernel);

/// Gives every tile a layout, and converts or recomputes those that are wanted in several.
void assign_layouts(Kernel& kernel);

/// Moves the part of a reduction that crosses threads out of a loop that only accumulates it.
void defer_reductions(Kernel& kernel);

/// A kernel may start while earlier ones run. The first has it prefetch meanwhile; the second places its wait for them
/// after all that can come before.
void prefetch_before_wait(Kernel& kernel);
void place_wait(Kernel& kernel);

}  // namespace tegula::detail::gpu
