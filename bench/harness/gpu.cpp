#include "bench/harness/gpu.hpp"

#include "backends/driver/cuda_queue.hpp"
#include "backends/vulkan/devices.hpp"
#include "runtime/device/stream.hpp"
#include "support/text.hpp"

namespace bench {
namespace {

using namespace tg::detail;

/// Several times the L2 of any supported card.
constexpr i64 flush_bytes = i64{256} << 20;

Backend& backend_of(tg::Device device) {
  if (!device.is_gpu())
    fail("the benchmarks need a GPU, but the device is {}; `make demo` times any device", device.name());
  return Backend::of(device);
}

}  // namespace

Gpu::Gpu(tg::Device device)
    : device_(device),
      backend_(backend_of(device)),
      stream_(device),
      flush_(tg::Tensor<std::uint8_t>::zeros(device, {flush_bytes})) {
  if (dynamic_cast<vulkan::VulkanBackend*>(&backend_) == nullptr) {
    context_.emplace(cuda().driver, cuda().context);
    handle_ = static_cast<cuda::CudaQueue&>(StreamState::queue_of(stream_)).stream();
  }
  share_stream(true);
}

const cuda::Gpu& Gpu::cuda() const { return cuda::cuda_backend_of(device_, "this benchmark").gpu(); }

void Gpu::share_stream(bool is_on) const {
  device_.set_dependent_launch(!is_on);
  const SchedulerLock lock;
  backend_.sole_queue = is_on ? &StreamState::queue_of(stream_) : nullptr;
}

Work Gpu::work(const tg::Launch& launch) const {
  return [launch] { launch.submit(); };
}

Work Gpu::work(const tg::Operation<>& operation) const {
  return [operation] { operation.submit(); };
}

void Gpu::in_order(const std::function<void(void*)>& work) const {
  if (is_cuda()) return work(handle_);
  backend_.perform({"benchmark", &backend_, {}, work}, {&StreamState::queue_of(stream_)});
}

Work Gpu::copy(std::byte* to, const std::byte* from, i64 bytes) const {
  return [=, this] { in_order([&](void* stream) { backend_.copy(to, from, bytes, stream); }); };
}

void Gpu::poison(std::byte* address, i64 bytes) const {
  in_order([&](void* stream) { backend_.fill(address, 1, 0xff, bytes, stream); });
}

std::vector<double> Gpu::by_events(int count, const std::function<void(int)>& run) const {
  const cuda::Driver& driver = cuda().driver;
  const auto check = [&](int result) { driver.check(result, "time the GPU"); };
  std::vector<std::array<Event, 2>> events(count);
  for (auto& [start, end] : events) {
    check(driver.event_create(&start, 0));
    check(driver.event_create(&end, 0));
  }
  for (int index = 0; index < count; ++index) {
    poison(address_of(flush_), flush_bytes);
    check(driver.event_record(events[index][0], handle_));
    run(index);
    check(driver.event_record(events[index][1], handle_));
  }
  check(driver.stream_synchronize(handle_));
  std::vector<double> seconds;
  for (const auto& pair : events) {
    float milliseconds = 0;
    check(driver.event_milliseconds(&milliseconds, pair[0], pair[1]));
    seconds.push_back(milliseconds / 1e3);
    for (Event event : pair) check(driver.event_destroy(event));
  }
  return seconds;
}

std::vector<double> Gpu::by_timestamps(int count, const std::function<void(int)>& run) const {
  std::vector<std::shared_ptr<DeviceClock>> clocks(count);
  for (auto& clock : clocks) clock = static_cast<vulkan::VulkanBackend&>(backend_).new_clock();
  for (int index = 0; index < count; ++index) {
    poison(address_of(flush_), flush_bytes);
    in_order([&](void* stream) { clocks[index]->read(0, stream); });
    run(index);
    in_order([&](void* stream) { clocks[index]->read(1, stream); });
  }
  device_.synchronize();
  std::vector<double> seconds;
  for (const auto& clock : clocks) seconds.push_back(clock->seconds());
  return seconds;
}

Timings Gpu::compare(const Work& ours, const Work& theirs, int pairs) const {
  const int warm_up = 2 * (pairs / 4 + 1), count = warm_up + 2 * pairs;
  const auto is_ours = [](int run) { return (run + 1) / 2 % 2 == 0; };
  const auto either = [&](int run) { (is_ours(run) ? ours : theirs)(); };
  const std::vector<double> seconds = is_cuda() ? by_events(count, either) : by_timestamps(count, either);
  Timings timings;
  for (int run = warm_up; run < count; ++run) (is_ours(run) ? timings.ours : timings.theirs).push_back(seconds[run]);
  return timings;
}

std::vector<double> Gpu::time(const Work& work, int runs) const {
  Timings halves = compare(work, work, runs / 2);
  halves.ours.insert(halves.ours.end(), halves.theirs.begin(), halves.theirs.end());
  return halves.ours;
}

std::unique_ptr<const Gpu> through_cuda(const Gpu& vulkan) {
  for (int ordinal = 0; ordinal < tg::Device::cuda_count(); ++ordinal) {
    const tg::Device device = tg::Device::cuda(ordinal);
    if (vulkan.device().description().starts_with(device.description() + " ("))
      return std::make_unique<const Gpu>(device);
  }
  return nullptr;
}

}  // namespace bench
