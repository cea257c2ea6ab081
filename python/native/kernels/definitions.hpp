// The kernel library's Python functions, by family. Each set of element types instantiates the function again, so
// Python gets the usual sets and not every mix that C++ allows.
#pragma once

#include <tegula/python.hpp>

namespace tegula::detail::python {

using namespace nanobind::literals;
using tegula::python::AnyInput;
using tegula::python::AnyOutput;
using tegula::python::def;

Operation<> visit_floats(const auto& array, const auto& function) {
  return array.template visit<f16, bf16, float, double>(function);
}
/// The float types that attention and the tensor cores take.
Operation<> visit_short_floats(const auto& array, const auto& function) {
  return array.template visit<f16, bf16, float>(function);
}
Operation<> visit_integers(const auto& array, const auto& function) {
  return array.template visit<std::int32_t, std::int64_t>(function);
}
Operation<> visit_numbers(const auto& array, const auto& function) {
  return array.template visit<f16, bf16, float, double, std::int32_t, std::int64_t>(function);
}

void define_elementwise(nanobind::module_& module);
void define_rows(nanobind::module_& module);
void define_matmuls(nanobind::module_& module);
void define_attention(nanobind::module_& module);
void define_block_scaled(nanobind::module_& module);
void define_training(nanobind::module_& module);
void define_layers(nanobind::module_& module);
void define_quantized(nanobind::module_& module);
void define_selection(nanobind::module_& module);

}  // namespace tegula::detail::python
