// Sorting, top-k and running sums.
#include <tegula/kernels/sort.hpp>

#include "definitions.hpp"

namespace tegula::detail::python {

void define_selection(nanobind::module_& module) {
  using Positions = TensorView<std::int64_t>;
  def(
      module, "sort",
      [](const AnyOutput& values, Positions positions, const AnyInput& x, bool descends) {
        return visit_numbers(x, [&](auto typed) {
          return kernels::sort(values.like(typed), positions, typed, descends ? descending : ascending);
        });
      },
      "values"_a, "positions"_a, "x"_a, nanobind::kw_only(), "descending"_a = false,
      "Along the last axis. It is stable, and NaN is greatest.");
  def(
      module, "topk",
      [](const AnyOutput& values, Positions positions, const AnyInput& x, bool largest) {
        return visit_numbers(x, [&](auto typed) {
          return kernels::topk(values.like(typed), positions, typed, largest ? descending : ascending);
        });
      },
      "values"_a, "positions"_a, "x"_a, nanobind::kw_only(), "largest"_a = true,
      "The first of what sort gives, as many as the outputs hold.");
  def(
      module, "cumsum",
      [](const AnyOutput& y, const AnyInput& x) {
        return visit_numbers(x, [&](auto typed) { return kernels::cumsum(y.like(typed), typed); });
      },
      "y"_a, "x"_a, "Running sums along the last axis.");
}

}  // namespace tegula::detail::python
