// Flash attention as a tile program, and the program that recomputes the rows on which it overflowed.
#pragma once

#include <tegula/kernels/detail/online_softmax.hpp>
#include <tegula/kernels/detail/sequences.hpp>

namespace tegula::kernels {

/// Rows are queries and columns are keys. Both count from the start of their sequence, which is `batch`.
struct ScorePlace : TilePlace {
  Scalar<std::int64_t> head;
};

namespace detail::flash {

inline constexpr float log2e = std::numbers::log2e_v<float>;

using NoFunction = matmuls::Unchanged<float>;

/// tanh(x * factor). For 16-bit results it is off by about 2^-20, where `approximate::tanh` would be off by 2^-10 and
/// a cap of 50 would make that 5% of a weight.
template <class T>
Tile<float, 2> tanh_of_product(const Tile<float, 2>& x, const Scalar<float>& factor) {
  if constexpr (sizeof(T) > 2) return tanh(x * factor);
  return 1 - approximate::divide(2.0f, approximate::exp2(x * (factor * (2 * log2e))) + 1);
}

/// tanh(y) within 1e-5, up to a magnitude of 1, and -inf for -inf. It spares the unit for exponentials, which is what
/// bounds attention.
inline Tile<float, 2> tanh_of_small(const Tile<float, 2>& y) {
  const auto square = y * y;
  auto series = fma(square, 0.00924813027f, -0.0452921577f);
  for (const float coefficient : {0.130721541f, -0.333077273f, 1.0f}) series = fma(series, square, coefficient);
  return y * series;
}

/// An overflow becomes NaN, so that it can be mistaken neither for a mask nor for a score at its cap.
inline Tile<float, 2> nan_if_infinite(const Tile<float, 2>& scores) { return fma(scores, 0.0f, scores); }

/// Each program takes one tile of queries of one head. A NaN in `lse` marks a row that needs `attend_again`. `depth`
/// is the tile's extent along the head size of q and k. `has_mask` says that some block of keys is not wholly seen. It
/// is a Const, since even testing for that costs 1%.
template <class T, class Cache, class Score, class... Extras>
void attend(Out<T, 4> out, Out<float, 3> lse, In<T, 4> q, In<Cache, 4> k, In<Cache, 4> v, In<float, 1> sinks,
            In<std::int32_t, 1> query_starts, In<std::int32_t, 1> key_bounds, In<std::int32_t, 2> pages,
            Const<Layout> layout, Const<std::int64_t> page_size, Const<bool> causal, Const<std::int64_t> window,
            Const<float> soft_cap, Const<bool> has_sinks, Scalar<float> scale, Scalar<float> value_scale,
            Const<int> block, Const<int> depth, Const<bool> has_mask, Extras... extras) {
  constexpr bool has_function = !std::is_same_v<Score, NoFunction>;
  const std::int64_t queries = out.tile_extent(2), size = out.tile_extent(3);
  const auto [index, first] = place_of(out, layout);
  const Sequence sequence({layout, query_starts, key_bounds, pages, page_size}, {causal, window}, index, q.extent(2),
                          k.extent(2));
  if (layout == Layout::paged) return_if(sequence.queries.length == 1);  // left to the programs that split its keys
  const Integer head = out.index(1), shared_head = head / (q.extent(1) / k.extent(1));
  const auto query = sequence.near_queries(q, head, first, {queries, depth});

  const bool is_scaled_early = has_function || soft_cap > 0;
  // Under a lower cap, rows would often have to be computed again.
  const bool has_high_cap = sizeof(T) == 2 && soft_cap >= 16 && !has_function;
  OnlineSoftmax<T> softmax(queries, size,
                           is_scaled_early ? Scalar<float>(has_high_cap ? soft_cap * log2e : log2e) : scale * log2e);
  for (auto j : range(sequence.first_key(first) / block.value(),
                      ceil_divide(sequence.end_of_keys(first + (queries - 1)), block.value()))) {
    const Integer key = j * block.value();
    auto scores = mma(query, tegula::transpose(cast<T>(sequence.near_keys(k, shared_head, key, {block, depth}))));
    const auto masked = [&, &first = first](const Tile<float, 2>& x) {
      if (!has_mask) return x;
      return where(sequence.sees(first, iota<int>({queries, 1}, 0), key, iota<int>({1, block}, 1)), x, -INFINITY);
    };
    std::optional<typename OnlineSoftmax<T>::Estimate> estimate;
    if (has_high_cap) {
      const auto factor = scale / soft_cap.value();
      const auto greatest = tegula::max(abs(scores), 1, keepdims), seen = masked(scores);
      estimate = {tanh_of_small(seen * factor), greatest * factor <= 1};
      // A row in which a product has overflowed becomes NaN.
      scores = where(seen == -INFINITY, -INFINITY, tanh_of_product<T>(seen, factor)) + greatest * 0;
    } else {
      if (soft_cap > 0) {
        scores = tanh_of_product<T>(nan_if_infinite(scores), scale / soft_cap.value()) * soft_cap.value();
      } else if (has_function) {
        scores = nan_if_infinite(scores * scale);
      }
      scores = masked(Score()(scores, ScorePlace{{index, first / queries, j, scores.shape()}, head}, extras...));
    }
    softmax.add(scores, cast<T>(sequence.near_keys(v, shared_head, key, {block, size})), estimate);
  }

  auto result = softmax.result();
  auto logarithm = softmax.log_sum_exp();
  if constexpr (!std::is_same_v<T, Cache>) result *= value_scale;
  if (has_sinks) {
    const auto sink = sinks.gather(head);
    result *= sigmoid(logarithm - sink);
    logarithm = maximum(logarithm, sink) + log1p(exp(-abs(logarithm - sink)));
  }
  out.store(reshape(cast<T>(result), out.tile_shape()));
  auto is_suspect = overflows<T>(result);
  if (!is_scaled_early) {
    // The scores of an empty row may all have overflowed to -inf.
    const auto position = first + iota({queries, 1}, 0) + (sequence.keys.length - sequence.queries.length);
    const auto sees_a_key = causal ? position >= 0 : (position > -window.value()) | (window == 0);
    is_suspect |= (softmax.is_empty() & sees_a_key & (sequence.keys.length > 0)) | (scale < least_trusted_scale);
  }
  lse.store(reshape(where(is_suspect, NAN, logarithm), lse.tile_shape()));
}

/// One query's attention in f64, over `size` columns that cover both head sizes. `adjust(scores, is_seen, j)` may
/// change the scaled and capped scores of block j, which are a column.
template <class Cache, class T, class Adjust>
RowAttention attend_in_f64(const Sequence& sequence, const Integer& row, const Tile<T, 2>& query, const In<Cache, 4>& k,
                           const In<Cache, 4>& v, const Integer& shared_head, const Scalar<float>& scale,
                           double soft_cap, const std::optional<Scalar<float>>& sink, std::int64_t block,
                           const Adjust& adjust) {
  const std::int64_t size = query.extent(1);
  const Integer begin = sequence.first_key(row), end = sequence.end_of_keys(row);
  RowAttention attention(size);
  if (sink) attention.add(reshape(cast<double>(*sink), {1, 1}), zeros<float>({1, size}));
  for (auto j : range(begin / block, ceil_divide(end, block))) {
    const auto block_of = [&](const In<Cache, 4>& tensor) {
      return cast<T>(sequence.near_keys(tensor, shared_head, j * block, {block, size}));
    };
    const auto key = j * block + iota({block, 1}, 0);
    const auto is_seen = (key >= begin) & (key < end);
    auto scores = dot_products(query, block_of(k)) * cast<double>(scale);
    if (soft_cap > 0) scores = tanh(scores / soft_cap) * soft_cap;
    attention.add(where(is_seen, adjust(scores, is_seen, j), lowest<double>), block_of(v));
  }
  return attention;
}

/// Each program takes a range of one head's queries, and nearly always finds none marked.
///
/// This is a separate launch because a branch in `attend` would need a barrier, which rules out ping-pong scheduling.
template <class T, class Cache, class Score, class... Extras>
void attend_again(Out<T, 4> out, Out<float, 3> lse, In<T, 4> q, In<Cache, 4> k, In<Cache, 4> v, In<float, 1> sinks,
                  In<std::int32_t, 1> query_starts, In<std::int32_t, 1> key_bounds, In<std::int32_t, 2> pages,
                  Const<Layout> layout, Const<std::int64_t> page_size, Const<bool> causal, Const<std::int64_t> window,
                  Const<float> soft_cap, Const<bool> has_sinks, Scalar<float> scale, Scalar<float> value_scale,
                  Extras... extras) {
  const std::int64_t queries = out.tile_extent(2), size = out.tile_extent(3), block = 2048 / size;
  const auto place = place_of(out, layout);
  const Sequence sequence({layout, query_starts, key_bounds, pages, page_size}, {causal, window}, place.first,
                          q.extent(2), k.extent(2));
  if (layout == Layout::paged) return_if(sequence.queries.length == 1);
  const Integer head = out.index(1), shared_head = head / (q.extent(1) / k.extent(1));
  const auto is_any_marked = [&](std::int64_t count, const Integer& first) {
    return any(isnan(lse.tiled({1, 1, count}, 0).load_at(0, 0, first)));
  };
  const auto recompute = [&](const Integer& i) {
    const Integer row = place.second + i;
    const auto adjust = [&](const Tile<double, 2>& scores, const Tile<bool, 2>& is_seen, const Integer& j) {
      if constexpr (std::is_same_v<Score, NoFunction>) return scores;
      const auto given = cast<float>(scores);
      const auto returned = tegula::transpose(
          Score()(tegula::transpose(given), ScorePlace{{sequence.index, row, j, {1, block}}, head}, extras...));
      // A function that caps or masks an infinite score has lost nothing by the overflow.
      const auto is_lost =
          isinf(given) & isfinite(scores) & !isfinite(returned) & ((given < 0) | (returned != -INFINITY));
      assert_that(!(is_lost & is_seen),
                  "attention: a scaled score is too large for the f32 that a score function takes; scale q or k down");
      return cast<double>(returned);
    };
    const RowAttention attention =
        attend_in_f64(sequence, row, sequence.near_queries(q, head, row, {1, size}), k, v, shared_head, scale, soft_cap,
                      has_sinks ? std::optional(sinks.gather(head)) : std::nullopt, block, adjust);
    out.tiled({1, 1, 1, size}).store_at(cast<T>(attention.result() * cast<double>(value_scale)), 0, 0, i, 0);
    constexpr double most = std::numeric_limits<float>::max();
    const auto logarithm = attention.log_sum_exp();
    lse.tiled({1, 1, 1}).store_at(cast<float>(where(isinf(logarithm), logarithm, clip(logarithm, -most, most))), 0, 0,
                                  i);
  };
  when(is_any_marked(queries, 0), [&] {
    for (auto i : range(queries)) when(is_any_marked(1, i), [&] { recompute(i); });
  });
}

}  // namespace detail::flash
}  // namespace tegula::kernels
