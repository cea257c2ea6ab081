// What the Python module needs of the library: other libraries' arrays, streams and graph captures.
#pragma once

#include <optional>
#include <span>
#include <tegula/detail/node.hpp>
#include <tegula/detail/tensor_data.hpp>
#include <tegula/stream.hpp>

struct DLManagedTensor;

namespace tegula::detail::interop {

/// The device for a DLDevice. TEGULA_DEVICE chooses between `cpu` and `check`, and between `cuda` and `tileir`.
Device device_for(int device_type, int device_id);
/// A view of `array.dl_tensor` that does not keep it alive. It takes the wrapper since DLTensor has no tag to declare.
TensorData view_of(const DLManagedTensor& array, Device device);
/// Makes a view from `view_of` hold `owner` until the view's last use has ended.
void keep_alive(const TensorData& view, std::shared_ptr<const void> owner);

/// Borrows a CUstream. That takes several driver calls, so recent results are cached. The per-thread default stream
/// maps to the legacy default stream, which synchronises with that of every thread.
Stream recently_borrowed(Device device, void* handle);
bool is_being_captured(Device device, void* stream);
/// Queues the operation from `make` on a CUstream, along with anything else that this thread runs on that GPU
/// meanwhile. It first throws any known failure of earlier work there. If the stream is being captured, the work joins
/// that graph, which then owns the temporaries. With `waits`, it returns only when the work has ended.
void run_on_stream(Device device, void* stream, bool waits, const std::function<NodePtr()>& make);
/// Waits for all work in the GPU's context. Then throws the first of Tegula's failures that has not been thrown yet.
void synchronize(Device device);

/// Names Python's package folders, which are searched for NVIDIA's compilers.
void set_package_folders(std::vector<std::string> folders);
/// A thread that waits for a compiler polls `test`. If that returns true, the compilation ends with an Error.
void set_interrupt_test(bool (*test)());
/// The `tegula` command, as installed under `prefix`. Gives the exit status.
int run_command(std::span<const std::string> arguments, const std::string& prefix);

}  // namespace tegula::detail::interop
