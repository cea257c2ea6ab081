// Matmuls by quantised weights, and in fp8 with blockwise scales.
#include <tegula/kernels/blockwise.hpp>
#include <tegula/kernels/quantized_matmul.hpp>
#include <tegula/kernels/repack.hpp>

#include "definitions.hpp"

namespace tegula::detail::python {

void define_quantized(nanobind::module_& module) {
  using Bytes = TensorView<std::uint8_t>;
  using Words = TensorView<const std::int32_t>;
  def(
      module, "quantized_matmul",
      [](const AnyOutput& c, const AnyInput& a, const AnyInput& weights, const AnyInput& scales,
         std::optional<TensorView<const std::uint8_t>> zeros, std::optional<TensorView<const float>> tensor_scale) {
        return a.visit<f16, bf16>([&]<class T>(TensorView<const T> typed) {
          return weights.visit<std::uint8_t, std::int8_t, e4m3>([&]<class Stored>(TensorView<const Stored> stored) {
            const auto multiply = [&](auto factors) {
              return kernels::quantized_matmul(c.like(typed), typed, stored, factors, {zeros, tensor_scale});
            };
            if constexpr (!std::is_same_v<Stored, std::uint8_t>) {
              return scales.visit<float>(multiply);
            } else if constexpr (std::is_same_v<T, bf16>) {
              return scales.visit<T, e4m3, e8m0>(multiply);
            } else {
              return scales.visit<T, e4m3>(multiply);
            }
          });
        });
      },
      "c"_a, "a"_a, "weights"_a, "scales"_a, nanobind::kw_only(), "zeros"_a = nanobind::none(),
      "tensor_scale"_a = nanobind::none(), "c = a @ ((weights - zeros) * scales).T, for weights of 4 or 8 bits.");
  def(
      module, "repack_gptq",
      [](Bytes weights, Bytes zeros, Words qweight, Words qzeros, Words g_idx, bool v2) {
        return kernels::repack_gptq(weights, zeros, qweight, qzeros, g_idx,
                                    v2 ? kernels::GptqFormat::gptq_v2 : kernels::GptqFormat::gptq);
      },
      "weights"_a, "zeros"_a, "qweight"_a, "qzeros"_a, "g_idx"_a, nanobind::kw_only(), "v2"_a = false,
      "Turns a GPTQ checkpoint's tensors into what quantized_matmul takes.");
  def(module, "repack_awq", kernels::repack_awq, "weights"_a, "zeros"_a, "qweight"_a, "qzeros"_a,
      "Turns an AWQ checkpoint's tensors into what quantized_matmul takes.");
  def(
      module, "quantize_blockwise",
      [](TensorView<e4m3> values, TensorView<float> scales, const AnyInput& x) {
        return visit_short_floats(x, [&](auto typed) { return kernels::quantize_blockwise(values, scales, typed); });
      },
      "values"_a, "scales"_a, "x"_a, "In blocks of 1 x 128 or 128 x 128, as the shape of the scales says.");
  def(
      module, "blockwise_matmul",
      [](const AnyOutput& c, TensorView<const e4m3> a, TensorView<const e4m3> b, TensorView<const float> a_scales,
         TensorView<const float> b_scales) {
        return visit_short_floats(
            c, [&](auto typed) { return kernels::blockwise_matmul(typed, a, b, a_scales, b_scales); });
      },
      "c"_a, "a"_a, "b"_a, "a_scales"_a, "b_scales"_a,
      "c = a @ b, with a scale for each block of 1 x 128 or 128 x 128.");
}

}  // namespace tegula::detail::python
