// The gradients of SwiGLU, GELU and softmax.
#pragma once

#include <tegula/kernels/elementwise.hpp>

namespace tegula::kernels {
namespace detail {

template <class R>
struct Logistic {
  Tile<R, 3> value, slope;
};

/// 1 / (1 + exp(-x)) and its derivative, as accurate as a result of type Y needs. Neither cancels nor overflows.
template <class Y, class R>
Logistic<R> logistic(const Tile<R, 3>& x) {
  const auto small = exp_for<Y>(-abs(x));
  const auto large = approximate::divide(R{1}, 1 + small);
  return {where(x < 0, small * large, large), small * large * large};
}

template <class DGate, class DUp, class DY, class Gate, class Up, class... Y>
void silu_multiply_backward_program(Out<DGate, 3> dgate, Out<DUp, 3> dup, In<DY, 3> dy, In<Gate, 3> gate, In<Up, 3> up,
                                    Out<Y, 3>... y) {
  using R = Real<DGate, DUp, DY, Gate, Up, Y...>;
  const auto g = cast<R>(gate.load_like(dgate)), u = cast<R>(up.load_like(dgate)), above = cast<R>(dy.load_like(dgate));
  const auto [value, slope] = logistic<std::conditional_t<(sizeof(DGate) > sizeof(DUp)), DGate, DUp>>(g);
  dgate.store(cast<DGate>(above * (u * fma(g, slope, value))));
  dup.store(cast<DUp>(above * (g * value)));
  (y.store(cast<Y>(g * value * u)), ...);
}

template <class DGate, class DUp, class DY, class Gate, class Up, class... Y>
Launch swiglu_backward(TensorView<DGate> dgate, TensorView<DUp> dup, TensorView<const DY> dy,
                       TensorView<const Gate> gate, TensorView<const Up> up, TensorView<Y>... y) {
  const Arguments arguments("silu_multiply_backward");
  arguments.need_shape("dgate", dgate.shape(), gate.shape(), "as gate is");
  arguments.need_shape("dup", dup.shape(), gate.shape(), "as gate is");
  arguments.need_shape("dy", dy.shape(), gate.shape(), "as gate is");
  arguments.need_shape("up", up.shape(), gate.shape(), "as gate is");
  (arguments.need_shape("y", y.shape(), gate.shape(), "as gate is"), ...);
  const auto& kernel =
      kernel_for<silu_multiply_backward_program<DGate, DUp, DY, Gate, Up, Y...>>("silu_multiply_backward");
  const auto launch = [&](auto dgates, auto dups, auto above, auto gates, auto ups, auto... results) {
    const Shape tile = flat_tile(elementwise_tile<DGate, Gate>(gates.device()), dgates, dups, above, gates, ups);
    return kernel(dgates.partition(tile), dups.partition(tile), above, gates, ups, results.partition(tile)...);
  };
  return std::apply(launch, with_three_axes(arguments, 0, dgate, dup, dy, gate, up, y...));
}

template <class DX, class DY, class X>
void gelu_backward_program(Out<DX, 3> dx, In<DY, 3> dy, In<X, 3> x) {
  using R = Real<DX, DY, X>;
  constexpr double root_half = 1 / std::numbers::sqrt2;
  const auto v = cast<R>(x.load_like(dx)), exponent = -0.5 * v * v;
  const auto density = exp_for<DX>(exponent) * (std::numbers::inv_sqrtpi * root_half);
  dx.store(cast<DX>(cast<R>(dy.load_like(dx)) * fma(v, density, 0.5 * (1 + erf(v * root_half)))));
}

template <class DX, class DY, class X>
void gelu_tanh_backward_program(Out<DX, 3> dx, In<DY, 3> dy, In<X, 3> x) {
  using R = Real<DX, DY, X>;
  constexpr double factor = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  // The derivative is exactly 0 or 1 long before this, and the cube cannot overflow.
  const auto v = clip(cast<R>(x.load_like(dx)), -100, 100), square = v * v;
  const auto [value, slope] = logistic<DX>(v * (factor + factor * 0.044715 * square));
  dx.store(cast<DX>(cast<R>(dy.load_like(dx)) * fma(v * slope, factor + 3 * factor * 0.044715 * square, value)));
}

template <class DX, class DY, class Y>
void softmax_backward_program(Out<DX, 3> dx, In<DY, 3> dy, In<Y, 3> y, Const<std::int64_t> columns,
                              Const<bool> is_held) {
  using R = Real<DX, DY, Y>;
  const TileShape<3> tile{1, dx.tile_extent(1), columns};
  const auto results = dx.tiled(tile);
  const auto load = [&](const auto& matrix, const Scalar<std::int64_t>& k) {
    return cast<R>(matrix.tiled(tile, 0).load(dx.index(0), dx.index(1), k));
  };
  if (is_held) {
    const auto above = load(dy, 0), weights = load(y, 0);
    return results.store(cast<DX>(weights * (above - tegula::sum(above * weights, 2, keepdims))), 0, 0, 0);
  }
  auto total = zeros<double>({1, tile[1], 1});
  for (auto k : range(results.tiles(2))) total += cast<double>(tegula::sum(load(dy, k) * load(y, k), 2, keepdims));
  for (auto k : range(results.tiles(2))) results.store(cast<DX>(load(y, k) * (load(dy, k) - cast<R>(total))), 0, 0, k);
}

}  // namespace detail

/// The gradients of `silu_multiply`'s gate and up, from that of its y. All five have one shape.
template <detail::WritableFloats DGate, detail::WritableFloats DUp, detail::ReadableFloats DY,
          detail::ReadableFloats Gate, detail::ReadableFloats Up>
Operation<> silu_multiply_backward(DGate&& dgate, DUp&& dup, const DY& dy, const Gate& gate, const Up& up) {
  return detail::swiglu_backward(dgate.view(), dup.view(), dy.view(), gate.view(), up.view());
}

/// It also writes `silu_multiply`'s y again, so that the forward pass need not keep it for the next layer's gradient.
template <detail::WritableFloats DGate, detail::WritableFloats DUp, detail::ReadableFloats DY,
          detail::ReadableFloats Gate, detail::ReadableFloats Up>
Operation<> silu_multiply_backward(DGate&& dgate, DUp&& dup, TensorView<detail::ElementOf<DUp>> y, const DY& dy,
                                   const Gate& gate, const Up& up) {
  return detail::swiglu_backward(dgate.view(), dup.view(), dy.view(), gate.view(), up.view(), y);
}

/// The gradient of `gelu`'s x, from that of its y.
template <detail::WritableFloats DX, detail::ReadableFloats DY, detail::ReadableFloats X>
Operation<> gelu_backward(DX&& dx, const DY& dy, const X& x) {
  using namespace detail;
  return map_two<gelu_backward_program<ElementOf<DX>, ElementOf<DY>, ElementOf<X>>>("gelu_backward", dx.view(),
                                                                                    dy.view(), x.view());
}

/// The same for `gelu_tanh`.
template <detail::WritableFloats DX, detail::ReadableFloats DY, detail::ReadableFloats X>
Operation<> gelu_tanh_backward(DX&& dx, const DY& dy, const X& x) {
  using namespace detail;
  return map_two<gelu_tanh_backward_program<ElementOf<DX>, ElementOf<DY>, ElementOf<X>>>(
      "gelu_tanh_backward", dx.view(), dy.view(), x.view());
}

/// dx = y * (dy - sum(dy * y)), along the last axis, where y is what `softmax` wrote.
template <detail::WritableFloats DX, detail::ReadableFloats DY, detail::ReadableFloats Y>
Operation<> softmax_backward(DX&& dx, const DY& dy, const Y& y) {
  using namespace detail;
  const Arguments arguments("softmax_backward");
  arguments.need_rank("y", y.shape(), 1, max_rank, "[..., columns]");
  arguments.need_shape("dx", dx.shape(), y.shape(), "as y is");
  arguments.need_shape("dy", dy.shape(), y.shape(), "as y is");
  if (y.size() == 0) return {};
  auto [results, above, weights] = with_three_axes(arguments, 1, dx.view(), dy.view(), y.view());
  const Shape tile = row_tile<Real<ElementOf<DX>, ElementOf<DY>, ElementOf<Y>>>(weights.shape());
  return kernel_for<softmax_backward_program<ElementOf<DX>, ElementOf<DY>, ElementOf<Y>>>("softmax_backward")(
      results.partition({1, tile[1], whole}), above, weights, tile[2], weights.extent(2) <= tile[2]);
}

}  // namespace tegula::kernels
