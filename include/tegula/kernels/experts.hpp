// A mixture-of-experts layer with SwiGLU experts. Nothing is read back to the host, so it runs in a graph.
#pragma once

#include <tegula/kernels/detail/counting_sort.hpp>
#include <tegula/kernels/gemm.hpp>
#include <tegula/kernels/matvec.hpp>

namespace tegula::kernels {

struct RoutingOptions {
  /// Divides the chosen experts' probabilities by their sum.
  bool normalize = true;
};

namespace detail::experts {

using matmuls::as_matrix;
using matmuls::Integer;

// A slot is one choice of one token, numbered `token * choices + choice`.

inline constexpr std::int64_t max_experts = 1024, max_choices = 64;

template <class X>
void route_program(Out<std::int32_t, 2> chosen, Out<float, 2> weights, In<X, 2> logits, Const<std::int64_t> width,
                   Const<bool> normalize) {
  const auto rows = cast<Real<X>>(logits.tiled({chosen.tile_extent(0), width}).load(chosen.index(0), 0));
  const auto [best, which] = tegula::topk(rows, chosen.tile_extent(1), 1);
  const auto top = tegula::max(best, 1, keepdims);
  const auto shares = exp(best - top);
  chosen.store(cast<std::int32_t>(which));
  weights.store(cast<float>(shares / tegula::sum(normalize ? shares : exp(rows - top), 1, keepdims)));
}

/// A chunk of slots' experts, and which of the slots exist. A bad expert is reported, and then counts as expert 0.
inline std::pair<Tile<int, 1>, Tile<bool, 1>> experts_of(const In<std::int32_t, 2>& chosen, const Integer& first,
                                                         std::int64_t count, const Integer& expert_count) {
  const auto slot = first + iota(count);
  const auto exists = slot < chosen.extent(0) * chosen.extent(1);
  const auto expert = chosen.gather(indices(slot / chosen.extent(1), slot % chosen.extent(1)), exists, 0);
  const auto is_known = (expert >= 0) & (expert < expert_count);
  assert_that(is_known, "apply_experts: a chosen expert is negative, or past the last");
  return {where(is_known, expert, 0), exists};
}

inline void count_program(Out<int, 3> counts, In<std::int32_t, 2> chosen, Const<std::int64_t> chunk) {
  const auto [expert, exists] = experts_of(chosen, counts.index(2) * chunk.value(), chunk, counts.extent(1));
  counts.store(reshape(tegula::bincount(expert, counts.tile_extent(1), exists), counts.tile_shape()));
}

/// Sorts the slots by expert: `tokens` has each sorted row's token, `rows` each slot's row, and `starts` each expert's
/// first row. A program that is alone counts for itself.
inline void group_program(Atomic<int, 1> tokens, Atomic<int, 1> rows, Atomic<int, 1> starts, In<std::int32_t, 2> chosen,
                          In<int, 3> counts, In<int, 3> ends, Const<std::int64_t> chunk, Const<std::int64_t> bins,
                          Const<bool> is_alone) {
  const Integer which = program_id(0), first = which * chunk.value();
  const auto [expert, exists] = experts_of(chosen, first, chunk, starts.extent(0) - 1);
  const auto own_counts = is_alone ? tegula::bincount(expert, bins, exists) : of_chunk(counts, bins, 0, which);
  const auto own_ends = is_alone ? tegula::cumsum(own_counts, 0) : of_chunk(ends, bins, 0, which);
  const Moves moves = moves_of(expert, exists, own_counts, own_ends);
  const auto slot = cast<int>(first) + moves.from;
  tokens.store(moves.to, slot / cast<int>(chosen.extent(1)), exists);
  rows.store(slot, moves.to, exists);
  const auto next = iota(bins) + 1;
  starts.store(next, own_ends, (which == grid_extent(0) - 1) & (next < starts.extent(0)));
  starts.store(0, 0, which == 0);
}

template <class T>
Tile<T, 2> swiglu(const Tile<float, 2>& gates, const Tile<float, 2>& ups) {
  return cast<T>(silu_for<T>(gates) * ups);
}

/// Each program takes some of one expert's rows, and gathers their tokens.
template <class T>
void grouped_up_program(Out<T, 2> hidden, In<T, 2> x, In<int, 1> tokens, In<T, 3> gate, In<T, 3> up, Const<int> depth) {
  const Segment expert = hidden.segment();
  const auto row = hidden.offset(0) + iota({hidden.tile_extent(0), 1}, 0);
  const auto token = tokens.gather(row, row < expert.end, 0);
  auto gates = zeros<float>(hidden.tile_shape()), ups = gates;
  for (auto k : range(ceil_divide(x.extent(1), depth.value()))) {
    const auto column = k * depth.value() + iota({1, depth}, 1);
    const auto left = x.gather(indices(token, column), (row < expert.end) & (column < x.extent(1)), 0);
    const auto right = [&](const In<T, 3>& weights) {
      const auto tiles = weights.tiled({1, hidden.tile_extent(1), depth}, 0);
      return tegula::transpose(as_matrix(tiles.load_at(expert.index, hidden.offset(1), k * depth.value())));
    };
    gates = mma(left, right(gate), gates);
    ups = mma(left, right(up), ups);
  }
  hidden.store(swiglu<T>(gates, ups));
}

/// Of an expert's results, which may pass f16's range until they are weighted.
template <class T>
using Unweighted = std::conditional_t<std::is_same_v<T, f16>, float, T>;

template <class T>
void grouped_down_program(Out<Unweighted<T>, 2> results, In<T, 2> hidden, In<T, 3> down, Const<int> depth) {
  const auto lefts = hidden.tiled({results.tile_extent(0), depth}, 0);
  const auto rights = down.tiled({1, results.tile_extent(1), depth}, 0);
  auto total = zeros<float>(results.tile_shape());
  for (auto k : range(0, hidden.extent(1), depth.value())) {
    total = mma(lefts.load_at(results.offset(0), k),
                tegula::transpose(as_matrix(rights.load_at(results.segment().index, results.offset(1), k))), total);
  }
  results.store(cast<Unweighted<T>>(total));
}

template <class T>
void combine_program(Out<T, 2> y, In<Unweighted<T>, 2> results, In<int, 2> rows, In<float, 2> weights,
                     Const<std::int64_t> choices) {
  auto total = zeros<float>(y.tile_shape());
  for (std::int64_t choice = 0; choice < choices; ++choice) {
    const auto slot = indices(y.index(0), choice);
    total +=
        cast<float>(results.tiled(y.tile_shape(), 0).load_at(rows.gather(slot), y.offset(1))) * weights.gather(slot);
  }
  y.store(cast<T>(total));
}

template <class T>
Tile<float, 2> rows_of(const In<T, 3>& matrices, const TileShape<2>& tile, const Integer& expert, const Integer& row,
                       const Integer& column) {
  return cast<float>(as_matrix(matrices.tiled({1, tile[0], tile[1]}, 0).load_at(expert, row, column)));
}

/// With so few slots that they seldom share an expert, each slot reads its own. This saves the launches that sort them.
template <class T>
void direct_up_program(Out<T, 2> hidden, In<T, 2> x, In<std::int32_t, 2> chosen, In<T, 3> gate, In<T, 3> up,
                       Const<std::int64_t> depth) {
  const Integer slot = hidden.index(0), expert = item(experts_of(chosen, slot, 1, gate.extent(0)).first);
  auto gates = zeros<float>({hidden.tile_extent(1), depth}), ups = gates;
  for (auto k : range(0, x.extent(1), depth.value())) {
    const auto token = cast<float>(x.tiled({1, depth}, 0).load_at(slot / chosen.extent(1), k));
    gates += rows_of(gate, gates.shape(), expert, hidden.offset(1), k) * token;
    ups += rows_of(up, gates.shape(), expert, hidden.offset(1), k) * token;
  }
  hidden.store(swiglu<T>(expand_dims(tegula::sum(gates, 1), 0), expand_dims(tegula::sum(ups, 1), 0)));
}

template <class T>
void direct_down_program(Out<T, 2> y, In<T, 2> hidden, In<std::int32_t, 2> chosen, In<float, 2> weights, In<T, 3> down,
                         Const<std::int64_t> depth, Const<std::int64_t> choices) {
  auto total = zeros<float>({y.tile_extent(1), depth});
  for (auto k : range(0, hidden.extent(1), depth.value())) {
    for (std::int64_t choice = 0; choice < choices; ++choice) {
      const auto slot = indices(y.index(0), choice);
      const auto vector = hidden.tiled({1, depth}, 0).load_at(y.index(0) * choices.value() + choice, k);
      total += rows_of(down, total.shape(), chosen.gather(slot), y.offset(1), k) *
               (cast<float>(vector) * weights.gather(slot));
    }
  }
  y.store(cast<T>(expand_dims(tegula::sum(total, 1), 0)));
}

template <class T>
struct Layer {
  TensorView<T> y;
  TensorView<const T> x;
  TensorView<const std::int32_t> chosen;
  TensorView<const float> weights;
  TensorView<const T> gate, up, down;

  Operation<> directly(TensorView<T> hidden) {
    const auto depth_for = [](std::int64_t length) {
      return std::min<std::int64_t>(count_tiles(length, 256) * 256, 2048);
    };
    const bool is_cpu = is_compiled_cpu(x.device());
    // More rows share a load of the hidden vector, but one token needs many programs. Each warp has 256 columns.
    const std::int64_t rows = is_cpu ? 32 : x.extent(0) > 1 ? 4 : 2, depth = depth_for(hidden.extent(1));
    return kernel_for<direct_up_program<T>>("experts_up")(hidden.partition({1, is_cpu ? 32 : 2}), x, chosen, gate, up,
                                                          depth_for(x.extent(1)))
        .then(kernel_for<direct_down_program<T>>("experts_down")(y.partition({1, rows}), hidden, chosen, weights, down,
                                                                 depth, chosen.extent(1))
                  .with({.warps = static_cast<int>(depth / 256)}));
  }

  Operation<> group(TensorView<int> tokens, TensorView<int> rows, TensorView<int> starts) const {
    const std::int64_t chunk = tile_covering(std::max<std::int64_t>(chosen.size(), 128), 512);
    const std::int64_t chunks = count_tiles(chosen.size(), chunk), bins = tile_covering(gate.extent(0), max_experts);
    const Shape table{1, gate.extent(0), chunks > 1 ? chunks : 0};
    const auto run = [=, ids = chosen](TensorView<int> counts, TensorView<int> ends) -> Operation<> {
      const Launch move = kernel_for<group_program>("experts_group")(TensorView<int>(tokens), TensorView<int>(rows),
                                                                     TensorView<int>(starts), ids, counts, ends, chunk,
                                                                     bins, chunks == 1)
                              .grid({chunks});
      if (chunks == 1) return move;
      return kernel_for<count_program>("experts_count")(counts.partition({1, bins, 1}), ids, chunk)
          .then(sum_counts(ends, counts))
          .then(move);
    };
    return with_temporaries<int, int>(x.device(), table, table, run);
  }

  Operation<> in_groups(TensorView<T> hidden, TensorView<Unweighted<T>> results, TensorView<int> tokens,
                        TensorView<int> rows, TensorView<int> starts) {
    const matmuls::Card card = matmuls::card_of(x.device(), {});
    const std::int64_t usual_rows = count_tiles(chosen.size(), gate.extent(0));
    const bool is_fast = card.has_wgmma && !card.is_tile_ir && sizeof(T) == 2;
    // A tile should hold nearly any expert's rows, if they are few, so that its weights are read once.
    const std::int64_t height = std::clamp<std::int64_t>(tile_covering(2 * usual_rows, 128), 16, is_fast ? 128 : 64);
    const std::int64_t width = is_fast && height >= 64 ? 128 : 64;
    const int depth = card.is_cpu ? 256 : sizeof(T) > 2 ? 16 : height < 64 ? 128 : 64;
    return group(tokens, rows, starts)
        .then(kernel_for<grouped_up_program<T>>("experts_grouped_up")(hidden.partition({height, width}, 0, starts), x,
                                                                      tokens, gate, up, depth))
        .then(kernel_for<grouped_down_program<T>>("experts_grouped_down")(
            results.partition({height, height == 128 ? 256 : width}, 0, starts), hidden, down, depth))
        .then(kernel_for<combine_program<T>>("experts_combine")(y.partition({1, tile_covering(y.extent(1), 1024)}),
                                                                results, rows.reshape(chosen.shape()), weights,
                                                                chosen.extent(1)));
  }
};

inline void check_layer(const Arguments& arguments, const Shape& y, const Shape& x, const Shape& gate, const Shape& up,
                        const Shape& down, std::int64_t choices) {
  arguments.need_rank("x", x, 2, 2, "[tokens, width]");
  arguments.need_shape("y", y, x, "as x is");
  arguments.need_rank("gate", gate, 3, 3, "[experts, hidden, width]");
  arguments.need_shape("gate", gate, {gate[0], gate[1], x[1]}, "with x's width");
  arguments.need_shape("up", up, gate, "as gate is");
  arguments.need_shape("down", down, {gate[0], x[1], gate[1]}, "which is [experts, width, hidden]");
  if (gate[0] < 1 || gate[0] > max_experts || gate[1] < 1 || x[1] < 1)
    arguments.refuse(Arguments::describe("gate", gate) + ", but must have from 1 to 1024 experts, none of them empty");
  if (choices < 1 || choices > max_choices || x[0] > longest_sorted_row / choices) {
    arguments.refuse(std::to_string(x[0]) + " tokens each choose " + std::to_string(choices) +
                     " experts, but each must choose from 1 to 64, and all fewer than 2^31");
  }
}

}  // namespace detail::experts

/// For each row of [tokens, experts] logits: its best experts, as many as `chosen` has columns, and their probabilities
/// by a softmax. Ties go to the lower expert.
template <detail::ReadableFloats Logits>
Operation<> route_experts(TensorView<std::int32_t> chosen, TensorView<float> weights, const Logits& logits,
                          const RoutingOptions& options = {}) {
  using namespace detail;
  const Arguments arguments("route_experts");
  arguments.need_rank("the logits", logits.shape(), 2, 2, "[tokens, experts]");
  arguments.need_rank("chosen", chosen.shape(), 2, 2, "[tokens, choices]");
  const std::int64_t count = logits.extent(1), choices = chosen.extent(1);
  arguments.need_shape("chosen", chosen.shape(), {logits.extent(0), choices}, "a row for each token");
  arguments.need_shape("weights", weights.shape(), chosen.shape(), "as chosen is");
  if (choices < 1 || choices > count || count > experts::max_experts) {
    arguments.refuse("it cannot choose " + std::to_string(choices) + " of " + std::to_string(count) +
                     " experts: it chooses at least 1, from at most 1024");
  }
  const std::int64_t width = tile_covering(count, experts::max_experts);
  const Shape piece{std::clamp<std::int64_t>(512 / width, 1, 32), choices};
  return kernel_for<experts::route_program<ElementOf<Logits>>>("route_experts")(
      chosen.partition(piece), weights.partition(piece), logits, width, options.normalize);
}

/// y[t] = the sum over c of weights[t, c] * down[e] @ (silu(gate[e] @ x[t]) * (up[e] @ x[t])), where e is chosen[t, c].
/// `gate` and `up` are [experts, hidden, width], and `down` [experts, width, hidden]. An expert that does not exist
/// fails the operation.
template <detail::WritableFloats Y, detail::ReadableFloats X, detail::ReadableFloats Gate, detail::ReadableFloats Up,
          detail::ReadableFloats Down>
Operation<> apply_experts(Y&& y, const X& x, const TensorView<const std::int32_t>& chosen,
                          const TensorView<const float>& weights, const Gate& gate, const Up& up, const Down& down) {
  using namespace detail;
  using T = ElementOf<X>;
  static_assert(sizeof(T) == 2 || std::is_same_v<T, float>, "tegula: experts take f16, bf16 or float");
  const Arguments arguments("apply_experts");
  arguments.need_rank("chosen", chosen.shape(), 2, 2, "[tokens, choices]");
  experts::check_layer(arguments, y.shape(), x.shape(), gate.shape(), up.shape(), down.shape(), chosen.extent(1));
  arguments.need_shape("chosen", chosen.shape(), {x.extent(0), chosen.extent(1)}, "a row for each token");
  arguments.need_shape("weights", weights.shape(), chosen.shape(), "as chosen is");
  if (x.extent(0) == 0) return {};
  using Layer = experts::Layer<T>;
  const Layer layer{y.view(), x.view(), chosen, weights, gate.view(), up.view(), down.view()};
  const std::int64_t slots = chosen.size(), count = gate.extent(0);
  const Shape hidden{slots, gate.extent(1)};
  if (x.extent(0) == 1 || 4 * slots <= count)
    return with_temporary<T>(x.device(), hidden, [layer](TensorView<T> rows) { return Layer(layer).directly(rows); });
  return with_temporaries<T, experts::Unweighted<T>, int, int, int>(
      x.device(), hidden, {slots, x.extent(1)}, {slots}, {slots}, {count + 1},
      [layer](auto... each) { return Layer(layer).in_groups(each...); });
}

/// The whole layer: `route_experts` on x @ router' in f32, for an [experts, width] router, and then `apply_experts`.
template <detail::WritableFloats Y, detail::ReadableFloats X, detail::ReadableFloats Router,
          detail::ReadableFloats Gate, detail::ReadableFloats Up, detail::ReadableFloats Down>
Operation<> mixture_of_experts(Y&& y, const X& x, const Router& router, const Gate& gate, const Up& up,
                               const Down& down, std::int64_t choices, const RoutingOptions& options = {}) {
  using namespace detail;
  const Arguments arguments("mixture_of_experts");
  experts::check_layer(arguments, y.shape(), x.shape(), gate.shape(), up.shape(), down.shape(), choices);
  arguments.need_shape("the router", router.shape(), {gate.extent(0), x.extent(1)}, "a row for each expert");
  if (choices > gate.extent(0))
    arguments.refuse("it cannot choose " + std::to_string(choices) + " of " + std::to_string(gate.extent(0)) +
                     " experts");
  const std::tuple views(y.view(), x.view(), router.view(), gate.view(), up.view(), down.view());
  const auto run = [views, options](TensorView<float> logits, TensorView<int> chosen, TensorView<float> weights) {
    auto [result, tokens, scores, gates, ups, downs] = views;
    const Shape each{tokens.extent(0), scores.extent(0), scores.extent(1)};
    // For a few tokens, a matmul would take two launches.
    return (tokens.extent(0) <= 16 ? matvec(logits, broadcast_view(Arguments(""), "", scores, each), tokens)
                                   : matmul(logits, tokens, scores.permute({1, 0})))
        .then(route_experts(chosen, weights, logits, options))
        .then(apply_experts(result, tokens, chosen, weights, gates, ups, downs));
  };
  const Shape slots{x.extent(0), choices};
  return with_temporaries<float, int, float>(x.device(), {x.extent(0), gate.extent(0)}, slots, slots, run);
}

}  // namespace tegula::kernels
