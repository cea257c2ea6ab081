// Kernels that work along rows: norms, losses, scans and selection.
#pragma once

#include <cmath>

#include "bench/general/problem.hpp"

namespace bench::general {

using tg::bf16;

inline constexpr float norm_epsilon = 1e-5f;

inline void bitonic_sort(tg::Out<float, 2> y, tg::In<float, 2> x) {
  const i64 rows = y.tile_extent(0), width = y.tile_extent(1);
  auto values = x.load_like(y);
  for (i64 run = 2; run <= width; run *= 2) {
    for (i64 stride = run / 2; stride > 0; stride /= 2) {
      const i64 groups = width / (2 * stride);
      const auto pairs = tg::reshape(values, {rows, groups, 2, stride});
      const auto descends = (tg::iota<int>({groups, 1, 1}, 0) * (2 * stride) & run) != 0;
      const auto is_second = tg::iota<int>({2, 1}, 0) == 1;
      const auto low = tg::min(pairs, 2, tg::keepdims), high = tg::max(pairs, 2, tg::keepdims);
      values = tg::reshape(tg::where(descends != is_second, high, low), {rows, width});
    }
  }
  y.store(values);
}

/// A tile size is rows.
inline void define_bitonic_sort(Problem& problem) {
  static const tg::Kernel kernel{"bitonic_sort", &bitonic_sort};
  const i64 rows = problem.pick(16384, 4, 5), width = 1024;
  const auto x = problem.normal<float>("x", {rows, width});
  auto y = problem.output<float>("y", x.shape(), exact);
  problem.add_tiles({{1}, {4}}, [&](auto tile) { return kernel(y.partition({tile[0], width}), x); });
}

/// A program walks a band of rows, and then adds its share of the weight's gradient.
inline void rms_norm_backward(tg::Out<bf16, 2> dx, tg::Atomic<float, 1> dweight, tg::In<bf16, 2> dy, tg::In<bf16, 2> x,
                              tg::In<bf16, 1> weight) {
  const i64 width = dx.tile_extent(1);
  const float per_element = 1 / static_cast<float>(width);
  const auto scale = tg::cast<float>(weight.tiled({width}).load(0));
  const auto rows = dx.tiled({1, width});
  auto share = tg::zeros<float>({1, width});
  for (auto i : tg::range(rows.tiles(0))) {
    const auto input = tg::cast<float>(x.tiled({1, width}).load(dx.offset(0) + i, 0));
    const auto above = tg::cast<float>(dy.tiled({1, width}).load(dx.offset(0) + i, 0));
    const auto inverse = tg::rsqrt(tg::sum(input * input) * per_element + norm_epsilon);
    const auto pull = tg::sum(above * scale * input) * per_element * inverse * inverse;
    rows.store(tg::cast<bf16>((above * scale - input * pull) * inverse), i, 0);
    share += above * input * inverse;
  }
  dweight.tiled({width}).add(tg::squeeze(share, 0), 0);
}

/// A tile size is the rows of a band.
inline void define_rms_norm_backward(Problem& problem) {
  static const tg::Kernel kernel{"rms_norm_backward", &rms_norm_backward};
  const i64 rows = problem.pick(8192, 64, 37), width = problem.pick(4096, 256, 200);
  const auto dy = problem.normal<bf16>("dy", {rows, width}), x = problem.normal<bf16>("x", {rows, width});
  const auto weight = problem.normal<bf16>("weight", {width});
  auto dx = problem.output<bf16>("dx", x.shape(), half_error);
  auto dweight = problem.accumulator<float>("dweight", {width}, f32_error);
  problem.add_tiles({{16}, {32}, {64}}, [&](auto tile) {
    return kernel(dx.partition({tile[0], width}), dweight, dy, x, weight);
  });
}

/// total = x + residual, and y is its layer norm.
inline void add_layer_norm(tg::Out<bf16, 2> y, tg::Out<bf16, 2> total, tg::In<bf16, 2> x, tg::In<bf16, 2> residual,
                           tg::In<bf16, 1> weight, tg::In<bf16, 1> bias) {
  const i64 width = y.tile_extent(1);
  const float per_element = 1 / static_cast<float>(width);
  const auto sum = tg::cast<float>(x.load_like(y)) + tg::cast<float>(residual.load_like(y));
  total.store(tg::cast<bf16>(sum));
  const auto centred = sum - tg::sum(sum, 1, tg::keepdims) * per_element;
  const auto inverse = tg::rsqrt(tg::sum(centred * centred, 1, tg::keepdims) * per_element + norm_epsilon);
  y.store(tg::cast<bf16>(centred * inverse * tg::cast<float>(weight.tiled({width}).load(0)) +
                         tg::cast<float>(bias.tiled({width}).load(0))));
}

/// A tile size is rows.
inline void define_add_layer_norm(Problem& problem) {
  static const tg::Kernel kernel{"add_layer_norm", &add_layer_norm};
  const i64 rows = problem.pick(16384, 8, 7), width = problem.pick(1024, 256, 200);
  const auto x = problem.normal<bf16>("x", {rows, width}), residual = problem.normal<bf16>("residual", {rows, width});
  const auto weight = problem.normal<bf16>("weight", {width}), bias = problem.normal<bf16>("bias", {width});
  auto y = problem.output<bf16>("y", x.shape(), half_error),
       total = problem.output<bf16>("total", x.shape(), half_error);
  problem.add_tiles({{1}, {4}}, [&](auto tile) {
    return kernel(y.partition({tile[0], width}), total.partition({tile[0], width}), x, residual, weight, bias);
  });
}

/// Each row's loss, and its gradient. A row is read twice.
inline void cross_entropy(tg::Out<float, 1> loss, tg::Out<bf16, 2> gradient, tg::In<bf16, 2> logits,
                          tg::In<int, 1> labels, tg::Const<i64> chunk) {
  const auto row = loss.index(0);
  const auto chunks = logits.tiled({1, chunk}, -INFINITY);
  tg::Scalar<float> top = -INFINITY, total = 0;
  for (auto j : tg::range(chunks.tiles(1))) {
    const auto x = tg::cast<float>(chunks.load(row, j));
    const auto new_top = tg::maximum(top, tg::max(x));
    total = total * tg::approximate::exp(top - new_top) + tg::sum(tg::approximate::exp(x - new_top));
    top = new_top;
  }
  const auto lse = top + tg::log(total);
  const auto label = labels.gather(row);
  loss.store(lse - tg::cast<float>(logits.gather(tg::indices(row, label))));
  const auto gradients = gradient.tiled({1, chunk});
  for (auto j : tg::range(gradients.tiles(1))) {
    const auto p = tg::approximate::exp(tg::cast<float>(chunks.load(row, j)) - lse);
    gradients.store(tg::cast<bf16>(tg::where(j * chunk + tg::iota(chunk.value()) == label, p - 1, p)), 0, j);
  }
}

/// A tile size is the classes of one iteration.
inline void define_cross_entropy(Problem& problem) {
  static const tg::Kernel kernel{"cross_entropy", &cross_entropy};
  const i64 rows = problem.pick(2048, 2, 3), classes = problem.pick(32000, 8448, 4099);
  const auto logits = problem.normal<bf16>("logits", {rows, classes});
  const auto labels = problem.input("labels", {rows}, problem.random_indices(rows, classes));
  auto loss = problem.output<float>("loss", {rows}, f32_error);
  auto gradient = problem.output<bf16>("gradient", logits.shape(), {half_error.relative, 0});
  problem.add_tiles({{2048}, {8192}, {16384}}, [&](auto tile) {
    return kernel(loss.partition({1}), gradient.partition({1, tg::whole}), logits, labels, tile[0]);
  });
}

/// `x` is tokens x heads x size. Element i of a head turns with element i + size / 2.
inline void rope(tg::Out<bf16, 3> y, tg::In<bf16, 3> x, tg::In<float, 2> cosines, tg::In<float, 2> sines) {
  const i64 tokens = y.tile_extent(0), half = y.tile_extent(2) / 2;
  const tg::TileShape<3> shape{tokens, y.tile_extent(1), half};
  const auto first = tg::cast<float>(x.tiled(shape).load(y.index(0), y.index(1), 0));
  const auto second = tg::cast<float>(x.tiled(shape).load(y.index(0), y.index(1), 1));
  const auto cosine = tg::expand_dims(cosines.tiled({tokens, half}).load(y.index(0), 0), 1);
  const auto sine = tg::expand_dims(sines.tiled({tokens, half}).load(y.index(0), 0), 1);
  y.tiled(shape).store(tg::cast<bf16>(first * cosine - second * sine), 0, 0, 0);
  y.tiled(shape).store(tg::cast<bf16>(second * cosine + first * sine), 0, 0, 1);
}

/// A tile size is tokens x heads.
inline void define_rope(Problem& problem) {
  static const tg::Kernel kernel{"rope", &rope};
  const i64 tokens = problem.pick(8192, 4, 5), heads = problem.pick(32, 32, 20), size = 128;
  const auto x = problem.normal<bf16>("x", {tokens, heads, size});
  const auto cosines = problem.uniform<float>("cosines", {tokens, size / 2}, -1, 1);
  const auto sines = problem.uniform<float>("sines", {tokens, size / 2}, -1, 1);
  auto y = problem.output<bf16>("y", x.shape(), half_error);
  problem.add_tiles({{1, 16}, {1, 32}, {2, 32}}, [&](auto tile) {
    return kernel(y.partition({tile[0], tile[1], size}), x, cosines, sines);
  });
}

inline void row_cumsum(tg::Out<float, 2> y, tg::In<float, 2> x, tg::Const<i64> chunk) {
  const i64 rows = y.tile_extent(0);
  const auto chunks = y.tiled({rows, chunk});
  auto carry = tg::zeros<float>({rows, 1});
  for (auto j : tg::range(chunks.tiles(1))) {
    const auto values = x.tiled({rows, chunk}).load(y.index(0), j);
    chunks.store(tg::cumsum(values, 1) + carry, 0, j);
    carry += tg::sum(values, 1, tg::keepdims);
  }
}

/// A tile size is rows x the columns of one iteration.
inline void define_cumsum(Problem& problem) {
  static const tg::Kernel kernel{"row_cumsum", &row_cumsum};
  const auto x = problem.normal<float>("x", {problem.pick(2048, 4, 5), problem.pick(8192, 8192, 4100)});
  auto y = problem.output<float>("y", x.shape(), f32_error);
  problem.add_tiles({{1, 1024}, {1, 4096}, {4, 512}}, [&](auto tile) {
    return kernel(y.partition({tile[0], tg::whole}), x, tile[1]);
  });
}

inline void dropout(tg::Out<bf16, 1> y, tg::In<bf16, 1> x, tg::Scalar<int> seed, tg::Scalar<float> rate) {
  const auto is_kept = tg::random_uniform(seed, y.offset(0) + tg::iota(y.tile_extent(0))) >= rate;
  y.store(tg::cast<bf16>(tg::where(is_kept, tg::cast<float>(x.load_like(y)) * (1 / (1 - rate)), 0)));
}

inline void define_dropout(Problem& problem) {
  static const tg::Kernel kernel{"dropout", &dropout};
  const auto x = problem.normal<bf16>("x", {problem.pick(1 << 25, 8192, 4100)});
  auto y = problem.output<bf16>("y", x.shape(), {half_error.relative, 0});
  problem.add_tiles({{1024}, {4096}}, [&](auto tile) { return kernel(y.partition(tile), x, 7, 0.125f); });
}

/// The greatest logits of each row, in order: their positions, and their softmax.
inline void top_k(tg::Out<float, 2> weights, tg::Out<int, 2> chosen, tg::In<float, 2> logits, tg::Const<i64> experts) {
  const i64 rows = weights.tile_extent(0), count = weights.tile_extent(1);
  auto rest = logits.tiled({rows, experts}).load(weights.index(0), 0);
  auto values = tg::zeros<float>({rows, count});
  auto places = tg::zeros<int>({rows, count});
  for (int i = 0; i < count; ++i) {
    const auto place = tg::cast<int>(tg::argmax(rest, 1, tg::keepdims));
    const auto is_slot = tg::iota<int>(count) == i;
    values = tg::where(is_slot, tg::max(rest, 1, tg::keepdims), values);
    places = tg::where(is_slot, place, places);
    rest = tg::where(tg::iota<int>(experts.value()) == place, -INFINITY, rest);
  }
  const auto p = tg::approximate::exp(values - tg::max(values, 1, tg::keepdims));
  weights.store(p / tg::sum(p, 1, tg::keepdims));
  chosen.store(places);
}

/// A tile size is rows.
inline void define_top_k(Problem& problem) {
  static const tg::Kernel kernel{"top_k", &top_k};
  const i64 rows = problem.pick(65536, 64, 37), experts = problem.pick(128, 128, 60), count = 8;
  const auto logits = problem.normal<float>("logits", {rows, experts});
  auto weights = problem.output<float>("weights", {rows, count}, f32_error);
  auto chosen = problem.output<int>("chosen", {rows, count}, exact);
  problem.add_tiles({{8}, {32}}, [&](auto tile) {
    return kernel(weights.partition({tile[0], count}), chosen.partition({tile[0], count}), logits, experts);
  });
}

}  // namespace bench::general
