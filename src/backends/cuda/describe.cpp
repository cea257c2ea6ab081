// NVIDIA's GPUs, as the compiler sees them. The layouts are those of the PTX manual's matrix fragments.
#include "backends/cuda/generate.hpp"
#include "support/once_map.hpp"
#include "support/text.hpp"

namespace tegula::detail::cuda {
namespace {

using gpu::column_axis;
using gpu::depth_axis;
using gpu::row_axis;

/// A quad of lanes shares a row of A, a column of B or a row of the accumulator. Each lane holds a word of K in each
/// half.
gpu::MatrixInstruction by_warp(std::vector<DType> dtypes, int rate, int rows = 16, int halves = 2) {
  const int run = std::max(4 / size_of(dtypes[0]), 1);
  gpu::MatrixInstruction instruction{std::move(dtypes), 1, rows, 8, 4 * run * halves, 8, false, rate, {}, {}, {}};
  instruction.a = {{{depth_axis, 4, run}, {row_axis, 8, 1}},
                   {{depth_axis, run, 1}, {row_axis, rows / 8, 8}, {depth_axis, halves, 4 * run}}};
  instruction.b = {{{depth_axis, 4, run}, {column_axis, 8, 1}}, {{depth_axis, run, 1}, {depth_axis, halves, 4 * run}}};
  instruction.accumulator = {{{column_axis, 4, 2}, {row_axis, 8, 1}}, {{column_axis, 2, 1}, {row_axis, rows / 8, 8}}};
  return instruction;
}

gpu::Target description_of(Target card, bool is_hopper) {
  gpu::Target target;
  target.name = card.name();
  target.max_shared_bytes = card.max_shared_bytes();
  target.registers = 64 * 1024;
  target.max_thread_registers = 255;
  std::vector<std::vector<DType>> kinds{{DType::f16}, {DType::bf16}, {DType::tf32}, {DType::i8, DType::u8}};
  if (card.multiplies_8_bit_floats()) kinds.push_back({DType::e4m3, DType::e5m2});
  for (const std::vector<DType>& dtypes : kinds) {
    gpu::MatrixInstruction& instruction =
        target.matrix_instructions.emplace_back(by_warp(dtypes, (is_hopper ? 8192 : 2048) / size_of(dtypes[0])));
    if (!is_hopper) continue;
    instruction.warps = 4;
    instruction.max_columns = 256;
    instruction.transposes = size_of(dtypes[0]) == 2;
  }
  for (const DType dtype : {DType::f16, DType::bf16}) {
    if (is_hopper) target.matrix_instructions.push_back(by_warp({dtype}, 2560));
  }
  // The other cards' tensor cores are no faster at f64 than their ordinary ones.
  if (card.sm == 80) target.matrix_instructions.push_back(by_warp({DType::f64}, 64, 8, 1));
  if (card.sm == 90 || card.sm == 100) target.matrix_instructions.push_back(by_warp({DType::f64}, 128));
  target.truncates_8_bit_sums = card.multiplies_8_bit_floats();
  target.has_async_copies = target.loads_matrices = target.divides_in_groups = true;
  target.has_bulk_copies = target.stores_matrices = target.moves_registers = is_hopper;
  target.prefetches = is_hopper;
  target.max_cluster_blocks = is_hopper ? 8 : 1;
  target.has_vector_atomics = card.sm >= 90;
  target.atomic_additions = {DType::f16, DType::f32, DType::f64};
  if (target.has_vector_atomics) target.atomic_additions.push_back(DType::bf16);
  target.paired_arithmetic = {DType::f16, DType::bf16};
  return target;
}

}  // namespace

const gpu::Target& describe(Target target, bool force_mma_sync) {
  static auto* const known = new OnceMap<gpu::Target>;
  const bool is_hopper = target.has_wgmma() && !force_mma_sync;
  return known->get(text("{} {}", target.sm, is_hopper), [&] { return description_of(target, is_hopper); });
}

}  // namespace tegula::detail::cuda
