// Matrix multiplication.
#include <tegula/kernels/block_sparse.hpp>
#include <tegula/kernels/gemm.hpp>
#include <tegula/kernels/matvec.hpp>

#include "definitions.hpp"

namespace tegula::detail::python {
namespace {

/// `c` has the operands' type or the accumulator's.
template <class T>
Operation<> multiply_into(const AnyOutput& c, const TensorView<const T>& a, const TensorView<const T>& b,
                          const kernels::MatmulOptions& options) {
  const auto multiply = [&](auto output) { return kernels::matmul(output, a, b, options); };
  if constexpr (sizeof(T) == 2) {
    return c.visit<T, float>(multiply);
  } else {
    return multiply(c.as<Accumulator<T>>());
  }
}

}  // namespace

void define_matmuls(nanobind::module_& module) {
  def(
      module, "matmul",
      [](const AnyOutput& c, const AnyInput& a, const AnyInput& b, bool accumulate, bool in_tf32) {
        if (in_tf32) {
          return multiply_into(c, a.as<float>().reinterpret<tf32>(), b.as<float>().reinterpret<tf32>(),
                               {.accumulate = accumulate});
        }
        return a.visit<f16, bf16, float, double, std::int8_t>(
            [&](auto typed) { return multiply_into(c, typed, b.like(typed), {.accumulate = accumulate}); });
      },
      "c"_a, "a"_a, "b"_a, nanobind::kw_only(), "accumulate"_a = false, "tf32"_a = false,
      "c = a @ b, or c += a @ b. Any of them may have a batch axis in front. tf32 lets tensor cores multiply float32.");
  def(
      module, "scaled_matmul",
      [](const AnyOutput& c, TensorView<const e4m3> a, TensorView<const e4m3> b, TensorView<const float> a_scales,
         TensorView<const float> b_scales) {
        return visit_short_floats(c,
                                  [&](auto typed) { return kernels::scaled_matmul(typed, a, b, a_scales, b_scales); });
      },
      "c"_a, "a"_a, "b"_a, "a_scales"_a, "b_scales"_a,
      "c = a @ b, times a scale for each row of a and each column of b, or one for all.");
  def(
      module, "grouped_matmul",
      [](const AnyOutput& c, const AnyInput& a, const AnyInput& b, TensorView<const std::int32_t> ends) {
        return visit_short_floats(
            a, [&](auto typed) { return kernels::grouped_matmul(c.like(typed), typed, b.like(typed), ends); });
      },
      "c"_a, "a"_a, "b"_a, "ends"_a, "Rows ends[g - 1] up to ends[g] of a, times b[g].");
  def(
      module, "matvec",
      [](const AnyOutput& y, const AnyInput& a, const AnyInput& x) {
        return visit_floats(a, [&](auto typed) { return kernels::matvec(y.like(typed), typed, x.like(typed)); });
      },
      "y"_a, "a"_a, "x"_a, "y = a @ x, for one matrix or a batch.");
  def(
      module, "block_sparse_matmul",
      [](const AnyOutput& c, const AnyInput& blocks, TensorView<const std::int32_t> block_columns,
         TensorView<const std::int32_t> row_starts, const AnyInput& b) {
        return visit_short_floats(blocks, [&](auto typed) {
          return kernels::block_sparse_matmul(c.like(typed), typed, block_columns, row_starts, b.like(typed));
        });
      },
      "c"_a, "blocks"_a, "block_columns"_a, "row_starts"_a, "b"_a,
      "c = a @ b, for the data, indices and indptr of a in SciPy's BSR format.");
}

}  // namespace tegula::detail::python
