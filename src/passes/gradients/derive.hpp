// Derives a launch's backward pass, as a list of ordinary safe kernels. derive.cpp has the steps in order.
#pragma once

#include "passes/padding/mask_padding.hpp"

namespace tegula::detail::passes::gradients {

struct Request {
  struct Wanted {
    std::uint32_t parameters;  // a bit for each; they are all one tensor
    DType dtype;
  };

  LaunchSizes sizes;
  std::vector<std::optional<DType>> given;  // by parameter: the type of an output's gradient, if it has one
  std::vector<Wanted> wanted;
  int multiprocessors = 0;

  /// A bit for each parameter whose gradient is wanted.
  std::uint32_t inputs() const {
    std::uint32_t bits = 0;
    for (const Wanted& each : wanted) bits |= each.parameters;
    return bits;
  }
};

/// What a derived kernel's parameter is bound to.
struct Source {
  enum class Kind : std::uint8_t {
    argument,  // of the launch, or for an output its gradient, if that is given
    wanted,
    temporary,
    number,  // `index` itself
  };
  /// It takes every `step`-th position along an axis of the tensor, from `first` on. With no such axis, its extent
  /// is 1.
  struct Axis {
    int of_tensor = -1;
    i64 first = 0, extent = 1, step = 1;
  };

  Kind kind = Kind::argument;
  i64 index = 0;
  std::optional<std::vector<Axis>> view{};
};

struct Plan {
  struct Step {
    ir::Function function;  // verified
    Shape grid;
    std::vector<Source> sources;
    bool is_like_forward = false;  // so the launch's options suit it
  };

  std::vector<ir::Type> temporaries;
  std::vector<Source> zeroed;  // before the first step
  std::vector<Step> steps;
  std::vector<std::string> remarks;
};

/// A kernel that was traced for gradients.
class Forward {
 public:
  explicit Forward(ir::Function traced);
  Forward(const Forward&) = delete;
  Forward& operator=(const Forward&) = delete;

  /// A bit for each Scalar that steers an access. A request may let its plan rely on their values, and on no others.
  std::uint32_t steering_scalars() const { return steering_scalars_; }
  /// The plan serves only launches of these sizes, though other sizes mostly get the same kernels. Throws an Error,
  /// with the user's line, for what it cannot differentiate.
  Plan derive(const Request& request) const;

 private:
  PaddingMasks masks_;
  ir::Function function_;
  std::optional<ir::Function> masked_;
  std::uint32_t steering_scalars_;
};

}  // namespace tegula::detail::passes::gradients
