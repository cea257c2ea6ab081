// What the library's kernels share: the types that they compute in, and their tiles.
#pragma once

#include <bit>
#include <cmath>
#include <limits>
#include <tegula/kernels/detail/temporaries.hpp>
#include <tegula/kernels/detail/views.hpp>

namespace tegula::kernels::detail {

/// The one Kernel for a tile program. It is made at first use, so that it can be used while globals are initialised.
template <auto Program>
const auto& kernel_for(const char* name, SourceLocation where = here()) {
  static const Kernel kernel{name, Program, where};
  return kernel;
}

template <class... Ts>
inline constexpr bool has_double = (std::is_same_v<Ts, double> || ...);
/// Floats are computed in f32, or in f64 beside one.
template <class... Ts>
using Real = std::conditional_t<has_double<Ts...>, double, float>;
/// As Real, but an integer type stays as it is.
template <class T>
using Widened = std::conditional_t<std::is_integral_v<T>, T, Real<T>>;

template <class T>
inline constexpr T lowest = std::numeric_limits<T>::has_infinity ? T(-std::numeric_limits<T>::infinity())
                                                                 : std::numeric_limits<T>::lowest();
template <class T>
inline constexpr T highest = std::numeric_limits<T>::has_infinity ? std::numeric_limits<T>::infinity()
                                                                  : std::numeric_limits<T>::max();

/// Tile (i, j, k) of `x` as R, with `padding` past the edge.
template <class R, class T>
Tile<R, 3> load_as(const In<T, 3>& x, const TileShape<3>& tile, R padding, const Scalar<std::int64_t>& i,
                   const Scalar<std::int64_t>& j, const Scalar<std::int64_t>& k) {
  // An 8-bit float has no infinity to pad with, so it needs a mask.
  if constexpr (sizeof(T) == 1 && !std::is_integral_v<T>) {
    return where(x.tiled(tile).valid(i, j, k), cast<R>(x.tiled(tile).load(i, j, k)), padding);
  } else {
    return cast<R>(x.tiled(tile, static_cast<Widened<T>>(padding)).load(i, j, k));
  }
}

/// exp(x), as accurate as a result of type Y needs.
template <class Y, class R, int Rank>
Tile<R, Rank> exp_for(const Tile<R, Rank>& x) {
  return sizeof(Y) <= 2 ? approximate::exp(x) : exp(x);
}

/// The same for x / (1 + exp(-x)).
template <class Y, class R, int Rank>
Tile<R, Rank> silu_for(const Tile<R, Rank>& x) {
  return approximate::divide(x, 1 + exp_for<Y>(-x));
}

/// An integer of any type as an index. A u64 saturates, so that it cannot wrap to a negative one.
template <class I>
Scalar<std::int64_t> as_index(const Scalar<I>& number) {
  if constexpr (std::is_same_v<I, std::uint64_t>) return cast<std::int64_t>(minimum(number, highest<std::int64_t>));
  return cast<std::int64_t>(number);
}

/// The interpreter gets a GPU's tiles, so that it checks the programs that a GPU would run.
inline bool is_compiled_cpu(Device device) { return !device.is_gpu() && device != Device::check(); }

/// Such a GPU has no asynchronous copies, so it hides latency by running several smaller programs at once.
inline bool is_vulkan(Device device) { return device.is_gpu() && device.compute_capability() == 0; }

inline std::int64_t count_tiles(std::int64_t extent, std::int64_t tile) { return (extent + tile - 1) / tile; }

/// The least power of two that covers `extent`, but no more than `most`. Sizes that give one tile share their code.
inline std::int64_t tile_covering(std::int64_t extent, std::int64_t most) {
  return std::min(static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(extent))),
                  std::max<std::int64_t>(most, 1));
}

/// A tile of up to `elements`, for tensors with three axes. It is square if one is transposed, so that all of them move
/// whole cache lines.
template <class... Ts>
Shape flat_tile(std::int64_t elements, const TensorView<Ts>&... tensors) {
  const Shape shape = std::array{tensors.shape()...}[0];
  const bool is_transposed = ((tensors.strides()[1] == 1 && tensors.strides()[2] > 1) || ...);
  if (is_transposed) elements = 64 * 64;
  const std::int64_t columns =
      tile_covering(shape[2], is_transposed ? elements / tile_covering(shape[1], 64) : elements);
  return {1, tile_covering(shape[1], elements / columns), columns};
}

/// The longest row that a program keeps in its registers.
template <class R>
inline constexpr std::int64_t longest_held_row = 65536 / sizeof(R);
/// Longer rows are processed in chunks of this size.
inline constexpr std::int64_t row_chunk = 4096;

/// The tile for [outer, rows, columns]: whole rows if they fit in registers as R, or else a chunk of one row.
template <class R>
Shape row_tile(const Shape& shape) {
  if (shape[2] > longest_held_row<R>) return {1, 1, row_chunk};
  constexpr std::int64_t step = 1024;
  const std::int64_t columns = shape[2] <= step ? tile_covering(shape[2], step) : count_tiles(shape[2], step) * step;
  return {1, tile_covering(shape[1], 2048 / columns), columns};
}

/// The same for a program that only needs to hold its row. On Hopper, a cluster of blocks can hold a far longer one.
template <class R>
Shape held_row_tile(Device device, const Shape& shape) {
  constexpr std::int64_t longest_in_cluster = 1 << 18;
  const bool has_clusters = device.is_gpu() && device.compute_capability() == 90 &&
                            tegula::detail::generator_of(device) != tegula::detail::Generator::tile_ir;
  if (!has_clusters || sizeof(R) > 4 || shape[2] <= longest_held_row<R> || shape[2] > longest_in_cluster)
    return row_tile<R>(shape);
  const std::int64_t step = tile_covering(shape[2], longest_in_cluster) / 8;
  return {1, 1, count_tiles(shape[2], step) * step};
}

/// The chunks in which a GPU's program reads a row that it cannot hold.
inline std::int64_t long_row_chunk(Device device) { return is_vulkan(device) ? 16384 : 32768; }

}  // namespace tegula::kernels::detail
