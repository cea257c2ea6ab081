// A short causal convolution along the tokens, for each channel by itself, as recurrent layers have before their rule.
#pragma once

#include <tegula/kernels/detail/tiling.hpp>

namespace tegula::kernels {

template <class T>
struct Conv1dOptions {
  /// [channels].
  std::optional<TensorView<const T>> bias{};
  /// [batch, taps - 1, channels]: the tokens before the first, which are otherwise zeros. It is updated in place to the
  /// last tokens so far, so a later call goes on from it.
  std::optional<TensorView<T>> state{};
  /// Applies y / (1 + exp(-y)).
  bool silu = false;
};

namespace detail {

inline constexpr std::int64_t max_taps = 16;

template <class T>
void shift_state_program(Out<T, 3> state, In<T, 3> x) {
  const auto fresh = x.tiled(state.tile_shape(), 0);
  const auto tokens = x.extent(1), first = tokens - state.tile_extent(1);
  state.store(where(fresh.valid_at(state.index(0), first, state.offset(2)),
                    fresh.load_at(state.index(0), first, state.offset(2)),
                    state.tiled(state.tile_shape(), 0).load_at(0, tokens, 0)));
}

/// If one program has all of a channel's tokens, it owns their `State`, and shifts it too.
template <class T, class State>
void causal_conv1d_program(Out<T, 3> y, In<T, 3> x, In<T, 2> weight, In<T, 1> bias, State state,
                           Const<std::int64_t> taps, Const<bool> has_bias, Const<bool> has_state, Const<bool> silu) {
  using R = Real<T>;
  const std::int64_t channels = y.tile_extent(2);
  auto total = zeros<R>(y.tile_shape());
  if (has_bias) total += cast<R>(bias.tiled({channels}, 0).load(y.index(2)));
  const auto weights = cast<R>(weight.tiled({channels, taps}, 0).load(y.index(2), 0));
  const auto add_taps = [&](const In<T, 3>& tokens, std::int64_t shift) {
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const auto window = tokens.tiled(y.tile_shape(), 0).load_at(y.index(0), y.offset(1) + (tap - shift), y.offset(2));
      total += cast<R>(window) * take(weights, tap, 1);
    }
  };
  add_taps(x, taps - 1);
  if constexpr (std::is_same_v<State, Out<T, 3>>) {
    for (std::int64_t tap = 0; tap + 1 < taps; ++tap)
      total += cast<R>(state.tiled(y.tile_shape(), 0).load_at(0, tap, 0)) * take(weights, tap, 1);
    shift_state_program(state, x);
  } else if (has_state) {
    when(y.offset(1) < taps - 1, [&] { add_taps(state, 0); });
  }
  if (silu) total = silu_for<T>(total);
  y.store(cast<T>(total));
}

}  // namespace detail

/// y[b, t, c] = the sum over i of weight[c, i] * x[b, t - (taps - 1) + i, c], for [batch, tokens, channels] and a
/// [channels, taps] weight.
template <detail::WritableFloats Y, detail::ReadableFloats X, detail::ReadableFloats Weight>
Operation<> causal_conv1d(Y&& y, const X& x, const Weight& weight,
                          const Conv1dOptions<detail::ElementOf<X>>& options = {}) {
  using namespace detail;
  using T = ElementOf<X>;
  const Arguments arguments("causal_conv1d");
  arguments.need_rank("x", x.shape(), 3, 3, "[batch, tokens, channels]");
  arguments.need_shape("y", y.shape(), x.shape(), "as x is");
  arguments.need_rank("the weight", weight.shape(), 2, 2, "[channels, taps]");
  const std::int64_t channels = x.extent(2), taps = weight.extent(1);
  arguments.need_shape("the weight", weight.shape(), {channels, taps}, "a row for each channel");
  if (taps < 1 || taps > max_taps)
    arguments.refuse("it takes from 1 to 16 taps, but there are " + std::to_string(taps));
  if (options.bias) arguments.need_shape("the bias", options.bias->shape(), {channels}, "one for each channel");
  if (options.state) {
    arguments.need_shape("the state", options.state->shape(), {x.extent(0), taps - 1, channels},
                         "which is [batch, taps - 1, channels]");
  }
  if (x.size() == 0) return {};
  const std::int64_t tokens = tile_covering(x.extent(1), 16);
  const std::int64_t columns = tile_covering(channels, tokens > 4 ? 256 : 512);
  const auto convolve = [&](const auto& kernel, auto&& state, bool has_state) {
    return kernel(y.view().partition({1, tokens, columns}), x, weight, or_absent(options.bias, weight.view(), 1), state,
                  taps, options.bias.has_value(), has_state, options.silu);
  };
  std::optional<TensorView<const T>> past;
  if (options.state && taps > 1) past.emplace(*options.state);
  const auto state_pieces = [&] { return TensorView<T>(*options.state).partition({1, taps - 1, columns}); };
  if (past && x.extent(1) <= tokens)
    return convolve(kernel_for<causal_conv1d_program<T, Out<T, 3>>>("causal_conv1d_step"), state_pieces(), true);
  const Launch all = convolve(kernel_for<causal_conv1d_program<T, In<T, 3>>>("causal_conv1d"),
                              or_absent(past, weight.view(), 3), past.has_value());
  if (!past) return all;
  return all.then(kernel_for<shift_state_program<T>>("causal_conv1d_state")(state_pieces(), x));
}

}  // namespace tegula::kernels
