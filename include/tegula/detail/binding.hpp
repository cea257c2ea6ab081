// For each kind of parameter: its erased type, the argument that it takes, and its handle during a trace.
#pragma once

#include <tegula/atomic.hpp>
#include <tegula/detail/signature.hpp>
#include <tegula/parameters.hpp>
#include <tegula/tensor.hpp>
#include <tegula/variable.hpp>

namespace tegula::detail {

/// A partition that is a temporary, whose hold on its memory can be taken over.
template <class T>
struct Expiring {
  Partition<T>* partition;
  operator const void*() const { return partition; }
};

template <class Given, class T>
auto pointer_to(T& argument) {
  return &argument;
}
template <class Given, class T>
requires std::is_same_v<Given, Partition<T>> Expiring<T> pointer_to(Partition<T>& partition) { return {&partition}; }

template <class Argument>
inline constexpr bool is_ragged = false;
template <class T>
inline constexpr bool is_ragged<RaggedPartition<T>> = true;
inline const Segments* segments_of(const void*) { return nullptr; }

template <class Parameter>
struct Binding {
  static_assert(never<Parameter>,
                "tegula: a kernel's parameters must be tg::In, tg::Out, tg::Atomic, tg::Scalar or tg::Const");
};

template <class Handle, ParameterKind Kind>
struct TensorBinding {
  static constexpr ParameterType type{Kind, dtype_of<typename Handle::value_type>, Handle::rank};
  static Handle handle(int index, std::uint64_t) { return Handle(trace::parameter(index)); }

  template <class T>
  static constexpr void check_element() {
    static_assert(dtype_of<T> == type.dtype, "tegula: wrong element type: the tensor's differs from the parameter's");
  }
};

template <class T, int Rank>
struct Binding<In<T, Rank>> : TensorBinding<In<T, Rank>, ParameterKind::in> {
  template <class U>
  static Argument bind(const TensorBase<U>* tensor) {
    Binding::template check_element<U>();
    return {TensorAccess::data(*tensor), {}, {}};
  }
  template <class Void = void>
  static Argument bind(const void*) {
    static_assert(never<Void>, "tegula: an In parameter takes a Tensor or a TensorView");
    return {};
  }
};

template <class T, int Rank>
struct Binding<Out<T, Rank>> : TensorBinding<Out<T, Rank>, ParameterKind::out> {
  template <class U>
  static Argument bind(const Partition<U>* partition) {
    Binding::template check_element<U>();
    return {TensorAccess::data(*partition), partition->tile_shape(), {}};
  }
  template <class U>
  static Argument bind(Expiring<U> given) {
    Binding::template check_element<U>();
    return {TensorAccess::take(*given.partition), given.partition->tile_shape()};
  }
  template <class U>
  static Argument bind(const RaggedPartition<U>* partition) {
    Binding::template check_element<U>();
    return {TensorAccess::data(*partition), partition->tile_shape(), {}};
  }
  template <class Void = void>
  static Argument bind(const void*) {
    static_assert(never<Void>, "tegula: an Out parameter takes tensor.partition({...})");
    return {};
  }
};

template <class T, int Rank>
struct Binding<Atomic<T, Rank>> : TensorBinding<Atomic<T, Rank>, ParameterKind::atomic> {
  template <class U>
  static Argument bind(TensorBase<U>* tensor) {
    static_assert(!std::is_const_v<U>, "tegula: a const tensor cannot be an output");
    Binding::template check_element<U>();
    return {TensorAccess::data(*tensor), {}, {}};
  }
  template <class Void = void>
  static Argument bind(const void*) {
    static_assert(never<Void>,
                  "tegula: an Atomic parameter takes a Tensor or a TensorView; a const tensor cannot be an output");
    return {};
  }
};

struct NumberBinding {
  template <class T>
  static Argument bind(const tegula::Variable<T>* variable) {
    return argument_of(*variable);
  }
  template <class Number>
  static Argument bind(const Number* number) {
    static_assert(HostNumber<Number>, "tegula: a Scalar or Const parameter takes a number or a tg::Variable");
    return {{}, {}, Literal(*number)};
  }
};

template <class T>
struct Binding<Scalar<T>> : NumberBinding {
  static constexpr ParameterType type{ParameterKind::scalar, dtype_of<T>, 0};
  static Scalar<T> handle(int, std::uint64_t number) { return adopt<T, 0>(trace::scalar_argument(number)); }
};

template <Element T>
struct Binding<Const<T>> : NumberBinding {
  static constexpr ParameterType type{ParameterKind::constant, dtype_of<T>, 0};
  static Const<T> handle(int, std::uint64_t bits) {
    if constexpr (std::is_same_v<T, double>) {
      return std::bit_cast<double>(bits);
    } else if constexpr (std::is_same_v<T, float>) {
      return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    } else if constexpr (Floating<T>) {
      return T::from_bits(static_cast<decltype(T().bits())>(bits));
    } else {
      return static_cast<T>(bits);
    }
  }
};

template <class T>
requires std::is_enum_v<T>
struct Binding<Const<T>> {
  using Underlying = std::underlying_type_t<T>;
  static constexpr ParameterType type{ParameterKind::constant, dtype_of<Underlying>, 0};
  static Const<T> handle(int, std::uint64_t bits) { return static_cast<T>(static_cast<Underlying>(bits)); }
  static Argument bind(const T* value) { return {{}, {}, Literal(static_cast<Underlying>(*value))}; }
};

template <class Parameter>
using BindingOf = Binding<std::remove_cvref_t<Parameter>>;

/// Lets a container build an Argument where it will stay. They are large, and a launch has little time. A lambda would
/// do, but the container's code would then be compiled again for each argument of each kernel.
template <class Parameter, class Pointer>
struct InPlace {
  Pointer argument;
  operator Argument() const { return BindingOf<Parameter>::bind(argument); }
};

template <class Parameter, class Pointer>
InPlace<Parameter, Pointer> in_place(Pointer argument) {
  return {argument};
}

/// The function type of a lambda or a function pointer.
template <class Body>
struct SignatureOf {
  static_assert(
      requires { &Body::operator(); }, "tegula: a kernel's lambda must name its parameters' types, not auto");
  using type = typename SignatureOf<decltype(&Body::operator())>::type;
};
template <class Result, class... Parameters, bool NoExcept>
struct SignatureOf<Result (*)(Parameters...) noexcept(NoExcept)> {
  static_assert(std::is_void_v<Result>, "tegula: a kernel returns nothing; store its result to a tg::Out");
  static_assert(!NoExcept, "tegula: a kernel cannot be noexcept, since tracing it reports mistakes by throwing");
  using type = void(Parameters...);
};
template <class Result, class Lambda, class... Parameters, bool NoExcept>
struct SignatureOf<Result (Lambda::*)(Parameters...) const noexcept(NoExcept)>
    : SignatureOf<Result (*)(Parameters...) noexcept(NoExcept)> {};
template <class Result, class Lambda, class... Parameters>
struct SignatureOf<Result (Lambda::*)(Parameters...)> : SignatureOf<Result (*)(Parameters...)> {};

}  // namespace tegula::detail
