// Attention of one new token over a KV cache. Programs split each head's keys, and a second launch merges their
// results.
#pragma once

#include <cmath>
#include <numbers>
#include <optional>
#include <tegula/kernels/detail/online_softmax.hpp>

namespace tegula::kernels {
namespace detail {

/// `partial` is [batch, KV heads, splits, group, size]. The query heads of a group are the rows of one MMA, so their
/// keys and values are read once.
template <class T, class I>
void decode_split_program(Out<float, 5> partial, Out<float, 5> maxima, Out<float, 5> totals, In<T, 4> q, In<T, 4> k,
                          In<T, 4> v, In<I, 1> positions, Scalar<float> scale, Const<std::int64_t> keys_at_once,
                          Const<std::int64_t> splits) {
  const std::int64_t rows = partial.tile_extent(3), size = partial.tile_extent(4), block = keys_at_once;
  const auto batch = partial.index(0), head = partial.index(1), split = partial.index(2);
  const auto position = as_index(positions.gather(batch));
  assert_that((position >= -1) & (position < k.extent(2)), "decode_attention: a position is outside the cache");
  const auto length = minimum(maximum(position + 1, 0), k.extent(2));
  const auto full_blocks = length / block;

  const auto keys = k.tiled({1, 1, block, size}, 0);
  const auto values = v.tiled({1, 1, block, size}, 0);
  const auto query = reshape(q.tiled({1, 1, rows, size}, 0).load(batch, head, partial.index(3), 0), {rows, size});
  flash::RunningSoftmax<T, 2> softmax({rows, size});
  const auto scores_of = [&](const Tile<T, 4>& key) {
    return mma(query, tegula::transpose(reshape(key, {block, size}))) * scale;
  };
  // The splits take blocks round-robin, so that together they read memory in order.
  for (auto j : range(split, full_blocks, splits.value())) {
    const auto scores = scores_of(keys.load(batch, head, j, 0));
    softmax.add(scores, reshape(values.load(batch, head, j, 0), {block, size}));
  }
  // Rows past the position may hold NaN, which a weight of 0 would not cancel. So a partial last block is moved back to
  // end at the position, and the keys that it repeats are masked.
  when((length % block > 0) & (split == full_blocks % splits.value()), [&] {
    const auto is_new = iota<int>(block) >= cast<int>(block - length % block);
    const auto scores = scores_of(keys.load_at(batch, head, length - block, 0));
    softmax.add(where(is_new, scores, lowest<float>),
                reshape(values.load_at(batch, head, length - block, 0), {block, size}));
  });
  softmax.store(partial, maxima, totals);
}

/// A head is computed again from the caches, in f64, if its scores or accumulator overflowed or all its scores were
/// -inf.
template <class Y, class T, class I>
void decode_merge_program(Out<Y, 4> y, In<float, 5> partial, In<float, 5> maxima, In<float, 5> totals, In<T, 4> q,
                          In<T, 4> k, In<T, 4> v, In<I, 1> positions, Scalar<double> scale, Const<std::int64_t> splits,
                          Const<std::int64_t> size) {
  const std::int64_t columns = y.tile_extent(3);
  const auto batch = y.index(0), head = y.index(1);
  const auto own = [&](const InTiles<float, 5>& tiles, const Scalar<std::int64_t>& column) {
    return tiles.load(batch, head, 0, y.index(2), column);
  };
  const auto part_maxima = own(maxima.tiled({1, 1, splits, 1, 1}, lowest<float>), 0);
  const auto part_totals = own(totals.tiled({1, 1, splits, 1, 1}, 0), 0);
  const auto parts = own(partial.tiled({1, 1, splits, 1, columns}, 0), y.index(3));
  const auto weights = part_totals * exp2(part_maxima - tegula::max(part_maxima));
  const auto result = tegula::sum(parts * weights, 2) * (1 / tegula::sum(weights));
  y.store(cast<Y>(result));

  const auto is_scale_tiny = (scale != 0) & (abs(scale) < least_trusted_scale);
  when(is_scale_tiny | !all(abs(result) <= greatest_trusted<Y>), [&] {
    // No larger than the tile of parts, or the kernel would get more threads.
    const std::int64_t block = std::max<std::int64_t>(splits * columns, 256) / size;
    const auto length = minimum(as_index(positions.gather(batch)), k.extent(2) - 1) + 1;
    const auto query = reshape(q.tiled({1, 1, 1, size}, 0).load_at(batch, head, y.index(2), 0), {1, size});
    RowAttention attention(columns);
    for (auto j : range(ceil_divide(length, block))) {
      const auto keys = k.tiled({1, 1, block, size}, 0).load_at(batch, head, j * block, 0);
      const auto values = v.tiled({1, 1, block, columns}, 0).load_at(batch, head, j * block, y.offset(3));
      const auto scores = dot_products(query, reshape(keys, {block, size})) * scale;
      attention.add(where(j * block + iota({block, 1}, 0) < length, scores, lowest<double>),
                    reshape(values, {block, columns}));
    }
    y.store(cast<Y>(attention.result()));
  });
}

inline constexpr std::int64_t max_decode_splits = 64;

struct DecodeSchedule {
  std::int64_t keys_at_once;
  std::int64_t splits;
};

template <class T>
DecodeSchedule decode_schedule(Device device, const Shape& cache) {
  const std::int64_t heads = cache[0] * cache[1];
  if (is_compiled_cpu(device)) {
    // An unsplit head reads memory sequentially.
    const std::int64_t splits = std::min(count_tiles(3 * device.multiprocessors(), heads), count_tiles(cache[2], 256));
    return {64, std::clamp<std::int64_t>(splits, 1, max_decode_splits)};
  }
  const bool is_one_wave = heads <= 32;
  const std::int64_t keys_at_once = sizeof(T) > 2 || (is_one_wave && cache[3] > 128) ? 32 : 64;
  // One program for each multiprocessor of a large GPU; or, with many heads, enough to even out unequal lengths.
  const std::int64_t wanted = is_one_wave ? (is_vulkan(device) ? 256 : 128) / heads : count_tiles(512, heads);
  const std::int64_t splits = std::min(wanted, count_tiles(cache[2], keys_at_once));
  return {keys_at_once, std::clamp<std::int64_t>(splits, 1, max_decode_splits)};
}

/// [batch, heads, size] as [batch, groups, heads of a group, size].
template <class T>
TensorView<T> in_groups(TensorView<T> heads, std::int64_t groups) {
  const std::int64_t group = heads.extent(1) / groups;
  const Shape strides = heads.strides();
  return heads.as_strided({heads.extent(0), groups, group, heads.extent(2)},
                          {strides[0], strides[1] * group, strides[1], strides[2]});
}

template <class Y, class T, class I>
Operation<> decode_groups(TensorView<Y> y, TensorView<const T> q, TensorView<const T> k, TensorView<const T> v,
                          TensorView<const I> positions, double scale, DecodeSchedule schedule) {
  const std::int64_t size = std::max<std::int64_t>(tile_covering(q.extent(3), 256), 16);
  // A matmul with one row would not use the tensor cores.
  const std::int64_t rows = std::max<std::int64_t>(tile_covering(q.extent(2), 64), 2);
  const Shape heads{q.extent(0), q.extent(1), schedule.splits, q.extent(2)};
  // About one warp's work for each program of the merge, which then needs no barrier.
  const std::int64_t merged = tile_covering(schedule.splits, max_decode_splits);
  const Partition<Y> pieces = y.partition({1, 1, 1, std::clamp<std::int64_t>(256 / merged, 16, size)});
  return with_temporary<float>(q.device(), with_last(heads, q.extent(3)), [=](TensorView<float> partial) {
    return with_temporary<float>(q.device(), with_last(heads, 1), [=](TensorView<float> maxima) {
      return with_temporary<float>(q.device(), with_last(heads, 1), [=](TensorView<float> totals) {
        const Launch attend = kernel_for<decode_split_program<T, I>>("decode_attention")(
            TensorView<float>(partial).partition({1, 1, 1, rows, size}),
            TensorView<float>(maxima).partition({1, 1, 1, rows, 1}), totals.partition({1, 1, 1, rows, 1}), q, k, v,
            positions, static_cast<float>(scale * std::numbers::log2e), schedule.keys_at_once, schedule.splits);
        return attend.then(kernel_for<decode_merge_program<Y, T, I>>("decode_attention_merge")(
            pieces, partial, maxima, totals, q, k, v, positions, scale, merged, size));
      });
    });
  });
}

}  // namespace detail

/// y = softmax(q @ k^T * scale) @ v, over rows 0 to `positions[batch]` of the caches, that one included. y and q are
/// [batch, heads, size], and the caches [batch, KV heads, capacity, size]; neighbouring heads share a KV head. The
/// scale is 1 / sqrt(size) unless given. A position of -1 gives zeros, and any other outside the cache fails the
/// operation.
template <detail::WritableFloats Y, detail::ReadableFloats Q, detail::ReadableFloats K, detail::ReadableFloats V,
          detail::ReadableIntegers Positions>
Operation<> decode_attention(Y&& y, const Q& q, const K& k_cache, const V& v_cache, const Positions& positions,
                             std::optional<double> scale = {}) {
  using namespace detail;
  using T = ElementOf<Q>;
  static_assert(std::is_same_v<T, ElementOf<K>> && std::is_same_v<T, ElementOf<V>> &&
                    (sizeof(T) == 2 || std::is_same_v<T, float>),
                "tegula: decode_attention needs q and both caches to be all f16, all bf16 or all f32");
  const Arguments arguments("decode_attention");
  arguments.need_rank("q", q.shape(), 3, 3, "[batch, heads, size]");
  arguments.need_rank("k_cache", k_cache.shape(), 4, 4, "[batch, KV heads, capacity, size]");
  const Shape cache = k_cache.shape();
  arguments.need_shape("k_cache", cache, {q.extent(0), cache[1], cache[2], q.extent(2)}, "with q's batch and size");
  arguments.need_shape("v_cache", v_cache.shape(), cache, "as k_cache is");
  arguments.need_shape("y", y.shape(), q.shape(), "as q is");
  arguments.need_shape("positions", positions.shape(), {q.extent(0)}, "one for each sequence");
  if (scale && !(std::fabs(*scale) <= std::numeric_limits<float>::max()))
    arguments.refuse("the scale is " + std::to_string(*scale) + ", but must be finite in f32");
  if (q.size() == 0) return {};
  if (cache[1] == 0 || q.extent(1) % cache[1] != 0) {
    arguments.refuse(std::to_string(q.extent(1)) + " heads are not a multiple of " + std::to_string(cache[1]) +
                     " KV heads");
  }
  if (cache[3] > 256) arguments.refuse("a head's size is " + std::to_string(cache[3]) + ", but the limit is 256");
  return decode_groups(in_groups(y.view(), cache[1]), in_groups(q.view(), cache[1]), k_cache.view(), v_cache.view(),
                       positions.view(), scale.value_or(1 / std::sqrt(static_cast<double>(cache[3]))),
                       decode_schedule<T>(q.device(), cache));
}

}  // namespace tegula::kernels
