// Mixtures of experts, and the recurrent layers.
#include <tegula/kernels/causal_conv1d.hpp>
#include <tegula/kernels/delta_rule.hpp>
#include <tegula/kernels/experts.hpp>

#include "definitions.hpp"

namespace tegula::detail::python {

void define_layers(nanobind::module_& module) {
  def(
      module, "route_experts",
      [](TensorView<std::int32_t> chosen, TensorView<float> weights, const AnyInput& logits, bool normalize) {
        return visit_short_floats(
            logits, [&](auto typed) { return kernels::route_experts(chosen, weights, typed, {normalize}); });
      },
      "chosen"_a, "weights"_a, "logits"_a, nanobind::kw_only(), "normalize"_a = true,
      "Each token's best experts, and their probabilities.");
  def(
      module, "apply_experts",
      [](const AnyOutput& y, const AnyInput& x, TensorView<const std::int32_t> chosen, TensorView<const float> weights,
         const AnyInput& gate, const AnyInput& up, const AnyInput& down) {
        return visit_short_floats(x, [&](auto typed) {
          return kernels::apply_experts(y.like(typed), typed, chosen, weights, gate.like(typed), up.like(typed),
                                        down.like(typed));
        });
      },
      "y"_a, "x"_a, "chosen"_a, "weights"_a, "gate"_a, "up"_a, "down"_a,
      "The weighted sum of each token's chosen SwiGLU experts.");
  def(
      module, "mixture_of_experts",
      [](const AnyOutput& y, const AnyInput& x, const AnyInput& router, const AnyInput& gate, const AnyInput& up,
         const AnyInput& down, std::int64_t choices, bool normalize) {
        return visit_short_floats(x, [&](auto typed) {
          return kernels::mixture_of_experts(y.like(typed), typed, router.like(typed), gate.like(typed), up.like(typed),
                                             down.like(typed), choices, {normalize});
        });
      },
      "y"_a, "x"_a, "router"_a, "gate"_a, "up"_a, "down"_a, "choices"_a, nanobind::kw_only(), "normalize"_a = true,
      "route_experts on x @ router.T, and then apply_experts.");
  def(
      module, "gated_delta_rule",
      [](const AnyOutput& out, TensorView<float> state, const AnyInput& q, const AnyInput& k, const AnyInput& v,
         TensorView<const float> g, TensorView<const float> beta, std::optional<float> scale, bool normalize) {
        return visit_short_floats(q, [&](auto typed) {
          return kernels::gated_delta_rule(out.like(typed), state, typed, k.like(typed), v.like(typed), g, beta,
                                           {scale, normalize});
        });
      },
      "out"_a, "state"_a, "q"_a, "k"_a, "v"_a, "g"_a, "beta"_a, nanobind::kw_only(), "scale"_a = nanobind::none(),
      "normalize"_a = false, "Over [batch, heads, tokens, size]. The state is updated in place.");
  def(
      module, "causal_conv1d",
      [](const AnyOutput& y, const AnyInput& x, const AnyInput& weight, const std::optional<AnyInput>& bias,
         const std::optional<AnyOutput>& state, bool silu) {
        return visit_short_floats(x, [&](auto typed) {
          kernels::Conv1dOptions<typename decltype(typed)::value_type> options{.silu = silu};
          if (bias) options.bias = bias->like(typed);
          if (state) options.state = state->like(typed);
          return kernels::causal_conv1d(y.like(typed), typed, weight.like(typed), options);
        });
      },
      "y"_a, "x"_a, "weight"_a, nanobind::kw_only(), "bias"_a = nanobind::none(), "state"_a = nanobind::none(),
      "silu"_a = false,
      "Along the tokens of [batch, tokens, channels]. The state has the tokens before the first, and is updated in "
      "place.");
}

}  // namespace tegula::detail::python
