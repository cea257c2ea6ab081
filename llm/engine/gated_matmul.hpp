// A dense MLP's first two matmuls and its SwiGLU, in one launch.
#pragma once

#include <tegula/kernels/gemm.hpp>

#include "engine/kernel_parts.hpp"

namespace tegula::llm {

/// y = silu(x @ gate') * (x @ up').
template <class T>
void gated_matmul(Out<T, 2> y, In<T, 2> x, In<T, 2> gate, In<T, 2> up, Const<int> depth) {
  const auto inputs = x.tiled({y.tile_extent(0), depth});
  auto gates = zeros<float>(y.tile_shape()), ups = gates;
  for (auto k : range(inputs.tiles(1))) {
    const auto weights = [&](const In<T, 2>& matrix) {
      return transpose(matrix.tiled({y.tile_extent(1), depth}).load(y.index(1), k));
    };
    const auto input = inputs.load(y.index(0), k), gate_weights = weights(gate), up_weights = weights(up);
    gates = mma(input, gate_weights, gates);
    ups = mma(input, up_weights, ups);
  }
  y.store(cast<T>(silu(gates) * ups));
}

/// It takes the tiles that the library would for both matrices side by side. Where those do not suit it, there is no
/// launch.
template <class T>
std::optional<Launch> launch_gated(TensorView<T> y, const TensorView<const T>& x, const TensorView<const T>& gate,
                                   const TensorView<const T>& up) {
  namespace matmuls = kernels::detail::matmuls;
  const matmuls::Card card = matmuls::card_of(y.device(), {});
  if (sizeof(T) != 2 || !card.has_wgmma || card.is_tile_ir) return std::nullopt;
  const matmuls::Tiling tiling =
      matmuls::choose_tiling({1, y.extent(0), 2 * y.extent(1), x.extent(1), sizeof(T), true, true, false}, card, {});
  // Half of such a tile has too few columns for two warpgroups, and one has too few registers.
  const bool would_spill = tiling.rows > 192 && tiling.rows % 64 != 0;
  if (tiling.splits > 1 || would_spill) return std::nullopt;
  return kernel<gated_matmul<T>>("gated_matmul")(y.partition({tiling.rows, tiling.columns / 2}), x, gate, up,
                                                 tiling.depth)
      .with(tiling.launch);
}

}  // namespace tegula::llm
