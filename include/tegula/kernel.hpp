// A tile program, and the call that turns it into a launch.
#pragma once

#include <tegula/detail/binding.hpp>
#include <tegula/launch.hpp>

namespace tegula {

template <class Signature>
class Kernel;

/// Wraps a lambda that captures nothing. It is traced at the first launch for each combination of Const values and
/// partition shapes. Copies share their compiled code, and any thread may launch them.
template <class... Parameters>
class Kernel<void(Parameters...)> {
  using Function = void (*)(Parameters...);

 public:
  template <class Body>
  Kernel(std::string name, Body body, SourceLocation where = here()) {
    static_assert(std::is_convertible_v<Body, Function>,
                  "tegula: a kernel's lambda cannot capture; pass the value as a tg::Const or tg::Scalar parameter");
    if constexpr (std::is_convertible_v<Body, Function>) {
      const detail::KernelBody erased{reinterpret_cast<void (*)()>(static_cast<Function>(body)), &call};
      state_ = detail::define_kernel(std::move(name), {detail::BindingOf<Parameters>::type...}, erased, where);
    }
  }

  /// Takes a Partition for each Out, a Tensor or TensorView for each In and Atomic, and a number for each Scalar and
  /// Const.
  template <class... Arguments>
  Launch operator()(Arguments&&... arguments) const {
    static_assert(sizeof...(Arguments) == sizeof...(Parameters),
                  "tegula: wrong argument count: pass one for each of the kernel's parameters");
    std::vector<detail::Argument> bound;
    if constexpr (sizeof...(Arguments) == sizeof...(Parameters)) {
      bound.reserve(sizeof...(Arguments));
      (bound.emplace_back(detail::in_place<Parameters>(detail::pointer_to<Arguments>(arguments))), ...);
    }
    if constexpr ((detail::is_ragged<std::remove_cvref_t<Arguments>> || ...)) {
      using detail::segments_of;
      return detail::ragged_launch(state_, std::move(bound), std::array{segments_of(&arguments)...});
    } else {
      return detail::LaunchAccess::make(state_, std::move(bound));
    }
  }

 private:
  static void call(void (*function)(), std::span<const std::uint64_t> numbers) {
    [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      reinterpret_cast<Function>(function)(
          detail::BindingOf<Parameters>::handle(static_cast<int>(Index), numbers[Index])...);
    }
    (std::index_sequence_for<Parameters...>{});
  }

  std::shared_ptr<detail::KernelState> state_;
};

template <class Body>
Kernel(std::string, Body) -> Kernel<typename detail::SignatureOf<Body>::type>;
template <class Body>
Kernel(std::string, Body, SourceLocation) -> Kernel<typename detail::SignatureOf<Body>::type>;

}  // namespace tegula
