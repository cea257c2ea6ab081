// The embedding and attention of a sequence that decodes alone. Like its projections, they have no loop and no check.
#pragma once

#include "engine/block_manager.hpp"
#include "engine/kernel_parts.hpp"
#include "engine/transformer.hpp"

namespace tegula::llm {

/// The host names only the first token of a run of steps. Each later step reads what the one before it picked.
template <class T>
void embed_alone(Out<float, 2> x, In<T, 2> table, In<int, 1> ids, In<int, 1> positions, In<int, 1> cursors,
                 In<int, 1> picks) {
  const auto now = cursors.gather(0);
  store_embedding(x, table, where(now == positions.gather(0), ids.gather(0), -1 - now % int{pick_history}), picks);
}

/// Attention of some of one KV head's queries over one page of its cache. `partial` is [heads, pages, size], and is
/// not yet divided by its total. The new token's key and value replace their row here, since `append` writes that row
/// only when the step has ended.
template <class T>
void attend_block(Out<float, 3> partial, Out<float, 3> maxima, Out<float, 3> totals, In<T, 4> keys, In<T, 4> values,
                  In<int, 1> pages, In<T, 3> q, In<T, 3> k, In<T, 3> v, In<T, 3> gains, In<float, 3> turns,
                  In<int, 1> position, Scalar<float> epsilon, Const<bool> has_norm, Const<int64_t> window,
                  Const<int64_t> programs_a_head) {
  const int64_t heads = partial.tile_extent(0), half = partial.tile_extent(2) / 2;
  const auto kv_head = partial.index(0) / programs_a_head.value();
  const Integer page = pages.gather(partial.index(1));
  const auto load_page = [&](const In<T, 4>& cache) -> Halves {
    const auto tiles = cache.tiled({1, 1, page_tokens, half});
    // The table's entries past the sequence's end mean nothing.
    const Integer within = minimum(maximum(page, 0), tiles.tiles(0) - 1);
    const auto low = cast<float>(squeeze(tiles.load(within, kv_head, 0, 0), 0));
    return {low, cast<float>(squeeze(tiles.load(within, kv_head, 0, 1), 0))};
  };
  const Halves old_keys = load_page(keys);
  const Halves old_values = load_page(values);
  const auto now = item(position.tiled({1}).load(0));
  const Halves turn = turn_at(turns, half, cast<int64_t>(now));
  const Halves raw_query = load_halves(q, {heads, 1, half}, partial.index(0), 0);
  const Halves raw_key = load_halves(k, {1, 1, half}, kv_head, 0);
  const Halves value = load_halves(v, {1, 1, half}, kv_head, 0);
  const HeadNorm<T> norm{gains, epsilon, has_norm};
  const Halves query = norm.then_rotate(raw_query, 0, 0, turn);
  const Halves key = norm.then_rotate(raw_key, 0, 1, turn);

  // Later rows take the new token too, since values left there by another sequence might not be finite.
  const auto row = cast<int>(partial.index(1) * page_tokens) + iota<int>({1, page_tokens, 1}, 1);
  const auto is_old = row < now;
  const auto products =
      query.low * where(is_old, old_keys.low, key.low) + query.high * where(is_old, old_keys.high, key.high);
  const auto is_seen = window > 0 ? (row <= now) & (row > now - static_cast<int>(window.value())) : row <= now;
  const auto scores = where(is_seen, sum(products, 2, keepdims) * score_scale(2 * half), -INFINITY);
  // A block with no finite score then has weights of 0, and not NaN.
  const auto row_max = maximum(max(scores, 1, keepdims), std::numeric_limits<float>::lowest());
  const auto weights = approximate::exp2(scores - row_max);
  const auto total = sum(weights, 1, keepdims);
  const auto low = sum(weights * where(is_old, old_values.low, value.low), 1, keepdims);
  const auto high = sum(weights * where(is_old, old_values.high, value.high), 1, keepdims);
  partial.tiled(low.shape()).store(low, 0, 0, 0);
  partial.tiled(low.shape()).store(high, 0, 0, 1);
  maxima.store(row_max);
  totals.store(total);
}

/// The same for a long context, on tensor cores. A program takes all of a KV head's queries, and one of every `splits`
/// pages. The first also takes the new token.
template <class T>
void attend_split(Out<float, 3> partial, Out<float, 3> maxima, Out<float, 3> totals, In<T, 4> keys, In<T, 4> values,
                  In<int, 1> pages, In<T, 3> q, In<T, 3> k, In<T, 3> v, In<T, 3> gains, In<float, 3> turns,
                  In<int, 1> position, Scalar<float> epsilon, Const<bool> has_norm, Const<int64_t> window,
                  Const<int64_t> splits) {
  const int64_t heads = partial.tile_extent(0), size = partial.tile_extent(2), half = size / 2;
  const Integer kv_head = partial.index(0), split = partial.index(1), now = item(position.tiled({1}).load(0));
  const Halves turn = turn_at(turns, half, now);
  const HeadNorm<T> norm{gains, epsilon, has_norm};
  const auto joined = [&](const Halves& x) { return cast<T>(squeeze(concatenate(x.low, x.high, 2), 1)); };
  const auto query = joined(norm.then_rotate(load_halves(q, {heads, 1, half}, kv_head, 0), 0, 0, turn));
  const auto key = joined(norm.then_rotate(load_halves(k, {1, 1, half}, kv_head, 0), 0, 1, turn));
  const auto own_score = sum(cast<float>(query) * cast<float>(key), 1, keepdims) * score_scale(size);
  const auto own_value = cast<float>(squeeze(v.tiled({1, 1, size}).load(kv_head, 0, 0), 1));

  auto top = full<float>({heads, 1}, std::numeric_limits<float>::lowest()), total = zeros<float>({heads, 1});
  auto mixed = zeros<float>({heads, size});
  const Integer first = window > 0 ? maximum(now - (window.value() - 1), 0) : Integer(0);
  const Integer end = minimum(ceil_divide(now, page_tokens), pages.extent(0));
  for (auto j : range(first / page_tokens + split, end, splits.value())) {
    // The rest of a page may hold NaN, which a weight of 0 would not cancel. So a last page is moved back.
    const Integer shift = minimum(now - (j + 1) * page_tokens, 0), page = item(pages.tiled({1}, 0).load_at(j));
    const auto load = [&](const In<T, 4>& cache) {
      return reshape(cache.tiled({1, 1, page_tokens, size}, T{}).load_at(page, kv_head, shift, 0), {page_tokens, size});
    };
    const auto is_seen = iota<int>({1, page_tokens}, 1) >= cast<int>(maximum(first - j * page_tokens, 0) - shift);
    const auto scores = where(is_seen, mma(query, transpose(load(keys))) * score_scale(size), -INFINITY);
    const auto greater = maximum(top, max(scores, 1, keepdims));
    const auto weights = approximate::exp2(scores - greater), rescale = approximate::exp2(top - greater);
    total = total * rescale + sum(weights, 1, keepdims);
    mixed = mma(cast<T>(weights), load(values), mixed * rescale);
    top = greater;
  }
  const auto score = where(split == 0, own_score, -INFINITY), greater = maximum(top, score);
  const auto weight = approximate::exp2(score - greater), rescale = approximate::exp2(top - greater);
  partial.store(expand_dims(mixed * rescale + weight * own_value, 1));
  maxima.store(expand_dims(greater, 1));
  totals.store(expand_dims(total * rescale + weight, 1));
}

template <class T>
void merge_blocks(Out<T, 3> y, In<float, 3> partial, In<float, 3> maxima, In<float, 3> totals, Const<int64_t> blocks) {
  const auto part_maxima = maxima.tiled({1, blocks, 1}, -INFINITY).load(y.index(0), 0, 0);
  const auto part_totals = totals.tiled({1, blocks, 1}).load(y.index(0), 0, 0);
  const auto parts = partial.tiled({1, blocks, y.tile_extent(2)}).load(y.index(0), 0, y.index(2));
  const auto weights = approximate::exp2(part_maxima - max(part_maxima, 1, keepdims));
  const auto total = sum(part_totals * weights, 1, keepdims);
  y.store(cast<T>(approximate::divide(sum(parts * weights, 1, keepdims), total)));
}

/// Appends every layer's new key and value, after the position has advanced. The caches are [layers, KV heads, pages,
/// rows, size].
template <class T>
void append(Out<T, 5> keys, Out<T, 5> values, In<int, 1> pages, In<T, 3> k, In<T, 3> v, In<T, 3> gains,
            In<float, 3> turns, In<int, 1> position, Scalar<float> epsilon, Const<bool> has_norm) {
  const int64_t half = keys.tile_extent(4) / 2;
  const auto row = cast<int64_t>(position.gather(0)) - 1;
  const Integer page = item(pages.tiled({1}, 0).load_at(row / page_tokens));
  const auto put = [&](const Out<T, 5>& cache, const Halves& head) {
    const auto tiles = cache.tiled({1, 1, 1, 1, half});
    tiles.store_at(cast<T>(reshape(head.low, {1, 1, 1, 1, half})), 0, 0, page, row % page_tokens, 0);
    tiles.store_at(cast<T>(reshape(head.high, {1, 1, 1, 1, half})), 0, 0, page, row % page_tokens, half);
  };
  const Halves key = load_halves(k, {1, 1, half}, keys.index(0), keys.index(1));
  const Halves value = load_halves(v, {1, 1, half}, keys.index(0), keys.index(1));
  put(keys, HeadNorm<T>{gains, epsilon, has_norm}.then_rotate(key, keys.index(0), 1, turn_at(turns, half, row)));
  put(values, value);
}

}  // namespace tegula::llm
