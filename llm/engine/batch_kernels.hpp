// What a step of many tokens needs beside the library's kernels. A cache is [pages, KV heads, rows, size].
#pragma once

#include "engine/block_manager.hpp"
#include "engine/kernel_parts.hpp"

namespace tegula::llm {

template <class T>
void embed(Out<float, 2> x, In<T, 2> table, In<int, 1> ids, In<int, 1> picks) {
  store_embedding(x, table, ids.gather(x.index(0)), picks);
}

/// One token's heads, from [tokens, heads, size]: their biases, norms and rotation, and the writing of its key and
/// value to its slot. The biases are [1, heads, size].
template <class T>
void rotate_and_append(Out<T, 3> queries, Atomic<T, 4> keys, Atomic<T, 4> values, In<T, 3> q, In<T, 3> k, In<T, 3> v,
                       In<T, 3> q_bias, In<T, 3> k_bias, In<T, 3> v_bias, In<T, 3> gains, In<float, 3> turns,
                       In<int, 1> positions, In<int, 1> slots, Scalar<float> epsilon, Const<bool> has_norm,
                       Const<bool> has_bias, Const<int64_t> kv_heads) {
  const int64_t half = queries.tile_extent(2) / 2;
  const Integer token = queries.index(0), slot = slots.gather(token);
  const auto load = [&](const In<T, 3>& x, const In<T, 3>& bias, int64_t heads) -> Halves {
    const Halves raw = load_halves(x, {1, heads, half}, token, 0);
    if (!has_bias) return {raw.low, raw.high};
    const Halves offsets = load_halves(bias, {1, heads, half}, 0, 0);
    return {raw.low + offsets.low, raw.high + offsets.high};
  };
  const HeadNorm<T> norm{gains, epsilon, has_norm};
  const Halves turn = turn_at(turns, half, positions.gather(token));
  const Halves query = norm.then_rotate(load(q, q_bias, queries.tile_extent(1)), 0, 0, turn);
  const Halves key = norm.then_rotate(load(k, k_bias, kv_heads), 0, 1, turn);
  const Halves value = load(v, v_bias, kv_heads);
  queries.tiled(query.low.shape()).store(cast<T>(query.low), 0, 0, 0);
  queries.tiled(query.low.shape()).store(cast<T>(query.high), 0, 0, 1);
  const auto put = [&](const Atomic<T, 4>& cache, const Halves& heads) {
    const auto tiles = cache.tiled({1, kv_heads, 1, half});
    tiles.store(cast<T>(expand_dims(heads.low, 2)), slot / page_tokens, 0, slot % page_tokens, 0);
    tiles.store(cast<T>(expand_dims(heads.high, 2)), slot / page_tokens, 0, slot % page_tokens, 1);
  };
  when(slot >= 0, [&] { put(keys, key), put(values, value); });
}

/// Lays one sequence's pages end to end, as [1, KV heads, rows, size].
template <class T>
void gather_pages(Out<T, 4> own_keys, Out<T, 4> own_values, In<T, 4> keys, In<T, 4> values, In<int, 1> pages) {
  const Integer page = pages.gather(own_keys.index(2));
  own_keys.store(keys.tiled(own_keys.tile_shape(), T{}).load_at(page, own_keys.index(1), 0, 0));
  own_values.store(values.tiled(own_keys.tile_shape(), T{}).load_at(page, own_keys.index(1), 0, 0));
}

/// Attention of each sequence's one query, for the CPU. The library's gathers its keys, which a CPU does one element at
/// a time; this reads whole pages in place. A program takes some of one KV head's queries.
template <class T>
void attend_pages(Out<T, 3> y, In<T, 3> q, In<T, 4> keys, In<T, 4> values, In<int, 2> pages, In<int, 1> lengths,
                  Const<int64_t> window, Const<int64_t> programs_a_head) {
  const int64_t heads = y.tile_extent(1), size = y.tile_extent(2);
  const Integer length = lengths.gather(y.index(0));
  const Integer first = window > 0 ? maximum(length - window.value(), 0) : Integer(0);
  const auto query = reshape(cast<float>(q.load_like(y)), {heads, 1, size});
  auto top = full<float>({heads, 1, 1}, std::numeric_limits<float>::lowest()), total = zeros<float>({heads, 1, 1});
  auto mixed = zeros<float>({heads, 1, size});
  for (auto j : range(first / page_tokens, ceil_divide(length, page_tokens))) {
    const Integer page = pages.gather(indices(y.index(0), j));
    const auto load = [&](const In<T, 4>& cache) {
      const auto tiles = cache.tiled({1, 1, page_tokens, size});
      return cast<float>(squeeze(tiles.load(page, y.index(1) / programs_a_head.value(), 0, 0), 0));
    };
    const auto row = cast<int>(j * page_tokens) + iota<int>({1, page_tokens, 1}, 1);
    const auto is_seen = (row >= cast<int>(first)) & (row < cast<int>(length));
    const auto scores = where(is_seen, sum(query * load(keys), 2, keepdims) * score_scale(size), -INFINITY);
    const auto new_top = maximum(top, max(scores, 1, keepdims));
    const auto weights = approximate::exp2(scores - new_top), rescale = approximate::exp2(top - new_top);
    total = total * rescale + sum(weights, 1, keepdims);
    // The rest of a page may hold NaN, which a weight of 0 would not cancel.
    mixed = mixed * rescale + sum(weights * where(is_seen, load(values), 0.f), 1, keepdims);
    top = new_top;
  }
  y.store(cast<T>(reshape(mixed / total, y.tile_shape())));
}

}  // namespace tegula::llm
