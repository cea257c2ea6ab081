// Backward passes, losses and the optimiser.
#include <tegula/kernels/activations_backward.hpp>
#include <tegula/kernels/adamw.hpp>
#include <tegula/kernels/cross_entropy.hpp>
#include <tegula/kernels/embedding_backward.hpp>
#include <tegula/kernels/norm_rope.hpp>
#include <tegula/kernels/norms_backward.hpp>

#include "definitions.hpp"

namespace tegula::detail::python {
namespace {

void define_backward_passes(nanobind::module_& module) {
  def(
      module, "rms_norm_backward",
      [](const AnyOutput& dx, const AnyOutput& dweight, const AnyInput& dy, const AnyInput& x, const AnyInput& weight,
         double epsilon) {
        return visit_short_floats(x, [&](auto typed) {
          return kernels::rms_norm_backward(dx.like(typed), dweight.like(typed), dy.like(typed), typed,
                                            weight.like(typed), epsilon);
        });
      },
      "dx"_a, "dweight"_a, "dy"_a, "x"_a, "weight"_a, "epsilon"_a = 1e-6, "The gradients of rms_norm's x and weight.");
  def(
      module, "add_rms_norm_backward",
      [](const AnyOutput& dx, const AnyOutput& dweight, const AnyInput& dy, const AnyInput& dresidual,
         const AnyInput& residual, const AnyInput& weight, double epsilon) {
        return visit_short_floats(residual, [&](auto typed) {
          return kernels::add_rms_norm_backward(dx.like(typed), dweight.like(typed), dy.like(typed),
                                                dresidual.like(typed), typed, weight.like(typed), epsilon);
        });
      },
      "dx"_a, "dweight"_a, "dy"_a, "dresidual"_a, "residual"_a, "weight"_a, "epsilon"_a = 1e-6,
      "The gradients of add_rms_norm's inputs and weight, from those of its y and of the residual that it wrote.");
  def(
      module, "layer_norm_backward",
      [](const AnyOutput& dx, const AnyOutput& dweight, const AnyOutput& dbias, const AnyInput& dy, const AnyInput& x,
         const AnyInput& weight, double epsilon) {
        return visit_short_floats(x, [&](auto typed) {
          return kernels::layer_norm_backward(dx.like(typed), dweight.like(typed), dbias.like(typed), dy.like(typed),
                                              typed, weight.like(typed), epsilon);
        });
      },
      "dx"_a, "dweight"_a, "dbias"_a, "dy"_a, "x"_a, "weight"_a, "epsilon"_a = 1e-5,
      "The gradients of layer_norm's x, weight and bias.");
  def(
      module, "silu_multiply_backward",
      [](const AnyOutput& dgate, const AnyOutput& dup, const AnyInput& dy, const AnyInput& gate, const AnyInput& up,
         const std::optional<AnyOutput>& y) {
        return visit_short_floats(gate, [&](auto typed) {
          if (y)
            return kernels::silu_multiply_backward(dgate.like(typed), dup.like(typed), y->like(typed), dy.like(typed),
                                                   typed, up.like(typed));
          return kernels::silu_multiply_backward(dgate.like(typed), dup.like(typed), dy.like(typed), typed,
                                                 up.like(typed));
        });
      },
      "dgate"_a, "dup"_a, "dy"_a, "gate"_a, "up"_a, nanobind::kw_only(), "y"_a = nanobind::none(),
      "The gradients of silu_multiply's gate and up. y gets its result again.");
  def(
      module, "gelu_backward",
      [](const AnyOutput& dx, const AnyInput& dy, const AnyInput& x) {
        return visit_short_floats(
            x, [&](auto typed) { return kernels::gelu_backward(dx.like(typed), dy.like(typed), typed); });
      },
      "dx"_a, "dy"_a, "x"_a, "The gradient of gelu's x.");
  def(
      module, "gelu_tanh_backward",
      [](const AnyOutput& dx, const AnyInput& dy, const AnyInput& x) {
        return visit_short_floats(
            x, [&](auto typed) { return kernels::gelu_tanh_backward(dx.like(typed), dy.like(typed), typed); });
      },
      "dx"_a, "dy"_a, "x"_a, "The gradient of gelu_tanh's x.");
  def(
      module, "softmax_backward",
      [](const AnyOutput& dx, const AnyInput& dy, const AnyInput& y) {
        return visit_short_floats(
            y, [&](auto typed) { return kernels::softmax_backward(dx.like(typed), dy.like(typed), typed); });
      },
      "dx"_a, "dy"_a, "y"_a, "The gradient of softmax's x, from its y.");
  def(
      module, "embedding_backward",
      [](const AnyOutput& dtable, const AnyInput& dy, TensorView<const std::int64_t> ids, bool accumulate,
         std::optional<std::int64_t> padding_index) {
        return visit_short_floats(dy, [&](auto typed) {
          return kernels::embedding_backward(dtable.like(typed), typed, ids, {accumulate, padding_index});
        });
      },
      "dtable"_a, "dy"_a, "ids"_a, nanobind::kw_only(), "accumulate"_a = false, "padding_index"_a = nanobind::none(),
      "dtable[i] = the sum of the rows of dy whose id is i.");
}

void define_head_norms(nanobind::module_& module) {
  def(
      module, "rms_norm_rope",
      [](const AnyOutput& y, const AnyInput& x, const AnyInput& weight, TensorView<const float> frequencies,
         TensorView<const std::int64_t> positions, double epsilon) {
        return visit_short_floats(x, [&](auto typed) {
          return kernels::rms_norm_rope(y.like(typed), typed, weight.like(typed), frequencies, positions, epsilon);
        });
      },
      "y"_a, "x"_a, "weight"_a, "frequencies"_a, "positions"_a, "epsilon"_a = 1e-6,
      "y = rope(rms_norm(x)), for [batch, heads, tokens, size].");
  def(
      module, "rms_norm_rope_backward",
      [](const AnyOutput& dx, const AnyOutput& dweight, const AnyInput& dy, const AnyInput& x, const AnyInput& weight,
         TensorView<const float> frequencies, TensorView<const std::int64_t> positions, double epsilon) {
        return visit_short_floats(x, [&](auto typed) {
          return kernels::rms_norm_rope_backward(dx.like(typed), dweight.like(typed), dy.like(typed), typed,
                                                 weight.like(typed), frequencies, positions, epsilon);
        });
      },
      "dx"_a, "dweight"_a, "dy"_a, "x"_a, "weight"_a, "frequencies"_a, "positions"_a, "epsilon"_a = 1e-6,
      "The gradients of rms_norm_rope's x and weight.");
}

void define_losses(nanobind::module_& module) {
  using Labels = TensorView<const std::int64_t>;
  def(
      module, "cross_entropy",
      [](TensorView<float> losses, const AnyInput& logits, Labels labels, std::int64_t ignore_index,
         std::optional<TensorView<float>> lse) {
        return visit_short_floats(logits, [&](auto typed) {
          const kernels::CrossEntropyOptions options{ignore_index};
          return lse ? kernels::cross_entropy(losses, *lse, typed, labels, options)
                     : kernels::cross_entropy(losses, typed, labels, options);
        });
      },
      "losses"_a, "logits"_a, "labels"_a, nanobind::kw_only(), "ignore_index"_a = -100,
      "log_sum_exp"_a = nanobind::none(), "A loss for each row. log_sum_exp is an output, for the backward pass.");
  def(
      module, "cross_entropy_backward",
      [](const AnyOutput& dlogits, TensorView<const float> dlosses, TensorView<const float> lse, const AnyInput& logits,
         Labels labels, std::int64_t ignore_index) {
        return visit_short_floats(logits, [&](auto typed) {
          return kernels::cross_entropy_backward(dlogits.like(typed), dlosses, lse, typed, labels, {ignore_index});
        });
      },
      "dlogits"_a, "dlosses"_a, "log_sum_exp"_a, "logits"_a, "labels"_a, nanobind::kw_only(), "ignore_index"_a = -100,
      "dlogits = dlosses * (softmax(logits) - one_hot(labels)).");
  def(
      module, "linear_cross_entropy",
      [](TensorView<float> losses, const AnyInput& x, const AnyInput& weight, Labels labels,
         const std::optional<AnyOutput>& dx, const std::optional<AnyOutput>& dweight,
         std::optional<TensorView<const float>> dlosses, std::int64_t ignore_index, std::int64_t chunk_rows) {
        if (dx.has_value() != dweight.has_value() || dx.has_value() != dlosses.has_value())
          throw Error("linear_cross_entropy: pass all of dx, dweight and dlosses, or none");
        return visit_short_floats(x, [&](auto typed) {
          const kernels::CrossEntropyOptions options{ignore_index, chunk_rows};
          if (!dx) return kernels::linear_cross_entropy(losses, typed, weight.like(typed), labels, options);
          return kernels::linear_cross_entropy(losses, dx->like(typed), dweight->like(typed), *dlosses, typed,
                                               weight.like(typed), labels, options);
        });
      },
      "losses"_a, "x"_a, "weight"_a, "labels"_a, nanobind::kw_only(), "dx"_a = nanobind::none(),
      "dweight"_a = nanobind::none(), "dlosses"_a = nanobind::none(), "ignore_index"_a = -100, "chunk_rows"_a = 0,
      "cross_entropy of x @ weight.T, a chunk of rows at a time. dx and dweight get the gradients of sum(dlosses * "
      "losses).");
}

}  // namespace

void define_training(nanobind::module_& module) {
  define_backward_passes(module);
  define_head_norms(module);
  define_losses(module);
  def(
      module, "adamw",
      [](const AnyOutput& parameter, const AnyOutput& mean, const AnyOutput& mean_square, const AnyInput& gradient,
         double learning_rate, std::int64_t step, double beta1, double beta2, double epsilon, double weight_decay) {
        return parameter.visit<bf16, float>([&](auto typed) {
          return mean.visit<bf16, float>([&](auto moment) {
            return kernels::adamw(typed, moment, mean_square.like(moment), gradient.like(typed), learning_rate, step,
                                  {beta1, beta2, epsilon, weight_decay});
          });
        });
      },
      "parameter"_a, "mean"_a, "mean_square"_a, "gradient"_a, "learning_rate"_a, "step"_a, nanobind::kw_only(),
      "beta1"_a = 0.9, "beta2"_a = 0.999, "epsilon"_a = 1e-8, "weight_decay"_a = 0.01,
      "Updates the parameter and its two moments in place. Steps count from 1.");
}

}  // namespace tegula::detail::python
