// Appends keys and values to their caches, at positions that are on the device.
#pragma once

#include <tegula/kernels/detail/exact.hpp>

namespace tegula::kernels {
namespace detail {

/// Each program owns a range of one head's cache, and writes the new rows that fall in it.
template <class Cache, class T, class I>
void append_kv_program(Out<Cache, 4> k_cache, Out<Cache, 4> v_cache, In<T, 4> k, In<T, 4> v, In<I, 1> positions,
                       Const<std::int64_t> rows) {
  const auto position = cast<std::int64_t>(positions.gather(k_cache.index(0)));
  const auto fits = (position >= 0) & (position <= k_cache.extent(2) - k.extent(2));
  assert_that(fits, "append_kv: a position is negative, or the new tokens would pass the end of the cache");
  const TileShape<4> tile{1, 1, rows, k_cache.tile_extent(3)};
  const auto start = position - k_cache.index(2) * k_cache.tile_extent(2);  // within this program's range
  const auto end = minimum(ceil_divide(start + k.extent(2), rows.value()), k_cache.tiled(tile).tiles(2));
  for (auto j : range(maximum(start, 0) / rows.value(), where(fits, end, 0))) {
    const auto append = [&](const OutTiles<Cache, 4>& cache, const InTiles<T, 4>& fresh) {
      const auto batch = k_cache.index(0), head = k_cache.index(1), token = j * rows.value() - start;
      const auto column = k_cache.index(3) * tile[3];
      auto values = result_as<Cache>("append_kv", fresh.load_at(batch, head, token, column));
      when((token < 0) | (token + rows.value() > k.extent(2)),
           [&] { values = where(fresh.valid_at(batch, head, token, column), values, cache.load(0, 0, j, 0)); });
      cache.store(values, 0, 0, j, 0);
    };
    append(k_cache.tiled(tile), k.tiled(tile, 0));
    append(v_cache.tiled(tile), v.tiled(tile, 0));
  }
}

}  // namespace detail

/// Writes k and v, [batch, heads, tokens, size], into the caches, [batch, heads, capacity, size], from row
/// `positions[batch]` on. Tokens that do not fit fail the operation.
template <detail::Writable KCache, detail::Writable VCache, detail::Readable K, detail::Readable V,
          detail::ReadableIntegers Positions>
Operation<> append_kv(KCache&& k_cache, VCache&& v_cache, const K& k, const V& v, const Positions& positions) {
  using namespace detail;
  const Arguments arguments("append_kv");
  arguments.need_rank("k_cache", k_cache.shape(), 4, 4, "[batch, heads, capacity, size]");
  arguments.need_rank("k", k.shape(), 4, 4, "[batch, heads, tokens, size]");
  const Shape cache = k_cache.shape();
  const std::int64_t tokens = k.extent(2);
  arguments.need_shape("v_cache", v_cache.shape(), cache, "as k_cache is");
  arguments.need_shape("k", k.shape(), {cache[0], cache[1], tokens, cache[3]}, "as k_cache is but for its tokens");
  arguments.need_shape("v", v.shape(), k.shape(), "as k is");
  arguments.need_shape("positions", positions.shape(), {cache[0]}, "one for each sequence");
  if (tokens > cache[2]) {
    arguments.refuse(std::to_string(tokens) + " tokens do not fit in a cache of " + std::to_string(cache[2]));
  }
  if (tokens == 0) return {};
  const std::int64_t columns = tile_covering(cache[3], 256);
  const std::int64_t rows = tokens == 1 ? 1 : 2048 / columns;
  // Short ranges spread many tokens over the programs. Long ones leave fewer programs with nothing to do.
  const std::int64_t owned_rows = std::max(2 * rows, tile_covering(cache[2] / tokens, 65536));
  const Shape piece{1, 1, owned_rows, columns};
  return kernel_for<append_kv_program<ElementOf<KCache>, ElementOf<K>, ElementOf<Positions>>>("append_kv")(
      k_cache.view().partition(piece), v_cache.view().partition(piece), k, v, positions, rows);
}

}  // namespace tegula::kernels
