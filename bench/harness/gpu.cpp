#include "bench/harness/gpu.hpp"

#include "backends/driver/cuda_queue.hpp"
#include "runtime/device/stream.hpp"
#include "support/text.hpp"

namespace bench {
namespace {

using namespace tg::detail;

/// Several times the L2 of any supported card.
constexpr i64 flush_bytes = i64{256} << 20;

cuda::CudaBackend& backend_of(tg::Device device) {
  auto* backend = dynamic_cast<cuda::CudaBackend*>(&Backend::of(device));
  if (backend == nullptr) {
    fail("the benchmarks need an NVIDIA GPU, but the device is {}; `make demo` times any device", device.name());
  }
  return *backend;
}

}  // namespace

Gpu::Gpu(tg::Device device)
    : device_(device),
      backend_(backend_of(device)),
      driver_(*cuda::Driver::find()),
      context_(driver_, backend_.gpu().context),
      stream_(device),
      handle_(static_cast<cuda::CudaQueue&>(StreamState::queue_of(stream_)).stream()),
      flush_(tg::Tensor<std::uint8_t>::zeros(device, {flush_bytes})) {
  share_stream(true);
}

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

Work Gpu::copy(std::byte* to, const std::byte* from, i64 bytes) const {
  return [=, this] { driver_.check(driver_.copy(to, from, bytes, handle_), "copy on the GPU"); };
}

void Gpu::poison(std::byte* address, i64 bytes) const {
  driver_.check(driver_.memory_set(address, 0xff, bytes, handle_), "fill GPU memory");
}

Timings Gpu::compare(const Work& ours, const Work& theirs, int pairs) const {
  const auto check = [&](int result) { driver_.check(result, "time the GPU"); };
  const int warm_up = 2 * (pairs / 4 + 1);
  const auto is_ours = [](int run) { return (run + 1) / 2 % 2 == 0; };
  std::vector<std::array<Event, 2>> events(warm_up + 2 * pairs);
  for (auto& [start, end] : events) {
    check(driver_.event_create(&start, 0));
    check(driver_.event_create(&end, 0));
  }
  for (int run = 0; run < count_of(events); ++run) {
    poison(address_of(flush_), flush_bytes);
    check(driver_.event_record(events[run][0], handle_));
    (is_ours(run) ? ours : theirs)();
    check(driver_.event_record(events[run][1], handle_));
  }
  check(driver_.stream_synchronize(handle_));
  Timings timings;
  for (int run = 0; run < count_of(events); ++run) {
    float milliseconds = 0;
    check(driver_.event_milliseconds(&milliseconds, events[run][0], events[run][1]));
    if (run >= warm_up) (is_ours(run) ? timings.ours : timings.theirs).push_back(milliseconds / 1e3);
    for (Event event : events[run]) check(driver_.event_destroy(event));
  }
  return timings;
}

std::vector<double> Gpu::time(const Work& work, int runs) const {
  Timings halves = compare(work, work, runs / 2);
  halves.ours.insert(halves.ours.end(), halves.theirs.begin(), halves.theirs.end());
  return halves.ours;
}

}  // namespace bench
