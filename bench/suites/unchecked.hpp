// Twins of the example kernels that check no index and mask no edge. Timing against them shows the cost of safety.
#pragma once

#include "examples/kernels.hpp"

namespace bench::unchecked {

namespace tg = tegula;
using tg::bf16;
using tg::unsafe::unchecked;

inline const tg::Kernel add{
    "add", [](tg::Out<bf16, 1> z, tg::In<bf16, 1> x, tg::In<bf16, 1> y) {
      const auto shape = z.tile_shape();
      unchecked(z.tiled(shape))
          .store(unchecked(x.tiled(shape)).load(z.index(0)) + unchecked(y.tiled(shape)).load(z.index(0)), 0);
    }};

inline const tg::Kernel softmax{
    "softmax", [](tg::Out<bf16, 2> y, tg::In<bf16, 2> x) {
      auto row = tg::cast<float>(unchecked(x.tiled(y.tile_shape())).load(y.index(0), y.index(1)));
      auto weights = tg::exp(row - tg::max(row, 1, tg::keepdims));
      unchecked(y.tiled(y.tile_shape()))
          .store(tg::cast<bf16>(weights * (1.0f / tg::sum(weights, 1, tg::keepdims))), 0, 0);
    }};

inline const tg::Kernel matmul{"matmul",
                               [](tg::Out<bf16, 2> c, tg::In<bf16, 2> a, tg::In<bf16, 2> b, tg::Const<int> depth) {
                                 auto as = unchecked(a.tiled({c.tile_extent(0), depth}));
                                 auto bs = unchecked(b.tiled({depth, c.tile_extent(1)}));
                                 auto acc = tg::zeros<float>(c.tile_shape());
                                 for (auto k : tg::range(as.tiles(1))) {
                                   acc = tg::mma(as.load(c.index(0), k), bs.load(k, c.index(1)), acc);
                                 }
                                 unchecked(c.tiled(c.tile_shape())).store(tg::cast<bf16>(acc), 0, 0);
                               }};

}  // namespace bench::unchecked
