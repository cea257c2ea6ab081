// How the decode step's work is divided among programs. The GPU's numbers were tuned in the whole graph, on an H100 and
// an H200.
#pragma once

#include <algorithm>
#include <bit>
#include <tegula/launch.hpp>

#include "engine/block_manager.hpp"
#include "model/config.hpp"

namespace tegula::llm {

inline int64_t count_tiles(int64_t extent, int64_t tile) { return (extent + tile - 1) / tile; }

/// A GPU through Vulkan may take subnormal numbers for zero, and has no asynchronous copies.
enum class Hardware : uint8_t { cpu, cuda, other_gpu };

inline Hardware hardware_of(const Device& device) {
  return !device.is_gpu() ? Hardware::cpu : device.compute_capability() > 0 ? Hardware::cuda : Hardware::other_gpu;
}

struct ProjectionTile {
  int64_t rows;
  LaunchOptions options;
};

/// A program takes whole rows from each of `matrices` of that shape. On a GPU, each thread gets a few 16-byte vectors
/// of each row, which it can prefetch while the previous kernel ends.
inline ProjectionTile projection_tile(const Device& device, const Shape& shape, int element_size, int matrices = 1) {
  if (!device.is_gpu()) return {shape[1] <= 1 << 15 ? 32 : 1, {}};  // a tile holds up to 2^20 numbers
  const int64_t vectors = count_tiles(shape[1] * element_size, 16);
  // Fewer warps make the sums across them cheaper, so long as each of the four schedulers has as many.
  const bool takes_pairs = vectors >= 512 || vectors % 256 == 0 || matrices > 1;
  const int64_t each = vectors > 1024 ? std::max<int64_t>(4, count_tiles(vectors, 640)) : takes_pairs ? 2 : 1;
  // Up to 64 KiB of rows, but fewer where that would leave too few programs.
  const auto fitting = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(4096 / vectors)));
  const int64_t most = shape[0] <= 1024 || (matrices > 1 && vectors > 128) ? 4 : 8;
  const int64_t rows = each > 6 ? 1 : std::clamp<int64_t>(fitting, 2, most);
  return {std::max<int64_t>(rows / matrices, 1),
          {.warps = static_cast<int>(std::min<int64_t>(count_tiles(vectors, 32 * each), 32))}};
}

/// The same for a quantised matrix's bytes. Short rows need many to a program, to pay for reading the input.
inline ProjectionTile quantized_tile(const Device& device, const Shape& bytes, int matrices = 1) {
  // A tile of floats holds up to 2^20 of them, and on a GPU under 2^16.
  const auto fitting =
      static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>((device.is_gpu() ? 65535 : 1 << 20) / bytes[1])));
  if (!device.is_gpu()) return {std::clamp<int64_t>(fitting, 1, 64), {}};
  const int64_t vectors = count_tiles(bytes[1], 16), each = count_tiles(vectors, 512);
  return {std::clamp<int64_t>(fitting, 1, vectors <= 128 ? 8 : std::max<int64_t>(8 / each / matrices, 1)),
          {.warps = static_cast<int>(count_tiles(vectors, 32 * each))}};
}

/// How many programs share a KV head's pages on tensor cores, or 0 if each page has programs of its own. With few
/// pages, those end sooner.
inline int64_t attention_splits(const Device& device, const ModelConfig& config, int element_size, int64_t bucket) {
  const int64_t pages = pages_for(bucket), processors = device.multiprocessors();
  if (hardware_of(device) != Hardware::cuda || element_size != 2 || config.heads > 64 * config.kv_heads ||
      bucket < 2048)
    return 0;
  return std::clamp<int64_t>(processors / config.kv_heads, 1, pages);
}

struct AttentionTile {
  int64_t heads;  // the query heads of one KV head that share a program's load of a page
  int64_t merged_blocks, merged_columns;
};

inline AttentionTile attention_tile(const Device& device, const ModelConfig& config, int64_t blocks) {
  const int64_t group = config.heads / config.kv_heads;
  int64_t heads = 4;
  while (heads > 1 && (group % heads != 0 || config.heads / heads * blocks < device.multiprocessors())) --heads;
  const auto merged = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(blocks)));
  return {heads, merged,
          device.is_gpu() ? std::min(std::max<int64_t>(256 / merged, 8), config.head_size) : config.head_size};
}

}  // namespace tegula::llm
