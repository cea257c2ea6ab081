#include "call.hpp"

#include "foreign_array.hpp"
#include "tensor.hpp"

namespace tegula::detail::python {
namespace {

/// Runs `action`, and puts the argument's name before the message of any Error.
template <class Action>
void about(const ArrayArgument& argument, const Action& action) {
  try {
    action();
  } catch (const WrongType& error) {
    throw WrongType(argument.described() + " " + error.what());
  } catch (const Error& error) {
    throw Error(argument.described() + " " + error.what());
  }
}

class Call {
 public:
  explicit Call(std::span<ArrayArgument> arguments) : arguments_(arguments), foreign_(arguments.size()) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  /// A view that outlives the call, as one that the function has stored does, must keep its array.
  ~Call() {
    for (std::size_t index = 0; index < arguments_.size(); ++index) {
      const TensorData& view = arguments_[index].data;
      if (foreign_[index] && view.buffer.use_count() > 1)
        interop::keep_alive(view, shared_reference(foreign_[index]->owner()));
    }
  }

  void run(const std::function<NodePtr()>& make) {
    for_each_array(&Call::locate);
    // Otherwise a call on Tensors alone would escape a graph's capture.
    if (gpu_ && !stream_library_)
      stream_ = reinterpret_cast<void*>(nb::cast<std::uintptr_t>(library_helper("stream_in_use")(ordinal_of(*gpu_))));
    for_each_array(&Call::open);
    for (std::size_t index = 0; index < arguments_.size(); ++index) {
      if (foreign_[index] && arguments_[index].writes) foreign_[index]->note_write();
    }
    const nb::gil_scoped_release unlocked;
    gpu_ ? interop::run_on_stream(*gpu_, stream_, waits_, make) : static_cast<void>(sync(make()));
  }

 private:
  using Foreign = std::optional<ForeignArray>;

  void for_each_array(void (Call::*step)(ArrayArgument&, Foreign&)) {
    for (std::size_t index = 0; index < arguments_.size(); ++index) {
      ArrayArgument& argument = arguments_[index];
      if (argument.object != nullptr) about(argument, [&] { (this->*step)(argument, foreign_[index]); });
    }
  }

  /// The call's stream is that of the first array that has a current one.
  void locate(ArrayArgument& argument, Foreign& foreign) {
    if (const TensorObject* own = as_tensor(argument.object)) {
      argument.data = own->data;
      if (argument.writes && own->is_read_only) refuse_read_only();
      std::optional<Device>& chosen = own->data.device().is_gpu() ? gpu_ : host_;
      if (!chosen) chosen = own->data.device();
      return;
    }
    foreign.emplace(argument.object);
    const bool leads = foreign->has_current_stream() && !stream_library_;
    if (leads || (foreign->place().is_gpu() && !gpu_)) gpu_ = device_at(foreign->place());
    if (!leads) return;
    stream_ = foreign->current_stream();
    stream_library_ = foreign->library();
  }

  void open(ArrayArgument& argument, Foreign& foreign) {
    const Device device = !foreign                              ? argument.data.device()
                          : !foreign->place().is_gpu() && host_ ? *host_
                                                                : device_at(foreign->place());
    // Another GPU's streams would not be ordered with the call's stream.
    if (gpu_ && device != *gpu_ && !shares_memory(device, *gpu_))
      throw Error("is on " + device.name() + ", but the call is on " + gpu_->name() + "; put all arrays on one device");
    if (!foreign) return;
    const bool is_in_order = !gpu_ || foreign->library() == stream_library_;
    if (!is_in_order && interop::is_being_captured(*gpu_, stream_))
      throw Error("is of another library than the one that is capturing a graph; convert it before the capture");
    argument.data = foreign->view(device, is_in_order ? std::nullopt : std::optional(stream_));
    if (argument.writes && foreign->is_read_only()) refuse_read_only();
    if (is_in_order) return;
    // The array's library is not ordered with this stream, and could free or use the array at any time.
    interop::keep_alive(argument.data, shared_reference(foreign->owner()));
    waits_ = waits_ || !foreign->is_read_only();
  }

  static bool shares_memory(Device a, Device b) { return a.is_gpu() && ordinal_of(a) == ordinal_of(b); }
  [[noreturn]] static void refuse_read_only() {
    throw Error("is read-only, and so cannot be an output; pass a writable array, such as one from tegula.zeros");
  }

  std::span<ArrayArgument> arguments_;
  std::vector<Foreign> foreign_;
  std::optional<Device> gpu_;
  std::optional<Device> host_;  // of a tegula.Tensor, which may be `check`
  void* stream_ = nullptr;
  std::optional<Library> stream_library_;
  bool waits_ = false;
};

}  // namespace

bool call(std::span<ArrayArgument> arguments, const std::function<NodePtr()>& make) {
  release_dropped();
  try {
    Call(arguments).run(make);
    return true;
  } catch (const Error& error) {
    raise(error);
  } catch (nb::python_error& error) {
    error.restore();
  }
  return false;
}

}  // namespace tegula::detail::python
