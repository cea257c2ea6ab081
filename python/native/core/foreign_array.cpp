#include "foreign_array.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <map>

namespace tegula::detail::python {

/// DLPackExchangeAPI of version 1.3, which distributions' headers lack. It spares a call the microseconds of
/// `__dlpack__`. Each function returns 0, or raises.
struct ExchangeApi {
  std::uint32_t major, minor;
  const void* older;
  void (*unused[3])();
  int (*describe)(void* object, DLTensor*);
  int (*current_stream)(std::int32_t type, std::int32_t id, void** stream);
};

struct ArrayKind {
  Library library;
  nb::handle library_name;
  /// Only PyTorch's table is used, since the API cannot say that an array is read-only.
  const ExchangeApi* exchange = nullptr;
};

namespace {

const ArrayKind& kind_of(nb::handle object) {
  // The map holds a reference to each type, so that no other type can take its address.
  static auto* const kinds = new std::map<PyObject*, ArrayKind>;
  const nb::handle type = object.type();
  if (const auto found = kinds->find(type.ptr()); found != kinds->end()) return found->second;
  if (!nb::hasattr(type, "__dlpack__") || !nb::hasattr(type, "__dlpack_device__"))
    throw WrongType("is a " + nb::cast<std::string>(type.attr("__name__")) + ", but must be an array with DLPack");
  const nb::handle name = library_helper("library_of")(type).release();
  const std::map<std::string, Library> known{
      {"torch", Library::torch}, {"cupy", Library::cupy}, {"numpy", Library::numpy}, {"jax", Library::jax}};
  const auto found = known.find(nb::cast<std::string>(name));
  ArrayKind kind{found != known.end() ? found->second : Library::other, name};
  const nb::object table = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (constexpr const char* title = "dlpack_exchange_api";
      kind.library == Library::torch && PyCapsule_IsValid(table.ptr(), title) != 0) {
    const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(table.ptr(), title));
    if (api->major == 1 && api->describe != nullptr) kind.exchange = api;
  }
  return kinds->emplace(type.inc_ref().ptr(), kind).first->second;
}

/// What each call needs of PyTorch, looked up once.
struct Torch {
  nb::handle requires_grad, is_neg, storage_offset, untyped_storage, nbytes, is_grad_enabled, increment_version;

  static const Torch& get() {
    // This avoids a static initialiser, whose guard another thread could wait for while holding the GIL.
    static const Torch* instance = nullptr;
    if (instance != nullptr) return *instance;
    const nb::module_ torch = nb::module_::import_("torch");
    return *(instance =
                 new Torch{PyUnicode_InternFromString("requires_grad"), PyUnicode_InternFromString("is_neg"),
                           PyUnicode_InternFromString("storage_offset"), PyUnicode_InternFromString("untyped_storage"),
                           PyUnicode_InternFromString("nbytes"), nb::getattr(torch, "is_grad_enabled").release(),
                           nb::getattr(torch.attr("autograd").attr("graph"), "increment_version").release()});
  }
};

/// PyTorch lets a storage shrink beneath its tensors.
void require_storage(nb::handle tensor, const TensorData& data) {
  if (data.size() == 0) return;
  const Torch& torch = Torch::get();
  auto last = nb::cast<std::int64_t>(tensor.attr(torch.storage_offset)());
  for (int axis = 0; axis < data.shape.rank(); ++axis) last += (data.shape[axis] - 1) * data.strides[axis];
  if ((last + 1) * size_of(data.dtype) >
      nb::cast<std::int64_t>(tensor.attr(torch.untyped_storage)().attr(torch.nbytes)()))
    throw Error("its storage has been freed or shrunk");
}

std::vector<Device>& used_gpus() {
  static auto* const instance = new std::vector<Device>;
  return *instance;
}

}  // namespace

const std::vector<Device>& gpus_in_use() { return used_gpus(); }

void forget_gpus() { used_gpus().clear(); }

void note_gpu(Device device) {
  if (device.is_gpu() && std::ranges::count(used_gpus(), device) == 0) used_gpus().push_back(device);
}

Device device_at(DLPackDevice place) {
  static auto* const devices = new std::map<std::pair<std::int32_t, std::int32_t>, Device>;
  const std::pair key(place.type, place.id);
  if (const auto found = devices->find(key); found != devices->end()) return found->second;
  const Device device = interop::device_for(place.type, place.id);
  note_gpu(device);
  return devices->emplace(key, device).first->second;
}

ForeignArray::ForeignArray(nb::handle object) : object_(object), kind_(&kind_of(object)) {
  if (library() == Library::torch) refuse_lazy_tensor();
  if (kind_->exchange == nullptr) {
    const nb::object place = object.attr("__dlpack_device__")();
    place_ = {nb::cast<std::int32_t>(nb::int_(place[0])), nb::cast<std::int32_t>(nb::int_(place[1]))};
    return;
  }
  place_ = DLPackDevice::of(describe());
}

DLTensor ForeignArray::describe() const {
  DLTensor tensor{};
  if (kind_->exchange->describe(object_.ptr(), &tensor) != 0) throw nb::python_error();
  return tensor;
}

void ForeignArray::refuse_lazy_tensor() const {
  const Torch& torch = Torch::get();
  if (nb::getattr(object_, torch.requires_grad).is(Py_True) && torch.is_grad_enabled().is(Py_True)) {
    throw Error(
        "requires a gradient, which this call would lose; detach it, use torch.no_grad(), or make a custom operator");
  }
  if (object_.attr(torch.is_neg)().is(Py_True)) throw Error("is negated lazily; pass its resolve_neg()");
}

Library ForeignArray::library() const { return kind_->library; }

bool ForeignArray::has_current_stream() const {
  return place().is_gpu() && (library() == Library::torch || library() == Library::cupy);
}

void* ForeignArray::current_stream() const {
  void* stream = nullptr;
  if (kind_->exchange == nullptr) {
    const nb::object handle = library_helper("current_stream")(kind_->library_name, place().id);
    stream = reinterpret_cast<void*>(nb::cast<std::uintptr_t>(handle));
  } else if (kind_->exchange->current_stream(place().type, place().id, &stream) != 0) {
    throw nb::python_error();
  }
  return stream;
}

/// The capsule is never marked as used, so it calls the producer's deleter itself, under the GIL.
DLTensor ForeignArray::open_capsule(nb::handle stream) {
  capsule_ = library_helper("export")(object_, kind_->library_name, stream);
  const auto contents = [&](const char* title) {
    return PyCapsule_IsValid(capsule_.ptr(), title) != 0 ? PyCapsule_GetPointer(capsule_.ptr(), title) : nullptr;
  };
  DLTensor tensor{};
  if (const auto* managed = static_cast<const DLManagedTensorVersioned*>(contents("dltensor_versioned"))) {
    if (managed->version.major != 1)
      throw Error("is of DLPack " + std::to_string(managed->version.major) + ", but Tegula reads 1");
    tensor = managed->dl_tensor;
    is_read_only_ = (managed->flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)) != 0;
  } else if (const auto* legacy = static_cast<const DLManagedTensor*>(contents("dltensor"))) {
    tensor = legacy->dl_tensor;
    // A legacy capsule has no read-only flag. Only the known libraries never export a read-only array in one.
    is_read_only_ = library() == Library::other;
  } else {
    throw WrongType("gave no unused DLPack capsule");
  }
  is_read_only_ = is_read_only_ || library() == Library::jax;
  if (device_at(DLPackDevice::of(tensor)) != device_at(place_))
    throw Error("is not on the device that its __dlpack_device__ names");
  return tensor;
}

TensorData ForeignArray::view(Device device, std::optional<void*> stream) {
  constexpr std::intptr_t no_wait = -1, legacy_default = 1, per_thread_default = 2;
  DLManagedTensor array{};
  if (kind_->exchange != nullptr && !stream) {
    // The description points into the tensor, so it is read again now: Python may have run since.
    array.dl_tensor = describe();
  } else if (!place().is_gpu()) {
    array.dl_tensor = open_capsule(nb::none());
  } else {
    // Work for the per-thread default stream goes to the legacy one, which every library can name.
    const std::intptr_t handle = stream ? reinterpret_cast<std::intptr_t>(*stream) : no_wait;
    array.dl_tensor = open_capsule(nb::int_(handle == 0 || handle == per_thread_default ? legacy_default : handle));
  }
  try {
    TensorData data = interop::view_of(array, device);
    if (library() == Library::torch) require_storage(object_, data);
    return data;
  } catch (const Error& error) {
    throw Error(std::string("cannot be used: ") + error.what());
  }
}

void ForeignArray::note_write() const {
  if (library() == Library::torch) Torch::get().increment_version(object_);
}

}  // namespace tegula::detail::python
