#include "tuning/stopwatch.hpp"

#include <array>
#include <chrono>

#include "backends/driver/cuda_backend.hpp"
#include "backends/vulkan/devices.hpp"
#include "runtime/operations/dispatch.hpp"

namespace tegula::detail {

namespace {

class HostClock final : public DeviceClock {
 public:
  void read(int reading, void*) override { readings_.at(reading) = std::chrono::steady_clock::now(); }
  double seconds() const override { return std::chrono::duration<double>(readings_[1] - readings_[0]).count(); }

 private:
  std::array<std::chrono::steady_clock::time_point, 2> readings_;
};

class GpuClock final : public DeviceClock {
 public:
  explicit GpuClock(const cuda::Gpu& gpu) : gpu_(gpu) {
    const cuda::ContextScope scope = gpu_.enter();
    for (cuda::Event& event : events_) {
      cuda::EventHandle handle = nullptr;
      check(gpu_.driver.event_create(&handle, 0));
      event.reset(handle, gpu_.driver.event_destroy);
    }
  }

  void read(int reading, void* stream) override {
    check(gpu_.driver.event_record(events_.at(reading).get(), static_cast<cuda::StreamHandle>(stream)));
  }
  double seconds() const override {
    const cuda::ContextScope scope = gpu_.enter();
    float milliseconds = 0;
    check(gpu_.driver.event_synchronize(events_[1].get()));
    check(gpu_.driver.event_milliseconds(&milliseconds, events_[0].get(), events_[1].get()));
    return milliseconds / 1e3;
  }

 private:
  void check(cuda::Result result) const { gpu_.driver.check(result, "time the GPU"); }

  const cuda::Gpu& gpu_;
  std::array<cuda::Event, 2> events_;
};

}  // namespace

Stopwatch::Stopwatch(Device device) : device_(device) {
  if (auto* gpu = dynamic_cast<vulkan::VulkanBackend*>(&Backend::of(device))) {
    clock_ = gpu->new_clock();
  } else if (device.is_gpu()) {
    clock_ = std::make_shared<GpuClock>(cuda::cuda_backend_of(device, "measure").gpu());
  } else {
    clock_ = std::make_shared<HostClock>();
  }
}

Operation<> Stopwatch::around(const Operation<>& work) const {
  const auto read = [&](int reading) {
    return operation_of({"clock", &Backend::of(device_), {}, [clock = clock_, reading](void* stream) {
                           clock->read(reading, stream);
                         }});
  };
  return read(0).then(work).then(read(1));
}

double Stopwatch::seconds() const { return clock_->seconds(); }

}  // namespace tegula::detail
