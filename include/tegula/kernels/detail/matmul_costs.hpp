// Estimates the cycles that a GPU takes for a matmul in given tiles. The constants are fitted on an H200.
#pragma once

#include <cmath>
#include <tegula/kernels/detail/matmul_common.hpp>

namespace tegula::kernels::detail::matmuls {

struct Problem {
  std::int64_t batch, rows, columns, depth;
  int element_size;
  bool on_tensor_cores;
  bool is_pipelined;        // both operands can be copied asynchronously to shared memory
  bool b_is_along_columns;  // contiguous, and so fetched in slabs of 64 columns
  bool promotes = false;    // each iteration's MMA needs its own registers, beside the accumulator

  /// Whether producer warps feed one block on each multiprocessor. Otherwise several small blocks share it.
  bool fills_multiprocessors() const { return on_tensor_cores && (is_pipelined || rows > 64); }

  friend bool operator==(const Problem&, const Problem&) = default;
};

struct Tiling {
  int rows = 0, columns = 0, depth = 0, splits = 1;
  LaunchOptions launch{};
};

/// The time of three things that overlap: the longest, and a little more if another comes close.
inline double overlapped(double a, double b, double c) {
  const auto eighth = [](double x) { return x * x * x * x * x * x * x * x; };
  return std::sqrt(std::sqrt(std::sqrt(eighth(a) + eighth(b) + eighth(c))));
}

/// Also sets the launch options that suit the tiling. A line is 128 bytes along K.
inline double estimated_cycles(const Problem& problem, const Card& card, Tiling& tiling) {
  const auto [rows, columns, depth, splits, launch] = tiling;
  const auto real = [](std::int64_t count) { return static_cast<double>(count); };
  const std::int64_t tile_rows = count_tiles(problem.rows, rows);
  const std::int64_t programs = problem.batch * splits * tile_rows * count_tiles(problem.columns, columns);
  const std::int64_t waves = count_tiles(programs, card.multiprocessors);
  const double iterations = real(count_tiles(count_tiles(problem.depth, depth), splits));
  const double lines_each = depth * problem.element_size / 128.0, lines = iterations * lines_each;
  // A cluster takes longer to start, and a lone block on each multiprocessor can have all its shared memory.
  tiling.launch.clustered = card.has_wgmma && !card.is_tile_ir && waves > 1 && iterations >= 16 && tile_rows % 2 == 0;
  if (waves == 1) tiling.launch = {.schedule = Schedule::row_major, .stages = 8};
  // The clock rises while part of the card is idle, which wins back some of a short last wave.
  const double rounds = 0.8 * real(waves) + 0.2 * std::max(real(programs) / card.multiprocessors, 1.0);
  const double results = real(problem.batch * problem.rows * problem.columns);
  const double operands = real(problem.batch * (problem.rows + problem.columns)) * real(problem.depth);
  const double memory = (operands * problem.element_size + 2 * results) / 2500;
  const double parts = splits > 1 ? 6500 + results * splits / 250 : 0, area = rows * columns;

  if (!problem.fills_multiprocessors()) {
    struct Costs {
      double product, fetch, latency;
    };
    const Costs costs = problem.on_tensor_cores     ? Costs{0.03, 9, 1600}
                        : problem.element_size == 8 ? Costs{0.083, 2.7, 320}
                                                    : Costs{0.27, 3.1, 760};
    const auto resident =
        std::clamp<std::int64_t>(std::lround(16384 / (area + 16 * (rows + columns) * lines_each) - 0.5), 1, 8);
    const double busy = rounds * (lines * (costs.product * area + costs.fetch * (rows + columns)) + 0.03 * area);
    return overlapped(busy, real(count_tiles(waves, resident)) * iterations * costs.latency, memory) + parts;
  }

  // One side of the tile is padded to the instruction's 64 rows. If that is the columns, the result is transposed.
  const double straight = real(count_tiles(rows, 64) * 64 * columns),
               swapped = real(count_tiles(columns, 64) * 64 * rows);
  const bool is_swapped = 1.08 * swapped < straight;
  const double fetched = rows + (tiling.launch.clustered ? 0.8 : 1.0) * columns;
  // In a long launch, the loads take power from the tensor cores.
  const double power = 0.6 * fetched * std::min(results * real(problem.depth) / 3e10, 1.0);
  // Rows past the edge are slower to copy than real ones, and put a program out of step with those that share its B.
  const double missing = real(tile_rows * rows - problem.rows);
  const double drift = missing > 0 && tile_rows > 1 && (waves == 1 || splits > 1) ? (missing + 32) / (missing + 64) : 0;
  const double line = overlapped((is_swapped ? swapped * (columns > 128 ? 1.06 : 1.01) : straight) / 32 + power,
                                 2.2 * (rows + columns) + 5 * missing / real(tile_rows), 320 / lines_each);
  const double off_line = columns % 64 == 0 ? 1 : problem.b_is_along_columns ? (missing > 0 ? 1.2 : 1.07) : 1.02;
  const double busy = rounds * (lines * line * off_line + area / (is_swapped ? 20 : 40));
  // Reading the larger operand again costs more, since less of it stays near.
  const double share = std::clamp((real(problem.rows) + 1) / real(problem.rows + problem.columns + 2), 0.1, 0.9);
  const double cache = real(programs) * lines * (share * rows + (1 - share) * columns) * (0.027 + 0.02 * drift);
  return overlapped(busy, cache, memory) + parts;
}

}  // namespace tegula::kernels::detail::matmuls
