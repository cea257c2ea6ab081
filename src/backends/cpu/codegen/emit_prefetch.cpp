// A thread runs neighbouring programs and trips in order, so the bytes that follow a contiguous tile are the likeliest
// to be loaded next. The loops over the tile share out their prefetch by how long each takes, which keeps memory busy
// through passes that read only the cache.
#include "backends/cpu/codegen/emitter.hpp"

namespace tegula::detail::cpu {
namespace {

constexpr i64 least_tile_bytes = 512;
constexpr i64 most_tile_bytes = 128 << 10;
/// Covers the latency of memory.
constexpr i64 least_distance = 4096;

}  // namespace

void Emitter::start_prefetch(const Op& load, const View& view) {
  const auto& [dtype, shape] = type(load.result());
  const i64 bytes = element_count(shape) * size_of(dtype);
  const auto indices = ir::access_indices(load);
  const bool moves = load.piece_of >= 0 ||
                     !std::ranges::all_of(indices, [&](Value index) { return uses_.constant(index).has_value(); });
  if (!moves || bytes < least_tile_bytes || bytes > most_tile_bytes) return;
  std::vector<std::string> conditions{text("call->operands[{}].is_beyond_cache", load.parameter)};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1) conditions.push_back(text("{} == {}", view.strides[axis], row_major_strides(shape)[axis]));
  }
  const std::string cursor = fresh("ahead");
  out_.line("auto* {} = (const char*){} + ({} ? {} : 0);", cursor, view.pointer, all_of(conditions),
            std::max(bytes, least_distance));
  prefetches_.push_back({cursor, type(load.result()), {}});
}

void Emitter::continue_prefetches(const Shape& shape, int elements, i64 work) {
  for (Prefetch& prefetch : prefetches_) {
    if (element_count(prefetch.tile.shape) != element_count(shape)) continue;
    prefetch.passes.push_back({fresh("@step") + "@", elements, static_cast<double>(work) / elements});
    out_.line("prefetch<{}>({});", prefetch.passes.back().placeholder, prefetch.cursor);
  }
}

/// Squaring leaves most to the longest pass. A short one would only stall on its share.
void Emitter::finish_prefetches() {
  for (const Prefetch& prefetch : prefetches_) {
    double total = 0;
    for (const Prefetch::Pass& pass : prefetch.passes) total += pass.work * pass.work;
    for (const Prefetch::Pass& pass : prefetch.passes) {
      const double bytes = pass.elements * size_of(prefetch.tile.dtype) * (pass.work * pass.work / total);
      out_.fill_in(pass.placeholder, std::to_string(static_cast<int>(bytes + 0.75)));
    }
  }
}

}  // namespace tegula::detail::cpu
