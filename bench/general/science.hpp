// Kernels from graph and scientific codes, all in f32.
#pragma once

#include <numeric>

#include "bench/general/problem.hpp"

namespace bench::general {

/// Row i of `x` is added to row `targets[i]` of `sums`.
inline void scatter_add(tg::Atomic<float, 2> sums, tg::In<float, 2> x, tg::In<int, 1> targets, tg::Const<i64> rows,
                        tg::Const<i64> width) {
  const auto target = tg::expand_dims(targets.tiled({rows}).load(tg::program_id(0)), 1);
  sums.add(tg::indices(target, tg::iota({1, width}, 1)), x.tiled({rows, width}).load(tg::program_id(0), 0), true);
}

/// A tile size is rows.
inline void define_scatter_add(Problem& problem) {
  static const tg::Kernel kernel{"scatter_add", &scatter_add};
  const i64 rows = problem.pick(131072, 64, 37), bins = problem.pick(16384, 8, 7), width = 256;
  const auto x = problem.normal<float>("x", {rows, width});
  const auto targets = problem.input("targets", {rows}, problem.random_indices(rows, bins));
  auto sums = problem.accumulator<float>("sums", {bins, width}, f32_error);
  problem.add_tiles({{4}, {16}}, [&](auto tile) {
    return kernel(sums, x, targets, tile[0], width).grid({(rows + tile[0] - 1) / tile[0]});
  });
}

/// One step of the heat equation on a 3D grid, which is zero outside.
inline void stencil(tg::Out<float, 3> y, tg::In<float, 3> x) {
  const auto window = x.tiled(y.tile_shape(), 0);
  const auto at = [&](int i, int j, int k) {
    return window.load_at(y.offset(0) + i, y.offset(1) + j, y.offset(2) + k);
  };
  y.store(0.4f * at(0, 0, 0) +
          0.1f * (at(-1, 0, 0) + at(1, 0, 0) + at(0, -1, 0) + at(0, 1, 0) + at(0, 0, -1) + at(0, 0, 1)));
}

inline void define_stencil(Problem& problem) {
  static const tg::Kernel kernel{"stencil", &stencil};
  const auto x =
      problem.normal<float>("x", {problem.pick(256, 8, 5), problem.pick(256, 16, 9), problem.pick(256, 256, 70)});
  auto y = problem.output<float>("y", x.shape(), f32_error);
  problem.add_tiles({{1, 4, 256}, {2, 8, 128}, {4, 4, 64}}, [&](auto tile) { return kernel(y.partition(tile), x); });
}

/// A sparse matrix in CSR form times a dense one. A program owns a row, and takes `step` of its entries at a time.
inline void csr_matmul(tg::Out<float, 2> y, tg::In<int, 1> starts, tg::In<int, 1> columns, tg::In<float, 1> values,
                       tg::In<float, 2> x, tg::Const<i64> step) {
  const i64 width = y.tile_extent(1);
  const auto end = starts.gather(y.index(0) + 1);
  auto sum = tg::zeros<float>({step, width});
  for (auto first : tg::range(starts.gather(y.index(0)), end, step.value())) {
    const auto at = first + tg::iota({step, 1}, 0);
    const auto is_entry = at < end;
    const auto rows = x.gather(tg::indices(columns.gather(at, is_entry), tg::iota({1, width}, 1)), is_entry);
    sum += values.gather(at, is_entry) * rows;
  }
  y.store(tg::sum(sum, 0));
}

/// A tile size is the entries of one iteration.
inline void define_csr_matmul(Problem& problem) {
  static const tg::Kernel kernel{"csr_matmul", &csr_matmul};
  const i64 nodes = problem.pick(65536, 16, 37), width = problem.pick(128, 128, 100);
  std::vector<int> offsets = problem.random_indices(nodes + 1, 33);
  std::exclusive_scan(offsets.begin(), offsets.end(), offsets.begin(), 0);
  const i64 entries = offsets.back();
  const auto starts = problem.input("starts", {nodes + 1}, offsets);
  const auto columns = problem.input("columns", {entries}, problem.random_indices(entries, nodes));
  const auto values = problem.normal<float>("values", {entries});
  const auto x = problem.normal<float>("x", {nodes, width});
  auto y = problem.output<float>("y", x.shape(), f32_error);
  problem.add_tiles({{4}, {8}, {16}}, [&](auto tile) {
    return kernel(y.partition({1, width}), starts, columns, values, x, tile[0]);
  });
}

/// The rows of `bodies` are x, y, z and mass, and those of `pull` the acceleration along each axis.
inline void n_body(tg::Out<float, 2> pull, tg::In<float, 2> bodies, tg::Const<i64> sources) {
  const i64 targets = pull.tile_extent(1);
  const auto own = [&](int row) { return tg::transpose(bodies.tiled({1, targets}).load(row, pull.index(1))); };
  const auto x = own(0), y = own(1), z = own(2);
  const auto others = bodies.tiled({1, sources});
  auto along_x = tg::zeros<float>({targets}), along_y = along_x, along_z = along_x;
  for (auto j : tg::range(others.tiles(1))) {
    const auto dx = others.load(0, j) - x, dy = others.load(1, j) - y, dz = others.load(2, j) - z;
    const auto inverse = tg::approximate::rsqrt(0.01f + dz * dz + dy * dy + dx * dx);
    const auto strength = others.load(3, j) * inverse * inverse * inverse;
    along_x += tg::sum(dx * strength, 1);
    along_y += tg::sum(dy * strength, 1);
    along_z += tg::sum(dz * strength, 1);
  }
  const auto rows = pull.tiled({1, targets});
  rows.store(along_x, 0, 0);
  rows.store(along_y, 1, 0);
  rows.store(along_z, 2, 0);
}

/// A tile size is targets x sources.
inline void define_n_body(Problem& problem) {
  static const tg::Kernel kernel{"n_body", &n_body};
  const i64 count = problem.pick(32768, 256, 150);
  const auto bodies = problem.uniform<float>("bodies", {4, count}, 0, 1);
  auto pull = problem.output<float>("pull", {3, count}, f32_error);
  problem.count_flops(20 * count * count);
  problem.add_tiles({{16, 256}, {32, 128}, {128, 32}}, [&](auto tile) {
    return kernel(pull.partition({3, tile[0]}), bodies, tile[1]);
  });
}

/// The L1 distance of each column of `a` from each of `b`.
inline void l1_distances(tg::Out<float, 2> c, tg::In<float, 2> a, tg::In<float, 2> b, tg::Const<i64> depth) {
  const auto a_tiles = a.tiled({depth, c.tile_extent(0)});
  const auto b_tiles = b.tiled({depth, c.tile_extent(1)});
  auto sum = tg::zeros<float>(c.tile_shape());
  for (auto k : tg::range(a_tiles.tiles(0))) {
    const auto left = tg::expand_dims(a_tiles.load(k, c.index(0)), 2);
    sum += tg::sum(tg::abs(left - tg::expand_dims(b_tiles.load(k, c.index(1)), 1)), 0);
  }
  c.store(sum);
}

/// A tile size is M x N x features.
inline void define_l1_distances(Problem& problem) {
  static const tg::Kernel kernel{"l1_distances", &l1_distances};
  const i64 m = problem.pick(4096, 128, 70), n = problem.pick(4096, 128, 136), features = problem.pick(128, 16, 10);
  const auto a = problem.normal<float>("a", {features, m}), b = problem.normal<float>("b", {features, n});
  auto c = problem.output<float>("c", {m, n}, f32_error);
  problem.count_flops(2 * m * n * features);
  problem.add_tiles({{32, 64, 8}, {64, 64, 4}, {64, 128, 1}}, [&](auto tile) {
    return kernel(c.partition({tile[0], tile[1]}), a, b, tile[2]);
  });
}

}  // namespace bench::general
