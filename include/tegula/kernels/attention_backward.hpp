// The gradients of attention.
#pragma once

#include <tegula/kernels/attention.hpp>
#include <tegula/kernels/detail/attention_gradients.hpp>

namespace tegula::kernels {
namespace detail::flash {

/// A program owns `owned` rows of its output, and walks the other side in blocks of `walked`.
struct GradientTile {
  std::int64_t owned, walked;
};

/// The largest whose accumulators, weights and gradients fit in registers, and whose stages fit in shared memory.
/// `size` is 512 for f32, whose matmuls take no tensor cores.
inline GradientTile gradient_tile(const Card& card, std::int64_t size, bool is_plain, bool is_causal,
                                  bool is_for_queries) {
  if (card.is_cpu) return {64, 64};
  if (size > 256) return {16, 16};
  if (!card.has_wgmma || card.is_tile_ir) return {size > 128 ? 32 : 64, size > 64 ? 32 : 64};
  if (is_for_queries) return {128, size > 128 ? 32 : is_plain ? 128 : 64};
  // With no mask to branch on, the assembler interleaves more of an iteration, which takes more registers.
  if (size <= 64) return {128, !is_plain ? 64 : is_causal ? 128 : 112};
  return {128, (size > 128 ? 32 : 64) / (is_plain ? 1 : 2)};
}

template <class Score, class T, class... Extras, class... Values>
Operation<> propagate(TypeList<Extras...>, const std::array<TensorView<T>, 3>& gradients, TensorView<const T> dout,
                      const TensorView<const float>& shifts, const TensorView<const float>& deltas,
                      TensorView<float> dq_sums, const Inputs<T>& inputs, const Values&... values) {
  const AttentionOptions& options = inputs.options;
  const Sequences& sequences = inputs.sequences;
  const Card card = matmuls::card_of(dout.device(), options.launch);
  const std::int64_t depth = padded(inputs.q.extent(3)), size = padded(inputs.v.extent(3));
  // Producers that gather rows take registers from the others, and so does an accumulator for dq.
  const bool is_plain = std::is_same_v<Score, NoFunction> && options.soft_cap == 0 &&
                        sequences.layout == Layout::dense && (!options.atomic_dq || depth > 64 || options.causal);
  const auto tile_for = [&](bool is_for_queries) {
    GradientTile tile =
        gradient_tile(card, sizeof(T) == 2 ? inputs.size() : 512, is_plain, options.causal, is_for_queries);
    if (options.tile_queries > 0) (is_for_queries ? tile.owned : tile.walked) = options.tile_queries;
    if (options.tile_keys > 0) (is_for_queries ? tile.walked : tile.owned) = options.tile_keys;
    return tile;
  };
  const auto has_mask = [&](std::int64_t queries, std::int64_t keys) {
    return sequences.layout != Layout::dense || options.causal || options.window > 0 ||
           inputs.q.extent(2) % queries != 0 || inputs.k.extent(2) % keys != 0;
  };
  LaunchOptions usual;
  if (sequences.layout == Layout::dense) usual.schedule = options.causal ? Schedule::folded : Schedule::row_major;

  const auto for_keys = [&](unsigned parts) {
    const GradientTile tile = tile_for(false);
    const auto& kernel = kernel_for<key_gradients<T, Score, Extras...>>("attention_dk_dv");
    const auto make = [&](auto is_ragged) {
      const std::tuple outputs(sequences.cut(gradients[1], {1, 1, tile.owned, depth}, is_ragged, true),
                               sequences.cut(gradients[2], {1, 1, tile.owned, size}, is_ragged, true), dq_sums);
      return inputs.call(kernel, outputs, dout, shifts, deltas, tile.walked, parts, has_mask(tile.walked, tile.owned),
                         values...);
    };
    return sequences.launch(make).with(options.launch.value_or(usual));
  };
  const unsigned first_parts = of_keys | (options.atomic_dq ? of_queries : 0);
  // Wide heads leave registers for one accumulator at a time.
  const Operation<> keys_and_values = !card.is_cpu && depth + size > 256
                                          ? for_keys(first_parts).then(for_keys(of_values))
                                          : Operation<>(for_keys(first_parts | of_values));
  if (options.atomic_dq) {
    const auto& kernel = kernel_for<scale_query_gradients<T>>("attention_scale_dq");
    const auto scale_sums = [&](auto is_ragged) {
      const Shape tile{1, 1, 2048 / tile_covering(depth, 256), depth};
      return kernel(sequences.cut(gradients[0], tile, is_ragged), dq_sums, inputs.scale(), sequences.layout);
    };
    return ops::fill(dq_sums, 0).then(keys_and_values).then(sequences.launch(scale_sums));
  }
  const GradientTile tile = tile_for(true);
  const auto& kernel = kernel_for<query_gradients<T, Score, Extras...>>("attention_dq");
  const auto for_queries = [&](auto is_ragged) {
    return inputs.call(kernel, std::tuple(sequences.cut(gradients[0], {1, 1, tile.owned, depth}, is_ragged)), dout,
                       shifts, deltas, tile.walked, size, has_mask(1, tile.walked), values...);
  };
  return keys_and_values.then(sequences.launch(for_queries).with(options.launch.value_or(usual)));
}

/// The operation that `use` makes from the inputs, with what a Gain needs in place of the sinks. The programs that take
/// a Gain do not read those.
template <class Use>
Operation<> with_magnitudes(const TensorView<const f16>& dout, const Inputs<f16>& inputs, Use use) {
  return with_temporary<float>(dout.device(), {2}, [=](TensorView<float> greatest) {
    const auto measure = [&](std::int64_t which, const TensorView<const f16>& x) {
      return kernel_for<measure_program>("attention_measure")(greatest.slice(0, which, which + 1), x,
                                                              tile_covering(x.extent(3), 256))
          .grid({x.extent(0), x.extent(1), count_tiles(x.extent(2), measured_rows)});
    };
    Inputs<f16> measured = inputs;
    measured.options.sinks = greatest;
    return ops::fill(greatest, 0).then(measure(0, dout)).then(measure(1, inputs.v)).then(use(measured));
  });
}

template <class T, class Score, class... Extras, class... Values>
Operation<> backward_of(TypeList<Extras...> extras, TensorView<T> dq, TensorView<T> dk, TensorView<T> dv,
                        TensorView<const T> dout, TensorView<const T> out, TensorView<const float> lse,
                        TensorView<const T> q, TensorView<const T> k, TensorView<const T> v,
                        const AttentionOptions& options, const Values&... values) {
  const Arguments arguments("attention_backward");
  check_shapes(arguments, out.shape(), q.shape(), k.shape(), v.shape(), options);
  arguments.need_shape("dq", dq.shape(), q.shape(), "as q is");
  arguments.need_shape("dk", dk.shape(), k.shape(), "as k is");
  arguments.need_shape("dv", dv.shape(), v.shape(), "as v is");
  arguments.need_shape("dout", dout.shape(), out.shape(), "as out is");
  arguments.need_shape("log_sum_exp", lse.shape(), without_last(q.shape()), "one for each query");
  if (options.sinks_gradient && !options.sinks) arguments.refuse("sinks_gradient needs sinks");
  if (options.sinks_gradient)
    arguments.need_shape("sinks_gradient", options.sinks_gradient->shape(), {q.extent(1)}, "as sinks is");
  arguments.need_apart("dq", dq, dk, dv);
  if (options.sinks_gradient)
    arguments.need_apart("sinks_gradient", *options.sinks_gradient, dq, dk, dv, dout, q, k, v);

  const Inputs<T> given = inputs_of(q, k, v, options);
  const Layout layout = given.sequences.layout;
  const std::array gradients{heads_first(dq, layout), heads_first(dk, layout), heads_first(dv, layout)};
  const Shape shape = given.q.shape();
  // TMA needs rows that start on 16-byte boundaries.
  const Shape statistics{shape[0], shape[1], count_tiles(shape[2], 4) * 4};
  const auto run = [=](const Inputs<T>& inputs, TensorView<float> all_shifts, TensorView<float> all_deltas,
                       TensorView<float> dq_sums) {
    auto shifts = all_shifts.slice(2, 0, shape[2]), deltas = all_deltas.slice(2, 0, shape[2]);
    const auto starts = or_absent(inputs.sequences.query_starts, shifts, 1);
    const std::int64_t size = tile_covering(dout.extent(-1), 256);
    const Shape piece{1, 1, std::min<std::int64_t>(4096 / size, 64)};
    Operation<> work = kernel_for<prepare_gradients<T>>("attention_deltas")(
        shifts.partition(piece), deltas.partition(piece), heads_first(dout, layout), heads_first(out, layout),
        heads_first(lse, layout), starts, layout, size);
    if (auto dsinks = inputs.options.sinks_gradient) {
      work = work.then(kernel_for<sink_gradients>("attention_dsinks")(dsinks->partition({1}), *inputs.options.sinks,
                                                                      shifts, deltas, starts, layout));
    }
    const auto rest = [=](const Inputs<T>& with) {
      return propagate<Score>(extras, gradients, heads_first(dout, layout), shifts, deltas, dq_sums, with, values...);
    };
    if constexpr (std::is_same_v<T, f16>) {
      return work.then(with_magnitudes(heads_first(dout, layout), inputs, rest));
    } else {
      return work.then(rest(inputs));
    }
  };
  return given.checked([=](const Inputs<T>& inputs) {
    return with_temporaries<float, float, float>(dout.device(), statistics, statistics,
                                                 inputs.options.atomic_dq ? shape : Shape{0, 0, 0, 0},
                                                 std::bind_front(run, inputs));
  });
}

}  // namespace detail::flash

/// With the forward pass's score function, which is differentiated as by `value_and_derivative`. Its extra arguments
/// get no gradients.
template <detail::WritableFloats DQ, detail::WritableFloats DK, detail::WritableFloats DV, detail::ReadableFloats DOut,
          detail::ReadableFloats Output, detail::ReadableFloats Q, detail::ReadableFloats K, detail::ReadableFloats V,
          class Score, class... Arguments>
Operation<> attention_backward(DQ&& dq, DK&& dk, DV&& dv, const DOut& dout, const Output& out,
                               const TensorView<const float>& log_sum_exp, const Q& q, const K& k, const V& v,
                               const AttentionOptions& options, Score /*score*/, const Arguments&... arguments) {
  using namespace detail::matmuls;
  return detail::flash::backward_of<typename Q::value_type, Score>(
      typename ExtrasOf<Score>::type(), dq.view(), dk.view(), dv.view(), dout.view(), out.view(), log_sum_exp, q.view(),
      k.view(), v.view(), options, kept(arguments)...);
}

/// The gradients of q, k and v, from that of `out`. `out` and `log_sum_exp` are what `attention` wrote, and the options
/// that change its result must be the same as they were there.
template <detail::WritableFloats DQ, detail::WritableFloats DK, detail::WritableFloats DV, detail::ReadableFloats DOut,
          detail::ReadableFloats Output, detail::ReadableFloats Q, detail::ReadableFloats K, detail::ReadableFloats V>
Operation<> attention_backward(DQ&& dq, DK&& dk, DV&& dv, const DOut& dout, const Output& out,
                               const TensorView<const float>& log_sum_exp, const Q& q, const K& k, const V& v,
                               const AttentionOptions& options = {}) {
  return attention_backward(dq, dk, dv, dout, out, log_sum_exp, q, k, v, options, detail::flash::NoFunction());
}

}  // namespace tegula::kernels
