// Checks the arguments of `vjp`, and binds its plan to tensors.
#include <tegula/vjp.hpp>

#include "ir/printer.hpp"
#include "runtime/device/backend.hpp"
#include "runtime/launch/derived_plans.hpp"
#include "runtime/launch/launch_plan.hpp"
#include "runtime/tensors/tensor.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula {
namespace detail {
namespace {

using passes::gradients::Plan;
using passes::gradients::Request;
using passes::gradients::Source;

/// Matches the pairs with the launch's parameters.
class GradientBinder {
 public:
  explicit GradientBinder(const Launch& launch)
      : signature_(LaunchAccess::kernel(launch).signature()), arguments_(LaunchAccess::arguments(launch)) {}

  [[noreturn]] void refuse(const std::string& reason) const {
    fail_at(signature_.where, "cannot differentiate {}: {}", quote(signature_.name), reason);
  }

  /// A bit for each parameter that the pair names.
  std::uint32_t bind(const GradientPair& pair, bool is_output, int number) {
    const std::string_view role = is_output ? "output" : "input";
    if (pair.gradient.buffer == nullptr || (!pair.position && pair.tensor.buffer == nullptr))
      refuse(text("{} {} of the list, or its gradient, has been moved from", role, number + 1));
    std::uint32_t found = 0;
    for (int index = 0; index < count_of(arguments_); ++index) {
      const ir::Parameter& parameter = signature_.parameters[index];
      if (!parameter.is_tensor() || parameter.is_written() != is_output) continue;
      if (pair.position ? index != *pair.position : !is_same_view(pair.tensor, index)) continue;
      check_gradient(pair.gradient, index);
      found |= 1U << index;
    }
    if (found == 0 && pair.position)
      refuse(text("the launch has no {} at position {}, counting from 0", role, *pair.position));
    if (found == 0) {
      refuse(text("{0} {1} of the list, of shape {2}, is none of the launch's {0}s; name the very view that it takes",
                  role, number + 1, pair.tensor.shape));
    }
    if ((found & named_) != 0) refuse(text("{} is named twice", name(std::countr_zero(found & named_))));
    named_ |= found;
    if (!pair.position && !is_output) refuse_other_views(pair.tensor, found);
    return found;
  }

  /// `read` are the launch's arguments, with gradients in place of outputs.
  void refuse_overlaps(std::span<const GradientPair> inputs, const std::vector<Request::Wanted>& wanted,
                       const std::vector<Argument>& read) const {
    for (int index = 0; index < count_of(inputs); ++index) {
      const Footprint written = footprint_of(inputs[index].gradient);
      const auto require_apart = [&](Overlap found, const std::string& other) {
        if (found == Overlap::no) return;
        refuse(text("the gradient of {} may overlap {}; give it memory of its own",
                    name(std::countr_zero(wanted[index].parameters)), other));
      };
      require_apart(self_overlap(written), "itself");
      for (int other = 0; other < index; ++other)
        require_apart(overlap(written, footprint_of(inputs[other].gradient)), "that of another input");
      for (int other = 0; other < count_of(read); ++other) {
        if (!signature_.parameters[other].is_tensor()) continue;
        const Overlap found = overlap(written, footprint_of(read[other].tensor));
        const bool is_gradient = signature_.parameters[other].is_written() && (named_ >> other & 1) != 0;
        if (found != Overlap::no) require_apart(found, (is_gradient ? "that of " : "") + name(other));
      }
    }
  }

 private:
  std::string name(int index) const { return ir::describe_parameter(signature_.parameters[index], index); }

  bool is_same_view(const TensorData& tensor, int index) const {
    const TensorData& own = arguments_[index].tensor;
    return address_of(own) == address_of(tensor) && own.dtype == tensor.dtype && own.shape == tensor.shape &&
           own.strides == tensor.strides && (own.size() > 0 || own.buffer == tensor.buffer);
  }

  void check_gradient(const TensorData& gradient, int index) const {
    const TensorData& tensor = arguments_[index].tensor;
    if (!ir::is_float(tensor.dtype)) refuse(text("{} does not hold floats, so it has no gradient", name(index)));
    if (!ir::is_float(gradient.dtype) || gradient.dtype == DType::e8m0)
      refuse(text("the gradient of {} is {}, but must be of floats with a sign", name(index), gradient.dtype));
    if (gradient.shape != tensor.shape)
      refuse(text("{} is {}, but its gradient is {}", name(index), tensor.shape, gradient.shape));
    if (&gradient.buffer->backend() != &tensor.buffer->backend()) {
      refuse(text("{} is on device {}, but its gradient is on {}", name(index), tensor.device().name(),
                  gradient.device().name()));
    }
  }

  /// What flows through another view of the same memory would be left out.
  void refuse_other_views(const TensorData& tensor, std::uint32_t found) const {
    for (int index = 0; index < count_of(arguments_); ++index) {
      if ((found >> index & 1) != 0 || signature_.parameters[index].kind != ParameterKind::in ||
          overlap(footprint_of(tensor), footprint_of(arguments_[index].tensor)) == Overlap::no)
        continue;
      refuse(text("{} may overlap {}, which is another view; name each by its position, and add their gradients",
                  name(std::countr_zero(found)), name(index)));
    }
  }

  const ir::Function& signature_;
  std::span<const Argument> arguments_;
  std::uint32_t named_ = 0;
};

TensorData view_of(const TensorData& tensor, const std::vector<Source::Axis>& axes) {
  TensorData view{tensor.buffer, tensor.dtype, tensor.offset, {}, {}};
  for (const auto& [of_tensor, first, extent, step] : axes) {
    const i64 stride = of_tensor >= 0 ? tensor.strides[of_tensor] : 0;
    view.offset += first * stride;
    view.shape.push_back(extent), view.strides.push_back(stride * step);
  }
  return view;
}

}  // namespace
}  // namespace detail

using namespace detail;

struct Backward::State {
  std::shared_ptr<const DerivedPlan> derived;
  Device device;
  LaunchOptions options;
  std::vector<Argument> arguments;  // the launch's, with gradients in place of outputs
  std::vector<TensorData> wanted;

  /// Gives a vector of TensorData.
  NodePtr allocate() const {
    std::vector<NodePtr> allocations;
    for (const auto& [dtype, shape] : derived->plan.temporaries)
      allocations.push_back(transfer::allocate(device, dtype, shape, transfer::Contents::unspecified));
    return node::all(std::move(allocations), [](const std::vector<Box>& boxes) {
      std::vector<TensorData> tensors;
      for (const Box& tensor : boxes) tensors.push_back(unbox<TensorData>(tensor));
      return box(std::move(tensors));
    });
  }

  Argument argument_for(const Source& source, const std::vector<TensorData>& temporaries) const {
    if (source.kind == Source::Kind::number) return {{}, {}, Literal(source.index)};
    if (source.kind == Source::Kind::argument) return arguments[source.index];
    const TensorData& tensor = (source.kind == Source::Kind::wanted ? wanted : temporaries)[source.index];
    return {source.view ? view_of(tensor, *source.view) : tensor, {}, {}};
  }

  std::vector<Launch> launches(const std::vector<TensorData>& temporaries) const {
    std::vector<Launch> all;
    for (const Plan::Step& step : derived->plan.steps) {
      std::vector<Argument> bound;
      for (const Source& source : step.sources) {
        bound.push_back(argument_for(source, temporaries));
        bound.back().piece = step.function.parameters[bound.size() - 1].piece;
      }
      all.push_back(LaunchAccess::make(derived->kernels[all.size()], std::move(bound)));
      LaunchSettings& settings = LaunchAccess::settings(all.back());
      settings.grid = step.grid;
      if (step.is_like_forward) settings.options = options;
    }
    return all;
  }

  NodePtr run(const std::vector<TensorData>& temporaries) const {
    std::vector<Operation<>> steps;
    for (const Source& source : derived->plan.zeroed)
      steps.emplace_back(transfer::fill(argument_for(source, temporaries).tensor, 0));
    for (const Launch& launch : launches(temporaries)) steps.emplace_back(launch);
    return node_of(sequence(steps));
  }
};

Backward detail::derive_backward(const Launch& launch, std::span<const GradientPair> outputs,
                                 std::span<const GradientPair> inputs) {
  GradientBinder binder(launch);
  if (LaunchAccess::kernel(launch).signature().ragged_axis() >= 0) {
    binder.refuse(
        "only the device knows where the pieces of a ragged partition lie; use a plain partition, or add to a "
        "tg::Atomic");
  }
  const BoundLaunch bound(launch);
  const PreparedLaunch& prepared = bound.prepared();
  if (outputs.empty() || inputs.empty())
    binder.refuse("name at least one output and one input, each with its gradient");

  const auto state =
      std::make_shared<Backward::State>(Backward::State{nullptr,
                                                        prepared.backend->device(prepared.specialization.generator),
                                                        LaunchAccess::settings(launch).options,
                                                        {bound.arguments.begin(), bound.arguments.end()},
                                                        {}});
  Request request{{prepared.grid, bound.arguments}, {}, {}, state->device.multiprocessors()};
  request.given.resize(bound.arguments.size());
  for (int index = 0; index < count_of(outputs); ++index) {
    const int parameter = std::countr_zero(binder.bind(outputs[index], true, index));
    request.given[parameter] = outputs[index].gradient.dtype;
    state->arguments[parameter].tensor = outputs[index].gradient;
  }
  for (int index = 0; index < count_of(inputs); ++index) {
    request.wanted.push_back({binder.bind(inputs[index], false, index), inputs[index].gradient.dtype});
    state->wanted.push_back(inputs[index].gradient);
  }
  binder.refuse_overlaps(inputs, request.wanted, state->arguments);
  state->derived = derived_plan(*prepared.kernel, std::move(request));
  return Backward(state);
}

const Backward::State& Backward::state() const {
  if (state_ == nullptr) fail("this operation has been moved from");
  return *state_;
}

NodePtr node_of(const Backward& backward) {
  return node::then(backward.state().allocate(), [state = backward.state_](const Box& temporaries) {
    return state->run(unbox<std::vector<TensorData>>(temporaries));
  });
}

std::vector<Launch> Backward::launches() const {
  return state().launches(unbox<std::vector<TensorData>>(detail::sync(state().allocate())));
}

std::int64_t Backward::temporary_bytes() const {
  i64 bytes = 0;
  for (const auto& [dtype, shape] : state().derived->plan.temporaries) bytes += element_count(shape) * size_of(dtype);
  return bytes;
}

std::vector<std::string> Backward::remarks() const { return state().derived->plan.remarks; }

}  // namespace tegula
