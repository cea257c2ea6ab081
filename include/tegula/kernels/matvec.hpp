// Matrix-vector products, which are bound by reading the matrix and so need no tensor cores.
#pragma once

#include <tegula/kernels/detail/partial_sums.hpp>

namespace tegula::kernels {
namespace detail {

/// `y` is [batch, splits, rows]. The splits take the matrix's column tiles round-robin.
template <class R, class Y, class A, class X>
void matvec_program(Out<Y, 3> y, In<A, 3> a, In<X, 3> x, Const<std::int64_t> depth) {
  const auto matrix = a.tiled({1, y.tile_extent(2), depth}, 0);
  const auto vector = x.tiled({1, 1, depth}, 0);
  auto products = zeros<R>(matrix.tile_shape());
  for (auto k : range(y.index(1), matrix.tiles(2), maximum(y.extent(1), 1))) {
    products += cast<R>(matrix.load(y.index(0), y.index(2), k)) * cast<R>(vector.load(y.index(0), 0, k));
  }
  y.store(cast<Y>(expand_dims(tegula::sum(products, 2), 1)));
}

/// For a CPU, whose registers hold a row's total but no tile of products.
template <class R, class Y, class A, class X>
void matvec_rows_program(Out<Y, 3> y, In<A, 3> a, In<X, 3> x, Const<std::int64_t> depth) {
  const auto matrix = a.tiled({1, y.tile_extent(2), depth}, 0);
  const auto vector = x.tiled({1, 1, depth}, 0);
  auto totals = zeros<R>({1, y.tile_extent(2)});
  for (auto k : range(matrix.tiles(2)))
    totals += tegula::sum(cast<R>(matrix.load(y.index(0), y.index(2), k)) * cast<R>(vector.load(y.index(0), 0, k)), 2);
  y.store(cast<Y>(expand_dims(totals, 1)));
}

/// y is [batch, 1, rows], a is [batch, rows, columns], and x is [batch, 1, columns].
template <class Y, class A, class X>
Operation<> matvec_of_batch(TensorView<Y> y, TensorView<const A> a, TensorView<const X> x) {
  using R = Real<Y, A, X>;
  const bool is_transposed = a.strides()[1] == 1 && a.strides()[2] > 1;
  if (is_compiled_cpu(a.device())) {
    // Whole rows are read sequentially, and need no padded copy at their ends.
    const std::int64_t depth = is_transposed          ? tile_covering(a.extent(2), 16)
                               : a.extent(2) <= 16384 ? std::max<std::int64_t>(a.extent(2), 1)
                                                      : 4096;
    std::int64_t rows = tile_covering(a.extent(1), is_transposed ? 1024 : 64);
    while (rows > 16 && a.extent(0) * a.extent(1) < 8 * rows * a.device().multiprocessors()) rows /= 2;
    return kernel_for<matvec_rows_program<R, Y, A, X>>("matvec")(y.partition({1, 1, rows}), a, x, depth);
  }
  const std::int64_t depth = tile_covering(a.extent(2), is_transposed ? 4096 / tile_covering(a.extent(1), 128) : 512);
  const std::int64_t rows = tile_covering(a.extent(1), (is_transposed ? 4096 : 2048) / depth);
  // If there are too few rows to fill a GPU, several programs split each row, so long as each keeps a few tiles.
  const std::int64_t programs = std::max<std::int64_t>(a.extent(0) * count_tiles(a.extent(1), rows), 1);
  const std::int64_t splits = std::min(1024 / programs, count_tiles(a.extent(2), depth) / 4);
  if (splits < 4) return kernel_for<matvec_program<R, Y, A, X>>("matvec")(y.partition({1, 1, rows}), a, x, depth);
  const TensorView<Y> totals = y.as_strided({y.extent(0), y.extent(2)}, {y.strides()[0], y.strides()[2]});
  return with_temporary<R>(a.device(), {a.extent(0), splits, a.extent(1)}, [=](TensorView<R> partials) {
    const Launch multiply =
        kernel_for<matvec_program<R, R, A, X>>("matvec")(partials.partition({1, 1, rows}), a, x, depth);
    return multiply.then(add_partials(totals, partials));
  });
}

/// [..., length] as [..., 1, length].
template <class T>
TensorView<T> as_row(TensorView<T> vector) {
  return vector.as_strided(with_last(with_last(without_last(vector.shape()), 1), vector.extent(-1)),
                           with_last(with_last(without_last(vector.strides()), 0), vector.strides()[-1]));
}

}  // namespace detail

/// y[..., i] = the sum over k of a[..., i, k] * x[..., k]. For x times a matrix, pass a permuted view of that.
template <detail::WritableFloats Y, detail::ReadableFloats A, detail::ReadableFloats X>
Operation<> matvec(Y&& y, const A& a, const X& x) {
  using namespace detail;
  const Arguments arguments("matvec");
  arguments.need_rank("a", a.shape(), 2, max_rank, "[..., rows, columns]");
  arguments.need_shape("x", x.shape(), with_last(without_last(a.shape(), 2), a.extent(-1)),
                       "an element for each column of a");
  arguments.need_shape("y", y.shape(), without_last(a.shape()), "an element for each row of a");
  const auto [outputs, matrices, vectors] = with_three_axes(arguments, 2, as_row(y.view()), a.view(), as_row(x.view()));
  return matvec_of_batch(outputs, matrices, vectors);
}

}  // namespace tegula::kernels
