// The AdamW optimiser's step.
#pragma once

#include <tegula/kernels/elementwise.hpp>

namespace tegula::kernels {

/// The defaults are PyTorch's.
struct AdamWOptions {
  double beta1 = 0.9, beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;
};

namespace detail {

/// Each beta arrives as one less itself, which f32 holds far more closely.
template <class R, class P, class M, class G>
void adamw_program(Out<P, 3> parameter, Out<M, 3> mean, Out<M, 3> mean_square, In<G, 3> gradient, Scalar<double> rate,
                   Scalar<std::int64_t> step, Scalar<R> gain1, Scalar<R> gain2, Scalar<R> epsilon, Scalar<R> decay,
                   Const<bool> is_coarse) {
  require(step >= 1, "adamw: steps count from 1");
  assert_that((rate >= 0) & (rate < highest<double>), "adamw: the learning rate must be finite and not negative");
  const auto unbiasing = [&](const Scalar<R>& gain) { return -1 / expm1(cast<R>(step) * log1p(-gain)); };
  const auto g = cast<R>(gradient.load_like(parameter));
  const auto first = cast<R>(mean.load()) * (1 - gain1) + g * gain1;
  const auto second = cast<R>(mean_square.load()) * (1 - gain2) + g * gain2 * g;
  const auto p = cast<R>(parameter.load());
  const auto above = first * unbiasing(gain1);
  const auto below = (is_coarse ? approximate::sqrt(second) : sqrt(second)) * sqrt(unbiasing(gain2)) + epsilon;
  const auto change = is_coarse ? approximate::divide(above, below) : above / below;
  parameter.store(cast<P>(p - cast<R>(rate) * (p * decay + change)));
  mean.store(cast<M>(first));
  mean_square.store(cast<M>(second));
}

}  // namespace detail

/// Updates a parameter and its two moments in place, as `torch.optim.AdamW` does. The moments start as zeros, and
/// `step` at 1. The rate and the step are numbers, or Variables of double and int64_t, so that a graph can be replayed.
template <detail::WritableFloats Parameter, detail::WritableFloats Mean, detail::WritableFloats MeanSquare,
          detail::ReadableFloats Gradient, class Rate, class Step>
Operation<> adamw(Parameter&& parameter, Mean&& mean, MeanSquare&& mean_square, const Gradient& gradient,
                  const Rate& learning_rate, const Step& step, const AdamWOptions& options = {}) {
  using namespace detail;
  using P = ElementOf<Parameter>;
  using M = ElementOf<Mean>;
  static_assert(sizeof(M) > 1 && !std::is_same_v<M, f16>,
                "tegula: adamw's moments must be bf16, float or double, since small squares underflow narrower ranges");
  const Arguments arguments("adamw");
  arguments.need_shape("mean", mean.shape(), parameter.shape(), "as the parameter is");
  arguments.need_shape("mean_square", mean_square.shape(), parameter.shape(), "as the parameter is");
  arguments.need_shape("the gradient", gradient.shape(), parameter.shape(), "as the parameter is");
  for (const double beta : {options.beta1, options.beta2}) {
    if (!(beta >= 0 && beta < 1))
      arguments.refuse("a beta is " + std::to_string(beta) + ", but must be from 0 up to 1");
  }
  for (const double figure : {options.epsilon, options.weight_decay}) {
    if (!(figure >= 0 && std::isfinite(figure)))
      arguments.refuse("epsilon and weight_decay must be finite and not negative, but one is " +
                       std::to_string(figure));
  }
  auto [p, first, second, g] =
      with_three_axes(arguments, 0, parameter.view(), mean.view(), mean_square.view(), gradient.view());
  const Shape tile = flat_tile(2 * elementwise_tile<P, M>(p.device()), p, first, second, g);
  // With 16-bit moments, exact roots and quotients take longer than memory does. Epsilon hides a flushed square.
  const bool is_coarse = sizeof(M) == 2 && options.epsilon >= 1e-12;
  return kernel_for<adamw_program<Real<P, M, ElementOf<Gradient>>, P, M, ElementOf<Gradient>>>("adamw")(
      p.partition(tile), first.partition(tile), second.partition(tile), g, learning_rate, step, 1 - options.beta1,
      1 - options.beta2, options.epsilon, options.weight_decay, is_coarse);
}

}  // namespace tegula::kernels
