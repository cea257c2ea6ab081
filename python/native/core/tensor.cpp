#include "tensor.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "foreign_array.hpp"

namespace tegula::detail::python {
namespace {

using namespace nb::literals;
using Pair = std::pair<int, int>;
using Extents = nb::typed<nb::tuple, int, nb::ellipsis>;

nb::handle tensor_type;

DType dtype_named(const std::string& name) {
  std::string names;
  for (int index = 0; index <= static_cast<int>(DType::f64); ++index) {
    const auto dtype = static_cast<DType>(index);
    if (dtype == DType::tf32 || dtype == DType::e2m1) continue;  // which DLPack lacks
    if (python_name_of(dtype) == name) return dtype;
    names += (names.empty() ? "" : ", ") + python_name_of(dtype);
  }
  throw Error("'" + name + "' is not an element type; use one of " + names);
}

TensorObject allocate(const std::vector<std::int64_t>& extents, const std::string& dtype,
                      const std::optional<std::string>& device_name, transfer::Contents contents) {
  const Device device = device_name ? Device::named(*device_name) : Device::best();
  note_gpu(device);
  const NodePtr node = transfer::allocate(device, dtype_named(dtype), Shape(std::span(extents)), contents);
  const nb::gil_scoped_release unlocked;
  return {unbox<TensorData>(sync(node))};
}

TensorObject import_array(ArrayObject array) try {
  if (const TensorObject* own = as_tensor(array.object)) return *own;
  ForeignArray foreign(array.object);
  const Device device = device_at(foreign.place());
  if (foreign.has_current_stream() && interop::is_being_captured(device, foreign.current_stream()))
    throw Error("cannot be imported while a graph is being captured; pass it to the kernel as it is");
  // Import through a capsule, which holds the memory even if the array is later given other memory.
  const TensorData data = foreign.view(device, nullptr);
  interop::keep_alive(data, shared_reference(foreign.owner()));
  TensorObject tensor{data, foreign.is_read_only()};
  if (!device.is_gpu()) return tensor;
  // The default stream now waits for the producer's. This step orders every other use after that.
  const nb::gil_scoped_release unlocked;
  interop::run_on_stream(device, nullptr, false, [&] {
    return node_of(unsafe::external("from_dlpack", device, {{data, true}}, [](void*) {}));
  });
  return tensor;
} catch (const WrongType& error) {
  throw WrongType(std::string("from_dlpack: the array ") + error.what());
} catch (const Error& error) {
  throw Error(std::string("from_dlpack: the array ") + error.what());
}

Pair place_of(const TensorObject& tensor) {
  const Device device = tensor.data.device();
  return device.is_gpu() ? Pair(kDLCUDA, ordinal_of(device)) : Pair(kDLCPU, 0);
}

/// The stream that must wait for the tensor, from DLPack's `stream` argument. With none, the caller must wait.
OptionalStream consumer_of(const TensorObject& tensor, std::optional<std::intptr_t> stream) {
  const Device device = tensor.data.device();
  if (stream.value_or(0) < -1 || (!device.is_gpu() && stream.value_or(-1) != -1))
    throw nb::value_error("stream must be None, -1 or, for a tensor on a GPU, a CUDA stream");
  if (!device.is_gpu() || stream == -1) return std::nullopt;
  // 1 is the legacy default stream. 2 is the per-thread one, which is ordered both ways with that.
  if (stream.value_or(1) <= 2) return interop::recently_borrowed(device, nullptr);
  const nb::object owner = library_helper("stream_owner")(*stream, ordinal_of(device));
  void* const handle = reinterpret_cast<void*>(*stream);
  return owner.is_none() ? interop::recently_borrowed(device, handle)
                         : unsafe::borrow_stream(device, handle, shared_reference(owner));
}

template <class Managed>
nb::object capsule_of(Managed* handle) {
  static constexpr const char* title = std::is_same_v<Managed, DLManagedTensor> ? "dltensor" : "dltensor_versioned";
  // A consumer renames the capsule when it takes over the tensor.
  return nb::steal(PyCapsule_New(handle, title, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, title) == 0) return;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, title));
    unused->deleter(unused);
  }));
}

nb::object export_tensor(const TensorObject& tensor, std::optional<std::intptr_t> stream,
                         std::optional<Pair> max_version, std::optional<Pair> device, std::optional<bool> copy) {
  if (copy.value_or(false) || (device && *device != place_of(tensor)))
    throw nb::buffer_error("a tegula.Tensor is exported where it is, with no copy; copy it in the other library");
  const bool is_versioned = max_version && max_version->first >= 1;
  if (tensor.is_read_only && !is_versioned)
    throw nb::buffer_error("the tensor is read-only, which a consumer from before DLPack 1.0 cannot be told");
  const OptionalStream consumer = consumer_of(tensor, stream);
  const auto unlocked = [](const auto& action) {
    const nb::gil_scoped_release release;
    return action();
  };
  return is_versioned
             ? capsule_of(unlocked([&] { return export_versioned(tensor.data, tensor.is_read_only, consumer); }))
             : capsule_of(unlocked([&] { return export_legacy(tensor.data, consumer); }));
}

Extents tuple_of(const Shape& shape) {
  nb::list extents;
  for (const std::int64_t extent : shape) extents.append(extent);
  return Extents(nb::tuple(extents));
}

}  // namespace

const TensorObject* as_tensor(nb::handle object) {
  return object.type().is(tensor_type) && nb::inst_ready(object) ? nb::inst_ptr<TensorObject>(object) : nullptr;
}

int ordinal_of(Device device) {
  const std::string name = device.name();
  return std::stoi(name.substr(name.find(':') + 1));
}

void define_tensor(nb::module_& module) {
  tensor_type =
      nb::class_<TensorObject>(module, "Tensor", nb::is_final(),
                               "Memory that Tegula holds. Pass it to a kernel, or to any library's from_dlpack.")
          .def_prop_ro("shape", [](const TensorObject& tensor) { return tuple_of(tensor.data.shape); })
          .def_prop_ro(
              "strides", [](const TensorObject& tensor) { return tuple_of(tensor.data.strides); }, "In elements.")
          .def_prop_ro("dtype", [](const TensorObject& tensor) { return python_name_of(tensor.data.dtype); })
          .def_prop_ro("device", [](const TensorObject& tensor) { return tensor.data.device().name(); })
          .def_ro("read_only", &TensorObject::is_read_only)
          .def("__dlpack_device__", place_of)
          .def("__dlpack__", export_tensor, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
               "dl_device"_a = nb::none(), "copy"_a = nb::none())
          .def(
              "__str__", [](const TensorObject& tensor) { return tensor.data.describe(); },
              nb::call_guard<nb::gil_scoped_release>())
          .def("__repr__", [](const TensorObject& tensor) {
            return "<tegula.Tensor " + python_name_of(tensor.data.dtype) + to_string(tensor.data.shape) + " on " +
                   tensor.data.device().name() + ">";
          });
  const auto define_maker = [&](const char* name, transfer::Contents contents, const char* meaning) {
    module.def(
        name,
        [contents](const std::vector<std::int64_t>& shape, const std::string& dtype,
                   const std::optional<std::string>& device) { return allocate(shape, dtype, device, contents); },
        "shape"_a, "dtype"_a = "float32", "device"_a = nb::none(), meaning);
  };
  define_maker("zeros", transfer::Contents::zeros, "A Tensor of zeros, on the named device or else the best.");
  define_maker("empty", transfer::Contents::unspecified, "As zeros, but its elements are unspecified.");
  module.def("from_dlpack", import_array, "array"_a, "A Tensor that shares the array's memory, and keeps it alive.");
}

}  // namespace tegula::detail::python
