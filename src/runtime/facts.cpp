#include "runtime/facts.hpp"

#include "runtime/tensor.hpp"
#include "support/once_map.hpp"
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

bool Facts::assumes_even_axes() const {
  const auto is_even = [](const TensorFacts& tensor) { return tensor.even_axes == UINT8_MAX; };
  return generator == Generator::own && !can_fail() && (late_inputs != 0 || std::ranges::all_of(tensors, is_even));
}

std::string Facts::key() const {
  static_assert(sizeof(TensorFacts) == 16, "a new fact must join the key");
  std::string key{is_small_grid ? 's' : 'l', has_few_programs ? 'f' : 'm', static_cast<char>(generator),
                  static_cast<char>(grid_rank)};
  append_bytes(key, late_inputs);
  for (const bool flag : {options.force_mma_sync, options.persistent, options.clustered}) key += flag ? '1' : '0';
  append_bytes(key, options.schedule);
  append_bytes(key, options.warps);
  append_bytes(key, options.band_rows);
  append_bytes(key, options.stages);
  const auto& [occupancy, cluster_blocks, worker_warps, latency, allow_tma] = options.tileir;
  for (const int hint : {occupancy, cluster_blocks, worker_warps, latency, allow_tma ? 1 : 0})
    key += static_cast<char>(hint);
  for (const TensorFacts& tensor : tensors) {
    for (const int fact :
         {tensor.unit_axis, tensor.alignment, tensor.unit_alignment, tensor.is_small ? 1 : 0, tensor.repeats ? 1 : 0}) {
      key += static_cast<char>(fact);
    }
    append_bytes(key, tensor.even_axes);
  }
  if (!options.producer_warps) key += 'p';
  for (const bool remains : checks) key += remains ? '1' : '0';
  return key;
}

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

TensorFacts facts_of(const TensorData& tensor) {
  const Shape& shape = tensor.shape;
  const int size = size_of(tensor.dtype);
  TensorFacts facts;
  // Any stride will do for an axis of extent 1, so it counts as a unit axis, but as the last resort.
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] <= 1) facts.unit_axis = axis;
  }
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1 && tensor.strides[axis] == 1) facts.unit_axis = axis;
  }
  facts.alignment = power_of_two_factor(reinterpret_cast<std::intptr_t>(address_of(tensor)), widest_access_bytes);
  facts.is_small = tensor.size() > 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis == facts.unit_axis) facts.unit_alignment = power_of_two_factor(shape[axis] * size, widest_access_bytes);
    if (shape[axis] <= 1) continue;
    if (axis != facts.unit_axis) facts.alignment = power_of_two_factor(tensor.strides[axis] * size, facts.alignment);
    facts.repeats = facts.repeats || tensor.strides[axis] == 0;
    facts.is_small = facts.is_small && shape[axis] < small_limit && tensor.strides[axis] < small_limit;
  }
  return facts;
}

}  // namespace tegula::detail
