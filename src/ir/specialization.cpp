#include "ir/specialization.hpp"

#include <algorithm>

#include "support/once_map.hpp"

namespace tegula::detail {

bool Specialization::assumes_even_axes() const {
  const auto is_even = [](const TensorSpecialization& tensor) { return tensor.even_axes == UINT8_MAX; };
  return generator == Generator::own && !can_fail() && (late_inputs != 0 || std::ranges::all_of(tensors, is_even));
}

std::string Specialization::key() const {
  static_assert(sizeof(TensorSpecialization) == 16, "a new field must join the key");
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
  for (const TensorSpecialization& tensor : tensors) {
    for (const int field :
         {tensor.unit_axis, tensor.alignment, tensor.unit_alignment, tensor.is_small ? 1 : 0, tensor.repeats ? 1 : 0}) {
      key += static_cast<char>(field);
    }
    append_bytes(key, tensor.even_axes);
  }
  if (!options.producer_warps) key += 'p';
  for (const bool remains : checks) key += remains ? '1' : '0';
  return key;
}

}  // namespace tegula::detail
