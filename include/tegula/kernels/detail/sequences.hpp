// Where attention finds each sequence's queries and keys, and which keys a query sees.
#pragma once

#include <tegula/kernels/detail/matmul_common.hpp>
#include <tegula/kernels/detail/tiling.hpp>

namespace tegula::kernels::detail::flash {

using matmuls::as_matrix;
using matmuls::Integer;

/// Programs see every tensor as [batch, heads, rows, size].
enum class Layout : std::uint8_t {
  dense,   // a sequence is one entry of the batch
  packed,  // the batch has one entry, in which the sequences lie end to end
  paged,   // likewise for the queries, while the keys' batch is their pages
};

/// Query i of a sequence stands at key `i + keys - queries`.
struct Visibility {
  bool causal;
  std::int64_t window;  // or 0

  bool is_bounded_ahead() const { return causal || window > 0; }
  std::int64_t ahead() const { return causal ? 0 : window - 1; }
};

/// The parameters that describe the sequences. Those that a layout lacks are empty.
struct Directory {
  Layout layout;
  In<std::int32_t, 1> query_starts;
  In<std::int32_t, 1> key_bounds;  // packed: the starts; paged: the lengths
  In<std::int32_t, 2> pages;
  std::int64_t page_size;
};

/// One sequence's queries or keys.
struct Span {
  Integer batch, begin, length;
};

/// Bad starts are reported by `check_sequences`. Here they must only not make a loop endless.
inline Span packed_span(const In<std::int32_t, 1>& starts, const Integer& sequence, const Integer& rows) {
  const Integer begin = clip(Integer(starts.gather(sequence)), 0, rows);
  return {0, begin, clip(Integer(starts.gather(sequence + 1)), begin, rows) - begin};
}

class Sequence {
 public:
  /// `query_rows` and `key_rows` are the extents of the tensors' third axes.
  Sequence(const Directory& directory, const Visibility& visibility, const Integer& sequence, const Integer& query_rows,
           const Integer& key_rows)
      : Sequence(directory, visibility, sequence,
                 directory.layout == Layout::dense ? Span{sequence, 0, query_rows}
                                                   : packed_span(directory.query_starts, sequence, query_rows),
                 key_rows) {}

  Sequence(const Directory& directory, const Visibility& visibility, const Integer& sequence, const Span& its_queries,
           const Integer& key_rows)
      : index(sequence),
        queries(its_queries),
        keys(directory.layout == Layout::dense    ? Span{sequence, 0, key_rows}
             : directory.layout == Layout::packed ? packed_span(directory.key_bounds, sequence, key_rows)
                                                  : Span{0, 0, paged_length(directory, sequence)}),
        directory_(directory),
        visibility_(visibility),
        shift_(keys.length - queries.length) {}

  Integer index;
  Span queries, keys;

  /// The first key that a query sees.
  Integer first_key(const Integer& query) const {
    return visibility_.window > 0 ? maximum(query + shift_ - (visibility_.window - 1), 0) : Integer(0);
  }
  /// One past the last, which may be negative.
  Integer end_of_keys(const Integer& query) const {
    return visibility_.is_bounded_ahead() ? minimum(query + shift_ + (visibility_.ahead() + 1), keys.length)
                                          : keys.length;
  }
  /// The same for the queries that see a key.
  Integer first_query(const Integer& key) const {
    return visibility_.is_bounded_ahead() ? maximum(key - shift_ - visibility_.ahead(), 0) : Integer(0);
  }
  Integer end_of_queries(const Integer& key) const {
    return visibility_.window > 0 ? minimum(key - shift_ + visibility_.window, queries.length) : queries.length;
  }

  /// Whether query `query + i` sees key `key + j`, where `i` and `j` are iotas. Past the last query it means nothing.
  Tile<bool, 2> sees(const Integer& query, const Tile<int, 2>& i, const Integer& key, const Tile<int, 2>& j) const {
    const Integer diagonal = query + shift_ - key;
    auto is_seen = visibility_.causal ? j <= narrowed(diagonal) + i : j < narrowed(keys.length - key);
    if (visibility_.window == 0) return is_seen;
    if (!visibility_.causal) is_seen = is_seen & (j < narrowed(diagonal + visibility_.window) + i);
    return is_seen & (j > narrowed(diagonal - visibility_.window) + i);
  }

  /// A distance in 32 bits, which compares with any position in a tile as the exact one does.
  static Scalar<int> narrowed(const Integer& distance) { return cast<int>(clip(distance, -(1 << 24), 1 << 24)); }

  /// A tile of one head's queries, or of anything laid out as they are. Rows past the last are zeros.
  template <class T>
  Tile<T, 2> own_queries(const In<T, 4>& x, const Integer& head, const Integer& first, const TileShape<2>& tile) const {
    return directory_.layout == Layout::dense ? near_queries(x, head, first, tile)
                                              : masked(x, queries, head, first, tile);
  }
  /// Likewise for keys or values. In pages, those that no query sees are zeros too.
  template <class T>
  Tile<T, 2> own_keys(const In<T, 4>& x, const Integer& head, const Integer& first, const TileShape<2>& tile) const {
    if (directory_.layout == Layout::dense) return unmasked(x, keys, head, first, tile);
    if (directory_.layout == Layout::packed) return masked(x, keys, head, first, tile);
    const auto key = first + iota({tile[0], 1}, 0), column = iota({1, tile[1]}, 1);
    const auto is_needed = (key >= first_key(0)) & (key < keys.length);
    const auto page = directory_.pages.gather(indices(index, key / directory_.page_size), is_needed, 0);
    return x.gather(indices(page, head, key % directory_.page_size, column), is_needed & (column < x.extent(3)), 0);
  }

  // These two are faster, since they can use TMA. Rows past the last may be another sequence's.
  template <class T>
  Tile<T, 2> near_queries(const In<T, 4>& x, const Integer& head, const Integer& first,
                          const TileShape<2>& tile) const {
    return unmasked(x, queries, head, first, tile);
  }
  template <class T>
  Tile<T, 2> near_keys(const In<T, 4>& x, const Integer& head, const Integer& first, const TileShape<2>& tile) const {
    return directory_.layout == Layout::paged ? own_keys(x, head, first, tile) : unmasked(x, keys, head, first, tile);
  }

  /// A number for each of `count` queries, from [batch, heads, rows], as a row. Those past the last are zeros.
  Tile<float, 2> per_query(const In<float, 3>& x, const Integer& head, const Integer& first, std::int64_t count) const {
    if (directory_.layout == Layout::dense) return as_matrix(x.tiled({1, 1, count}, 0).load_at(index, head, first));
    const auto query = first + iota({1, count}, 1);
    return x.gather(indices(0, head, queries.begin + query), query < queries.length, 0);
  }

 private:
  static Integer paged_length(const Directory& directory, const Integer& sequence) {
    return clip(Integer(directory.key_bounds.gather(sequence)), 0, directory.pages.extent(1) * directory.page_size);
  }

  template <class T>
  static Tile<T, 2> unmasked(const In<T, 4>& x, const Span& span, const Integer& head, const Integer& first,
                             const TileShape<2>& tile) {
    return as_matrix(x.tiled({1, 1, tile[0], tile[1]}, 0).load_at(span.batch, head, span.begin + first, 0));
  }
  template <class T>
  static Tile<T, 2> masked(const In<T, 4>& x, const Span& span, const Integer& head, const Integer& first,
                           const TileShape<2>& tile) {
    const auto row = first + iota({tile[0], 1}, 0), column = iota({1, tile[1]}, 1);
    return x.gather(indices(span.batch, head, span.begin + row, column), (row < span.length) & (column < x.extent(3)),
                    0);
  }

  Directory directory_;
  Visibility visibility_;
  Integer shift_;
};

/// The sequence in which a piece of an output lies, and the piece's first row within it.
template <class T, int Rank>
std::pair<Integer, Integer> place_of(const Out<T, Rank>& out, Layout layout) {
  if (layout == Layout::dense) return {out.index(0), out.offset(2)};
  const Segment segment = out.segment();
  return {segment.index, out.offset(2) - segment.begin};
}

/// Checks a sequence's length, and the pages that its queries see.
inline void check_pages(const In<std::int32_t, 2>& pages, const Integer& sequence, const Integer& length,
                        const Integer& queries, const Integer& cache_pages, const Integer& page_size,
                        const Integer& window) {
  assert_that((length >= 0) & (length <= pages.extent(1) * page_size),
              "paged_attention: a length is negative, or more than its row of the page table can hold");
  const Integer first = where(window > 0, maximum(length - queries - window + 1, 0), 0) / page_size;
  const Integer end = where(queries > 0, minimum(ceil_divide(length, page_size), pages.extent(1)), 0);
  constexpr std::int64_t at_once = 256;
  for (auto start : range(first, end, at_once)) {
    const auto page = pages.tiled({1, at_once}, 0).load_at(sequence, start);
    assert_that((start + iota({1, at_once}, 1) >= end) | ((page >= 0) & (page < cache_pages)),
                "paged_attention: the page table names a page that is negative, or past the cache's last");
  }
}

/// One program for each sequence. The other launches read the copies that it makes, so if it fails, its error is the
/// only one.
inline void check_sequences(Atomic<std::int32_t, 2> copies, In<std::int32_t, 1> query_starts,
                            In<std::int32_t, 1> key_bounds, In<std::int32_t, 2> pages, Const<Layout> layout,
                            Const<bool> has_query_starts, Scalar<std::int64_t> query_rows,
                            Scalar<std::int64_t> keys_or_pages, Scalar<std::int64_t> page_size,
                            Scalar<std::int64_t> window) {
  const Integer sequence = program_id(0);
  const auto length_in = [&](const In<std::int32_t, 1>& starts, int copy, const Integer& rows,
                             const std::string& name) {
    const auto begin = starts.gather(sequence), end = starts.gather(sequence + 1);
    copies.store(indices(copy, sequence), begin);
    copies.store(indices(copy, sequence + 1), end);
    assert_that((begin >= 0) & (begin <= end) & (end <= rows),
                "attention: " + name + " must not fall, and must lie from 0 to the number of tokens");
    return Integer(end) - begin;
  };
  const Integer queries = has_query_starts ? length_in(query_starts, 0, query_rows, "query_starts") : Integer(1);
  if (layout == Layout::packed) return static_cast<void>(length_in(key_bounds, 1, keys_or_pages, "key_starts"));

  const Integer length = key_bounds.gather(sequence);
  copies.store(indices(1, sequence), cast<std::int32_t>(length));
  if (has_query_starts) {
    assert_that((length >= queries) | (length <= 0),
                "paged_attention: a sequence has more queries than keys; count the new tokens in its length");
  }
  check_pages(pages, sequence, length, queries, keys_or_pages, page_size, window);
}

/// The host's side of a Directory.
struct Sequences {
  Layout layout = Layout::dense;
  std::optional<TensorView<const std::int32_t>> query_starts{}, key_bounds{}, pages{};
  std::int64_t page_size = 0;

  /// Pieces along the third axis, which end where their sequence does.
  template <class T>
  auto cut(TensorView<T> tensor, const Shape& tile, std::true_type /*is_ragged*/, bool by_keys = false) const {
    return tensor.partition(tile, 2, by_keys ? *key_bounds : *query_starts);
  }
  template <class T>
  auto cut(TensorView<T> tensor, const Shape& tile, std::false_type /*is_ragged*/, bool /*by_keys*/ = false) const {
    return tensor.partition(tile);
  }
  /// Calls `make` with the third argument for `cut`.
  template <class Make>
  Launch launch(const Make& make) const {
    return layout == Layout::dense ? make(std::false_type()) : make(std::true_type());
  }

  /// The operation that `use` makes from these sequences, once they are checked. `k` is as the programs see it.
  template <class Use>
  Operation<> checked(std::int64_t query_rows, const Shape& k, std::int64_t window, Use use) const {
    if (layout == Layout::dense) return use(*this);
    const std::int64_t count = key_bounds->size() - (layout == Layout::paged ? 0 : 1);
    if (count == 0) return use(*this);
    return with_temporary<std::int32_t>(
        key_bounds->device(), {2, count + 1}, [=, *this](TensorView<std::int32_t> copies) {
          Sequences copied = *this;
          if (query_starts) copied.query_starts = copies.slice(0, 0, 1).reshape({count + 1});
          copied.key_bounds = copies.slice(0, 1, 2).reshape({count + 1}).slice(0, 0, key_bounds->size());
          return kernel_for<check_sequences>("attention_check")(
                     copies, or_absent(query_starts, copies, 1), *key_bounds, or_absent(pages, copies, 2), layout,
                     query_starts.has_value(), query_rows, k[layout == Layout::paged ? 0 : 2], page_size, window)
              .grid({count})
              .then(use(copied));
        });
  }
};

}  // namespace tegula::kernels::detail::flash
