// What the engine's kernels share. T is the type of the activations; all accumulation is in f32.
#pragma once

#include <cmath>
#include <limits>
#include <numbers>
#include <tegula/tegula.hpp>

namespace tegula::llm {

using Integer = Scalar<int64_t>;

/// The one Kernel for a program.
template <auto Program>
const auto& kernel(const char* name) {
  static const Kernel made{name, Program};
  return made;
}

/// A sum of squares that has overflowed would scale its row to zeros. NaN reaches the logits, where it is reported.
template <int Rank>
Tile<float, Rank> unless_overflowed(const Tile<float, Rank>& squares, const Tile<float, Rank>& scale) {
  return where(squares < INFINITY, scale, NAN);
}

template <int Rank>
Tile<float, Rank> silu(const Tile<float, Rank>& x) {
  return approximate::divide(x, 1 + approximate::exp(-x));
}

/// The factor on a score, for weights that are powers of 2.
inline float score_scale(int64_t head_size) {
  return static_cast<float>(std::numbers::log2e / std::sqrt(static_cast<double>(head_size)));
}

/// Heads, as the two halves that the rotary embedding mixes. The rotation's own rows are cosines, then sines.
struct Halves {
  Tile<float, 3> low, high;
};

template <class T>
Halves load_halves(const In<T, 3>& x, const TileShape<3>& half, const Integer& i, const Integer& j) {
  const auto low = cast<float>(x.tiled(half).load(i, j, 0));
  return {low, cast<float>(x.tiled(half).load(i, j, 1))};
}

inline Halves turn_at(const In<float, 3>& turns, int64_t half, const Integer& position) {
  const auto tiles = turns.tiled({1, 1, half});
  return {tiles.load_at(0, position, 0), tiles.load_at(0, position, half)};
}

/// Qwen3's norm of each head, where the model has it.
template <class T>
struct HeadNorm {
  const In<T, 3>& gains;  // [layers, q or k, size]
  Scalar<float> epsilon;
  bool is_on;

  Halves then_rotate(Halves x, const Integer& layer, int which, const Halves& turn) const {
    if (is_on) {
      const int64_t half = x.low.extent(2);
      const Halves gain = load_halves(gains, {1, 1, half}, layer, which);
      const auto squares = sum(x.low * x.low + x.high * x.high, 2, keepdims);
      const auto scale =
          unless_overflowed(squares, approximate::rsqrt(squares * (.5f / static_cast<float>(half)) + epsilon));
      x = {x.low * gain.low * scale, x.high * gain.high * scale};
    }
    return {x.low * turn.low - x.high * turn.high, x.high * turn.low + x.low * turn.high};
  }
};

/// Stores the embedding of an id, which may stand for one of `picks`, as StepInputs says.
template <class T>
void store_embedding(const Out<float, 2>& x, const In<T, 2>& table, const Scalar<int>& id, const In<int, 1>& picks) {
  const auto picked = item(picks.tiled({1}, 0).load_at(-1 - id));
  x.store(cast<float>(table.tiled(x.tile_shape(), 0).load_at(where(id < 0, picked, id), x.offset(1))));
}

}  // namespace tegula::llm
