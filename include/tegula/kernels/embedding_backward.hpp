// The gradient of an embedding's table. The ids are sorted first, so that each row is summed in one order on every run.
#pragma once

#include <tegula/kernels/sort.hpp>

namespace tegula::kernels {

struct EmbeddingBackwardOptions {
  /// Adds to what the output holds, as for a table that is also the last layer's weight.
  bool accumulate = false;
  /// This row gets no gradient.
  std::optional<std::int64_t> padding_index{};
};

namespace detail {

/// starts[i] = how many ids are less than i, by a binary search of `steps` steps.
template <class I>
void id_starts_program(Out<int, 1> starts, In<I, 1> sorted, Scalar<int> steps) {
  const auto count = sorted.extent(0);
  const auto id_at = [&](const auto& position, const auto& mask) {
    return cast<std::int64_t>(sorted.gather(position, mask, 0));
  };
  const auto is_row = [&](const Scalar<std::int64_t>& id) { return (id >= 0) & (id < starts.extent(0) - 1); };
  assert_that((count == 0) | (is_row(id_at(0, count > 0)) & is_row(id_at(count - 1, count > 0))),
              "embedding_backward: an id is negative, or past the table's last row");
  const auto id = starts.offset(0) + iota(starts.tile_extent(0));
  auto found = zeros_like(id);
  for (auto bit : range(steps - 1, -1, -1)) {
    const auto next = found + (1 << bit);
    found = where((next <= count) & (id_at(next - 1, next <= count) < id), next, found);
  }
  starts.store(cast<int>(found));
}

template <class T, class DY>
void embedding_backward_program(Out<T, 2> dtable, In<DY, 2> dy, In<int, 1> order, In<int, 1> starts,
                                Scalar<std::int64_t> padding_index, Const<bool> accumulate) {
  using R = Real<T, DY>;
  constexpr std::int64_t at_once = 4;
  const auto id = dtable.index(0);
  const Scalar<std::int64_t> begin = starts.gather(id), end = where(id == padding_index, begin, starts.gather(id + 1));
  if (accumulate) return_if(begin == end);
  const auto column = dtable.offset(1) + iota(dtable.tile_shape(), 1);
  auto total = accumulate ? cast<R>(dtable.load(0)) : zeros<R>(dtable.tile_shape());
  for (auto first : range(begin, end, at_once)) {
    auto part = zeros_like(total);
    for (std::int64_t i = 0; i < at_once; ++i) {
      const auto exists = first + i < end;
      part +=
          cast<R>(dy.gather(indices(order.gather(first + i, exists, 0), column), exists & (column < dy.extent(1)), 0));
    }
    total += part;
  }
  dtable.store(cast<T>(total));
}

}  // namespace detail

/// dtable[i] = the sum of the rows of dy whose id is i. `dy` is [ids, columns]. An id outside the table fails the
/// operation.
template <detail::WritableFloats DTable, detail::ReadableFloats DY, detail::ReadableIntegers Ids>
Operation<> embedding_backward(DTable&& dtable, const DY& dy, const Ids& ids,
                               const EmbeddingBackwardOptions& options = {}) {
  using namespace detail;
  using I = ElementOf<Ids>;
  const Arguments arguments("embedding_backward");
  arguments.need_rank("dtable", dtable.shape(), 2, 2, "[rows, columns]");
  arguments.need_rank("ids", ids.shape(), 1, 1, "a vector");
  arguments.need_shape("dy", dy.shape(), {ids.size(), dtable.extent(1)}, "a row of the table for each id");
  const std::int64_t rows = dtable.extent(0), padding = options.padding_index.value_or(-1);
  if (options.padding_index && (padding < 0 || padding >= rows))
    arguments.refuse("padding_index is " + std::to_string(padding) + ", but the table has " + std::to_string(rows) +
                     " rows");
  const auto run = [table = dtable.view(), above = dy.view(), given = ids.view(), padding,
                    accumulate = options.accumulate](TensorView<I> sorted, TensorView<int> order,
                                                     TensorView<int> starts) {
    const int steps = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(given.size())));
    return sort(sorted, order, given)
        .then(kernel_for<id_starts_program<I>>("embedding_starts")(starts.partition({256}), sorted, steps))
        .then(kernel_for<embedding_backward_program<ElementOf<DTable>, ElementOf<DY>>>("embedding_backward")(
            TensorView<ElementOf<DTable>>(table).partition({1, tile_covering(table.extent(1), 2048)}), above, order,
            starts, padding, accumulate));
  };
  return with_temporaries<I, int, int>(dy.device(), ids.shape(), ids.shape(), {rows + 1}, run);
}

}  // namespace tegula::kernels
