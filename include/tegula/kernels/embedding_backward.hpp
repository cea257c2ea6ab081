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

/// A frequent id's rows are first summed in blocks of this many, or its one program would take longer than all the
/// rest.
inline constexpr std::int64_t summed_together = 32;

/// starts[i] = how many ids are less than i, by a binary search of `steps` steps.
template <class I>
void id_starts_program(Out<int, 1> starts, In<I, 1> sorted, Scalar<int> steps) {
  const auto count = sorted.extent(0);
  const auto id_at = [&](const auto& position, const auto& mask) {
    return cast<std::int64_t>(sorted.gather(position, mask, 0));
  };
  const auto id = starts.offset(0) + iota(starts.tile_extent(0));
  auto found = zeros_like(id);
  for (auto bit : range(steps - 1, -1, -1)) {
    const auto next = found + (1 << bit);
    found = where((next <= count) & (id_at(next - 1, next <= count) < id), next, found);
  }
  starts.store(cast<int>(found));
}

/// Each program takes one block of the sorted ids. It sums their rows only if they are all the same.
template <class R, class DY, class I>
void embedding_blocks_program(Out<R, 2> sums, In<DY, 2> dy, In<I, 1> sorted, In<int, 1> order,
                              Scalar<std::int64_t> rows) {
  const auto ids = cast<std::int64_t>(sorted.tiled({summed_together}, 0).load(sums.index(0)));
  assert_that((ids >= 0) & (ids < rows), "embedding_backward: an id is negative, or past the table's last row");
  return_if(tegula::min(ids) != tegula::max(ids));
  const auto row = expand_dims(order.tiled({summed_together}, 0).load(sums.index(0)), 1);
  const auto column = sums.offset(1) + iota(sums.tile_shape(), 1);
  sums.store(tegula::sum(cast<R>(dy.gather(indices(row, column), column < dy.extent(1), 0)), 0));
}

template <class R, class T, class DY>
void embedding_backward_program(Out<T, 2> dtable, In<DY, 2> dy, In<R, 2> sums, In<int, 1> order, In<int, 1> starts,
                                Scalar<std::int64_t> padding_index, Const<bool> accumulate) {
  using Index = Scalar<std::int64_t>;
  constexpr std::int64_t at_once = 4;
  const auto id = dtable.index(0);
  const Index begin = starts.gather(id), end = where(id == padding_index, begin, starts.gather(id + 1));
  if (accumulate) return_if(begin == end);
  const auto column = dtable.offset(1) + iota(dtable.tile_shape(), 1);
  auto total = accumulate ? cast<R>(dtable.load(0)) : zeros<R>(dtable.tile_shape());
  const auto add_rows = [&](const auto& matrix, const Index& count, const auto& row_of) {
    for (auto first : range(0, count, at_once)) {
      auto part = zeros_like(total);
      for (std::int64_t i = 0; i < at_once; ++i) {
        const auto exists = first + i < count;
        part +=
            cast<R>(matrix.gather(indices(row_of(first + i, exists), column), exists & (column < matrix.extent(1)), 0));
      }
      total += part;
    }
  };
  const Index first_block = ceil_divide(begin, summed_together),
              blocks = maximum(end / summed_together - first_block, 0);
  add_rows(sums, blocks, [&](const Index& i, const auto&) { return first_block + i; });
  add_rows(dy, end - begin - blocks * summed_together, [&](const Index& i, const auto& exists) {
    const Index skipped = where(begin + i < first_block * summed_together, 0, blocks * summed_together);
    return order.gather(begin + i + skipped, exists, 0);
  });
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
  using R = Real<ElementOf<DTable>, ElementOf<DY>>;
  const auto run = [table = dtable.view(), above = dy.view(), given = ids.view(), rows, padding,
                    accumulate = options.accumulate](TensorView<I> sorted, TensorView<int> order,
                                                     TensorView<int> starts, TensorView<R> sums) {
    const auto bits_of = [](std::int64_t number) {
      return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(number)));
    };
    const auto as_row = [](auto vector) { return as_batch_of_one(as_batch_of_one(vector)); };
    const int bytes = std::clamp<int>((bits_of(rows) + 7) / 8, 1, sizeof(I));
    return (given.size() <= sorted_chunk ? sort(sorted, order, given)
                                         : radix_sort(as_row(sorted), as_row(order), as_row(given), ascending, bytes))
        .then(kernel_for<embedding_blocks_program<R, ElementOf<DY>, I>>("embedding_blocks")(sums.partition({1, 256}),
                                                                                            above, sorted, order, rows))
        .then(kernel_for<id_starts_program<I>>("embedding_starts")(starts.partition({256}), sorted,
                                                                   bits_of(given.size())))
        .then(kernel_for<embedding_backward_program<R, ElementOf<DTable>, ElementOf<DY>>>("embedding_backward")(
            TensorView<ElementOf<DTable>>(table).partition({1, tile_covering(table.extent(1), 2048)}), above, sums,
            order, starts, padding, accumulate));
  };
  if (ids.size() > longest_sorted_row) arguments.refuse("there must be fewer than 2^31 ids");
  // A table with no columns still has its ids checked.
  const Shape blocks{count_tiles(ids.size(), summed_together), std::max<std::int64_t>(dtable.extent(1), 1)};
  return with_temporaries<I, int, int, R>(dy.device(), ids.shape(), ids.shape(), {rows + 1}, blocks, run);
}

}  // namespace tegula::kernels
