// Rotary position embedding.
#pragma once

#include <cmath>
#include <numbers>
#include <tegula/kernels/detail/tiling.hpp>
#include <vector>

namespace tegula::kernels {

/// Which two elements of a head are rotated together, given n frequencies.
enum class RopePairs : std::uint8_t {
  halves,      // i and i + n, as in `transformers`' Llama and Qwen
  neighbours,  // 2i and 2i + 1, as in GPT-J
};

namespace detail {

/// For each token and pair.
template <class R>
struct Turn {
  Tile<R, 2> cosine, sine;
};

/// `first` is a piece of [batch, heads, tokens, pairs].
template <class R, class T, class F, class I>
Turn<R> turn_of(const Out<T, 4>& first, const In<F, 1>& frequencies, const In<I, 1>& positions, bool is_backward) {
  const std::int64_t tokens = first.tile_extent(2);
  const auto start = as_index(positions.gather(first.index(0))) + first.index(2) * tokens;
  const auto position = start + iota({tokens, 1}, 0);
  const auto frequency = cast<R>(frequencies.tiled({first.tile_extent(3)}, 0).load(first.index(3)));
  auto angle = cast<R>(position) * frequency;
  if constexpr (std::is_same_v<R, float>) {
    // Past this, f32 would give neighbouring tokens one position.
    constexpr std::int64_t last_exact = 1 << 24;
    when(abs(start) > last_exact - tokens, [&] {
      const auto revolutions = cast<double>(position) * cast<double>(frequency) * (std::numbers::inv_pi / 2);
      angle = where(abs(position) > last_exact, cast<float>((revolutions - rint(revolutions)) * (2 * std::numbers::pi)),
                    angle);
    });
  }
  return {cos(angle), is_backward ? -sin(angle) : sin(angle)};
}

template <class T, class F, class I>
void rope_program(Out<T, 4> first, Out<T, 4> second, In<T, 4> first_source, In<T, 4> second_source,
                  In<F, 1> frequencies, In<I, 1> positions, Const<bool> is_in_place, Const<bool> is_backward) {
  using R = Real<T, F>;
  const auto [cosine, sine] = turn_of<R>(first, frequencies, positions, is_backward);
  const auto x = cast<R>(is_in_place ? first.load() : first_source.load_like(first));
  const auto y = cast<R>(is_in_place ? second.load() : second_source.load_like(second));
  first.store(cast<T>(x * cosine - y * sine));
  second.store(cast<T>(y * cosine + x * sine));
}

template <class T, class F, class I>
Operation<> rotate(const char* function, TensorView<T> x,
                   const std::optional<TensorView<const std::type_identity_t<T>>>& source,
                   TensorView<const F> frequencies, TensorView<const I> positions, RopePairs pairs, bool is_backward) {
  const Arguments arguments(function);
  arguments.need_rank("x", x.shape(), 4, 4, "[batch, heads, tokens, size]");
  arguments.need_shape("positions", positions.shape(), {x.extent(0)}, "one for each sequence");
  const std::int64_t count = frequencies.size();
  if (frequencies.rank() != 1 || 2 * count > x.extent(3)) {
    arguments.refuse(Arguments::describe("frequencies", frequencies.shape()) + ", but must be a vector of at most " +
                     std::to_string(x.extent(3) / 2) + ", half the size of a head");
  }
  if (source) arguments.need_shape("the source", source->shape(), x.shape(), "as the result is");
  Operation<> rest;
  if (source && 2 * count < x.extent(3))
    rest = ops::copy(x.slice(3, 2 * count, x.extent(3)), source->slice(3, 2 * count, x.extent(3)));
  if (count == 0) return rest;
  const auto side = [&](auto tensor, std::int64_t which) {
    return pairs == RopePairs::halves ? tensor.slice(3, which * count, (which + 1) * count)
                                      : tensor.slice(3, which, 2 * count, 2);
  };
  const auto side_of_source = [&](std::int64_t which) {
    return or_absent(source ? std::optional(side(*source, which)) : std::nullopt, frequencies, 4);
  };
  // With enough tokens to occupy the threads, each thread uses its sines for several heads.
  const std::int64_t columns = tile_covering(count, 128);
  const std::int64_t heads = tile_covering(x.extent(1), is_compiled_cpu(x.device()) ? 8 : 4);
  const Shape tile{1, heads, tile_covering(x.extent(2), 1024 / columns), columns};
  return rest.then(kernel_for<rope_program<T, F, I>>("rope")(side(x, 0).partition(tile), side(x, 1).partition(tile),
                                                             side_of_source(0), side_of_source(1), frequencies,
                                                             positions, !source, is_backward));
}

}  // namespace detail

/// The usual frequencies for rotating `size` elements of each head: base^(-2i / size), for i up to size / 2.
inline std::vector<float> rope_frequencies(std::int64_t size, double base = 10000) {
  if (size < 0 || size % 2 != 0 || !(base > 0)) {
    detail::Arguments("rope_frequencies")
        .refuse("the size is " + std::to_string(size) + " and the base " + std::to_string(base) +
                ", but the size must be even and not negative, and the base positive");
  }
  std::vector<float> frequencies;
  for (std::int64_t i = 0; i < size; i += 2) {
    frequencies.push_back(static_cast<float>(std::pow(base, -static_cast<double>(i) / static_cast<double>(size))));
  }
  return frequencies;
}

/// Rotates x, [batch, heads, tokens, size], in place: pair i of token t by (positions[batch] + t) * frequencies[i].
/// With n frequencies, the elements of a head past its first 2n stay as they are. With a `source`, x is only
/// written, and becomes the rotation of that.
template <detail::WritableFloats X, detail::ReadableFloats Frequencies, detail::ReadableIntegers Positions>
Operation<> rope(X&& x, const Frequencies& frequencies, const Positions& positions, RopePairs pairs = RopePairs::halves,
                 const std::optional<TensorView<const detail::ElementOf<X>>>& source = {}) {
  return detail::rotate("rope", x.view(), source, frequencies.view(), positions.view(), pairs, false);
}

/// Turns the gradient of `rope`'s result into that of its x, in place: the same rotation, the other way.
template <detail::WritableFloats DX, detail::ReadableFloats Frequencies, detail::ReadableIntegers Positions>
Operation<> rope_backward(DX&& dx, const Frequencies& frequencies, const Positions& positions,
                          RopePairs pairs = RopePairs::halves,
                          const std::optional<TensorView<const detail::ElementOf<DX>>>& source = {}) {
  return detail::rotate("rope_backward", dx.view(), source, frequencies.view(), positions.view(), pairs, true);
}

}  // namespace tegula::kernels
