// The kernels that the demo runs, the benchmarks time and the tests check.
#pragma once

#include <cmath>
#include <tegula/tegula.hpp>

namespace examples {

namespace tg = tegula;

template <class T>
inline const tg::Kernel add{
    "add", [](tg::Out<T, 1> z, tg::In<T, 1> x, tg::In<T, 1> y) { z.store(x.load_like(z) + y.load_like(z)); }};

/// Along the last axis. Each piece must cover whole rows: partition by {rows, at least the row's length}.
template <class T>
inline const tg::Kernel softmax{"softmax", [](tg::Out<T, 2> y, tg::In<T, 2> x) {
                                  auto row = tg::cast<float>(x.load_like(y, -INFINITY));
                                  auto weights = tg::exp(row - tg::max(row, 1, tg::keepdims));
                                  y.store(tg::cast<T>(weights * (1.0f / tg::sum(weights, 1, tg::keepdims))));
                                }};

template <class T, class Result = T>
inline const tg::Kernel matmul{"matmul",
                               [](tg::Out<Result, 2> c, tg::In<T, 2> a, tg::In<T, 2> b, tg::Const<int> depth) {
                                 auto as = a.tiled({c.tile_extent(0), depth});
                                 auto bs = b.tiled({depth, c.tile_extent(1)});
                                 auto acc = tg::zeros<tg::Accumulator<T>>(c.tile_shape());
                                 for (auto k : tg::range(as.tiles(1))) {
                                   acc = tg::mma(as.load(c.index(0), k), bs.load(k, c.index(1)), acc);
                                 }
                                 c.store(tg::cast<Result>(acc));
                               }};

/// Flash attention on [heads, length, size]. Partition by {1, queries, size}; `block` keys are taken at a time.
template <class T>
inline const tg::Kernel attention{
    "attention", [](tg::Out<T, 3> out, tg::In<T, 3> q, tg::In<T, 3> k, tg::In<T, 3> v, tg::Const<int> block) {
      const auto queries = out.tile_extent(1);
      const auto size = out.tile_extent(2);
      const auto scale = static_cast<float>(1 / (std::log(2.0) * std::sqrt(size)));
      auto keys = k.tiled({1, block, size});
      auto values = v.tiled({1, block, size});
      auto query = tg::reshape(q.load_like(out), {queries, size});
      auto top = tg::full<float>({queries, 1}, -INFINITY);
      auto total = tg::zeros<float>({queries, 1});
      auto acc = tg::zeros<float>({queries, size});
      for (auto j : tg::range(keys.tiles(1))) {
        auto key = tg::reshape(keys.load(out.index(0), j, 0), {block, size});
        auto exists = tg::iota<int>(block) < tg::cast<int>(tg::minimum(k.extent(1) - j * block, block));
        auto scores = tg::where(exists, tg::mma(query, tg::transpose(key)) * scale, -INFINITY);
        auto new_top = tg::maximum(top, tg::max(scores, 1, tg::keepdims));
        auto weights = tg::exp2(scores - new_top);
        auto shrink = tg::exp2(top - new_top);
        total = total * shrink + tg::sum(weights, 1, tg::keepdims);
        acc = tg::mma(tg::cast<T>(weights), tg::reshape(values.load(out.index(0), j, 0), {block, size}), acc * shrink);
        top = new_top;
      }
      out.store(tg::expand_dims(tg::cast<T>(acc * (1.0f / total)), 0));
    }};

}  // namespace examples
