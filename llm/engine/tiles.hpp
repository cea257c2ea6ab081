// How the decode step's work is divided among programs. The GPU's numbers were tuned in the whole graph, on an H100 and
// an H200.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <tegula/launch.hpp>

#include "model/config.hpp"

namespace tegula::llm {

inline int64_t count_tiles(int64_t extent, int64_t tile) { return (extent + tile - 1) / tile; }

struct ProjectionTile {
  int64_t rows;
  LaunchOptions options;
};

struct TunedWidth {
  int64_t vectors;  // of 16 bytes, in a row
  int matrices;
  int64_t rows;
  int warps;
};

/// Widths at which another tile is faster than the rule below gives. Adjacent kernels overlap, so gains do not add up.
inline constexpr std::array<TunedWidth, 7> tuned_widths{{
    {128, 2, 4, 2},
    {256, 1, 4, 4},
    {256, 2, 2, 4},
    {320, 2, 2, 5},
    {512, 1, 8, 8},
    {1216, 1, 2, 10},
    {1536, 1, 2, 12},
}};

/// A program takes whole rows from each of `matrices` of that shape. On a GPU, each thread gets a few 16-byte vectors
/// of each row, and about eight in all. It can prefetch those while the previous kernel ends.
inline ProjectionTile projection_tile(const Device& device, const Shape& shape, int element_size, int matrices = 1) {
  if (!device.is_gpu()) return {shape[1] <= 1 << 15 ? 32 : 1, {}};  // a tile holds up to 2^20 numbers
  const int64_t vectors = count_tiles(shape[1] * element_size, 16);
  for (const TunedWidth& tuned : tuned_widths) {
    if (tuned.vectors == vectors && tuned.matrices == matrices) return {tuned.rows, {.warps = tuned.warps}};
  }
  const int64_t each = vectors < 512 ? 1 : std::max<int64_t>(2, count_tiles(vectors, 640));
  const int64_t rows = each > 6 ? 1 : each > 2 ? 2 : each == 2 || shape[0] <= 1024 ? 4 : 8;
  return {std::max<int64_t>(rows / matrices, 1),
          {.warps = static_cast<int>(std::min<int64_t>(count_tiles(vectors, 32 * each), 32))}};
}

struct AttentionTile {
  static constexpr int64_t rows = 64;  // of the cache, in a block
  int64_t heads;                       // the query heads of one KV head that share a program's load of a block
  int64_t merged_blocks, merged_columns;
};

inline AttentionTile attention_tile(const Device& device, const ModelConfig& config, int64_t bucket) {
  const int64_t blocks = count_tiles(bucket, AttentionTile::rows), group = config.heads / config.kv_heads;
  int64_t heads = 4;
  while (heads > 1 && (group % heads != 0 || config.heads / heads * blocks < device.multiprocessors())) --heads;
  const auto merged = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(blocks)));
  return {heads, merged,
          device.is_gpu() ? std::min(std::max<int64_t>(256 / merged, 8), config.head_size) : config.head_size};
}

}  // namespace tegula::llm
