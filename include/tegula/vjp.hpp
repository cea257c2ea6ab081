// The backward pass of a launch, derived from its kernel.
#pragma once

#include <tegula/launch.hpp>
#include <tegula/tensor.hpp>

namespace tegula {

class Backward;

namespace detail {

/// One of a launch's arguments, and its gradient.
struct GradientPair {
  std::optional<int> position;  // or else `tensor` names it
  TensorData tensor, gradient;
};

/// `vjp`, for element types that are known only at run time.
Backward derive_backward(const Launch& launch, std::span<const GradientPair> outputs,
                         std::span<const GradientPair> inputs);

}  // namespace detail

/// An output of a launch, and the gradient that it is given.
class OutputGradient {
 public:
  template <class T, class U>
  OutputGradient(const detail::TensorBase<T>& output, const detail::TensorBase<U>& given)
      : pair_{std::nullopt, detail::TensorAccess::data(output), detail::TensorAccess::data(given)} {}
  /// By the argument's position, from 0.
  template <class U>
  OutputGradient(detail::Axis argument, const detail::TensorBase<U>& given)
      : pair_{int{argument}, {}, detail::TensorAccess::data(given)} {}

  operator const detail::GradientPair&() const { return pair_; }

 private:
  detail::GradientPair pair_;
};

/// An input of a launch, and the tensor that its gradient overwrites.
class InputGradient {
 public:
  /// If the launch takes the input more than once, the gradient is the sum over those arguments.
  template <class T, class Destination>
  InputGradient(const detail::TensorBase<T>& input, Destination&& to)
      : pair_{std::nullopt, detail::TensorAccess::data(input), detail::written(to)} {}
  /// By the argument's position, from 0. Every other argument is a constant, whatever memory it shares.
  template <class Destination>
  InputGradient(detail::Axis argument, Destination&& to) : pair_{int{argument}, {}, detail::written(to)} {}

  operator const detail::GradientPair&() const { return pair_; }

 private:
  detail::GradientPair pair_;
};

/// The operation that `vjp` gives. It keeps its tensors alive, and each run takes its temporaries from the device's
/// pool.
class [[nodiscard]] Backward : public detail::Composable<Backward, void> {
 public:
  /// Its launches in order, to be examined as by `Launch::explain`. They get temporaries of their own.
  std::vector<Launch> launches() const;
  /// The size of the temporaries of one run.
  std::int64_t temporary_bytes() const;
  /// Where it adds atomically or takes a slow way: each with the line, the reason and any remedy.
  std::vector<std::string> remarks() const;

 private:
  struct State;
  friend Backward detail::derive_backward(const Launch&, std::span<const detail::GradientPair>,
                                          std::span<const detail::GradientPair>);
  friend detail::NodePtr node_of(const Backward& backward);
  explicit Backward(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State& state() const;

  std::shared_ptr<const State> state_;
};

/// The vector-Jacobian product of a safe kernel's launch: an operation that computes the gradients of `inputs` from
/// those of `outputs`. It reads the launch's inputs and never its outputs, so the launch need not have run. Throws an
/// Error, with the kernel's line, if it cannot derive them.
inline Backward vjp(const Launch& launch, const std::vector<OutputGradient>& outputs,
                    const std::vector<InputGradient>& inputs) {
  using Pairs = std::vector<detail::GradientPair>;
  return detail::derive_backward(launch, Pairs(outputs.begin(), outputs.end()), Pairs(inputs.begin(), inputs.end()));
}

}  // namespace tegula
