// Functions of each element. Inputs broadcast to the output's shape.
#pragma once

#include <numbers>
#include <tegula/kernels/detail/exact.hpp>

namespace tegula::kernels {
namespace detail {

/// 32 bytes for each of a GPU's 128 threads, or four pages for a CPU, which reads four at a time.
template <class... Ts>
std::int64_t elementwise_tile(Device device) {
  return (is_compiled_cpu(device) ? 16384 : 4096) / std::int64_t{std::max({sizeof(Ts)...})};
}

/// The exact sum, as a result of type Z. Integers that are all of one type wrap, as `+` does.
template <class Z, class X, class Y>
Tile<Z, 3> sum_as(std::string_view function, const Tile<X, 3>& x, const Tile<Y, 3>& y) {
  if constexpr (std::is_same_v<Z, X> && std::is_same_v<Z, Y>) {
    return cast<Z>(cast<Widened<Z>>(x) + cast<Widened<Z>>(y));
  } else if constexpr (std::is_integral_v<X> && std::is_integral_v<Y>) {
    const auto a = in_halves(x), b = in_halves(y);
    return result_as<Z>(function, Wide<std::int64_t, 3>{a.high + b.high, a.low + b.low});
  } else if constexpr (std::is_integral_v<Z> || std::is_integral_v<X> || std::is_integral_v<Y>) {
    const auto a = in_doubles(x), b = in_doubles(y);
    const auto leading = exact_sum(a.nearest, b.nearest);
    return result_as<Z>(function, exact_sum(leading.nearest, leading.rest + a.rest + b.rest));
  } else {
    using R = Real<Z, X, Y>;
    return result_as<Z>(function, exact_sum(cast<R>(x), cast<R>(y)));
  }
}

template <class Z, class X, class Y>
void add_program(Out<Z, 3> z, In<X, 3> x, In<Y, 3> y) {
  z.store(sum_as<Z>("add", x.load_like(z, 0), y.load_like(z, 0)));
}

template <class Z, class X>
void add_to_program(Out<Z, 3> z, In<X, 3> x) {
  z.store(sum_as<Z>("add_to", z.load(0), x.load_like(z, 0)));
}

template <class Y, class X>
void multiply_by_program(Out<Y, 3> y, In<X, 3> x, In<float, 1> factor) {
  using R = Real<Y, X>;
  y.store(cast<Y>(cast<R>(x.load_like(y)) * cast<R>(factor.gather(0))));
}

template <class Y, class Gate, class Up>
void silu_multiply_program(Out<Y, 3> y, In<Gate, 3> gate, In<Up, 3> up) {
  using R = Real<Y, Gate, Up>;
  const auto g = cast<R>(gate.load_like(y));
  y.store(cast<Y>(approximate::divide(g, 1 + exp(-g)) * cast<R>(up.load_like(y))));
}

template <class Y, class X>
void gelu_program(Out<Y, 3> y, In<X, 3> x) {
  const auto v = cast<Real<Y, X>>(x.load_like(y));
  y.store(cast<Y>(0.5 * v * (1 + erf(v * (1 / std::numbers::sqrt2)))));
}

template <class Y, class X>
void gelu_tanh_program(Out<Y, 3> y, In<X, 3> x) {
  const auto v = cast<Real<Y, X>>(x.load_like(y));
  // (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), which does not cancel where u is negative.
  const auto u = std::numbers::sqrt2 * std::numbers::inv_sqrtpi * v * (1 + 0.044715 * v * v);
  y.store(cast<Y>(approximate::divide(v, 1 + exp(-2 * u))));
}

/// Four neighbours share one call of the generator, if `is_in_fours` says that each row of a tile starts on a first.
template <class Y, class X>
void dropout_program(Out<Y, 3> y, In<X, 3> x, Scalar<float> rate, Scalar<Real<Y, X>> scale, Scalar<std::uint64_t> seed,
                     Const<bool> is_in_fours) {
  const std::int64_t rows = y.tile_extent(1), columns = y.tile_extent(2);
  const auto first = (y.offset(0) * y.extent(1) + y.offset(1) + iota({1, rows, 1}, 1)) * y.extent(2) + y.offset(2);
  const auto numbers = [&] {
    if (is_in_fours) {
      const auto [a, b, c, d] = random_bits4(seed, (first >> 2) + iota(columns / 4));
      return reshape(stack({a, b, c, d}, 3), y.tile_shape());
    }
    const auto position = first + iota(columns);
    const auto [a, b, c, d] = random_bits4(seed, position >> 2);
    const auto is_even = (position & 1) == 0;
    return where((position & 2) == 0, where(is_even, a, b), where(is_even, c, d));
  };
  // As `random_uniform` has the top 24 bits. A rate of 1 leaves no word to compare with.
  const auto least = cast<std::uint32_t>(ceil(rate * 0x1p24f)) << 8;
  y.store(cast<Y>(where((numbers() >= least) & (rate < 1), cast<Real<Y, X>>(x.load_like(y)) * scale, 0)));
}

template <auto Program, class Y, class X, class... Numbers>
Operation<> map_one(const char* function, TensorView<Y> output, TensorView<const X> input, const Numbers&... numbers) {
  const Arguments arguments(function);
  auto [y, x] = with_three_axes(arguments, 0, output, broadcast_view(arguments, "x", input, output.shape()));
  return kernel_for<Program>(function)(y.partition(flat_tile(elementwise_tile<Y, X>(y.device()), y, x)), x, numbers...);
}

template <auto Program, class Z, class X, class Y>
Operation<> map_two(const char* function, TensorView<Z> output, TensorView<const X> first, TensorView<const Y> second) {
  const Arguments arguments(function);
  auto [z, x, y] =
      with_three_axes(arguments, 0, output, broadcast_view(arguments, "the first input", first, output.shape()),
                      broadcast_view(arguments, "the second input", second, output.shape()));
  return kernel_for<Program>(function)(z.partition(flat_tile(elementwise_tile<Z, X, Y>(z.device()), z, x, y)), x, y);
}

}  // namespace detail

/// z = x + y, rounded once. Integers that are all of one type wrap; any other sum that an integer z cannot hold fails
/// the operation.
template <detail::Writable Z, detail::Readable X, detail::Readable Y>
Operation<> add(Z&& z, const X& x, const Y& y) {
  using namespace detail;
  return map_two<add_program<ElementOf<Z>, ElementOf<X>, ElementOf<Y>>>("add", z.view(), x.view(), y.view());
}

/// z += x.
template <detail::Writable Z, detail::Readable X>
Operation<> add_to(Z&& z, const X& x) {
  using namespace detail;
  return map_one<add_to_program<ElementOf<Z>, ElementOf<X>>>("add_to", z.view(), x.view());
}

/// y = x * factor, rounded once. The factor is one float on the device, such as a loss's gradient.
template <detail::WritableFloats Y, detail::ReadableFloats X>
Operation<> multiply_by(Y&& y, const X& x, const TensorView<const float>& factor) {
  using namespace detail;
  if (factor.size() != 1)
    Arguments("multiply_by").refuse(Arguments::describe("factor", factor.shape()) + ", but must have one element");
  return map_one<multiply_by_program<ElementOf<Y>, ElementOf<X>>>("multiply_by", y.view(), x.view(),
                                                                  factor.as_strided({1}, {1}));
}

/// y = gate / (1 + exp(-gate)) * up.
template <detail::WritableFloats Y, detail::ReadableFloats Gate, detail::ReadableFloats Up>
Operation<> silu_multiply(Y&& y, const Gate& gate, const Up& up) {
  using namespace detail;
  return map_two<silu_multiply_program<ElementOf<Y>, ElementOf<Gate>, ElementOf<Up>>>("silu_multiply", y.view(),
                                                                                      gate.view(), up.view());
}

/// y = x * (1 + erf(x / sqrt(2))) / 2.
template <detail::WritableFloats Y, detail::ReadableFloats X>
Operation<> gelu(Y&& y, const X& x) {
  using namespace detail;
  return map_one<gelu_program<ElementOf<Y>, ElementOf<X>>>("gelu", y.view(), x.view());
}

/// y = x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) / 2.
template <detail::WritableFloats Y, detail::ReadableFloats X>
Operation<> gelu_tanh(Y&& y, const X& x) {
  using namespace detail;
  return map_one<gelu_tanh_program<ElementOf<Y>, ElementOf<X>>>("gelu_tanh", y.view(), x.view());
}

/// Element `i` of y, in row-major order, is 0 if `random_uniform4(seed, i / 4)[i % 4] < rate`, and else
/// x / (1 - rate). The seed is a number, or a Variable so that each replay of a graph can have its own.
template <detail::WritableFloats Y, detail::ReadableFloats X, class Seed>
Operation<> dropout(Y&& y, const X& x, double rate, const Seed& seed) {
  using namespace detail;
  const Arguments arguments("dropout");
  if (!(rate >= 0 && rate <= 1)) arguments.refuse("the rate is " + std::to_string(rate) + ", but must be from 0 to 1");
  auto [to, from] = with_three_axes(arguments, 0, y.view(), broadcast_view(arguments, "x", x.view(), y.shape()));
  const Shape tile = flat_tile(elementwise_tile<ElementOf<Y>, ElementOf<X>>(y.device()), to, from);
  const bool is_in_fours = tile[2] % 4 == 0 && (to.extent(2) % 4 == 0 || to.extent(2) == to.size());
  return kernel_for<dropout_program<ElementOf<Y>, ElementOf<X>>>("dropout")(
      to.partition(tile), from, static_cast<float>(rate), rate < 1 ? 1 / (1 - rate) : 0.0, seed, is_in_fours);
}

}  // namespace tegula::kernels
