// Functions of each element, and of all elements.
#include <tegula/kernels/elementwise.hpp>
#include <tegula/kernels/histogram.hpp>
#include <tegula/kernels/reductions.hpp>
#include <tegula/kernels/transpose.hpp>

#include "definitions.hpp"

namespace tegula::detail::python {

void define_elementwise(nanobind::module_& module) {
  def(
      module, "add",
      [](const AnyOutput& z, const AnyInput& x, const AnyInput& y) {
        return visit_numbers(x, [&](auto typed) { return kernels::add(z.like(typed), typed, y.like(typed)); });
      },
      "z"_a, "x"_a, "y"_a, "z = x + y. The inputs broadcast.");
  def(
      module, "add_to",
      [](const AnyOutput& z, const AnyInput& x) {
        return visit_numbers(x, [&](auto typed) { return kernels::add_to(z.like(typed), typed); });
      },
      "z"_a, "x"_a, "z += x.");
  def(
      module, "multiply_by",
      [](const AnyOutput& y, const AnyInput& x, TensorView<const float> factor) {
        return visit_short_floats(x, [&](auto typed) { return kernels::multiply_by(y.like(typed), typed, factor); });
      },
      "y"_a, "x"_a, "factor"_a, "y = x * factor, for a float32 array of one element.");
  def(
      module, "silu_multiply",
      [](const AnyOutput& y, const AnyInput& gate, const AnyInput& up) {
        return visit_floats(gate,
                            [&](auto typed) { return kernels::silu_multiply(y.like(typed), typed, up.like(typed)); });
      },
      "y"_a, "gate"_a, "up"_a, "y = gate / (1 + exp(-gate)) * up.");
  def(
      module, "gelu",
      [](const AnyOutput& y, const AnyInput& x) {
        return visit_floats(x, [&](auto typed) { return kernels::gelu(y.like(typed), typed); });
      },
      "y"_a, "x"_a, "y = GELU(x), by erf.");
  def(
      module, "gelu_tanh",
      [](const AnyOutput& y, const AnyInput& x) {
        return visit_floats(x, [&](auto typed) { return kernels::gelu_tanh(y.like(typed), typed); });
      },
      "y"_a, "x"_a, "y = GELU(x), by its tanh approximation.");
  def(
      module, "dropout",
      [](const AnyOutput& y, const AnyInput& x, double rate, std::uint64_t seed) {
        return visit_floats(x, [&](auto typed) { return kernels::dropout(y.like(typed), typed, rate, seed); });
      },
      "y"_a, "x"_a, "rate"_a, "seed"_a, "Each element of y is 0 with probability rate, and else x / (1 - rate).");
  def(
      module, "transpose",
      [](const AnyOutput& y, const AnyInput& x) {
        return visit_numbers(x, [&](auto typed) { return kernels::transpose(y.like(typed), typed); });
      },
      "y"_a, "x"_a, "y = x, with its last two axes swapped.");
  def(
      module, "sum",
      [](const AnyOutput& result, const AnyInput& x) {
        return visit_numbers(x, [&](auto typed) { return kernels::sum(result.like(typed), typed); });
      },
      "result"_a, "x"_a, "The sum of all of x. result has one element.");
  def(
      module, "mean",
      [](const AnyOutput& result, const AnyInput& x) {
        return visit_floats(x, [&](auto typed) { return kernels::mean(result.like(typed), typed); });
      },
      "result"_a, "x"_a, "The mean of all of x. result has one element.");
  def(
      module, "max",
      [](const AnyOutput& result, const AnyInput& x) {
        return visit_numbers(x, [&](auto typed) { return kernels::max(result.like(typed), typed); });
      },
      "result"_a, "x"_a, "The greatest element of x. result has one element.");
  def(
      module, "min",
      [](const AnyOutput& result, const AnyInput& x) {
        return visit_numbers(x, [&](auto typed) { return kernels::min(result.like(typed), typed); });
      },
      "result"_a, "x"_a, "The least element of x. result has one element.");
  def(
      module, "bincount",
      [](TensorView<std::int64_t> counts, const AnyInput& x) {
        return visit_integers(x, [&](auto typed) { return kernels::bincount(counts, typed); });
      },
      "counts"_a, "x"_a, "counts[i] = how often i occurs in x. A value with no bin fails the call.");
  def(
      module, "histogram",
      [](TensorView<std::int64_t> counts, const AnyInput& x, double low, double high) {
        return visit_floats(x, [&](auto typed) { return kernels::histogram(counts, typed, low, high); });
      },
      "counts"_a, "x"_a, "low"_a, "high"_a, "Counts x in equal bins from low to high. Other values are left out.");
}

}  // namespace tegula::detail::python
