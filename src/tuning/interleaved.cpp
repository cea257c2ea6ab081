#include "tuning/interleaved.hpp"

#include <algorithm>
#include <tegula/ops.hpp>

#include "runtime/operations/recorder.hpp"
#include "runtime/operations/run.hpp"
#include "support/text.hpp"
#include "tuning/stopwatch.hpp"

namespace tegula::detail {
namespace {

/// Twice the L2 of any supported card. Filling it also keeps the GPU busy while the host queues the timed run.
constexpr i64 eviction_bytes = i64{256} << 20;

Operation<> eviction_on(Device device) {
  if (!device.is_gpu()) return {};
  return ops::fill(ops::empty<std::uint32_t>(device, {eviction_bytes / 4}).sync(), 0);
}

}  // namespace

Recording steps_of(const Operation<>& work) {
  Recorder recorder;
  record(node_of(work), recorder);
  Recording recording = recorder.finish();
  if (recording.steps.empty()) fail("cannot time an operation that has no step on any device");
  return recording;
}

TimedWork compile(const TimedWork& entry) { return {entry.device, entry.work.capture().replay(), entry.reset}; }

std::vector<Timing> time_interleaved(const std::vector<TimedWork>& entries, const TimerOptions& options) {
  const Device device = entries.at(0).device;
  const Stream stream(device);
  const Operation<> eviction = eviction_on(device);
  std::vector<Stopwatch> stopwatches;
  std::vector<Operation<>> round;
  for (const TimedWork& entry : entries) {
    const Operation<> cache_warming = options.evict_cache ? Operation<>() : entry.work.then(entry.reset);
    round.push_back(
        sequence({entry.reset, eviction, cache_warming, stopwatches.emplace_back(device).around(entry.work)}));
  }
  std::vector<Timing> timings(entries.size());
  for (int repeat = -options.warm_up; repeat < options.turns; ++repeat) {
    sequence(round).sync(stream);
    std::reverse(round.begin(), round.end());
    for (std::size_t i = 0; repeat >= 0 && i < timings.size(); ++i)
      timings[i].seconds.push_back(stopwatches[i].seconds());
  }
  return timings;
}

}  // namespace tegula::detail
