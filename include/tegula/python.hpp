// Binds a C++ function that makes an operation as a Python function on any library's arrays. It needs nanobind, and is
// not part of <tegula/tegula.hpp>.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>

#include <tegula/detail/python_bridge.hpp>
#include <tegula/tegula.hpp>

namespace tegula::python {

/// An array argument of any element type. Use it as AnyInput or AnyOutput.
template <bool Writes>
class AnyArray {
 public:
  template <class T>
  using View = TensorView<std::conditional_t<Writes, T, const T>>;

  explicit AnyArray(const detail::python::ArrayArgument& argument) : argument_(argument) {}

  DType dtype() const { return argument_.data.dtype; }
  /// Raises TypeError unless its elements are T.
  template <class T>
  View<T> as() const {
    require_one_of({dtype_of<T>});
    return detail::TensorAccess::make<View<T>>(argument_.data);
  }
  /// Calls `function` with `as<T>()`, for whichever of the Ts the array holds. Raises TypeError if it holds none.
  template <class... Ts, class Function>
  Operation<> visit(const Function& function) const {
    require_one_of({dtype_of<Ts>...});
    std::optional<Operation<>> work;
    static_cast<void>(((dtype() == dtype_of<Ts> && (work.emplace(function(as<Ts>())), true)) || ...));
    return *std::move(work);
  }
  /// As `as`, with the element type of `other`.
  template <class T>
  View<std::remove_const_t<T>> like(const TensorView<T>& /*other*/) const {
    return as<std::remove_const_t<T>>();
  }

 private:
  void require_one_of(std::initializer_list<DType> dtypes) const {
    for (const DType wanted : dtypes) {
      if (wanted == dtype()) return;
    }
    detail::python::refuse_dtype(argument_, dtypes);
  }

  detail::python::ArrayArgument argument_;
};

using AnyInput = AnyArray<false>;
using AnyOutput = AnyArray<true>;

}  // namespace tegula::python

namespace tegula::detail::python {

/// For each kind of parameter: the type that nanobind passes, and its conversion to the function's argument.
template <class T>
struct Parameter {
  static_assert(!std::is_base_of_v<nanobind::handle, T>,
                "tegula: the function runs without Python's lock, and so cannot take a Python object");
  using Given = T;
  static void note(const Given&, ArrayArgument&) {}
  static T&& take(Given& given, const ArrayArgument&) { return std::move(given); }
};

template <bool Writes>
struct Parameter<tegula::python::AnyArray<Writes>> {
  using Given = ArrayObject;
  static void note(Given given, ArrayArgument& argument) {
    argument.object = given.object;
    argument.writes = Writes;
  }
  static auto take(Given, const ArrayArgument& argument) { return tegula::python::AnyArray<Writes>(argument); }
};

template <class T>
struct Parameter<TensorView<T>> : Parameter<tegula::python::AnyArray<!std::is_const_v<T>>> {
  static TensorView<T> take(ArrayObject, const ArrayArgument& argument) {
    return tegula::python::AnyArray<!std::is_const_v<T>>(argument).template as<std::remove_const_t<T>>();
  }
};

template <class T>
requires std::is_same_v<typename Parameter<T>::Given, ArrayObject>
struct Parameter<std::optional<T>> {
  using Given = std::optional<ArrayObject>;
  static void note(Given given, ArrayArgument& argument) {
    if (given) Parameter<T>::note(*given, argument);
  }
  static std::optional<T> take(Given given, const ArrayArgument& argument) {
    return given ? std::optional<T>(Parameter<T>::take(*given, argument)) : std::nullopt;
  }
};

template <class Result, class... Parameters, std::size_t... Index>
auto with_arrays(const char* name, std::function<Result(Parameters...)> function, std::vector<std::string> names,
                 std::index_sequence<Index...>) {
  static_assert(Lazy<Result>, "tegula: the function must return a launch or another operation, and not run it");
  while (names.size() < sizeof...(Index)) names.push_back("argument " + std::to_string(names.size() + 1));
  return [&bridge = connect(), name = std::string(name), function = std::move(function),
          names = std::move(names)](typename Parameter<std::remove_cvref_t<Parameters>>::Given... given) {
    std::array<ArrayArgument, sizeof...(Index)> arguments{ArrayArgument{name.c_str(), names[Index].c_str()}...};
    (Parameter<std::remove_cvref_t<Parameters>>::note(given, arguments[Index]), ...);
    const auto make = [&] {
      return NodePtr(node_of(function(Parameter<std::remove_cvref_t<Parameters>>::take(given, arguments[Index])...)));
    };
    if (!bridge.call(arguments, std::cref(make))) throw nanobind::python_error();
  };
}

template <class Result, class... Parameters>
auto with_arrays(const char* name, std::function<Result(Parameters...)> function, std::vector<std::string> names) {
  return with_arrays(name, std::move(function), std::move(names), std::index_sequence_for<Parameters...>());
}

}  // namespace tegula::detail::python

namespace tegula::python {

/// Adds a function that returns None. A `TensorView<const T>` or AnyInput parameter takes any array, and a
/// `TensorView<T>` or AnyOutput any that may be written; each may be optional. `function` is called without the
/// GIL, and its operation runs on the caller's current stream. `extras` are nanobind's: names, defaults and a
/// docstring.
template <class Function, class... Extras>
void def(nanobind::module_& module, const char* name, Function function, const Extras&... extras) {
  std::vector<std::string> names;
  [[maybe_unused]] const auto note_name = [&](const auto& extra) {
    if constexpr (requires { extra.name_; })
      names.push_back(extra.name_ != nullptr ? extra.name_ : "argument " + std::to_string(names.size() + 1));
  };
  (note_name(extras), ...);
  module.def(name, detail::python::with_arrays(name, std::function(std::move(function)), std::move(names)), extras...);
}

}  // namespace tegula::python
