// The forward kernels of common layers, as a user would write them. They compute in f32, or in f64 for f64.
#pragma once

#include <cmath>
#include <tegula/tegula.hpp>

namespace tests::gradients::layers {

namespace tg = tegula;

template <class T, int Rank>
auto wide(const tg::Tile<T, Rank>& x) {
  return tg::cast<tg::Accumulator<T>>(x);
}

template <class T>
void rms_norm(tg::Out<T, 2> y, tg::In<T, 2> x, tg::In<T, 1> weight) {
  const auto v = wide(x.load_like(y));
  const auto inverse = tg::rsqrt(tg::mean(v * v, 1, tg::keepdims) + 1e-5);
  y.store(tg::cast<T>(v * inverse * wide(weight.tiled({y.tile_extent(1)}).load(0))));
}

/// For rows that are too long to hold.
template <class T>
void long_rms_norm(tg::Out<T, 2> y, tg::In<T, 2> x, tg::In<T, 1> weight, tg::Const<int> chunk) {
  const auto chunks = x.tiled({1, chunk});
  auto squares = tg::zeros<tg::Accumulator<T>>({1, chunk});
  for (auto j : tg::range(chunks.tiles(1))) {
    const auto v = wide(chunks.load(y.index(0), j));
    squares += v * v;
  }
  const auto inverse = tg::rsqrt(tg::sum(squares) / tg::cast<tg::Accumulator<T>>(x.extent(1)) + 1e-5);
  const auto results = y.tiled({1, chunk});
  for (auto j : tg::range(results.tiles(1)))
    results.store(tg::cast<T>(wide(chunks.load(y.index(0), j)) * inverse * wide(weight.tiled({chunk}).load(j))), 0, j);
}

template <class T>
void layer_norm(tg::Out<T, 2> y, tg::In<T, 2> x, tg::In<T, 1> weight, tg::In<T, 1> bias) {
  const auto v = wide(x.load_like(y));
  const auto row = [&](const tg::In<T, 1>& vector) { return wide(vector.tiled({y.tile_extent(1)}).load(0)); };
  const auto inverse = tg::rsqrt(tg::var(v, 1, tg::keepdims) + 1e-5);
  y.store(tg::cast<T>((v - tg::mean(v, 1, tg::keepdims)) * inverse * row(weight) + row(bias)));
}

template <class T>
void softmax(tg::Out<T, 2> y, tg::In<T, 2> x) {
  const auto v = wide(x.load_like(y));
  const auto e = tg::exp(v - tg::max(v, 1, tg::keepdims));
  y.store(tg::cast<T>(e / tg::sum(e, 1, tg::keepdims)));
}

template <class T>
void swiglu(tg::Out<T, 2> y, tg::In<T, 2> gate, tg::In<T, 2> up) {
  const auto g = wide(gate.load_like(y));
  y.store(tg::cast<T>(g * tg::sigmoid(g) * wide(up.load_like(y))));
}

/// `x` is tokens x heads x size.
template <class T>
void rope(tg::Out<T, 3> y, tg::In<T, 3> x, tg::In<T, 2> cosines, tg::In<T, 2> sines) {
  const tg::TileShape<3> half{y.tile_extent(0), y.tile_extent(1), y.tile_extent(2) / 2};
  const auto part = [&](int which) { return wide(x.tiled(half).load(y.index(0), y.index(1), which)); };
  const auto table = [&](const tg::In<T, 2>& of) {
    return tg::expand_dims(wide(of.tiled({half[0], half[2]}).load(y.index(0), 0)), 1);
  };
  const auto first = part(0), second = part(1), cosine = table(cosines), sine = table(sines);
  y.tiled(half).store(tg::cast<T>(first * cosine - second * sine), 0, 0, 0);
  y.tiled(half).store(tg::cast<T>(second * cosine + first * sine), 0, 0, 1);
}

/// In one pass over each row, with a running maximum.
template <class T>
void cross_entropy(tg::Out<tg::Accumulator<T>, 1> loss, tg::In<T, 2> logits, tg::In<int, 1> labels,
                   tg::Const<int> chunk) {
  const auto row = loss.index(0);
  const auto chunks = logits.tiled({1, chunk}, -INFINITY);
  tg::Scalar<tg::Accumulator<T>> top = -INFINITY, total = 0;
  for (auto j : tg::range(chunks.tiles(1))) {
    const auto x = wide(chunks.load(row, j));
    const auto new_top = tg::maximum(top, tg::max(x));
    total = total * tg::exp(top - new_top) + tg::sum(tg::exp(x - new_top));
    top = new_top;
  }
  loss.store(top + tg::log(total) - wide(logits.gather(tg::indices(row, labels.gather(row)))));
}

template <class T>
void stencil(tg::Out<T, 2> next, tg::In<T, 2> heat) {
  const auto shifted = [&](int down, int right) {
    return heat.tiled(next.tile_shape()).load_at(next.offset(0) + down, next.offset(1) + right);
  };
  const auto centre = heat.load_like(next);
  next.store(centre + 0.125 * (shifted(-1, 0) + shifted(1, 0) + shifted(0, -1) + shifted(0, 1) - 4 * centre));
}

/// silu(x @ weight^T + bias)
template <class T>
void linear(tg::Out<T, 2> y, tg::In<T, 2> x, tg::In<T, 2> weight, tg::In<T, 1> bias, tg::Const<int> depth) {
  const auto xs = x.tiled({y.tile_extent(0), depth}), weights = weight.tiled({y.tile_extent(1), depth});
  auto sum = tg::zeros<tg::Accumulator<T>>(y.tile_shape());
  for (auto k : tg::range(xs.tiles(1)))
    sum = tg::mma(xs.load(y.index(0), k), tg::transpose(weights.load(y.index(1), k)), sum);
  sum += wide(bias.tiled({y.tile_extent(1)}).load(y.index(1)));
  y.store(tg::cast<T>(sum * tg::sigmoid(sum)));
}

template <auto Program, class... Arguments>
tg::Launch launch(Arguments&&... arguments) {
  static const tg::Kernel kernel{"layer", Program};
  return kernel(std::forward<Arguments>(arguments)...);
}

}  // namespace tests::gradients::layers
