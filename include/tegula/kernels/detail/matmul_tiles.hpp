// Chooses a matmul's tile, its split of K and its launch options, by estimating the cycles that each choice takes.
#pragma once

#include <array>
#include <bit>
#include <tegula/kernels/detail/matmul_common.hpp>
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

struct Problem {
  std::int64_t batch, rows, columns, depth;
  int element_size;
  bool on_tensor_cores;
  bool is_pipelined;        // both operands can be copied asynchronously to shared memory
  bool b_is_along_columns;  // contiguous, and so fetched in slabs of 64 columns
  bool promotes = false;    // each iteration's MMA needs its own registers, beside the accumulator

  friend bool operator==(const Problem&, const Problem&) = default;
};

struct Tiling {
  int rows = 0, columns = 0, depth = 0, splits = 1;
  LaunchOptions launch{};
};

/// The constants are an H100's. One iteration covers 128 bytes along K.
inline double estimated_cycles(const Problem& problem, const Card& card, Tiling& tiling) {
  const auto [rows, columns, depth, splits, launch] = tiling;
  const std::int64_t tile_rows = count_tiles(problem.rows, rows);
  const std::int64_t programs = problem.batch * splits * tile_rows * count_tiles(problem.columns, columns);
  const std::int64_t waves = count_tiles(programs, card.multiprocessors);
  const std::int64_t iterations = count_tiles(count_tiles(problem.depth, depth), splits);
  // A cluster takes longer to start, and a lone block on each multiprocessor can have all its shared memory.
  tiling.launch.clustered = card.has_wgmma && !card.is_tile_ir && waves > 1 && iterations >= 16 && tile_rows % 2 == 0;
  if (waves == 1) tiling.launch = {.schedule = Schedule::row_major, .stages = 8};
  const double fetched = rows + (tiling.launch.clustered ? 0.8 : 1.0) * columns;
  const double off_line = columns % 64 == 0 ? 1 : problem.b_is_along_columns ? 1.07 : 1.02;
  // An iteration is bound by the tensor cores, slowed a little by the loads. A small tile is bound by L2 instead.
  const double iteration = std::max(rows * columns / 32.0 + 0.6 * fetched, 2 * fetched) * off_line;
  const double tile = static_cast<double>(iterations) * iteration + rows * columns / 32.0;
  const double parts = static_cast<double>(problem.batch * problem.rows * problem.columns) * splits;
  // The clock rises while part of the card is idle, which wins back some of a short last wave.
  const double full_waves = std::max(static_cast<double>(programs) / card.multiprocessors, 1.0);
  return (0.8 * static_cast<double>(waves) + 0.2 * full_waves) * tile + (splits > 1 ? 5000 + parts / 150 : 0);
}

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

inline Tiling choose_gpu_tiling(const Problem& problem, const Card& card, const MatmulOptions& options) {
  const bool is_fastest = problem.on_tensor_cores && problem.is_pipelined;
  std::vector<int> heights{64, 128};
  std::vector<int> widths{128, 64, 32};
  if (is_fastest && card.has_wgmma) widths = {256, 240, 224, 208, 192, 176, 160, 144, 128, 96, 80, 64, 32};
  if (problem.promotes) std::erase_if(widths, [](int width) { return width > 192; });
  if (card.is_tile_ir) std::erase_if(widths, [](unsigned width) { return !std::has_single_bit(width); });
  // With mma.sync each warp reads all of B from shared memory, so it must take many rows.
  if (is_fastest && !card.has_wgmma && !card.is_tile_ir && !problem.promotes) heights.push_back(256);
  std::vector<int> split_counts{1, 2, 3, 4, 6, 8, 12, 16, 32};
  if (options.tile_rows > 0) heights = {options.tile_rows};
  if (options.tile_columns > 0) widths = {options.tile_columns};
  if (options.splits > 0) split_counts = {options.splits};
  const int depth = options.tile_depth > 0    ? options.tile_depth
                    : problem.on_tensor_cores ? 128 / problem.element_size
                                              : 16;

  Tiling best;
  double least = 0;
  for (const int splits : split_counts) {
    for (const int rows : heights) {
      for (const int columns : widths) {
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
