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
/// Has a view from `view_of` hold `owner` until its last use has ended.
void keep_alive(const TensorData& view, std::shared_ptr<const void> owner);

/// Borrowing a CUstream takes several calls to the driver, so the latest ones are kept. For the per-thread default
/// stream it gives the legacy one, which is ordered both ways with that of every thread.
Stream recently_borrowed(Device device, void* handle);
bool is_being_captured(Device device, void* stream);
/// Queues the operation that `make` gives on a CUstream of a GPU, with all else that this thread runs there meanwhile.
/// First it throws any failure of earlier work on that GPU that has come to light. If the stream's owner is capturing
/// it, the work joins that graph, which then holds the temporaries. With `waits`, it returns once the work has ended.
void run_on_stream(Device device, void* stream, bool waits, const std::function<NodePtr()>& make);
/// Waits for all the work in the GPU's context, and throws the first failure of Tegula's that has not been thrown yet.
void synchronize(Device device);

/// Where Python's packages are, among which NVIDIA's compilers may be.
void set_package_folders(std::vector<std::string> folders);
/// A thread that waits for a compiler calls `test` now and then. If that gives true, the compilation ends in an Error.
void set_interrupt_test(bool (*test)());
/// The `tegula` command, as installed under `prefix`. Gives the exit status.
int run_command(std::span<const std::string> arguments, const std::string& prefix);

}  // namespace tegula::detail::interop
