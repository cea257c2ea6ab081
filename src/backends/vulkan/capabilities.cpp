#include "backends/vulkan/capabilities.hpp"

#include <set>

#include "support/integers.hpp"

namespace tegula::detail::vulkan {
namespace {

/// With what spills, a block has as much as on the largest NVIDIA card, so that a kernel that runs there runs here.
constexpr int max_block_bytes = 256 << 10;

/// Each bit of a lane's or a component's number must move along one axis, by the same step wherever it starts.
std::optional<gpu::Layout> layout_of(const MatrixHolding& holding, std::array<int, 2> extents,
                                     std::array<int, 2> axes) {
  const int lanes = count_of(holding), components = count_of(holding.at(0));
  if (!std::has_single_bit(holding[0].size())) return std::nullopt;
  const auto digit = [&](const std::array<int, 2>& step) {
    return step[0] != 0   ? gpu::Digit{axes[0], 2, step[0]}
           : step[1] != 0 ? gpu::Digit{axes[1], 2, step[1]}
                          : gpu::Digit{gpu::Digit::no_axis, 2};
  };
  gpu::Digits threads, registers;
  for (int bit = 1; bit < lanes; bit *= 2) threads.push_back(digit(holding[bit].at(0)));
  for (int bit = 1; bit < components; bit *= 2) registers.push_back(digit(holding[0][bit]));
  std::set<std::array<int, 2>> seen;
  for (int lane = 0; lane < lanes; ++lane) {
    for (int index = 0; index < components; ++index) {
      const Shape base = position_of(threads, lane, 3), own = position_of(registers, index, 3);
      for (const int side : {0, 1}) {
        const int position = holding[lane].at(index)[side];
        if (position != base[axes[side]] + own[axes[side]] || position < 0 || position >= extents[side])
          return std::nullopt;
      }
      seen.insert(holding[lane][index]);
    }
  }
  if (count_of(seen) != extents[0] * extents[1] || contains(registers, gpu::Digit{gpu::Digit::no_axis, 2}))
    return std::nullopt;
  return gpu::Layout(threads, registers);
}

}  // namespace

std::optional<gpu::MatrixInstruction> instruction_of(const MatrixShape& shape,
                                                     const std::array<MatrixHolding, 3>& holdings) {
  const auto a = layout_of(holdings[0], shape.extents(0), {gpu::row_axis, gpu::depth_axis});
  const auto b = layout_of(holdings[1], shape.extents(1), {gpu::depth_axis, gpu::column_axis});
  const auto sums = layout_of(holdings[2], shape.extents(2), {gpu::row_axis, gpu::column_axis});
  if (!a || !b || !sums || sums->has_copies()) return std::nullopt;
  // The compiler passes operands in whole words.
  if (std::min(a->register_count(), b->register_count()) * size_of(shape.dtype) < 4) return std::nullopt;
  return gpu::MatrixInstruction{{shape.dtype},
                                1,
                                shape.rows,
                                shape.columns,
                                shape.depth,
                                shape.columns,
                                false,
                                2048 / size_of(shape.dtype),
                                *a,
                                *b,
                                *sums};
}

gpu::Target describe(const Capabilities& capabilities) {
  gpu::Target target;
  target.name = capabilities.name;
  target.warp_size = capabilities.subgroup_size;
  target.max_shared_bytes = capabilities.shared_bytes;
  target.max_spilled_bytes = std::max(max_block_bytes - capabilities.shared_bytes, 0);
  target.max_threads = capabilities.max_threads;
  // Vulkan does not tell of registers. These keep the limits on a tile as they are on NVIDIA's GPUs.
  target.registers = 64 * 1024;
  target.max_thread_registers = 255;
  target.matrix_instructions = capabilities.matrices;
  target.loads_operands = true;
  target.has_fma = capabilities.f32.is_fused && (!capabilities.has_f64 || capabilities.f64.is_fused);
  if (capabilities.adds_f32_atomically) target.atomic_additions = {DType::f32};
  return target;
}

}  // namespace tegula::detail::vulkan
