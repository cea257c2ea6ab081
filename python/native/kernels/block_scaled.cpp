// NVFP4, MXFP4 and MXFP8.
#include <tegula/kernels/block_scaled.hpp>
#include <tegula/kernels/quantize.hpp>

#include "definitions.hpp"

namespace tegula::detail::python {
namespace {

using TensorScale = std::optional<TensorView<const float>>;

Operation<> visit_wide(const auto& array, const auto& function) { return array.template visit<bf16, float>(function); }

/// Calls `function` with the typed values and scales, and the tensor's scale if there is one.
Operation<> visit_format(const auto& values, const auto& scales, const TensorScale& whole, const auto& function) {
  return scales.template visit<e4m3, e8m0>([&](auto scaling) {
    if constexpr (std::is_same_v<typename decltype(scaling)::value_type, e4m3>) {
      const auto stored = values.template as<std::uint8_t>();
      return whole ? function(stored, scaling, *whole) : function(stored, scaling);
    } else {
      if (whole) throw Error("only NVFP4 has a tensor's scale, but these scales are an MX format's; pass None");
      return values.template visit<std::uint8_t, e4m3>([&](auto stored) { return function(stored, scaling); });
    }
  });
}

Operation<> multiply_blocks(const AnyOutput& c, const AnyInput& a, const AnyInput& a_scales, const AnyInput& b,
                            const AnyInput& b_scales, const TensorScale& a_whole, const TensorScale& b_whole) {
  if (a_whole.has_value() != b_whole.has_value())
    throw Error("block_scaled_matmul: pass both tensor scales, or neither");
  return visit_wide(c, [&](auto output) {
    return visit_format(a, a_scales, a_whole, [&](auto stored, auto scaling, auto... whole) {
      return kernels::block_scaled_matmul(output, stored, scaling, b.like(stored), b_scales.like(scaling), whole...,
                                          b_whole.value_or(whole)...);
    });
  });
}

}  // namespace

void define_block_scaled(nanobind::module_& module) {
  def(
      module, "quantize",
      [](const AnyOutput& values, const AnyOutput& scales, const AnyInput& x, const TensorScale& tensor_scale) {
        return visit_wide(x, [&](auto typed) {
          return visit_format(values, scales, tensor_scale, [&](auto stored, auto scaling, auto... whole) {
            return kernels::quantize(stored, scaling, typed, whole...);
          });
        });
      },
      "values"_a, "scales"_a, "x"_a, "tensor_scale"_a = nanobind::none(),
      "In blocks along the last axis. The types of values and scales choose the format.");
  def(
      module, "dequantize",
      [](const AnyOutput& y, const AnyInput& values, const AnyInput& scales, const TensorScale& tensor_scale) {
        return visit_wide(y, [&](auto typed) {
          return visit_format(values, scales, tensor_scale, [&](auto stored, auto scaling, auto... whole) {
            return kernels::dequantize(typed, stored, scaling, whole...);
          });
        });
      },
      "y"_a, "values"_a, "scales"_a, "tensor_scale"_a = nanobind::none(), "y = values * scales * tensor_scale.");
  def(
      module, "nvfp4_tensor_scale",
      [](TensorView<float> result, const AnyInput& x) {
        return visit_wide(x, [&](auto typed) { return kernels::nvfp4_tensor_scale(result, typed); });
      },
      "result"_a, "x"_a, "The tensor_scale with which NVFP4 just reaches the greatest magnitude in x.");
  def(
      module, "block_scaled_matvec",
      [](const AnyOutput& y, const AnyInput& a, const AnyInput& a_scales, const AnyInput& x,
         const TensorScale& tensor_scale) {
        return visit_wide(x, [&](auto typed) {
          return visit_format(a, a_scales, tensor_scale, [&](auto stored, auto scaling, auto... whole) {
            return kernels::block_scaled_matvec(y.like(typed), stored, scaling, typed, whole...);
          });
        });
      },
      "y"_a, "a"_a, "a_scales"_a, "x"_a, "tensor_scale"_a = nanobind::none(),
      "y = a @ x, for a block-scaled matrix or a batch of them.");
  def(
      module, "block_scaled_matmul",
      [](const AnyOutput& c, const AnyInput& a, const AnyInput& a_scales, const AnyInput& b, const AnyInput& b_scales,
         const TensorScale& a_tensor_scale, const TensorScale& b_tensor_scale) {
        return multiply_blocks(c, a, a_scales, b, b_scales, a_tensor_scale, b_tensor_scale);
      },
      "c"_a, "a"_a, "a_scales"_a, "b"_a, "b_scales"_a, "a_tensor_scale"_a = nanobind::none(),
      "b_tensor_scale"_a = nanobind::none(),
      "c = a @ b. b and its scales have K first, so transpose those of an [N, K] matrix.");
}

}  // namespace tegula::detail::python
