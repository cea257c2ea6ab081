// Memory, streams and code from elsewhere. Tegula cannot check them, and trusts what it is told.
#pragma once

#include <tegula/operation.hpp>

namespace tegula {
namespace detail {

class ForeignCode;
enum class CodeKind : std::uint8_t { source, ptx, cubin };

struct TensorUse {
  TensorData tensor;
  bool writes = false;
};

}  // namespace detail

namespace unsafe {

/// A view of `count` elements that other code allocated on `device`. The view holds `owner` until the work on it has
/// finished. The elements must stay valid until then, and no other code may touch them during that work.
template <class T>
TensorView<T> borrow(Device device, T* address, std::size_t count, std::shared_ptr<const void> owner) {
  return detail::TensorAccess::make<TensorView<T>>(
      detail::TensorData::borrow(device, dtype_of<T>, address, count, std::move(owner)));
}

/// The address of a tensor's first element, on its device.
template <class T>
T* data(detail::TensorBase<T>& tensor) {
  return static_cast<T*>(detail::TensorAccess::data(tensor).address());
}
template <class T>
const T* data(const detail::TensorBase<T>& tensor) {
  return static_cast<const T*>(detail::TensorAccess::data(tensor).address());
}

/// Wraps a CUstream or cudaStream_t of `device`'s context; null is the legacy default stream. The result holds `owner`,
/// and the stream must stay valid for as long as it does.
Stream borrow_stream(Device device, void* stream, std::shared_ptr<const void> owner = nullptr);
/// The device for a CUcontext. Before you destroy the context, call the device's `synchronize` and drop everything made
/// on the device. A primary context gives `Device::cuda`.
Device borrow_context(void* context);

/// A tensor that foreign code uses, and how. It comes from `reads` or `writes`.
using Use = detail::TensorUse;

template <class T>
Use reads(const detail::TensorBase<T>& tensor) {
  return {detail::TensorAccess::data(tensor), false};
}
/// The code may read the tensor as well.
template <class Destination>
Use writes(Destination&& tensor) {
  return {detail::written(tensor), true};
}

/// Work that other code does on `device`, touching only what `uses` declares. On a GPU, `function` gets a CUstream,
/// and must queue its work there and return; in a graph, it is called once, under stream capture. On a CPU device it
/// gets null, and does the work. It may not run operations itself.
Operation<> external(std::string name, Device device, std::vector<Use> uses, std::function<void(void*)> function);

struct ForeignLaunch {
  Shape grid;   // blocks along x, y and z
  Shape block;  // threads, likewise
  int shared_bytes = 0;
};

/// A kernel in CUDA C++, PTX or a cubin. It is compiled and loaded when it first runs on each GPU.
class ForeignKernel {
 public:
  /// CUDA C++, in which `entry` is an `extern "C" __global__` function. `options` go to NVRTC.
  static ForeignKernel from_source(std::string source, std::string entry, std::vector<std::string> options = {}) {
    return {detail::CodeKind::source, std::move(source), std::move(entry), std::move(options)};
  }
  static ForeignKernel from_ptx(std::string ptx, std::string entry) {
    return {detail::CodeKind::ptx, std::move(ptx), std::move(entry), {}};
  }
  static ForeignKernel from_cubin(std::string bytes, std::string entry) {
    return {detail::CodeKind::cubin, std::move(bytes), std::move(entry), {}};
  }

  /// `reads(tensor)` and `writes(tensor)` become pointers, and give the device. Other arguments are copied as they are.
  template <class... Arguments>
  Operation<> operator()(const ForeignLaunch& launch, const Arguments&... arguments) const {
    std::vector<Use> uses;
    std::vector<std::string> bytes;
    (bind(arguments, uses, bytes), ...);
    return operation(launch, std::move(uses), std::move(bytes));
  }

 private:
  ForeignKernel(detail::CodeKind kind, std::string code, std::string entry, std::vector<std::string> options);
  Operation<> operation(const ForeignLaunch& launch, std::vector<Use> uses, std::vector<std::string> arguments) const;

  template <class Argument>
  static void bind(const Argument& argument, std::vector<Use>& uses, std::vector<std::string>& bytes) {
    if constexpr (std::is_same_v<Argument, Use>) {
      uses.push_back(argument);
      bind(argument.tensor.address(), uses, bytes);
    } else {
      static_assert(std::is_trivially_copyable_v<Argument>,
                    "tegula: pass a tensor to a foreign kernel as tg::unsafe::reads(...) or tg::unsafe::writes(...)");
      bytes.emplace_back(reinterpret_cast<const char*>(&argument), sizeof(Argument));
    }
  }

  std::shared_ptr<detail::ForeignCode> code_;
};

}  // namespace unsafe
}  // namespace tegula
