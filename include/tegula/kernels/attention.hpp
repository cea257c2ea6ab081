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
  /// Unless it is 0, a query sees only the keys that are less than this far from its own position.
  std::int64_t window = 0;
  /// Unless it is 0, each scaled score `s` becomes `soft_cap * tanh(s / soft_cap)`.
  float soft_cap = 0;
  /// [heads]. One more score for each of a head's queries, whose value is zeros.
  std::optional<TensorView<const float>> sinks{};
  /// [sequences + 1]. With these, each tensor is [tokens, heads, size], and sequence i has the tokens from start i up
  /// to the next. The keys' starts default to the queries'.
  std::optional<TensorView<const std::int32_t>> query_starts{}, key_starts{};
  /// An output with q's shape, less its last axis: the logarithm of each query's softmax denominator.
  std::optional<TensorView<float>> log_sum_exp{};
  /// In the backward pass, sums dq with atomics, which saves two of seven matmuls. Its bits then vary between runs.
  bool atomic_dq = false;
  /// [heads]. An output of the backward pass.
  std::optional<TensorView<float>> sinks_gradient{};
};

namespace detail::flash {

using matmuls::Card;
using matmuls::TypeList;

template <class T>
concept Supported = std::is_same_v<T, f16> || std::is_same_v<T, bf16> || std::is_same_v<T, float>;

inline void check_options(const Arguments& arguments, const AttentionOptions& options, std::int64_t heads) {
  if (options.scale && !(*options.scale > 0 && std::isfinite(*options.scale)))
    arguments.refuse("the scale must be positive and finite, but is " + std::to_string(*options.scale));
  if (options.tile_queries < 0 || options.tile_keys < 0)
    arguments.refuse("a tile's extents cannot be negative; leave them 0 to have them chosen");
  if (options.window < 0 || options.window > std::int64_t{1} << 56)
    arguments.refuse("the window is " + std::to_string(options.window) + ", but must be from 1 to 2^56, or 0 for none");
  if (!(options.soft_cap == 0 || (options.soft_cap >= 0x1p-10f && options.soft_cap <= 0x1p10f)))
    arguments.refuse("soft_cap is " + std::to_string(options.soft_cap) +
                     ", but must be from 2^-10 to 1024, or 0 for none");
  if (options.sinks) arguments.need_shape("sinks", options.sinks->shape(), {heads}, "one for each of q's heads");
  if (options.query_starts && (options.query_starts->rank() != 1 || options.query_starts->size() == 0)) {
    arguments.refuse(Arguments::describe("query_starts", options.query_starts->shape()) +
                     ", but must be [sequences + 1]");
  }
  if (options.key_starts && !options.query_starts) arguments.refuse("key_starts needs query_starts");
  if (options.key_starts)
    arguments.need_shape("key_starts", options.key_starts->shape(), options.query_starts->shape(),
                         "as query_starts is");
}

inline void check_shapes(const Arguments& arguments, const Shape& out, const Shape& q, const Shape& k, const Shape& v,
                         const AttentionOptions& options) {
  const auto require = [&](bool holds, const char* rule) {
    if (holds) return;
    arguments.refuse(std::string(rule) + ", but out is " + to_string(out) + ", q " + to_string(q) + ", k " +
                     to_string(k) + " and v " + to_string(v));
  };
  const int rank = options.query_starts ? 3 : 4;
  require(out.rank() == rank && q.rank() == rank && k.rank() == rank && v.rank() == rank,
          rank == 3 ? "with query_starts, each tensor must be [tokens, heads, size]"
                    : "each tensor must be [batch, heads, length, size]");
  require((rank == 3 || k[0] == q[0]) && k[-1] == q[-1], "q and k must have one batch and one head size");
  require(without_last(v) == without_last(k), "k and v may differ only in their head size");
  require(k[1] > 0 && q[1] % k[1] == 0, "q's heads must be a multiple of k's");
  require(out == with_last(without_last(q), v[-1]), "out must have q's extents, with v's head size");
  require(std::min(q[-1], v[-1]) >= 1 && std::max(q[-1], v[-1]) <= 256, "head sizes must be from 1 to 256");
  require(rank == 4 || options.key_starts || k[0] == q[0], "without key_starts, q and k must have the same tokens");
  check_options(arguments, options, q[1]);
}

inline Sequences sequences_of(const AttentionOptions& options) {
  if (!options.query_starts) return {};
  return {Layout::packed, options.query_starts, options.key_starts ? options.key_starts : options.query_starts};
}

/// [tokens, heads, ...] as the programs see it: [1, heads, tokens, ...]. A dense tensor stays as it is.
template <class T>
TensorView<T> heads_first(TensorView<T> tensor, Layout layout) {
  if (layout == Layout::dense) return tensor;
  return as_batch_of_one(tensor.permute(tensor.rank() == 3 ? Shape{1, 0, 2} : Shape{1, 0}));
}

/// The tile's extent along a head.
inline std::int64_t padded(std::int64_t size) { return size <= 32 ? 32 : count_tiles(size, 64) * 64; }

/// The most queries and keys whose scores, weights and accumulator fit in registers. Small heads spend as long on the
/// exponentials as on the MMAs. A third warpgroup then pays, unless its taller tiles waste too much at the edge or the
/// diagonal.
inline std::array<int, 2> attention_tile(const Card& card, std::int64_t queries, std::int64_t size, bool causal,
                                         bool is_plain) {
  // On a CPU the tiles stay in L2 instead. Each block of keys and values is packed once for all the tile's queries.
  if (card.is_cpu)
    return {queries <= 8 ? static_cast<int>(std::max<std::int64_t>(queries, 1)) : queries < 256 ? 32 : 128, 128};
  if (!card.has_wgmma) return {size > 128 || queries <= 64 ? 64 : 128, size > 128 ? 32 : 64};
  // Through Tile IR, two small blocks on a multiprocessor are faster than one large one.
  if (card.is_tile_ir) return {64, 128};
  if (size <= 64 && is_plain && queries >= (causal ? 4096 : 1024)) return {192, 128};
  return {queries <= 64 ? 64 : 128, size > 128 ? 64 : 128};
}

/// A call's inputs, as the programs see them.
template <class T, class Cache = T>
struct Inputs {
  TensorView<const T> q;
  TensorView<const Cache> k, v;
  Sequences sequences;
  AttentionOptions options;
  float key_scale = 1, value_scale = 1;

  float scale() const { return options.scale.value_or(1 / std::sqrt(static_cast<float>(q.extent(3)))) * key_scale; }
  std::int64_t size() const { return std::max(q.extent(3), v.extent(3)); }

  /// Calls `kernel` with the outputs, what all of attention's programs take after them, and the rest.
  template <class AnyKernel, class... Outputs, class... Rest>
  Launch call(const AnyKernel& kernel, std::tuple<Outputs...> outputs, const Rest&... rest) const {
    const auto with_outputs = [&](Outputs&... each) {
      return kernel(each..., q, k, v, or_absent(options.sinks, q, 1), or_absent(sequences.query_starts, q, 1),
                    or_absent(sequences.key_bounds, q, 1), or_absent(sequences.pages, q, 2), sequences.layout,
                    sequences.page_size, options.causal, options.window, options.soft_cap, options.sinks.has_value(),
                    scale(), rest...);
    };
    return std::apply(with_outputs, outputs);
  }

  /// The operation that `use` makes from these inputs, once their sequences are checked.
  template <class Use>
  Operation<> checked(Use use) const {
    return sequences.checked(q.extent(2), k.shape(), options.window,
                             [use, *this](const Sequences& sound) -> Operation<> {
                               Inputs copied = *this;
                               copied.sequences = sound;
                               return use(copied);
                             });
  }
};

/// The first of attention's two launches. `lse` is [batch, heads, queries].
template <class Score, class T, class Cache, class... Extras, class... Values>
[[gnu::noinline]]  // or g++ 12 warns that an empty optional is read
Launch
attention_launch(TypeList<Extras...>, TensorView<T> out, TensorView<float> lse, const Inputs<T, Cache>& inputs,
                 const Values&... values) {
  const AttentionOptions& options = inputs.options;
  const Sequences& sequences = inputs.sequences;
  const bool is_dense = sequences.layout == Layout::dense;
  Card card = matmuls::card_of(out.device(), options.launch);
  const std::int64_t size = sizeof(T) == 2 ? inputs.size() : 256;
  card.has_wgmma = card.has_wgmma && sizeof(T) == 2 && (size <= 128 || !card.is_tile_ir);
  const bool is_plain = std::is_same_v<Score, NoFunction> && is_dense && options.window == 0 && options.soft_cap == 0;
  std::array tile = attention_tile(card, out.extent(2), size, options.causal, is_plain);
  // A short window leaves most of a large tile masked.
  if (options.window > 0 && options.window <= 256 && !card.is_cpu)
    tile = {std::min(tile[0], 64), std::min(tile[1], 64)};
  // Keys and values that must be converted pass through registers.
  if (!std::is_same_v<T, Cache> && !card.is_cpu) tile[1] = std::min(tile[1], size > 128 ? 32 : 64);
  if (options.tile_queries > 0) tile[0] = options.tile_queries;
  if (options.tile_keys > 0) tile[1] = options.tile_keys;
  LaunchOptions usual;
  if (is_dense) usual.schedule = options.causal ? Schedule::folded : Schedule::row_major;
  if (card.is_tile_ir && card.has_wgmma) usual.persistent = false, usual.tileir.occupancy = 2;
  const bool has_mask = !is_dense || options.causal || options.window > 0 || inputs.k.extent(2) % tile[1] != 0;
  // g++ 12 does not instantiate a program that only a generic lambda names.
  const auto& kernel = kernel_for<attend<T, Cache, Score, Extras...>>("attention");
  const auto make = [&](auto is_ragged) {
    const std::tuple pieces(sequences.cut(out, {1, 1, tile[0], padded(out.extent(3))}, is_ragged),
                            sequences.cut(lse, {1, 1, tile[0]}, is_ragged));
    return inputs.call(kernel, pieces, inputs.value_scale, tile[1], padded(inputs.q.extent(3)), has_mask, values...);
  };
  return sequences.launch(make).with(options.launch.value_or(usual));
}

template <class Score, class T, class Cache, class... Extras, class... Values>
Operation<> attend_by_tiles(TypeList<Extras...> extras, TensorView<T> out, TensorView<float> lse,
                            const Inputs<T, Cache>& inputs, const Values&... values) {
  // Tall pieces make few programs, which all fit on a GPU at once.
  const std::int64_t size = tile_covering(std::max<std::int64_t>(inputs.size(), 64), 256);
  const auto& kernel = kernel_for<attend_again<T, Cache, Score, Extras...>>("attention_again");
  const auto again = [&](auto is_ragged) {
    const std::tuple pieces(inputs.sequences.cut(out, {1, 1, 512, size}, is_ragged),
                            inputs.sequences.cut(lse, {1, 1, 512}, is_ragged));
    return inputs.call(kernel, pieces, inputs.value_scale, values...);
  };
  return attention_launch<Score>(extras, out, lse, inputs, values...).then(inputs.sequences.launch(again));
}

template <class T>
Inputs<T> inputs_of(const TensorView<const T>& q, const TensorView<const T>& k, const TensorView<const T>& v,
                    const AttentionOptions& options) {
  static_assert(Supported<T>, "tegula: attention takes f16, bf16 or float");
  const Sequences sequences = sequences_of(options);
  const Layout layout = sequences.layout;
  return {heads_first(q, layout), heads_first(k, layout), heads_first(v, layout), sequences, options};
}

template <class T, class Score, class... Extras, class... Values>
Operation<> attention_of(TypeList<Extras...> extras, TensorView<T> out, TensorView<const T> q, TensorView<const T> k,
                         TensorView<const T> v, const AttentionOptions& options, const Values&... values) {
  const Arguments arguments("attention");
  check_shapes(arguments, out.shape(), q.shape(), k.shape(), v.shape(), options);
  const Inputs<T> inputs = inputs_of(q, k, v, options);
  const TensorView<T> result = heads_first(out, inputs.sequences.layout);
  const auto run = [=](TensorView<float> lse) {
    return inputs.checked(
        [=](const Inputs<T>& sound) { return attend_by_tiles<Score>(extras, result, lse, sound, values...); });
  };
  if (!options.log_sum_exp) return with_temporary<float>(out.device(), without_last(result.shape()), run);
  arguments.need_shape("log_sum_exp", options.log_sum_exp->shape(), without_last(q.shape()), "one for each query");
  return run(heads_first(*options.log_sum_exp, inputs.sequences.layout));
}

}  // namespace detail::flash

/// Attention with `score(Tile<float, 2> scores, ScorePlace place, extras...)` applied to each tile of scaled scores.
/// The function masks a score by returning -INFINITY. `arguments` are for its extra parameters, which are of the kinds
/// that a kernel takes.
template <detail::WritableFloats Output, detail::ReadableFloats Q, detail::ReadableFloats K, detail::ReadableFloats V,
          class Score, class... Arguments>
Operation<> attention(Output&& out, const Q& q, const K& k, const V& v, const AttentionOptions& options,
                      Score /*score*/, const Arguments&... arguments) {
  using namespace detail::matmuls;
  return detail::flash::attention_of<typename Q::value_type, Score>(
      typename ExtrasOf<Score>::type(), out.view(), q.view(), k.view(), v.view(), options, kept(arguments)...);
}

/// Each tensor is [batch, heads, length, size]; pass a permuted view of any other layout. If k and v have fewer heads,
/// each serves a group of adjacent query heads. A query that sees no key gives zeros.
template <detail::WritableFloats Output, detail::ReadableFloats Q, detail::ReadableFloats K, detail::ReadableFloats V>
Operation<> attention(Output&& out, const Q& q, const K& k, const V& v, const AttentionOptions& options = {}) {
  return attention(out, q, k, v, options, detail::flash::NoFunction());
}

}  // namespace tegula::kernels
