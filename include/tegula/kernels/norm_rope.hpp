// RMSNorm of each head and then the rotary embedding, as Qwen3 treats its queries and keys, in one pass over them.
#pragma once

#include <tegula/kernels/detail/partial_sums.hpp>
#include <tegula/kernels/norms.hpp>
#include <tegula/kernels/rope.hpp>

namespace tegula::kernels {
namespace detail {

inline constexpr std::int64_t max_normed_head = 512;

/// Some heads of some tokens, as the two halves that are rotated together.
struct HeadHalves {
  Tile<float, 4> first, second;

  HeadHalves operator*(const HeadHalves& other) const { return {first * other.first, second * other.second}; }
  HeadHalves operator*(const Tile<float, 4>& factor) const { return {first * factor, second * factor}; }
  Tile<float, 4> total() const { return tegula::sum(first + second, 3, keepdims); }
  HeadHalves turned(const Turn<float>& turn) const {
    return {first * turn.cosine - second * turn.sine, second * turn.cosine + first * turn.sine};
  }
};

/// `x` is [batch, heads, tokens, half, count].
template <class T, class Y>
HeadHalves load_heads(const In<T, 5>& x, const Out<Y, 4>& place) {
  const auto half = [&](int which) {
    const auto tiles = x.tiled({1, place.tile_extent(1), place.tile_extent(2), 1, place.tile_extent(3)}, 0);
    return cast<float>(squeeze(tiles.load(place.index(0), place.index(1), place.index(2), which, 0), 3));
  };
  return {half(0), half(1)};
}

template <class T>
HeadHalves load_head_weights(const In<T, 2>& weight, std::int64_t columns) {
  const auto half = [&](int which) {
    return cast<float>(reshape(weight.tiled({1, columns}, 0).load(which, 0), {1, 1, 1, columns}));
  };
  return {half(0), half(1)};
}

/// The heads over their root mean squares, and the inverses of those. Each head is first scaled exactly to a magnitude
/// of about 1, so that no square overflows.
inline std::pair<HeadHalves, Tile<float, 4>> normalized(const HeadHalves& x, const Scalar<float>& share,
                                                        const Scalar<float>& epsilon) {
  const auto greatest = tegula::max(maximum(abs(x.first), abs(x.second)), 3, keepdims);
  const auto unit = inverse_power_of_two(maximum(greatest, sqrt(epsilon)));
  const HeadHalves scaled = x * unit;
  const auto inverse = rsqrt((scaled * scaled).total() * share + epsilon * unit * unit);
  return {scaled * inverse, inverse * unit};
}

template <class T, class F, class I>
void norm_rope_program(Out<T, 4> first, Out<T, 4> second, In<T, 5> x, In<T, 2> weight, In<F, 1> frequencies,
                       In<I, 1> positions, Scalar<float> share, Scalar<float> epsilon) {
  const HeadHalves normed = normalized(load_heads(x, first), share, epsilon).first;
  const HeadHalves y = (normed * load_head_weights(weight, first.tile_extent(3)))
                           .turned(turn_of<float>(first, frequencies, positions, false));
  first.store(cast<T>(y.first));
  second.store(cast<T>(y.second));
}

/// `partials` has each program's share of the weight's gradient.
template <class T, class F, class I>
void norm_rope_backward_program(Out<T, 4> first, Out<T, 4> second, Out<float, 4> first_partials,
                                Out<float, 4> second_partials, In<T, 5> dy, In<T, 5> x, In<T, 2> weight,
                                In<F, 1> frequencies, In<I, 1> positions, Scalar<float> share, Scalar<float> epsilon) {
  const auto both = normalized(load_heads(x, first), share, epsilon);
  const HeadHalves& normed = both.first;
  const HeadHalves above = load_heads(dy, first).turned(turn_of<float>(first, frequencies, positions, true));
  const HeadHalves weights = load_head_weights(weight, first.tile_extent(3)), shares = above * normed;
  const auto pull = (shares * weights).total() * share;
  const auto store = [&](const Out<T, 4>& dx, const Out<float, 4>& partials, Tile<float, 4> HeadHalves::*half) {
    dx.store(cast<T>((above.*half * weights.*half - normed.*half * pull) * both.second));
    partials.store(tegula::sum(where(dx.valid(), shares.*half, 0), {1, 2}, keepdims));
  };
  store(first, first_partials, &HeadHalves::first);
  store(second, second_partials, &HeadHalves::second);
}

/// Checks the arguments, and gives the tile.
inline Shape norm_rope_tile(const Arguments& arguments, const Shape& x, const Shape& weight, const Shape& frequencies,
                            const Shape& positions, double epsilon) {
  arguments.need_rank("x", x, 4, 4, "[batch, heads, tokens, size]");
  check_norm(arguments, x, x, epsilon, weight);
  if (x[3] % 2 != 0 || x[3] < 2 || x[3] > max_normed_head)
    arguments.refuse("a head's size is " + std::to_string(x[3]) + ", but must be even, and from 2 to 512");
  arguments.need_shape("frequencies", frequencies, {x[3] / 2}, "one for each pair of a head");
  arguments.need_shape("positions", positions, {x[0]}, "one for each sequence");
  const std::int64_t columns = tile_covering(x[3] / 2, max_normed_head / 2);
  return {1, tile_covering(x[1], 4), tile_covering(x[2], 1024 / columns), columns};
}

/// The last axis as [2, half].
template <class T>
TensorView<T> by_halves(TensorView<T> x) {
  const std::int64_t half = x.extent(-1) / 2, step = x.strides()[-1];
  return x.as_strided(with_last(with_last(without_last(x.shape()), 2), half),
                      with_last(with_last(without_last(x.strides()), half * step), step));
}

}  // namespace detail

/// y = rope(rms_norm(x)), for [batch, heads, tokens, size] and a weight of [size]. It rotates whole heads, by halves.
template <detail::WritableFloats Y, detail::ReadableFloats X, detail::ReadableFloats Weight,
          detail::ReadableFloats Frequencies, detail::ReadableIntegers Positions>
Operation<> rms_norm_rope(Y&& y, const X& x, const Weight& weight, const Frequencies& frequencies,
                          const Positions& positions, double epsilon = 1e-6) {
  using namespace detail;
  static_assert(!has_double<ElementOf<X>, ElementOf<Frequencies>>, "tegula: rms_norm_rope does not take double");
  const Arguments arguments("rms_norm_rope");
  const Shape tile =
      norm_rope_tile(arguments, x.shape(), weight.shape(), frequencies.shape(), positions.shape(), epsilon);
  arguments.need_shape("y", y.shape(), x.shape(), "as x is");
  if (x.size() == 0) return {};
  auto halves = y.view().split(3, 2);
  return kernel_for<norm_rope_program<ElementOf<X>, ElementOf<Frequencies>, ElementOf<Positions>>>("rms_norm_rope")(
      halves[0].partition(tile), halves[1].partition(tile), by_halves(x.view()), by_halves(weight.view()), frequencies,
      positions, 1.0 / static_cast<double>(x.extent(3)), epsilon);
}

/// The gradients of `rms_norm_rope`'s x and weight, from that of its y.
template <detail::WritableFloats DX, detail::WritableFloats DWeight, detail::ReadableFloats DY,
          detail::ReadableFloats X, detail::ReadableFloats Weight, detail::ReadableFloats Frequencies,
          detail::ReadableIntegers Positions>
Operation<> rms_norm_rope_backward(DX&& dx, DWeight&& dweight, const DY& dy, const X& x, const Weight& weight,
                                   const Frequencies& frequencies, const Positions& positions, double epsilon = 1e-6) {
  using namespace detail;
  static_assert(!has_double<ElementOf<X>, ElementOf<Frequencies>>, "tegula: rms_norm_rope does not take double");
  const Arguments arguments("rms_norm_rope_backward");
  const Shape shape = x.shape();
  const Shape tile = norm_rope_tile(arguments, shape, weight.shape(), frequencies.shape(), positions.shape(), epsilon);
  arguments.need_shape("dx", dx.shape(), shape, "as x is");
  arguments.need_shape("dy", dy.shape(), shape, "as x is");
  arguments.need_shape("dweight", dweight.shape(), weight.shape(), "as the weight is");
  arguments.need_apart("dweight", dweight.view(), dx.view());
  if (x.size() == 0) return ops::fill(dweight.view(), 0);
  const std::tuple views(dx.view(), dweight.view(), dy.view(), x.view(), weight.view(), frequencies.view(),
                         positions.view());
  const Shape grid{shape[0], count_tiles(shape[1], tile[1]), count_tiles(shape[2], tile[2]), shape[3]};
  return with_temporary<float>(x.device(), grid, [=](TensorView<float> partials) {
    auto [results, total, above, inputs, weights, speeds, starts] = views;
    auto halves = results.split(3, 2);
    auto shares = partials.split(3, 2);
    const Shape each{1, 1, 1, tile[3]};
    return kernel_for<norm_rope_backward_program<ElementOf<X>, ElementOf<Frequencies>, ElementOf<Positions>>>(
               "rms_norm_rope_backward")(halves[0].partition(tile), halves[1].partition(tile),
                                         shares[0].partition(each), shares[1].partition(each), by_halves(above),
                                         by_halves(inputs), by_halves(weights), speeds, starts,
                                         1.0 / static_cast<double>(shape[3]), epsilon)
        .then(add_partials(as_batch_of_one(total), partials.reshape({1, partials.size() / shape[3], shape[3]})));
  });
}

}  // namespace tegula::kernels
