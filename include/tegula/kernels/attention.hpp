// Flash attention: softmax(scale * q @ k') @ v, without the scores ever reaching memory.
#pragma once

#include <tegula/kernels/detail/attention_program.hpp>

namespace tegula::kernels {

struct AttentionOptions {
  /// The last query sees every key, and each query before it one key fewer.
  bool causal = false;
  /// Positive. By default, one over the square root of q's head size.
  std::optional<float> scale{};
  /// Each of these that is 0 or absent is chosen for the shapes and the device.
  int tile_queries = 0;
  int tile_keys = 0;
  std::optional<LaunchOptions> launch{};
};

namespace detail::matmuls {

inline void check_attention(const Shape& out, const Shape& q, const Shape& k, const Shape& v,
                            const AttentionOptions& options) {
  const auto require = [&](bool holds, const char* rule) {
    if (holds) return;
    throw Error("attention: " + std::string(rule) + ", but out is " + to_string(out) + ", q " + to_string(q) + ", k " +
                to_string(k) + " and v " + to_string(v));
  };
  require(out.rank() == 4 && q.rank() == 4 && k.rank() == 4 && v.rank() == 4,
          "each tensor must be [batch, heads, length, size]");
  require(k[0] == q[0] && k[3] == q[3], "q and k must have one batch and one head size");
  require(v[0] == k[0] && v[1] == k[1] && v[2] == k[2], "k and v may differ only in their head size");
  require(k[1] > 0 && q[1] % k[1] == 0, "q's heads must be a multiple of k's");
  require(out == Shape{q[0], q[1], q[2], v[3]}, "out must have q's extents, with v's head size");
  require(std::min(q[3], v[3]) >= 1 && std::max(q[3], v[3]) <= 256, "head sizes must be from 1 to 256");
  if (options.scale && !(*options.scale > 0 && std::isfinite(*options.scale)))
    throw Error("attention: the scale must be positive and finite, but is " + std::to_string(*options.scale));
  if (options.tile_queries < 0 || options.tile_keys < 0)
    throw Error("attention: a tile's extents cannot be negative; leave them 0 to have them chosen");
}

/// The most queries and keys whose scores, weights and accumulator fit in registers. Small heads spend as long on the
/// exponentials as on the MMAs. A third warpgroup then pays, unless its taller tiles waste too much at the edge or the
/// diagonal.
inline std::array<int, 2> attention_tile(const Card& card, std::int64_t queries, std::int64_t size, bool causal,
                                         bool has_function) {
  // On a CPU the tiles stay in L2 instead. Each block of keys and values is packed once for all the tile's queries.
  if (card.is_cpu)
    return {queries <= 8 ? static_cast<int>(std::max<std::int64_t>(queries, 1)) : queries < 256 ? 32 : 128, 128};
  if (!card.has_wgmma) return {size > 128 || queries <= 64 ? 64 : 128, size > 128 ? 32 : 64};
  // Through Tile IR, two small blocks on a multiprocessor are faster than one large one.
  if (card.is_tile_ir) return {64, 128};
  if (size <= 64 && !has_function && queries >= (causal ? 4096 : 1024)) return {192, 128};
  return {queries <= 64 ? 64 : 128, size > 128 ? 64 : 128};
}

inline float scale_of(const AttentionOptions& options, std::int64_t size) {
  return options.scale.value_or(1 / std::sqrt(static_cast<float>(size)));
}

/// The first of attention's two launches. `redo` is [batch, heads, queries, 1].
template <class T, class Score, class... Extras, class... Arguments>
[[gnu::noinline]]  // or g++ 12 warns that an empty optional is read
Launch
attention_launch(TypeList<Extras...>, TensorView<T> out, TensorView<bool> redo, TensorView<const T> q,
                 TensorView<const T> k, TensorView<const T> v, const AttentionOptions& options,
                 const Arguments&... arguments) {
  static const Kernel kernel{"attention", &attend<T, Score, Extras...>};
  const auto padded = [](std::int64_t extent) { return extent <= 32 ? 32 : tiles_in(extent, 64) * 64; };
  Card card = card_of(out.device(), options.launch);
  const std::int64_t size = sizeof(T) == 2 ? std::max(q.extent(3), v.extent(3)) : 256;
  card.has_wgmma = card.has_wgmma && sizeof(T) == 2 && (size <= 128 || !card.is_tile_ir);
  auto [queries, keys] =
      attention_tile(card, q.extent(2), size, options.causal, !std::is_same_v<Score, Unchanged<float>>);
  if (options.tile_queries > 0) queries = options.tile_queries;
  if (options.tile_keys > 0) keys = options.tile_keys;
  LaunchOptions usual{.schedule = options.causal ? Schedule::folded : Schedule::row_major};
  if (card.is_tile_ir && card.has_wgmma) usual.persistent = false, usual.tileir.occupancy = 2;
  return kernel(out.partition({1, 1, queries, padded(v.extent(3))}), redo.partition({1, 1, queries, 1}), q, k, v,
                scale_of(options, q.extent(3)), keys, padded(q.extent(3)), options.causal,
                options.causal || k.extent(2) % keys != 0, arguments...)
      .with(options.launch.value_or(usual));
}

template <class T, class Score, class... Extras, class... Arguments>
Operation<> attention_of(TypeList<Extras...> extras, TensorView<T> out, TensorView<const T> q, TensorView<const T> k,
                         TensorView<const T> v, const AttentionOptions& options, const Arguments&... arguments) {
  static_assert(std::is_same_v<T, f16> || std::is_same_v<T, bf16> || std::is_same_v<T, float>,
                "tegula: attention takes f16, bf16 or float");
  check_attention(out.shape(), q.shape(), k.shape(), v.shape(), options);
  // Tall pieces make few programs, which all fit on a GPU at once.
  const std::int64_t size = tile_covering(std::max<std::int64_t>({q.extent(3), v.extent(3), 64}), 256);
  const Partition<T> pieces = out.partition({1, 1, 512, size});
  return with_temporary<bool>(out.device(), with_last(without_last(out.shape()), 1), [=](TensorView<bool> redo) {
    return attention_launch<T, Score>(extras, out, redo, q, k, v, options, arguments...)
        .then(kernel_for<attend_again<T, Score, Extras...>>("attention_again")(
            pieces, redo, q, k, v, scale_of(options, q.extent(3)), options.causal, arguments...));
  });
}

}  // namespace detail::matmuls

/// Attention with `score(Tile<float, 2> scores, ScorePlace place, extras...)` applied to each tile of scaled scores.
/// The function masks a score by returning -INFINITY. `arguments` are for its extra parameters, which are of the kinds
/// that a kernel takes.
template <detail::WritableFloats Output, detail::ReadableFloats Q, detail::ReadableFloats K, detail::ReadableFloats V,
          class Score, class... Arguments>
Operation<> attention(Output&& out, const Q& q, const K& k, const V& v, const AttentionOptions& options,
                      Score /*score*/, const Arguments&... arguments) {
  using namespace detail::matmuls;
  return attention_of<typename Q::value_type, Score>(typename ExtrasOf<Score>::type(), out.view(), q.view(), k.view(),
                                                     v.view(), options, kept(arguments)...);
}

/// Each tensor is [batch, heads, length, size]; pass a permuted view of any other layout. If k and v have fewer heads,
/// each serves a group of adjacent query heads. A query that sees no key gives zeros.
template <detail::WritableFloats Output, detail::ReadableFloats Q, detail::ReadableFloats K, detail::ReadableFloats V>
Operation<> attention(Output&& out, const Q& q, const K& k, const V& v, const AttentionOptions& options = {}) {
  return attention(out, q, k, v, options, detail::matmuls::Unchanged<float>());
}

}  // namespace tegula::kernels
