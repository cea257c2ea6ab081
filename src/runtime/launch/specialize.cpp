#include "runtime/launch/specialize.hpp"

#include "runtime/tensors/tensor.hpp"
#include "support/text.hpp"

namespace tegula::detail {
namespace {

void check_hints(const TileIrHints& hints) {
  const auto require = [](bool holds, std::string_view name, int value, std::string_view rule) {
    if (value != 0 && !holds) fail("TileIrHints: {} is {}, but must be 0 or {}", name, value, rule);
  };
  require(hints.occupancy >= 1 && hints.occupancy <= 32, "occupancy", hints.occupancy, "from 1 to 32");
  require(contains(std::array{1, 2, 4, 8, 16}, hints.cluster_blocks), "cluster_blocks", hints.cluster_blocks,
          "a power of two up to 16");
  require(hints.worker_warps == 4 || hints.worker_warps == 8, "worker_warps", hints.worker_warps, "4 or 8");
  require(hints.latency >= 1 && hints.latency <= 10, "latency", hints.latency, "from 1 to 10");
}

}  // namespace

LaunchOptions options_in_effect(LaunchOptions options, const Shape& grid, int grid_rank) {
  constexpr int max_band_rows = 1024;
  constexpr int max_stages = 16;
  constexpr int max_warps = 32;
  if (options.warps < 0 || options.warps > max_warps)
    fail("LaunchOptions: warps is {}, but must be from 0 to {}", options.warps, max_warps);
  if (options.band_rows < 1 || options.band_rows > max_band_rows)
    fail("LaunchOptions: band_rows is {}, but must be from 1 to {}", options.band_rows, max_band_rows);
  if (options.stages < 0 || options.stages > max_stages)
    fail("LaunchOptions: stages is {}, but must be from 0 to {}", options.stages, max_stages);
  if (options.schedule > Schedule::folded)
    fail("LaunchOptions: {} is not a tg::Schedule", static_cast<int>(options.schedule));
  check_hints(options.tileir);
  const bool is_banded = options.schedule == Schedule::automatic || options.schedule == Schedule::banded;
  options.clustered = options.clustered && options.persistent && is_banded && options.band_rows % 2 == 0 &&
                      grid_rank >= 2 && grid[grid_rank - 2] % 2 == 0;
  return options;
}

TensorSpecialization specialization_of(const TensorData& tensor) {
  const Shape& shape = tensor.shape;
  const int size = size_of(tensor.dtype);
  TensorSpecialization specialization;
  // Any stride will do for an axis of extent 1, so it counts as a unit axis, but as the last resort.
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] <= 1) specialization.unit_axis = axis;
  }
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1 && tensor.strides[axis] == 1) specialization.unit_axis = axis;
  }
  specialization.alignment =
      power_of_two_factor(reinterpret_cast<std::intptr_t>(address_of(tensor)), widest_access_bytes);
  specialization.is_small = tensor.size() > 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis == specialization.unit_axis)
      specialization.unit_alignment = power_of_two_factor(shape[axis] * size, widest_access_bytes);
    if (shape[axis] <= 1) continue;
    if (axis != specialization.unit_axis)
      specialization.alignment = power_of_two_factor(tensor.strides[axis] * size, specialization.alignment);
    specialization.repeats = specialization.repeats || tensor.strides[axis] == 0;
    specialization.is_small =
        specialization.is_small && shape[axis] < small_limit && tensor.strides[axis] < small_limit;
  }
  return specialization;
}

}  // namespace tegula::detail
