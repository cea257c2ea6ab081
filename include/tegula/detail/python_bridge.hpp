// How any extension module reaches the one in the `tegula` package, which does all the work on Python's arrays.
#pragma once

#include <nanobind/nanobind.h>

#include <span>
#include <tegula/detail/interop.hpp>
#include <tegula/error.hpp>

namespace tegula::detail::python {

/// Any Python object. Signatures show it as an array.
struct ArrayObject {
  PyObject* object = nullptr;
};

struct ArrayArgument {
  const char* function;
  const char* name;
  PyObject* object = nullptr;  // null if this parameter is no array, or is left out
  bool writes = false;
  TensorData data{};

  std::string described() const { return std::string(function) + ": " + name; }
};

/// Becomes a TypeError.
class WrongType : public Error {
 public:
  using Error::Error;
};

/// As NumPy and PyTorch name it.
inline std::string python_name_of(DType dtype) {
  if (dtype == DType::boolean) return "bool";
  if (dtype == DType::bf16) return "bfloat16";
  if (dtype == DType::e4m3) return "float8_e4m3fn";
  if (dtype == DType::e5m2) return "float8_e5m2";
  if (dtype == DType::e8m0) return "float8_e8m0fnu";
  const std::string name(name_of(dtype));
  const char* kind = name[0] == 'i' ? "int" : name[0] == 'u' ? "uint" : name[0] == 'f' ? "float" : nullptr;
  return kind != nullptr ? kind + name.substr(1) : std::string(name_of(dtype));
}

[[noreturn]] inline void refuse_dtype(const ArrayArgument& argument, std::initializer_list<DType> wanted) {
  std::string message = argument.described() + " is " + python_name_of(argument.data.dtype) + ", but must be ";
  for (const DType* dtype = wanted.begin(); dtype != wanted.end(); ++dtype) {
    message += (dtype == wanted.begin() ? "" : dtype + 1 == wanted.end() ? " or " : ", ") + python_name_of(*dtype);
  }
  throw WrongType(message);
}

struct Bridge {
  /// A function of the library. Its address tells two copies of the library apart. It must stay the first member.
  void (*of_library)(Device);
  /// Fills in each argument's data, then runs the operation from `make`. Returns false if it raised a Python exception.
  bool (*call)(std::span<ArrayArgument> arguments, const std::function<NodePtr()>& make);
};

inline constexpr const char* bridge_name = "tegula._native._bridge";
/// Each module has its own pointer.
[[gnu::visibility("hidden")]] inline const Bridge* connected_bridge = nullptr;

[[gnu::visibility("hidden")]] inline const Bridge& connect() {
  if (connected_bridge != nullptr) return *connected_bridge;
  const nanobind::object capsule = nanobind::module_::import_("tegula._native").attr("_bridge");
  const auto* bridge = static_cast<const Bridge*>(PyCapsule_GetPointer(capsule.ptr(), bridge_name));
  if (bridge == nullptr) throw nanobind::python_error();
  if (bridge->of_library != &interop::synchronize) {
    throw nanobind::import_error(
        "this module has another copy of Tegula than the `tegula` package, so their work could race; rebuild it with "
        "CMAKE_PREFIX_PATH set to what `python -m tegula prefix` prints");
  }
  return *(connected_bridge = bridge);
}

}  // namespace tegula::detail::python

template <>
struct nanobind::detail::type_caster<tegula::detail::python::ArrayObject> {
  NB_TYPE_CASTER(tegula::detail::python::ArrayObject, const_name("tegula.Array"))

  bool from_python(handle source, std::uint32_t, cleanup_list*) noexcept {
    value.object = source.ptr();
    return true;
  }
};
