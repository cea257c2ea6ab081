// The gated delta rule: linear attention whose state decays, and in which each key overwrites its old value.
#pragma once

#include <cmath>
#include <tegula/kernels/detail/matmul_common.hpp>
#include <tegula/kernels/detail/tiling.hpp>

namespace tegula::kernels {

struct DeltaRuleOptions {
  /// Of the queries. By default, one over the square root of their size.
  std::optional<float> scale{};
  /// First divides each query and key by sqrt(sum of its squares + 1e-6).
  bool normalize = false;
};

namespace detail::delta {

using matmuls::as_matrix;
using matmuls::Integer;

inline constexpr std::int64_t chunk = 64;
/// Up to this many tokens are taken one at a time.
inline constexpr std::int64_t most_steps = 8;

/// What each row of q or k is multiplied by, as a column.
template <class T>
Tile<float, 2> row_scales(const Tile<T, 2>& rows, bool normalize) {
  if (!normalize) return ones<float>({rows.extent(0), 1});
  const auto squares = tegula::sum(cast<float>(rows) * cast<float>(rows), 1, keepdims);
  // An overflow must not pass for a row of zeros.
  return where(squares == INFINITY, NAN, rsqrt(squares + 1e-6f));
}

/// The inverse of I - `lower`, for a strictly lower triangle. Each round joins the inverses of neighbouring diagonal
/// blocks. Unlike a series in powers of `lower`, this does not cancel when keys repeat.
template <class Operand>
Tile<float, 2> unit_lower_inverse(const Tile<Operand, 2>& lower) {
  const auto i = iota<int>({chunk, 1}, 0), j = iota<int>({1, chunk}, 1);
  const auto joining = [&](int size) { return where(((i ^ j) >= size) & ((i ^ j) < 2 * size), lower, 0); };
  auto inverse = where(i == j, 1, cast<float>(joining(1)));
  for (int size = 2; size < chunk; size *= 2) {
    const auto blocks = cast<Operand>(inverse);
    inverse = mma(cast<Operand>(mma(blocks, joining(size))), blocks, inverse);
  }
  return inverse;
}

/// The rows of `factors`, each with a number for each token of a chunk.
inline constexpr int of_recall = 0, of_query = 1, of_write = 2, of_state = 3, factor_count = 4;

/// All that a chunk needs and that does not depend on the state. `solve` turns what the state fails to recall into what
/// is written to it, and `mix` is the chunk's attention to those writes. Both are [batch, heads, chunks, 64, 64].
template <class T>
void prepare_chunk(Out<T, 5> solve, Out<T, 5> mix, Out<float, 5> factors, In<T, 4> q, In<T, 4> k, In<float, 3> g,
                   In<float, 3> beta, Scalar<float> scale, Const<std::int64_t> size, Const<bool> normalize) {
  const Integer batch = solve.index(0), head = solve.index(1), key_head = head / (g.extent(1) / k.extent(1));
  const auto rows_of = [&](const In<T, 4>& x) {
    return as_matrix(x.tiled({1, 1, chunk, size}, 0).load(batch, key_head, solve.index(2), 0));
  };
  const auto column_of = [&](const In<float, 3>& x) {
    return reshape(x.tiled({1, 1, chunk}, 0).load(batch, head, solve.index(2)), {chunk, 1});
  };
  const auto queries = rows_of(q), keys = rows_of(k);
  const auto logs = column_of(g), strengths = column_of(beta);
  const auto query_scales = row_scales(queries, normalize) * scale, key_scales = row_scales(keys, normalize);
  const auto i = iota<int>({chunk, 1}, 0), j = iota<int>({1, chunk}, 1);
  // A difference of running sums would cancel in f32, so each has two parts. A floor keeps them finite.
  const auto running = tegula::cumsum(cast<double>(maximum(logs, -1e4f)), 0);
  const auto high = cast<float>(running), low = cast<float>(running - cast<double>(high));
  const auto spans = (high - tegula::transpose(high)) + (low - tegula::transpose(low));
  const auto decays = where(i >= j, exp_for<T>(spans) * tegula::transpose(key_scales), 0);

  const auto since_start = exp(high);
  const auto store = [&](int which, const auto& row) {
    factors.tiled({1, 1, 1, 1, chunk}).store(row, 0, 0, 0, which, 0);
  };
  store(of_recall, tegula::transpose(since_start * key_scales));
  store(of_query, tegula::transpose(since_start * query_scales));
  const auto overall = tegula::sum(cast<double>(maximum(logs, -1e4f)));
  store(of_write, tegula::transpose(exp(cast<float>(overall - running)) * key_scales));
  store(of_state, exp(cast<float>(overall)));

  mix.store(cast<T>(where(i >= j, mma(queries, tegula::transpose(keys)) * decays * query_scales, 0)));
  const auto overlaps = mma(keys, tegula::transpose(keys)) * decays * (strengths * key_scales);
  using Operand = std::conditional_t<sizeof(T) == 2, f16, float>;
  const auto lower = where(i > j, overlaps, 0);
  const auto is_given_finite = all(isfinite(lower));
  const auto inverse = unit_lower_inverse(cast<Operand>(-lower));
  if (sizeof(T) == 2) {
    assert_that(
        all(isfinite(inverse)) | !is_given_finite,
        "gated_delta_rule: the state grows more than 65,504 times within 64 tokens; normalize the keys, and keep "
        "beta from 0 to 2");
  }
  solve.store(cast<T>(inverse * tegula::transpose(strengths)));
}

template <class T>
Tile<T, 2> as_operand(const Tile<float, 2>& x) {
  const auto rounded = cast<T>(x);
  if constexpr (std::is_same_v<T, f16>) {
    assert_that(isfinite(rounded) | !isfinite(x),
                "gated_delta_rule: the state, or what is written to it, is too large for f16; use bf16");
  }
  return rounded;
}

/// Each program carries some columns of one head's state through all the chunks, in registers. Everything is
/// transposed, so that each matmul's computed operand is its left one.
template <class T>
void walk_chunks(Out<T, 4> out, Out<float, 4> state, In<T, 4> q, In<T, 4> k, In<T, 4> v, In<T, 5> solve, In<T, 5> mix,
                 In<float, 5> factors) {
  const std::int64_t size = state.tile_extent(2), columns = state.tile_extent(3);
  const Integer batch = out.index(0), head = out.index(1), key_head = head / (v.extent(1) / k.extent(1));
  const auto results = out.tiled({1, 1, chunk, columns});
  auto memory = tegula::transpose(as_matrix(state.load(0)));
  for (auto c : range(results.tiles(2))) {
    const auto rows_of = [&](const In<T, 4>& x) {
      return as_matrix(x.tiled({1, 1, chunk, size}, 0).load(batch, key_head, c, 0));
    };
    const auto square_of = [&](const In<T, 5>& x) {
      return tegula::transpose(as_matrix(x.tiled({1, 1, 1, chunk, chunk}, 0).load(batch, head, c, 0, 0)));
    };
    const auto factor = [&](int which, std::int64_t count = chunk) {
      return as_matrix(factors.tiled({1, 1, 1, 1, count}, 0).load_at(batch, head, c, which, 0));
    };
    const auto keys = rows_of(k);
    const auto values =
        tegula::transpose(as_matrix(v.tiled({1, 1, chunk, columns}, 0).load(batch, head, c, out.index(3))));
    const auto rounded = as_operand<T>(memory);
    const auto missed = cast<float>(values) - mma(rounded, tegula::transpose(keys)) * factor(of_recall);
    const auto recalled = mma(rounded, tegula::transpose(rows_of(q)));
    // A key's norm may be far from 1, so its inverse could take f16 writes out of range. It scales the keys instead.
    constexpr bool scales_keys = std::is_same_v<T, f16>;
    const auto written_keys = scales_keys ? cast<T>(cast<float>(keys) * tegula::transpose(factor(of_write))) : keys;
    const auto writes = mma(as_operand<T>(missed), square_of(solve));
    const auto written = as_operand<T>(scales_keys ? writes : writes * factor(of_write));
    memory = mma(written, written_keys, memory * factor(of_state, 1));
    results.store(tegula::transpose(cast<T>(mma(cast<T>(writes), square_of(mix), recalled * factor(of_query)))), 0, 0,
                  c, 0);
  }
  state.store(tegula::transpose(memory));
}

/// The rule as it is defined, in f32.
template <class T>
void walk_tokens(Out<T, 4> out, Out<float, 4> state, In<T, 4> q, In<T, 4> k, In<T, 4> v, In<float, 3> g,
                 In<float, 3> beta, Scalar<float> scale, Const<bool> normalize) {
  const std::int64_t size = state.tile_extent(2), columns = state.tile_extent(3);
  const Integer batch = out.index(0), head = out.index(1), key_head = head / (v.extent(1) / k.extent(1));
  const auto results = out.tiled({1, 1, 1, columns});
  auto memory = as_matrix(state.load(0));
  for (auto t : range(results.tiles(2))) {
    const auto column_of = [&](const In<T, 4>& x) {
      const auto row = as_matrix(x.tiled({1, 1, 1, size}, 0).load(batch, key_head, t, 0));
      return tegula::transpose(cast<float>(row) * row_scales(row, normalize));
    };
    const auto key = column_of(k), query = column_of(q);
    const auto value = cast<float>(as_matrix(v.tiled({1, 1, 1, columns}, 0).load(batch, head, t, out.index(3))));
    memory *= exp(g.gather(indices(batch, head, t)));
    memory += key * ((value - tegula::sum(memory * key, 0, keepdims)) * beta.gather(indices(batch, head, t)));
    results.store(cast<T>(tegula::sum(memory * query, 0, keepdims) * scale), 0, 0, t, 0);
  }
  state.store(memory);
}

}  // namespace detail::delta

/// For each token in turn: `state *= exp(g)`, `state += beta * outer(k, v - k @ state)` and `out = scale * q @ state`.
/// `out`, q, k and v are [batch, heads, tokens, size], and g and beta [batch, heads, tokens]. q and k may have fewer
/// heads. `state`, [batch, heads, k's size, v's size], is updated in place, so a later call goes on from it.
template <detail::WritableFloats Output, detail::ReadableFloats Q, detail::ReadableFloats K, detail::ReadableFloats V>
Operation<> gated_delta_rule(Output&& out, TensorView<float> state, const Q& q, const K& k, const V& v,
                             const TensorView<const float>& g, const TensorView<const float>& beta,
                             const DeltaRuleOptions& options = {}) {
  using namespace detail;
  using namespace detail::delta;
  using T = ElementOf<Q>;
  static_assert(sizeof(T) == 2 || std::is_same_v<T, float>, "tegula: gated_delta_rule takes f16, bf16 or float");
  const Arguments arguments("gated_delta_rule");
  arguments.need_rank("k", k.shape(), 4, 4, "[batch, heads, tokens, size]");
  arguments.need_rank("v", v.shape(), 4, 4, "[batch, heads, tokens, size]");
  const Shape shape = v.shape();
  arguments.need_shape("k", k.shape(), {shape[0], k.extent(1), shape[2], k.extent(3)}, "with v's batch and tokens");
  arguments.need_shape("q", q.shape(), k.shape(), "as k is");
  arguments.need_shape("out", out.shape(), shape, "as v is");
  arguments.need_shape("g", g.shape(), without_last(shape), "one for each row of v");
  arguments.need_shape("beta", beta.shape(), g.shape(), "as g is");
  arguments.need_shape("the state", state.shape(), {shape[0], shape[1], k.extent(3), shape[3]},
                       "which is [batch, heads, k's size, v's size]");
  if (k.extent(1) == 0 || shape[1] % k.extent(1) != 0) arguments.refuse("v's heads must be a multiple of k's");
  if (k.extent(3) < 1 || k.extent(3) > 256)
    arguments.refuse("k's size is " + std::to_string(k.extent(3)) + ", but must be from 1 to 256");
  const float scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(k.extent(3))));
  if (!std::isfinite(scale)) arguments.refuse("the scale must be finite");
  if (v.size() == 0) return {};

  const std::int64_t size = std::max<std::int64_t>(tile_covering(k.extent(3), 256), 16);
  const bool is_short = shape[2] <= most_steps;
  const std::int64_t columns = sizeof(T) > 2 || is_short ? 32 : 64;
  const auto results = out.view().partition({1, 1, whole, columns});
  const auto states = state.partition({1, 1, size, columns});
  if (is_short)
    return kernel_for<walk_tokens<T>>("delta_rule_steps")(results, states, q, k, v, g, beta, scale, options.normalize);
  const std::int64_t chunks = count_tiles(shape[2], chunk);
  const auto run = [=, queries = q.view(), keys = k.view(), values = v.view()](TensorView<T> solve, TensorView<T> mix,
                                                                               TensorView<float> factors) {
    const Shape square{1, 1, 1, chunk, chunk};
    // Both are bound by latency, so they leave shared memory for several blocks on a multiprocessor.
    return kernel_for<prepare_chunk<T>>("delta_rule_prepare")(solve.partition(square), mix.partition(square),
                                                              factors.partition({1, 1, 1, factor_count, chunk}),
                                                              queries, keys, g, beta, scale, size, options.normalize)
        .with({.stages = 1, .producer_warps = false})
        .then(kernel_for<walk_chunks<T>>("delta_rule")(results, states, queries, keys, values, solve, mix, factors)
                  .with({.stages = 2}));
  };
  const Shape squares{shape[0], shape[1], chunks, chunk, chunk};
  return with_temporaries<T, T, float>(v.device(), squares, squares, {shape[0], shape[1], chunks, factor_count, chunk},
                                       run);
}

}  // namespace tegula::kernels
