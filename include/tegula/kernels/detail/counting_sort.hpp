// A stable sort by one small digit, across programs: count each chunk's digits, sum the counts, and move the elements.
#pragma once

#include <tegula/kernels/cumsum.hpp>

namespace tegula::kernels::detail {

/// Positions are i32.
inline constexpr std::int64_t longest_sorted_row = std::numeric_limits<std::int32_t>::max();

/// Where a chunk's elements go, in the order of their destinations, so that neighbouring threads write neighbours.
struct Moves {
  Tile<int, 1> from;  // within the chunk
  Tile<int, 1> to;    // within the row
  Tile<bool, 1> exists;
};

/// `counts` has the number of each digit in this chunk, and `ends` where the last of each goes, plus one. Elements that
/// do not exist must come last.
inline Moves moves_of(const Tile<int, 1>& digits, const Tile<bool, 1>& exists, const Tile<int, 1>& counts,
                      const Tile<int, 1>& ends) {
  const std::int64_t length = digits.extent(0), bins = counts.extent(0);
  const auto sorted = tegula::sort((where(exists, digits, bins) << 16) | iota<int>(length));
  const auto digit = minimum(sorted >> 16, bins - 1);
  return {sorted & 0xffff, take(ends - tegula::cumsum(counts, 0), digit, 0) + iota<int>(length), exists};
}

/// Chunk `chunk`'s part of [rows, digits, chunks].
inline Tile<int, 1> of_chunk(const In<int, 3>& table, std::int64_t bins, const Scalar<std::int64_t>& row,
                             const Scalar<std::int64_t>& chunk) {
  return ravel(table.tiled({1, bins, 1}, 0).load(row, 0, chunk));
}

/// `counts` and `ends` are contiguous, and [rows, digits, chunks].
template <class Count>
Operation<> sum_counts(TensorView<Count> ends, const TensorView<Count>& counts) {
  const Shape flat{counts.extent(0), counts.extent(1) * counts.extent(2)};
  return kernels::cumsum(ends.reshape(flat), counts.reshape(flat));
}

}  // namespace tegula::kernels::detail
