// The tile programs of attention's backward pass. Each recomputes the weights from the forward pass's log-sum-exp.
#pragma once

#include <tegula/kernels/detail/attention_program.hpp>
#include <tegula/kernels/detail/exact.hpp>

namespace tegula::kernels::detail::flash {

/// Past this, f32 holds a log-sum-exp too coarsely for the weights to be recomputed from it.
inline constexpr float greatest_log_sum_exp = 0x1p15f;

/// The rows that belong to some sequence, from the first up to the second.
inline std::pair<Integer, Integer> used_rows(const In<std::int32_t, 1>& starts, Layout layout, const Integer& rows) {
  if (layout == Layout::dense) return {0, rows};
  return {clip(Integer(starts.gather(0)), 0, rows), clip(Integer(starts.gather(starts.extent(0) - 1)), 0, rows)};
}

/// For each query: what to subtract from its scores in base 2, and its output's dot product with that's gradient.
template <class T>
void prepare_gradients(Out<float, 3> shifts, Out<float, 3> deltas, In<T, 4> dout, In<T, 4> out, In<float, 3> lse,
                       In<std::int32_t, 1> query_starts, Const<Layout> layout, Const<std::int64_t> size) {
  const std::int64_t queries = shifts.tile_extent(2);
  const auto load = [&](const In<T, 4>& x) {
    return cast<float>(x.tiled({1, 1, queries, size}, 0).load(shifts.index(0), shifts.index(1), shifts.index(2), 0));
  };
  deltas.store(tegula::sum(load(dout) * load(out), 3));
  const auto logarithm = lse.load_like(shifts, 0);
  const auto [begin, end] = used_rows(query_starts, layout, lse.extent(2));
  const auto row = shifts.offset(2) + iota(queries);
  assert_that(!((abs(logarithm) > greatest_log_sum_exp) & (logarithm != -INFINITY) & (row >= begin) & (row < end)),
              "attention_backward: a log-sum-exp is past 2^15 in magnitude, where f32 is too coarse to recompute the "
              "weights; scale q or k down, and mask with -INFINITY and not a large number");
  shifts.store(where(logarithm == -INFINITY, INFINITY, logarithm * log2e));
}

/// One program for each head.
inline void sink_gradients(Out<float, 1> dsinks, In<float, 1> sinks, In<float, 3> shifts, In<float, 3> deltas,
                           In<std::int32_t, 1> query_starts, Const<Layout> layout) {
  constexpr std::int64_t at_once = 1024;
  const Integer head = dsinks.index(0);
  const auto rows = used_rows(query_starts, layout, shifts.extent(2));
  const auto sink = sinks.gather(head) * log2e;
  auto total = zeros<float>({1, 1, at_once});
  for (auto batch : range(shifts.extent(0))) {
    for (auto first : range(rows.first, rows.second, at_once)) {
      const auto load = [&](const In<float, 3>& x) { return x.tiled(total.shape(), 0).load_at(batch, head, first); };
      total -= where(first + iota(at_once) < rows.second, exp2(sink - load(shifts)) * load(deltas), 0);
    }
  }
  dsinks.store(tegula::sum(total));
}

inline constexpr std::int64_t measured_rows = 32;

/// Raises `greatest` to the greatest finite magnitude in x. A program takes some rows of one head.
inline void measure_program(Atomic<float, 1> greatest, In<f16, 4> x, Const<std::int64_t> size) {
  const auto rows = x.tiled({1, 1, measured_rows, size}, 0).load(program_id(0), program_id(1), program_id(2), 0);
  greatest.max(0, greatest_finite(cast<float>(rows)));
}

/// The scores' gradients shrink with the number of keys, and would underflow f16. So they are multiplied by a power of
/// two that brings a bound on them near 2^13. Other types need none.
template <class T>
class Gain {
 public:
  /// `greatest` has the greatest magnitudes in dout and in v.
  Gain(const In<float, 1>& greatest, std::int64_t size) {
    if constexpr (std::is_same_v<T, f16>) {
      const auto bound = greatest.gather(0) * greatest.gather(1) * static_cast<float>(size);
      factor_.emplace(clip(inverse_power_of_two(bound) * 0x1p11f, 1, 0x1p60f));
    }
  }

  Tile<T, 2> applied(const Tile<float, 2>& x) const { return cast<T>(factor_ ? x * *factor_ : x); }
  Tile<float, 2> undone(const Tile<float, 2>& x) const { return factor_ ? x * (1 / *factor_) : x; }

 private:
  std::optional<Scalar<float>> factor_;
};

/// The weights of a tile of q @ k', and from them the gradients of its scaled scores.
struct Weights {
  /// `function` is the user's, in the orientation of `products`.
  template <class T, class Score, class Function>
  static Weights of(const Tile<float, 2>& products, const Tile<float, 2>& shifts, const Scalar<float>& scale,
                    float soft_cap, const std::optional<Tile<bool, 2>>& is_seen, const Function& function) {
    constexpr bool has_function = !std::is_same_v<Score, NoFunction>;
    std::optional<Tile<float, 2>> slope;
    auto scores = products;
    if (soft_cap > 0) {
      const auto share = tanh_of_product<T>(products, scale / soft_cap);
      scores = share * soft_cap;
      slope.emplace(1 - share * share);
    } else if (has_function) {
      scores = products * scale;
    }
    if constexpr (has_function) {
      const ValueAndDerivative<float, 2> changed = function(scores);
      scores = changed.value;
      slope.emplace(slope ? *slope * changed.derivative : changed.derivative);
    }
    // A mask is a branch, which waits for all matmuls. So it comes after the exponentials, which then run under one.
    const auto weights = approximate::exp2(fma(scores, slope ? Scalar<float>(log2e) : scale * log2e, -shifts));
    return {is_seen ? where(*is_seen, weights, 0) : weights, slope, has_function};
  }

  /// `dweights` is dout @ v'.
  Tile<float, 2> dscores(const Tile<float, 2>& dweights, const Tile<float, 2>& deltas) const {
    const auto gradients = values * (dweights - deltas);
    if (!slope) return gradients;
    // A function may have any slope where its score is masked.
    return may_be_steep ? where(values == 0, 0, gradients * *slope) : gradients * *slope;
  }

  Tile<float, 2> values;
  std::optional<Tile<float, 2>> slope;
  bool may_be_steep;
};

/// Each program owns a tile of one head's queries, and walks the keys that they see.
template <class T, class Score, class... Extras>
void query_gradients(Out<T, 4> dq, In<T, 4> q, In<T, 4> k, In<T, 4> v, In<float, 1> greatest,
                     In<std::int32_t, 1> query_starts, In<std::int32_t, 1> key_starts, In<std::int32_t, 2> pages,
                     Const<Layout> layout, Const<std::int64_t> page_size, Const<bool> causal,
                     Const<std::int64_t> window, Const<float> soft_cap, Const<bool> /*has_sinks*/, Scalar<float> scale,
                     In<T, 4> dout, In<float, 3> shifts, In<float, 3> deltas, Const<std::int64_t> block,
                     Const<std::int64_t> size, Const<bool> has_mask, Extras... extras) {
  const std::int64_t queries = dq.tile_extent(2), depth = dq.tile_extent(3);
  const auto place = place_of(dq, layout);
  const Sequence sequence({layout, query_starts, key_starts, pages, page_size}, {causal, window}, place.first,
                          q.extent(2), k.extent(2));
  const Integer first = place.second, head = dq.index(1), shared_head = head / (q.extent(1) / k.extent(1));
  const auto query = sequence.near_queries(q, head, first, {queries, depth});
  const auto above = sequence.near_queries(dout, head, first, {queries, size});
  const auto shift = tegula::transpose(sequence.per_query(shifts, head, first, queries));
  const auto delta = tegula::transpose(sequence.per_query(deltas, head, first, queries));
  const Gain<T> gain(greatest, size);
  auto total = zeros<float>({queries, depth});
  for (auto j : range(sequence.first_key(first) / block.value(),
                      ceil_divide(sequence.end_of_keys(first + (queries - 1)), block.value()))) {
    const Integer key = j * block.value();
    const auto keys = sequence.own_keys(k, shared_head, key, {block, depth});
    const auto values = sequence.own_keys(v, shared_head, key, {block, size});
    const auto products = mma(query, tegula::transpose(keys));
    const auto dweights = mma(above, tegula::transpose(values));
    std::optional<Tile<bool, 2>> is_seen;
    if (has_mask) is_seen.emplace(sequence.sees(first, iota<int>({queries, 1}, 0), key, iota<int>({1, block}, 1)));
    const auto function = [&](const Tile<float, 2>& scores) {
      const ScorePlace at{{sequence.index, first / queries, j, scores.shape()}, head};
      return value_and_derivative([&](const Tile<float, 2>& x) { return Score()(x, at, extras...); }, scores);
    };
    const Weights weights = Weights::of<T, Score>(products, shift, scale, soft_cap, is_seen, function);
    total = mma(gain.applied(weights.dscores(dweights, delta)), keys, total);
  }
  dq.store(reshape(cast<T>(gain.undone(total) * scale), dq.tile_shape()));
}

/// Which gradients a launch of `key_gradients` computes, as bits.
inline constexpr unsigned of_keys = 1, of_values = 2, of_queries = 4;

/// Each program owns a tile of one KV head's keys, and walks the queries that see them in each head of its group. Its
/// scores are keys by queries, so that both the weights and their gradients are left operands as they lie.
template <class T, class Score, class... Extras>
void key_gradients(Out<T, 4> dk, Out<T, 4> dv, Atomic<float, 4> dq, In<T, 4> q, In<T, 4> k, In<T, 4> v,
                   In<float, 1> greatest, In<std::int32_t, 1> query_starts, In<std::int32_t, 1> key_starts,
                   In<std::int32_t, 2> pages, Const<Layout> layout, Const<std::int64_t> page_size, Const<bool> causal,
                   Const<std::int64_t> window, Const<float> soft_cap, Const<bool> /*has_sinks*/, Scalar<float> scale,
                   In<T, 4> dout, In<float, 3> shifts, In<float, 3> deltas, Const<std::int64_t> block,
                   Const<unsigned> parts, Const<bool> has_mask, Extras... extras) {
  const std::int64_t count = dk.tile_extent(2), depth = dk.tile_extent(3), size = dv.tile_extent(3);
  const bool wants_dk = (parts & of_keys) != 0, wants_dv = (parts & of_values) != 0;
  const bool wants_dq = (parts & of_queries) != 0;
  const auto place = place_of(dk, layout);
  const Sequence sequence({layout, query_starts, key_starts, pages, page_size}, {causal, window}, place.first,
                          q.extent(2), k.extent(2));
  const Integer key = place.second, shared_head = dk.index(1), group = q.extent(1) / k.extent(1);
  // Rows of other sequences reach only their own gradients, which are dropped, unless they are summed into dq.
  const auto load = [&](const In<T, 4>& x, std::int64_t width) {
    return wants_dq ? sequence.own_keys(x, shared_head, key, {count, width})
                    : sequence.near_keys(x, shared_head, key, {count, width});
  };
  const auto keys = load(k, depth), values = load(v, size);
  const Gain<T> gain(greatest, size);
  auto key_total = zeros<float>({count, depth}), value_total = zeros<float>({count, size});
  for (auto head : range(shared_head * group, (shared_head + 1) * group)) {
    for (auto i : range(sequence.first_query(key) / block.value(),
                        ceil_divide(sequence.end_of_queries(key + (count - 1)), block.value()))) {
      const Integer first = i * block.value();
      const auto query = sequence.own_queries(q, head, first, {block, depth});
      const auto above = sequence.own_queries(dout, head, first, {block, size});
      const auto products = mma(keys, tegula::transpose(query));
      const auto dweights = mma(values, tegula::transpose(above));
      const auto column = iota<int>({1, block}, 1);
      std::optional<Tile<bool, 2>> is_seen;
      if (has_mask) {
        is_seen.emplace(sequence.sees(first, column, key, iota<int>({count, 1}, 0)) &
                        (column < Sequence::narrowed(sequence.queries.length - first)));
      }
      const auto function = [&](const Tile<float, 2>& scores) {
        const ScorePlace at{{sequence.index, i, key / count, {block, count}}, head};
        const auto [value, derivative] = value_and_derivative(
            [&](const Tile<float, 2>& x) { return Score()(x, at, extras...); }, tegula::transpose(scores));
        return ValueAndDerivative<float, 2>{tegula::transpose(value), tegula::transpose(derivative)};
      };
      const Weights weights = Weights::of<T, Score>(products, sequence.per_query(shifts, head, first, block), scale,
                                                    soft_cap, is_seen, function);
      const auto add_values = [&] { value_total = mma(cast<T>(weights.values), above, value_total); };
      if (wants_dv && !wants_dq) add_values();
      if (!wants_dk) continue;
      const auto dscores = gain.applied(weights.dscores(dweights, sequence.per_query(deltas, head, first, block)));
      // If dq's matmul comes first, its result is added to memory while the other two run.
      const auto query_part = [&] { return mma(tegula::transpose(dscores), keys); };
      std::optional<Tile<float, 2>> first_part;
      if (wants_dv && wants_dq) first_part.emplace(query_part()), add_values();
      key_total = mma(dscores, query, key_total);
      if (!wants_dq) continue;
      const auto row = first + iota({block, 1}, 0), element = iota({1, depth}, 1);
      const Integer end = layout == Layout::dense ? dq.extent(2) : sequence.queries.length;
      dq.add(indices(sequence.queries.batch, head, sequence.queries.begin + row, element),
             gain.undone(first_part ? *first_part : query_part()), (row < end) & (element < dq.extent(3)));
    }
  }
  if (wants_dk) dk.store(reshape(cast<T>(gain.undone(key_total) * scale), dk.tile_shape()));
  if (wants_dv) dv.store(reshape(cast<T>(value_total), dv.tile_shape()));
}

template <class T>
void scale_query_gradients(Out<T, 4> dq, In<float, 4> sums, Scalar<float> scale, Const<Layout> layout) {
  const auto own = layout == Layout::dense ? sums.load_like(dq)
                                           : sums.tiled(dq.tile_shape(), 0).load_at(0, dq.index(1), dq.offset(2), 0);
  dq.store(cast<T>(own * scale));
}

}  // namespace tegula::kernels::detail::flash
