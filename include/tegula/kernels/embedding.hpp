// Looks up rows of a table.
#pragma once

#include <tegula/kernels/detail/exact.hpp>

namespace tegula::kernels {
namespace detail {

template <class Y, class T, class I>
void embedding_program(Out<Y, 3> y, In<T, 2> table, In<I, 3> ids) {
  const auto id = cast<std::int64_t>(ids.gather(indices(y.index(0), y.index(1), 0)));
  assert_that((id >= 0) & (id < table.extent(0)), "embedding: an id is negative, or past the table's last row");
  const auto row = table.tiled({1, y.tile_extent(2)}, 0).load_at(id, y.index(2) * y.tile_extent(2));
  y.store(result_as<Y>("embedding", expand_dims(row, 0)));
}

}  // namespace detail

/// y[..., :] = table[ids[...], :]. An id outside the table fails the operation.
template <detail::Writable Y, detail::Readable Table, detail::ReadableIntegers Ids>
Operation<> embedding(Y&& y, const Table& table, const Ids& ids) {
  using namespace detail;
  const Arguments arguments("embedding");
  arguments.need_rank("the table", table.shape(), 2, 2, "[rows, columns]");
  arguments.need_rank("ids", ids.shape(), 0, max_rank - 1, "of rank 5 at most");
  arguments.need_shape("y", y.shape(), with_last(ids.shape(), table.extent(1)), "a row of the table for each id");
  auto [rows, their_ids] = with_three_axes(arguments, 1, y.view(), as_column(ids.view()));
  return kernel_for<embedding_program<ElementOf<Y>, ElementOf<Table>, ElementOf<Ids>>>("embedding")(
      rows.partition({1, 1, tile_covering(table.extent(1), 4096)}), table, their_ids);
}

}  // namespace tegula::kernels
