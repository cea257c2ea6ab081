// Kernels in which data chooses the positions: sorts, gathers, counts, ragged segments and indexed writes.
#pragma once

#include <algorithm>
#include <numeric>

#include "bench/general/problem.hpp"

namespace bench::general {

inline void row_sort(tg::Out<float, 2> y, tg::In<float, 2> x) { y.store(tg::sort(x.load_like(y), 1)); }

/// A tile size is rows.
inline void define_row_sort(Problem& problem) {
  static const tg::Kernel kernel{"row_sort", &row_sort};
  const i64 rows = problem.pick(16384, 4, 5), width = problem.pick(1024, 128, 100);
  const auto x = problem.normal<float>("x", {rows, width});
  auto y = problem.output<float>("y", x.shape(), exact);
  problem.add_tiles({{1}, {4}}, [&](auto tile) { return kernel(y.partition({tile[0], width}), x); });
}

/// The values alone, since tl.topk gives no positions.
inline void row_top_k(tg::Out<float, 2> y, tg::In<float, 2> x, tg::Const<i64> width) {
  y.store(tg::topk(x.tiled({y.tile_extent(0), width}).load(y.index(0), 0), y.tile_extent(1)).values);
}

/// A tile size is rows.
inline void define_row_top_k(Problem& problem) {
  static const tg::Kernel kernel{"row_top_k", &row_top_k};
  const i64 rows = problem.pick(32768, 4, 5), width = problem.pick(1024, 128, 100), count = 16;
  const auto x = problem.normal<float>("x", {rows, width});
  auto y = problem.output<float>("y", {rows, count}, exact);
  problem.add_tiles({{1}, {4}}, [&](auto tile) { return kernel(y.partition({tile[0], count}), x, width); });
}

inline void tile_gather(tg::Out<float, 2> y, tg::In<float, 2> x, tg::In<int, 2> places) {
  y.store(tg::take_along_axis(x.load_like(y), places.load_like(y), 1));
}

/// A tile size is rows.
inline void define_tile_gather(Problem& problem) {
  static const tg::Kernel kernel{"tile_gather", &tile_gather};
  const i64 rows = problem.pick(16384, 4, 5), width = problem.pick(1024, 128, 100);
  const auto x = problem.normal<float>("x", {rows, width});
  const auto places = problem.uniform<int>("places", x.shape(), 0, static_cast<double>(width));
  auto y = problem.output<float>("y", x.shape(), exact);
  problem.add_tiles({{1}, {4}}, [&](auto tile) { return kernel(y.partition({tile[0], width}), x, places); });
}

/// A program counts `steps` tiles, and then adds its share.
inline void histogram(tg::Atomic<int, 1> counts, tg::In<int, 1> x, tg::Const<i64> bins, tg::Const<i64> chunk,
                      tg::Const<i64> steps) {
  const auto chunks = x.tiled({chunk});
  const auto first = tg::program_id(0) * steps;
  auto share = tg::zeros<int>({bins});
  for (auto i : tg::range(first, tg::minimum(first + steps, chunks.tiles(0))))
    share += tg::bincount(chunks.load(i), bins);
  counts.tiled({bins}).add(share, 0);
}

/// A tile size is the iterations x the elements of each.
inline void define_histogram(Problem& problem) {
  static const tg::Kernel kernel{"histogram", &histogram};
  const i64 size = problem.pick(1 << 25, 32768, 4200), bins = 256;
  const auto x = problem.uniform<int>("x", {size}, 0, bins);
  auto counts = problem.accumulator<int>("counts", {bins}, exact);
  problem.add_tiles({{1, 8192}, {8, 2048}, {8, 4096}}, [&](auto tile) {
    return kernel(counts, x, bins, tile[1], tile[0]).grid({(size - 1) / (tile[0] * tile[1]) + 1});
  });
}

/// The offsets of segments whose lengths are uniform from 0 to `longest`.
inline std::vector<int> draw_offsets(Problem& problem, i64 segments, i64 longest) {
  std::vector<int> offsets = problem.random_indices(segments + 1, longest + 1);
  std::exclusive_scan(offsets.begin(), offsets.end(), offsets.begin(), 0);
  return offsets;
}

/// A program sums the rows of one segment, `step` at a time.
inline void segment_sum(tg::Out<float, 2> y, tg::In<float, 2> x, tg::In<int, 1> offsets, tg::Const<i64> step) {
  const i64 width = y.tile_extent(1);
  const auto columns = y.offset(1) + tg::iota({1, width}, 1);
  const auto end = offsets.gather(y.index(0) + 1);
  auto sum = tg::zeros<float>({step, width});
  for (auto first : tg::range(offsets.gather(y.index(0)), end, step.value())) {
    const auto rows = first + tg::iota({step, 1}, 0);
    sum += x.gather(tg::indices(rows, columns), (rows < end) & y.valid(), 0);
  }
  y.store(tg::sum(sum, 0));
}

/// A tile size is the rows of one iteration x columns.
inline void define_segment_sum(Problem& problem) {
  static const tg::Kernel kernel{"segment_sum", &segment_sum};
  const i64 segments = problem.pick(2048, 3, 5), width = problem.pick(256, 256, 200);
  const std::vector<int> drawn = draw_offsets(problem, segments, problem.pick(256, 40, 40));
  const auto x = problem.normal<float>("x", {drawn.back(), width});
  const auto offsets = problem.input("offsets", {segments + 1}, drawn);
  auto y = problem.output<float>("y", {segments, width}, f32_error);
  problem.add_tiles({{8, 256}, {16, 128}, {32, 64}}, [&](auto tile) {
    return kernel(y.partition({1, tile[1]}), x, offsets, tile[0]);
  });
}

/// Each row gains its segment's bias. The pieces are ragged.
inline void segment_bias(tg::Out<float, 2> y, tg::In<float, 2> x, tg::In<float, 2> bias) {
  y.store(x.load_like(y) + bias.tiled({1, y.tile_extent(1)}).load(y.segment().index, 0));
}

/// A tile size is rows.
inline void define_segment_bias(Problem& problem) {
  static const tg::Kernel kernel{"segment_bias", &segment_bias};
  const i64 segments = problem.pick(2048, 3, 5), width = problem.pick(256, 256, 200);
  const std::vector<int> drawn = draw_offsets(problem, segments, problem.pick(256, 40, 40));
  const auto x = problem.normal<float>("x", {drawn.back(), width});
  const auto bias = problem.normal<float>("bias", {segments, width});
  const auto offsets = problem.input("offsets", {segments + 1}, drawn);
  auto y = problem.output<float>("y", x.shape(), f32_error);
  problem.add_tiles({{4}, {8}, {16}}, [&](auto tile) {
    return kernel(y.partition({tile[0], width}, 0, offsets), x, bias);
  });
}

/// Row i of `x` goes to row `slots[i]` of `cache`.
inline void indexed_writes(tg::Atomic<tg::bf16, 2> cache, tg::In<tg::bf16, 2> x, tg::In<int, 1> slots,
                           tg::Const<i64> rows, tg::Const<i64> width) {
  const auto slot = tg::expand_dims(slots.tiled({rows}).load(tg::program_id(0)), 1);
  cache.store(tg::indices(slot, tg::iota({1, width}, 1)), x.tiled({rows, width}).load(tg::program_id(0), 0));
}

/// A tile size is rows. No slot repeats, so there is one right result.
inline void define_indexed_writes(Problem& problem) {
  static const tg::Kernel kernel{"indexed_writes", &indexed_writes};
  const i64 rows = problem.pick(65536, 8, 7), width = problem.pick(1024, 256, 200);
  std::vector<int> order(rows);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), problem.engine());
  const auto x = problem.normal<tg::bf16>("x", {rows, width});
  const auto slots = problem.input("slots", {rows}, order);
  auto cache = problem.output<tg::bf16>("cache", x.shape(), exact);
  problem.add_tiles({{1}, {2}, {4}}, [&](auto tile) {
    return kernel(cache, x, slots, tile[0], width).grid({(rows + tile[0] - 1) / tile[0]});
  });
}

}  // namespace bench::general
