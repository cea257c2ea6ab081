// A user's function that makes a launch, compiled from text at run time and called with its types erased.
#pragma once

#include <functional>
#include <tegula/launch.hpp>
#include <tegula/tensor.hpp>
#include <utility>
#include <variant>

namespace tegula::detail {

struct EntryPoint {
  struct Parameter {
    enum class Kind : std::uint8_t { output, input, boolean, integer, real };
    Kind kind;
    DType dtype = DType::f32;              // of a tensor
    std::int64_t least = 0, greatest = 0;  // of an integer
  };
  using Value = std::variant<TensorData, std::int64_t, double>;

  std::vector<Parameter> parameters;
  /// The caller checks each value against its parameter.
  std::function<Launch(std::span<const Value>)> launch;
};

struct EntryPointSource {
  std::string text;
  std::string file;  // for messages; the text starts at `line` of it
  int line = 1;
  std::string folder;    // where its own headers are
  std::string function;  // the name of the function in it
};

/// Compiles the source against Tegula's headers and shared library, unless the disk cache has the result. The code
/// stays loaded. An Error has the compiler's messages.
const EntryPoint& load_entry_point(const EntryPointSource& source, const std::string& headers,
                                   const std::string& library);

template <class T>
struct EntryParameter {
  static_assert(std::is_arithmetic_v<T>, "tegula: the function's parameters must be tg::TensorViews and numbers");

  static EntryPoint::Parameter describe() {
    using Kind = EntryPoint::Parameter::Kind;
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      const auto greatest = std::min<std::uint64_t>(std::numeric_limits<T>::max(), INT64_MAX);
      return {Kind::integer, {}, std::numeric_limits<T>::min(), static_cast<std::int64_t>(greatest)};
    } else {
      return {std::is_same_v<T, bool> ? Kind::boolean : Kind::real};
    }
  }
  static T take(const EntryPoint::Value& value) {
    return static_cast<T>(std::get<std::conditional_t<std::is_integral_v<T>, std::int64_t, double>>(value));
  }
};

template <class T>
struct EntryParameter<TensorView<T>> {
  static EntryPoint::Parameter describe() {
    using Kind = EntryPoint::Parameter::Kind;
    return {std::is_const_v<T> ? Kind::input : Kind::output, dtype_of<std::remove_const_t<T>>};
  }
  static TensorView<T> take(const EntryPoint::Value& value) {
    return TensorAccess::make<TensorView<T>>(std::get<TensorData>(value));
  }
};

template <class Result, class... Parameters>
EntryPoint entry_point_of(Result (*function)(Parameters...)) {
  static_assert(std::is_same_v<Result, Launch>, "tegula: the function must return one tg::Launch, and not run it");
  return {{EntryParameter<std::remove_cvref_t<Parameters>>::describe()...},
          [function](std::span<const EntryPoint::Value> values) {
            return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
              return function(EntryParameter<std::remove_cvref_t<Parameters>>::take(values[Index])...);
            }
            (std::index_sequence_for<Parameters...>());
          }};
}

}  // namespace tegula::detail
