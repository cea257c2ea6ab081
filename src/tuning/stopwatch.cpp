#include "tuning/stopwatch.hpp"

#include <array>
#include <chrono>

#include "backends/cuda/cuda_backend.hpp"
#include "runtime/operations/dispatch.hpp"
#include "runtime/operations/node.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula::detail {

/// Reading 0 is the start, and 1 the end.
class Stopwatch::Clock {
 public:
  Clock() = default;
  Clock(const Clock&) = delete;
  Clock& operator=(const Clock&) = delete;
  virtual ~Clock() = default;

  virtual void read(int reading, void* stream) = 0;
  virtual double seconds() const = 0;
};

namespace {

class HostClock final : public Stopwatch::Clock {
 public:
  void read(int reading, void*) override { readings_.at(reading) = std::chrono::steady_clock::now(); }
  double seconds() const override { return std::chrono::duration<double>(readings_[1] - readings_[0]).count(); }

 private:
  std::array<std::chrono::steady_clock::time_point, 2> readings_;
};

/// The driver's functions that only timing needs.
struct TimingFunctions {
  cuda::Result (*destroy)(cuda::EventHandle) = nullptr;
  cuda::Result (*milliseconds)(float*, cuda::EventHandle start, cuda::EventHandle end) = nullptr;

  TimingFunctions() {
    std::string reason;
    const auto library = SharedLibrary::open("libcuda.so.1", reason);
    if (!library) fail("cannot time the GPU: {}", reason);
    library->load(destroy, "cuEventDestroy_v2");
    library->load(milliseconds, "cuEventElapsedTime");
  }
  static const TimingFunctions& get() {
    static const TimingFunctions functions;
    return functions;
  }
};

class GpuClock final : public Stopwatch::Clock {
 public:
  explicit GpuClock(const cuda::Gpu& gpu) : gpu_(gpu) {
    const cuda::ContextScope scope = gpu_.enter();
    for (cuda::Event& event : events_) {
      cuda::EventHandle handle = nullptr;
      check(gpu_.driver.event_create(&handle, 0));
      event.reset(handle, functions_.destroy);
    }
  }

  void read(int reading, void* stream) override {
    check(gpu_.driver.event_record(events_.at(reading).get(), static_cast<cuda::StreamHandle>(stream)));
  }
  double seconds() const override {
    const cuda::ContextScope scope = gpu_.enter();
    float milliseconds = 0;
    check(gpu_.driver.event_synchronize(events_[1].get()));
    check(functions_.milliseconds(&milliseconds, events_[0].get(), events_[1].get()));
    return milliseconds / 1e3;
  }

 private:
  void check(cuda::Result result) const { gpu_.driver.check(result, "time the GPU"); }

  const cuda::Gpu& gpu_;
  const TimingFunctions& functions_ = TimingFunctions::get();
  std::array<cuda::Event, 2> events_;
};

}  // namespace

Stopwatch::Stopwatch(Device device) : device_(device) {
  if (device.is_gpu()) {
    clock_ = std::make_shared<GpuClock>(cuda::cuda_backend_of(device, "measure").gpu());
  } else {
    clock_ = std::make_shared<HostClock>();
  }
}

Operation<> Stopwatch::around(const Operation<>& work) const {
  const auto read = [&](int reading) {
    const Task task{
        "clock", &Backend::of(device_), {}, [clock = clock_, reading](void* stream) { clock->read(reading, stream); }};
    return Operation<>(node::action([task](const Dispatch& dispatch) {
      dispatch.perform(task);
      return node::constant(nullptr);
    }));
  };
  return read(0).then(work).then(read(1));
}

double Stopwatch::seconds() const { return clock_->seconds(); }

}  // namespace tegula::detail
