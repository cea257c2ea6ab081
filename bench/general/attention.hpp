// Attention in the forms that people write themselves. Tensors are heads x length x size unless a comment says not.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bench/general/problem.hpp"

namespace bench::general {

using tg::bf16;

inline constexpr int head_size = 128;
inline constexpr float score_scale = 0.08838834764831845f;  // 1 / sqrt(head_size)

using Heads = tg::In<bf16, 3>;

/// The `index`-th block of `count` positions of one head.
inline tg::Tile<bf16, 2> block_of(const Heads& x, const tg::Scalar<i64>& head, const tg::Scalar<i64>& index,
                                  i64 count) {
  return tg::squeeze(x.tiled({1, count, head_size}).load(head, index, 0), 0);
}

/// `lse` is the log of each query's softmax denominator, and `delta` the sum of its output times that's gradient.
inline void attention_dk_dv(tg::Out<bf16, 3> dk, tg::Out<bf16, 3> dv, Heads q, Heads k, Heads v, Heads dy,
                            tg::In<float, 2> lse, tg::In<float, 2> delta, tg::Const<i64> queries) {
  const i64 keys = dk.tile_extent(1);
  const auto head = dk.index(0);
  const auto key = block_of(k, head, dk.index(1), keys), value = block_of(v, head, dk.index(1), keys);
  const auto key_at = dk.offset(1) + tg::iota({keys, 1}, 0);
  auto key_sum = tg::zeros<float>({keys, head_size}), value_sum = tg::zeros<float>({keys, head_size});
  for (auto i : tg::range(dk.offset(1) / queries, tg::ceil_divide(q.extent(1), queries))) {
    const auto query = block_of(q, head, i, queries), above = block_of(dy, head, i, queries);
    const auto scores = tg::mma(key, tg::transpose(query)) * score_scale;
    const auto p = tg::where(i * queries + tg::iota({1, queries}, 1) >= key_at,
                             tg::approximate::exp(scores - lse.tiled({1, queries}).load(head, i)), 0);
    value_sum = tg::mma(tg::cast<bf16>(p), above, value_sum);
    const auto ds = p * (tg::mma(value, tg::transpose(above)) - delta.tiled({1, queries}).load(head, i));
    key_sum = tg::mma(tg::cast<bf16>(ds), query, key_sum);
  }
  dk.store(tg::cast<bf16>(key_sum * score_scale));
  dv.store(tg::cast<bf16>(value_sum));
}

inline void attention_dq(tg::Out<bf16, 3> dq, Heads q, Heads k, Heads v, Heads dy, tg::In<float, 2> lse,
                         tg::In<float, 2> delta, tg::Const<i64> keys) {
  const i64 queries = dq.tile_extent(1);
  const auto head = dq.index(0);
  const auto query = block_of(q, head, dq.index(1), queries), above = block_of(dy, head, dq.index(1), queries);
  const auto row_lse = tg::transpose(lse.tiled({1, queries}).load(head, dq.index(1)));
  const auto row_delta = tg::transpose(delta.tiled({1, queries}).load(head, dq.index(1)));
  const auto query_at = dq.offset(1) + tg::iota({queries, 1}, 0);
  auto sum = tg::zeros<float>({queries, head_size});
  for (auto j : tg::range(tg::ceil_divide(tg::minimum(dq.offset(1) + queries, k.extent(1)), keys))) {
    const auto key = block_of(k, head, j, keys), value = block_of(v, head, j, keys);
    const auto scores = tg::mma(query, tg::transpose(key)) * score_scale;
    const auto p = tg::where(query_at >= j * keys + tg::iota({1, keys}, 1), tg::approximate::exp(scores - row_lse), 0);
    const auto ds = p * (tg::mma(above, tg::transpose(value)) - row_delta);
    sum = tg::mma(tg::cast<bf16>(ds), key, sum);
  }
  dq.store(tg::cast<bf16>(sum * score_scale));
}

/// A tile size is queries x keys.
inline void define_attention_backward(Problem& problem, bool is_for_queries) {
  static const tg::Kernel for_keys{"attention_dk_dv", &attention_dk_dv};
  static const tg::Kernel for_queries{"attention_dq", &attention_dq};
  const i64 heads = problem.pick(32, 2, 2), length = problem.pick(4096, 256, 150);
  const tg::Shape shape{heads, length, head_size};
  const auto q = problem.normal<bf16>("q", shape), k = problem.normal<bf16>("k", shape);
  const auto v = problem.normal<bf16>("v", shape), dy = problem.normal<bf16>("dy", shape);
  // What a forward pass over such inputs gives on average.
  std::vector<float> logs(heads * length);
  for (i64 i = 0; i < heads * length; ++i) logs[i] = static_cast<float>(std::log(i % length + 1) + 0.5);
  const auto lse = problem.input("lse", {heads, length}, logs);
  const auto delta = problem.normal<float>("delta", {heads, length});
  problem.count_flops((is_for_queries ? 3 : 4) * heads * length * length * head_size);
  if (is_for_queries) {
    auto dq = problem.output<bf16>("dq", shape, half_error);
    problem.add_tiles({{64, 64}, {128, 64}, {128, 128}}, [&](auto tile) {
      return for_queries(dq.partition({1, tile[0], head_size}), q, k, v, dy, lse, delta, tile[1]);
    });
  } else {
    auto dk = problem.output<bf16>("dk", shape, half_error), dv = problem.output<bf16>("dv", shape, half_error);
    problem.add_tiles({{64, 64}, {32, 128}, {64, 128}}, [&](auto tile) {
      const tg::Shape piece{1, tile[1], head_size};
      return for_keys(dk.partition(piece), dv.partition(piece), q, k, v, dy, lse, delta, tile[0]);
    });
  }
}

/// The running softmax of rows of scores, and its product with their values.
struct RunningSoftmax {
  explicit RunningSoftmax(i64 rows)
      : top(tg::full<float>({rows, 1}, -1e30f)),  // finite, so that a block that is all masked adds 0 and not NaN
        total(tg::zeros<float>({rows, 1})),
        sum(tg::zeros<float>({rows, head_size})) {}

  void add(const tg::Tile<float, 2>& scores, const tg::Tile<bf16, 2>& values) {
    const auto new_top = tg::maximum(top, tg::max(scores, 1, tg::keepdims));
    const auto p = tg::approximate::exp(scores - new_top);
    const auto decay = tg::approximate::exp(top - new_top);
    total = total * decay + tg::sum(p, 1, tg::keepdims);
    sum = tg::mma(tg::cast<bf16>(p), values, sum * decay);
    top = new_top;
  }
  tg::Tile<bf16, 2> result() const { return tg::cast<bf16>(sum / total); }

  tg::Tile<float, 2> top, total, sum;
};

/// `q` is sequences x KV heads x group x size, and a cache pages x KV heads x page x size.
inline void paged_decode(tg::Out<bf16, 4> y, tg::In<bf16, 4> q, tg::In<bf16, 4> k, tg::In<bf16, 4> v,
                         tg::In<int, 2> table, tg::In<int, 1> lengths, tg::Const<i64> page_size, tg::Const<i64> keys) {
  const i64 group = y.tile_extent(2);
  const auto sequence = y.index(0), head = y.index(1);
  const auto query = tg::reshape(q.load_like(y), {group, head_size});
  const auto length = lengths.gather(sequence);
  RunningSoftmax softmax(group);
  for (auto start : tg::range(0, length, keys.value())) {
    const auto at = start + tg::iota({keys, 1}, 0);
    const auto read = [&](const tg::In<bf16, 4>& cache) {
      if (keys <= page_size) {
        const auto page = table.gather(tg::indices(sequence, start / page_size));
        return tg::reshape(cache.tiled({1, 1, keys, head_size}).load(page, head, start % page_size / keys, 0),
                           {keys, head_size});
      }
      const auto pages = table.gather(tg::indices(sequence, at / page_size), at < length);
      return cache.gather(tg::indices(pages, head, at % page_size, tg::iota({1, head_size}, 1)));
    };
    const auto scores = tg::mma(query, tg::transpose(read(k))) * score_scale;
    softmax.add(tg::where(tg::transpose(at) < length, scores, -INFINITY), read(v));
  }
  y.store(softmax.result());
}

/// A tile size is the keys of one iteration.
inline void define_paged_decode(Problem& problem, i64 page_size, const std::vector<tg::Shape>& tiles) {
  static const tg::Kernel kernel{"paged_decode", &paged_decode};
  const i64 sequences = problem.pick(32, 2, 3), heads = problem.pick(8, 2, 2), group = problem.pick(8, 8, 5);
  const i64 longest = problem.pick(2048, 256, 256), pages = sequences * longest / page_size;
  std::vector<int> order(pages), counts = problem.random_indices(sequences, longest / 4);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, problem.engine());
  for (int& count : counts) count = static_cast<int>(longest) - count;
  const auto q = problem.normal<bf16>("q", {sequences, heads, group, head_size});
  const auto k = problem.normal<bf16>("k", {pages, heads, page_size, head_size});
  const auto v = problem.normal<bf16>("v", {pages, heads, page_size, head_size});
  const auto table = problem.input("table", {sequences, longest / page_size}, order);
  const auto lengths = problem.input("lengths", {sequences}, counts);
  auto y = problem.output<bf16>("y", q.shape(), half_error);
  problem.count_bytes(std::accumulate(counts.begin(), counts.end(), i64{0}) * heads * head_size * 4);
  problem.add_tiles(tiles, [&](auto tile) {
    return kernel(y.partition({1, 1, group, head_size}), q, k, v, table, lengths, page_size, tile[0]);
  });
}

/// Each query sees the `window` keys that end at its own position, less its head's slope times their distance.
inline void window_attention(tg::Out<bf16, 3> y, Heads q, Heads k, Heads v, tg::In<float, 1> slopes,
                             tg::Scalar<i64> window, tg::Const<i64> keys) {
  const i64 queries = y.tile_extent(1);
  const auto head = y.index(0);
  const auto query = block_of(q, head, y.index(1), queries);
  const auto slope = slopes.gather(head);
  const auto query_at = y.offset(1) + tg::iota({queries, 1}, 0);
  const auto first = tg::maximum(y.offset(1) - window + 1, 0), end = tg::minimum(y.offset(1) + queries, k.extent(1));
  RunningSoftmax softmax(queries);
  for (auto j : tg::range(first / keys, tg::ceil_divide(end, keys))) {
    const auto distance = query_at - (j * keys + tg::iota({1, keys}, 1));
    const auto scores =
        tg::mma(query, tg::transpose(block_of(k, head, j, keys))) * score_scale - slope * tg::cast<float>(distance);
    softmax.add(tg::where((distance >= 0) & (distance < window), scores, -INFINITY), block_of(v, head, j, keys));
  }
  y.store(softmax.result());
}

/// A tile size is queries x keys. The window is a quarter of the length.
inline void define_window_attention(Problem& problem) {
  static const tg::Kernel kernel{"window_attention", &window_attention};
  const i64 heads = problem.pick(32, 1, 2), length = problem.pick(4096, 512, 150), window = length / 4;
  const tg::Shape shape{heads, length, head_size};
  const auto q = problem.normal<bf16>("q", shape), k = problem.normal<bf16>("k", shape);
  const auto v = problem.normal<bf16>("v", shape);
  const auto slopes = problem.uniform<float>("slopes", {heads}, 0.001, 0.01);
  auto y = problem.output<bf16>("y", shape, half_error);
  problem.count_flops(4 * heads * (length - window / 2) * window * head_size);
  problem.add_tiles({{64, 64}, {128, 64}, {128, 128}}, [&](auto tile) {
    return kernel(y.partition({1, tile[0], head_size}), q, k, v, slopes, window, tile[1]);
  });
}

/// Causal attention without a softmax. A program walks one head in chunks, for some of the values' columns, and
/// carries the sum of k' @ v over the chunks before.
inline void linear_attention(tg::Out<bf16, 3> y, Heads q, Heads k, Heads v, tg::Const<i64> chunk) {
  const i64 columns = y.tile_extent(2);
  const auto head = y.index(0);
  const auto chunks = y.tiled({1, chunk, columns});
  const auto is_seen = tg::iota({chunk, 1}, 0) >= tg::iota({1, chunk}, 1);
  auto state = tg::zeros<float>({head_size, columns});
  for (auto i : tg::range(chunks.tiles(1))) {
    const auto query = block_of(q, head, i, chunk);
    const auto key = tg::transpose(block_of(k, head, i, chunk));
    const auto value = tg::squeeze(v.tiled({1, chunk, columns}).load(head, i, y.index(2)), 0);
    const auto scores = tg::cast<bf16>(tg::where(is_seen, tg::mma(query, key), 0));
    const auto result = tg::mma(scores, value, tg::mma(query, tg::cast<bf16>(state)));
    chunks.store(tg::cast<bf16>(result * score_scale), 0, i, 0);
    state = tg::mma(key, value, state);
  }
}

/// A tile size is chunk x columns.
inline void define_linear_attention(Problem& problem) {
  static const tg::Kernel kernel{"linear_attention", &linear_attention};
  const i64 heads = problem.pick(128, 2, 2), length = problem.pick(2048, 256, 150);
  const tg::Shape shape{heads, length, head_size};
  const auto q = problem.normal<bf16>("q", shape), k = problem.normal<bf16>("k", shape);
  const auto v = problem.normal<bf16>("v", shape);
  auto y = problem.output<bf16>("y", shape, half_error);
  problem.add_tiles({{64, 64}, {64, 128}, {128, 128}}, [&](auto tile) {
    return kernel(y.partition({1, tg::whole, tile[1]}), q, k, v, tile[0]);
  });
}

}  // namespace bench::general
