// Attention over a KV cache that is kept in pages, and the writing of new tokens into it.
#pragma once

#include <numeric>
#include <tegula/kernels/attention.hpp>
#include <tegula/kernels/decode_attention.hpp>

namespace tegula::kernels {

/// A cache holds each key or value divided by its scale. They are for caches of 8-bit floats.
struct CacheScales {
  float keys = 1, values = 1;
};

/// The members that AttentionOptions has too mean the same. Paged attention is always causal.
struct PagedAttentionOptions {
  /// [sequences + 1]. Without it, each sequence has one query.
  std::optional<TensorView<const std::int32_t>> query_starts{};
  std::optional<float> scale{};
  std::int64_t window = 0;
  float soft_cap = 0;
  std::optional<TensorView<const float>> sinks{};
  CacheScales cache_scales{};
};

namespace detail::flash {

/// A sequence's queries. With no starts, it has the one whose row is its own number.
inline Span decoded_queries(const In<std::int32_t, 1>& starts, bool has_starts, const Integer& sequence,
                            const Integer& rows) {
  return has_starts ? packed_span(starts, sequence, rows) : Span{0, sequence, 1};
}

/// The last axis as a grid of `rows` rows of runs of `run` numbers, transposed.
template <class T>
Tile<T, 3> interleaved(const Tile<T, 3>& x, std::int64_t rows, std::int64_t run = 1) {
  return reshape(swapaxes(reshape(x, {x.extent(0), x.extent(1), rows, x.extent(2) / rows / run, run}), 2, 3),
                 x.shape());
}

/// Queries as `Operand`, and what each row's products must be multiplied by. For f16, a power of two brings them into
/// range.
template <class Operand, class T>
std::pair<Tile<Operand, 3>, Tile<float, 3>> fitted(const Tile<T, 3>& queries) {
  if constexpr (std::is_same_v<Operand, T>) return {queries, ones<float>({1, 1, 1})};
  const auto greatest = clip(tegula::max(abs(cast<float>(queries)), 2, keepdims), 0x1p-100f, 0x1p100f);
  const auto unit = bitcast<float>(bitcast<int>(greatest) & 0x7f800000) * 0x1p-14f;
  return {cast<Operand>(cast<float>(queries) * (1 / unit)), unit};
}

/// For the sequences that have one query. `partial` is [sequences, KV heads, splits, group, size], and `grouped` is q
/// as [tokens, KV heads, group, size]. A program with several KV heads takes blocks that lie within one page.
///
/// 8-bit floats become f16 by one instruction, so that is their `Operand`. A sum may go in any order, and so may the
/// result's columns. They take the orders in which the bytes that a tensor core wants from a thread lie side by side.
template <class T, class Cache, class Operand = std::conditional_t<sizeof(T) == 2 && sizeof(Cache) == 1, f16, T>>
void paged_split_program(Out<float, 5> partial, Out<float, 5> maxima, Out<float, 5> totals, In<T, 4> q, In<Cache, 4> k,
                         In<Cache, 4> v, In<float, 1> /*sinks*/, In<std::int32_t, 1> query_starts,
                         In<std::int32_t, 1> lengths, In<std::int32_t, 2> pages, Const<Layout> layout,
                         Const<std::int64_t> page_size, Const<bool> causal, Const<std::int64_t> window,
                         Const<float> soft_cap, Const<bool> /*has_sinks*/, Scalar<float> scale, In<T, 4> grouped,
                         Const<bool> has_starts, Const<std::int64_t> block, Const<std::int64_t> depth,
                         Const<std::int64_t> splits) {
  const std::int64_t heads = partial.tile_extent(1), rows = partial.tile_extent(3), size = partial.tile_extent(4);
  const Integer index = partial.index(0), head = partial.offset(1);
  const Sequence sequence({layout, query_starts, lengths, pages, page_size}, {causal, window}, index,
                          decoded_queries(query_starts, has_starts, index, q.extent(2)), k.extent(2));
  const bool is_reordered = sizeof(Cache) == 1 && heads > 1;
  const auto queries =
      squeeze(grouped.tiled({1, heads, rows, depth}, 0).load_at(sequence.queries.begin, head, partial.offset(3), 0), 0);
  const auto [query, unit] = fitted<Operand>(is_reordered ? interleaved(queries, 4, 2) : queries);
  const Integer end = where(sequence.queries.length == 1, ceil_divide(sequence.keys.length, block.value()), 0);
  RunningSoftmax<Operand, 3> softmax({heads, rows, size});
  for (auto j : range(sequence.first_key(0) / block.value() + partial.index(2), end, splits.value())) {
    // The rest of a page may hold NaN, which a weight of 0 would not cancel. So a last block is moved back to end with
    // the keys, and those that it repeats are masked.
    const Integer first = j * block.value(),
                  key = heads == 1 ? first : minimum(first, sequence.keys.length - block.value());
    const auto page = pages.tiled({1, 1}, 0).load_at(index, first / page_size.value());
    const Integer row = first % page_size.value() + (key - first);
    const auto block_of = [&](const In<Cache, 4>& x, std::int64_t width) {
      if (heads == 1) return expand_dims(sequence.own_keys(x, head, key, {block, width}), 0);
      return squeeze(x.tiled({1, heads, block, width}, 0).load_at(item(page), head, row, 0), 0);
    };
    const auto sees = [&](const Tile<int, 2>& keys) {
      return sequence.sees(0, zeros<int>({1, 1}), key, keys) & (keys >= cast<int>(first - key));
    };
    const auto own_keys = block_of(k, depth), own_values = block_of(v, size);
    auto products = mma(query, swapaxes(cast<Operand>(is_reordered ? interleaved(own_keys, 4, 2) : own_keys), 1, 2));
    if constexpr (!std::is_same_v<Operand, T>) products *= unit;
    const auto capped = [&] {
      const auto flat = nan_if_infinite(reshape(products, {heads * rows, block}));
      return reshape(tanh_of_product<T>(flat, scale / soft_cap.value()), products.shape()) * (soft_cap * log2e);
    };
    const auto scores = soft_cap > 0 ? capped() : products * (scale * log2e);
    auto values = cast<Operand>(is_reordered ? interleaved(own_values, 8) : own_values);
    if (heads > 1 && window > 0) values = where(sees(iota<int>({block, 1}, 0)), values, 0);
    softmax.add(where(sees(iota<int>({1, block}, 1)), scores, -INFINITY), values);
  }
  softmax.store(partial, maxima, totals,
                [&](const Tile<float, 3>& result) { return is_reordered ? interleaved(result, size / 8) : result; });
}

/// A program takes some `rows` of the groups of some KV `heads`, and both divide their axes. As in `decode_attention`,
/// it starts again in f64 if f32 fell short. A program past the last head checks its sequence.
template <class T, class Cache>
void paged_merge_program(Atomic<T, 4> out, In<T, 4> q, In<Cache, 4> k, In<Cache, 4> v, In<float, 1> sinks,
                         In<std::int32_t, 1> query_starts, In<std::int32_t, 1> lengths, In<std::int32_t, 2> pages,
                         Const<Layout> layout, Const<std::int64_t> page_size, Const<bool> causal,
                         Const<std::int64_t> window, Const<float> soft_cap, Const<bool> has_sinks, Scalar<float> scale,
                         Scalar<float> value_scale, In<float, 5> partial, In<float, 5> maxima, In<float, 5> totals,
                         Const<bool> has_starts, Const<std::int64_t> size, Const<std::int64_t> splits,
                         Const<std::int64_t> heads, Const<std::int64_t> rows) {
  const Integer index = program_id(0), group = partial.extent(3);
  const Integer first_shared = program_id(1) * heads.value(), first_row = program_id(2) * rows.value();
  const Sequence sequence({layout, query_starts, lengths, pages, page_size}, {causal, window}, index,
                          decoded_queries(query_starts, has_starts, index, q.extent(2)), k.extent(2));
  const auto only_checks = first_shared >= k.extent(1);
  when(only_checks,
       [&] { check_pages(pages, index, lengths.gather(index), 1, k.extent(0), page_size.value(), window.value()); });
  return_if(only_checks | (sequence.queries.length != 1));
  // With the splits outermost, a thread adds them up by itself.
  const auto own = [&](const In<float, 5>& x, std::int64_t columns, float padding) {
    return squeeze(x.tiled({1, splits, heads, rows, columns}, padding).load_at(index, 0, first_shared, first_row, 0),
                   0);
  };
  const auto head = (first_shared + iota({1, heads, 1, 1}, 1)) * group + first_row + iota({1, 1, rows, 1}, 2);
  const auto part_maxima = own(maxima, 1, lowest<float>), part_totals = own(totals, 1, 0);
  const auto parts = own(partial, size, 0);
  const auto sink = has_sinks ? std::optional(sinks.gather(head) * log2e) : std::nullopt;
  const auto greatest = tegula::max(part_maxima, 0, keepdims), top = sink ? maximum(greatest, *sink) : greatest;
  const auto weights = part_totals * exp2(part_maxima - top);
  const auto seen = tegula::sum(weights, 0, keepdims), total = sink ? seen + exp2(*sink - top) : seen;
  const auto has_keys = sequence.keys.length > 0;
  const auto result = tegula::sum(parts * weights, 0, keepdims) * where(has_keys, value_scale / total, 0);
  const auto store = [&](const auto& which, const auto& values) {
    out.store(indices(0, which, sequence.queries.begin, iota(size)), cast<T>(values), iota(size) < out.extent(3));
  };
  const auto has_weights = (tegula::sum(part_totals, 0, keepdims) != 0) | !has_keys;
  const auto is_trusted = tegula::max(where(has_weights, abs(result), NAN)) <= greatest_trusted<T>;
  when(
      !(scale < least_trusted_scale) & is_trusted, [&] { store(head, result); },
      [&] {
        const auto unchanged = [](const Tile<double, 2>& scores, const Tile<bool, 2>&, const Integer&) {
          return scores;
        };
        for (auto i : range(heads * rows)) {
          const Integer shared = first_shared + i / rows.value(), which = shared * group + first_row + i % rows.value();
          const RowAttention attention =
              attend_in_f64(sequence, 0, sequence.near_queries(q, which, 0, {1, size}), k, v, shared, scale, soft_cap,
                            has_sinks ? std::optional(sinks.gather(which)) : std::nullopt, 8, unchanged);
          store(which, cast<float>(attention.result() * cast<double>(value_scale)));
        }
      });
}

/// With a KV head for each of four warps, no warp waits for another, and a block is one copy.
template <class T, class Cache>
bool reads_whole_blocks(const Inputs<T, Cache>& inputs) {
  const std::int64_t heads = inputs.k.extent(1);
  return !is_compiled_cpu(inputs.k.device()) && sizeof(T) == 2 && heads % 4 == 0 && inputs.q.extent(1) <= 16 * heads &&
         inputs.sequences.page_size % 16 == 0;
}

template <class T, class Cache>
Operation<> attend_by_splits(TensorView<T> out, const Inputs<T, Cache>& inputs, bool checks) {
  const Sequences& sequences = inputs.sequences;
  const std::int64_t count = sequences.key_bounds->size(), heads = inputs.k.extent(1), group = out.extent(1) / heads;
  const std::int64_t capacity = sequences.pages->extent(1) * sequences.page_size, window = inputs.options.window;
  const bool is_by_pages = reads_whole_blocks(inputs);
  const std::int64_t together = is_by_pages ? 4 : 1, keys = window > 0 ? std::min(window, capacity) : capacity;
  DecodeSchedule schedule = decode_schedule<T>(out.device(), {count, heads / together, keys, inputs.size()});
  if (is_by_pages) schedule = {16, std::min({2 * schedule.splits, count_tiles(keys + 1, 64), max_decode_splits})};
  const auto covering = [](std::int64_t size) { return std::max<std::int64_t>(tile_covering(size, 256), 16); };
  // A matmul with one row would not use the tensor cores.
  const std::int64_t rows = std::max<std::int64_t>(tile_covering(group, 64), 2);
  const Shape each{count, heads, schedule.splits, group};
  const auto run = [=](TensorView<float> partial, TensorView<float> maxima, TensorView<float> totals) {
    const bool has_starts = inputs.sequences.query_starts.has_value();
    const Shape shape = inputs.q.shape(), strides = inputs.q.strides();
    const auto tokens = inputs.q.as_strided({shape[2], shape[1], shape[3]}, {strides[2], strides[1], strides[3]});
    const std::tuple pieces(partial.partition({1, together, 1, rows, covering(out.extent(3))}),
                            maxima.partition({1, together, 1, rows, 1}), totals.partition({1, together, 1, rows, 1}));
    const Launch split =
        inputs.call(kernel_for<paged_split_program<T, Cache>>("paged_decode"), pieces, in_groups(tokens, heads),
                    has_starts, schedule.keys_at_once, covering(inputs.q.extent(3)), schedule.splits);
    // Programs of one head would spend their time in starting, if there are many.
    const std::int64_t splits = tile_covering(schedule.splits, max_decode_splits), size = covering(inputs.size());
    const std::int64_t most =
        std::min(4096 / (splits * size), count * out.extent(1) / (2 * out.device().multiprocessors() + 1));
    const auto at_once =
        static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(std::max<std::int64_t>(most, 1))));
    const std::int64_t merged_rows = std::gcd(group, at_once), merged_heads = std::gcd(heads, at_once / merged_rows);
    const auto by_split = [](TensorView<float> parts) { return parts.permute({0, 2, 1, 3, 4}); };
    const Launch merge = inputs.call(kernel_for<paged_merge_program<T, Cache>>("paged_decode_merge"), std::tuple(out),
                                     inputs.value_scale, by_split(partial), by_split(maxima), by_split(totals),
                                     has_starts, size, splits, merged_heads, merged_rows);
    return split.then(merge.grid({count, heads / merged_heads + checks, group / merged_rows}));
  };
  return with_temporaries<float, float, float>(out.device(), with_last(each, out.extent(3)), with_last(each, 1),
                                               with_last(each, 1), run);
}

template <class T, class Cache>
void check_caches(const Arguments& arguments, const Shape& k_cache, const Shape& v_cache, const CacheScales& scales) {
  static_assert(
      Supported<T> && (std::is_same_v<T, Cache> || std::is_same_v<Cache, e4m3> || std::is_same_v<Cache, e5m2>),
      "tegula: paged attention takes f16, bf16 or float, with caches of that type, e4m3 or e5m2");
  arguments.need_rank("k_cache", k_cache, 4, 4, "[pages, KV heads, page size, size]");
  arguments.need_rank("v_cache", v_cache, 4, 4, "[pages, KV heads, page size, size]");
  arguments.need_shape("v_cache", v_cache, with_last(without_last(k_cache), v_cache[3]), "with k_cache's pages");
  if (k_cache[1] == 0 || k_cache[2] == 0)
    arguments.refuse(Arguments::describe("k_cache", k_cache) + ", but needs a head, and a token in each page");
  for (const float scale : {scales.keys, scales.values}) {
    if (sizeof(Cache) == 1 ? scale >= 0x1p-60f && scale <= 0x1p60f : scale == 1) continue;
    arguments.refuse("a cache's scale is " + std::to_string(scale) +
                     ", but must be 1, or from 2^-60 to 2^60 for a cache of 8-bit floats");
  }
}

/// Each program takes a tile of [tokens, heads, size].
template <class T, class Cache, class I>
void append_paged_program(Atomic<Cache, 4> k_cache, Atomic<Cache, 4> v_cache, In<T, 3> k, In<T, 3> v, In<I, 1> slots,
                          Scalar<float> key_scale, Scalar<float> value_scale, Const<std::int64_t> tokens,
                          Const<std::int64_t> heads, Const<std::int64_t> size, Const<std::int64_t> page_size) {
  const auto slot = reshape(cast<std::int64_t>(slots.tiled({tokens}, -1).load(program_id(0))), {tokens, 1, 1});
  const auto is_in_cache = slot < k_cache.extent(0) * page_size.value();
  assert_that((slot >= -1) & is_in_cache, "append_paged_kv: a slot is below -1, or past the cache's last");
  const auto head = program_id(1) * heads.value() + iota({1, heads, 1}, 1), column = iota({1, 1, size}, 2);
  const auto append = [&](const Atomic<Cache, 4>& cache, const In<T, 3>& fresh, const Scalar<float>& scale) {
    const auto is_kept = (slot >= 0) & is_in_cache & (head < cache.extent(1)) & (column < cache.extent(3));
    const auto given =
        fresh.tiled({tokens, heads, size}, 0).load_at(program_id(0) * tokens.value(), program_id(1) * heads.value(), 0);
    const auto index = indices(slot / page_size.value(), head, slot % page_size.value(), column);
    if constexpr (sizeof(Cache) > 1) {
      cache.store(index, given, is_kept);
    } else {
      // Up to this, a number is rounded to the type's greatest, and not clipped to it.
      constexpr float greatest = std::is_same_v<Cache, e4m3> ? 464 : 61440;
      const auto scaled = cast<float>(given) / scale;
      assert_that(!((abs(scaled) > greatest) & is_kept),
                  "append_paged_kv: a key or value is too large for the cache's type; raise the cache's scale");
      cache.store(index, cast<Cache>(scaled), is_kept);
    }
  };
  append(k_cache, k, key_scale);
  append(v_cache, v, value_scale);
}

}  // namespace detail::flash

/// Causal attention of each sequence's newest tokens, whose keys and values are already in the caches. `out` and `q`
/// are [tokens, heads, size], and the caches [pages, KV heads, page size, size]. Row i of `page_table` lists the pages
/// of sequence i, which has `lengths[i]` keys. A length or page that is out of range fails the operation.
template <detail::WritableFloats Output, detail::ReadableFloats Q, detail::ReadableFloats K, detail::ReadableFloats V>
Operation<> paged_attention(Output&& out, const Q& q, const K& k_cache, const V& v_cache,
                            const TensorView<const std::int32_t>& page_table,
                            const TensorView<const std::int32_t>& lengths, const PagedAttentionOptions& options = {}) {
  using namespace detail;
  using namespace detail::flash;
  using T = ElementOf<Q>;
  using Cache = ElementOf<K>;
  const Arguments arguments("paged_attention");
  check_caches<T, Cache>(arguments, k_cache.shape(), v_cache.shape(), options.cache_scales);
  arguments.need_rank("q", q.shape(), 3, 3, "[tokens, heads, size]");
  arguments.need_shape("q", q.shape(), {q.extent(0), q.extent(1), k_cache.extent(3)}, "with k_cache's size");
  arguments.need_shape("out", out.shape(), {q.extent(0), q.extent(1), v_cache.extent(3)},
                       "as q is, with v_cache's size");
  if (q.extent(1) % k_cache.extent(1) != 0) arguments.refuse("q's heads must be a multiple of the caches'");
  if (std::min(q.extent(2), out.extent(2)) < 1 || std::max(q.extent(2), out.extent(2)) > 256)
    arguments.refuse("head sizes must be from 1 to 256");
  const AttentionOptions shared{.causal = true,
                                .scale = options.scale,
                                .window = options.window,
                                .soft_cap = options.soft_cap,
                                .sinks = options.sinks,
                                .query_starts = options.query_starts};
  check_options(arguments, shared, q.extent(1));
  const std::int64_t count = options.query_starts ? options.query_starts->size() - 1 : q.extent(0);
  arguments.need_shape("lengths", lengths.shape(), {count}, "one for each sequence");
  arguments.need_rank("page_table", page_table.shape(), 2, 2, "[sequences, pages of a sequence]");
  arguments.need_shape("page_table", page_table.shape(), {count, page_table.extent(1)}, "a row for each sequence");
  if (count == 0 || q.extent(1) == 0) return {};

  const Inputs<T, Cache> inputs{heads_first(q.view(), Layout::paged),
                                k_cache.view(),
                                v_cache.view(),
                                {Layout::paged, options.query_starts, lengths, page_table, k_cache.extent(2)},
                                shared,
                                options.cache_scales.keys,
                                options.cache_scales.values};
  const TensorView<T> result = heads_first(out.view(), Layout::paged);
  // Whole blocks are loaded with padding, so nothing fails before the merge, which can then check. That saves a launch.
  if (!options.query_starts && reads_whole_blocks(inputs)) return attend_by_splits(result, inputs, true);
  return inputs.checked([result](const Inputs<T, Cache>& sound) {
    Operation<> decode = attend_by_splits(result, sound, false);
    if (!sound.sequences.query_starts) return decode;
    return decode.then(with_temporary<float>(result.device(), without_last(result.shape()), [=](TensorView<float> lse) {
      return attend_by_tiles<NoFunction>(TypeList<>(), result, lse, sound);
    }));
  });
}

/// Writes token i of k and v, [tokens, KV heads, size], to row `slots[i] % page size` of page `slots[i] / page size`. A
/// slot of -1 is skipped. Any other outside the cache fails the operation, and so does a number too large for it.
template <detail::WritableFloats KCache, detail::WritableFloats VCache, detail::ReadableFloats K,
          detail::ReadableFloats V, detail::ReadableIntegers Slots>
Operation<> append_paged_kv(KCache&& k_cache, VCache&& v_cache, const K& k, const V& v, const Slots& slots,
                            const CacheScales& scales = {}) {
  using namespace detail;
  using T = ElementOf<K>;
  using Cache = ElementOf<KCache>;
  static_assert(std::is_signed_v<ElementOf<Slots>>, "tegula: slots must be signed integers");
  const Arguments arguments("append_paged_kv");
  flash::check_caches<T, Cache>(arguments, k_cache.shape(), v_cache.shape(), scales);
  arguments.need_rank("slots", slots.shape(), 1, 1, "[tokens]");
  const std::int64_t tokens = slots.size(), heads = k_cache.extent(1);
  arguments.need_shape("k", k.shape(), {tokens, heads, k_cache.extent(3)}, "a row of k_cache for each slot");
  arguments.need_shape("v", v.shape(), {tokens, heads, v_cache.extent(3)}, "a row of v_cache for each slot");
  const std::int64_t widest = std::max(k.extent(2), v.extent(2));
  if (widest > 1024) arguments.refuse("a head's size is " + std::to_string(widest) + ", but the limit is 1024");
  const std::int64_t size = tile_covering(widest, 1024), some_heads = tile_covering(heads, 1024 / size);
  const std::int64_t some_tokens = 2048 / (size * some_heads);
  return kernel_for<flash::append_paged_program<T, Cache, ElementOf<Slots>>>("append_paged_kv")(
             k_cache.view(), v_cache.view(), k, v, slots, scales.keys, scales.values, some_tokens, some_heads, size,
             k_cache.extent(2))
      .grid({count_tiles(tokens, some_tokens), count_tiles(heads, some_heads)});
}

}  // namespace tegula::kernels
