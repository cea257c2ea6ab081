// The matmul of a block-sparse matrix and a dense one.
#pragma once

#include <tegula/kernels/detail/exact.hpp>

namespace tegula::kernels {
namespace detail {

template <class C, class T, class I>
void block_sparse_program(Out<C, 2> c, In<T, 3> blocks, In<I, 1> block_columns, In<I, 1> row_starts, In<T, 2> b,
                          Const<std::int64_t> depth) {
  const std::int64_t rows = c.tile_extent(0);
  const auto as = blocks.tiled({1, rows, depth}, 0);
  const auto bs = b.tiled({depth, c.tile_extent(1)}, 0);
  const auto first = cast<std::int64_t>(row_starts.gather(c.index(0)));
  const auto end = cast<std::int64_t>(row_starts.gather(c.index(0) + 1));
  assert_that((first >= 0) & (first <= end) & (end <= blocks.extent(0)),
              "block_sparse_matmul: row_starts must not fall, and must lie from 0 to the number of blocks");
  using Sum = std::conditional_t<is_integer<T>, std::int64_t, Accumulator<T>>;
  auto accumulator = zeros<Sum>(c.tile_shape());
  for (auto n : range(maximum(first, 0), minimum(end, blocks.extent(0)))) {
    const auto k = cast<std::int64_t>(block_columns.gather(n));
    const auto left = reshape(as.load(n, 0, 0), {rows, depth}), right = bs.load(k, c.index(1));
    if constexpr (!is_integer<T>) {
      accumulator = mma(left, right, accumulator);
    } else if constexpr (sizeof(T) == 1) {
      accumulator += cast<Sum>(mma(left, right));  // one block's sums fit in i32
    } else {
      accumulator = mma(cast<Sum>(left), cast<Sum>(right), accumulator);
    }
  }
  c.store(result_as<C>("block_sparse_matmul", accumulator));
}

}  // namespace detail

/// c = a @ b, with `a` in block compressed rows, as SciPy's BSR format has it. Row i of blocks holds those from
/// `row_starts[i]` up to `row_starts[i + 1]`, and block n lies in column `block_columns[n]` of blocks.
template <detail::Writable C, detail::Readable Blocks, detail::ReadableIntegers Columns,
          detail::ReadableIntegers Starts, detail::Readable B>
Operation<> block_sparse_matmul(C&& c, const Blocks& blocks, const Columns& block_columns, const Starts& row_starts,
                                const B& b) {
  using namespace detail;
  using T = ElementOf<B>;
  constexpr std::int64_t largest_block = 128;
  const Arguments arguments("block_sparse_matmul");
  arguments.need_rank("blocks", blocks.shape(), 3, 3, "[count, rows, columns]");
  arguments.need_rank("b", b.shape(), 2, 2, "[rows, columns]");
  arguments.need_rank("c", c.shape(), 2, 2, "[rows, columns]");
  const std::int64_t rows = blocks.extent(1);
  const std::int64_t depth = blocks.extent(2);
  if (std::min(rows, depth) < 1 || std::max(rows, depth) > largest_block) {
    arguments.refuse(Arguments::describe("a block", {rows, depth}) + ", but its extents must be from 1 to " +
                     std::to_string(largest_block));
  }
  arguments.need_shape("c", c.shape(), {c.extent(0), b.extent(1)}, "with as many columns as b");
  arguments.need_shape("block_columns", block_columns.shape(), {blocks.extent(0)}, "an element for each block");
  arguments.need_shape("row_starts", row_starts.shape(), {count_tiles(c.extent(0), rows) + 1},
                       "an element for each row of blocks in c, and one more");
  const std::int64_t columns = tile_covering(b.extent(1), sizeof(T) <= 2 && !is_integer<T> ? 256 : 64);
  return kernel_for<block_sparse_program<ElementOf<C>, T, ElementOf<Starts>>>("block_sparse_matmul")(
      c.view().partition({rows, columns}), blocks, block_columns, row_starts, b, depth);
}

}  // namespace tegula::kernels
