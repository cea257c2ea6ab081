// Chooses a matmul's tile, its split of K and its launch options, by estimating the cycles that each choice takes.
#pragma once

#include <array>
#include <bit>
#include <tegula/kernels/detail/matmul_costs.hpp>
#include <tuple>

namespace tegula::kernels {

/// A member that is 0 or absent is chosen for the shapes and the device.
struct MatmulOptions {
  /// Adds the result, after any epilogue, to what the output holds.
  bool accumulate = false;
  int tile_rows = 0;
  int tile_columns = 0;
  int tile_depth = 0;
  /// Split-K, up to 64. Above 1, this many programs share each tile's K, and a second launch adds their results.
  int splits = 0;
  std::optional<LaunchOptions> launch{};
  /// Multiplies 8-bit floats with approximate::mma, whose error grows with K.
  bool fast_accumulation = false;
};

namespace detail::matmuls {

inline constexpr int max_splits = 64;

/// Chooses the largest tile whose accumulator and packed operand fit in L2, while each thread still gets a few tiles.
/// An operand is loaded again for each output tile that uses it, and a partial tile costs as much as a full one.
inline Tiling choose_cpu_tiling(const Problem& problem, int threads, const MatmulOptions& options) {
  const auto covering = [](std::int64_t extent, std::int64_t most) {
    return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(extent, 1, most))));
  };
  const auto halve_if_wasteful = [](int tile, std::int64_t extent) {
    while (tile > 64 && count_tiles(extent, tile) * tile > extent + extent / 8) tile /= 2;
    return tile;
  };
  Tiling tiling{halve_if_wasteful(covering(problem.rows, 512), problem.rows),
                halve_if_wasteful(covering(problem.columns, 256), problem.columns),
                halve_if_wasteful(covering(problem.depth, problem.element_size == 2 ? 512 : 256), problem.depth)};
  const auto programs = [&] {
    return problem.batch * count_tiles(problem.rows, tiling.rows) * count_tiles(problem.columns, tiling.columns);
  };
  while (std::max(tiling.rows, tiling.columns) > 64 && programs() < 4 * threads) {
    (tiling.rows >= tiling.columns ? tiling.rows : tiling.columns) /= 2;
  }
  if (options.tile_rows > 0) tiling.rows = options.tile_rows;
  if (options.tile_columns > 0) tiling.columns = options.tile_columns;
  if (options.tile_depth > 0) tiling.depth = options.tile_depth;
  // There may still be too few programs for the threads. They then split K, so long as each keeps a few iterations.
  const std::int64_t splits =
      std::min(4 * threads / std::max<std::int64_t>(programs(), 1), count_tiles(problem.depth, tiling.depth) / 4);
  tiling.splits =
      options.splits > 0 ? options.splits : static_cast<int>(std::clamp<std::int64_t>(splits, 1, max_splits));
  tiling.launch = options.launch.value_or(tiling.launch);
  return tiling;
}

/// The heights of tile that are worth an estimate.
inline std::vector<int> heights_for(const Problem& problem, const Card& card) {
  const bool is_fastest = problem.on_tensor_cores && problem.is_pipelined && !card.is_tile_ir;
  const bool has_any_height = is_fastest && card.has_wgmma;
  if (problem.rows <= 32 && (has_any_height || !problem.fills_multiprocessors()))
    return {static_cast<int>(tile_covering(std::max<std::int64_t>(problem.rows, problem.on_tensor_cores ? 8 : 4), 32))};
  std::vector<int> heights{64, 128};
  // With mma.sync each warp reads all of B from shared memory, so it must take many rows.
  if (is_fastest && !card.has_wgmma && !card.is_vulkan && !problem.promotes) heights.push_back(256);
  if (!has_any_height || (problem.rows % 128 == 0 && problem.rows >= 1024)) return heights;
  // The least height for each number of tiles leaves the fewest rows past the edge.
  for (int height = 48; height <= 256; height += 16) {
    const bool is_least = count_tiles(problem.rows, height) < count_tiles(problem.rows, height - 16);
    if (is_least && height != 64 && height != 128) heights.push_back(height);
  }
  return heights;
}

inline std::vector<int> widths_for(const Problem& problem, const Card& card, int height) {
  if (problem.on_tensor_cores && !problem.fills_multiprocessors()) return {64, 32};
  if (!problem.on_tensor_cores || !problem.is_pipelined || !card.has_wgmma) return {128, 64, 32};
  std::vector<int> widths{256, 240, 224, 208, 192, 176, 160, 144, 128, 96, 80, 64, 32};
  std::erase_if(widths, [&](int width) {
    // Two warpgroups have the registers for 128 x 256, and three for 192 x 192.
    const int most = problem.promotes ? 128 * 176 : height == 192 ? 192 * 192 : 128 * 256;
    return (width > 32 && height * width > most) || (problem.promotes && width > 192) ||
           (height % 64 != 0 && width % 64 != 0 && width > 32) ||
           (card.is_tile_ir && !std::has_single_bit(static_cast<unsigned>(width)));
  });
  return widths;
}

/// A small tile goes deeper, so that each iteration's loads are worth waiting for.
inline int depth_for(const Problem& problem, const Card& card, int rows, int columns) {
  if (!problem.on_tensor_cores)
    return problem.element_size == 8 && card.has_wgmma && rows >= 16 ? (rows >= 64 ? 32 : 64) : 16;
  if (card.is_vulkan && rows + columns > 128) return 64 / problem.element_size;
  const bool is_small = rows + columns <= (problem.promotes ? 192 : 128);
  return (card.has_wgmma && problem.is_pipelined && is_small ? 256 : 128) / problem.element_size;
}

inline Tiling choose_gpu_tiling(const Problem& problem, const Card& card, const MatmulOptions& options) {
  const auto unless_given = [](int given, std::vector<int> choices) {
    return given > 0 ? std::vector{given} : choices;
  };
  const std::vector<int> split_counts = unless_given(options.splits, {1, 2, 3, 4, 6, 8, 12, 16, 32});
  Tiling best;
  double least = 0;
  for (const int rows : unless_given(options.tile_rows, heights_for(problem, card))) {
    for (const int columns : unless_given(options.tile_columns, widths_for(problem, card, rows))) {
      const int depth = options.tile_depth > 0 ? options.tile_depth : depth_for(problem, card, rows, columns);
      for (const int splits : split_counts) {
        Tiling tiling{rows, columns, depth, splits};
        const double cycles = estimated_cycles(problem, card, tiling);
        if (best.rows == 0 || cycles < least) best = tiling, least = cycles;
      }
    }
  }
  return best;
}

/// The search for a GPU takes as long as a launch, and programs repeat a few shapes. So each thread caches its latest
/// choices.
inline Tiling choose_tiling(const Problem& problem, const Card& card, const MatmulOptions& options) {
  if (card.is_cpu) return choose_cpu_tiling(problem, card.multiprocessors, options);
  struct Choice {
    std::tuple<Problem, Card, std::array<int, 4>> key;
    Tiling tiling;
  };
  thread_local std::array<Choice, 16> latest{};
  thread_local std::size_t count = 0;
  const std::tuple key(problem, card,
                       std::array{options.tile_rows, options.tile_columns, options.tile_depth, options.splits});
  auto known = std::find_if(latest.begin(), latest.end(), [&](const Choice& old) { return old.key == key; });
  if (known == latest.end()) {
    known = latest.begin() + count++ % latest.size();
    *known = {key, choose_gpu_tiling(problem, card, options)};
  }
  Tiling tiling = known->tiling;
  tiling.launch = options.launch.value_or(tiling.launch);
  return tiling;
}

}  // namespace detail::matmuls
}  // namespace tegula::kernels
