// Matmuls in several types, and with the prologues and epilogues that no library covers. A tile size is M x N x K.
#pragma once

#include <algorithm>
#include <numbers>

#include "bench/general/problem.hpp"

namespace bench::general {

using tg::bf16;

/// Rows of the expert matmul that go to one expert, and numbers along K that share a scale.
inline constexpr int expert_block = 128, scale_group = 128;

template <class T>
void matmul(tg::Out<T, 2> c, tg::In<T, 2> a, tg::In<T, 2> b, tg::Const<i64> depth) {
  const auto a_tiles = a.tiled({c.tile_extent(0), depth});
  const auto b_tiles = b.tiled({depth, c.tile_extent(1)});
  auto sum = tg::zeros<T>(c.tile_shape());
  for (auto k : tg::range(a_tiles.tiles(1)))
    sum = tg::mma(a_tiles.load(c.index(0), k), b_tiles.load(k, c.index(1)), sum);
  c.store(sum);
}

template <class T>
void define_matmul(Problem& problem, ErrorBound bound, const std::vector<tg::Shape>& tiles) {
  static const tg::Kernel kernel{"matmul", &matmul<T>};
  const i64 m = problem.pick(4096, 256, 150), n = problem.pick(4096, 128, 136), k = problem.pick(4096, 96, 72);
  const auto a = problem.normal<T>("a", {m, k});
  const auto b = problem.normal<T>("b", {k, n});
  auto c = problem.output<T>("c", {m, n}, bound);
  problem.count_flops(2 * m * n * k);
  problem.add_tiles(tiles, [&](auto tile) { return kernel(c.partition({tile[0], tile[1]}), a, b, tile[2]); });
}

inline void tf32_matmul(tg::Out<float, 2> c, tg::In<float, 2> a, tg::In<float, 2> b, tg::Const<i64> depth,
                        tg::Const<bool> b_is_transposed) {
  const auto a_tiles = a.tiled({c.tile_extent(0), depth});
  auto sum = tg::zeros<float>(c.tile_shape());
  for (auto k : tg::range(a_tiles.tiles(1))) {
    const auto right = b_is_transposed ? tg::transpose(b.tiled({c.tile_extent(1), depth}).load(c.index(1), k))
                                       : b.tiled({depth, c.tile_extent(1)}).load(k, c.index(1));
    sum = tg::mma(tg::cast<tg::tf32>(a_tiles.load(c.index(0), k)), tg::cast<tg::tf32>(right), sum);
  }
  c.store(sum);
}

inline void define_tf32_matmul(Problem& problem, bool b_is_transposed) {
  static const tg::Kernel kernel{"tf32_matmul", &tf32_matmul};
  const i64 m = problem.pick(4096, 256, 150), n = problem.pick(4096, 256, 136), k = problem.pick(4096, 96, 72);
  const auto a = problem.normal<float>("a", {m, k});
  const auto b = problem.normal<float>("b", b_is_transposed ? tg::Shape{n, k} : tg::Shape{k, n});
  auto c = problem.output<float>("c", {m, n}, tf32_error);
  problem.count_flops(2 * m * n * k);
  problem.add_tiles({{128, 128, 32}, {128, 256, 32}, {256, 128, 32}}, [&](auto tile) {
    return kernel(c.partition({tile[0], tile[1]}), a, b, tile[2], b_is_transposed);
  });
}

/// Row i of `c` is row `tokens[i]` of `a` times the weights of its block's expert, which are N x K.
inline void expert_matmul(tg::Out<bf16, 2> c, tg::In<bf16, 2> a, tg::In<bf16, 3> weights, tg::In<int, 1> tokens,
                          tg::In<int, 1> experts, tg::Const<i64> depth) {
  const auto rows = tg::expand_dims(tokens.tiled({c.tile_extent(0)}).load(c.index(0)), 1);
  const auto expert = experts.gather(c.offset(0) / expert_block);
  const auto weight_tiles = weights.tiled({1, c.tile_extent(1), depth});
  auto sum = tg::zeros<float>(c.tile_shape());
  for (auto k : tg::range(weight_tiles.tiles(2))) {
    const auto columns = k * depth + tg::iota({1, depth}, 1);
    const auto left = a.gather(tg::indices(rows, columns), columns < a.extent(1));
    sum = tg::mma(left, tg::transpose(tg::squeeze(weight_tiles.load(expert, c.index(1), k), 0)), sum);
  }
  c.store(tg::cast<bf16>(sum));
}

inline void define_expert_matmul(Problem& problem) {
  static const tg::Kernel kernel{"expert_matmul", &expert_matmul};
  const i64 m = problem.pick(16384, 256, 150), n = problem.pick(2048, 256, 136), k = problem.pick(2048, 192, 136);
  const i64 expert_count = problem.pick(8, 3, 3), blocks = (m + expert_block - 1) / expert_block;
  std::vector<int> owners = problem.random_indices(blocks, expert_count);
  std::ranges::sort(owners);
  const auto a = problem.normal<bf16>("a", {m / 2, k});
  const auto weights = problem.normal<bf16>("weights", {expert_count, n, k});
  const auto tokens = problem.input("tokens", {m}, problem.random_indices(m, m / 2));
  const auto experts = problem.input("experts", {blocks}, owners);
  auto c = problem.output<bf16>("c", {m, n}, half_error);
  problem.count_flops(2 * m * n * k);
  problem.add_tiles({{128, 128, 64}, {128, 256, 64}, {64, 256, 64}}, [&](auto tile) {
    return kernel(c.partition({tile[0], tile[1]}), a, weights, tokens, experts, tile[2]);
  });
}

/// The weights are N x K, two to a byte with the first in the low half, and offset by 8.
inline void int4_matmul(tg::Out<tg::f16, 2> c, tg::In<tg::f16, 2> a, tg::In<std::uint8_t, 2> packed,
                        tg::In<tg::f16, 2> scales, tg::Const<i64> depth) {
  const i64 columns = c.tile_extent(1);
  const auto a_tiles = a.tiled({c.tile_extent(0), depth});
  auto sum = tg::zeros<float>(c.tile_shape());
  for (auto k : tg::range(a_tiles.tiles(1))) {
    const auto bytes = tg::expand_dims(packed.tiled({columns, depth / 2}).load(c.index(1), k), 2);
    const auto numbers = tg::reshape(tg::concatenate(bytes & 15, bytes >> 4, 2), {columns, depth});
    const auto scale = scales.tiled({columns, 1}).load(c.index(1), k * depth / scale_group);
    sum = tg::mma(a_tiles.load(c.index(0), k), tg::transpose((tg::cast<tg::f16>(numbers) - 8) * scale), sum);
  }
  c.store(tg::cast<tg::f16>(sum));
}

inline void define_int4_matmul(Problem& problem, i64 m, i64 full_n, const std::vector<tg::Shape>& tiles) {
  static const tg::Kernel kernel{"int4_matmul", &int4_matmul};
  const i64 n = problem.pick(full_n, 256, 136), k = problem.pick(4096, 256, 160);
  const auto a = problem.normal<tg::f16>("a", {m, k});
  const auto packed = problem.uniform<std::uint8_t>("packed", {n, k / 2}, 0, 256);
  const auto scales = problem.uniform<tg::f16>("scales", {n, (k + scale_group - 1) / scale_group}, 0.005, 0.02);
  auto c = problem.output<tg::f16>("c", {m, n}, half_error);
  problem.count_flops(2 * m * n * k);
  problem.add_tiles(tiles, [&](auto tile) {
    return kernel(c.partition({tile[0], tile[1]}), a, packed, scales, tile[2]);
  });
}

/// This program's tile of a @ b', where `b` is N x K.
template <class T>
auto tile_of_product(const tg::Out<bf16, 2>& c, const tg::In<T, 2>& a, const tg::In<T, 2>& b, i64 depth) {
  const auto a_tiles = a.tiled({c.tile_extent(0), depth});
  const auto b_tiles = b.tiled({c.tile_extent(1), depth});
  auto sum = tg::zeros<tg::Accumulator<T>>(c.tile_shape());
  for (auto k : tg::range(a_tiles.tiles(1)))
    sum = tg::mma(a_tiles.load(c.index(0), k), tg::transpose(b_tiles.load(c.index(1), k)), sum);
  return sum;
}

inline void linear_gelu(tg::Out<bf16, 2> c, tg::In<bf16, 2> a, tg::In<bf16, 2> b, tg::In<bf16, 1> bias,
                        tg::Const<i64> depth) {
  const auto product = tile_of_product(c, a, b, depth);
  const auto x = product + tg::cast<float>(bias.tiled({c.tile_extent(1)}).load(c.index(1)));
  c.store(tg::cast<bf16>(0.5f * x * (1 + tg::erf(x * (1 / std::numbers::sqrt2_v<float>)))));
}

inline void define_linear_gelu(Problem& problem) {
  static const tg::Kernel kernel{"linear_gelu", &linear_gelu};
  const i64 m = problem.pick(8192, 256, 150), n = problem.pick(4096, 256, 136), k = problem.pick(1024, 192, 136);
  const auto a = problem.normal<bf16>("a", {m, k});
  const auto b = problem.normal<bf16>("b", {n, k}, 1 / std::sqrt(k));
  const auto bias = problem.normal<bf16>("bias", {n});
  auto c = problem.output<bf16>("c", {m, n}, half_error);
  problem.count_flops(2 * m * n * k);
  problem.add_tiles({{128, 128, 64}, {128, 256, 64}}, [&](auto tile) {
    return kernel(c.partition({tile[0], tile[1]}), a, b, bias, tile[2]);
  });
}

/// silu(a @ gate') * (a @ up').
inline void gated_matmul(tg::Out<bf16, 2> c, tg::In<bf16, 2> a, tg::In<bf16, 2> gate, tg::In<bf16, 2> up,
                         tg::Const<i64> depth) {
  const auto a_tiles = a.tiled({c.tile_extent(0), depth});
  auto gates = tg::zeros<float>(c.tile_shape());
  auto ups = tg::zeros<float>(c.tile_shape());
  for (auto k : tg::range(a_tiles.tiles(1))) {
    const auto left = a_tiles.load(c.index(0), k);
    gates = tg::mma(left, tg::transpose(gate.tiled({c.tile_extent(1), depth}).load(c.index(1), k)), gates);
    ups = tg::mma(left, tg::transpose(up.tiled({c.tile_extent(1), depth}).load(c.index(1), k)), ups);
  }
  c.store(tg::cast<bf16>(tg::approximate::divide(gates, 1 + tg::approximate::exp(-gates)) * ups));
}

inline void define_gated_matmul(Problem& problem) {
  static const tg::Kernel kernel{"gated_matmul", &gated_matmul};
  const i64 m = problem.pick(4096, 256, 150), n = problem.pick(5632, 128, 136), k = problem.pick(2048, 192, 136);
  const auto a = problem.normal<bf16>("a", {m, k});
  const auto gate = problem.normal<bf16>("gate", {n, k}, 1 / std::sqrt(k));
  const auto up = problem.normal<bf16>("up", {n, k}, 1 / std::sqrt(k));
  auto c = problem.output<bf16>("c", {m, n}, half_error);
  problem.count_flops(4 * m * n * k);
  problem.add_tiles({{128, 64, 64}, {128, 128, 64}}, [&](auto tile) {
    return kernel(c.partition({tile[0], tile[1]}), a, gate, up, tile[2]);
  });
}

/// With a scale for each row and each column.
inline void int8_matmul(tg::Out<bf16, 2> c, tg::In<std::int8_t, 2> a, tg::In<std::int8_t, 2> b,
                        tg::In<float, 1> a_scales, tg::In<float, 1> b_scales, tg::Const<i64> depth) {
  const auto product = tg::cast<float>(tile_of_product(c, a, b, depth));
  const auto of_rows = tg::expand_dims(a_scales.tiled({c.tile_extent(0)}).load(c.index(0)), 1);
  c.store(tg::cast<bf16>(product * of_rows * b_scales.tiled({c.tile_extent(1)}).load(c.index(1))));
}

inline void define_int8_matmul(Problem& problem) {
  static const tg::Kernel kernel{"int8_matmul", &int8_matmul};
  const i64 m = problem.pick(4096, 256, 150), n = problem.pick(4096, 256, 136), k = problem.pick(4096, 256, 160);
  const auto a = problem.uniform<std::int8_t>("a", {m, k}, -128, 128);
  const auto b = problem.uniform<std::int8_t>("b", {n, k}, -128, 128);
  const auto a_scales = problem.uniform<float>("a_scales", {m}, 0.005, 0.02);
  const auto b_scales = problem.uniform<float>("b_scales", {n}, 0.005, 0.02);
  auto c = problem.output<bf16>("c", {m, n}, half_error);
  problem.count_flops(2 * m * n * k);
  problem.add_tiles({{128, 128, 128}, {128, 256, 128}}, [&](auto tile) {
    return kernel(c.partition({tile[0], tile[1]}), a, b, a_scales, b_scales, tile[2]);
  });
}

/// `a` has a scale for each 1 x 128 block, and `b` for each 128 x 128. Both tensors of scales have K first.
inline void fp8_matmul(tg::Out<bf16, 2> c, tg::In<tg::e4m3, 2> a, tg::In<tg::e4m3, 2> b, tg::In<float, 2> a_scales,
                       tg::In<float, 2> b_scales) {
  const auto a_tiles = a.tiled({c.tile_extent(0), scale_group});
  const auto b_tiles = b.tiled({c.tile_extent(1), scale_group});
  auto sum = tg::zeros<float>(c.tile_shape());
  for (auto k : tg::range(a_tiles.tiles(1))) {
    const auto scale = tg::transpose(a_scales.tiled({1, c.tile_extent(0)}).load(k, c.index(0))) *
                       b_scales.gather(tg::indices(k, c.offset(1) / scale_group));
    sum += tg::mma(a_tiles.load(c.index(0), k), tg::transpose(b_tiles.load(c.index(1), k))) * scale;
  }
  c.store(tg::cast<bf16>(sum));
}

inline void define_fp8_matmul(Problem& problem) {
  static const tg::Kernel kernel{"fp8_matmul", &fp8_matmul};
  const i64 m = problem.pick(4096, 256, 150), n = problem.pick(4096, 256, 136), k = problem.pick(4096, 256, 160);
  const auto groups = [](i64 count) { return (count + scale_group - 1) / scale_group; };
  const auto a = problem.normal<tg::e4m3>("a", {m, k});
  const auto b = problem.normal<tg::e4m3>("b", {n, k});
  const auto a_scales = problem.uniform<float>("a_scales", {groups(k), m}, 0.5, 2);
  const auto b_scales = problem.uniform<float>("b_scales", {groups(k), groups(n)}, 0.5, 2);
  auto c = problem.output<bf16>("c", {m, n}, half_error);
  problem.count_flops(2 * m * n * k);
  problem.add_tiles({{64, 128, scale_group}, {128, 128, scale_group}}, [&](auto tile) {
    return kernel(c.partition({tile[0], tile[1]}), a, b, a_scales, b_scales);
  });
}

/// c += a' @ b, as for a weight's gradient: K is the long axis, and the grid's first axis splits it.
inline void split_k_matmul(tg::Atomic<float, 2> c, tg::In<bf16, 2> a, tg::In<bf16, 2> b, tg::Const<i64> rows,
                           tg::Const<i64> columns, tg::Const<i64> depth) {
  const auto a_tiles = a.tiled({depth, rows});
  const auto b_tiles = b.tiled({depth, columns});
  const auto row = tg::program_id(1), column = tg::program_id(2);
  auto sum = tg::zeros<float>({rows, columns});
  for (auto k : tg::range(tg::program_id(0), a_tiles.tiles(0), tg::grid_extent(0)))
    sum = tg::mma(tg::transpose(a_tiles.load(k, row)), b_tiles.load(k, column), sum);
  c.tiled({rows, columns}).add(sum, row, column);
}

inline void define_split_k_matmul(Problem& problem) {
  static const tg::Kernel kernel{"split_k_matmul", &split_k_matmul};
  const i64 m = problem.pick(512, 128, 136), n = problem.pick(1024, 256, 72), k = problem.pick(32768, 1024, 600);
  const i64 splits = 8;
  const auto a = problem.normal<bf16>("a", {k, m});
  const auto b = problem.normal<bf16>("b", {k, n});
  auto c = problem.accumulator<float>("c", {m, n}, {1e-3, 1e-3});  // the tensor cores truncate their sums
  problem.count_flops(2 * m * n * k);
  problem.add_tiles({{128, 128, 64}, {128, 256, 64}}, [&](auto tile) {
    return kernel(c, a, b, tile[0], tile[1], tile[2])
        .grid({splits, (m + tile[0] - 1) / tile[0], (n + tile[1] - 1) / tile[1]});
  });
}

/// Images are N x H x W x C with a border of zeros, and the weights are 9 x C x filters.
inline void convolution(tg::Out<bf16, 4> y, tg::In<bf16, 4> x, tg::In<bf16, 3> weights, tg::Const<i64> depth) {
  const i64 pixels = y.tile_extent(1) * y.tile_extent(2), filters = y.tile_extent(3);
  const auto patches = x.tiled({1, y.tile_extent(1), y.tile_extent(2), depth}, 0);
  const auto weight_tiles = weights.tiled({1, depth, filters});
  auto sum = tg::zeros<float>({pixels, filters});
  for (auto tap : tg::range(9)) {
    for (auto k : tg::range(weight_tiles.tiles(1))) {
      const auto patch = patches.load_at(y.index(0), y.offset(1) + tap / 3 - 1, y.offset(2) + tap % 3 - 1, k * depth);
      sum = tg::mma(tg::reshape(patch, {pixels, depth}), tg::squeeze(weight_tiles.load(tap, k, y.index(3)), 0), sum);
    }
  }
  y.store(tg::reshape(tg::cast<bf16>(sum), y.tile_shape()));
}

/// A tile size is height x width x filters x channels.
inline void define_convolution(Problem& problem) {
  static const tg::Kernel kernel{"convolution", &convolution};
  const i64 images = problem.pick(16, 2, 2), height = problem.pick(64, 8, 9), width = problem.pick(64, 16, 18);
  const i64 channels = problem.pick(256, 128, 72), filters = problem.pick(256, 256, 40);
  const auto x = problem.normal<bf16>("x", {images, height, width, channels});
  const auto weights = problem.normal<bf16>("weights", {9, channels, filters});
  auto y = problem.output<bf16>("y", {images, height, width, filters}, half_error);
  problem.count_flops(18 * y.size() * channels);
  problem.add_tiles({{8, 16, 128, 64}, {8, 16, 256, 64}}, [&](auto tile) {
    return kernel(y.partition({1, tile[0], tile[1], tile[2]}), x, weights, tile[3]);
  });
}

}  // namespace bench::general
